//! Sends the packets that a cluster needs through each node's foreign firewall, on paper.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::addr::{gateway, offset};
use podwire_model::dns::DNS_PORT;
use podwire_model::host::{TUNNEL_DEVICE, is_tunnel};
use podwire_model::inspection::{Firewall, Hook, Inspection, Route};
use podwire_model::{Family, Name, Protocol};

use super::casebook::Casebook;
use super::firewall::{Drop, Opening, Packet, judge};
use super::{Fault, Finding, Layer, Patient};

/// Of the ports that a node's pods declare.
const MOST_PORTS: usize = 64;
/// Stands for any port, where the pods' own are not known.
const SOME_PORT: (Protocol, u16) = (Protocol::Tcp, 8080);

/// A packet's way through a node, and what it stands for.
struct Trial<'a> {
    fault: Fault,
    what: String,
    hooks: &'static [Hook],
    packet: Packet<'a>,
    openings: Vec<Opening>,
}

impl Trial<'_> {
    fn dropped_by<'a>(&self, firewall: &'a Firewall) -> Option<Drop<'a>> {
        self.hooks
            .iter()
            .filter_map(|&hook| judge(firewall, hook, &self.packet))
            .min_by_key(|drop| !drop.certain)
    }
}

pub fn check(patient: &Patient, book: &mut Casebook) {
    let mut checked = 0;
    for (node, seen) in patient.inspections() {
        let firewall = match &seen.firewall {
            Ok(firewall) => firewall,
            Err(why) => {
                book.unchecked_on(node, &[Layer::Dataplane], "the firewall", why);
                continue;
            }
        };
        checked += 1;
        if firewall.legacy_tables.iter().any(|table| table.ends_with("filter")) {
            let why = "only nftables can be read; look with `iptables-legacy-save`";
            book.unchecked_on(node, &[Layer::Dataplane], "the rules of iptables-legacy", why);
        }
        if firewall.tables.is_empty() {
            continue;
        }
        let of_pods = pod_trials(patient, node, seen);
        if of_pods.is_empty() {
            book.unchecked_on(
                node,
                &[Layer::Dataplane],
                "what the firewall does to pods' packets",
                "the node's pod addresses are not known",
            );
        }
        let trials = tunnel_trials(patient, node, seen).into_iter().chain(of_pods);
        for (trial, drop) in drops(firewall, trials) {
            if !drop.certain {
                let why = "that depends on rules that podwire does not understand; `podwire why` tries it with a real packet";
                book.unchecked_on(
                    node,
                    &[Layer::Dataplane],
                    &format!("whether {drop} drops {}", trial.what),
                    why,
                );
                continue;
            }
            let finding = Finding::error(
                trial.fault,
                format_args!("{drop} drops {}", trial.what),
                drop.fix(&trial.openings),
            );
            book.add(finding.at("Node", node).seen(drop.evidence()));
        }
    }
    book.counted(Layer::Dataplane, "firewalls of", checked, "node");
}

/// What one chain does to many packets is one fault. The first says most, but the fix must let all pass.
fn drops<'t, 'f>(
    firewall: &'f Firewall,
    trials: impl Iterator<Item = Trial<'t>>,
) -> Vec<(Trial<'t>, Drop<'f>)> {
    let key = |trial: &Trial, drop: &Drop<'f>| (trial.fault, drop.base, drop.certain, drop.to_string());
    let mut drops: Vec<(Trial, Drop)> = Vec::new();
    for mut trial in trials {
        let Some(drop) = trial.dropped_by(firewall) else { continue };
        match drops.iter_mut().find(|(first, its_drop)| key(first, its_drop) == key(&trial, &drop)) {
            Some((first, _)) => {
                trial.openings.retain(|opening| !first.openings.contains(opening));
                first.openings.extend(trial.openings);
            }
            None => drops.push((trial, drop)),
        }
    }
    drops
}

pub fn blocks_tunnel(patient: &Patient, node: &Name, seen: &Inspection) -> bool {
    let blocked = |firewall| {
        tunnel_trials(patient, node, seen)
            .iter()
            .any(|trial| trial.dropped_by(firewall).is_some_and(|drop| drop.certain))
    };
    seen.firewall.as_ref().is_ok_and(blocked)
}

fn route_to(seen: &Inspection, address: IpAddr) -> Option<&Route> {
    let covering =
        seen.routes.iter().flatten().filter(|route| route.delivers && route.destination.contains(&address));
    covering.max_by_key(|route| route.destination.prefix_len())
}

fn link_to(seen: &Inspection, address: IpAddr) -> &str {
    route_to(seen, address).and_then(|route| route.link.as_deref()).unwrap_or_default()
}

/// Another node's address, the link that leads there, and this node's address on that link.
fn underlay<'a>(patient: &Patient, node: &Name, seen: &'a Inspection) -> Option<(IpAddr, &'a str, IpAddr)> {
    let peer = patient
        .nodes
        .iter()
        .filter(|other| other.name != *node)
        .find_map(|other| other.addresses.iter().copied().min());
    let routes = seen.routes.iter().flatten().filter(|route| route.destination.prefix_len() == 0);
    // A bare node takes its router for a neighbour.
    let peer =
        peer.or_else(|| routes.filter_map(|route| route.gateway).min().filter(|_| !patient.has_cluster))?;
    let uplink = link_to(seen, peer);
    let link = seen.links.iter().flatten().find(|link| link.name == uplink)?;
    Some((peer, uplink, Family::of(peer).first(&link.addresses.iter().map(IpNet::addr).collect::<Vec<_>>())?))
}

