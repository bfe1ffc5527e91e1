//! CHECK: is all that ADD reported still there? What later plugins added is none of our business.

use podwire_kernel::route::{Link, Rtnl};
use podwire_kernel::shaping;
use podwire_model::Mac;
use podwire_model::host::POD_LINK_GROUP;

use super::ledger::Ledger;
use super::{capabilities, label, options};
use crate::protocol::{Code, Config, Result, Target, ensure, found};
use crate::records::Wishes;

pub fn check(config: &Config, target: &Target) -> Result<()> {
    let Some(report) = config.previous_result()? else {
        return Code::Configuration.fail("CHECK needs a prevResult");
    };
    let (mut host, mut pod) = (Rtnl::open()?, target.open()?.rtnl);
    let (interface, link) = (&target.interface, label::link_name(&target.container_id, &target.interface));

    let position =
        report.interfaces.iter().position(|entry| entry.name == *interface && !entry.sandbox.is_empty());
    let position = found(position, format_args!("prevResult has no interface {interface} in the pod"))?;
    let inner = found(pod.find_link(interface)?, format_args!("the pod has no interface {interface}"))?;
    let outer = found(host.find_link(&link)?, format_args!("the host has no link {link}"))?;
    let mut ledger = Ledger::open(&mut host, &options::state_dir(config)?)?;
    let (lease, recorded) = (ledger.records.leases.remove(&link), ledger.store.wishes(&link)?);
    drop(ledger);
    let lease = found(lease, format_args!("no address is reserved for {link}"))?;

    ensure(outer.peer == Some(inner.index), format_args!("{interface} is not the other end of {link}"))?;
    ensure(inner.up && outer.up, format_args!("{} is down", if inner.up { &link } else { interface }))?;
    ensure(outer.group == POD_LINK_GROUP, format_args!("{link} has left the group of pod links"))?;
    ensure(outer.mac == Some(Mac::POD_GATEWAY), format_args!("the MAC address of {link} has changed"))?;
    if let (Some(reported), Some(actual)) = (&report.interfaces[position].mac, inner.mac) {
        let same = reported.eq_ignore_ascii_case(&actual.to_string());
        ensure(same, format_args!("{interface} has the MAC address {actual}, not {reported}"))?;
    }

    let ips: Vec<_> = report.ips.iter().filter(|ip| ip.interface == Some(position as i64)).collect();
    let held = pod.addresses_of(inner.index)?;
    for ip in &ips {
        ensure(held.contains(&ip.address), format_args!("{interface} lacks the address {}", ip.address))?;
    }
    let host_routes = host.routes_of(outer.index)?;
    for address in lease.addresses {
        let reported = ips.iter().any(|ip| ip.address.addr() == address);
        ensure(reported, format_args!("prevResult lacks {address}, which is reserved for {interface}"))?;
        let routed = host_routes.iter().any(|route| route.destination == address.into());
        ensure(routed, format_args!("the host has no route to {address} over {link}"))?;
    }
    let pod_routes = pod.routes_of(inner.index)?;
    for wanted in
        report.routes.iter().filter(|route| route.gw.is_some() && ips.iter().any(|ip| ip.gateway == route.gw))
    {
        let present =
            pod_routes.iter().any(|route| route.destination == wanted.dst && route.gateway == wanted.gw);
        ensure(present, format_args!("the pod lacks its route to {}", wanted.dst))?;
    }
    check_wishes(&mut host, &outer, &capabilities::wishes(config)?, &recorded)
}

/// The rules for host ports are the agent's, which makes them from the record and keeps them in repair.
fn check_wishes(host: &mut Rtnl, link: &Link, asked: &Wishes, recorded: &Wishes) -> Result<()> {
    for port in &asked.host_ports {
        ensure(
            recorded.host_ports.contains(port),
            format_args!("the pod was not given the host port {port}"),
        )?;
    }
    // A runtime need not repeat its arguments.
    let bandwidth = if asked.bandwidth.is_unlimited() { recorded.bandwidth } else { asked.bandwidth };
    let differences = shaping::differences(host, link, &shaping::own_ifb(&link.name), bandwidth)?;
    ensure(differences.is_empty(), differences.join("; "))
}
