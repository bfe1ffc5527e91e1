//! Which listeners take a route, and under which hosts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use podwire_model::http::gateway::{Condition, Fault, Parent, ParentStatus, Route, Status};
use podwire_model::http::{Door, HostPattern};
use podwire_model::labels::{Labels, NAMESPACE_NAME};
use podwire_model::{Kind, Name, ObjectName, ObjectRef};

use super::super::Shared;
use super::Gateways;
use super::hosts::{covers, intersection, specificity};
use super::listeners::{Judged, Served};
use super::rules::Rules;
use super::sites::{Place, Precedence};

/// What a route has added, so that it can be taken back.
#[derive(Debug, Default)]
pub struct Attachment {
    entries: Vec<(Place, Precedence)>,
    listeners: BTreeSet<(ObjectName, Name)>,
}

impl Gateways {
    /// Adds the Gateways whose count of routes this may change to `restated`.
    pub(super) fn attach_again(
        &mut self,
        origin: &ObjectRef,
        shared: &mut Shared,
        restated: &mut BTreeSet<ObjectName>,
    ) {
        let before = self.attachments.remove(origin).unwrap_or_default();
        for (place, precedence) in before.entries {
            self.sites.set(&place, precedence, None);
        }
        for listener in before.listeners {
            restated.insert(listener.0.clone());
            if let Some(count) = self.attached_routes.remove(&listener).filter(|&count| count > 1) {
                self.attached_routes.insert(listener, count - 1);
            }
        }
        let route = self.routes.get(origin);
        let Some(route) =
            route.filter(|it| it.parents.iter().any(|it| self.served.contains_key(&it.gateway)))
        else {
            shared.use_backends(origin, BTreeSet::new());
            return self.publish(
                origin.clone(),
                route.map(|_| (Status::Route(Vec::new()), Vec::new())),
                shared,
            );
        };

        let rules = self.rules(route, shared);
        let (mut attachment, mut places) = (Attachment::default(), BTreeMap::new());
        let (mut parents, mut faults) = (Vec::new(), Vec::new());
        for parent in &route.parents {
            let Some(served) = self.served.get(&parent.gateway) else { continue };
            let listeners = self.listeners_for(route, parent, served);
            for listener in listeners.iter().flatten() {
                if rules.refused().is_none() {
                    attachment.listeners.insert((parent.gateway.clone(), listener.spec.name.clone()));
                }
                for (host, rank) in hosts_under(listener, served, route) {
                    let place = (Door::Gateway(parent.gateway.clone(), listener.spec.port), host.clone());
                    let best = places.entry(place).or_default();
                    *best = rank.max(*best);
                }
            }
            let refused = listeners.err();
            parents.push(ParentStatus {
                parent: parent.clone(),
                conditions: conditions(refused.as_ref(), &rules),
            });
            faults.extend(refused);
        }

        let name = Name::from(route.origin.name.to_string());
        for (place, host) in places {
            for (position, (rank, compiled)) in rules.routes.iter().enumerate() {
                let (host, rank, name) = (Reverse(host), Reverse(*rank), name.clone());
                let grpc = origin.kind == Kind::GRPCRoute;
                let precedence = Precedence { host, rank, created: route.created, name, grpc, position };
                self.sites.set(&place, precedence.clone(), Some(compiled.clone()));
                attachment.entries.push((place.clone(), precedence));
            }
        }
        for listener in &attachment.listeners {
            restated.insert(listener.0.clone());
            *self.attached_routes.entry(listener.clone()).or_default() += 1;
        }
        self.attachments.insert(origin.clone(), attachment);
        shared.use_backends(origin, rules.backends);
        faults.extend(rules.closed.into_iter().chain(rules.unresolved));
        self.publish(origin.clone(), Some((Status::Route(parents), faults)), shared);
    }

    /// At least one, or how far the route got.
    fn listeners_for<'a>(
        &self,
        route: &Route,
        parent: &Parent,
        served: &'a Served,
    ) -> Result<Vec<&'a Judged>, Fault> {
        let (gateway, ObjectRef { kind, name: ObjectName { namespace, .. } }) =
            (&parent.gateway, &route.origin);
        let mut listeners = Vec::from_iter(&served.listeners);
        listeners.retain(|it| parent.section.as_ref().is_none_or(|section| *section == it.spec.name));
        listeners.retain(|it| parent.port.is_none_or(|port| port == it.spec.port));
        if listeners.is_empty() {
            let cause =
                format!("Gateway {gateway} has no listener with the sectionName and port in parentRefs");
            return Err(Fault::new("NoMatchingParent", cause, "name one that it has, or none"));
        }

        let labels = self.namespaces.get(namespace).cloned();
        let labels = labels.unwrap_or_else(|| Labels::from_iter([(NAMESPACE_NAME, namespace.as_str())]));
        listeners.retain(|it| it.spec.kinds.contains(kind) && it.spec.namespaces.matches(&labels));
        if listeners.is_empty() {
            let cause = format!("Gateway {gateway} allows no {kind} from the namespace {namespace} there");
            return Err(Fault::new("NotAllowedByListeners", cause, "widen the listener's allowedRoutes"));
        }

        listeners.retain(|it| route.hosts.iter().any(|host| intersection(host, &it.spec.host).is_some()));
        if listeners.is_empty() {
            let cause = format!("none of its hostnames fits a listener of Gateway {gateway} that allows it");
            return Err(Fault::new("NoMatchingListenerHostname", cause, "give it one that does, or none"));
        }
        Ok(listeners)
    }
}

/// Each with the specificity of the route's own hostname. A request belongs to the narrowest listener of
/// its port alone, so a host that another covers more closely is left out.
fn hosts_under<'a>(
    listener: &'a Judged,
    served: &'a Served,
    route: &'a Route,
) -> impl Iterator<Item = (&'a HostPattern, usize)> {
    let own = &listener.spec.host;
    route.hosts.iter().filter(|_| listener.serves()).filter_map(move |written| {
        let host = intersection(written, own)?;
        let is_closer = |other| specificity(other) > specificity(own) && covers(other, host);
        let taken = served.hosts().any(|(port, other)| port == listener.spec.port && is_closer(other));
        (!taken).then(|| (host, specificity(if *written == HostPattern::Any { own } else { written })))
    })
}

fn conditions(unattached: Option<&Fault>, rules: &Rules) -> Vec<Condition> {
    let refused = unattached.or(rules.refused());
    let mut conditions = vec![
        Condition::unless("Accepted", refused),
        Condition::unless("ResolvedRefs", rules.unresolved.first()),
    ];
    if let (None, Some(fault)) = (refused, rules.closed.first()) {
        // The API prescribes how the message starts.
        let fault = Fault { cause: format!("Dropped Rule: {}", fault.cause), ..fault.clone() };
        conditions.push(Condition::because("PartiallyInvalid", true, &fault));
    }
    conditions
}
