//! A cluster as `kubectl get -o yaml` showed it, along with any manifests that are yet to be applied to it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use podwire_model::addr::{offset, step};
use podwire_model::blocks::CLAIM_ANNOTATION;
use podwire_model::cluster::{Endpoint, EndpointPort, EndpointSlice};
use podwire_model::facts::{BALANCING_KINDS, Facts, Gap, Node, Pod, Service, Slice, Source};
use podwire_model::settings::Settings;
use podwire_model::{Family, Kind, Name, ObjectName};

use super::{Collector, files};
use crate::manifests::{Errors, Manifest};
use crate::wire::{Encoded, GROUP, METALLB_GROUP};

const WORKLOADS: [&str; 7] =
    ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob"];

/// Whether it tells of machines or pods that really ran.
pub fn shows_a_cluster(manifest: &Manifest) -> bool {
    match manifest.kind.as_str() {
        "Pod" => {
            let has_run =
                ["status.phase", "status.podIP", "status.podIPs"].map(|path| manifest.root().has(path));
            was_served(manifest) || has_run.contains(&true)
        }
        "Node" => was_served(manifest),
        _ => false,
    }
}

pub fn is_workload(manifest: &Manifest) -> bool {
    WORKLOADS.contains(&&*manifest.kind) && manifest.group.as_ref().is_none_or(|group| !group.contains('.'))
}

fn was_served(manifest: &Manifest) -> bool {
    manifest.root().has("metadata.uid") || manifest.root().has("metadata.resourceVersion")
}

/// Its kind, if it needs nothing that Kubernetes would add. Policies are always left to the simulation,
/// which knows the line of each field.
fn complete(manifest: &Manifest) -> Option<Kind> {
    let root = manifest.root();
    match (manifest.kind.as_str(), manifest.group.as_deref().unwrap_or_default()) {
        ("Pod", "") if shows_a_cluster(manifest) => Some(Kind::Pod),
        ("Node", "") => Some(Kind::Node),
        ("Service", "") if root.has("spec.clusterIP") || root.has("spec.clusterIPs") => Some(Kind::Service),
        ("EndpointSlice", _) => Some(Kind::EndpointSlice),
        ("ServiceCIDR", _) => Some(Kind::ServiceCIDR),
        (name, GROUP | METALLB_GROUP) => {
            let mut kinds = BALANCING_KINDS.into_iter().chain([Kind::PodPool, Kind::PodBlock]);
            kinds.find(|kind| kind.to_string() == name)
        }
        _ => None,
    }
}

#[derive(Default)]
pub struct Dump {
    /// The kinds of the objects that were taken as they are.
    kinds: HashSet<String>,
}

impl Dump {
    /// Says whether the object could be taken as it is.
    pub fn take(&mut self, collector: &mut Collector, manifest: &Manifest) -> bool {
        let (root, kind) = (manifest.root(), complete(manifest));
        match kind {
            Some(kind) => collector.add(kind, Encoded::Json(&root.json())),
            // Without the dump's own pods, a workload has to make some.
            None if self.kinds.contains("Pod") && is_workload(manifest) && was_served(manifest) => {
                collector.add_workload(&manifest.kind, Encoded::Json(&root.json()));
            }
            None => return false,
        }
        let text = |path| root.text(path).ok().flatten();
        let namespace = match kind {
            Some(Kind::Node | Kind::ServiceCIDR) => String::new(),
            _ if manifest.group.as_deref() == Some(GROUP) => String::new(),
            _ => text("metadata.namespace").unwrap_or("default".into()),
        };
        let name = ObjectName::new(namespace, text("metadata.name").unwrap_or_default());
        collector.facts.origins.insert(format!("{} {name}", manifest.kind), manifest.origin().to_string());
        self.kinds.insert(manifest.kind.clone());
        true
    }

    /// `rest` is all that was not taken.
    pub fn finish(mut self, mut collector: Collector, mut rest: Vec<Manifest>) -> Result<Facts, Errors> {
        rest.retain(|manifest| !self.take(&mut collector, manifest));
        self.kinds.extend(rest.iter().map(|manifest| manifest.kind.clone()));
        let applied = files::simulate(rest, &mut collector.facts.warnings)?.facts();
        add_applied(&mut collector.facts, applied);
        let mut facts = collector.finish();
        add_missing_slices(&mut facts);
        Ok(Facts { source: Source::Dump, gaps: self.gaps(&facts), ..facts })
    }

    /// The kinds of which this cluster must have some.
    fn gaps(&self, facts: &Facts) -> Vec<Gap> {
        let gap = |kind: &str| Gap {
            kind: kind.into(),
            known_in: Vec::new(),
            cause: format!(
                "the files have no {kind}; add the output of `kubectl get {}{} -A -o yaml`",
                kind.to_ascii_lowercase(),
                if kind.ends_with('s') { "es" } else { "s" }
            ),
        };
        let Settings { load_balancer, pod_pools, .. } = facts.settings.clone().unwrap_or_default();
        let claims = |node: &Node| node.annotations.get(CLAIM_ANNOTATION).is_some();
        let kinds = (["Node", "Namespace", "Pod", "Service", "EndpointSlice"].into_iter())
            .chain((load_balancer.enabled && load_balancer.addresses.is_empty()).then_some("IPAddressPool"))
            .chain((pod_pools.active() || facts.nodes.iter().any(claims)).then_some("PodBlock"));
        let lacks_classes = facts.http.ingresses().next().is_some() && facts.http.classes().next().is_none();
        let classes = lacks_classes.then_some("IngressClass");
        kinds.filter(|&kind| !self.kinds.contains(kind)).chain(classes).map(gap).collect()
    }
}

