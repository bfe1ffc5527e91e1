//! What the IPAM plugin gave, put on the pod's interface and on the bridge.

use std::time::{Duration, Instant};

use ipnet::IpNet;
use nix::libc::RT_SCOPE_LINK;
use podwire_kernel::route::bridge::{Detection, StaticRoute};
use podwire_kernel::route::{Link, Route, RouteKind, Rtnl};
use podwire_kernel::sysctl::Sysctls;
use podwire_model::{Family, addr};

use super::{Options, POD_INTERFACE};
use crate::backoff::Backoff;
use crate::protocol::{Code, Report, Result, Sandbox};

const SETTLING_PATIENCE: Duration = Duration::from_secs(10);

/// The IPAM plugin's result, with the gateways and default routes that it left out.
pub fn completed(given: Report, options: &Options) -> Result<Report> {
    if given.ips.is_empty() {
        return Code::NoAddress.fail("the IPAM plugin gave no address");
    }
    let mut report = Report::default();
    (report.ips, report.routes, report.dns) = (given.ips, given.routes, given.dns);
    for ip in &mut report.ips {
        ip.interface = Some(POD_INTERFACE);
        ip.gateway = ip.gateway.or(options.gateway.then(|| addr::gateway(ip.address)));
    }
    for gateway in
        Vec::from_iter(report.ips.iter().filter_map(|ip| ip.gateway).filter(|_| options.default_route))
    {
        let everywhere = Route::default_via(gateway, 0).destination;
        if !report.routes.iter().any(|route| route.dst == everywhere && route.gw.is_some()) {
            report.add_route(everywhere, gateway);
        }
    }
    Ok(report)
}

/// Before the interface goes up, so that it announces its addresses as it does.
pub fn prepare(pod: &mut Sandbox, inner: &Link, options: &Options, report: &Report) -> Result<()> {
    let (name, ipv6) = (&inner.name, report.ips.iter().any(|ip| ip.address.addr().is_ipv6()));
    pod.netns.run(|| {
        let set = |key: String, value: bool| Sysctls::default().set(&key, u8::from(value)).map(drop);
        // A pod works without these two, and a kernel without IPv6 lacks the second.
        _ = set(format!("ipv4/conf/{name}/arp_notify"), true);
        _ = set(format!("ipv6/conf/{name}/accept_dad"), options.detect_duplicates);
        if ipv6 {
            ["lo", name]
                .into_iter()
                .try_for_each(|link| set(format!("ipv6/conf/{link}/disable_ipv6"), false))?;
            set(format!("ipv6/conf/{name}/keep_addr_on_down"), true)?;
        }
        podwire_kernel::Result::Ok(())
    })??;
    let join = |address| pod.rtnl.join_subnet(inner.index, address, options.detect_duplicates);
    Ok(report.ips.iter().map(|ip| ip.address).try_for_each(join)?)
}

/// Once the interface is up.
pub fn configure(pod: &mut Sandbox, inner: &Link, report: &Report) -> Result<()> {
    report.ips.iter().try_for_each(|ip| settle(&mut pod.rtnl, inner, ip.address))?;
    let gateways: Vec<_> = report.ips.iter().filter_map(|ip| ip.gateway).collect();
    for route in &report.routes {
        let beyond_the_link = route.scope.is_none_or(|scope| scope < RT_SCOPE_LINK);
        let route = StaticRoute {
            destination: route.dst,
            gateway: route.gw.or(Family::of_range(route.dst).first(&gateways).filter(|_| beyond_the_link)),
            metric: route.priority,
            table: route.table,
            scope: route.scope,
            mtu: route.mtu,
            advertised_mss: route.advmss,
        };
        pod.rtnl.add_static_route(inner.index, &route)?;
    }
    Ok(())
}

pub fn serve_as_gateway(host: &mut Rtnl, device: &Link, options: &Options, report: &Report) -> Result<()> {
    for gateway in report.ips.iter().filter_map(|ip| IpNet::new(ip.gateway?, ip.address.prefix_len()).ok()) {
        let held: Vec<_> = host.subnets_of(device.index)?.into_iter().map(|(address, _)| address).collect();
        if !held.contains(&gateway) {
            // Only IPv6 subnets may share a bridge.
            let conflicts = |other: &IpNet| {
                (gateway.addr().is_ipv4() && other.addr().is_ipv4()) || addr::overlap(*other, gateway)
            };
            for other in held.into_iter().filter(conflicts) {
                if !options.force_address {
                    return Code::Configuration.fail(format_args!(
                        "{:?} already has an IP address different from {gateway}, namely {other}; \
                         remove that, or set forceAddress",
                        device.name
                    ));
                }
                host.delete_address(device.index, other)?;
            }
            host.join_subnet(device.index, gateway, false)?;
            // A bridge that another made keeps its present MAC address from now on.
            host.link(&device.name)?.mac.map_or(Ok(()), |mac| host.set_mac(device.index, mac))?;
        }
        let forwarding =
            if gateway.addr().is_ipv4() { "ipv4/ip_forward" } else { "ipv6/conf/all/forwarding" };
        Sysctls::default().set(forwarding, 1)?;
    }
    Ok(())
}

/// Even without duplicate detection, an IPv6 address gets its `local` route from a worker.
fn settle(pod: &mut Rtnl, link: &Link, address: IpNet) -> Result<()> {
    let mut pauses = Backoff::until(Instant::now() + SETTLING_PATIENCE, Duration::from_millis(20));
    let delivers =
        |route: &Route| route.kind == RouteKind::Local && route.destination == address.addr().into();
    while address.addr().is_ipv6() {
        let held = pod.subnets_of(link.index)?;
        if held.contains(&(address, Detection::Duplicate)) {
            return Code::NoAddress.fail(format_args!("another host on the bridge has {}", address.addr()));
        }
        if held.contains(&(address, Detection::Passed)) && pod.routes()?.iter().any(delivers) {
            break;
        }
        if !pauses.pause() {
            return Code::Internal.fail(format_args!("{} did not become usable", address.addr()));
        }
    }
    Ok(())
}
