//! Where a watched probe was last seen, and what that means.

use podwire_model::Name;
use podwire_model::host::{TUNNEL_PORT, is_tunnel};
use podwire_model::probe::{Response, Sight, Station};
use podwire_model::settings::Routing;

use super::probe::{Traced, is_udp};
use super::report::port_words;
use super::{Layer, Leg, Status, Step, Walk};
use crate::Fix;
use crate::balancer::{Trouble, sessions};

pub(super) struct Trails<'t> {
    /// On the node that the probe starts from.
    pub near: &'t [Sight],
    /// On the backend's node, which may be the same. Absent if that could not watch.
    pub far: Option<&'t [Sight]>,
    /// Whether the two nodes reach each other at their own addresses.
    pub underlay: Option<bool>,
}

impl Walk<'_> {
    pub(super) fn read_trails(&self, leg: &Leg, response: &Response, trails: &Trails) -> Traced {
        let Some(entry) = &leg.entry else { return Traced::default() };
        let there = leg.backend.node.as_ref().unwrap_or(entry);
        let far = trails.far.filter(|_| there != entry).unwrap_or_default();
        let way = [
            (entry, trails.near, false),
            (there, far, false),
            (there, far, true),
            (entry, trails.near, true),
        ];
        let sights = way.into_iter().flat_map(|(node, trail, reply)| {
            trail.iter().filter(move |it| it.reply == reply).map(move |it| (node, it))
        });
        let sights: Vec<_> = sights.collect();
        let dropped = sights.iter().find_map(|&(node, sight)| match &sight.station {
            Station::Dropped(dropper) => Some((node, sight, dropper)),
            _ => None,
        });
        let fault = |step| Traced { arrived: false, fault: Some(step) };
        if let Some((node, sight, dropper)) = dropped {
            return fault(self.dropped(leg, node, sight, dropper));
        }
        let Some(&(node, last)) = sights.last() else {
            let said =
                if let Response::Unreachable(why) = response { format!(": {why}") } else { String::new() };
            let fix = Fix::words("look at the routes and the firewall in the client's own network namespace");
            return fault(Step::broken(
                Layer::Pod,
                format_args!("the packet never left {}{said}", self.source.label),
                fix,
            ));
        };
        let what = if last.reply { "the reply" } else { "the packet" };
        let seen = |how: &str| [format!("{what} was last seen on {node}, {how}")];
        let at_its_end = if last.reply { node == entry } else { leg.backend.node.as_ref() == Some(node) };
        let step = match &last.station {
            Station::Left(_) | Station::Delivered if at_its_end && !last.wrapped => {
                if last.reply || is_udp(leg.backend.port) && *response == Response::Silence {
                    let refused = (*response == Response::Refused).then(|| self.unanswered(leg, response));
                    return Traced { arrived: refused.is_none() && is_udp(leg.backend.port), fault: refused };
                }
                self.unanswered(leg, response).because(seen("as it was handed over"))
            }
            Station::Left(device) if leg.backend.node.is_none() => {
                let left = seen(&format!("leaving by {device}"));
                return Traced { arrived: false, fault: self.untraced(leg).map(|step| step.because(left)) };
            }
            Station::Left(device) => {
                let tunnelled = last.wrapped || is_tunnel(device);
                let how = if tunnelled { "entering the tunnel".into() } else { format!("leaving by {device}") };
                let next = if last.reply { entry } else { there };
                self.lost_between(leg, node, next, tunnelled, trails).because(seen(&how))
            }
            Station::Delivered => Step::broken(
                Layer::Route,
                format_args!("{node} takes {what} in, and does not pass it on"),
                Fix::command("check its tunnel device and its addresses", ["podwire", "doctor"]),
            )
            .because(seen("as it was delivered to the node itself")),
            Station::Arrived(device) if !at_its_end || leg.backend.own_pod().is_some() => Step::broken(
                Layer::Route,
                format_args!("{node} does not forward {what}: forwarding is off, or rp_filter or iptables-legacy drops it"),
                Fix::command(format_args!("on {node}, look at both settings"), ["sysctl", "-a", "-r", "forwarding|rp_filter"]),
            )
            .because(seen(&format!("arriving by {device}"))),
            _ => Step::broken(
                Layer::Dataplane,
                format_args!("a firewall on {node} that nftables cannot see drops {what}, such as iptables-legacy"),
                Fix::command(format_args!("on {node}, find the rule whose counter rises"), ["iptables-legacy-save", "-c"]),
            )
            .because(seen("on its way into the node's filters")),
        };
        fault(step)
    }

    /// What can be said without a trail. Absent where silence means nothing.
    pub(super) fn untraced(&self, leg: &Leg) -> Option<Step> {
        let (response, backend) = (leg.response.as_ref()?, &leg.backend);
        let to = format!("{} on {}", backend.address, port_words(backend.port));
        let cause = match response {
            Response::Answered(_) => return None,
            Response::Refused => return Some(self.unanswered(leg, response)),
            Response::Silence if is_udp(backend.port) => {
                return Some(Step::unknown(
                    Layer::Listener,
                    "an empty datagram got no answer, as is usual for UDP",
                ));
            }
            Response::Silence => format!("no answer comes from {to}"),
            Response::Unreachable(why) => format!("{to} cannot be reached: {why}"),
        };
        Some(
            match backend
                .node
                .as_ref()
                .filter(|node| self.agent_trouble(node).is_some_and(|it| it.status == Status::Warning))
            {
                Some(node) => self.blame_agent(Layer::Dataplane, node, cause),
                None if backend.node.is_some() => {
                    Step::broken(Layer::Route, cause, Fix::command("check the nodes", ["podwire", "doctor"]))
                }
                None => Step::broken(
                    Layer::Route,
                    cause,
                    Fix::words(
                        "let the nodes' addresses through to that host, in each firewall beyond the cluster",
                    ),
                ),
            },
        )
    }

    fn unanswered(&self, leg: &Leg, response: &Response) -> Step {
        let (who, port) = (
            leg.backend.pod.map_or_else(|| leg.backend.label(), |pod| self.who(pod)),
            port_words(leg.backend.port),
        );
        let (how, fix) = match (response, &leg.backend.node) {
            (Response::Refused, None) => {
                ("refuses", "start the server there, or dial the port that it listens on")
            }
            (Response::Refused, Some(_)) => (
                "refuses",
                "check that its program listens in the client's family, and that no firewall of its own rejects it",
            ),
            _ => (
                "gets the packet and does not answer",
                "check for a firewall in its own network namespace, and that its program accepts connections",
            ),
        };
        Step::broken(Layer::Listener, format_args!("{who} {how} on {port}"), Fix::words(fix))
    }

    fn lost_between(&self, leg: &Leg, from: &Name, to: &Name, tunnelled: bool, trails: &Trails) -> Step {
        let address = |node| self.underlay_address(node).map_or(node.to_string(), |it| it.to_string());
        let (here, there) = (address(from), address(to));
        let unready = self.cluster.node(to).filter(|node| !node.ready).map(|_| format!("{to} is not Ready"));
        let by_bgp = self.status_of(to).ok().filter(|status| status.routing == Routing::Bgp);
        let (cause, fix) = match (trails.far, trails.underlay) {
            (_, Some(false)) if by_bgp.is_some() => (
                format!("{from} cannot reach {to} at all: {there} answers no ping either"),
                format!("bring {to} back, or open the network between the two"),
            ),
            (_, Some(false)) => (
                format!("{from} cannot reach {to} at all: {there} answers no ping either"),
                format!("bring {to} back, or open the network between the two for UDP port {TUNNEL_PORT}"),
            ),
            (None, _) => {
                return self.untraced(leg).unwrap_or_else(|| {
                    Step::unknown(Layer::Route, format_args!("{to} could not watch the probe"))
                });
            }
            _ if tunnelled => (
                format!(
                    "the tunnel port is blocked: UDP {TUNNEL_PORT} from {from} never arrives at {to}, though ping does"
                ),
                format!(
                    "allow UDP port {TUNNEL_PORT} both ways between {here} and {there}, in the security group or firewall between them"
                ),
            ),
            _ if let Some(status) = by_bgp.filter(|_| leg.backend.own_pod().is_some()) => {
                let cause = format!("the network does not route the addresses of {to}'s pods to it");
                let down = status.bgp.iter().find_map(|session| sessions::down(to, session));
                let advice = match down {
                    Some(Trouble { cause: down, evidence, fix, .. }) => {
                        return Step::broken(Layer::Route, format_args!("{cause}: {down}"), fix)
                            .because(evidence);
                    }
                    None if status.bgp.is_empty() => format!("add a BGPPeer that selects {to}"),
                    None => {
                        "have the routers accept and install the nodes' routes, and check no source addresses"
                            .into()
                    }
                };
                (cause, advice)
            }
            _ if leg.backend.own_pod().is_some() => {
                let cause =
                    format!("the network between {from} and {to} drops packets that have pods' addresses");
                return Step::broken(
                    Layer::Route,
                    cause,
                    Fix::helm("use the tunnel, or switch the network's source check off", "routing=vxlan"),
                );
            }
            _ => (
                format!("the network between {from} and {to} drops {}", port_words(leg.backend.port)),
                format!(
                    "allow it between {here} and {there}, in the security group or firewall between them"
                ),
            ),
        };
        Step::broken(Layer::Route, cause, Fix::words(fix)).because(unready)
    }
}