/// Takes from a simulation what the files asked for, and moves its pods to the dump's nodes.
fn add_applied(facts: &mut Facts, mut applied: Facts) {
    let written = |kind: Kind, name: &ObjectName| applied.origin(kind, name).is_some();
    let services: Vec<Service> =
        applied.services.iter().filter(|service| written(Kind::Service, &service.name)).cloned().collect();
    facts.services.extend(services);
    facts.slices.extend(applied.slices.into_iter().filter(|slice| !slice.from_selector));
    facts.namespaces.append(&mut applied.namespaces);
    facts.workloads.append(&mut applied.workloads);
    facts.policies.append(&mut applied.policies);
    facts.problems.append(&mut applied.problems);
    facts.origins.append(&mut applied.origins);

    let running: HashSet<_> = facts.pods.iter().map(|pod| (&pod.name.namespace, &pod.workload)).collect();
    applied.pods.retain(|pod| !running.contains(&(&pod.name.namespace, &pod.workload)));
    let mut taken: HashSet<IpAddr> = facts.pods.iter().flat_map(|pod| pod.addresses.clone()).collect();
    let mut nodes = facts.nodes.iter().cycle();
    for Pod { core: pod, .. } in &mut applied.pods {
        if let Some(node) = facts.nodes.iter().find(|node| node.name == pod.node).or_else(|| nodes.next()) {
            pod.node = node.name.clone();
            if pod.host_network {
                pod.addresses = node.addresses.clone();
            } else if !node.pod_ranges.is_empty() {
                pod.addresses = node.pod_ranges.iter().map(|range| offset(range.network(), 2)).collect();
            }
        }
        for address in pod.addresses.iter_mut().filter(|_| !pod.host_network) {
            while !taken.insert(*address)
                && let Some(next) = step(*address, 1)
            {
                *address = next;
            }
        }
    }
    facts.pods.append(&mut applied.pods);
}

/// `kubectl get all` has no slices. In a dump that has some, a Service without any is a finding.
fn add_missing_slices(facts: &mut Facts) {
    let has_slices = facts.slices.iter().any(|slice| slice.from_selector);
    let served: HashSet<_> =
        facts.slices.iter().map(|slice| (&slice.name.namespace, &slice.service)).collect();
    let mut by_label: HashMap<[&Name; 3], Vec<&Pod>> = HashMap::new();
    for pod in &facts.pods {
        for (key, value) in pod.labels.iter() {
            by_label.entry([&pod.name.namespace, key, value]).or_default().push(pod);
        }
    }
    let mut slices = Vec::new();
    for service in &facts.services {
        let ObjectName { namespace, name } = &service.name;
        let candidates =
            service.selector.iter().filter_map(|(key, value)| by_label.get(&[namespace, key, value]));
        let candidates = candidates.min_by_key(|pods| pods.len()).into_iter().flatten().copied();
        let is_served = served.contains(&(namespace, name));
        let unlisted = |pod: &&Pod| pod.invented || !(is_served || (has_slices && !service.invented));
        slices.extend(slices_of(service, candidates.filter(|pod| service.selects(pod)).filter(unlisted)));
    }
    facts.slices.append(&mut slices);
    facts.slices.sort_by(|a, b| a.name.cmp(&b.name));
}

/// Endpoints share a slice if they have one family and the same numbers for the Service's ports.
type Shape = (Family, Vec<Option<u16>>);

fn slices_of<'a>(service: &Service, pods: impl Iterator<Item = &'a Pod>) -> Vec<Slice> {
    let mut shapes: BTreeMap<Shape, Slice> = BTreeMap::new();
    for pod in pods {
        let numbers = service.ports.iter().zip(&service.targets);
        let numbers: Vec<_> = numbers.map(|(port, target)| target.resolve(port.protocol, pod)).collect();
        for &address in &pod.addresses {
            let slice = shapes.entry((Family::of(address), numbers.clone())).or_default();
            slice.pods.push(Some(pod.name.clone()));
            slice.core.endpoints.push(Endpoint {
                ready: service.publishes_unready || (pod.ready && !pod.terminating),
                serving: pod.ready,
                terminating: pod.terminating,
                node: Some(pod.node.clone()).filter(|node| !node.is_empty()),
                ..Endpoint::ready(address)
            });
        }
    }
    let ObjectName { namespace, name } = &service.name;
    let finish = |(index, ((_, numbers), slice)): (usize, (Shape, Slice))| {
        let ports = service.ports.iter().zip(numbers).filter_map(|(port, number)| {
            Some(EndpointPort { name: port.name.clone(), protocol: port.protocol, port: number? })
        });
        let core = EndpointSlice {
            name: ObjectName::new(namespace.clone(), format!("{name}-invented-{index}")),
            service: name.clone(),
            ports: ports.collect(),
            ..slice.core
        };
        Slice { core, pods: slice.pods, from_selector: true, invented: true }
    };
    shapes.into_iter().enumerate().map(finish).collect()
}
