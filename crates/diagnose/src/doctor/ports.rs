//! Whether a Service's ports lead to where its pods listen.

use podwire_model::Protocol;
use podwire_model::cluster::ServicePort;
use podwire_model::facts::{Pod, Service, TargetPort};
use podwire_model::probe::Listener;
use serde_json::{Value, json};

use super::casebook::Casebook;
use super::services::about;
use super::{Fault, Finding, Layer, Patient};
use crate::words::some_of;
use crate::{Fix, near};

/// One port of one Service.
struct Aim<'a> {
    service: &'a Service,
    index: usize,
    port: &'a ServicePort,
    target: &'a TargetPort,
}

/// Says whether the pods' sockets were seen, and not only the ports that they declare.
pub fn check(patient: &Patient, book: &mut Casebook, service: &Service, pods: &[&Pod]) -> bool {
    // A headless Service translates nothing, so its ports are only what SRV records say.
    if service.cluster_ips.is_empty() {
        return false;
    }
    let ready = pods.iter().filter(|pod| pod.ready && !pod.terminating);
    let heard: Vec<(&Pod, &[Listener])> =
        ready.filter_map(|&pod| Some((pod, listeners(patient, book, pod)?))).collect();
    let aims = service.ports.iter().zip(&service.targets).enumerate().map(|(index, (port, target))| Aim {
        service,
        index,
        port,
        target,
    });
    let examine = |aim: Aim| match aim.undefined_name(pods) {
        Some(finding) => Some(finding),
        None if heard.is_empty() => aim.against_declared(pods),
        None => aim.against_sockets(&heard),
    };
    let findings: Vec<Finding> = aims.filter_map(examine).collect();
    // Charts often publish a port, as for metrics, that the application does not open.
    let all_fail = findings.len() == service.ports.len();
    for finding in findings {
        let finding = match finding.id {
            Fault::TargetPort if !all_fail && heard.is_empty() => continue,
            Fault::TargetPort | Fault::TargetPortName if !all_fail => finding.only_if(false),
            _ => finding,
        };
        book.add(about(patient, service, finding));
    }
    !heard.is_empty()
}

fn listeners<'a>(patient: &Patient<'a>, book: &mut Casebook, pod: &Pod) -> Option<&'a [Listener]> {
    let view = patient
        .observed
        .nodes
        .get(&pod.node)
        .filter(|view| view.inspection().is_some() && !pod.host_network)?;
    let why = match &view.listeners {
        Some(Ok(all)) => match pod.addresses.iter().find_map(|address| all.get(address)) {
            Some(listeners) => return Some(listeners),
            None => "the agent cannot look into them",
        },
        Some(Err(why)) => why,
        None => "that takes a ready podwire agent",
    };
    book.unchecked_on(&pod.node, &[Layer::Listener], "on which ports some pods listen", why);
    None
}

