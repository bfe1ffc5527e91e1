//! What echo requests between nodes show: a blocked tunnel, and an MTU black hole.

use std::collections::BTreeMap;
use std::net::IpAddr;

use podwire_model::addr::gateway;
use podwire_model::host::{TUNNEL_DEVICE, TUNNEL_PORT, is_tunnel, tunnel_overhead};
use podwire_model::inspection::Hook;
use podwire_model::settings::Routing;
use podwire_model::{Family, Name};

use super::casebook::Casebook;
use super::firewall::{self, Packet};
use super::{Fault, Finding, Layer, Observed, Path, Patient};
use crate::Fix;

/// So that the work grows with the nodes and not with their pairs. Up to five nodes, that is every pair.
const PEERS: usize = 4;

/// For each node with a ready agent, the peers to try: their names, gateway addresses and own addresses.
pub fn plan_paths(observed: &Observed) -> BTreeMap<Name, Vec<(Name, IpAddr, IpAddr)>> {
    let ready = observed.nodes.iter().filter_map(|(name, node)| {
        let status = node.status().filter(|status| status.ready)?;
        Some((name.clone(), gateway(*status.pod_ranges.first()?), status.uplink.as_ref()?.address))
    });
    let ready: Vec<_> = ready.collect();
    // Spread around the ring, since neighbours by name tend to share a rack or a zone.
    let count = PEERS.min(ready.len().saturating_sub(1));
    let peers = |at: usize| {
        (0..count)
            .map(|step| ready[(at + 1 + step * (ready.len() - 1) / count) % ready.len()].clone())
            .collect()
    };
    ready.iter().enumerate().map(|(at, (name, ..))| (name.clone(), peers(at))).collect()
}

pub fn check(patient: &Patient, book: &mut Casebook) {
    let (mut tried, mut narrow) = (0, Vec::new());
    for (node, view) in &patient.observed.nodes {
        let paths = match &view.paths {
            Some(Ok(paths)) => paths,
            Some(Err(why)) => {
                book.unchecked_on(node, &[Layer::Route], "the tunnel and the MTU towards other nodes", why);
                continue;
            }
            None if view.inspection().is_some() && patient.nodes.len() != 1 => {
                book.unchecked_on(
                    node,
                    &[Layer::Route],
                    "the tunnel and the MTU towards other nodes",
                    "that takes a ready podwire agent at each end",
                );
                continue;
            }
            None => continue,
        };
        tried += paths.len();
        for path in paths {
            match path.inner.largest {
                None => silent(patient, book, node, path),
                Some(largest) if largest < path.inner.mtu => narrow.push((node, path, largest)),
                Some(_) => {}
            }
        }
    }
    book.counted(Layer::Route, "full-size packets on", tried, "path");
    let outer_size = |&(node, path, largest): &(&Name, &Path, u32)| match is_tunnelled(patient, node, path) {
        true => largest.saturating_add(tunnel_overhead(Family::of(path.outer.address))),
        false => largest,
    };
    let Some(fits) = narrow.iter().map(outer_size).min() else { return };
    for (node, path, largest) in narrow {
        let fix = Fix::helm(
            "raise the MTU of the network between the nodes, or tell podwire what it carries",
            &format!("mtu={fits}"),
        );
        let cause =
            format!("packets over {fits} bytes vanish between nodes, so connections open and then hang");
        let evidence = format!(
            "{node} to {}: a pod's packet may have {} bytes, and only {largest} get through",
            path.peer, path.inner.mtu
        );
        book.add(
            Finding::error(Fault::MtuBlackHole, cause, fix)
                .at("Node", node)
                .at("Node", &path.peer)
                .seen(evidence),
        );
    }
}

fn is_tunnelled(patient: &Patient, node: &str, path: &Path) -> bool {
    let routes = patient.inspection(node).into_iter().flat_map(|seen| seen.routes.iter().flatten());
    let mut ours = routes.filter(|route| route.ours && route.destination.contains(&path.inner.address));
    !routes_by_bgp(patient, node)
        && ours.next().is_none_or(|route| route.link.as_deref().is_some_and(is_tunnel))
}

fn routes_by_bgp(patient: &Patient, node: &str) -> bool {
    patient.status(node).is_some_and(|status| status.routing == Routing::Bgp)
}

