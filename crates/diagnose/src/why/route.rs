//! The routes there and back, and the size of packet that they carry.

use std::net::IpAddr;

use podwire_model::addr::gateway;
use podwire_model::host::{is_tunnel, tunnel_overhead};
use podwire_model::probe::{Check, Finding, NextHop, Place, Way};
use podwire_model::{Family, Kind, Name, ObjectRef};

use super::objects::node_at;
use super::witness::ask;
use super::{Layer, Leg, Step, Walk};
use crate::Fix;

pub(super) const BLACK_HOLE: &str = "MTU black hole";
const MAIN_TABLE: u32 = 254;
/// A host that answers only smaller echo requests than this is rationing them; links are not so narrow.
const NARROWEST_LINK: u32 = 1200;

impl<'a> Walk<'a> {
    pub(super) fn check_route(&self, leg: &mut Leg) {
        if !leg.backend.address.is_loopback() {
            let step = self.unrouted(leg).unwrap_or_else(|| self.route(leg));
            leg.steps.push(step);
        }
    }

    /// What the Tables already show. Another plugin may take its addresses from elsewhere than podCIDRs.
    fn unrouted(&self, leg: &Leg) -> Option<Step> {
        let (pod, entry) = (leg.backend.own_pod()?, leg.entry.as_ref()?);
        let in_view = self.cluster.settings.is_some() && self.cluster.gap(Kind::PodBlock, "").is_none();
        if pod.node == *entry || !in_view || self.cluster.node(entry).is_none() {
            return None;
        }
        let compiled = self.inquiry.compiled_for(entry);
        let (tables, address) = (compiled.tables(), leg.backend.address);
        let peer = tables.network.peers.iter().find(|peer| peer.name == pod.node);
        if peer.is_some_and(|peer| peer.pod_ranges.iter().any(|range| range.contains(&address))) {
            return None;
        }
        let problems = tables.problems.get(&ObjectRef::global(Kind::Node, &pod.node));
        let (why, fix) = match problems.and_then(|all| all.first()) {
            Some(problem) => (format!("Node {}: {}", pod.node, problem.cause), Fix::words(&problem.fix)),
            None => (
                format!("the address is in no pod range of {}", pod.node),
                Fix::kubectl(
                    "have the pod made anew, with an address of its node's",
                    "delete",
                    "pod",
                    &pod.name,
                    &[],
                ),
            ),
        };
        Some(Step::broken(Layer::Route, format_args!("{entry} has no route to {address}: {why}"), fix))
    }

    fn route(&self, leg: &Leg) -> Step {
        let backend = &leg.backend;
        let unchecked =
            |why: &str| Step::unchecked(Layer::Route, format_args!("the routes were not read: {why}"));
        let Some(entry) = &leg.entry else {
            return match backend.own_pod() {
                Some(_) => Step::unknown(
                    Layer::Route,
                    "an outside host reaches a pod's address only if its network routes that to the node",
                ),
                None => unchecked("they are an outside network's"),
            };
        };
        if !leg.examined {
            return unchecked(self.witness.absence().unwrap_or("only some backends are examined"));
        }
        let to_pod = backend.own_pod().is_some();
        let far = backend.node.as_ref().filter(|node| *node != entry);
        let from_pod = self.cluster.pods_at(leg.client).next().is_some()
            || node_at(self.cluster, leg.client).is_some_and(|it| !it.addresses.contains(&leg.client));
        let mut hops = vec![(entry, backend.address, to_pod)];
        hops.extend(
            far.filter(|_| to_pod)
                .into_iter()
                .flat_map(|far| [(far, backend.address, true), (far, leg.client, from_pod)]),
        );
        let found: Vec<_> = hops
            .iter()
            .map(|&(node, to, _)| ask!(self.witness, node, Check::Route(to), Finding::Route(hop) => hop))
            .collect();
        let size = self.measure(leg, entry, far);
        if let Some(step) = hops
            .iter()
            .zip(&found)
            .find_map(|(&(node, to, ours), hop)| self.misrouted(node, to, ours, hop.as_ref().ok()?))
        {
            return step;
        }
        let hop = match &found[0] {
            Ok(hop) => hop,
            Err(why) => return unchecked(why),
        };
        let range = hop.range.map_or(backend.address.to_string(), |range| range.to_string());
        let way = match (&hop.way, far) {
            (Way::Out { device, .. }, Some(far)) if is_tunnel(device) => {
                format!("{entry} tunnels {range} to {far}")
            }
            (Way::Out { .. }, None) if to_pod => format!("{entry} hands it straight to the pod"),
            (Way::Out { device, gateway }, _) => {
                let hidden = if !to_pod
                    && matches!(leg.prober, Some(Place::Pod(_)))
                    && self.masquerades(backend.address)
                {
                    ", under the node's address"
                } else {
                    ""
                };
                format!(
                    "{entry} sends {range} out by {device}{}{hidden}",
                    gateway.map(|it| format!(" to {it}")).unwrap_or_default()
                )
            }
            (Way::Local | Way::Nowhere, _) => format!("{} is {entry}'s own address", backend.address),
        };
        let unread = found.iter().find_map(|hop| hop.as_ref().err());
        match (size, unread) {
            (Some(Ok((mtu, Some(largest)))), _)
                if largest < mtu && (far.is_some() || largest >= NARROWEST_LINK) =>
            {
                self.black_hole(leg, entry, hop, mtu, largest)
            }
            (_, Some(why)) => {
                Step::unchecked(Layer::Route, format_args!("{way}; the routes there were not read: {why}"))
            }
            (Some(Ok((mtu, Some(largest)))), _) if largest == mtu => {
                Step::ok(Layer::Route, format_args!("{way}; packets of {mtu} bytes pass"))
            }
            (Some(_), _) => {
                Step::unchecked(Layer::Route, format_args!("{way}; echo requests could not measure the path"))
            }
            (None, _) => Step::ok(Layer::Route, way),
        }
    }

