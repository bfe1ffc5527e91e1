//! The veth pair of a routed pod, with its addresses, routes and neighbours.

use std::net::IpAddr;
use std::time::{Duration, Instant};
use std::{fmt, io};

use nix::libc::{EACCES, EEXIST};
use podwire_kernel::fabric::{pod_neighbours, pod_route, shut_other_family};
use podwire_kernel::netns::Netns;
use podwire_kernel::route::{Link, LinkSpec, Neighbour, Route, RouteKind, Rtnl};
use podwire_kernel::sysctl::Sysctls;
use podwire_kernel::{Error, Result};
use podwire_model::Mac;
use podwire_model::host::{Attachment, POD_LINK_GROUP};

use super::label;
use crate::backoff::Backoff;
use crate::protocol::Sandbox;
use crate::records::Lease;

const SETTLING_PATIENCE: Duration = Duration::from_secs(5);

/// Returns the host's end. Group and MAC are there from the first moment, for nftables and against udev.
pub fn create(host: &mut Rtnl, pod: &Sandbox, name: &str, lease: &Lease, mtu: u32) -> Result<Link> {
    let mtu = Some(mtu);
    let near =
        LinkSpec { mac: Some(Mac::POD_GATEWAY), mtu, group: Some(POD_LINK_GROUP), ..LinkSpec::named(name) };
    let far =
        LinkSpec { mac: Some(Mac::of_pod(lease.addresses[0])), mtu, ..LinkSpec::named(&lease.interface) };
    host.add_veth(near, far.inside(&pod.netns))?;
    let link = host.link(name)?;
    host.set_alias(link.index, &label::alias(lease))?;
    Ok(link)
}

/// `gateways` has one for each of the attachment's addresses.
pub fn connect(
    host: &mut Rtnl,
    pod: &mut Sandbox,
    attachment: &Attachment,
    gateways: &[IpAddr],
) -> Result<()> {
    let (outer, inner) = (attachment.link_index, pod.rtnl.link(&attachment.interface)?.index);
    shut_other_family(&Sysctls::default(), attachment)?;
    for (rtnl, link) in [(&mut *host, outer), (&mut pod.rtnl, inner)] {
        rtnl.forgo_link_local(link)?;
        rtnl.set_up(link)?;
    }
    for (&address, &gateway) in attachment.addresses.iter().zip(gateways) {
        with_ipv6_enabled(Some(&pod.netns), &attachment.interface, || {
            pod.rtnl.add_address(inner, address.into())
        })?;
        pod.rtnl.set_neighbour(Neighbour { link: inner, address: gateway, mac: Mac::POD_GATEWAY })?;
        add_beside_others(&mut pod.rtnl, Route::new(gateway.into(), inner), inner)?;
        add_beside_others(&mut pod.rtnl, Route::default_via(gateway, inner), inner)?;
        // Never a replacement: whatever the records say, an address that is routed is taken.
        with_ipv6_enabled(None, &attachment.link, || {
            host.add_route(&pod_route(address, outer, Some(gateway)))
        })?;
    }
    pod_neighbours(attachment).try_for_each(|entry| host.set_neighbour(entry))
}

/// Waits for what the kernel finishes in the background, so that the pod's first packet is answered.
pub fn settle(host: &mut Rtnl, pod: &mut Sandbox, attachment: &Attachment) -> Result<()> {
    // The end that went up first sends nothing until its carrier is noticed. From Linux 6.8, asking brings that about.
    wait_for(format_args!("see a carrier on {}", attachment.link), || {
        Ok(host.nature(attachment.link_index)?.running)
    })?;
    // Even without duplicate detection, an IPv6 address gets its `local` route from a worker.
    for &address in attachment.addresses.iter().filter(|address| address.is_ipv6()) {
        let delivers = |route: &Route| route.kind == RouteKind::Local && route.destination == address.into();
        wait_for(format_args!("see {address} become usable"), || {
            Ok(pod.rtnl.routes()?.iter().any(delivers))
        })?;
    }
    Ok(())
}

fn wait_for(purpose: fmt::Arguments, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut pauses = Backoff::until(Instant::now() + SETTLING_PATIENCE, Duration::from_millis(5));
    while !is_done()? {
        if !pauses.pause() {
            return Err(Error::new(purpose, io::ErrorKind::TimedOut));
        }
    }
    Ok(())
}

/// A pod's further interfaces rank behind its first.
fn add_beside_others(rtnl: &mut Rtnl, route: Route, rank: u32) -> Result<()> {
    match rtnl.add_route(&route) {
        Err(error) if error.is(EEXIST) => rtnl.add_route(&Route { metric: route.metric + rank, ..route }),
        result => result,
    }
}

/// Some hosts switch IPv6 off for every new link, which shows as `EACCES`.
fn with_ipv6_enabled(netns: Option<&Netns>, link: &str, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    match step() {
        Err(error) if error.is(EACCES) => {
            let enable = || Sysctls::default().set(&format!("ipv6/conf/{link}/disable_ipv6"), 0);
            netns.map_or_else(enable, |netns| netns.run(enable)?)?;
            step()
        }
        result => result,
    }
}
