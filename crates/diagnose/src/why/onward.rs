//! From the proxy to a route's backends. It dials their endpoints itself, so no Service's rule is met.

use podwire_model::facts::{Pod, Service};
use podwire_model::http::{Action, BackendKey, BackendPort, Route, Share};
use podwire_model::tables::{self, FrontendKey};
use podwire_model::{Family, Kind, Protocol};

use super::ends::Source;
use super::question::Port;
use super::request::Request;
use super::visit::Visit;
use super::{Door, Layer, Leg, Question, Report, Status, Step, Stop, Walk};
use crate::Fix;
use crate::words::counted;

/// Of one route. Each takes a walk.
const MOST_SHARES: usize = 16;

impl Visit<'_> {
    /// A report for each backend.
    pub(super) fn forward(&mut self, main: &Route) -> Result<Vec<Report>, String> {
        let canary = main.options.canary.as_ref().map(|canary| &*canary.route);
        let mut reports = Vec::new();
        for route in [main].into_iter().chain(canary) {
            let Action::Forward(shares) = &route.action else { continue };
            let total: u64 = shares.iter().map(|share| u64::from(share.weight)).sum();
            for share in shares.iter().take(MOST_SHARES) {
                let part = match shares.len() {
                    1 if route.origin != main.origin => format!("what the canary {} takes", route.origin),
                    1 => "it".into(),
                    _ => format!("{} of every {total} requests", share.weight),
                };
                let mut report = self.share(route, share, &part, reports.len() as u64 + 1)?;
                let idle = route.origin != main.origin && report.backends.is_empty();
                if idle {
                    // A canary without an endpoint gets nothing, and so breaks nothing.
                    let lessened = |step: Step| Step { status: step.status.min(Status::Warning), ..step };
                    reports.iter_mut().take(1).for_each(|first: &mut Report| {
                        first.steps.extend(report.steps.drain(..).map(lessened))
                    });
                } else {
                    reports.push(report);
                }
            }
        }
        Ok(reports)
    }

    fn share(&self, route: &Route, share: &Share, part: &str, hop: u64) -> Result<Report, String> {
        let (client, web) = (self.client, &self.web);
        let proxies = web.proxies();
        let source = if proxies.is_empty() { client.source.clone() } else { Source::fittest(proxies) };
        let mut question = Question { request: self.forwarded(route, share), ..client.question.clone() };
        let target = self.backend(route, share);
        if let Ok((_, service, index)) = &target {
            question.port = Some(Port::Number(service.ports[*index].port));
        }
        let mut walk = Walk { hop, ..Walk::new(client.inquiry, &question, client.witness, source) };
        let legs = target.map_err(Stop::At).and_then(|(key, service, index)| {
            let endpoints = web.tables.backends.get(key).map_or(&[][..], |all| all);
            let text = format!("{part} goes to port {} of Service {}", key.port, key.service);
            walk.steps.push(Step::ok(Layer::Backend, text));
            walk.dial_endpoints(service, index, endpoints)
        });
        let mut report = walk.finish(legs)?;
        if part != "it" {
            let later = report
                .steps
                .iter_mut()
                .filter(|step| step.layer != Layer::Backend && step.backends.is_empty());
            let names = Vec::from_iter(report.backends.iter().map(|backend| backend.name.clone()));
            later
                .filter(|step| step.layer != Layer::Endpoints)
                .for_each(|step| step.backends = names.clone());
        }
        Ok(report)
    }

    /// With the place of the port among the Service's.
    fn backend<'s>(
        &'s self,
        route: &Route,
        share: &'s Share,
    ) -> Result<(&'s BackendKey, &'s Service, usize), Box<Step>> {
        let (web, origin) = (&self.web, &route.origin);
        let named = share.backend.as_ref();
        if let Some(gap) =
            web.cluster.gap(Kind::Service, &named.map_or(&origin.name, |it| &it.service).namespace)
        {
            return Err(Step::unknown(Layer::Backend, "the backend's Service is not known")
                .because([&gap.cause])
                .into());
        }
        let found = named.filter(|key| web.compiler.resolve(key).is_ok()).and_then(|key| {
            let service = web.cluster.service(&key.service)?;
            let index = service.ports.iter().position(|it| match &key.port {
                BackendPort::Number(number) => (it.protocol, it.port) == (Protocol::Tcp, *number),
                BackendPort::Name(name) => it.name == *name,
            });
            Some((key, service, index?))
        });
        found.ok_or_else(|| {
            let mut absent = web.absent_backends(origin).into_iter();
            let step = match absent.find(|(key, _)| named.is_none_or(|named| named == key)) {
                Some((_, trouble)) => Step::of(Layer::Backend, trouble),
                None if let Some(problem) = web.problems_of(origin).next() => Step::broken(
                    Layer::Backend,
                    format_args!("in {origin}, {}", problem.cause),
                    web.mend(problem),
                ),
                None => Step::broken(
                    Layer::Backend,
                    format_args!("{origin} has no usable backend"),
                    Fix::words("name a Service and its port"),
                ),
            };
            Step { status: Status::Broken, ..step.at(self.written_at(origin)) }.into()
        })
    }

    /// The request as the backend's guard would see it.
    fn forwarded(&self, route: &Route, share: &Share) -> Option<Request> {
        let mut request = self.request.clone();
        request.tls = share.protocol.tls || route.options.tls_as_client && request.tls;
        if let Some(target) = &route.options.rewrite {
            request.path = target.as_text()?.split('?').next()?.into();
        }
        Some(request)
    }
}

impl<'a> Walk<'a> {
    fn dial_endpoints(
        &mut self,
        service: &'a Service,
        index: usize,
        endpoints: &[std::net::SocketAddr],
    ) -> Result<Vec<Leg<'a>>, Stop> {
        let (protocol, port) = (Protocol::Tcp, service.ports[index].port);
        self.port = Some((protocol, port));
        let action = match endpoints {
            [] => tables::Action::Reject,
            all => tables::Action::Forward(all.into()),
        };
        let (address, node) = (Family::V4.unspecified(), self.source.node.clone().unwrap_or_default());
        let key = FrontendKey { address, protocol, port };
        let door = Door { service, index, key, address, node, action, outside: false, masquerades: false };
        let backends = self.endpoints(&door)?;
        if self.source.pod.is_none_or(|pod: &Pod| pod.addresses.is_empty()) {
            let text = format!(
                "no ingress pod is in view, so the way to {} is not checked",
                counted(backends.len(), "endpoint")
            );
            return Err(Step::unknown(Layer::EgressPolicy, text).into());
        }
        Ok(self.examine((Some(door), backends)))
    }
}
