//! Gathers the [`Facts`] that diagnosis reads, from an API server, a dump or manifests.
//!
//! Each object is read twice: by [`wire`], exactly as an agent reads it, and here for all else.

mod dump;
mod files;
mod http;
mod node;
mod others;
mod pod;
mod service;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;

use podwire_model::balancer::Resource;
use podwire_model::cluster::{Namespace, Object};
use podwire_model::facts::{BALANCING_KINDS, Facts, Owner, Phase, Remark};
use podwire_model::labels::NAMESPACE_NAME;
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Printable};
use prost::Message;
use serde::de::DeserializeOwned;

pub use self::files::{from_inputs, from_inputs_in};
pub use self::http::Routes;
pub(crate) use self::http::{named_secrets, unknown};
pub(crate) use self::others::{AGENT_CONFIG_MAP, COREDNS_CONFIG_MAP, SANDBOX_REASONS};
use crate::wire::{self, Encoded, Reading};

/// Takes objects in any order. Of two with one name, the later counts.
#[derive(Default)]
pub(crate) struct Collector {
    pub facts: Facts,
    /// The latest of each pod, with its time and the uid of the pod that it was about.
    sandbox_failures: HashMap<ObjectName, (i64, String, Remark)>,
    /// What controls each workload that is itself controlled.
    controllers: HashMap<(Name, Owner), Owner>,
}

impl Collector {
    pub fn add(&mut self, kind: Kind, encoded: Encoded<'_>) {
        if let (Kind::Secret, Encoded::Json(secret)) = (kind, encoded) {
            return self.add_secret(secret);
        }
        let Reading { reference, meta, object, problems } = wire::read(kind, encoded);
        match object {
            Some(Object::Namespace(namespace)) => self.facts.namespaces.push(namespace),
            Some(Object::ServiceCidr(cidr)) => self.facts.service_cidrs.push(cidr),
            Some(Object::Policy(policy)) => self.facts.policies.push(*policy),
            Some(Object::Balancing(resource)) => self.facts.balancing.extend(without_secrets(*resource)),
            Some(Object::PodPool(pool)) => self.facts.pod_pools.push(*pool),
            Some(Object::PodBlock(block)) => self.facts.pod_blocks.push(*block),
            Some(Object::Http(resource)) => {
                self.facts.http.resources.extend(http::without_credentials(*resource));
            }
            Some(Object::Node(core)) => {
                let node: node::Node = self.details(&reference, encoded);
                self.facts.nodes.push(node.extend(core));
            }
            Some(Object::Service(core)) => {
                let service: service::Service = self.details(&reference, encoded);
                self.facts.services.push(service.extend(*core));
            }
            Some(Object::EndpointSlice(core)) => {
                let slice: service::Slice = self.details(&reference, encoded);
                self.facts.slices.push(slice.extend(core, &meta));
            }
            Some(Object::Pod(core)) => {
                let pod: pod::Pod = self.details(&reference, encoded);
                self.facts.address_flags.extend(pod.address_flags(&core.name, &meta));
                self.facts.pods.push(pod.extend(*core, &meta));
            }
            None if kind == Kind::Pod && problems.is_empty() => {
                let finished: pod::Pod = self.details(&reference, encoded);
                self.facts.pods.push(finished.without_network(reference.name, &meta));
            }
            None => {}
        }
        let all = if http::is_http(kind) { &mut self.facts.http.problems } else { &mut self.facts.problems };
        all.extend(problems);
    }

    /// An object whose details cannot be read still counts for what an agent makes of it.
    fn details<T: Message + DeserializeOwned + Default>(
        &mut self,
        object: impl Display,
        encoded: Encoded<'_>,
    ) -> T {
        wire::decode(encoded).unwrap_or_else(|cause| {
            self.facts.warnings.push(format!("{object} is read only in part; correct {}", Printable(&cause)));
            T::default()
        })
    }

    pub fn finish(mut self) -> Facts {
        let mut facts = std::mem::take(&mut self.facts);
        let templates = facts.workloads.iter_mut().map(|workload| &mut workload.template);
        for pod in facts.pods.iter_mut().chain(templates) {
            let failure = self.sandbox_failures.remove(&pod.name).filter(|(_, uid, _)| {
                pod.phase == Phase::Pending && (uid.is_empty() || pod.uid.is_empty() || *uid == pod.uid)
            });
            pod.sandbox_failure = failure.map(|(.., remark)| remark).or(pod.sandbox_failure.take());
            if let Some(above) = self.controllers.get(&(pod.name.namespace.clone(), pod.owner.clone())) {
                pod.workload = above.clone();
            }
        }
        let named = (facts.pods.iter().map(|pod| &pod.name))
            .chain(facts.workloads.iter().map(|workload| &workload.template.name))
            .chain(facts.services.iter().map(|service| &service.name))
            .chain(facts.policies.iter().map(|policy| &policy.name));
        let implied: BTreeSet<&Name> =
            named.map(|name| &name.namespace).filter(|it| !it.is_empty()).collect();
        let implied = implied.into_iter().map(|name| Namespace {
            name: name.clone(),
            labels: [(NAMESPACE_NAME, name.as_str())].into_iter().collect(),
        });
        facts.namespaces = implied.chain(std::mem::take(&mut facts.namespaces)).collect();

        settle(&mut facts.nodes, |node| node.name.clone());
        settle(&mut facts.namespaces, |namespace| namespace.name.clone());
        settle(&mut facts.pods, |pod| pod.name.clone());
        settle(&mut facts.workloads, |it| (it.template.name.clone(), it.template.owner.kind.clone()));
        settle(&mut facts.services, |service| service.name.clone());
        settle(&mut facts.slices, |slice| slice.name.clone());
        settle(&mut facts.service_cidrs, |cidr| cidr.name.clone());
        settle(&mut facts.policies, |policy| policy.name.clone());
        settle(&mut facts.balancing, Resource::reference);
        settle(&mut facts.pod_pools, |pool| pool.name.clone());
        settle(&mut facts.pod_blocks, |block| block.name.clone());
        let metallb = facts.settings.clone().unwrap_or_default().load_balancer.metallb_namespace;
        let is_read = |ObjectRef { kind, name }: &ObjectRef| {
            !BALANCING_KINDS.contains(kind) || name.namespace.is_empty() || name.namespace == metallb
        };
        facts.balancing.retain(|resource| is_read(&resource.reference()));
        facts.problems.retain(|problem| is_read(&problem.object));
        facts.problems.sort();
        facts.problems.dedup();
        http::finish(&mut facts);
        facts
    }
}

/// What is wrong with a password is left to the agents, which read it.
fn without_secrets(resource: Resource) -> Option<Resource> {
    match resource {
        Resource::Secret(_) => None,
        Resource::Peer(mut peer) => {
            (peer.session.password, peer.password_secret) = (None, None);
            Some(Resource::Peer(peer))
        }
        other => Some(other),
    }
}

/// Sorts, and keeps the last object of each key.
fn settle<T, K: Ord>(objects: &mut Vec<T>, key: impl Fn(&T) -> K) {
    objects.reverse();
    objects.sort_by_cached_key(&key);
    objects.dedup_by_key(|object| key(object));
}

type Texts = BTreeMap<String, String>;