fn silent(patient: &Patient, book: &mut Casebook, node: &Name, path: &Path) {
    let peer = &path.peer;
    let on_either = |fault| [node, peer].into_iter().find_map(|end| book.found_on_node(fault, end));
    let known = [Fault::TunnelBlocked, Fault::RangeOverlap, Fault::RouteMissing, Fault::AgentStale]
        .into_iter()
        .chain(routes_by_bgp(patient, node).then_some(Fault::SessionDown))
        .find_map(on_either);
    // A tunnel that probes alone have found blocked gets each further path as evidence.
    let by_rule = |end: &Name| {
        patient.inspection(end).is_some_and(|seen| super::filters::blocks_tunnel(patient, end, seen))
    };
    if let Some(cause) =
        known.filter(|&cause| book.fault(cause) != Fault::TunnelBlocked || by_rule(node) || by_rule(peer))
    {
        return book.follows(
            cause,
            Layer::Route,
            "probes get no answer",
            "from",
            format_args!("{node} to {peer}"),
        );
    }
    if ignores_echo(patient, node, path) {
        return book.unchecked_on(
            peer,
            &[Layer::Route],
            "the tunnel and the MTU towards it",
            "it ignores ICMP echo requests",
        );
    }
    let (inner, outer) = (path.inner.address, path.outer.address);
    let finding = match (path.outer.largest.is_some(), is_tunnelled(patient, node, path)) {
        (true, true) => {
            let fix = Fix::words(format_args!(
                "allow UDP port {TUNNEL_PORT} between all nodes, in the security group or firewall between them"
            ));
            Finding::error(
                Fault::TunnelBlocked,
                format_args!("the tunnel's UDP port {TUNNEL_PORT} is blocked between nodes"),
                fix,
            )
            .seen(format_args!("{node} reaches {peer} at {outer}, but not at {inner} through the tunnel"))
        }
        (true, false) if routes_by_bgp(patient, node) => {
            let lonely =
                [node, peer].into_iter().find(|end| patient.status(end).is_some_and(|it| it.bgp.is_empty()));
            let advice = match lonely {
                Some(_) => "give every node a BGPPeer",
                None => {
                    "have the routers accept and install the nodes' routes, and check no source addresses"
                }
            };
            let fix = Fix::helm(format_args!("{advice}; or use the tunnel"), "routing=vxlan");
            Finding::error(
                Fault::NodeUnreachable,
                "the network between nodes does not route pods' addresses",
                fix,
            )
            .seen(format_args!("{node} reaches {peer} at {outer}, but not at {inner}"))
            .seen_all(
                lonely.map(|end| format!("{end} has no BGP session, so no router learns its pod ranges")),
            )
        }
        (true, false) => {
            let fix = Fix::helm(
                "switch off the network's check of source addresses, or use the tunnel",
                "routing=vxlan",
            );
            Finding::error(
                Fault::NodeUnreachable,
                "the network between nodes drops packets with pods' addresses",
                fix,
            )
            .seen(format_args!("{node} reaches {peer} at {outer}, but not at {inner}"))
        }
        (false, _) => {
            let port = format!(", and allow UDP port {TUNNEL_PORT} between them");
            let port = if routes_by_bgp(patient, node) { "" } else { &port };
            let fix = Fix::words(format_args!("see that the nodes reach each other{port}"));
            Finding::error(Fault::NodeUnreachable, "nodes do not reach each other", fix)
                .seen(format_args!("{node} gets no answer from {peer}, at {outer} or at {inner}"))
        }
    };
    book.add(finding.at("Node", node).at("Node", peer));
}

fn ignores_echo(patient: &Patient, node: &str, path: &Path) -> bool {
    let Some(seen) = patient.inspection(&path.peer) else { return false };
    let own = patient.status(node).and_then(|status| status.pod_ranges.first().copied());
    let (source, destination) = (own.map_or(path.inner.address, gateway), path.inner.address);
    let protocol = if destination.is_ipv4() { 1 } else { 58 };
    let echo = Packet {
        source,
        destination,
        protocol,
        port: None,
        in_link: TUNNEL_DEVICE,
        out_link: "",
        to_node: true,
    };
    destination.is_ipv4() && seen.sysctls.get("ipv4/icmp_echo_ignore_all").is_some_and(|value| value != "0")
        || seen.firewall.as_ref().is_ok_and(|rules| firewall::judge(rules, Hook::Input, &echo).is_some())
}
