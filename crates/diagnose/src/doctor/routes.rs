//! Forwarding, and the routes to this node's pods and to other nodes' pods.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podwire_model::inspection::{Inspection, Route};
use podwire_model::{Family, Kind, Name, ObjectRef};

use super::addresses::live_leases;
use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;
use crate::words::some_of;

pub fn check(patient: &Patient, book: &mut Casebook) {
    let peers = patient.tables.network.peers.iter().filter(|_| patient.ran());
    let ranges: BTreeMap<IpNet, &Name> =
        peers.flat_map(|peer| peer.pod_ranges.iter().map(|&range| (range, &peer.name))).collect();
    let mut checked = 0;
    for (node, seen) in patient.inspections() {
        let routes = match &seen.routes {
            Ok(routes) => routes,
            Err(why) => {
                book.unchecked_on(node, &[Layer::Route], "the routes", why);
                continue;
            }
        };
        checked += 1;
        if seen.cni.network().is_none() {
            continue;
        }
        forwarding(book, node, seen);
        let mut best: BTreeMap<IpNet, &Route> = BTreeMap::new();
        for route in routes {
            let known = best.entry(route.destination).or_insert(route);
            *known = if route.metric < known.metric { route } else { known };
        }
        to_own_pods(book, node, seen, &best);
        match seen.cni.network().is_some_and(|network| network.has_plugin("podwire")) {
            true => to_peers(patient, book, node, &ranges, &best),
            false => to_peers_of_another_plugin(book, node, &ranges, &best),
        }
    }
    book.counted(Layer::Route, "routes of", checked, "node");
}

fn forwarding(book: &mut Casebook, node: &Name, seen: &Inspection) {
    let ranges =
        || seen.pools.iter().flatten().flat_map(|pool| &pool.ranges).map(|&range| Family::of_range(range));
    for (family, key) in [(Family::V4, "ipv4/ip_forward"), (Family::V6, "ipv6/conf/all/forwarding")] {
        // Plugins switch it on for the first pod.
        let has_pods = seen.pools.iter().flatten().any(|pool| !pool.leases.is_empty());
        if has_pods
            && ranges().any(|other| other == family)
            && seen.sysctls.get(key).is_some_and(|value| value == "0")
        {
            let key = format!("net.{}", key.replace('/', "."));
            let fix = Fix::command(
                "on the node, switch it on, and see that no file in /etc/sysctl.d undoes that",
                ["sysctl", "-w", &format!("{key}=1")],
            );
            let finding = Finding::error(
                Fault::ForwardingOff,
                format_args!("the node does not forward {family} packets"),
                fix,
            );
            book.add(finding.at("Node", node).seen(format_args!("{key} is 0")));
        }
    }
}

/// The longest route that covers the whole range.
fn covering<'a>(routes: &BTreeMap<IpNet, &'a Route>, range: IpNet) -> Option<&'a Route> {
    std::iter::successors(Some(range), IpNet::supernet).find_map(|wider| routes.get(&wider).copied())
}

/// As `ip route` prints it.
fn shown(route: &Route) -> String {
    let via = route.gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
    let link = route.link.as_ref().map(|link| format!(" dev {link}")).unwrap_or_default();
    match route.delivers {
        true => format!("{}{via}{link}", route.destination),
        false => format!("{}, which leads nowhere", route.destination),
    }
}

fn instead(route: Option<&Route>) -> String {
    route.map_or("no route covers it".into(), |route| format!("its packets take the route {}", shown(route)))
}

fn add_missing(book: &mut Casebook, node: &Name, finding: Finding) {
    match book
        .cause_on_node(node)
        .filter(|&cause| matches!(book.fault(cause), Fault::AgentDown | Fault::AgentStale))
    {
        Some(cause) => {
            book.follows(cause, Layer::Route, "routes are missing, and nothing puts them back", "Node", node)
        }
        None => _ = book.add(finding.at("Node", node)),
    }
}

fn restart_agent() -> Fix {
    Fix::words("start podwire's agent on the node, or read its log; while it runs, it puts routes back")
}

