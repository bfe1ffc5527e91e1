//! The VXLAN device, and the gateway addresses that it holds.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::host::{
    FLANNEL_DEVICE, FLANNEL_IPV6_DEVICE, Fabric, TUNNEL_DEVICE, TUNNEL_PORT, TUNNEL_VNI, tunnel_overhead,
};
use podwire_model::{Family, Mac, Printable, addr};

use super::forwarding;
use crate::Outcome;
use crate::route::{Link, LinkSpec, Rtnl, Vxlan};
use crate::sysctl::Sysctls;
use crate::{Error, Result};

/// What there is to build routes on.
#[derive(Debug, Default)]
pub(super) struct Tunnel {
    /// `None` unless the device is up.
    pub index: Option<u32>,
    /// The same for flannel's second device.
    pub ipv6_index: Option<u32>,
    /// Those that the device holds.
    pub gateways: Vec<IpAddr>,
    device: Link,
    /// They stay until no route has them for its source, or the kernel would drop those routes.
    outgoing: Vec<IpNet>,
}

/// One device as it should be.
struct Wanted {
    name: &'static str,
    vxlan: Vxlan,
    mac: Mac,
    mtu: u32,
    /// flanneld may have made it, with other habits that do no harm.
    adopted: bool,
}

/// podwire's own, or else flannel's that may stand in for it.
pub fn tunnel_device(rtnl: &mut Rtnl) -> Result<Option<Link>> {
    let devices = [rtnl.find_link(TUNNEL_DEVICE)?, rtnl.find_link(FLANNEL_DEVICE)?];
    Ok(devices.into_iter().flatten().min_by_key(|link| !link.up))
}

pub(super) fn ensure(
    rtnl: &mut Rtnl,
    sysctls: &Sysctls,
    fabric: &Fabric,
    links: &[Link],
    outcome: &mut Outcome,
) -> Tunnel {
    let named = |name| links.iter().find(|link| link.name == name);
    let vxlan = |local, zero_checksums| Vxlan {
        vni: TUNNEL_VNI,
        port: TUNNEL_PORT,
        local: Some(local),
        learning: false,
        zero_checksums,
    };
    let wanted = Wanted {
        // After a reboot, flanneld takes a device of its own name as it finds it, and fails beside any other.
        name: if fabric.adopted.shares_tunnels { FLANNEL_DEVICE } else { TUNNEL_DEVICE },
        // The fast path writes the outer header itself, with no checksum. IPv4 always takes that.
        vxlan: vxlan(fabric.uplink.address, true),
        mac: fabric.tunnel_mac(),
        mtu: fabric.tunnel_mtu,
        adopted: fabric.adopted.tunnel_mac.is_some() && fabric.uplink.address.is_ipv4(),
    };
    let candidates = named(TUNNEL_DEVICE).into_iter().chain(named(FLANNEL_DEVICE).filter(|_| wanted.adopted));
    let device = wanted.ensure(rtnl, candidates.min_by_key(|link| !link.up), links, outcome);
    let Some(device) = device else { return Tunnel::default() };

    let second = fabric.adopted.ipv6_tunnel.and_then(|(local, mac)| {
        let mtu =
            (fabric.tunnel_mtu + tunnel_overhead(Family::V4)).saturating_sub(tunnel_overhead(Family::V6));
        let wanted =
            Wanted { name: FLANNEL_IPV6_DEVICE, vxlan: vxlan(local, false), mac, mtu, adopted: true };
        wanted.ensure(rtnl, named(FLANNEL_IPV6_DEVICE), links, outcome)
    });
    for family in fabric.pod_ranges.iter().map(|&range| Family::of_range(range)) {
        for Link { name, .. } in second.iter().chain([&device]) {
            forwarding::enable_on(sysctls, name, family, outcome);
        }
    }
    let index = |link: &Link| link.up.then_some(link.index);
    let mut tunnel = Tunnel {
        index: index(&device),
        ipv6_index: second.as_ref().and_then(index),
        device,
        ..Tunnel::default()
    };
    tunnel.hold_gateways(rtnl, fabric, outcome);
    tunnel
}