    /// Whether a pod's packets to an address outside the pod ranges get the node's address.
    pub(super) fn masquerades(&self, to: IpAddr) -> bool {
        !self
            .cluster
            .settings
            .iter()
            .flat_map(|settings| &settings.no_masquerade)
            .any(|range| range.contains(&to))
    }

    /// Between nodes from gateway address to gateway address, where no policy stands in an echo's way.
    fn measure(
        &self,
        leg: &Leg,
        entry: &Name,
        far: Option<&Name>,
    ) -> Option<Result<(u32, Option<u32>), String>> {
        let address = leg.backend.address;
        let (to, wait) = match (far, &leg.backend.node) {
            (Some(far), _) if leg.backend.own_pod().is_some() => (
                gateway(self.cluster.pod_range_of(address).filter(|(_, node)| node.name == *far)?.0),
                self.question.wait / 3,
            ),
            // Many hosts answer no echo, and a connection that works should not wait for that.
            (Some(_), _) | (None, None) => (address, self.question.wait / 4),
            (None, Some(_)) => return None,
        };
        let check = Check::PathMtu { from: Place::Node, to, wait };
        Some(ask!(self.witness, entry, check, &Finding::PathMtu { mtu, largest } => (mtu, largest)))
    }

    fn black_hole(&self, leg: &Leg, entry: &Name, hop: &NextHop, mtu: u32, largest: u32) -> Step {
        let far = leg.backend.node.as_ref().map_or(leg.backend.address.to_string(), Name::to_string);
        let underlay = self
            .status_of(entry)
            .ok()
            .and_then(|status| status.uplink.as_ref())
            .map_or(Family::V4, |it| Family::of(it.address));
        let tunnelled = matches!(&hop.way, Way::Out { device, .. } if is_tunnel(device));
        let on_wire = largest + if tunnelled { tunnel_overhead(underlay) } else { 0 };
        let cause = format!(
            "an {BLACK_HOLE} between {entry} and {far}: small packets pass, and those over {largest} bytes vanish"
        );
        Step::broken(
            Layer::Route,
            cause,
            Fix::helm(
                format_args!("tell podwire that the network carries {on_wire} bytes"),
                &format!("mtu={on_wire}"),
            ),
        )
        .because([format!("the route is for {mtu} bytes, and nothing on the way says \"packet too big\"")])
        .because(["so a connection opens, and hangs at its first full packet"])
    }

    /// `ours` says that the route should be podwire's.
    fn misrouted(&self, node: &Name, to: IpAddr, ours: bool, hop: &NextHop) -> Option<Step> {
        let goes = match &hop.way {
            Way::Nowhere => "nowhere".into(),
            _ if hop.ours || !ours => return None,
            // The earlier network's bridge has a route of its own.
            _ if self.cluster.pods_at(to).any(|pod| pod.node == *node && self.is_old_pod(pod)) => {
                return None;
            }
            Way::Local => "to the node itself".into(),
            Way::Out { device, .. } => format!("out by {device}"),
        };
        let home = self.cluster.pod_range_of(to).map(|(range, _)| range);
        let rival = hop.range.filter(|range| {
            !hop.ours
                && (hop.table != MAIN_TABLE || home.map_or(!ours, |it| it.prefix_len() <= range.prefix_len()))
        });
        Some(match rival {
            Some(range) => {
                let mut command = vec!["ip".into(), "route".into(), "del".into(), range.to_string()];
                command.extend(
                    ["table".into(), hop.table.to_string()].into_iter().filter(|_| hop.table != MAIN_TABLE),
                );
                let cause = format!(
                    "{node} has no usable route to {to}: another program's route for {range} sends it {goes}"
                );
                Step::broken(
                    Layer::Route,
                    cause,
                    Fix::command(format_args!("on {node}, remove that route"), command),
                )
            }
            None if hop.range.is_none() => Step::broken(
                Layer::Route,
                format_args!("{node} has no route to {to}"),
                Fix::command(
                    format_args!(
                        "on {node}, add a route, or remove the routing rule that refuses the address"
                    ),
                    ["ip", "rule"],
                ),
            ),
            None => {
                let faults = self
                    .status_of(node)
                    .into_iter()
                    .flat_map(|status| &status.faults)
                    .filter(|it| it.contains("route"));
                self.blame_agent(
                    Layer::Route,
                    node,
                    format!("the route to {to} is missing on {node}, so the packet goes {goes}"),
                )
                .because(faults)
            }
        })
    }
}
