//! Facts with the indexes that diagnosis needs, and the Tables that they compile to.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::OnceLock;

use podwire_compile::Compiler;
use podwire_model::cluster::Namespace;
use podwire_model::facts::{Facts, Node, Pod, Service, Slice};
use podwire_model::settings::Settings;
use podwire_model::{Name, ObjectName};

/// Each index is made when it is first asked.
pub struct Cluster {
    facts: Facts,
    pods_by_address: OnceLock<HashMap<IpAddr, Vec<usize>>>,
    /// By namespace, key and value.
    pods_by_label: OnceLock<HashMap<[Name; 3], Vec<usize>>>,
    slices_by_service: OnceLock<HashMap<ObjectName, Vec<usize>>>,
}

impl Deref for Cluster {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.facts
    }
}

impl Cluster {
    pub fn new(facts: Facts) -> Cluster {
        Cluster {
            facts,
            pods_by_address: OnceLock::new(),
            pods_by_label: OnceLock::new(),
            slices_by_service: OnceLock::new(),
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok().map(|at| &self.nodes[at])
    }

    pub fn namespace(&self, name: &str) -> Option<&Namespace> {
        let found = self.namespaces.binary_search_by(|namespace| namespace.name.as_str().cmp(name));
        found.ok().map(|at| &self.namespaces[at])
    }

    pub fn pod(&self, name: &ObjectName) -> Option<&Pod> {
        self.pods.binary_search_by(|pod| pod.name.cmp(name)).ok().map(|at| &self.pods[at])
    }

    pub fn service(&self, name: &ObjectName) -> Option<&Service> {
        self.services.binary_search_by(|service| service.name.cmp(name)).ok().map(|at| &self.services[at])
    }

    /// Finished ones too.
    pub fn pods_in(&self, namespace: &str) -> &[Pod] {
        within(&self.pods, namespace, |pod| &pod.name)
    }

    pub fn services_in(&self, namespace: &str) -> &[Service] {
        within(&self.services, namespace, |service| &service.name)
    }

    /// More than one is a fault. Pods on the host's network are left out.
    pub fn pods_at(&self, address: IpAddr) -> impl Iterator<Item = &Pod> {
        let index = self.pods_by_address.get_or_init(|| {
            index(&self.pods, |pod| pod.addresses.iter().copied().filter(|_| !pod.host_network))
        });
        index.get(&address).into_iter().flatten().map(|&at| &self.pods[at])
    }

    /// The pods that its selector matches, but for finished ones.
    pub fn selected_by(&self, service: &Service) -> Vec<&Pod> {
        let index = self.pods_by_label.get_or_init(|| {
            index(&self.pods, |pod| {
                pod.labels.iter().map(|(key, value)| [&pod.name.namespace, key, value].map(Name::clone))
            })
        });
        let with = |(key, value)| index.get(&[&service.name.namespace, key, value].map(Name::clone));
        let fewest = service.selector.iter().map(with).min_by_key(|pods| pods.map_or(0, Vec::len)).flatten();
        let candidates = fewest.into_iter().flatten().map(|&at| &self.pods[at]);
        candidates.filter(|pod| service.selects(pod) && !pod.is_finished()).collect()
    }

    pub fn slices_of(&self, service: &ObjectName) -> impl Iterator<Item = &Slice> + use<'_> {
        let index = self.slices_by_service.get_or_init(|| {
            index(&self.slices, |slice| {
                [ObjectName::new(slice.name.namespace.clone(), slice.service.clone())]
            })
        });
        index.get(service).into_iter().flatten().map(|&at| &self.slices[at])
    }

    /// podwire's own, or its defaults where another plugin runs.
    pub fn settings_or_default(&self) -> Settings {
        self.settings.clone().unwrap_or_default()
    }

    /// What the agent of `node` works out, but with the gates of every pod of the cluster.
    pub fn compile(&self, node: &str) -> Compiler {
        self.compile_with(node, self.settings_or_default())
    }

    pub fn compile_with(&self, node: &str, settings: Settings) -> Compiler {
        let mut compiler = Compiler::new(node.into(), settings, Vec::new()).judging_every_pod();
        self.changes().for_each(|change| compiler.apply(change));
        compiler.compile();
        compiler
    }
}

fn within<'a, T>(sorted: &'a [T], namespace: &str, name: impl Fn(&T) -> &ObjectName) -> &'a [T] {
    let from = &sorted[sorted.partition_point(|object| name(object).namespace.as_str() < namespace)..];
    &from[..from.partition_point(|object| name(object).namespace == namespace)]
}

fn index<'a, T, Keys>(objects: &'a [T], keys: impl Fn(&'a T) -> Keys) -> HashMap<Keys::Item, Vec<usize>>
where
    Keys: IntoIterator<Item: Eq + std::hash::Hash>,
{
    let mut index: HashMap<_, Vec<usize>> = HashMap::new();
    for (at, object) in objects.iter().enumerate() {
        keys(object).into_iter().for_each(|key| index.entry(key).or_default().push(at));
    }
    index
}
