//! Backends that do not exist, and what was probably meant.

use podwire_model::facts::Service;
use podwire_model::http::{BackendKey, BackendPort, Resource, gateway};
use podwire_model::{Kind, ObjectRef, Problem, Protocol};
use serde_json::{Value, json};

use super::{Web, mentions, resource_name};
use crate::balancer::Trouble;
use crate::doctor::Fault;
use crate::words::some_of;
use crate::{Fix, near};

impl<'a> Web<'a> {
    pub fn absent_backends(&self, owner: &ObjectRef) -> Vec<(BackendKey, Trouble)> {
        let uses = self.uses(owner);
        let mut keys =
            Vec::from_iter(uses.iter().map(|(key, _)| key).filter(|key| self.compiler.resolve(key).is_err()));
        keys.retain(|key| self.cluster.gap(Kind::Service, &key.service.namespace).is_none());
        keys.sort();
        keys.dedup();
        let trouble = |key: &BackendKey| {
            let places =
                Vec::from_iter(uses.iter().filter(|(it, _)| it == key).map(|(_, place)| place.as_str()));
            (key.clone(), self.absent(owner, key, &places))
        };
        keys.into_iter().map(trouble).collect()
    }

    fn absent(&self, owner: &ObjectRef, key: &BackendKey, places: &[&str]) -> Trouble {
        let (name, port) = (&key.service, &key.port);
        let set = |summary: String, field: &str, value: Value| {
            let steps =
                places.iter().map(|it| json!({"op": "add", "path": format!("{it}/{field}"), "value": value}));
            self.patch(summary, owner, steps.collect())
        };
        let Some(service) = self.cluster.service(name) else {
            let neighbours = self.cluster.services_in(&name.namespace).iter().map(|it| it.name.name.as_str());
            let meant = near::closest(&name.name, neighbours);
            let fix = meant.map_or_else(
                || Fix::words("create the Service, or correct its name"),
                |meant| set(format!("send the requests to Service {meant}"), "name", meant.into()),
            );
            let elsewhere = self.cluster.services.iter().find(|it| it.name.name == name.name).map(|it| {
                format!("there is a Service {}, but the backend is looked for in {}", it.name, name.namespace)
            });
            let cause = format!("the backend of {owner}, Service {name}, does not exist");
            let trouble = Trouble::new(Fault::BackendAbsent, cause, fix).because(elsewhere);
            return Trouble { certain: self.is_whole() || meant.is_some(), ..trouble };
        };
        if service.external_name.is_some() {
            let cause = format!(
                "the backend of {owner}, Service {name}, is an ExternalName, which podwire does not follow"
            );
            let fix = Fix::words("use a Service without a selector, and an EndpointSlice");
            return Trouble::new(Fault::BackendAbsent, cause, fix);
        }
        let fix = match meant_port(service, port) {
            Some(number) => {
                let value =
                    if owner.kind == Kind::Ingress { json!({"number": number}) } else { json!(number) };
                set(format!("send the requests to its port {number}"), "port", value)
            }
            None => Fix::words("give the Service a TCP port"),
        };
        let ports = service
            .ports
            .iter()
            .map(|it| format!("{}/{} {}", it.port, it.protocol, it.name).trim_end().to_owned());
        Trouble::new(
            Fault::BackendAbsent,
            format!("the backend of {owner}, Service {name}, has no port {port}"),
            fix,
        )
        .because([format!("it has {}", some_of(ports))])
    }

    /// `steps` name places by number, which cannot be trusted once a part of the object was left out.
    pub(super) fn patch(&self, summary: String, owner: &ObjectRef, steps: Value) -> Fix {
        match self.cluster.http.problems.iter().any(|problem| problem.object == *owner) {
            true => Fix::words(summary),
            false => Fix::patch(summary, &resource_name(owner.kind), &owner.name, steps),
        }
    }

    pub(super) fn resource(&self, object: &ObjectRef) -> Option<&'a Resource> {
        let all = &self.cluster.http.resources;
        all.binary_search_by(|it| it.reference().cmp(object)).ok().map(|at| &all[at])
    }

    /// Each backend, with its place in the object.
    pub fn uses(&self, owner: &ObjectRef) -> Vec<(BackendKey, String)> {
        let mut uses = Vec::new();
        match self.resource(owner) {
            Some(Resource::Ingress(ingress)) => {
                uses.extend(
                    ingress.default_backend.clone().map(|key| (key, "/spec/defaultBackend/service".into())),
                );
                for (at, rule) in ingress.rules.iter().enumerate() {
                    let place = |index| format!("/spec/rules/{at}/http/paths/{index}/backend/service");
                    uses.extend(
                        rule.paths
                            .iter()
                            .enumerate()
                            .filter_map(|(index, it)| Some((it.backend.clone()?, place(index)))),
                    );
                }
            }
            Some(Resource::Gateway(gateway::Resource::Route(route, _))) => {
                for (at, rule) in route.rules.iter().enumerate() {
                    uses.extend(rule.backends.iter().enumerate().filter_map(|(index, backend)| {
                        let (service, port) = backend.target.clone().ok()?;
                        let key = BackendKey { service, port: BackendPort::Number(port) };
                        Some((key, format!("/spec/rules/{at}/backendRefs/{index}")))
                    }));
                }
            }
            _ => {}
        }
        uses
    }

    /// The compiler's advice, with a command where one can be given.
    pub fn mend(&self, problem: &Problem) -> Fix {
        let owner = &problem.object;
        if problem.reason == "RefNotPermitted" {
            let services = self.uses(owner).into_iter().map(|(key, _)| (Kind::Service, key.service));
            let secrets =
                self.resource(owner).into_iter().flat_map(Resource::secrets).map(|it| (Kind::Secret, it));
            if let Some((kind, name)) =
                services.chain(secrets).find(|(_, name)| mentions(&problem.cause, name))
            {
                let from = &owner.name.namespace;
                let called = format!("{:.150}-from-{from}-{}", name.name, owner.kind).to_ascii_lowercase();
                let grant = json!({
                    "apiVersion": format!("{}/v1beta1", gateway::GROUP),
                    "kind": "ReferenceGrant",
                    "metadata": {"name": called, "namespace": name.namespace},
                    "spec": {
                        "from": [{"group": gateway::GROUP, "kind": owner.kind, "namespace": from}],
                        "to": [{"group": "", "kind": kind, "name": name.name}],
                    },
                });
                return Fix::manifest(
                    format_args!("as the owner of {}, let {from} use {kind} {}", name.namespace, name.name),
                    grant,
                );
            }
        }
        let absent =
            self.absent_backends(owner).into_iter().find(|(key, _)| mentions(&problem.cause, &key.service));
        absent.map_or_else(|| Fix::words(&problem.fix), |(_, trouble)| trouble.fix)
    }
}

/// The pod's port is often written where the Service's is meant.
fn meant_port(service: &Service, asked: &BackendPort) -> Option<u16> {
    let ports = service.ports.iter().zip(&service.targets).filter(|(it, _)| it.protocol == Protocol::Tcp);
    ports.min_by_key(|(_, target)| target.to_string() != asked.to_string()).map(|(it, _)| it.port)
}
