//! Where each kind is served, and what RBAC calls it.

use podwire_model::{Kind, ObjectRef};

use super::error::Rule;
use super::request::escaped;
use crate::wire::{GROUP, METALLB_GROUP};

const POLICY_GROUP: &str = "policy.networking.k8s.io";

pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";

/// Of a kind that both podwire and MetalLB have, podwire's.
pub fn rule(verb: &'static str, kind: Kind) -> Rule {
    let (group, resource) = match kind {
        Kind::Node => ("", "nodes"),
        Kind::Namespace => ("", "namespaces"),
        Kind::Pod => ("", "pods"),
        Kind::Service => ("", "services"),
        Kind::Secret => ("", "secrets"),
        Kind::EndpointSlice => ("discovery.k8s.io", "endpointslices"),
        Kind::ServiceCIDR => ("networking.k8s.io", "servicecidrs"),
        Kind::NetworkPolicy => ("networking.k8s.io", "networkpolicies"),
        Kind::ClusterNetworkPolicy => (POLICY_GROUP, "clusternetworkpolicies"),
        Kind::IPAddressPool => (GROUP, "ipaddresspools"),
        Kind::L2Advertisement => (GROUP, "l2advertisements"),
        Kind::BGPAdvertisement => (GROUP, "bgpadvertisements"),
        Kind::BGPPeer => (GROUP, "bgppeers"),
        Kind::PodPool => (GROUP, "podpools"),
        Kind::PodBlock => (GROUP, "podblocks"),
        Kind::HTTPPolicy => (GROUP, "httppolicies"),
        Kind::Ingress => ("networking.k8s.io", "ingresses"),
        Kind::IngressClass => ("networking.k8s.io", "ingressclasses"),
        Kind::GatewayClass => (GATEWAY_GROUP, "gatewayclasses"),
        Kind::Gateway => (GATEWAY_GROUP, "gateways"),
        Kind::HTTPRoute => (GATEWAY_GROUP, "httproutes"),
        Kind::GRPCRoute => (GATEWAY_GROUP, "grpcroutes"),
        Kind::ReferenceGrant => (GATEWAY_GROUP, "referencegrants"),
        Kind::Community => (METALLB_GROUP, "communities"),
    };
    Rule { verb, group, resource }
}

pub fn metallb_rule(verb: &'static str, kind: Kind) -> Rule {
    Rule { group: METALLB_GROUP, ..rule(verb, kind) }
}

/// MetalLB's objects are told from podwire's by their namespace.
pub fn rule_of(verb: &'static str, object: &ObjectRef) -> Rule {
    match rule(verb, object.kind) {
        rule if object.kind == Kind::HTTPPolicy => rule,
        Rule { group: GROUP, .. } if !object.name.namespace.is_empty() => metallb_rule(verb, object.kind),
        rule => rule,
    }
}

impl Rule {
    /// The same for the resource's status. One whose status podwire does not write stays as it is.
    pub(super) fn status(self) -> Rule {
        let resource = match self.resource {
            "nodes" => "nodes/status",
            "services" => "services/status",
            "ipaddresspools" => "ipaddresspools/status",
            "l2advertisements" => "l2advertisements/status",
            "bgpadvertisements" => "bgpadvertisements/status",
            "bgppeers" => "bgppeers/status",
            "podpools" => "podpools/status",
            "ingresses" => "ingresses/status",
            "gatewayclasses" => "gatewayclasses/status",
            "gateways" => "gateways/status",
            "httproutes" => "httproutes/status",
            "grpcroutes" => "grpcroutes/status",
            other => other,
        };
        Rule { resource, ..self }
    }

    /// A custom resource may not be installed, and is served only as JSON.
    pub(super) fn is_custom(self) -> bool {
        matches!(self.group, POLICY_GROUP | GROUP | METALLB_GROUP | GATEWAY_GROUP)
    }

    pub(super) fn api_version(self) -> String {
        let version = match self.group {
            "" => return "v1".into(),
            POLICY_GROUP => "v1alpha2",
            GROUP => "v1alpha1",
            METALLB_GROUP if self.resource.starts_with("bgppeers") => "v1beta2",
            METALLB_GROUP => "v1beta1",
            GATEWAY_GROUP if self.resource == "referencegrants" => "v1beta1",
            _ => "v1",
        };
        format!("{}/{version}", self.group)
    }

    /// An empty namespace stands for all or none, and an empty name for the collection.
    pub(super) fn path(self, namespace: &str, name: &str) -> String {
        let (resource, part) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let within = if namespace.is_empty() { "" } else { "namespaces" };
        let steps = [root, &self.api_version(), within, &escaped(namespace), resource, &escaped(name), part];
        steps.iter().filter(|step| !step.is_empty()).flat_map(|step| ["/", step]).collect()
    }
}
