//! Pods are reached by their own addresses, across the router.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use crate::probe::{PORTS, Protocol};
use crate::site::{Site, count};

const ROUNDS: u64 = 100;

pub fn two_subnets_need_no_tunnel_and_take_the_fast_path(site: &Site) -> Result<()> {
    let carried = || -> Result<Vec<u64>> {
        let direct = |status: &serde_json::Value| status["fastPath"]["packets"]["toDirect"].as_u64();
        site.statuses()?.iter().map(direct).collect::<Option<_>>().context("no counter")
    };
    let before = carried()?;
    let matches =
        ["udp dport 8472", "ip saddr 10.244.0.0/16", "ip6 saddr fd00:10:244::/56"].map(String::from);
    let switch = site.cluster.network_of("lan")?;
    let seen = count(&switch, ("bridge", "prerouting"), &matches, || {
        for (from, to) in
            site.web.iter().chain(&site.nodes).flat_map(|from| site.web.iter().map(move |to| (from, to)))
        {
            let is_pod = from.name != from.node;
            for (family, protocol) in
                (0..2).flat_map(|family| Protocol::BOTH.map(|protocol| (family, protocol)))
            {
                let address = SocketAddr::new(to.addresses[family], PORTS[0]);
                let path = || format!("{} to {protocol:?} {address}", from.name);
                let mut connection = from.connect(protocol, address).with_context(path)?;
                for _ in 0..if is_pod { ROUNDS } else { 1 } {
                    let answer = connection.ask().with_context(path)?;
                    let unmasked = !is_pod || answer.source == from.addresses[family];
                    ensure!(answer.host == to.name && unmasked, "{} gets {answer:?}", path());
                }
            }
        }
        Ok(())
    })?;
    ensure!(seen[0] == 0 && seen[1] > ROUNDS && seen[2] > ROUNDS, "the wire had {seen:?} of {matches:?}");

    // Each pod asks and answers two others, in two families and two protocols.
    let sent = 16 * ROUNDS;
    for ((node, before), after) in site.nodes.iter().zip(before).zip(carried()?) {
        let fast = after - before;
        ensure!(fast > sent * 9 / 10, "the fast path of {} carried {fast} of {sent}", node.name);
    }
    Ok(())
}

pub fn only_chosen_ranges_see_pod_addresses(site: &Site) -> Result<()> {
    for ((pod, node), family) in site.web.iter().zip(&site.nodes).flat_map(|pair| [(pair, 0), (pair, 1)]) {
        for (from, to, seen) in
            [(pod, &site.client, pod), (pod, &site.gateway, node), (&site.client, pod, &site.client)]
        {
            let answer = from.connect(Protocol::Tcp, (to.addresses[family], PORTS[0]))?.ask()?;
            ensure!(answer.source == seen.addresses[family], "{} gets {answer:?}", from.name);
        }
    }
    Ok(())
}
