//! Whether anything listens at the far end, and where it listens instead.

use podwire_model::facts::{Pod, Service};
use podwire_model::probe::{Check, Finding, Listener, Place};
use podwire_model::{Kind, Name, Protocol};
use serde_json::json;

use super::ports::named_port;
use super::witness::ask;
use super::{Backend, Door, Layer, Leg, Step, Walk, ends};
use crate::Fix;
use crate::words::some_of;

impl<'a> Walk<'a> {
    pub(super) fn listeners_in(&self, node: &Name, place: Place) -> Result<&'a [Listener], String> {
        ask!(self.witness, node, Check::Listeners(place), Finding::Listeners(all) => &all[..])
    }

    /// Whether a program on the node is known to have the port.
    pub(super) fn listens(&self, node: &Name, protocol: Protocol, port: u16) -> bool {
        let has_port = |it: &Listener| it.protocol == protocol && it.address.port() == port;
        self.listeners_in(node, Place::Node).is_ok_and(|all| all.iter().any(has_port))
    }

    /// Gives for each leg the port that a wrong `targetPort` should have been.
    pub(super) fn check_listeners(&self, door: Option<&Door>, legs: &mut [Leg]) -> Vec<Option<u16>> {
        let sockets = |leg: &Leg| match (&leg.backend.node, leg.backend.port) {
            (_, Some((Protocol::Sctp, _))) => Err("podwire reads no SCTP sockets".into()),
            (None, _) => Err("the host is outside the cluster".into()),
            (Some(node), _) if leg.examined => self.listeners_in(node, leg.backend.place()),
            _ => Err(self.witness.absence().unwrap_or("only some backends are examined").to_owned()),
        };
        let seen: Vec<_> = legs.iter().map(sockets).collect();
        // If one backend has the port, the Service is right and the others are wrong.
        let serves = |(leg, seen): (&Leg, &Result<&[Listener], _>)| match (seen, leg.backend.port) {
            (Ok(all), _) => serving(all, &leg.backend).is_some(),
            (Err(_), port) => leg
                .backend
                .pod
                .is_some_and(|pod| pod.container_ports.iter().any(|it| Some((it.protocol, it.port)) == port)),
        };
        let any_serves = legs.iter().zip(&seen).any(serves);
        let any_listens = legs.iter().zip(&seen).any(|pair| pair.1.is_ok() && serves(pair));
        let check = |(leg, seen): (&mut Leg, Result<&[Listener], String>)| {
            // What its siblings do counts for more than what it declares.
            if let Some(why) = seen.as_ref().err().filter(|_| any_listens) {
                leg.steps
                    .push(Step::unchecked(Layer::Listener, format_args!("the sockets were not read: {why}")));
                return None;
            }
            let (step, meant) = self.listener(door, &leg.backend, seen, any_serves)?;
            leg.steps.push(step);
            meant.filter(|_| door.is_some())
        };
        legs.iter_mut().zip(seen).map(check).collect()
    }

    fn listener(
        &self,
        door: Option<&Door>,
        backend: &Backend,
        seen: Result<&[Listener], String>,
        any_serves: bool,
    ) -> Option<(Step, Option<u16>)> {
        let (protocol, port) = backend.port?;
        let who = backend
            .pod
            .map(|pod| self.who(pod))
            .or(backend.node.as_ref().map(Name::to_string))
            .unwrap_or_else(|| backend.label());
        let declared = backend.pod.map_or(&[][..], |pod| &pod.container_ports);
        let declares = |protocol, port| declared.iter().any(|it| (it.protocol, it.port) == (protocol, port));
        let (cause, others, evidence): (_, Vec<_>, _) = match &seen {
            Err(why) if declared.is_empty() || declares(protocol, port) => {
                let has = if declared.is_empty() {
                    String::new()
                } else {
                    format!("{who} declares {port}/{protocol}; ")
                };
                return Some((
                    Step::unchecked(Layer::Listener, format_args!("{has}the sockets were not read: {why}")),
                    None,
                ));
            }
            Err(_) => (
                format!(
                    "{who} declares no port {port}/{protocol}, only {}",
                    some_of(declared.iter().map(|it| named_port(&it.name, it.protocol, it.port)))
                ),
                declared.iter().map(|it| (it.protocol, it.port)).collect(),
                Some(
                    "its sockets were not read, and a program may listen on a port that it does not declare"
                        .into(),
                ),
            ),
            Ok(all) => {
                if let Some(found) = serving(all, backend) {
                    return Some((Step::ok(Layer::Listener, format_args!("{who} listens on {found}")), None));
                }
                if let Some(astray) =
                    all.iter().find(|it| it.protocol == protocol && it.address.port() == port)
                {
                    let everywhere = if backend.address.is_ipv4() { "0.0.0.0" } else { "[::]" };
                    let fix = Fix::words(format_args!("have the program listen on {everywhere}:{port}"));
                    let step = Step::broken(
                        Layer::Listener,
                        format_args!("{who} listens on {} only", astray.address),
                        fix,
                    );
                    return Some((
                        step.because([format!(
                            "the packet arrives for {}",
                            if backend.pod.is_some() { "the pod's own address" } else { "the node's" }
                        )]),
                        None,
                    ));
                }
                // A node's many sockets are not the pod's.
                let open = all
                    .iter()
                    .filter(|it| it.serves(backend.address))
                    .map(|it| (it.protocol, it.address.port()));
                let mut open: Vec<_> = open
                    .filter(|&(protocol, port)| backend.own_pod().is_some() || declares(protocol, port))
                    .collect();
                open.dedup();
                let instead = match &open[..] {
                    [] => String::new(),
                    open => format!(
                        "; it listens on {}",
                        some_of(open.iter().map(|(protocol, port)| format!("{port}/{protocol}")))
                    ),
                };
                let evidence =
                    declares(protocol, port).then(|| "it declares that port, which opens nothing".to_owned());
                (format!("nothing in {who} listens on {port}/{protocol}{instead}"), open, evidence)
            }
        };
        let service_port = door.map(|door| door.service.ports[door.index].port);
        // A port that the pod declares beside this one has another purpose.
        let candidates = others
            .iter()
            .filter(|&&(other, number)| !(any_serves || declares(protocol, port) && declares(other, number)));
        let meant = (candidates.filter(|&&(other, number)| other == protocol || number == port)).min_by_key(
            |&&(other, number)| {
                (!declares(other, number), Some(number) != service_port, number.abs_diff(port))
            },
        );
        let (fix, meant) = match (meant, door.zip(backend.pod)) {
            (Some(&(other, number)), Some((door, pod)))
                if other == protocol && !door.service.selector.is_empty() =>
            {
                (retarget(door.service, door.index, pod, number), Some(number))
            }
            (Some(&(other, _)), Some(_)) if other != protocol => {
                (Fix::words(format_args!("make the Service's port {other}, and dial it over {other}")), None)
            }
            (Some(&(other, number)), None) if self.turn.is_none() => {
                (self.question.redial_port(other, number), None)
            }
            _ => match backend.pod {
                Some(pod) => (
                    Fix::logs(
                        format_args!("have its program listen on {port}; its log may say why it does not"),
                        &pod.name,
                    ),
                    None,
                ),
                None => (
                    Fix::words(format_args!("start a program that listens on {port}/{protocol} there")),
                    None,
                ),
            },
        };
        let origin = match door.filter(|_| meant.is_some()) {
            Some(door) => self.cluster.origin(Kind::Service, &door.service.name),
            None => backend.pod.and_then(|pod| ends::origin(self.cluster, pod)),
        };
        let cause = if meant.is_some() { format!("the targetPort is wrong: {cause}") } else { cause };
        Some((Step::broken(Layer::Listener, cause, fix).because(evidence).at(origin), meant))
    }
}

fn serving<'l>(all: &'l [Listener], backend: &Backend) -> Option<&'l Listener> {
    all.iter().find(|it| Some((it.protocol, it.address.port())) == backend.port && it.serves(backend.address))
}

/// By name where the pod gives the port one, which survives the next change of its number.
pub(super) fn retarget(service: &Service, index: usize, pod: &Pod, port: u16) -> Fix {
    let named = pod.ports.iter().find(|it| it.port == port && it.protocol == service.ports[index].protocol);
    let value = named.map_or(json!(port), |it| json!(it.name));
    let patch = json!([{"op": "add", "path": format!("/spec/ports/{index}/targetPort"), "value": value}]);
    Fix::patch(format_args!("aim the Service at port {port}"), "service", &service.name, patch)
}
