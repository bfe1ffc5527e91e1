//! Whether a node has a network to take over, and whether that can be done.

use ipnet::IpNet;
use podwire_kernel::route::{Link, Route, RouteKind};
use podwire_model::cluster::Node;
use podwire_model::host::{FLANNEL_DEVICE, Fabric, TUNNEL_DEVICE, TUNNEL_PORT, TUNNEL_VNI, is_tunnel};
use podwire_model::takeover::{End, HOST_GW, Lease, Record, VXLAN};
use podwire_model::{Family, Mac, Printable};

use super::files::Configuration;
use crate::reconciler::Reconciler;

pub fn refusal(cause: impl std::fmt::Display) -> String {
    format!(
        "{cause}, so another pod network is in use here, and not one that podwire can take over; \
         remove that network, then drain and reboot the node"
    )
}

impl Reconciler {
    /// `tunnels` are flannel's that have an address of this node. None means that there is nothing to take over.
    pub(super) fn begin_takeover(
        &mut self,
        node: &Node,
        fabric: &Fabric,
        has_bridge: bool,
        tunnels: &[Link],
    ) -> Result<Option<Record>, String> {
        // flannel's annotations outlast it, so on a node that has run podwire they prove nothing.
        let newcomer = node.mtu.is_none() && !self.settled;
        let has_devices = has_bridge || !tunnels.is_empty();
        if !has_devices && !newcomer {
            return Ok(None);
        }
        let lease = Lease::of(&node.annotations).filter(|_| node.mtu.is_none() || !tunnels.is_empty());
        match (self.check_old_network(lease.as_ref(), fabric, tunnels), has_devices) {
            (Ok(()), _) => {}
            (Err(why), true) => return Err(why),
            (Err(_), false) => return Ok(None),
        }
        let routes = self.old_routes(fabric).map_err(|error| error.to_string())?;
        let configured =
            || !Configuration::all_in(&self.around.options.cni_conf_dir, &fabric.pod_ranges).is_empty();
        if !has_devices && lease.is_none() && (routes.is_empty() || !configured()) {
            return Ok(self
                .lease_for_a_new_node(node)
                .map(|it| Record { lease: Some(it), ..Record::default() }));
        }
        let by_uplink = |route: &Route| route.link == Some(fabric.uplink.index);
        for route in routes.iter().filter(|route| !by_uplink(route)) {
            let link = route.link.and_then(|index| self.rtnl.link_at(index).ok()?);
            let device = link.map_or_else(|| "several devices".into(), |link| link.name);
            if !is_tunnel(&device) {
                let (device, uplink) = (Printable(&device), Printable(&fabric.uplink.name));
                return Err(refusal(format_args!("{route} leaves by {device} and not by {uplink}")));
            }
        }
        let tunnelled = lease.as_ref().is_some_and(|lease| lease.backend == VXLAN);
        Ok(Some(Record { lease, direct_routing: tunnelled && routes.iter().any(by_uplink) }))
    }

    fn check_old_network(
        &mut self,
        lease: Option<&Lease>,
        fabric: &Fabric,
        tunnels: &[Link],
    ) -> Result<(), String> {
        if let Some(Lease { backend, .. }) = lease.filter(|it| it.backend != VXLAN && it.backend != HOST_GW) {
            return Err(refusal(format_args!("flannel's backend is {}", Printable(backend))));
        }
        let ends = lease.filter(|lease| lease.backend == VXLAN).map(|lease| lease.tunnel(Family::V4));
        match (ends, tunnels.first()) {
            (None, None) => return Ok(()),
            (None, Some(Link { name, .. })) => {
                return Err(refusal(format_args!("{name} is here and the Node lacks flannel's annotations")));
            }
            (Some(None), _) => return Err(refusal("flannel's tunnel runs over IPv6 alone")),
            (Some(Some((address, _))), _) if address != fabric.uplink.address => {
                return Err(format!(
                    "flannel reaches this node at {address}, and podwire would at the Node's address {}; \
                     start the kubelet with --node-ip={address}",
                    fabric.uplink.address
                ));
            }
            (Some(Some(_)), _) => {}
        }
        let in_use = self.rtnl.find_link(TUNNEL_DEVICE).ok().flatten().is_some_and(|link| link.up);
        for Link { name, vxlan, up, .. } in tunnels {
            if in_use && !up {
                return Err(format!(
                    "flanneld was started on this node after podwire; stop it, and run `ip link delete {name}`"
                ));
            }
            let Some(vxlan) = vxlan.as_ref().filter(|it| (it.vni, it.port) == (TUNNEL_VNI, TUNNEL_PORT))
            else {
                return Err(refusal(format_args!(
                    "{name} is not on VNI {TUNNEL_VNI} and port {TUNNEL_PORT}"
                )));
            };
            if name == FLANNEL_DEVICE && vxlan.local != Some(fabric.uplink.address) {
                return Err(refusal(format_args!("{name} does not send from the Node's address")));
            }
        }
        Ok(())
    }

    /// Another program's routes to the peers' ranges.
    fn old_routes(&mut self, fabric: &Fabric) -> podwire_kernel::Result<Vec<Route>> {
        let ranges: foldhash::HashSet<IpNet> = fabric.routes.iter().map(|route| route.range).collect();
        let mut routes = self.rtnl.routes()?;
        routes.retain(|route| {
            !route.is_ours()
                && route.kind == RouteKind::Unicast
                && route.table == u32::from(nix::libc::RT_TABLE_MAIN)
                && ranges.contains(&route.destination)
        });
        Ok(routes)
    }

    /// A node that joins in mid-move never had flannel, and must look like one that did.
    fn lease_for_a_new_node(&self, node: &Node) -> Option<Lease> {
        let ready = |name| self.compiler.nodes().get(name).is_some_and(|peer| peer.ready);
        let peers = self.compiler.tables().network.peers.iter();
        let mut leases = peers.filter(|it| it.unmoved && ready(&it.name)).filter_map(|it| it.lease.as_ref());
        let Lease { backend, ends } =
            leases.find(|it| it.backend == HOST_GW || it.tunnel(Family::V4).is_some())?;
        let ends = ends.iter().filter_map(|end| {
            let address = Family::of(end.address).first(&node.addresses)?;
            Some(End { address, mac: end.mac.map(|_| Mac::of_tunnel(address)) })
        });
        Some(Lease { backend: backend.clone(), ends: ends.collect() })
    }
}
