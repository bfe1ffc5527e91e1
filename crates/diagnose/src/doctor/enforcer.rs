//! Who enforces the cluster's policies, as far as can be told.

use podwire_model::facts::Facts;

use super::{NodeView, Observed};

/// Words in the images of DaemonSets that enforce NetworkPolicy.
const ENFORCERS: [&str; 10] = [
    "calico",
    "cilium",
    "antrea",
    "kube-router",
    "weave-npc",
    "ovn",
    "network-polic",
    "netpol",
    "azure-npm",
    "kindnet",
];

pub enum Enforcer {
    Podwire,
    Another,
    /// With the evidence.
    Nobody(String),
    Unknown,
}

impl Enforcer {
    pub fn find(facts: &Facts, observed: &Observed, has_podwire: bool) -> Enforcer {
        let daemons =
            facts.workloads.iter().map(|it| &it.template).chain(&facts.pods).filter(|pod| pod.host_network);
        let images: Vec<_> = daemons.flat_map(|pod| &pod.images).collect();
        let mut statuses = observed.nodes.values().filter_map(NodeView::status).peekable();
        let enabled = match statuses.peek() {
            Some(_) => Some(statuses.any(|status| status.policy.is_some())),
            None => facts.settings.as_ref().map(|settings| settings.policy.enabled),
        };
        // k3s has an enforcer built in.
        let built_in = facts.nodes.iter().any(|node| node.runtime.contains("k3s"));
        let plain = |kind: &&str| ["flannel", "bridge", "ptp"].contains(kind);
        let plugin = observed.nodes.values().find_map(|node| {
            Some(node.inspection()?.cni.network()?.plugins.first()?.kind.as_str()).filter(plain)
        });
        let plugin = plugin.or(images.iter().any(|image| image.contains("flannel")).then_some("flannel"));
        match (enabled, plugin) {
            (Some(true), _) if has_podwire => Enforcer::Podwire,
            _ if images.iter().any(|image| ENFORCERS.iter().any(|word| image.contains(word))) => {
                Enforcer::Another
            }
            (Some(false), _) if has_podwire => {
                Enforcer::Nobody("podwire runs with policy.enabled=false".into())
            }
            (_, Some(plugin)) if !built_in && !has_podwire => {
                Enforcer::Nobody(format!("the network plugin is {plugin}, which ignores them"))
            }
            _ => Enforcer::Unknown,
        }
    }
}
