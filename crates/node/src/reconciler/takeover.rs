//! The flannel-style network that this node had before, from its adoption until `podwire migrate finish`.
//!
//! What must outlast a reboot is in the Node's annotations, where the other nodes need it anyway. All
//! else is read from the kernel at each inspection.

mod begin;
mod files;
mod finish;
mod pods;

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use podwire_kernel::fabric;
use podwire_kernel::route::Link;
use podwire_kernel::rules::Layout;
use podwire_kernel::takeover::{self, Bridge};
use podwire_model::cluster::Node;
use podwire_model::host::{Fabric, is_tunnel};
use podwire_model::takeover::{Lease, Record, TAKEOVER_ANNOTATION, TUNNEL_MAC_ANNOTATION, TakeoverStatus};
use podwire_model::{Family, Mac, Name, Printable, addr};

use self::files::{Configuration, DEFAULT_BRIDGE};
use super::Reconciler;
use super::faults::Part;
use crate::feedback::Annotations;

#[derive(Default)]
pub(super) struct Takeover {
    /// Present while one is under way.
    record: Option<Record>,
    /// This agent has finished one, whatever the Node still says.
    finished: bool,
    tunnel_mac: Option<Mac>,
    bridge: Option<Bridge>,
    devices: Vec<String>,
    configurations: Vec<Configuration>,
}

impl Takeover {
    pub fn is_underway(&self) -> bool {
        self.record.is_some()
    }

    fn old_pods(&self) -> &[IpAddr] {
        self.bridge.as_ref().map_or(&[], |bridge| &bridge.pods)
    }

    /// A sandbox such as gVisor takes its address off its interface, so any of host-local's may be in use then.
    fn has_blank_ports(&self) -> bool {
        self.bridge.as_ref().is_some_and(|bridge| !bridge.blank_ports.is_empty())
    }

    fn finish(&mut self) {
        *self = Takeover { finished: true, tunnel_mac: self.tunnel_mac, ..Takeover::default() };
    }
}

impl Reconciler {
    /// Fits the fabric to the network that the node has besides, or says why the two cannot live together.
    pub(super) fn plan_takeover(&mut self, fabric: &mut Fabric) -> Result<(), String> {
        let Some(node) = self.own_node().cloned() else { return Ok(()) };
        if let Some(text) = node.annotations.get(TAKEOVER_ANNOTATION)
            && !(self.takeover.is_underway() || self.takeover.finished)
        {
            self.takeover.record = Some(Record::parse(text).map_err(|cause| {
                let (key, cause) = (TAKEOVER_ANNOTATION, Printable(&cause));
                format!("cannot use the Node's annotation {key}: {cause}; run the podwire that wrote it")
            })?);
        }
        fabric.adopted.tunnel_mac = self.takeover.tunnel_mac.or(fabric.adopted.tunnel_mac);
        let outcome = self.survey_old_network(&node, fabric);
        // Even so, or a stranger on the node would cut it off from the unmoved ones.
        if let Some(record) = &mut self.takeover.record {
            let ends =
                record.lease.iter_mut().flat_map(|lease| &mut lease.ends).filter(|end| end.mac.is_some());
            for end in ends.filter(|end| Family::of(end.address) == Family::of(fabric.uplink.address)) {
                end.address = fabric.uplink.address;
            }
            let link_mtu = podwire_compile::link_mtu(&fabric.uplink, &self.settings);
            podwire_compile::takeover::adopt(fabric, &self.compiler.tables().network, record, link_mtu);
            fabric.adopted.bridged = self.takeover.bridge.iter().flat_map(|it| it.ranges.clone()).collect();
            self.takeover.tunnel_mac = fabric.adopted.tunnel_mac;
        }
        if outcome.is_ok() && self.takeover.is_underway() && !self.settled {
            // The rules are about to keep old pods' queries on this node, well before the routes are written.
            fabric::deliver_locally(&mut self.rtnl, &fabric.dns_addresses)
                .map_err(|error| error.to_string())?;
        }
        outcome
    }

    fn survey_old_network(&mut self, node: &Node, fabric: &Fabric) -> Result<(), String> {
        let holders = takeover::holders(&mut self.rtnl, &fabric.pod_ranges).map_err(|it| it.to_string())?;
        let (tunnels, others): (Vec<_>, Vec<_>) =
            holders.into_iter().partition(|(link, _)| is_tunnel(&link.name));
        let tunnels: Vec<Link> = tunnels.into_iter().map(|(link, _)| link).collect();
        let mut configurations = Vec::new();
        if !others.is_empty() || self.takeover.is_underway() {
            configurations = Configuration::all_in(&self.around.options.cni_conf_dir, &fabric.pod_ranges);
        }
        let bridge = old_bridge(others, &configurations, &fabric.pod_ranges)?;
        if !self.takeover.is_underway() {
            let unadopted = if fabric.adopted.tunnel_mac.is_some() { &[][..] } else { &tunnels };
            let Some(record) = self.begin_takeover(node, fabric, bridge.is_some(), unadopted)? else {
                return Ok(());
            };
            let backend = record.lease.as_ref().map_or("host routes", |lease| &lease.backend);
            tracing::info!("taking this node over from a flannel-style network ({backend})");
            self.takeover.record = Some(record);
            configurations = Configuration::all_in(&self.around.options.cni_conf_dir, &fabric.pod_ranges);
        }
        // Another bridge on the node, such as podman's, is none of this network's.
        let name = bridge.as_ref().map_or(DEFAULT_BRIDGE, |(link, _)| &link.name);
        configurations.retain(|it| it.bridge == name);
        self.takeover.configurations = configurations;
        let devices = bridge.iter().map(|(link, _)| link).chain(&tunnels);
        self.takeover.devices = devices.map(|link| link.name.clone()).collect();
        let bridge = bridge.map(|(link, addresses)| Bridge::read(&mut self.rtnl, link, &addresses));
        self.follow_old_pods(bridge.transpose().map_err(|error| error.to_string())?);
        Ok(())
    }