impl Aim<'_> {
    fn subject(&self) -> String {
        format!("port {} of Service {}", self.port.port, self.service.name)
    }

    fn set(&self, summary: String, field: &str, value: Value) -> Fix {
        let patch =
            json!([{"op": "add", "path": format!("/spec/ports/{}/{field}", self.index), "value": value}]);
        Fix::patch(summary, "service", &self.service.name, patch)
    }

    fn retarget(&self, to: impl std::fmt::Display, value: Value) -> Fix {
        self.set(format!("set its targetPort to {to}"), "targetPort", value)
    }

    fn wrong_protocol(&self, pod: &Pod, other: Protocol, verb: &str) -> Finding {
        let cause = format!("{} is {}, and its pods speak {other}", self.subject(), self.port.protocol);
        let fix = self.set(format!("set its protocol to {other}"), "protocol", json!(other.to_string()));
        Finding::error(Fault::WrongProtocol, cause, fix)
            .seen(format_args!("{} {verb} port {} over {other} only", pod.name, self.target))
    }

    /// Of `open`, the port that no other port of the Service leads to, the most alike first.
    fn likeliest(&self, pod: &Pod, open: impl Iterator<Item = u16>) -> Option<u16> {
        let all = self.service.ports.iter().zip(&self.service.targets);
        let taken: Vec<u16> = all
            .filter(|(port, _)| port.protocol == self.port.protocol)
            .filter_map(|(port, target)| target.resolve(port.protocol, pod))
            .collect();
        let named = |number: u16| {
            pod.container_ports
                .iter()
                .any(|port| port.port == number && !port.name.is_empty() && port.name == self.port.name)
        };
        open.filter(|number| !taken.contains(number)).min_by_key(|&number| (!named(number), number))
    }

    fn declared<'p>(&self, pod: &'p Pod) -> impl Iterator<Item = u16> + use<'p> {
        let protocol = self.port.protocol;
        pod.container_ports.iter().filter(move |port| port.protocol == protocol).map(|port| port.port)
    }

    fn undefined_name(&self, pods: &[&Pod]) -> Option<Finding> {
        let TargetPort::Named(name) = self.target else { return None };
        if pods.iter().any(|pod| self.target.resolve(self.port.protocol, pod).is_some()) {
            return None;
        }
        let pod = pods.first()?;
        if let Some(other) = pod.container_ports.iter().find(|port| port.name == *name) {
            return Some(self.wrong_protocol(pod, other.protocol, "declares"));
        }
        let names =
            || pod.container_ports.iter().map(|port| port.name.as_str()).filter(|name| !name.is_empty());
        let fix = match (near::closest(name, names()), self.likeliest(pod, self.declared(pod))) {
            (Some(meant), _) => self.retarget(meant, json!(meant)),
            (_, Some(number)) => self.retarget(number, json!(number)),
            _ => Fix::words(format_args!("declare a container port named {name} in {}", pod.workload)),
        };
        let has = if names().next().is_some() {
            format!("has ports named {}", some_of(names()))
        } else {
            "names no port".into()
        };
        let cause = format!("{} leads to a port named {name}, which none of its pods has", self.subject());
        Some(Finding::error(Fault::TargetPortName, cause, fix).seen(format_args!("{} {has}", pod.workload)))
    }

    /// A pod may listen on a port that it does not declare, so this can only warn.
    fn against_declared(&self, pods: &[&Pod]) -> Option<Finding> {
        let &TargetPort::Number(number) = self.target else { return None };
        if pods
            .iter()
            .any(|pod| pod.container_ports.is_empty() || self.declared(pod).any(|port| port == number))
        {
            return None;
        }
        let pod = pods.first()?;
        let sibling = |protocol| {
            self.service
                .ports
                .iter()
                .zip(&self.service.targets)
                .any(|(port, target)| port.protocol == protocol && target == self.target)
        };
        if let Some(other) = pod.container_ports.iter().find(|port| port.port == number) {
            return (!sibling(other.protocol))
                .then(|| self.wrong_protocol(pod, other.protocol, "declares").only_if(false));
        }
        let meant = self.likeliest(pod, self.declared(pod))?;
        let cause = format!("{} leads to port {number}, which none of its pods declares", self.subject());
        let finding = Finding::warning(Fault::TargetPort, cause, self.retarget(meant, json!(meant)));
        Some(finding.seen(format_args!("{} declares {}", pod.workload, some_of(self.declared(pod)))))
    }

    fn against_sockets(&self, heard: &[(&Pod, &[Listener])]) -> Option<Finding> {
        // SCTP's sockets are not listed.
        let protocol = Some(self.port.protocol).filter(|&protocol| protocol != Protocol::Sctp)?;
        let reachable =
            |pod: &Pod, listener: &Listener| pod.addresses.iter().any(|&address| listener.serves(address));
        let mut deaf = heard.iter().filter_map(|&(pod, listeners)| {
            let number = self.target.resolve(protocol, pod)?;
            let serves =
                |it: &Listener| (it.protocol, it.address.port()) == (protocol, number) && reachable(pod, it);
            (!listeners.iter().any(serves)).then_some((pod, listeners, number))
        });
        let (pod, listeners, number) = deaf.next()?;
        let count = 1 + deaf.count();
        let share =
            (count < heard.len()).then(|| format!("that is so in {count} of its {} ready pods", heard.len()));
        let on_port = || listeners.iter().filter(|it| it.address.port() == number);
        let open = || {
            listeners
                .iter()
                .filter(|it| it.protocol == protocol && reachable(pod, it))
                .map(|it| it.address.port())
        };
        let twin = |other| {
            self.service.ports.iter().any(|port| (port.protocol, port.port) == (other, self.port.port))
        };
        let finding = if let Some(local) =
            on_port().find(|it| it.protocol == protocol && it.address.ip().to_canonical().is_loopback())
        {
            let cause = format!(
                "{} leads to a listener on {} only, which nothing outside the pod reaches",
                self.subject(),
                local.address.ip()
            );
            let fix = Fix::words(format_args!(
                "have {} listen on 0.0.0.0:{number}, or on [::]:{number}",
                pod.workload
            ));
            Finding::error(Fault::LoopbackOnly, cause, fix)
                .seen(format_args!("{} listens on {local}", pod.name))
        } else if let Some(other) = on_port().find(|it| it.protocol != protocol && !twin(it.protocol)) {
            self.wrong_protocol(pod, other.protocol, "listens on")
        } else {
            let fix = match self.likeliest(pod, open()).filter(|_| share.is_none()) {
                Some(meant) => self.retarget(meant, json!(meant)),
                None => Fix::words(format_args!("have {} listen on {protocol} port {number}", pod.workload)),
            };
            let has = if listeners.is_empty() { "no port".into() } else { some_of(listeners) };
            let cause = format!("{} leads to port {number}, on which nothing listens", self.subject());
            Finding::error(Fault::TargetPort, cause, fix).seen(format_args!("{} listens on {has}", pod.name))
        };
        Some(finding.seen_all(share))
    }
}