impl Wanted {
    fn ensure(
        &self,
        rtnl: &mut Rtnl,
        present: Option<&Link>,
        links: &[Link],
        outcome: &mut Outcome,
    ) -> Option<Link> {
        let explain = |error| name_the_rival(error, self.name, links);
        let device = self.keep_or_create(rtnl, present, outcome).map_err(explain);
        let mut device = outcome.check(device)?;
        let (index, name, mac, mtu) = (device.index, &device.name, self.mac, self.mtu);
        if device.mac != Some(mac) {
            outcome.record(rtnl.set_mac(index, mac), format_args!("set the MAC address of {name} to {mac}"));
        }
        if device.mtu != mtu {
            outcome.record(rtnl.set_mtu(index, mtu), format_args!("set the MTU of {name} to {mtu}"));
        }
        if !device.up {
            let result = rtnl.forgo_link_local(index).and_then(|()| rtnl.set_up(index));
            device.up = outcome.record(result.map_err(explain), format_args!("raised {name}"));
        }
        Some(device)
    }

    fn keep_or_create(&self, rtnl: &mut Rtnl, present: Option<&Link>, outcome: &mut Outcome) -> Result<Link> {
        if let Some(device) = present {
            let end = |vxlan: &Vxlan| (vxlan.vni, vxlan.port, vxlan.local);
            let serves =
                |vxlan: &Vxlan| *vxlan == self.vxlan || self.adopted && end(vxlan) == end(&self.vxlan);
            if device.vxlan.as_ref().is_some_and(serves) {
                return Ok(device.clone());
            }
            rtnl.delete_link(device.index)?;
            outcome.changes.push(format!("removed {}, which had other tunnel settings", device.name));
        }
        // udev replaces a MAC address that the kernel chose, but not one that was given.
        let spec = LinkSpec { mac: Some(self.mac), mtu: Some(self.mtu), ..LinkSpec::named(self.name) };
        rtnl.add_vxlan(spec, &self.vxlan)?;
        outcome.changes.push(format!("created {}", self.name));
        rtnl.link(self.name)
    }
}

/// A clash shows at creation if the other device has the same settings, and otherwise on going up.
fn name_the_rival(error: Error, name: &str, links: &[Link]) -> Error {
    if !error.is(libc::EEXIST) && !error.is(libc::EADDRINUSE) {
        return error;
    }
    let on_our_port = |link: &&Link| {
        link.name != name && link.vxlan.as_ref().is_some_and(|vxlan| vxlan.port == TUNNEL_PORT)
    };
    let cause = match links.iter().find(on_our_port) {
        Some(rival) => format!(
            "the VXLAN device {0} has UDP port {TUNNEL_PORT}; if an earlier pod network left it, run `ip link delete {0}`",
            Printable(&rival.name)
        ),
        None if error.is(libc::EADDRINUSE) => {
            format!(
                "another program has UDP port {TUNNEL_PORT}; find it with `ss -ulpn sport = {TUNNEL_PORT}`"
            )
        }
        None => return error,
    };
    Error::new(format_args!("start {name}"), io::Error::new(io::ErrorKind::AddrInUse, cause))
}

impl Tunnel {
    fn hold_gateways(&mut self, rtnl: &mut Rtnl, fabric: &Fabric, outcome: &mut Outcome) {
        let Some(held) = outcome.check(rtnl.addresses_of(self.device.index)) else { return };
        let mut wanted: Vec<IpNet> = fabric.pod_ranges.iter().map(|&it| addr::gateway(it).into()).collect();
        // flannel gives a node the very first address of its range, and open connections may have it.
        let flannels = |address: &IpNet| {
            fabric.adopted.tunnel_mac.is_some()
                && fabric.pod_ranges.iter().any(|range| IpNet::from(range.network()) == *address)
        };
        // IPv6 takes the right address with a wrong length for the same one, and no local one for a next hop.
        let in_the_way = |address: &IpNet| {
            wanted.iter().any(|other| other.addr() == address.addr())
                || fabric.routes.iter().any(|route| route.range.contains(&address.addr()))
        };
        let stale = held.iter().copied().filter(|address| !wanted.contains(address) && !flannels(address));
        let (now, later) = stale.partition(in_the_way);
        self.outgoing = now;
        self.release_addresses(rtnl, outcome);
        self.outgoing = later;

        let Link { index, name, .. } = &self.device;
        wanted.retain(|address| {
            held.contains(address)
                || outcome
                    .record(rtnl.add_address(*index, *address), format_args!("added {address} to {name}"))
        });
        self.gateways = wanted.iter().map(IpNet::addr).collect();
    }

    pub fn release_addresses(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) {
        let Link { index, name, .. } = &self.device;
        for &address in &self.outgoing {
            outcome
                .record(rtnl.delete_address(*index, address), format_args!("removed {address} from {name}"));
        }
    }
}
