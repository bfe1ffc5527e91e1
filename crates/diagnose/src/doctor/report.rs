//! What `doctor` finds. `-o json` prints these types, so their fields are public surface.

use serde::Serialize;

use crate::Fix;

#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub layers: Vec<LayerReport>,
    /// The most basic layer first.
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// No error in what could be checked.
    Ok,
    Faulty,
    /// Nothing could be checked.
    Unknown,
}

#[derive(Debug, Clone, Serialize)]
pub struct LayerReport {
    pub layer: Layer,
    pub state: State,
    /// What was looked at, such as "3 nodes".
    pub checked: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    Error,
    /// It fails through an error of another layer.
    Affected,
    Warning,
    /// Nothing was found, but not all was checked.
    Partial,
    Unchecked,
}

/// The layers of `why`, and the node's, from the most basic one up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Node,
    Pod,
    Route,
    Dataplane,
    Service,
    Endpoints,
    Listener,
    Dns,
    EgressPolicy,
    IngressPolicy,
    /// Reported only where there is something to say of it.
    Http,
}

impl Layer {
    pub const ALL: [Layer; 11] = {
        use Layer::*;
        [Node, Pod, Route, Dataplane, Service, Endpoints, Listener, Dns, EgressPolicy, IngressPolicy, Http]
    };

    pub fn name(self) -> &'static str {
        match self {
            Layer::Node => "node",
            Layer::Pod => "pod",
            Layer::Route => "route",
            Layer::Dataplane => "dataplane",
            Layer::Service => "service",
            Layer::Endpoints => "endpoints",
            Layer::Listener => "listener",
            Layer::Dns => "dns",
            Layer::EgressPolicy => "egress-policy",
            Layer::IngressPolicy => "ingress-policy",
            Layer::Http => "http",
        }
    }
}

impl Serialize for Layer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something fails now.
    Error,
    /// Something is about to fail, or fails in a way that may be meant.
    Warning,
}

macro_rules! faults {
    ($($layer:ident { $($fault:ident $id:literal,)* })*) => {
        /// A kind of root cause.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum Fault {
            $($(#[serde(rename = $id)] $fault,)*)*
        }

        impl Fault {
            pub const ALL: &[Fault] = &[$($(Fault::$fault,)*)*];

            /// Stays the same from release to release.
            pub fn id(self) -> &'static str {
                match self { $($(Fault::$fault => $id,)*)* }
            }

            /// Where it mostly lies.
            pub fn layer(self) -> Layer {
                match self { $($(Fault::$fault => Layer::$layer,)*)* }
            }
        }
    };
}

faults! {
    Node {
        RangeOverlap "range-overlap",
        NodeNotReady "node-not-ready",
        NetworkUnavailable "network-unavailable",
        AgentDown "agent-down",
        AgentStale "agent-stale",
        AgentFault "agent-fault",
        Repaired "repaired",
        ControllerDown "controller-down",
        MigrationUnfinished "migration-unfinished",
    }
    Pod {
        RuntimeFolders "runtime-folders",
        CniMissing "cni-missing",
        CniBroken "cni-broken",
        CniShadowed "cni-shadowed",
        BinaryMissing "binary-missing",
        RangeFull "range-full",
        PoolFull "pool-full",
        BlockDraining "block-draining",
        DuplicateAddress "duplicate-address",
        EarlierPlugin "earlier-plugin",
        PodStuck "pod-stuck",
        PodPending "pod-pending",
        HostPortUnserved "host-port-unserved",
        BandwidthUnserved "bandwidth-unserved",
    }
    Route {
        ForwardingOff "forwarding-off",
        RouteMissing "route-missing",
        TunnelBlocked "tunnel-blocked",
        NodeUnreachable "node-unreachable",
        MtuBlackHole "mtu-black-hole",
        SessionDown "bgp-session-down",
    }
    Dataplane {
        RulesMissing "rules-missing",
        FirewallDrop "firewall-drop",
        KubeProxyLeftovers "kube-proxy-leftovers",
        ConntrackFull "conntrack-full",
    }
    Service {
        ObjectRefused "object-refused",
        BalancerPending "balancer-pending",
        Unannounced "unannounced",
        AddressContested "address-contested",
        SourceRanges "source-ranges",
    }
    Endpoints {
        SelectsNothing "selects-nothing",
        NoEndpoints "no-endpoints",
        EndpointsUnready "endpoints-unready",
        EndpointsTerminating "endpoints-terminating",
        SliceDisagrees "slice-disagrees",
        SlicePortName "slice-port-name",
        NoLocalEndpoint "no-local-endpoint",
    }
    Listener {
        TargetPort "target-port",
        TargetPortName "target-port-name",
        WrongProtocol "wrong-protocol",
        LoopbackOnly "loopback-only",
    }
    Dns {
        UpstreamLoop "upstream-loop",
        UpstreamDead "upstream-dead",
        LookupsBlocked "lookups-blocked",
        HostNetworkDns "host-network-dns",
    }
    IngressPolicy {
        PolicyUnenforced "policy-unenforced",
        SelectorsAnded "selectors-anded",
        PortDenied "port-denied",
    }
    Http {
        IngressDown "ingress-down",
        GuardDown "guard-down",
        ClassUnserved "class-unserved",
        SecretMissing "secret-missing",
        CertificateInvalid "certificate-invalid",
        CertificateExpired "certificate-expired",
        CertificateMismatch "certificate-mismatch",
        BackendAbsent "backend-absent",
        RouteShadowed "route-shadowed",
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub id: Fault,
    pub layer: Layer,
    pub severity: Severity,
    pub cause: String,
    /// Where it lies, such as `Node node-1` or `Service shop/web`.
    pub objects: Vec<String>,
    pub evidence: Vec<String>,
    pub effects: Vec<Effect>,
    pub fix: Fix,
}

/// What else is wrong because of a finding, and will go with it.
#[derive(Debug, Clone, Serialize)]
pub struct Effect {
    pub layer: Layer,
    pub what: &'static str,
    pub objects: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Unchecked {
    pub layers: Vec<Layer>,
    pub what: String,
    pub why: String,
    /// Empty where it concerns the whole cluster.
    pub objects: Vec<String>,
}
