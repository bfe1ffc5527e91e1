//! Which Gateways are podwire's, which of their listeners can be served, and on which ports.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;
use std::sync::Arc;

use podwire_model::http::gateway::{CONTROLLER, Fault, Gateway, Listener, MAX_PORTS};
use podwire_model::http::{self, Certificate, Door, HostPattern, Hosts};
use podwire_model::{Kind, ObjectName, ObjectRef};

use super::super::{NoCertificate, Shared};
use super::Gateways;
use super::services::Ports;

#[derive(Debug)]
pub struct Served {
    pub refused: Option<Fault>,
    pub listeners: Vec<Judged>,
    /// Those with an accepted listener, and whether they speak TLS.
    pub ports: BTreeMap<u16, bool>,
    /// It is within the limit of Gateways that get a Service.
    pub has_room: bool,
    /// Those that its Service has.
    pub local_ports: Ports,
}

#[derive(Debug)]
pub struct Judged {
    pub spec: Listener,
    pub conflict: Option<Fault>,
    /// Why it is not accepted, which may be that conflict.
    pub refused: Option<Fault>,
    pub certificate: Result<Option<Arc<Certificate>>, Fault>,
}

impl Judged {
    pub fn serves(&self) -> bool {
        self.refused.is_none() && self.certificate.is_ok()
    }
}

impl Served {
    /// Each host of each port. Also a listener that is not served holds on to its host, so that its
    /// requests do not reach the routes of a wider one.
    pub fn hosts(&self) -> impl Iterator<Item = (u16, &HostPattern)> {
        let specs = self.listeners.iter().map(|it| &it.spec);
        specs.filter(|it| it.tls.is_some() && self.ports.contains_key(&it.port)).map(|it| (it.port, &it.host))
    }

    /// All that routes depend on.
    fn outline(&self) -> Vec<(&Listener, bool)> {
        self.listeners.iter().map(|it| (&it.spec, it.serves())).collect()
    }
}

impl Gateways {
    /// Gives the Gateways that are podwire's, or were.
    pub(super) fn judge_gateways(&mut self, shared: &mut Shared) -> BTreeSet<ObjectName> {
        let ours = self.gateways.values().filter_map(|it| Some((it.name.clone(), self.judge(it, shared)?)));
        let mut served = BTreeMap::from_iter(ours);
        let needs_room = |name, it: &Served| !it.ports.is_empty() || self.entrance(name).is_some();
        let with_room =
            self.with_room(served.iter().filter(|(name, it)| needs_room(name, it)).map(|it| it.0));
        let mut local_ports = self.services.ports();
        for (name, it) in &mut served {
            it.has_room = with_room.contains(name);
            it.local_ports = local_ports.remove(name).unwrap_or_default();
        }

        let before = replace(&mut self.served, served);
        let names = BTreeSet::from_iter(before.keys().chain(self.served.keys()).cloned());
        for name in &names {
            let (old, new) = (before.get(name), self.served.get(name));
            if old.map(|it| (it.outline(), &it.ports)) != new.map(|it| (it.outline(), &it.ports)) {
                self.stale.parents.insert(name.clone());
                for (served, held) in [(old, false), (new, true)] {
                    for (port, host) in served.into_iter().flat_map(Served::hosts) {
                        self.sites.hold((Door::Gateway(name.clone(), port), host.clone()), held);
                    }
                }
            }
        }
        let doors = Doors::of(&self.served);
        if doors != Doors::of(&before) {
            let tables = shared.tables_mut();
            tables.listeners.retain(|_, listener| listener.door == Door::Ingress);
            tables.listeners.extend(doors.listeners);
            tables.certificates.retain(|door, _| *door == Door::Ingress);
            tables.certificates.extend(doors.certificates);
        }
        names
    }

