//! The two ends of the connection: which objects they are, whether their pods run, and who sees whom as what.

use std::net::IpAddr;

use podwire_model::addr::gateway;
use podwire_model::facts::{self, Phase, Pod};
use podwire_model::probe::Place;
use podwire_model::{Family, Kind, Name, ObjectName};

use super::objects::{Object, find, node_at};
use super::question::{End, OUTSIDE, Reference};
use super::{Backend, Door, Layer, Leg, MOST_EXAMINED, Step, Turn, Walk};
use crate::words::some_of;
use crate::{Cluster, Fix};

#[derive(Clone)]
pub(super) struct Source<'a> {
    pub label: String,
    pub pod: Option<&'a Pod>,
    /// Absent outside the cluster.
    pub node: Option<Name>,
    pub addresses: Vec<IpAddr>,
    /// All the pods that FROM names.
    pub among: Vec<&'a Pod>,
    /// A workload that has no pod.
    idle: Option<&'a Pod>,
}

impl<'a> Source<'a> {
    pub fn find(cluster: &'a Cluster, from: &End, namespace: &Name) -> Result<Source<'a>, String> {
        let outside = |label: String, addresses| Source {
            label,
            pod: None,
            node: None,
            addresses,
            among: Vec::new(),
            idle: None,
        };
        let object = match from {
            End::Address(address) => match (cluster.pods_at(*address).next(), node_at(cluster, *address)) {
                (Some(pod), _) if pod.invented => {
                    return Err(format!("manifests do not say whose address {address} is; name the pod"));
                }
                (Some(pod), _) => Object::Pods(vec![pod]),
                (_, Some(node)) => Object::Node(node),
                _ => return Ok(outside(address.to_string(), vec![*address])),
            },
            End::Word(name) => {
                let reference = Reference { name: name.into(), ..Reference::default() };
                match find(cluster, &reference, namespace, false) {
                    Err(_) if name == OUTSIDE => return Ok(outside(name.clone(), Vec::new())),
                    found => found?,
                }
            }
            End::Object(reference) => find(cluster, reference, namespace, false)?,
        };
        Ok(match object {
            Object::Pods(pods) => Source::fittest(pods),
            Object::Idle(template) => {
                Source { idle: Some(template), ..outside(workload(template), Vec::new()) }
            }
            Object::Node(node) => Source {
                node: Some(node.name.clone()),
                ..outside(format!("node/{}", node.name), node.addresses.clone())
            },
            Object::Service(service) => {
                return Err(format!(
                    "Service {} opens no connections; give one of its pods as FROM",
                    service.name
                ));
            }
        })
    }

    /// `among` is not empty.
    pub fn fittest(among: Vec<&'a Pod>) -> Source<'a> {
        let fitness = |pod: &&Pod| (pod.addresses.is_empty(), pod.terminating, !pod.ready);
        let pod = among.iter().copied().min_by_key(fitness).unwrap_or(among[0]);
        let (label, node, addresses) = (pod.name.to_string(), Some(pod.node.clone()), pod.addresses.clone());
        Source { label, pod: Some(pod), node, addresses, among, idle: None }
    }

    pub fn is_outside(&self) -> bool {
        self.node.is_none() && self.idle.is_none()
    }

    /// The pod, if it has a network of its own and so is subject to policy.
    pub fn own_pod(&self) -> Option<&'a Pod> {
        self.pod.filter(|pod| !pod.host_network)
    }

    pub fn place(&self) -> Place {
        self.own_pod().and(self.addresses.first()).map_or(Place::Node, |&address| Place::Pod(address))
    }

    /// The first of `addresses` that it can send to.
    pub fn choose(&self, addresses: &[IpAddr]) -> Option<IpAddr> {
        let usable = |address: &IpAddr| {
            self.addresses.is_empty() || Family::of(*address).first(&self.addresses).is_some()
        };
        addresses.iter().copied().find(usable)
    }

    pub fn address_towards(&self, server: IpAddr) -> IpAddr {
        Family::of(server).first(&self.addresses).unwrap_or(Family::of(server).unspecified())
    }

    pub fn step(&self, cluster: &Cluster) -> Step {
        let (label, addresses) = (&self.label, some_of(&self.addresses));
        let Some(pod) = self.pod else {
            let in_range = || self.addresses.iter().find_map(|&address| cluster.pod_range_of(address));
            let knows_pods =
                cluster.source != facts::Source::Manifests && cluster.gap(Kind::Pod, "").is_none();
            return match (self.idle, &self.node) {
                (Some(template), _) => idle(Layer::Pod, template),
                (_, Some(node)) => {
                    Step::ok(Layer::Pod, format_args!("the client is the node {node}, {addresses}"))
                }
                _ if self.addresses.is_empty() => Step::ok(Layer::Pod, "the client is outside the cluster"),
                _ if knows_pods && let Some((_, node)) = in_range() => Step::broken(
                    Layer::Pod,
                    format_args!("no pod has the address {label}, of {}'s range", node.name),
                    Fix::words("name the client's workload, which outlasts its pods and their addresses"),
                ),
                _ => Step::ok(
                    Layer::Pod,
                    format_args!("{label} is no pod's or node's, so the client is outside"),
                ),
            };
        };
        let place = match (pod.invented, pod.host_network) {
            (true, true) => "would run on the host's network".into(),
            (true, false) => "is in the manifests".into(),
            (false, true) => format!("is on the host's network of {}, {addresses}", pod.node),
            (false, false) => format!("is on {} with the address {addresses}", pod.node),
        };
        let others = (self.among.len() > 1)
            .then(|| format!("of the {} pods of {}, only this one is tried", self.among.len(), pod.workload));
        match trouble(cluster, pod) {
            Some(step) if pod.addresses.is_empty() => step,
            // An init container may be waiting for this very connection.
            Some(step) => Step::warning(Layer::Pod, format_args!("{label} {place}")).because([step.text]),
            None => Step::ok(Layer::Pod, format_args!("{label} {place}")).because(others),
        }
    }
}

/// As FROM and TO take it: `shop/deployment/web`, or for a pod that has no controller, `shop/web`.
fn workload(pod: &Pod) -> String {
    if pod.workload.kind == "Pod" {
        pod.name.to_string()
    } else {
        format!("{}/{}", pod.name.namespace, pod.workload)
    }
}

pub(super) fn idle(layer: Layer, template: &Pod) -> Step {
    let kind = template.owner.kind.to_ascii_lowercase();
    let fix = match kind.as_str() {
        "daemonset" | "job" | "cronjob" => {
            Fix::kubectl("find out why it starts none", "describe", &kind, &template.name, &[])
        }
        _ => Fix::kubectl("scale it up", "scale", &kind, &template.name, &["--replicas=1"]),
    };
    Step::broken(layer, format_args!("{} has no pod", workload(template)), fix)
}

/// Why nothing runs in it.
pub(super) fn trouble(cluster: &Cluster, pod: &Pod) -> Option<Step> {
    let name = &pod.name;
    let describe = |summary| Fix::kubectl(summary, "describe", "pod", name, &[]);
    let reason = pod.waiting.as_ref().map(|waiting| &waiting.reason);
    let (cause, fix) = match reason {
        _ if pod.is_finished() => (
            format!("{name} is not running: its phase is {:?}", pod.phase),
            Fix::logs("ask about a pod that runs, or see why this one ended", name),
        ),
        _ if pod.node.is_empty() => {
            (format!("{name} is Pending: it has no node yet"), describe("see what the scheduler lacks"))
        }
        _ if pod.addresses.is_empty() => (
            format!(
                "{name} has no address{}",
                reason.map(|it| format!(": it is in {it}")).unwrap_or_default()
            ),
            Fix::command(
                format_args!("check that {} can set up a pod's network", pod.node),
                ["podwire", "doctor"],
            ),
        ),
        Some(reason) => (
            format!("{name} is not running: a container is in {reason}"),
            describe("get its containers running"),
        ),
        None if pod.phase == Phase::Pending => {
            (format!("{name} is still Pending"), describe("get its containers running"))
        }
        None => return None,
    };
    let remarks = pod.sandbox_failure.iter().chain(&pod.waiting).map(|remark| &remark.message);
    let said = remarks.chain(pod.unmet.iter().filter(|it| it.kind == "PodScheduled").map(|it| &it.message));
    let unready =
        cluster.node(&pod.node).filter(|node| !node.ready).map(|node| format!("{} is not Ready", node.name));
    let step = Step::broken(Layer::Pod, cause, fix).because(said.filter(|message| !message.is_empty()));
    Some(step.because(unready).at(origin(cluster, pod)))
}

pub(super) fn origin<'a>(cluster: &'a Cluster, pod: &Pod) -> Option<&'a str> {
    let workload = ObjectName::new(pod.name.namespace.clone(), pod.workload.name.clone());
    cluster.origin(&pod.workload.kind, &workload).or_else(|| cluster.origin(Kind::Pod, &pod.name))
}

