//! CHECK: is all that ADD reported still there? It holds for an original's pod too.

use podwire_kernel::reference::{masquerade, spoofing};
use podwire_kernel::route::{Link, Route, Rtnl};
use podwire_model::Family;

use super::Options;
use crate::protocol::{Code, Config, Report, Result, Target, ensure, found};
use crate::reference::owner;

pub fn check(config: &Config, options: &Options, target: &Target) -> Result<()> {
    let Some(report) = config.previous_result()? else {
        return Code::Configuration.fail("CHECK needs a prevResult");
    };
    let (mut host, mut pod) = (Rtnl::open()?, target.open()?.rtnl);
    let (name, interface) = (&options.bridge, &target.interface);

    let bridge = found(host.find_link(name)?, format_args!("the host has no bridge {name}"))?;
    let inner = found(pod.find_link(interface)?, format_args!("the pod has no interface {interface}"))?;
    let outer = inner.peer.map(|index| host.link_at(index)).transpose()?.flatten();
    let outer = outer.filter(|outer| outer.peer == Some(inner.index) && outer.master == Some(bridge.index));
    let outer = found(outer, format_args!("the other end of {interface} is not a port of {name}"))?;
    let promiscuous = host.nature(bridge.index)?.promiscuous;
    ensure(promiscuous == options.promiscuous, format_args!("{name} is not as promiscMode says"))?;
    for link in [&bridge, &outer].into_iter().chain((!options.pod_end_stays_down).then_some(&inner)) {
        ensure(link.up, format_args!("{} is down", link.name))?;
    }
    // The bridge's MAC address matters only as the gateway's. Otherwise it may well follow its ports'.
    if options.gateway {
        reported(&report, &bridge, false)?;
    }
    reported(&report, &outer, false)?;
    let position = reported(&report, &inner, true)?;

    let network = config.network()?;
    let (owner, held) = (owner(&network, target), pod.addresses_of(inner.index)?);
    for address in report.ips.iter().filter(|ip| ip.interface == Some(position)).map(|ip| ip.address) {
        ensure(held.contains(&address), format_args!("{interface} lacks the address {address}"))?;
        if options.masquerade {
            let holds =
                masquerade::holds(options.masquerade_backend(Family::of_range(address))?, owner, address)?;
            ensure(holds, format_args!("a rule that masquerades {} is missing", address.addr()))?;
        }
    }
    let routes = pod.routes()?;
    for wanted in &report.routes {
        // A route with several next hops is listed with neither link nor gateway.
        let serves = |route: &Route| {
            route.destination == wanted.dst.trunc()
                && (wanted.gw.is_none() || route.gateway == wanted.gw || route.link.is_none())
        };
        ensure(routes.iter().any(serves), format_args!("the pod lacks its route to {}", wanted.dst))?;
    }
    ensure(!options.check_mac || spoofing::is_forbidden(owner)?, "the rule for macspoofchk is missing")
}

/// The link's place among the result's interfaces.
fn reported(report: &Report, link: &Link, in_pod: bool) -> Result<i64> {
    let name = &link.name;
    let position =
        report.interfaces.iter().position(|entry| entry.name == *name && entry.sandbox.is_empty() != in_pod);
    let position = found(position, format_args!("prevResult has no interface {name}"))?;
    if let (Some(reported), Some(actual)) = (&report.interfaces[position].mac, link.mac) {
        let same = reported.is_empty() || reported.eq_ignore_ascii_case(&actual.to_string());
        ensure(same, format_args!("{name} has the MAC address {actual}, not {reported}"))?;
    }
    Ok(position as i64)
}