fn to_own_pods(book: &mut Casebook, node: &Name, seen: &Inspection, routes: &BTreeMap<IpNet, &Route>) {
    for lease in seen.pools.iter().flatten().flat_map(|pool| live_leases(seen, pool)) {
        let route = covering(routes, lease.address.into());
        if let Some(link) =
            lease.link.as_ref().filter(|&link| route.is_none_or(|route| route.link.as_ref() != Some(link)))
        {
            // A pod that is being wired has its link before its route.
            if seen.links.iter().flatten().any(|other| other.name == *link && other.up) {
                let pod = lease.pod.as_ref().map_or(link.clone(), ToString::to_string);
                let finding = Finding::error(
                    Fault::RouteMissing,
                    "the node has no route to pods of its own",
                    restart_agent(),
                );
                add_missing(
                    book,
                    node,
                    finding.seen(format_args!("{pod} has {}, and {}", lease.address, instead(route))),
                );
            }
        }
    }
}

fn to_peers(
    patient: &Patient,
    book: &mut Casebook,
    node: &Name,
    ranges: &BTreeMap<IpNet, &Name>,
    routes: &BTreeMap<IpNet, &Route>,
) {
    let own = patient.node(node).map_or(&[][..], |node| patient.pod_ranges(node));
    let routable = |range: IpNet| own.iter().any(|&own| Family::of_range(own) == Family::of_range(range));
    if patient.status(node).is_some_and(|status| !status.ready) {
        return;
    }
    let is_routed = |peer: &Name| !patient.tables.problems.contains_key(&ObjectRef::global(Kind::Node, peer));
    for (&range, &peer) in
        ranges.iter().filter(|&(&range, &peer)| peer != node && routable(range) && is_routed(peer))
    {
        let inside = routes.range(range..).take_while(|(other, _)| range.contains(*other));
        if let Some((_, &foreign)) = inside.into_iter().find(|(_, route)| !route.ours) {
            let words = [
                "ip",
                "route",
                "del",
                &foreign.destination.to_string(),
                "metric",
                &foreign.metric.to_string(),
            ]
            .map(String::from);
            let fix = Fix::command("on the node, remove that route, and stop whatever adds it", words);
            let cause = format!("another program's route takes the place of the one to {peer}'s pods");
            let finding = Finding::error(Fault::RouteMissing, cause, fix).at("Node", node);
            book.add(
                finding
                    .seen(format_args!("{peer} has {range}, and the node has the route {}", shown(foreign))),
            );
        } else if !routes.contains_key(&range) {
            let finding = Finding::error(
                Fault::RouteMissing,
                "the node has no route to other nodes' pods",
                restart_agent(),
            );
            add_missing(
                book,
                node,
                finding.seen(format_args!("{peer} has {range}, and {}", instead(covering(routes, range)))),
            );
        }
    }
}

/// Only a plugin that routes some nodes' podCIDRs can be expected to route them all.
fn to_peers_of_another_plugin(
    book: &mut Casebook,
    node: &Name,
    ranges: &BTreeMap<IpNet, &Name>,
    routes: &BTreeMap<IpNet, &Route>,
) {
    let others = ranges.iter().filter(|&(_, &peer)| peer != node);
    let (routed, missing): (Vec<_>, Vec<_>) =
        others.partition(|(range, _)| routes.get(range).is_some_and(|route| route.delivers));
    if routed.is_empty() && !missing.is_empty() {
        let why = "its plugin has no route for each podCIDR, and may leave that to the network";
        return book.unchecked_on(node, &[Layer::Route], "routes to other nodes' pods", why);
    }
    for (&range, peer) in missing {
        let fix = Fix::words("restart the network plugin's pod on the node");
        let finding = Finding::error(Fault::RouteMissing, "the node has no route to other nodes' pods", fix)
            .seen(format_args!("{peer} has {range}, and {}", instead(covering(routes, range))))
            .seen(format_args!(
                "there are routes to the pods of {}",
                some_of(routed.iter().map(|(_, peer)| peer))
            ));
        book.add(finding.at("Node", node));
    }
}
