//! Rules that never get a request, because another object's rule comes first.

use std::collections::{HashMap, HashSet};

use podwire_model::http::ingress::{Ingress, Path};
use podwire_model::http::{Action, Door, HostPattern, Resource, Route, gateway};
use podwire_model::{ObjectRef, Problem};
use serde_json::json;

use super::{Web, describe, mentions, resource_name};
use crate::Fix;
use crate::balancer::Trouble;
use crate::doctor::Fault;

const MOST_RIVALS: usize = 2;

impl Web<'_> {
    /// For an Ingress's problem of the reason `Shadowed`.
    pub fn shadowed(&self, problem: &Problem) -> Trouble {
        let cause = format!("in {}, {}", problem.object, problem.cause);
        let loser = self.ingress(&problem.object.name).filter(|_| problem.reason == "Shadowed");
        let removal = loser.and_then(|loser| self.removal(loser, &problem.object));
        let fix = removal.unwrap_or_else(|| Fix::words(&problem.fix));
        Trouble { certain: false, ..Trouble::new(Fault::RouteShadowed, cause, fix) }
    }

    /// The rules for this host that lose to one of `winner`'s.
    pub fn rivals_of(&self, winner: &ObjectRef, host: &str) -> Vec<Trouble> {
        let problems = self.tables.problems.values().flatten().filter(|it| it.reason == "Shadowed");
        let gateways = self.shadowed_gateway_routes().into_iter().map(|(_, trouble)| trouble);
        let is_about_it = |cause: &str| mentions(cause, host) && mentions(cause, &winner.name);
        let ingresses = problems.filter(|it| is_about_it(&it.cause)).map(|problem| self.shadowed(problem));
        ingresses.chain(gateways.filter(|it| is_about_it(&it.cause))).take(MOST_RIVALS).collect()
    }

    /// Takes out the paths that an older Ingress has too, which changes no request's way.
    fn removal(&self, loser: &Ingress, owner: &ObjectRef) -> Option<Fix> {
        let is_ahead = |it: &&Ingress| {
            it.annotations.canary.is_none() && (it.created, &it.name) < (loser.created, &loser.name)
        };
        let is_taken = |host: &HostPattern, path: &Path| {
            let rules = self
                .compiler
                .ingresses()
                .filter(is_ahead)
                .flat_map(|it| &it.rules)
                .filter(|it| it.host == *host);
            rules.flat_map(|rule| &rule.paths).any(|it| (&it.text, it.kind) == (&path.text, path.kind))
        };
        let mut places = Vec::new();
        for (at, rule) in loser.rules.iter().enumerate().filter(|_| loser.annotations.canary.is_none()) {
            let lost = Vec::from_iter(
                (0..rule.paths.len()).filter(|&index| is_taken(&rule.host, &rule.paths[index])),
            );
            match lost.len() == rule.paths.len() {
                // The host stays, for its certificate.
                true => places.extend(lost.first().map(|_| format!("/spec/rules/{at}/http"))),
                false => {
                    places.extend(lost.iter().map(|index| format!("/spec/rules/{at}/http/paths/{index}")))
                }
            }
        }
        let steps = places.iter().rev().map(|place| json!({"op": "remove", "path": place}));
        let summary = "if the older Ingress is right, remove the paths from this one".into();
        (!places.is_empty()).then(|| self.patch(summary, owner, steps.collect()))
    }

    /// The Gateway API settles a tie by age, and does not count it as a fault.
    pub fn shadowed_gateway_routes(&self) -> Vec<(ObjectRef, Trouble)> {
        let (mut losses, mut winners) = (Vec::new(), HashSet::new());
        let doors = self.tables.sites.iter().filter(|(door, _)| **door != Door::Ingress);
        for (host, site) in doors.flat_map(|(_, hosts)| hosts.iter()) {
            let mut first: HashMap<String, &Route> = HashMap::new();
            for route in site.routes() {
                let winner = *first.entry(format!("{:?}", route.matching)).or_insert(route);
                winners.insert(&winner.origin);
                // A route that names the host is meant to go before one for all of the listener's.
                let is_shared = |host| self.hosts_of(&route.origin).contains(host);
                if winner.origin != route.origin && self.hosts_of(&winner.origin).iter().any(is_shared) {
                    losses.push((host.clone(), route, winner));
                }
            }
        }
        let mut found = Vec::new();
        for (host, route, winner) in losses {
            let (loser, rule) = (&route.origin, describe(&route.matching));
            let serves_elsewhere = winners.contains(loser);
            // That is how HTTP is sent on to HTTPS.
            if serves_elsewhere && matches!(&winner.action, Action::Redirect(to) if to.tls == Some(true)) {
                continue;
            }
            let cause = format!(
                "{loser} gets nothing for {host} by {rule}: {} has the same rule, and goes first",
                winner.origin
            );
            // Another parent may be another controller's.
            let fix = match !serves_elsewhere
                && !matches!(winner.action, Action::Refuse { .. })
                && self.gateway_route(loser).is_some_and(|it| it.parents.len() == 1)
            {
                true => Fix::kubectl(
                    "if the other is right, delete this one",
                    "delete",
                    &resource_name(loser.kind),
                    &loser.name,
                    &[],
                ),
                false => {
                    Fix::words("remove the rule from one of the two, or give each a listener of its own")
                }
            };
            let trouble = Trouble::new(Fault::RouteShadowed, cause, fix);
            found.push((loser.clone(), Trouble { certain: false, ..trouble }));
        }
        found.sort_by(|a, b| (&a.0, &a.1.cause).cmp(&(&b.0, &b.1.cause)));
        found
    }

    fn gateway_route(&self, origin: &ObjectRef) -> Option<&gateway::Route> {
        if let Resource::Gateway(gateway::Resource::Route(route, _)) = self.resource(origin)? {
            Some(route)
        } else {
            None
        }
    }

    fn hosts_of(&self, origin: &ObjectRef) -> &[HostPattern] {
        self.gateway_route(origin).map_or(&[], |route| &route.hosts)
    }
}
