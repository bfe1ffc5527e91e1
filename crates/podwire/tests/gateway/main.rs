//! The Gateway API from manifests to tables and status. Real traffic is in crates/e2e/tests/http.
#![allow(clippy::unwrap_used)]

mod listeners;
mod order;
mod routes;
mod services;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use podwire_compile::http::HttpCompiler;
use podwire_model::cluster::Change;
use podwire_model::http::gateway::{Condition, GatewayStatus, Status};
use podwire_model::http::{Action, Door, Request};
use podwire_model::settings::Settings;
use podwire_model::{Kind, ObjectName, ObjectRef};
use podwire_source::wire::convert;
use serde_json::{Value, json};

const HOME: &str = "kube-system";

/// A Gateway, and the Services `a`, `b` and `c`.
const BASE: &str = "
- {kind: Gateway, name: gate, spec: {listeners: [{name: web, port: 80, protocol: HTTP}]}}
- {kind: Service, name: a, spec: {ports: [{port: 80}]}}
- {kind: Service, name: b, spec: {ports: [{port: 80}]}}
- {kind: Service, name: c, spec: {ports: [{port: 80}]}}
";

/// From a list of objects whose `name` may have a namespace, and whose `age` is in years. Gateways are of
/// podwire's class, and routes are for `gate`, unless they say otherwise.
fn changes(yaml: &str) -> Vec<Change> {
    let objects: Vec<Value> = serde_saphyr::from_str(yaml).unwrap();
    let read = |mut object: Value| {
        let kind = serde_json::from_value(object["kind"].clone()).unwrap();
        let ObjectName { namespace, name } = name(object["name"].as_str().unwrap());
        let created = format!("{}-01-01T00:00:00Z", 2020 - object["age"].as_u64().unwrap_or(0));
        let labels = &object["labels"];
        object["metadata"] =
            json!({"name": name, "namespace": namespace, "creationTimestamp": created, "labels": labels});
        let default = match kind {
            Kind::Gateway => Some(("gatewayClassName", json!("podwire"))),
            Kind::HTTPRoute | Kind::GRPCRoute => Some(("parentRefs", json!([{"name": "gate"}]))),
            _ => None,
        };
        if let Some((key, value)) = default {
            object["spec"].as_object_mut().unwrap().entry(key).or_insert(value);
        }
        convert(kind, &object)
    };
    objects.into_iter().flat_map(read).collect()
}

/// The `data` of a Secret with a new certificate.
fn certificate() -> Value {
    let made = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    json!({"tls.crt": STANDARD.encode(made.cert.pem()), "tls.key": STANDARD.encode(made.signing_key.serialize_pem())})
}

fn name(text: &str) -> ObjectName {
    let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
    ObjectName::new(namespace, name)
}

struct Cluster(HttpCompiler);

impl Cluster {
    fn empty() -> Cluster {
        let mut compiler = HttpCompiler::new(&Settings::default());
        compiler.set_namespace(HOME);
        Cluster(compiler)
    }

    fn with(yaml: &str) -> Cluster {
        let mut cluster = Cluster::empty();
        cluster.apply([changes(BASE), changes(yaml)].concat());
        cluster
    }

    /// Says whether the tables have changed.
    fn apply(&mut self, changes: Vec<Change>) -> bool {
        changes.into_iter().for_each(|change| self.0.apply(change));
        self.0.compile().changed
    }

    /// The backends or the status for `METHOD host/path?query header=value`, at port 80 of `gate`.
    fn ask(&self, request: &str) -> String {
        let route = self.0.tables().route(&Door::Gateway(name("gate"), 80), &Asked(request)).cloned();
        match route.as_ref().map(|route| &route.action) {
            None => "404".into(),
            Some(Action::Refuse { status, .. }) => status.to_string(),
            Some(Action::Redirect(redirect)) => redirect.status.to_string(),
            Some(Action::Forward(shares)) => {
                let names = shares.iter().map(|it| it.backend.as_ref().map_or("500", |it| &it.service.name));
                Vec::from_iter(names).join(" ")
            }
        }
    }

    fn status(&self, kind: Kind, object: &str) -> Option<&Status> {
        self.0.gateways().status(&ObjectRef { kind, name: name(object) })
    }

    fn gateway(&self, gateway: &str) -> &GatewayStatus {
        let Some(Status::Gateway(status)) = self.status(Kind::Gateway, gateway) else { panic!("not ours") };
        status
    }

    fn route_faults(&self, route: &str) -> String {
        let Some(Status::Route(parents)) = self.status(Kind::HTTPRoute, route) else { panic!("not ours") };
        faults(&parents[0].conditions)
    }

    fn problems(&self) -> String {
        Vec::from_iter(self.0.tables().problems.values().flatten().map(ToString::to_string)).join("\n")
    }
}

/// The conditions that have something to say, as `Accepted=False/Invalid`.
fn faults(conditions: &[Condition]) -> String {
    let tell =
        |it: &Condition| format!("{}={}/{}", it.kind, if it.holds { "True" } else { "False" }, it.reason);
    Vec::from_iter(conditions.iter().filter(|it| !it.message.is_empty()).map(tell)).join(" ")
}

struct Asked<'a>(&'a str);

impl Asked<'_> {
    fn url(&self) -> &str {
        self.0.split(' ').nth(1).unwrap()
    }
}

impl Request for Asked<'_> {
    fn host(&self) -> &str {
        self.url().split('/').next().unwrap()
    }

    fn path(&self) -> &str {
        self.url()[self.host().len()..].split('?').next().unwrap()
    }

    fn method(&self) -> &str {
        self.0.split(' ').next().unwrap()
    }

    fn query(&self) -> &str {
        self.url().split_once('?').map_or("", |(_, query)| query)
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.split(' ').skip(2).find_map(|it| it.strip_prefix(name)?.strip_prefix('=')).map(str::as_bytes)
    }
}
