//! Facts with the indexes that diagnosis needs, and the Tables that they compile to.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::OnceLock;

use ipnet::IpNet;
use podwire_compile::Compiler;
use podwire_model::balancer::Resource;
use podwire_model::cluster::{Change, Namespace, Object};
use podwire_model::facts::{Facts, Node, Pod, Service, Slice, Source};
use podwire_model::settings::Settings;
use podwire_model::{Name, ObjectName};

/// Each index is made when it is first asked.
pub struct Cluster {
    facts: Facts,
    pods_by_address: OnceLock<HashMap<IpAddr, Vec<usize>>>,
    /// By namespace, key and value.
    pods_by_label: OnceLock<HashMap<[Name; 3], Vec<usize>>>,
    slices_by_service: OnceLock<HashMap<ObjectName, Vec<usize>>>,
    /// Knows the nodes and their blocks, and nothing else.
    with_blocks: OnceLock<Compiler>,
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
            with_blocks: OnceLock::new(),
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok().map(|at| &self.nodes[at])
    }

    /// Its podCIDRs, then its blocks.
    pub fn pod_ranges<'a>(&'a self, node: &'a Node) -> &'a [IpNet] {
        if self.pod_blocks.is_empty() {
            return &node.pod_ranges;
        }
        let compiler = self.with_blocks.get_or_init(|| {
            let mut compiler = Compiler::new(Name::default(), self.settings_or_default());
            let objects = (self.nodes.iter().map(|node| Object::Node(node.core.clone())))
                .chain(self.pod_pools.iter().map(|pool| Object::PodPool(pool.clone().into())))
                .chain(self.pod_blocks.iter().map(|block| Object::PodBlock(block.clone().into())));
            objects.for_each(|object| compiler.apply(Change::Put(object)));
            compiler.compile();
            compiler
        });
        compiler.nodes().get(&node.name).map_or(&[], |node| &node.pod_ranges)
    }

    /// Those of every node.
    pub fn all_pod_ranges(&self) -> impl Iterator<Item = (IpNet, &Node)> {
        self.nodes.iter().flat_map(|node| self.pod_ranges(node).iter().map(move |&range| (range, node)))
    }

    /// The pod range that holds an address, and its node.
    pub fn pod_range_of(&self, address: IpAddr) -> Option<(IpNet, &Node)> {
        self.all_pod_ranges().find(|(range, _)| range.contains(&address))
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

    /// podwire's own, or else its defaults, with what its resources in view call for switched on.
    pub fn settings_or_default(&self) -> Settings {
        self.settings.clone().unwrap_or_else(|| {
            let mut settings = Settings::default();
            // In a cluster that ran, the chart's own pool may have given any address.
            settings.load_balancer.enabled = self.source == Source::Manifests
                && self
                    .balancing
                    .iter()
                    .any(|it| matches!(it, Resource::Pool(pool) if pool.name.namespace.is_empty()));
            settings.pod_pools.enabled = !self.pod_pools.is_empty() || !self.pod_blocks.is_empty();
            settings
        })
    }

    /// What the agent of `node` works out, but with the gates of every pod of the cluster.
    pub fn compile(&self, node: &str) -> Compiler {
        self.compile_with(node, self.settings_or_default())
    }

    pub fn compile_with(&self, node: &str, settings: Settings) -> Compiler {
        let mut compiler = Compiler::new(node.into(), settings).judging_every_pod();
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