    fn follow_old_pods(&mut self, bridge: Option<Bridge>) {
        let before = self.takeover.old_pods().to_vec();
        self.takeover.bridge = bridge;
        let (now, unseen) = (self.takeover.old_pods(), self.unseen_pods());
        self.leftovers.spare(now.iter().copied().chain(unseen));
        if before != now {
            self.leftovers.sweep(before.into_iter().filter(|address| !now.contains(address)));
            self.compiler.set_old_pods(now);
            // A restarted agent's first rules must not shut out the old pods that its predecessor's admit.
            if !self.rules_known {
                let delta = self.compiler.compile();
                self.follow_policy(&delta.policy);
                self.prepare_domains(&delta.policy);
                self.report_problems(delta.problems);
            }
        }
    }

    /// Runs twice a second. No notice tells when a pod that is being wired gets its address.
    pub(super) fn tick_takeover(&mut self) {
        self.inspections.suspected |= self.faults.has(Part::Takeover) || self.takeover.has_blank_ports();
    }

    pub(super) fn admit_old_network(&self, layout: &mut Layout) {
        let Some(record) = &self.takeover.record else { return };
        layout.old_pods = self.takeover.old_pods().to_vec();
        layout.ipv6_tunnel_address = record.tunnel(Family::V6).map(|(address, _)| address);
        let leases = self.compiler.tables().network.peers.iter().filter_map(|peer| peer.lease.as_ref());
        let tunnels = leases.flat_map(|lease| Family::BOTH.map(|it| record.tunnel(it).and(lease.tunnel(it))));
        layout.peer_addresses.extend(tunnels.flatten().map(|(address, _)| address));
        // The bridge shows its frames to the rules, and old pods may call to each other like this.
        let multicast = ["224.0.0.0/4", "255.255.255.255/32", "ff00::/8"];
        layout.no_masquerade.extend(multicast.iter().filter_map(|range| range.parse::<IpNet>().ok()));
    }

    /// Says whether this file, which the runtime would take in place of podwire's, was the old network's.
    pub(super) fn set_old_configuration_aside(&self, path: &Path) -> bool {
        let old = self.takeover.configurations.iter().find(|it| it.path == path);
        let renamed = old.is_some_and(|old| podwire_cni::install::set_aside(&old.path).is_ok());
        if renamed {
            tracing::info!("set {} aside, because it sorts first", Printable(&path.to_string_lossy()));
        }
        renamed
    }

    pub(super) fn takeover_status(&self) -> Option<TakeoverStatus> {
        self.takeover.is_underway().then(|| TakeoverStatus {
            old_pods: self.takeover.old_pods().to_vec(),
            devices: self.takeover.devices.clone(),
            unmoved_nodes: self.unmoved_nodes().cloned().collect(),
        })
    }

    /// None before the kernel is ready for what the other nodes will then send.
    pub(super) fn takeover_annotations(&self) -> Annotations {
        let mut wanted = Annotations::new();
        let Takeover { record, finished, tunnel_mac, .. } = &self.takeover;
        let Some(node) = self.own_node().filter(|_| self.settled && (record.is_some() || *finished)) else {
            return wanted;
        };
        wanted.insert(TAKEOVER_ANNOTATION.into(), record.as_ref().map(Record::to_annotation));
        wanted.insert(TUNNEL_MAC_ANNOTATION.into(), tunnel_mac.map(String::from));
        // A flanneld that came back after a reboot may have told of a new MAC address.
        let lease = record.as_ref().and_then(|record| record.lease.as_ref());
        if Lease::of(&node.annotations).as_ref() != lease && (lease.is_some() || record.is_none()) {
            wanted.extend(Lease::annotations(lease));
        }
        wanted
    }

    /// A lab's agent has nobody to tell.
    fn takeover_is_published(&self) -> bool {
        let told = || self.own_node().is_some_and(|node| node.annotations.get(TAKEOVER_ANNOTATION).is_some());
        !self.takeover.is_underway() || self.around.feedback.is_none() || told()
    }

    fn unmoved_nodes(&self) -> impl Iterator<Item = &Name> {
        self.compiler.tables().network.peers.iter().filter(|peer| peer.unmoved).map(|peer| &peer.name)
    }

    pub(super) fn own_node(&self) -> Option<&Node> {
        self.compiler.nodes().get(&self.around.options.node)
    }
}

/// Any other link with an address of the node's ranges has pods that would lose their routes, and whose
/// addresses would be handed out again.
fn old_bridge(
    mut holders: Vec<(Link, Vec<IpNet>)>,
    configurations: &[Configuration],
    ranges: &[IpNet],
) -> Result<Option<(Link, Vec<IpNet>)>, String> {
    let is_gateway = |held: &IpNet| ranges.contains(&held.trunc()) && held.addr() == addr::gateway(*held);
    let bridge = holders.iter().position(|(link, addresses)| {
        (link.name == DEFAULT_BRIDGE || configurations.iter().any(|it| it.bridge == link.name))
            && addresses.iter().all(is_gateway)
    });
    let bridge = bridge.map(|at| holders.remove(at));
    match holders.iter().find_map(|(link, addresses)| Some((Printable(&link.name), addresses.first()?))) {
        Some((name, address)) => {
            Err(begin::refusal(format_args!("{name} has the address {address} of this node's podCIDR")))
        }
        None => Ok(bridge),
    }
}
