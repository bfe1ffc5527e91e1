//! A request from outside, which takes two connections: to the proxy, and from there to a backend.

use std::net::IpAddr;

use podwire_model::Kind;
use podwire_model::http::{Action, Route};

use super::question::{End, Port};
use super::request::Request;
use super::verdict::combined_fix;
use super::{Layer, ProbeReport, Report, Status, Step, Verdict, Walk};
use crate::http::{Entrance, Web};

pub(super) struct Visit<'a> {
    /// Has not set out. The walks of both connections are made like it.
    pub client: &'a Walk<'a>,
    pub web: Web<'a>,
    pub request: Request,
    pub port: u16,
    /// If the URL has an address. A name leads wherever its host is served.
    pub dialled: Option<(IpAddr, Entrance)>,
    /// The client's addresses as the proxy would see them.
    pub seen_as: Vec<IpAddr>,
    pub steps: Vec<Step>,
}

impl<'a> Visit<'a> {
    /// Nothing for a question that is about a connection alone.
    pub fn of(client: &'a Walk<'a>) -> Option<Visit<'a>> {
        let request = client.question.request.clone().filter(|_| client.source.is_outside())?;
        let Some(Port::Number(port)) = client.question.port else { return None };
        let may_serve = Web::may_serve(client.cluster) || client.cluster.gap(Kind::Ingress, "").is_some();
        let web = may_serve.then(|| client.inquiry.web())?;
        let dialled = match &client.question.to {
            End::Address(address) => Some((*address, web.entrance_at(*address, port)?)),
            End::Word(name) if client.predict(&client.cluster_resolver(), name).is_none() => None,
            End::Word(_) | End::Object(_) => return None,
        };
        let seen_as = client.source.addresses.clone();
        Some(Visit { client, web, request, port, dialled, seen_as, steps: Vec::new() })
    }

    pub fn report(mut self) -> Result<Report, String> {
        let to = format!("{} {}", self.request.method, self.request.url());
        let onward = match self.follow()? {
            Some(route) => self.forward(&route)?,
            None => Vec::new(),
        };
        Ok(self.conclude(to, onward))
    }

    /// Gives the route, if the proxy would pass the request on.
    fn follow(&mut self) -> Result<Option<Route>, String> {
        let Some(entrance) = self.entrance().map_err(|step| self.steps.push(*step)).ok() else {
            return Ok(None);
        };
        self.reach(&entrance)?;
        let route = self.route(&entrance);
        if self.request.tls {
            let step = self.certificate(&entrance.door, route);
            self.steps.push(step);
        }
        let Some(route) = route else { return Ok(None) };
        if route.options.redirect_to_tls && !self.request.tls {
            return self.upgrade(route);
        }
        let goes_on = self.annotations(route) && self.act(route);
        Ok(goes_on.then(|| route.clone()))
    }

    /// A client follows this redirect, and what it meets there is what was asked.
    fn upgrade(&mut self, route: &Route) -> Result<Option<Route>, String> {
        let faults: Vec<_> = self.steps.drain(..).filter(|step| step.status >= Status::Warning).collect();
        (self.request.tls, self.port) = (true, 443);
        let text =
            format!("{} redirects to {} with 308, which is followed here", route.origin, self.request.url());
        let cause =
            "that is so for a host with TLS unless ssl-redirect is false, and with force-ssl-redirect";
        self.steps = faults;
        self.steps.push(Step::ok(Layer::Annotation, text).because([cause]));
        self.request.server_name = self.request.host.clone();
        self.dialled = None;
        self.follow()
    }

    fn act(&mut self, route: &Route) -> bool {
        let step = match &route.action {
            Action::Forward(_) => return true,
            Action::Redirect(redirect) => self.redirected_by_rule(route, redirect),
            Action::Refuse { status, reason } => self.refused(route, *status, reason),
        };
        self.steps.push(step);
        false
    }

    /// `onward` has a report for each backend that gets a share.
    fn conclude(mut self, to: String, mut onward: Vec<Report>) -> Report {
        let own = |test: fn(&Step) -> bool| self.steps.iter().any(test);
        let any = |verdict| onward.iter().any(|report| report.verdict == verdict);
        let verdict = match () {
            _ if own(Step::is_broken) => Verdict::Blocked,
            _ if any(Verdict::Blocked) && (any(Verdict::Ok) || any(Verdict::Unknown)) => Verdict::Partial,
            _ if any(Verdict::Partial) => Verdict::Partial,
            _ if any(Verdict::Blocked) => Verdict::Blocked,
            _ if any(Verdict::Unknown) || own(|step| step.decisive) => Verdict::Unknown,
            _ => Verdict::Ok,
        };
        let doubt = (self.steps.iter().find(|step| step.decisive).map(|it| (it.layer, it.text.clone())))
            .or_else(|| onward.iter().find_map(|report| report.layer.zip(report.cause.clone())));
        onward.iter_mut().for_each(|report| self.steps.append(&mut report.steps));
        let culprit = self.steps.iter().find(|step| step.is_broken());
        let (layer, cause) = match verdict {
            Verdict::Ok => None,
            Verdict::Unknown => doubt,
            Verdict::Partial | Verdict::Blocked => culprit.map(|step| (step.layer, step.text.clone())),
        }
        .unzip();
        let fix = culprit.and_then(|culprit| combined_fix(culprit, self.steps.iter()));
        let probe = onward.iter().map(|report| report.probe.clone()).max_by_key(|probe| probe.status);
        let probe = probe.unwrap_or_else(|| ProbeReport {
            status: Status::Unchecked,
            text: "no real probe: the request reaches no backend".into(),
            agrees: None,
        });
        let backends = onward.into_iter().flat_map(|report| report.backends).collect();
        let from = self.client.source.label.clone();
        Report { verdict, layer, cause, fix, from, to, steps: self.steps, probe, backends }
    }
}
