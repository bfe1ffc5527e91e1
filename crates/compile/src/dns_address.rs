//! Where cluster DNS listens, and who answers there while this node's agent is away.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use podwire_model::addr::gateway;
use podwire_model::cluster::Node;
use podwire_model::dns::{DNS_PORT, DnsSettings, dns_service};
use podwire_model::tables::{Action, Backends, Frontend, FrontendKey, FrontendKind, Network};
use podwire_model::{Family, Name, Protocol};

use crate::cluster::Cluster;

/// As the `kube-dns` Service and CoreDNS's pods name them.
pub(crate) const PORT_NAMES: [(Protocol, &str); 2] = [(Protocol::Udp, "dns"), (Protocol::Tcp, "dns-tcp")];
/// Enough to spread one node's queries, and few enough that most changes of nodes change no rule.
const STAND_INS: usize = 8;

pub(crate) fn addresses(settings: &DnsSettings, cluster: &Cluster) -> Vec<IpAddr> {
    let published = cluster.services.get(&dns_service()).map_or(&[][..], |service| &service.cluster_ips);
    match settings.address {
        _ if !settings.enabled => Vec::new(),
        Some(address) if !published.contains(&address) => vec![address],
        _ => published.to_vec(),
    }
}

pub(crate) fn frontends(
    network: &Network,
    nodes: &BTreeMap<Name, Node>,
) -> Vec<(FrontendKey, Arc<Frontend>)> {
    let mut frontends = Vec::new();
    for &address in &network.dns_addresses {
        let backends = stand_ins(network, nodes, Family::of(address));
        for (protocol, port_name) in PORT_NAMES {
            let frontend = Frontend {
                service: dns_service(),
                port_name: port_name.into(),
                kind: FrontendKind::Dns,
                action: if backends.is_empty() { Action::Reject } else { Action::Forward(backends.clone()) },
                outside: None,
                masquerade_pods: false,
                sources: Vec::new(),
                affinity: None,
                serving: backends.clone(),
            };
            frontends.push((FrontendKey { address, protocol, port: DNS_PORT }, Arc::new(frontend)));
        }
    }
    frontends
}

/// The ready nodes that follow this one by name and have had an agent. Without any, this node itself,
/// whose next agent listens before it has listed the cluster.
fn stand_ins(network: &Network, nodes: &BTreeMap<Name, Node>, family: Family) -> Backends {
    let Some(local) = &network.local else { return Backends::default() };
    let listener = |ranges: &[IpNet]| {
        ranges
            .iter()
            .find(|&&range| Family::of_range(range) == family)
            .map(|&range| SocketAddr::new(gateway(range), DNS_PORT))
    };
    let (before, after) =
        network.peers.split_at(network.peers.partition_point(|peer| peer.name < local.name));
    let mut listeners: Vec<SocketAddr> = (after.iter().chain(before))
        .filter(|peer| {
            peer.mtu.is_some() && nodes.get(&peer.name).is_some_and(|node| node.ready && !node.leaving)
        })
        .filter_map(|peer| listener(&peer.pod_ranges))
        .take(STAND_INS)
        .collect();
    if listeners.is_empty() {
        listeners.extend(listener(&local.pod_ranges));
    }
    listeners.sort_unstable();
    listeners.into()
}