    /// Nothing for another controller's. The own class counts while it is absent, since it is about to be made.
    fn judge(&self, gateway: &Gateway, shared: &mut Shared) -> Option<Served> {
        let class = self.classes.get(&gateway.class);
        if !class.map_or(gateway.class == self.own_class, |class| class.controller == CONTROLLER) {
            return None;
        }
        let of_class = class.and_then(|class| class.refused.clone());
        let of_class = of_class.map(|it| Fault { cause: format!("in its GatewayClass, {}", it.cause), ..it });
        let refused = of_class.or_else(|| gateway.refused.clone());

        let (mut ports, mut listeners) = (BTreeMap::new(), Vec::new());
        for (at, spec) in gateway.listeners.iter().enumerate() {
            let conflict = conflict(spec, at, &gateway.listeners);
            let mut fault = spec.refused.clone().or_else(|| conflict.clone()).or_else(|| refused.clone());
            if fault.is_none() && ports.len() == MAX_PORTS && !ports.contains_key(&spec.port) {
                let cause = format!("the Gateway has over {MAX_PORTS} ports");
                fault = Some(Fault::new("PortUnavailable", cause, "move some to another Gateway"));
            } else if fault.is_none() {
                ports.insert(spec.port, spec.tls == Some(true));
            }
            let certificate = self.certificate(gateway, spec, shared);
            listeners.push(Judged { spec: spec.clone(), conflict, refused: fault, certificate });
        }
        Some(Served { refused, listeners, ports, has_room: false, local_ports: Ports::new() })
    }

    fn certificate(
        &self,
        gateway: &Gateway,
        listener: &Listener,
        shared: &mut Shared,
    ) -> Result<Option<Arc<Certificate>>, Fault> {
        if let Some(fault) = &listener.bad_certificate {
            return Err(fault.clone());
        }
        let from = ObjectRef { kind: Kind::Gateway, name: gateway.name.clone() };
        let invalid =
            |cause| Fault::new("InvalidCertificateRef", cause, "make it with kubectl create secret tls");
        let mut first = None;
        for secret in &listener.certificates {
            self.grants.check(&from, Kind::Secret, secret)?;
            let certificate = shared.certificate(secret).map_err(|lack| {
                invalid(match lack {
                    NoCertificate::Missing => format!("Secret {secret} does not exist"),
                    NoCertificate::Invalid => format!("Secret {secret} lacks a certificate or its key"),
                })
            })?;
            if first.is_none()
                && let Some(fault) = shared.fault_of(&certificate)
            {
                return Err(invalid(format!("Secret {secret} cannot be served: {fault}")));
            }
            first.get_or_insert(certificate);
        }
        Ok(first)
    }
}

/// Neither of two listeners that cannot be told apart is served.
fn conflict(listener: &Listener, at: usize, all: &[Listener]) -> Option<Fault> {
    let tls = listener.tls?;
    let others = all.iter().enumerate().filter(|&(index, it)| index != at && it.port == listener.port);
    let others = Vec::from_iter(others.map(|(_, it)| it).filter(|it| it.tls.is_some()));
    if let Some(other) = others.iter().find(|it| it.tls != Some(tls)) {
        let cause = format!("listener {} has the same port and another protocol", other.name);
        return Some(Fault::new("ProtocolConflict", cause, "give HTTP and HTTPS ports of their own"));
    }
    let twin = others.iter().find(|it| it.host == listener.host)?;
    let cause = format!("listener {} has the same port and hostname", twin.name);
    Some(Fault::new("HostnameConflict", cause, "remove one of them, or give it another hostname"))
}

/// The Gateways' part of the tables, but for their sites.
#[derive(Default, PartialEq)]
struct Doors {
    listeners: BTreeMap<u16, http::Listener>,
    certificates: BTreeMap<Door, Hosts<Arc<Certificate>>>,
}

impl Doors {
    fn of(gateways: &BTreeMap<ObjectName, Served>) -> Doors {
        let mut doors = Doors::default();
        for (name, served) in gateways {
            let door = |port| Door::Gateway(name.clone(), port);
            for (&port, &tls) in &served.ports {
                let listener = http::Listener { door: door(port), tls, public_port: port };
                doors.listeners.extend(served.local_ports.get(&port).map(|&local| (local, listener)));
            }
            for listener in served.listeners.iter().filter(|it| it.serves()) {
                if let Ok(Some(certificate)) = &listener.certificate {
                    let hosts = doors.certificates.entry(door(listener.spec.port)).or_default();
                    hosts.set(listener.spec.host.clone(), Some(certificate.clone()));
                }
            }
        }
        doors
    }
}
