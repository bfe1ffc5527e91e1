//! What the skeleton of the rules is made from. Whoever changes a part of that sets `layout_stale`.

use ipnet::IpNet;
use podwire_kernel::rules::Layout;
use podwire_model::Family;
use podwire_model::settings::{NodePortAddresses, Routing};

use super::Reconciler;

impl Reconciler {
    /// Absent until this node's place in the cluster has been known once.
    pub(super) fn layout(&self) -> Option<Layout> {
        let fabric = self.fabric.as_ref()?;
        let network = &self.compiler.tables().network;
        let addresses = network.local.as_ref().map_or(&[][..], |local| &local.addresses);
        let services = &self.settings.services;
        // A family's table stays for as long as the agent does, whatever happens to the Node.
        let mut families = self.rules.layout().families.clone();
        families.extend(addresses.iter().chain(&fabric.dns_addresses).map(|&address| Family::of(address)));
        families.extend(fabric.pod_ranges.iter().map(|&range| Family::of_range(range)));
        families.sort_unstable();
        families.dedup();

        let mut node_port_ranges: Vec<IpNet> = Vec::new();
        for chosen in &services.node_port_addresses {
            match chosen {
                NodePortAddresses::Primary => {
                    node_port_ranges.extend(addresses.iter().map(|&address| IpNet::from(address)))
                }
                NodePortAddresses::Range(range) => node_port_ranges.push(*range),
            }
        }
        if services.node_port_addresses.is_empty() {
            node_port_ranges.extend(families.iter().map(|family| IpNet::new_assert(family.unspecified(), 0)));
        } else if services.localhost_node_ports {
            node_port_ranges.push(IpNet::new_assert([127, 0, 0, 0].into(), 8));
        }
        let underlay = Family::of(fabric.uplink.address);
        let peers = network.peers.iter().filter(|_| self.settings.routing != Routing::Bgp);
        let mut layout = Layout {
            families,
            uplink: fabric.uplink.index,
            tunnel_address: Some(fabric.uplink.address),
            local_ranges: fabric.pod_ranges.clone(),
            peer_ranges: fabric.routes.iter().map(|route| route.range).collect(),
            peer_addresses: peers.filter_map(|peer| underlay.first(&peer.addresses)).collect(),
            no_masquerade: self.settings.no_masquerade.clone(),
            service_ranges: if services.enabled { network.service_ranges.clone() } else { Vec::new() },
            node_port_ranges,
            localhost_node_ports: services.localhost_node_ports,
            host_ports: self.host_ports(),
            guarded: self.guarding.ports.clone(),
            balancer_ranges: self.compiler.tables().announcements.attracted.clone(),
            epoch: self.epochs.current(),
            has_gates: self.has_gates(),
            ..Layout::default()
        };
        self.admit_old_network(&mut layout);
        Some(layout)
    }
}
