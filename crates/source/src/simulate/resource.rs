//! Which kinds concern the network, and how each is read.

use std::fmt;

use ipnet::IpNet;
use podwire_model::{Kind, ObjectName};
use serde_json::Value;

use super::custom::Custom;
use super::node::NodeSpec;
use super::policy::Policy;
use super::service::Service;
use super::slices::{self, Endpoints};
use super::values::{self, Meta};
use super::workload::Workload;
use crate::manifests::{Error, Field, Manifest, Result};
use crate::wire::{GROUP, METALLB_GROUP};

type Names = (&'static str, &'static str, &'static [&'static str]);

/// Each with its API group, since Knative's `Service` is another thing, and kubectl's other names for it.
const KINDS: [Names; 16] = [
    ("Namespace", "", &["namespaces", "ns"]),
    ("Node", "", &["nodes", "no"]),
    ("ServiceCIDR", "networking.k8s.io", &["servicecidrs"]),
    ("Service", "", &["services", "svc"]),
    ("Endpoints", "", &["ep"]),
    ("EndpointSlice", "discovery.k8s.io", &["endpointslices"]),
    ("Pod", "", &["pods", "po"]),
    ("ReplicationController", "", &["replicationcontrollers", "rc"]),
    ("Deployment", "apps", &["deployments", "deploy"]),
    ("ReplicaSet", "apps", &["replicasets", "rs"]),
    ("StatefulSet", "apps", &["statefulsets", "sts"]),
    ("DaemonSet", "apps", &["daemonsets", "ds"]),
    ("Job", "batch", &["jobs"]),
    ("CronJob", "batch", &["cronjobs", "cj"]),
    ("NetworkPolicy", "networking.k8s.io", &["networkpolicies", "netpol"]),
    ("ClusterNetworkPolicy", "policy.networking.k8s.io", &["clusternetworkpolicies", "cnp"]),
];

const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";

/// The same for load balancers, BGP, pod pools and HTTP.
const EXTRA_KINDS: [Names; 16] = [
    ("IPAddressPool", GROUP, &["ipaddresspools"]),
    ("L2Advertisement", GROUP, &["l2advertisements"]),
    ("BGPAdvertisement", GROUP, &["bgpadvertisements"]),
    ("BGPPeer", GROUP, &["bgppeers"]),
    ("Community", METALLB_GROUP, &["communities"]),
    ("Secret", "", &["secrets"]),
    ("PodPool", GROUP, &["podpools"]),
    ("PodBlock", GROUP, &["podblocks"]),
    ("Ingress", "networking.k8s.io", &["ingresses", "ing"]),
    ("IngressClass", "networking.k8s.io", &["ingressclasses"]),
    ("GatewayClass", GATEWAY_GROUP, &["gatewayclasses", "gc"]),
    ("Gateway", GATEWAY_GROUP, &["gateways", "gtw"]),
    ("HTTPRoute", GATEWAY_GROUP, &["httproutes"]),
    ("GRPCRoute", GATEWAY_GROUP, &["grpcroutes"]),
    ("ReferenceGrant", GATEWAY_GROUP, &["referencegrants", "refgrant"]),
    ("HTTPPolicy", GROUP, &["httppolicies"]),
];

fn all_kinds() -> impl Iterator<Item = Names> {
    KINDS.into_iter().chain(EXTRA_KINDS)
}

/// The kinds that a simulation keeps.
pub fn kinds() -> Vec<&'static str> {
    all_kinds().map(|(kind, ..)| kind).collect()
}

/// The kind that kubectl would take `word` for: by its name, plural or short name, in any case.
pub fn kept_kind_named(word: &str) -> Option<&'static str> {
    named(all_kinds(), word)
}

/// The same among Kubernetes' own kinds, for where `word` may as well be a namespace such as `community`.
pub fn kind_named(word: &str) -> Option<&'static str> {
    named(KINDS.into_iter(), word)
}

fn named(mut kinds: impl Iterator<Item = Names>, word: &str) -> Option<&'static str> {
    let is_word = |name: &&str| name.eq_ignore_ascii_case(word);
    kinds.find(|(kind, _, others)| is_word(kind) || others.iter().any(is_word)).map(|(kind, ..)| kind)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    pub kind: &'static str,
    pub name: ObjectName,
}

impl Id {
    /// `name` may be `namespace/name`.
    pub fn parse(kind: &str, name: &str) -> Option<Id> {
        let kind = kept_kind_named(kind)?;
        let namespaced = is_namespaced(kind, is_metallbs_too(kind) && name.contains('/'));
        Some(Id { kind, name: if namespaced { qualify(name) } else { ObjectName::global(name) } })
    }

