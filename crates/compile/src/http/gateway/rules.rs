//! What a route's rules do with a request, whichever listener it came by.

use std::collections::BTreeSet;
use std::sync::Arc;

use podwire_model::http::gateway::{self, Backend, Fault, Rank, Rule};
use podwire_model::http::options::Options;
use podwire_model::http::{Action, BackendKey, BackendPort, BackendProtocol, Route, Share};
use podwire_model::{Kind, ObjectRef};

use super::super::{Shared, Unresolved};
use super::Gateways;

#[derive(Default)]
pub struct Rules {
    /// One for each match, in their order.
    pub routes: Vec<(Rank, Arc<Route>)>,
    /// Also those that are absent, to hear of their coming.
    pub backends: BTreeSet<BackendKey>,
    pub unresolved: Vec<Fault>,
    pub closed: Vec<Fault>,
    any_open: bool,
}

impl Rules {
    /// Why the route is not accepted, if every rule is closed.
    pub fn refused(&self) -> Option<&Fault> {
        self.closed.first().filter(|_| !self.any_open)
    }
}

impl Gateways {
    pub(super) fn rules(&self, route: &gateway::Route, shared: &Shared) -> Rules {
        let (mut rules, options) = (Rules::default(), Arc::new(Options::plain()));
        for rule in &route.rules {
            let action = self.action(&route.origin, rule, shared, &mut rules);
            for (rank, matching) in &rule.matches {
                let compiled = Route {
                    origin: route.origin.clone(),
                    matching: matching.clone(),
                    action: action.clone(),
                    options: options.clone(),
                    request_headers: rule.request_headers.clone(),
                };
                rules.routes.push((*rank, Arc::new(compiled)));
            }
        }
        rules
    }

    fn action(&self, origin: &ObjectRef, rule: &Rule, shared: &Shared, rules: &mut Rules) -> Action {
        let grpc = origin.kind == Kind::GRPCRoute;
        let (mut shares, earlier) = (Vec::new(), rules.unresolved.len());
        for backend in &rule.backends {
            let found = self.resolve(origin, backend, shared, &mut rules.backends);
            let (key, mut protocol) = found.map_err(|fault| rules.unresolved.push(fault)).ok().unzip();
            protocol.get_or_insert_default().http2 |= grpc;
            shares.push(Share {
                weight: backend.weight,
                backend: key,
                protocol: protocol.unwrap_or_default(),
            });
        }
        shares.retain(|share| share.weight > 0);

        if let Some(fault) = &rule.closed {
            let fix = format!("{}; until then the rule's requests get 500", fault.fix);
            rules.closed.push(Fault { fix, ..fault.clone() });
            return Action::Refuse { status: 500, reason: fault.cause.clone() };
        }
        rules.any_open = true;
        if let Some(redirect) = &rule.redirect {
            return Action::Redirect(redirect.clone());
        } else if shares.iter().any(|share| share.backend.is_some()) {
            return Action::Forward(shares);
        }
        // A gRPC client takes 503 for UNAVAILABLE and 404 for UNIMPLEMENTED.
        let (reason, status) = match rules.unresolved.get(earlier) {
            Some(fault) => (fault.cause.as_str(), 503),
            None if rule.backends.is_empty() => ("the rule has no backendRefs", 404),
            None => ("all backendRefs of the rule have the weight 0", 503),
        };
        Action::Refuse { status: if grpc { status } else { 500 }, reason: reason.into() }
    }

    fn resolve(
        &self,
        origin: &ObjectRef,
        backend: &Backend,
        shared: &Shared,
        used: &mut BTreeSet<BackendKey>,
    ) -> Result<(BackendKey, BackendProtocol), Fault> {
        let (service, port) = backend.target.clone()?;
        self.grants.check(origin, Kind::Service, &service)?;
        let key = BackendKey { service: service.clone(), port: BackendPort::Number(port) };
        used.insert(key.clone());
        shared.resolve(&key).map_err(|lack| {
            let (what, fix) = match lack {
                Unresolved::Service => ("does not exist".into(), "create it, or correct the name"),
                Unresolved::Port => (format!("has no TCP port {port}"), "use one of its spec.ports[].port"),
                Unresolved::ExternalName => ("is an ExternalName".into(), "name a Service with endpoints"),
            };
            Fault::new("BackendNotFound", format!("Service {service} {what}"), fix)
        })?;
        let protocol = self.services.protocol(&service, port).map_err(|written| {
            let cause = format!("port {port} of Service {service} has the appProtocol {written}");
            Fault::new("UnsupportedProtocol", cause, "use http, https, kubernetes.io/h2c, or none")
        })?;
        Ok((key, protocol))
    }
}
