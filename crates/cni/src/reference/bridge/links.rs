//! The bridge, and the veth pairs that are plugged into it.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use nix::libc::{EEXIST, EOPNOTSUPP};
use podwire_kernel::reference::Owner;
use podwire_kernel::route::bridge::DEFAULT_VLAN;
use podwire_kernel::route::{Link, LinkSpec, Rtnl};
use podwire_kernel::sysctl::Sysctls;
use podwire_model::Mac;

use super::options::{Options, Vlans};
use crate::backoff::Backoff;
use crate::protocol::{Code, Result, Sandbox, Target, is_interface_name};

const CARRIER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Links {
    pub bridge: Link,
    /// The host's end, which is a port of the bridge.
    pub outer: Link,
    pub inner: Link,
}

impl Links {
    /// The pod's end is still down.
    pub fn create(
        host: &mut Rtnl,
        pod: &mut Sandbox,
        options: &Options,
        owner: Owner,
        mac: Option<Mac>,
    ) -> Result<Links> {
        let (bridge, name) = (bridge(host, options)?, owner.veth());
        let near = LinkSpec { mac: Some(random_mac()), mtu: options.mtu, ..LinkSpec::named(&name) };
        let far = LinkSpec { mac, mtu: options.mtu, ..LinkSpec::named(owner.interface) };
        host.add_veth(near, far.inside(&pod.netns))?;
        let outer = host.link(&name)?;
        plug(host, &outer, &bridge, &options.vlans)?;
        if options.hairpin || options.isolated {
            host.set_port_modes(outer.index, options.hairpin, options.isolated)?;
        }
        host.set_up(outer.index)?;
        Ok(Links { bridge, outer, inner: pod.rtnl.link(owner.interface)? })
    }

    /// Returns once the kernel has noticed the carrier, before which the bridge forwards nothing.
    pub fn raise(&self, host: &mut Rtnl, pod: &mut Sandbox) -> Result<()> {
        pod.rtnl.set_up(self.inner.index)?;
        let mut pauses = Backoff::until(Instant::now() + CARRIER_PATIENCE, Duration::from_millis(20));
        while !(host.nature(self.outer.index)?.running && pod.rtnl.nature(self.inner.index)?.running) {
            if !pauses.pause() {
                return Code::Internal
                    .fail(format_args!("the bridge port {} got no carrier", self.outer.name));
            }
        }
        // Asking brings the bridge's own state up to date. With a spanning tree that takes longer, and is not waited for.
        Ok(host.nature(self.bridge.index).map(drop)?)
    }

    /// The host is in no VLAN through the bridge itself, so the gateway of one is another veth, such as `cni0.100`.
    /// The first call makes it.
    pub fn vlan_gateway(&self, host: &mut Rtnl, options: &Options) -> Result<Option<Link>> {
        let Some(vlan) = options.vlans.native else { return Ok(None) };
        let name = format!("{}.{vlan}", self.bridge.name);
        if !is_interface_name(&name) {
            return Code::Configuration.fail(format_args!(
                "the gateway's device {name} would have more than 15 bytes; shorten \"bridge\""
            ));
        }
        if let Some(gateway) = host.find_link(&name)?.filter(|gateway| gateway.up) {
            return Ok(Some(gateway));
        }
        let port = Owner { network: "", container: "", interface: &name }.veth();
        let spec =
            |name| LinkSpec { mac: Some(random_mac()), mtu: Some(self.bridge.mtu), ..LinkSpec::named(name) };
        unless_present(host.add_veth(spec(&port), spec(&name)))?;
        // Up comes last, so another call finishes what a killed one began.
        let gateway = host.link(&name)?;
        if let Some(port) = gateway.peer.map(|index| host.link_at(index)).transpose()?.flatten() {
            plug(host, &port, &self.bridge, &Vlans { tagged: Vec::new(), ..options.vlans.clone() })?;
            host.set_up(port.index)?;
        }
        host.set_up(gateway.index)?;
        Ok(Some(gateway))
    }
}

/// An original's pair is found through the pod. Ours is also found without it, by its name.
pub fn remove(owner: Owner, target: &Target) -> Result<()> {
    let mut host = Rtnl::open()?;
    if let Some(outer) = host.find_link(&owner.veth())? {
        return Ok(host.delete_link_before_exit(outer.index)?);
    }
    let Sandbox { netns, mut rtnl } = match target.open() {
        Err(error) if error.code == Code::BadNamespace => return Ok(()),
        pod => pod?,
    };
    match rtnl.find_link(&target.interface)? {
        Some(inner) if rtnl.nature(inner.index)?.veth => {
            Ok(netns.run(|| rtnl.delete_link_before_exit(inner.index))??)
        }
        _ => Ok(()),
    }
}

fn bridge(host: &mut Rtnl, options: &Options) -> Result<Link> {
    let name = &options.bridge;
    let created = host.find_link(name)?.is_none();
    if created {
        // Without an address of its own, a bridge takes its ports' lowest, and the pods' gateway keeps changing.
        let spec = LinkSpec { mac: Some(random_mac()), mtu: options.mtu, ..LinkSpec::named(name) };
        unless_present(host.add_bridge(spec))?;
    }
    let bridge = host.link(name)?;
    let nature = host.nature(bridge.index)?;
    if !nature.bridge {
        return Code::Configuration
            .fail(format_args!("{name:?} already exists but is not a bridge; give \"bridge\" another name"));
    }
    if options.promiscuous && !nature.promiscuous {
        host.set_promiscuous(bridge.index)?;
    }
    if options.vlans.any() {
        match host.filter_vlans(bridge.index) {
            Err(error) if error.is(EOPNOTSUPP) => return Err(options.without_vlan_filtering()),
            outcome => outcome?,
        }
    }
    // Both fail where there is no IPv6. A pod must not advertise routes to the host,
    // and until a new bridge has a link-local address, it forwards nothing to the first pod.
    let disable = |key| _ = Sysctls::default().set(&format!("ipv6/conf/{name}/{key}"), 0);
    disable("accept_ra");
    if created && !options.detect_duplicates {
        disable("accept_dad");
    }
    if !bridge.up {
        host.set_up(bridge.index)?;
    }
    Ok(bridge)
}

fn plug(host: &mut Rtnl, port: &Link, bridge: &Link, vlans: &Vlans) -> Result<()> {
    host.forgo_link_local(port.index)?;
    host.set_master(port.index, bridge.index)?;
    if vlans.any() {
        if !vlans.keep_default {
            host.leave_default_vlan(port.index, bridge.index)?;
        }
        vlans.tagged.iter().try_for_each(|range| host.add_tagged_vlans(port.index, range))?;
        host.set_native_vlan(port.index, vlans.native.unwrap_or(DEFAULT_VLAN))?;
    }
    Ok(())
}

/// Another pod's call may have come first.
fn unless_present(outcome: podwire_kernel::Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is(EEXIST) { Ok(()) } else { Err(error.into()) })
}

/// One that the kernel drew itself, udev would replace.
fn random_mac() -> Mac {
    let [first, b, c, d, e, f, ..] = RandomState::new().hash_one(()).to_ne_bytes();
    let (multicast, local) = (1, 2);
    Mac([first & !multicast | local, b, c, d, e, f])
}
