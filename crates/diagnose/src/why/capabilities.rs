//! A host port that leads the connection to a pod, and the bandwidth limits at either end.

use std::net::{IpAddr, SocketAddr};

use podwire_model::facts::Pod;
use podwire_model::host::Attachment;
use podwire_model::probe::{Check, Finding, Place, Response};
use podwire_model::tables::FrontendKey;
use podwire_model::{Family, Name};

use super::probe::is_udp;
use super::witness::ask;
use super::{Backend, Layer, Leg, Step, Stop, Turn, Walk, ends};
use crate::Fix;
use crate::capabilities::{attachment_of, lacking_limit};

type Served<'a> = (&'a [Attachment], &'a [(FrontendKey, SocketAddr)]);

impl<'a> Walk<'a> {
    fn served_on(&self, node: &Name) -> Result<Served<'a>, String> {
        let status = self.status_of(node)?;
        if status.host_ports + status.limited_pods == 0 {
            return Ok((&[], &[]));
        }
        ask!(self.witness, node, Check::Capabilities, Finding::Capabilities { pods, host_ports } => (&pods[..], &host_ports[..]))
    }

    /// The pod behind the dialled port of a node, if there is one. `address` is the node's.
    pub(super) fn host_port(&mut self, node: &Name, address: IpAddr) -> Result<Option<Backend<'a>>, Stop> {
        let Some((protocol, port)) = self.port else { return Ok(None) };
        let keys = [address, Family::of(address).unspecified()].map(|address| FrontendKey {
            address,
            protocol,
            port,
        });
        let served = self.served_on(node).map(|(_, targets)| {
            keys.iter().find_map(|key| targets.iter().find(|(other, _)| other == key)).map(|&(_, to)| to)
        });
        let target = match served {
            Ok(Some(target)) => target,
            _ => match self.asked_for(node, keys[0])? {
                Some(target) => target,
                None => return Ok(None),
            },
        };
        let backend = self.backend_at(target.ip(), Some((protocol, target.port())));
        let (what, pod) = (format!("hostPort {port}/{protocol}"), backend.pod);
        let whose = pod.map_or(target.ip().to_string(), |pod| pod.name.to_string());
        let leads = format!("{what} on {node} leads to port {} of {whose}", target.port());
        self.steps.push(Step::ok(Layer::Service, leads));
        let at = SocketAddr::new(address, port);
        self.steps.push(match served {
            Ok(Some(_)) => Step::ok(Layer::Dataplane, format_args!("{node} translates {at} to {target}")),
            Ok(None) => self.left_to_another_plugin(node, address, &what, pod),
            Err(why) => {
                Step::unchecked(Layer::Dataplane, format_args!("the rule for {what} was not read: {why}"))
            }
        });
        // A pod could not answer its own address, nor the node's loopback.
        let masquerades = address.is_loopback() || self.source.addresses.contains(&target.ip());
        self.turn = Some(Turn { node: node.clone(), address, masquerades, what });
        self.dialled = Some(address);
        Ok(Some(backend))
    }

    /// Where the port should lead, by the pods' own manifests.
    fn asked_for(&self, node: &Name, key: FrontendKey) -> Result<Option<SocketAddr>, Stop> {
        let FrontendKey { address, protocol, port } = key;
        let pods = self.cluster.pods.iter().filter(|it| !it.host_network && !it.is_finished());
        let asking = pods.filter_map(|pod| {
            let mut ports = pod.container_ports.iter();
            Some((pod, ports.find(|it| (it.protocol, it.host_port) == (protocol, Some(port)))?.port))
        });
        let (asking, elsewhere): (Vec<_>, Vec<_>) = asking.partition(|(pod, _)| pod.node == *node);
        let bound = |pod: &'a Pod| {
            pod.host_ips.iter().filter(move |it| (it.0, it.1) == (protocol, port)).map(|it| it.2)
        };
        let fits = |pod| {
            bound(pod).next().is_none()
                || bound(pod).any(|it| it == address || it == key.family().unspecified())
        };
        let best = asking.into_iter().max_by_key(|&(pod, _)| (fits(pod), !pod.terminating, pod.created));
        let Some((pod, own_port)) = best else {
            let astray = elsewhere.iter().find_map(|(pod, _)| self.on_another_node(node, key, pod));
            return astray.map_or(Ok(None), |step| Err(step.into()));
        };
        let (cause, fix) =
            match (key.family().first(&pod.addresses), bound(pod).next().filter(|_| !fits(pod))) {
                (Some(own), None) => return Ok(Some(SocketAddr::new(own, own_port))),
                _ if self.listens(node, protocol, port) => return Ok(None),
                (_, Some(only)) => {
                    let fix = match only.is_unspecified() || only.is_loopback() {
                        true => Fix::words("take the hostIP out of the pod's manifest"),
                        false => self.question.redial(&only.to_string(), protocol, port),
                    };
                    (format!("{} has hostPort {port}/{protocol} only on the hostIP {only}", pod.name), fix)
                }
                (None, None) => {
                    ends::trouble(self.cluster, pod).map_or(Ok(()), Err)?;
                    let cause = format!(
                        "{} has hostPort {port}/{protocol}, but no {} address",
                        pod.name,
                        key.family()
                    );
                    (cause, Fix::words("dial the node's address of the pod's family"))
                }
            };
        Err(Step::broken(Layer::Service, cause, fix).at(ends::origin(self.cluster, pod)).into())
    }

    /// Unlike a NodePort, a host port is open on its pod's node alone.
    fn on_another_node(&self, node: &Name, key: FrontendKey, pod: &Pod) -> Option<Step> {
        let FrontendKey { protocol, port, .. } = key;
        let there = key.family().first(&self.cluster.node(&pod.node)?.addresses)?;
        let is_closed = self.listeners_in(node, Place::Node).is_ok() && !self.listens(node, protocol, port);
        let cause =
            format!("no pod on {node} has hostPort {port}/{protocol}; {} has it on {}", pod.name, pod.node);
        is_closed.then(|| {
            Step::broken(Layer::Service, cause, self.question.redial(&there.to_string(), protocol, port))
        })
    }

    /// Only a packet shows whether one serves it. The node's own meets no policy.
    fn left_to_another_plugin(&self, node: &Name, address: IpAddr, what: &str, pod: Option<&Pod>) -> Step {
        let not_ours = format!("podwire does not serve {what}");
        match self.send(node, self.first_probe(Place::Node, address, self.port)) {
            Ok(Response::Answered(_)) => {
                Step::ok(Layer::Dataplane, format_args!("{not_ours}, but something on {node} does"))
            }
            Ok(Response::Silence) if is_udp(self.port) => {
                Step::unknown(Layer::Dataplane, format_args!("{not_ours}; another plugin may"))
            }
            Err(why) => {
                Step::unknown(Layer::Dataplane, format_args!("{not_ours}; another plugin may")).because([why])
            }
            Ok(_) => {
                let cause = format!("nothing on {node} serves {what}: the pod was started without it");
                Step::broken(Layer::Dataplane, cause, pod.map(Fix::recreate).unwrap_or_default()).because([
                    "a host port is set up as its pod starts, and not by a later upgrade of podwire",
                ])
            }
        }
    }

    pub(super) fn check_limits(&mut self, legs: &mut [Leg<'a>]) {
        self.steps.extend(self.source.own_pod().and_then(|pod| self.limit(pod)));
        for leg in legs.iter_mut().filter(|leg| leg.examined) {
            let is_other = |pod: &&Pod| self.source.pod.is_none_or(|source| source.name != pod.name);
            leg.steps.extend(leg.backend.own_pod().filter(is_other).and_then(|pod| self.limit(pod)));
        }
    }

    fn limit(&self, pod: &Pod) -> Option<Step> {
        let (who, served) = (self.who(pod), self.served_on(&pod.node));
        let wired = served.as_ref().ok().and_then(|(pods, _)| attachment_of(pod, pods));
        Some(match (lacking_limit(pod, wired), served) {
            (Some(asked), Err(why)) => Step::unchecked(
                Layer::Route,
                format_args!("{who} asks for {asked}; its limit was not read: {why}"),
            ),
            (Some(asked), Ok(_)) if self.is_old_pod(pod) => {
                Step::unchecked(Layer::Route, format_args!("{who} asks for {asked} of the earlier network"))
            }
            (Some(asked), Ok(_)) => Step::warning(
                Layer::Route,
                format_args!("{who} asks for {asked}, and was started without it"),
            )
            .with_fix(Fix::recreate(pod)),
            (None, _) => {
                let limits = wired.map(|wired| wired.bandwidth).filter(|limits| !limits.is_unlimited())?;
                Step::ok(Layer::Route, format_args!("the bandwidth of {who} is limited: {limits}"))
            }
        })
    }
}
