//! Ingresses and their classes.

mod annotations;
mod secret;

use std::net::IpAddr;

use podwire_model::Name;
use podwire_model::ObjectName;
use podwire_model::cluster::Object;
use podwire_model::http::ingress::{self, ClassChoice, PathKind};
use podwire_model::http::{BackendKey, BackendPort, HostPattern, Resource};
use prost::Message;
use serde::Deserialize;

pub use self::secret::Secret;
use super::check::{Quoted, is_name};
use super::common::{BalancerAddress, BalancerStatus};
use super::{Check, Meta, Wire};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Ingress {
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: BalancerStatus,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, tag = "1")]
    default_backend: Option<Backend>,
    #[prost(message, repeated, tag = "2")]
    tls: Vec<Tls>,
    #[prost(message, repeated, tag = "3")]
    rules: Vec<Rule>,
    #[prost(string, tag = "4")]
    ingress_class_name: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    #[prost(string, repeated, tag = "1")]
    hosts: Vec<String>,
    #[prost(string, tag = "2")]
    secret_name: String,
}

#[derive(Message, Deserialize)]
#[serde(from = "JsonRule")]
struct Rule {
    #[prost(string, tag = "1")]
    host: String,
    #[prost(message, required, tag = "2")]
    value: RuleValue,
}

/// JSON has one level less. `flatten` would lose the place of an error.
#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonRule {
    host: String,
    http: Http,
}

#[derive(Message)]
struct RuleValue {
    #[prost(message, required, tag = "1")]
    http: Http,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Http {
    #[prost(message, repeated, tag = "1")]
    paths: Vec<Path>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Path {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(message, required, tag = "2")]
    backend: Backend,
    #[prost(string, tag = "3")]
    path_type: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Backend {
    #[prost(message, tag = "4")]
    service: Option<Service>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Service {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    port: Port,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Port {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    number: i32,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Class {
    #[prost(message, required, tag = "2")]
    spec: ClassSpec,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct ClassSpec {
    #[prost(string, tag = "1")]
    controller: String,
}

impl From<JsonRule> for Rule {
    fn from(JsonRule { host, http }: JsonRule) -> Rule {
        Rule { host, value: RuleValue { http } }
    }
}

impl Wire for Ingress {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let Spec { default_backend, tls, rules, ingress_class_name } = self.spec;
        let class = match (ingress_class_name.as_str(), meta.annotation(CLASS_ANNOTATION)) {
            ("", None | Some("")) => ClassChoice::Unset,
            ("", Some(name)) => ClassChoice::Annotation(name.into()),
            (name, _) => ClassChoice::Field(name.into()),
        };
        let address = |it: &BalancerAddress| Name::from(if it.ip.is_empty() { &it.hostname } else { &it.ip });
        let ingress = ingress::Ingress {
            name: check.name(),
            created: meta.created(),
            class,
            rules: rules.into_iter().filter_map(|rule| rule.validate(check)).collect(),
            default_backend: default_backend.and_then(|it| it.validate("spec.defaultBackend", check)),
            tls: tls.iter().filter_map(|tls| tls.validate(check)).collect(),
            annotations: annotations::read(meta),
            addresses: self.status.load_balancer.ingress.iter().map(address).collect(),
        };
        Some(Object::Http(Box::new(Resource::Ingress(ingress))))
    }
}

impl Rule {
    fn validate(self, check: &mut Check) -> Option<ingress::Rule> {
        let host = match self.host.as_str() {
            "" => HostPattern::Any,
            text => host("spec.rules[].host", text, check)?,
        };
        let paths = self.value.http.paths.into_iter().filter_map(|path| path.validate(check)).collect();
        Some(ingress::Rule { host, paths })
    }
}

impl Path {
    fn validate(self, check: &mut Check) -> Option<ingress::Path> {
        let kind = match self.path_type.as_str() {
            "Exact" => PathKind::Exact,
            "Prefix" => PathKind::Prefix,
            "ImplementationSpecific" => PathKind::ImplementationSpecific,
            other => {
                let field = format!("the pathType of {}", Quoted(&self.path));
                check.unknown(&field, other, "Exact, Prefix or ImplementationSpecific");
                PathKind::ImplementationSpecific
            }
        };
        let text = if self.path.is_empty() { "/".into() } else { self.path };
        if !text.starts_with('/') {
            check.refuse(
                "InvalidPath",
                format!("the path {} is not absolute", Quoted(&text)),
                "begin it with /",
            );
            return None;
        }
        let backend = self.backend.validate("spec.rules[].http.paths[].backend", check);
        Some(ingress::Path { text, kind, backend })
    }
}

impl Backend {
    fn validate(&self, field: &str, check: &mut Check) -> Option<BackendKey> {
        let Some(Service { name, port }) = &self.service else {
            let fix = "give it service.name and service.port; podwire serves no other kind of backend";
            check.refuse("InvalidBackend", format!("{field} names no Service"), fix);
            return None;
        };
        let port = match port.name.as_str() {
            "" => BackendPort::Number(check.port(&format!("{field}.service.port.number"), port.number)?),
            name => BackendPort::Name(name.into()),
        };
        let name = check.label(&format!("{field}.service.name"), name)?;
        Some(BackendKey { service: ObjectName::new(check.name().namespace, name), port })
    }
}

impl Tls {
    fn validate(&self, check: &mut Check) -> Option<ingress::Tls> {
        let hosts = Vec::from_iter(self.hosts.iter().filter_map(|it| host("spec.tls[].hosts", it, check)));
        let name = &self.secret_name;
        if !name.is_empty() && !is_name(name) {
            let cause = format!("spec.tls[].secretName {} is not a valid name", Quoted(name));
            check.refuse("InvalidName", cause, "name a Secret of this namespace");
        }
        let secret = is_name(name).then(|| ObjectName::new(check.name().namespace, name));
        // An entry with no host left would stand for all.
        (hosts.is_empty() == self.hosts.is_empty()).then_some(ingress::Tls { hosts, secret })
    }
}

fn host(field: &str, text: &str, check: &mut Check) -> Option<HostPattern> {
    match text.strip_prefix("*.") {
        Some(parent) if is_name(parent) => Some(HostPattern::OneLabelBelow(parent.into())),
        None if is_name(text) && text.parse::<IpAddr>().is_err() => Some(HostPattern::Exact(text.into())),
        _ => {
            let fix = "write a lower-case name such as shop.example.com or *.example.com, without a port";
            check.refuse("InvalidHost", format!("{field} {} is not a DNS name", Quoted(text)), fix);
            None
        }
    }
}

impl Wire for Class {
    fn validate(self, meta: &Meta, _: &mut Check) -> Option<Object> {
        Some(Object::Http(Box::new(Resource::Class(ingress::IngressClass {
            name: meta.name.as_str().into(),
            controller: self.spec.controller.into(),
            is_default: meta.annotation(DEFAULT_ANNOTATION) == Some("true"),
        }))))
    }
}
