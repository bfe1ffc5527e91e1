//! A Gateway's conditions, and its listeners'.

use podwire_model::http::gateway::{
    Condition, Fault, GatewayStatus, ListenerStatus, MAX_GATEWAYS, Status, service_name,
};
use podwire_model::{Kind, ObjectName, ObjectRef};

use super::super::Shared;
use super::Gateways;
use super::listeners::{Judged, Served};

/// The API's limit.
const MAX_ADDRESSES: usize = 16;

impl Gateways {
    pub(super) fn restate(&mut self, name: ObjectName, shared: &mut Shared) {
        let verdict = self.served.get(&name).map(|served| self.verdict(&name, served));
        self.publish(ObjectRef { kind: Kind::Gateway, name }, verdict, shared);
    }

    fn verdict(&self, name: &ObjectName, served: &Served) -> (Status, Vec<Fault>) {
        let named = |listener: &Judged, fault: &Fault| Fault {
            cause: format!("listener {}: {}", listener.spec.name, fault.cause),
            ..fault.clone()
        };
        let mut faults = match &served.refused {
            Some(fault) => {
                vec![Fault { fix: format!("{}; until then it serves nothing", fault.fix), ..fault.clone() }]
            }
            None => {
                served.listeners.iter().flat_map(|it| faults_of(it).map(|fault| named(it, fault))).collect()
            }
        };
        let first_refused = served.listeners.iter().find_map(|it| Some(named(it, it.refused.as_ref()?)));
        let no_listener =
            || served.listeners.is_empty().then(|| Fault::new("", "it has no listener", "add one"));
        let accepted = match (&served.refused, first_refused.or_else(no_listener)) {
            (None, Some(fault)) => {
                Condition::because("Accepted", !served.ports.is_empty(), &called("ListenersNotValid", &fault))
            }
            (refused, _) => Condition::unless("Accepted", refused.as_ref()),
        };

        let mut addresses = self.entrance(name).map(|it| it.addresses.clone()).unwrap_or_default();
        addresses.truncate(MAX_ADDRESSES);
        let service = ObjectName::new(self.services.home.clone(), service_name(name));
        let unprogrammed = if !served.listeners.iter().any(Judged::serves) {
            Some(Fault::new("Invalid", "none of its listeners can be served", "see their conditions"))
        } else if !served.has_room {
            let cause = format!("podwire serves {MAX_GATEWAYS} Gateways already");
            faults.push(Fault::new("NoResources", cause, "delete one, or attach its routes to another"));
            faults.last().cloned()
        } else if !served.ports.keys().all(|port| served.local_ports.contains_key(port)) {
            Some(pending(&service))
        } else if addresses.is_empty() {
            let cause = format!("its Service {service} has no address yet");
            Some(Fault::new("AddressNotAssigned", cause, "if this lasts, see that Service's Events"))
        } else {
            None
        };

        let listener = |it: &Judged| {
            let unserved =
                it.refused.as_ref().or(it.certificate.as_ref().err()).map(|it| called("Invalid", it));
            let waiting = || (!served.local_ports.contains_key(&it.spec.port)).then(|| pending(&service));
            let unresolved = it.certificate.as_ref().err().or(it.spec.bad_kinds.as_ref());
            let conflicted = match &it.conflict {
                Some(fault) => Condition::because("Conflicted", true, fault),
                None => Condition {
                    holds: false,
                    reason: "NoConflicts".into(),
                    ..Condition::unless("Conflicted", None)
                },
            };
            let key = (name.clone(), it.spec.name.clone());
            ListenerStatus {
                name: it.spec.name.clone(),
                kinds: it.spec.kinds.clone(),
                attached_routes: self.attached_routes.get(&key).copied().unwrap_or_default(),
                conditions: vec![
                    Condition::unless("Accepted", it.refused.as_ref()),
                    Condition::unless("Programmed", unserved.or_else(waiting).as_ref()),
                    Condition::unless("ResolvedRefs", unresolved),
                    conflicted,
                ],
            }
        };
        let status = GatewayStatus {
            conditions: vec![accepted, Condition::unless("Programmed", unprogrammed.as_ref())],
            addresses,
            listeners: served.listeners.iter().map(listener).collect(),
        };
        (Status::Gateway(status), faults)
    }
}

fn faults_of(listener: &Judged) -> impl Iterator<Item = &Fault> {
    listener.refused.iter().chain(listener.certificate.as_ref().err()).chain(&listener.spec.bad_kinds)
}

fn pending(service: &ObjectName) -> Fault {
    let cause = format!("the Service {service} does not lead to it yet");
    Fault::new("Pending", cause, "if this lasts, see the Gateway's Events")
}

fn called(reason: &str, fault: &Fault) -> Fault {
    Fault { reason: reason.into(), ..fault.clone() }
}
