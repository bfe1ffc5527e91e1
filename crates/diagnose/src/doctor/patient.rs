//! All that the checks look at.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Deref;

use podwire_compile::Compiler;
use podwire_model::Name;
use podwire_model::facts::{Pod, Source};
use podwire_model::inspection::Inspection;
use podwire_model::labels::Labels;
use podwire_model::report::Status;
use podwire_model::tables::Tables;

use super::casebook::Casebook;
use super::enforcer::Enforcer;
use super::{Layer, Observed};
use crate::Cluster;
use crate::near::lasting;

/// What is younger than this may still be on its way.
const SETTLING_SECONDS: i64 = 30;

pub struct Patient<'a> {
    pub cluster: &'a Cluster,
    /// False on a bare node, where the cluster is an empty one.
    pub has_cluster: bool,
    /// For no node in particular.
    pub compiler: &'a Compiler,
    pub tables: &'a Tables,
    pub observed: &'a Observed,
    pub has_podwire: bool,
    /// Who enforces policies.
    pub enforcer: Enforcer,
    /// Those that have not finished.
    by_node: HashMap<&'a str, Vec<&'a Pod>>,
    /// One pod for each set of labels in a namespace, so that a search need not look at every replica.
    kinds: BTreeMap<&'a str, Vec<&'a Pod>>,
}

impl Deref for Patient<'_> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

impl<'a> Patient<'a> {
    pub fn new(
        cluster: &'a Cluster,
        has_cluster: bool,
        compiler: &'a Compiler,
        observed: &'a Observed,
    ) -> Self {
        let (mut by_node, mut kinds) = (HashMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let (mut exact, mut alike) = (HashSet::<(&Name, &Labels)>::new(), HashSet::new());
        for pod in cluster.pods.iter().filter(|pod| !pod.is_finished()) {
            let namespace = &pod.name.namespace;
            by_node.entry(pod.node.as_str()).or_default().push(pod);
            if exact.insert((namespace, &pod.labels)) && alike.insert((namespace, lasting(&pod.labels))) {
                kinds.entry(namespace.as_str()).or_default().push(pod);
            }
        }
        let templates = cluster.workloads.iter().map(|workload| &workload.template);
        let has_podwire = matches!(cluster.source, Source::Lab(_))
            || cluster.pods.iter().chain(templates).any(Pod::is_agent)
            || observed.nodes.values().any(|node| node.status.is_some());
        let enforcer = Enforcer::find(cluster, observed, has_podwire);
        let tables = compiler.tables();
        Patient { cluster, has_cluster, compiler, tables, observed, has_podwire, enforcer, by_node, kinds }
    }

    /// Whether nodes, addresses and statuses are those of a cluster that ran.
    pub fn ran(&self) -> bool {
        self.source != Source::Manifests
    }

    pub fn may_enforce(&self) -> bool {
        !matches!(self.enforcer, Enforcer::Nobody(_))
    }

    pub fn knows(&self, kind: &str, namespace: &str) -> bool {
        self.has_cluster && self.gap(kind, namespace).is_none()
    }

    pub fn is_recent(&self, seconds: i64) -> bool {
        matches!(self.source, Source::Cluster(_))
            && self.observed.at.is_some_and(|now| now.saturating_sub(seconds) < SETTLING_SECONDS)
    }

    pub fn pods_on(&self, node: &str) -> &[&'a Pod] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn kinds_of_pod(&self, namespace: &str) -> &[&'a Pod] {
        self.kinds.get(namespace).map_or(&[], Vec::as_slice)
    }

    pub fn status(&self, node: &str) -> Option<&'a Status> {
        self.observed.nodes.get(node)?.status()
    }

    pub fn statuses(&self) -> impl Iterator<Item = (&'a Name, &'a Status)> + use<'a> {
        self.observed.nodes.iter().filter_map(|(name, node)| Some((name, node.status()?)))
    }

    pub fn inspection(&self, node: &str) -> Option<&'a Inspection> {
        self.observed.nodes.get(node)?.inspection()
    }

    pub fn inspections(&self) -> impl Iterator<Item = (&'a Name, &'a Inspection)> + use<'a> {
        self.observed.nodes.iter().filter_map(|(name, node)| Some((name, node.inspection()?)))
    }

    /// Where an object's manifest is, as evidence.
    pub fn written_at(
        &self,
        kind: impl std::fmt::Display,
        name: &podwire_model::ObjectName,
    ) -> Option<String> {
        self.origin(kind, name).map(|origin| format!("it is written at {origin}"))
    }
}

/// Says what is not in view at all.
pub fn note_gaps(patient: &Patient, book: &mut Casebook) {
    use Layer::*;
    if !patient.has_cluster {
        let all = [Node, Pod, Route, Service, Endpoints, Listener, Dns, EgressPolicy, IngressPolicy];
        book.unchecked(&all, "the cluster's objects", "--node alone looks at this machine; add --kubeconfig");
    } else if !patient.ran() {
        let what = "nodes, running pods, listeners and DNS upstreams";
        book.unchecked(&[Node, Pod, Route, Dataplane, Listener, Dns], what, "manifests do not show them");
    }
    for gap in &patient.gaps {
        let layers: &[Layer] = match gap.kind.as_str() {
            "Node" | "ServiceCIDR" => &[Node, Route, Dataplane],
            "Pod" => &[Pod, Endpoints, Listener, Dns, EgressPolicy, IngressPolicy],
            "Service" => &[Service, Endpoints, Listener],
            "EndpointSlice" => &[Endpoints],
            "NetworkPolicy" | "ClusterNetworkPolicy" | "Namespace" => &[Dns, EgressPolicy, IngressPolicy],
            "Event" | "PodPool" => &[Pod],
            "PodBlock" => &[Node, Pod, Route],
            "IPAddressPool" | "L2Advertisement" | "BGPAdvertisement" | "Community" | "BGPPeer" => &[Service],
            "Ingress" | "IngressClass" | "GatewayClass" | "Gateway" | "HTTPRoute" | "GRPCRoute" => &[Http],
            "ReferenceGrant" | "HTTPPolicy" => &[Http],
            _ => &[Node],
        };
        let beyond = if gap.known_in.is_empty() {
            String::new()
        } else {
            format!(" outside {}", gap.known_in.join(", "))
        };
        book.unchecked(layers, &format!("objects of kind {}{beyond}", gap.kind), &gap.cause);
    }
    for node in patient.nodes.iter().filter(|node| patient.ran() && patient.inspection(&node.name).is_none())
    {
        let view = patient.observed.nodes.get(&node.name);
        let refusal = view.and_then(|view| view.inspection.as_ref()?.as_ref().err());
        let why = match refusal {
            Some(refusal) => refusal,
            None if view.is_some() => "its agent gave no answer; run `podwire doctor --node` there",
            None if patient.source == Source::Dump => {
                "a dump does not show them; run `podwire doctor --node` there"
            }
            None => "no podwire agent is there to ask; run `podwire doctor --node` there",
        };
        let what = "CNI files, routes, firewall, conntrack and listeners";
        book.unchecked_on(&node.name, &[Pod, Route, Dataplane, Listener], what, why);
    }
}
