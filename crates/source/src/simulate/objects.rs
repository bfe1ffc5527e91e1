//! The simulated cluster as the API server would serve it.

use std::collections::BTreeMap;

use podwire_model::cluster::Change;
use podwire_model::{Kind, Name, ObjectName};
use serde_json::{Value, json};

use super::resource::{Id, Resource, Spec};
use super::service::Service;
use super::slices::{self, Endpoints};
use super::values::{self, Labels, Meta};
use super::{Allocation, Pod, Simulation};
use crate::wire;

/// Objects without a `creationTimestamp` are born a second apart from this time on, in their order.
const FIRST_CREATED: i64 = 1_700_000_000;

impl Simulation {
    /// The cluster in the compiler's terms, through the same checks as objects from an API server.
    pub fn changes(&self) -> Vec<Change> {
        self.objects().iter().flat_map(|(kind, object)| wire::convert(*kind, object)).collect()
    }

    pub fn objects(&self) -> Vec<(Kind, Value)> {
        let mut objects: Vec<(Kind, Value)> = self.namespaces().map(|it| (Kind::Namespace, it)).collect();
        objects.extend(self.nodes.values().map(|node| (Kind::Node, node.json.clone())));
        objects.extend(self.pods.values().map(|pod| (Kind::Pod, pod.json())));
        for (id, (order, resource)) in &self.resources {
            let Resource { meta, spec } = &**resource;
            let dated = || {
                let born = jiff::Timestamp::from_second(FIRST_CREATED + i64::from(*order)).ok();
                Meta { created: meta.created.or(born), ..meta.clone() }
            };
            match spec {
                Spec::ServiceCidr(ranges) => {
                    objects.push((
                        Kind::ServiceCIDR,
                        json!({"metadata": meta.json(), "spec": {"cidrs": ranges}}),
                    ));
                }
                Spec::EndpointSlice(body) => {
                    let mut slice = body.clone();
                    slice["metadata"] = meta.json();
                    objects.push((Kind::EndpointSlice, slice));
                }
                Spec::Service(service) => {
                    let Some(given) = self.allocations.get(&id.name) else { continue };
                    let meta = dated();
                    objects.push((Kind::Service, service.json(&meta, given)));
                    objects.extend(
                        self.slices(&meta, service, given).into_iter().map(|it| (Kind::EndpointSlice, it)),
                    );
                }
                Spec::Policy(policy) => {
                    objects.push((policy.kind, json!({"metadata": meta.json(), "spec": policy.spec})));
                }
                Spec::Custom(custom) => objects.push((custom.kind, custom.json(&dated()))),
                Spec::Namespace | Spec::Node(_) | Spec::Endpoints(_) | Spec::Workload(_) => {}
            }
        }
        for (name, is_peers) in self.named_secrets() {
            let Some(mut data) = self.secrets.get(&name).cloned() else { continue };
            // An agent gets only a password, and the proxy none.
            data.retain(|key, _| (key == "password") == is_peers);
            let metadata = json!({"name": name.name, "namespace": name.namespace});
            objects.push((Kind::Secret, json!({"metadata": metadata, "data": data})));
        }
        objects.iter_mut().for_each(|(_, object)| values::drop_nulls(object));
        objects
    }

    /// Those that are declared, and those that an object is in.
    fn namespaces(&self) -> impl Iterator<Item = Value> {
        let mut namespaces: BTreeMap<Name, Labels> = [("default".into(), Labels::new())].into();
        for (id, (_, resource)) in &self.resources {
            if id.kind == "Namespace" {
                namespaces.insert(id.name.name.clone(), resource.meta.labels.clone());
            } else if !id.name.namespace.is_empty() {
                namespaces.entry(id.name.namespace.clone()).or_default();
            }
        }
        namespaces.into_iter().map(|(name, mut labels)| {
            labels.insert("kubernetes.io/metadata.name".into(), name.to_string());
            json!({"metadata": values::metadata(&ObjectName::global(name), &labels)})
        })
    }

    pub(super) fn selected<'a>(
        &'a self,
        meta: &'a Meta,
        service: &'a Service,
    ) -> impl Iterator<Item = &'a Pod> {
        let namespace = &meta.name.namespace;
        (self.pods.range(ObjectName::new(namespace.clone(), "")..))
            .take_while(move |(name, _)| service.has_selector() && name.namespace == *namespace)
            .filter_map(|(_, pod)| service.selects(pod).then_some(pod))
    }

    fn slices(&self, meta: &Meta, service: &Service, given: &Allocation) -> Vec<Value> {
        if service.has_selector() {
            let pods: Vec<&Pod> = self.selected(meta, service).collect();
            return Endpoints::of_pods((meta, service), &given.families, &pods, &self.nodes)
                .slices(meta, service);
        }
        match self.resources.get(&Id { kind: "Endpoints", name: meta.name.clone() }).map(|(_, it)| &**it) {
            Some(Resource { meta, spec: Spec::Endpoints(endpoints) }) if slices::is_mirrored(meta) => {
                endpoints.slices(meta, service)
            }
            _ => Vec::new(),
        }
    }
}