impl Backend<'_> {
    pub fn label(&self) -> String {
        self.pod.map_or_else(|| self.address.to_string(), |pod| pod.name.name.to_string())
    }

    /// The pod, if it has a network of its own and so is subject to policy.
    pub fn own_pod(&self) -> Option<&Pod> {
        self.pod.filter(|pod| !pod.host_network)
    }

    pub fn place(&self) -> Place {
        self.own_pod()
            .and_then(|pod| pod.addresses.first())
            .map_or(Place::Node, |&address| Place::Pod(address))
    }
}

impl<'a> Walk<'a> {
    pub(super) fn leg(&self, turn: Option<&Turn>, backend: Backend<'a>, rank: usize) -> Leg<'a> {
        let entry = turn.map(|turn| turn.node.clone()).or(self.source.node.clone());
        let family = Family::of(backend.address);
        // Towards pods a node speaks from its gateway address, and towards all else from its own.
        let as_node = |name: &Name| {
            let node = self.cluster.node(name)?;
            let gateways: Vec<_> = self.cluster.pod_ranges(node).iter().copied().map(gateway).collect();
            family.first(&gateways).filter(|_| backend.own_pod().is_some()).or(family.first(&node.addresses))
        };
        let own = self.source.address_towards(backend.address);
        let at_home = entry == self.source.node;
        let (client, prober) = match &entry {
            _ if backend.address.is_loopback() => (backend.address, Some(self.source.place())),
            None => (own, None),
            Some(node)
                if turn.is_some_and(|turn| turn.masquerades)
                    || at_home && self.source.own_pod().is_none() =>
            {
                (as_node(node).unwrap_or(own), Some(Place::Node))
            }
            Some(_) if at_home => (own, Some(self.source.place())),
            // A pod leaves for another node's port under its own node's address.
            Some(_) => {
                let home = self.source.node.as_ref().and_then(|node| self.cluster.node(node));
                (home.and_then(|node| family.first(&node.addresses)).unwrap_or(own), None)
            }
        };
        let examined = rank < MOST_EXAMINED && !backend.address.is_unspecified();
        Leg {
            backend,
            entry,
            client,
            prober,
            examined,
            steps: Vec::new(),
            response: None,
            guarded: false,
            confirmed: false,
            surprised: false,
        }
    }

    pub(super) fn check_backend(&self, leg: &mut Leg, door: Option<&Door>) {
        leg.steps.extend(door.and_then(|door| self.stale_endpoint(door.service, &leg.backend)));
        let is_source = leg.backend.pod.zip(self.source.pod).is_some_and(|(a, b)| a.name == b.name);
        leg.steps.extend(leg.backend.pod.filter(|_| !is_source).and_then(|pod| trouble(self.cluster, pod)));
    }

    /// What a person edits to change the pod, with its namespace if that is not the client's.
    pub(super) fn who(&self, pod: &Pod) -> String {
        if pod.name.namespace == self.home() { pod.workload.to_string() } else { workload(pod) }
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.cluster.source, facts::Source::Cluster(_) | facts::Source::Lab(_))
    }
}
