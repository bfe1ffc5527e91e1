//! Links and routes, and the way through the host's firewall.

use std::net::IpAddr;

use podwire_kernel::fabric;
use podwire_kernel::rules::Passage;
use podwire_model::host::{FLANNEL_IPV6_DEVICE, Fabric, PeerRoute, TUNNEL_DEVICE};
use podwire_model::{Printable, addr};

use super::Reconciler;
use super::faults::Part;

/// Of the writes that one pass needed, so many are named.
const NAMED_CHANGES: usize = 3;

impl Reconciler {
    /// Works out the wanted fabric. When that cannot be done, the last one stays, so running pods keep
    /// their network.
    pub(super) fn plan_fabric(&mut self) {
        self.faults.set(Part::Node, self.node_fault());
        let network = &self.compiler.tables().network;
        let Some(local) = network.local.as_ref().filter(|local| !local.addresses.is_empty()) else {
            return;
        };
        let Some(uplink) =
            self.faults.check(Part::Uplink, fabric::find_uplink(&mut self.rtnl, &local.addresses))
        else {
            return;
        };
        let (mut fabric, mut unreachable) = podwire_compile::fabric(network, uplink, &self.settings);
        let coexistence = self.plan_takeover(&mut fabric);
        self.faults.check(Part::OtherNetwork, coexistence);
        unreachable.extend(fabric::resolve_next_hops(&mut self.rtnl, &mut fabric));
        self.faults.set(Part::Peers, unreachable);
        if self.faults.has(Part::OtherNetwork) && self.fabric.is_none() {
            return;
        }
        if let Some(before) = &self.fabric {
            // This node's pods may have talked to those that had a range before it came here.
            let new = fabric.pod_ranges.iter().copied().filter(|range| !before.pod_ranges.contains(range));
            let in_use = self.pods.iter().flat_map(|pod| pod.addresses.clone());
            self.leftovers.sweep_all_but(&new.collect::<Vec<_>>(), in_use);
        }
        let before = self.fabric.replace(fabric);
        let uplink = |fabric: &Option<Fabric>| fabric.as_ref().map(|fabric| fabric.uplink.index);
        if before.is_some() && uplink(&before) != uplink(&self.fabric) {
            self.leave_former_uplinks();
        }
    }

    fn node_fault(&self) -> Option<String> {
        let node = Printable(&self.around.options.node);
        Some(match &self.compiler.tables().network.local {
            None => format!(
                "the cluster has no Node {node}; pass --node the name under which the kubelet registers"
            ),
            Some(local) if local.addresses.is_empty() => {
                format!("Node {node} has no address; give its kubelet --node-ip")
            }
            Some(local) if local.contested => {
                let problems = self.compiler.tables().problems.values().flatten();
                let mut own = problems.filter(|problem| {
                    problem.reason == "PodRangeOverlap" && problem.object.name.name == local.name
                });
                own.next()?.to_string()
            }
            Some(local) if local.pod_ranges.is_empty() => self.awaited_block().unwrap_or_else(|| {
                format!(
                    "Node {node} has no podCIDR; run kube-controller-manager with --allocate-node-cidrs and \
                     --cluster-cidr, or set podPools.ranges"
                )
            }),
            Some(_) => return None,
        })
    }

    pub(super) fn write_fabric(&mut self) {
        self.tend_old_network();
        let Some(fabric) = &self.fabric else { return };
        let outcome = fabric::apply(&mut self.rtnl, &self.sysctls, fabric, &self.pods);
        let is_repair = self.written_fabric.is_repair(fabric, &outcome);
        let gateways: Vec<IpAddr> = fabric.pod_ranges.iter().copied().map(addr::gateway).collect();
        let held = self.gateways_in_kernel();
        // Without its gateway no pod works; any other error concerns one route.
        let usable = gateways.iter().all(|gateway| held.contains(gateway));
        let (failed, fine) =
            if usable { (Part::Routes, Part::Gateway) } else { (Part::Gateway, Part::Routes) };
        self.faults.set(fine, None::<String>);
        self.faults.set(failed, &outcome.errors);

        let summary = match outcome.changes.split_at(outcome.changes.len().min(NAMED_CHANGES)) {
            ([], _) => return,
            (all, []) => all.join(", "),
            (first, rest) => format!("{}, and {} more", first.join(", "), rest.len()),
        };
        if is_repair { self.repairs.note(summary) } else { tracing::info!("{summary}") }
    }

    pub(super) fn pass_host_firewall(&mut self) {
        const RULES: &str = "the accept rules for pod traffic in iptables' FORWARD chain";
        match self.faults.check(Part::Firewall, self.rules.pass_host_firewall()) {
            Some(Passage::Updated) => tracing::info!("updated {RULES}"),
            Some(Passage::Restored) => self.repairs.note(RULES),
            Some(Passage::Unchanged) | None => {}
        }
    }

    /// kube-proxy's rules stay when it goes. Ours come first, but its rejects and dead backends still bite.
    /// During a takeover they are expected.
    pub(super) fn look_for_other_proxy(&mut self) {
        let found = if self.settings.services.enabled && !self.takeover.is_underway() {
            self.rules.kube_proxy_leftovers().unwrap_or_default()
        } else {
            Vec::new()
        };
        self.faults.set(Part::OtherProxy, found.first().map(|_| {
            format!("kube-proxy's rules are still here ({}); stop kube-proxy if it still runs, and run podwire migrate finish", found.join(", "))
        }));
    }

    /// The name of the device by which a route leaves.
    pub(super) fn device_of(&self, route: &PeerRoute) -> String {
        let Some(fabric) = &self.fabric else { return String::new() };
        let name = |link| nix::net::if_::if_indextoname(link).ok()?.into_string().ok();
        match route.tunnel {
            false => route.link.and_then(name).unwrap_or_else(|| fabric.uplink.name.clone()),
            true if fabric.takes_ipv6_tunnel(route) => FLANNEL_IPV6_DEVICE.into(),
            true => self.tunnel.and_then(name).unwrap_or_else(|| TUNNEL_DEVICE.into()),
        }
    }

    pub(super) fn gateways_in_kernel(&mut self) -> Vec<IpAddr> {
        let Ok(Some(tunnel)) = fabric::tunnel_device(&mut self.rtnl) else { return Vec::new() };
        self.rtnl
            .addresses_of(tunnel.index)
            .unwrap_or_default()
            .iter()
            .map(|address| address.addr())
            .collect()
    }
}
