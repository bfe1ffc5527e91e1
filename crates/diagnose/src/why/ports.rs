//! Which port the client dials, and whether the Service has it.

use podwire_model::facts::{Pod, Service, TargetPort};
use podwire_model::{Name, Protocol};
use serde_json::json;

use super::question::{Port, Transport};
use super::report::port_words;
use super::{Layer, Step, Stop, Walk};
use crate::Fix;
use crate::words::some_of;

impl<'a> Walk<'a> {
    /// Settles the port that the client dials. `offered` are the target's, with their names.
    pub(super) fn choose_port(
        &mut self,
        of: &str,
        offered: impl IntoIterator<Item = (&'a Name, Protocol, u16)>,
    ) -> Result<(), Stop> {
        let (offered, protocol): (Vec<_>, _) = (offered.into_iter().collect(), self.question.protocol());
        let usual = self.question.transport == Transport::Usual;
        let list = || some_of(offered.iter().map(|&(name, protocol, port)| named_port(name, protocol, port)));
        self.port = match (&self.question.port, &offered[..]) {
            _ if self.question.transport == Transport::Icmp => None,
            (Some(Port::Number(number)), _) => Some((protocol, *number)),
            (None, &[(_, own, port)]) => Some((if usual { own } else { protocol }, port)),
            (Some(Port::Named(_)) | None, []) => {
                return Err(Stop::WrongCall(format!("give a port's number, as in {of}:80, or --icmp")));
            }
            (None, _) => return Err(Stop::WrongCall(format!("say which port of {of}: {}", list()))),
            (Some(Port::Named(wanted)), _) => match offered.iter().find(|(name, ..)| *name == wanted) {
                Some(&(_, own, port)) => Some((if usual { own } else { protocol }, port)),
                None => {
                    let near = offered.iter().find(|(name, ..)| crate::near::resembles(name, wanted));
                    let &(_, protocol, port) = near.unwrap_or(&offered[0]);
                    let layer = if of.starts_with("Service ") { Layer::Service } else { Layer::Listener };
                    let cause = format!("{of} has no port named {wanted}, only {}", list());
                    return Err(Step::broken(layer, cause, self.question.redial_port(protocol, port)).into());
                }
            },
        };
        Ok(())
    }

    pub(super) fn choose_service_port(&mut self, service: &'a Service) -> Result<(), Stop> {
        let offered = service.ports.iter().map(|port| (&port.name, port.protocol, port.port));
        self.choose_port(&format!("Service {}", service.name), offered)
    }

    pub(super) fn choose_pod_port(&mut self, pod: &'a Pod) -> Result<(), Stop> {
        self.choose_port(
            &pod.name.to_string(),
            pod.container_ports.iter().map(|it| (&it.name, it.protocol, it.port)),
        )
    }

    pub(super) fn port_index(&self, service: &Service, is_node_port: bool) -> Result<usize, Stop> {
        let (name, ports) = (&service.name, &service.ports);
        let number =
            |index: usize| if is_node_port { ports[index].node_port } else { Some(ports[index].port) };
        if let Some(index) = (0..ports.len())
            .find(|&it| number(it).map(|port| (ports[it].protocol, port)) == self.port && self.port.is_some())
        {
            return Ok(index);
        }
        let offered = some_of(ports.iter().map(|it| named_port(&it.name, it.protocol, it.port)));
        let redial = |index: usize| {
            ports.get(index).map_or(Fix::words("give the Service a port"), |it| {
                self.question.redial_port(it.protocol, it.port)
            })
        };
        let Some((protocol, port)) = self.port else {
            let cause = format!(
                "Service {name} answers no ping: only its ports are translated, and no host has its address"
            );
            return Err(self
                .service_fault(service, cause, redial(0))
                .because([format!("its ports are {offered}")])
                .into());
        };
        let cause = format!("Service {name} has no port {}, only {offered}", port_words(self.port));
        let pods = self.cluster.selected_by(service);
        let leads_to = |index: usize, protocol| {
            let target = service.targets.get(index)?;
            pods.iter()
                .find_map(|pod| target.resolve(protocol, pod))
                .or(if let TargetPort::Number(it) = target { Some(*it) } else { None })
        };
        let step = if let Some(index) = ports.iter().position(|it| it.port == port) {
            let declared = |protocol| {
                pods.iter()
                    .flat_map(|pod| &pod.container_ports)
                    .any(|it| it.protocol == protocol && Some(it.port) == leads_to(index, protocol))
            };
            let patch =
                json!([{"op": "add", "path": format!("/spec/ports/{index}/protocol"), "value": protocol}]);
            match declared(protocol) && !declared(ports[index].protocol) {
                true => self
                    .service_fault(
                        service,
                        cause,
                        Fix::patch(format_args!("make the port {protocol}"), "service", name, patch),
                    )
                    .because([format!("the protocol differs; its pods declare {protocol}")]),
                false => self.service_fault(service, cause, redial(index)).because(["the protocol differs"]),
            }
        } else if let Some(index) =
            (0..ports.len()).find(|&it| leads_to(it, ports[it].protocol) == Some(port))
        {
            self.service_fault(service, cause, redial(index))
                .because([format!("{port} is its targetPort, which only the pods themselves have")])
        } else {
            let nearest = (0..ports.len())
                .min_by_key(|&it| (ports[it].protocol != protocol, ports[it].port.abs_diff(port)));
            self.service_fault(service, cause, redial(nearest.unwrap_or_default()))
        };
        Err(step.into())
    }
}

/// "80/TCP (http)".
pub(super) fn named_port(name: &str, protocol: Protocol, port: u16) -> String {
    if name.is_empty() { format!("{port}/{protocol}") } else { format!("{port}/{protocol} ({name})") }
}