fn tunnel_trials<'a>(patient: &Patient, node: &Name, seen: &'a Inspection) -> Vec<Trial<'a>> {
    let Some((peer, uplink, own)) = underlay(patient, node, seen) else { return Vec::new() };
    let in_use = |name: &String| seen.routes.iter().flatten().any(|route| route.link.as_ref() == Some(name));
    let is_podwires = seen.cni.network().is_some_and(|network| network.has_plugin("podwire"));
    let may_be_idle = |name: &String| name == TUNNEL_DEVICE || is_podwires && is_tunnel(name);
    let tunnels = seen
        .links
        .iter()
        .flatten()
        .filter(|link| link.up && (!may_be_idle(&link.name) || in_use(&link.name)));
    let ports: BTreeSet<u16> = tunnels.filter_map(|link| link.vxlan).collect();
    let both_ways = |port| {
        let inward = Packet {
            source: peer,
            destination: own,
            protocol: Protocol::Udp.number(),
            port: Some(port),
            in_link: uplink,
            out_link: "",
            to_node: true,
        };
        let outward = Packet {
            source: own,
            destination: peer,
            in_link: "",
            out_link: uplink,
            to_node: false,
            ..inward
        };
        let ways: [(_, &[_], _); 2] = [
            ("from", &[Hook::Prerouting, Hook::Input], inward),
            ("to", &[Hook::Output, Hook::Postrouting], outward),
        ];
        ways.map(|(way, hooks, packet)| Trial {
            fault: Fault::TunnelBlocked,
            what: format!("tunnel packets {way} other nodes, on UDP port {port}"),
            hooks,
            packet,
            openings: vec![Opening::Port(Protocol::Udp, port)],
        })
    };
    ports.into_iter().flat_map(both_ways).collect()
}

fn pod_trials<'a>(patient: &Patient, node: &Name, seen: &'a Inspection) -> Vec<Trial<'a>> {
    let status = patient.status(node);
    let pools = || seen.pools.iter().flatten();
    let ranges: Vec<IpNet> = status.map_or_else(
        || pools().flat_map(|pool| pool.ranges.first()).copied().collect(),
        |status| status.pod_ranges.clone(),
    );
    let declared =
        patient.pods_on(node).iter().filter(|pod| !pod.host_network).flat_map(|pod| &pod.container_ports);
    let mut ports: BTreeSet<_> = declared.map(|port| (port.protocol, port.port)).collect();
    if ports.is_empty() {
        ports.insert(SOME_PORT);
    }
    let mut trials = Vec::new();
    for range in ranges {
        let leases = pools().flat_map(|pool| &pool.leases).map(|lease| lease.address);
        let own =
            leases.filter(|address| range.contains(address)).min().unwrap_or(offset(range.network(), 2));
        let pod_link = Some(link_to(seen, own)).filter(|link| !link.is_empty()).unwrap_or("pw");
        let mut others =
            patient.all_pod_ranges().filter(|(_, other)| other.name != *node).map(|(other, _)| other);
        let other =
            others.find(|&other| other != range && Family::of_range(other) == Family::of_range(range));
        // Nodes' ranges mostly lie side by side.
        let remote = offset(other.map_or(offset(range.broadcast(), 2), gateway), 1);
        let far_link = link_to(seen, remote);
        let forwarded = |(protocol, port): (Protocol, u16), outward: bool| {
            let ((source, in_link), (destination, out_link)) = if outward {
                ((own, pod_link), (remote, far_link))
            } else {
                ((remote, far_link), (own, pod_link))
            };
            Trial {
                fault: Fault::FirewallDrop,
                what: format!("packets between pods, such as those to {protocol} port {port}"),
                hooks: &[Hook::Prerouting, Hook::Forward, Hook::Postrouting],
                packet: Packet {
                    source,
                    destination,
                    protocol: protocol.number(),
                    port: Some(port),
                    in_link,
                    out_link,
                    to_node: false,
                },
                openings: vec![Opening::From(range), Opening::To(range)],
            }
        };
        trials.extend(
            ports.iter().take(MOST_PORTS).flat_map(|&port| [forwarded(port, false), forwarded(port, true)]),
        );
        let servers = status
            .iter()
            .flat_map(|status| &status.dns_addresses)
            .filter(|&&server| Family::of(server) == Family::of_range(range));
        trials.extend(servers.map(|&server| Trial {
            fault: Fault::FirewallDrop,
            what: "pods' queries to cluster DNS".into(),
            hooks: &[Hook::Prerouting, Hook::Input],
            packet: Packet {
                source: own,
                destination: server,
                protocol: Protocol::Udp.number(),
                port: Some(DNS_PORT),
                in_link: pod_link,
                out_link: "",
                to_node: true,
            },
            openings: vec![Opening::To(server.into())],
        }));
    }
    trials
}
