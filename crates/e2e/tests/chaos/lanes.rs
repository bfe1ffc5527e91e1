//! Who asks whom, given the pods and Services that there are.

use std::fmt;
use std::iter::successors;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use podwire_e2e::host_addresses;
use podwire_e2e::probe::Protocol;
use podwire_model::addr;

use crate::cast::{GUARDED, NODES, OPEN, Role, Service, next, pod_ranges};
use crate::world::World;

/// One client's questions to one place, for as long as both exist.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub client: String,
    /// Of several, each in turn.
    pub to: Vec<SocketAddr>,
    pub protocol: Protocol,
    /// All on one connection, or each on a new one.
    pub lasting: bool,
    /// The node that must drop them, if they are forbidden.
    pub barrier: Option<String>,
    /// The nodes that they may pass.
    pub nodes: Vec<String>,
}

impl Lane {
    /// The fast path carries a pod's open connections, with or without nftables.
    pub fn outlasts_the_rules(&self) -> bool {
        self.lasting
            && self.protocol == Protocol::Tcp
            && self.client != "outside"
            && !NODES.contains(&&*self.client)
    }

    pub fn leads_to(&self, addresses: &[IpAddr]) -> bool {
        matches!(self.to[..], [only] if addresses.contains(&only.ip()))
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (age, more) =
            (if self.lasting { "lasting" } else { "new" }, if self.to.len() > 1 { " and on" } else { "" });
        write!(f, "{} to {}{more}, {age} {}", self.client, self.to[0], self.protocol.name())
    }
}

#[derive(Default)]
struct Lanes(Vec<Lane>);

impl Lanes {
    fn add(&mut self, client: &str, to: (&[IpAddr], u16), nodes: &[&str], barrier: Option<&str>) {
        Protocol::BOTH.into_iter().for_each(|protocol| self.add_of(protocol, client, to, nodes, barrier));
    }

    /// Lasting and new, in each family.
    fn add_of(
        &mut self,
        protocol: Protocol,
        client: &str,
        to: (&[IpAddr], u16),
        nodes: &[&str],
        barrier: Option<&str>,
    ) {
        // A forbidden TCP connection does not last.
        let ages: &[bool] =
            if barrier.is_some() && protocol == Protocol::Tcp { &[false] } else { &[false, true] };
        for &address in to.0 {
            self.0.extend(ages.iter().map(|&lasting| Lane {
                client: client.into(),
                to: vec![(address, to.1).into()],
                protocol,
                lasting,
                barrier: barrier.map(Into::into),
                nodes: nodes.iter().map(|&node| node.into()).collect(),
            }));
        }
    }

    /// To every address that a pod of `node` could have, so that a new pod is tried from its first moment.
    fn sweep(&mut self, client: &str, node: &str) {
        let all = pod_ranges(node).into_iter().flat_map(|range| {
            let after_gateway =
                successors(Some(addr::gateway(range)), |&it| Some(addr::offset(it, 1))).skip(1);
            after_gateway.take_while(move |&address| address < range.broadcast())
        });
        self.0.push(Lane {
            client: client.into(),
            to: all.map(|address| (address, GUARDED).into()).collect(),
            protocol: Protocol::Udp,
            lasting: false,
            barrier: Some(node.into()),
            nodes: Vec::new(),
        });
    }
}

pub fn wanted(world: &World) -> Result<Vec<Lane>> {
    let (mut lanes, outside) = (Lanes::default(), host_addresses("outside"));
    let friend = |node| &world.pods[&Role::Friend.on(node)].addresses[..];
    let web = |node| &world.services[&Service::web_name(node)].0;
    for pod in world.pods.values() {
        let (name, here, there) = (&pod.name, pod.node, next(pod.node));
        let barrier = pod.role.barrier(here, there);
        lanes.add(name, (friend(there), GUARDED), &[here, there], barrier);
        if !pod.is_steady() {
            lanes.add(&Role::Friend.on(there), (&pod.addresses, GUARDED), &[here, there], None);
            continue;
        }
        lanes.add(name, (&web(there).cluster_ips(), GUARDED), &[here, there], barrier);
        match pod.role {
            Role::Friend => lanes.add(name, (&outside, OPEN), &[here], None),
            Role::Stranger => {
                lanes.add(name, (friend(here), GUARDED), &[here], Some(here));
                lanes.sweep(name, there);
            }
            Role::Captive => {
                lanes.add(name, (&web(here).cluster_ips(), OPEN), &[here], None);
                lanes.add(name, (&outside, GUARDED), &[here], barrier);
            }
        }
    }
    for (here, there) in NODES.map(|node| (node, next(node))) {
        lanes.add(here, (&web(there).cluster_ips(), OPEN), &[here, there], None);
        for protocol in Protocol::BOTH {
            let to = (&host_addresses(here)[..], web(there).node_port(protocol)?);
            lanes.add_of(protocol, "outside", to, &[here, there], None);
        }
    }
    for (name, service) in &world.services {
        let Some(node) = service.node() else { continue };
        // Any node may answer for the address.
        lanes.add("outside", (&service.balancer_addresses(), OPEN), &NODES, None);
        if *name != Service::web_name(node) {
            lanes.add(
                &Role::Stranger.on(next(node)),
                (&service.0.cluster_ips(), OPEN),
                &[node, next(node)],
                None,
            );
        }
    }
    Ok(lanes.0)
}