    /// Says which object the error is about.
    pub fn blame(&self, error: Error) -> Error {
        error.origin.error(format_args!("{self}: {}", error.cause))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Reads `name` or `namespace/name`.
pub fn qualify(name: &str) -> ObjectName {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectName::new(namespace, name)
}

fn is_metallbs_too(kind: &str) -> bool {
    matches!(kind, "IPAddressPool" | "L2Advertisement" | "BGPAdvertisement" | "BGPPeer")
}

fn is_namespaced(kind: &str, metallbs: bool) -> bool {
    match kind {
        "Namespace" | "Node" | "ServiceCIDR" | "ClusterNetworkPolicy" | "PodPool" | "PodBlock" => false,
        "IngressClass" | "GatewayClass" => false,
        _ => metallbs || !is_metallbs_too(kind),
    }
}

#[derive(Debug, Clone)]
pub(super) struct Resource {
    pub meta: Meta,
    pub spec: Spec,
}

#[derive(Debug, Clone)]
pub(super) enum Spec {
    Namespace,
    Node(NodeSpec),
    ServiceCidr(Vec<IpNet>),
    Service(Service),
    Endpoints(Endpoints),
    EndpointSlice(Value),
    Workload(Workload),
    Policy(Policy),
    Custom(Custom),
}

/// Gives nothing for a kind that does not concern the network.
pub(super) fn read(manifest: &Manifest) -> Result<Option<(Id, Resource)>> {
    let root = manifest.root();
    let known = all_kinds().find(|(kind, ..)| kind.eq_ignore_ascii_case(&manifest.kind));
    // Secrets are kept apart, since only those count that something names.
    let Some((kind, group, _)) = known.filter(|(kind, ..)| *kind != "Secret") else { return Ok(None) };
    let metallbs = is_metallbs_too(kind) && manifest.group.as_deref() == Some(METALLB_GROUP);
    // The groups of custom resources have a dot. Any other is an old or mistaken name for ours.
    if !metallbs && manifest.group.as_ref().is_some_and(|given| given != group && given.contains('.')) {
        return Ok(None);
    }
    if kind != manifest.kind {
        return Err(root.get("kind")?.expected(format_args!("spelled {kind}")));
    }
    let meta = Meta::read(&root, is_namespaced(kind, metallbs))
        .map_err(|error| error.origin.error(format_args!("{kind}: {}", error.cause)))?;
    let id = Id { kind, name: meta.name.clone() };
    let spec = match kind {
        "Namespace" => values::label(&root, "metadata.name").map(|_| Spec::Namespace),
        "Node" => NodeSpec::read(&root).map(Spec::Node),
        "ServiceCIDR" => (root.items("spec.cidrs"))
            .and_then(|ranges| ranges.iter().map(values::range).collect())
            .map(Spec::ServiceCidr),
        "Service" => Service::read(&root).map(Spec::Service),
        "Endpoints" => Endpoints::read(&root).map(Spec::Endpoints),
        "EndpointSlice" => slices::read(&root).map(Spec::EndpointSlice),
        "NetworkPolicy" => Policy::read(Kind::NetworkPolicy, &root).map(Spec::Policy),
        "ClusterNetworkPolicy" => Policy::read(Kind::ClusterNetworkPolicy, &root).map(Spec::Policy),
        _ => match Custom::read(kind, &root) {
            Some(custom) => custom.map(Spec::Custom),
            None => Workload::read(kind, &root).map(Spec::Workload),
        },
    };
    let spec = spec.map_err(|error| id.blame(error))?;
    Ok(Some((id, Resource { meta, spec })))
}

impl Resource {
    /// Whether it describes the machines or pods of the cluster that it was dumped from.
    pub fn is_foreign(&self) -> bool {
        match self.spec {
            Spec::Node(_) => self.meta.dumped,
            Spec::EndpointSlice(_) => slices::is_from_pods(&self.meta),
            _ => false,
        }
    }
}

/// A kind that is skipped although Kubernetes has no such thing under this `apiVersion`.
pub(super) fn misspelled_kind(manifest: &Manifest) -> Option<Error> {
    const OTHERS: &str = "Binding ComponentStatus ConfigMap ControllerRevision Event LimitRange PersistentVolume \
        PersistentVolumeClaim PodTemplate ResourceQuota Secret ServiceAccount";
    let mut known = OTHERS.split(' ').chain(kinds());
    let built_in = matches!(manifest.group.as_deref(), Some("" | "apps" | "batch" | GROUP));
    (built_in && !known.any(|kind| kind == manifest.kind)).then(|| {
        manifest.origin().error(format_args!("Kubernetes has no kind {}; check its spelling", manifest.kind))
    })
}

impl Resource {
    /// Fields that Kubernetes does not have. They may be newer than podwire, so they only warn.
    pub fn misspellings(&self, id: &Id, manifest: &Manifest) -> Vec<Error> {
        const TOP: &str = "apiVersion kind metadata spec status";
        const SPEC: &str = "allocateLoadBalancerNodePorts clusterIP clusterIPs externalIPs externalName \
            externalTrafficPolicy healthCheckNodePort internalTrafficPolicy ipFamilies ipFamilyPolicy \
            loadBalancerClass loadBalancerIP loadBalancerSourceRanges ports publishNotReadyAddresses \
            selector sessionAffinity sessionAffinityConfig trafficDistribution type";
        const PORT: &str = "appProtocol name nodePort port protocol targetPort";
        let unknown = |map: &Field, known: &str| -> Vec<Error> {
            let entries = map.entries("").into_iter().flatten();
            entries
                .filter(|(key, _)| !known.split(' ').any(|it| it == *key))
                .map(|(_, it)| it.unknown())
                .collect()
        };
        let root = manifest.root();
        let within = match &self.spec {
            Spec::Policy(policy) => policy.misspellings.clone(),
            Spec::Custom(custom) => custom.misspellings.clone(),
            Spec::Service(_) => {
                let ports = root.items("spec.ports").into_iter().flatten().map(|port| (port, PORT));
                let maps = root.get("spec").into_iter().map(|spec| (spec, SPEC)).chain(ports);
                maps.flat_map(|(map, known)| unknown(&map, known)).collect()
            }
            _ => return Vec::new(),
        };
        unknown(&root, TOP).into_iter().chain(within).map(|error| id.blame(error)).collect()
    }
}
