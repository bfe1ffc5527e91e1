//! A client beyond the router reaches Services.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use anyhow::{Result, ensure};
use ipnet::IpNet;
use podwire_e2e::Make;
use serde_json::json;

use crate::objects::NAMESPACE;
use crate::probe::{self, Answer, Protocol};
use crate::site::{Site, count, expose};

const ALL: [&str; 3] = ["web-1", "web-2", "web-3"];

/// So many that one of three nodes is missed once in 10^10 times.
fn answers(site: &Site, protocol: Protocol, address: IpAddr) -> Result<Vec<Answer>> {
    site.client.network.run(|| (0..60).map(|_| Ok(probe::ask(protocol, (address, 80).into())?)).collect())
}

pub fn lb_11_a_client_is_spread_over_all_nodes(site: &Site) -> Result<()> {
    for &address in &site.service.addresses {
        for protocol in Protocol::BOTH {
            // The node that a connection enters by puts an address of its own in the client's place.
            let sources: BTreeSet<IpAddr> =
                answers(site, protocol, address)?.iter().map(|it| it.source).collect();
            let entered = site.nodes.iter().filter(|node| sources.iter().any(|&source| node.has(source)));
            ensure!(entered.count() == 3, "{protocol:?} to {address} came from {sources:?}");
        }
    }
    let address = site.service.addresses[0];
    let question = |make| match make {
        Make::Bird => format!("show route {address}/32 where (64512,100) ~ bgp_community"),
        Make::Frr => "show bgp ipv4 unicast community 64512:100".into(),
    };
    site.expect_of_router(question, &address.to_string())
}

pub fn lb_11_local_policy_keeps_the_source_and_follows_the_endpoints(site: &Site) -> Result<()> {
    let spec = json!({"selector": {"local": "yes"}, "externalTrafficPolicy": "Local"});
    let service = expose(&site.cluster, "local", spec)?;
    for chosen in [&[0, 2][..], &[1], &[]] {
        for (index, pod) in ALL.iter().enumerate() {
            let label = if chosen.contains(&index) { "local=yes" } else { "local=no" };
            site.cluster.kubectl(&["-n", NAMESPACE, "label", "--overwrite", "pod", pod, label])?;
        }
        for (&address, &client) in service.addresses.iter().zip(&site.client.addresses) {
            site.expect_route(&address.to_string(), chosen)?;
            for protocol in Protocol::BOTH.into_iter().filter(|_| !chosen.is_empty()) {
                let answers = answers(site, protocol, address)?;
                let seen: BTreeSet<_> = answers.iter().map(|it| (it.host.as_str(), it.source)).collect();
                let expected = chosen.iter().map(|&index| (ALL[index], client));
                ensure!(seen.iter().copied().eq(expected), "{protocol:?} to {address} reaches {seen:?}");
            }
        }
    }
    Ok(())
}

pub fn cluster_ips_are_reached_from_outside(site: &Site) -> Result<()> {
    for (&address, protocol) in site.service.cluster_ips.iter().flat_map(|it| Protocol::BOTH.map(|p| (it, p)))
    {
        let reached: BTreeSet<String> =
            answers(site, protocol, address)?.into_iter().map(|it| it.host).collect();
        ensure!(reached.iter().eq(ALL), "{protocol:?} to {address} reaches {reached:?}");
    }
    Ok(())
}

pub fn f31_what_no_service_takes_ends_at_the_node(site: &Site) -> Result<()> {
    const PORT: u16 = 9999;
    let daemons = site.nodes.iter().map(|node| node.network.run(|| Ok(UdpSocket::bind(("::", PORT))?)));
    let daemons = daemons.collect::<Result<Vec<_>>>()?;
    let mut strays = [site.service.addresses.clone(), site.service.cluster_ips.clone()].concat();
    for unassigned in ["198.51.100.31", "2001:db8:100::1f", "10.111.255.254", "fd00:10:96::fffe"] {
        strays.push(unassigned.parse()?);
    }
    for range in site.pod_ranges("node3")? {
        strays.extend(range.parse::<IpNet>()?.hosts().nth(200));
    }
    let [v4, v6] = [0, 1].map(|family| site.nodes[0].addresses[family]);
    let router = &site.gateway.network;
    router.ip(&format!(
        "route replace 198.51.100.16/28 via {v4}\nroute replace 2001:db8:100::10/124 via {v6}"
    ))?;

    let matched =
        |to: &IpAddr| format!("ip{} daddr {to} udp dport {PORT}", if to.is_ipv4() { "" } else { "6" });
    let forwarded =
        count(router, ("inet", "forward"), &strays.iter().map(matched).collect::<Vec<_>>(), || {
            for to in strays.iter().map(|&address| SocketAddr::new(address, PORT)) {
                site.client.network.run(|| Ok(probe::udp_socket(to)?.send(b"\n")?))?;
            }
            // Meanwhile a loop has run its course.
            for &address in site.service.addresses.iter().chain(&site.service.cluster_ips) {
                [&site.web[2], &site.nodes[0]]
                    .iter()
                    .try_for_each(|host| host.expect(Protocol::Tcp, (address, 80), &ALL))?;
            }
            Ok(())
        })?;
    ensure!(forwarded == vec![1; strays.len()], "the router forwarded {forwarded:?} to {strays:?}");
    for daemon in daemons {
        daemon.set_nonblocking(true)?;
        ensure!(daemon.recv(&mut [0]).is_err(), "a node's daemon was reached");
    }
    Ok(())
}
