//! A request's class, host, path and certificate. The route is the proxy's own choice.

use podwire_model::http::{Door, HostPattern, PathMatch, Route, Site};
use podwire_model::{Kind, ObjectRef};

use super::visit::Visit;
use super::{Layer, Step};
use crate::balancer::Trouble;
use crate::http::{Entrance, Served, Unserved, describe};
use crate::words::some_of;
use crate::{Fix, near};

/// As evidence.
const MOST_LEFT_OUT: usize = 3;

impl<'a> Visit<'a> {
    pub(super) fn route(&mut self, entrance: &Entrance) -> Option<&'a Route> {
        let (web, request) = (&self.web, &self.request);
        let route = web.tables.route(&entrance.door, request).map(|route| &**route);
        let site = web.host_at(&entrance.door, &request.host);
        let first = site.as_ref().and_then(|(_, site)| site.routes().first()).map(|route| &**route);
        let Some(owner) = route.or(first).map(|route| &route.origin) else {
            let step = self.no_such_host();
            self.steps.push(step);
            return None;
        };
        let class = match web.class_of(&entrance.door, owner) {
            Ok(text) => Step::ok(Layer::Class, text),
            Err(assumption) => Step::unchecked(Layer::Class, assumption),
        };
        let host = match site.as_ref().map(|(pattern, _)| pattern) {
            Some(HostPattern::Any) | None => {
                format!("no rule names {}, so those for any host count", request.host)
            }
            Some(HostPattern::Exact(_)) => format!("{} has rules of its own", request.host),
            Some(pattern) => format!("{} falls under {pattern}", request.host),
        };
        let path = match (route, site) {
            (Some(route), site) => {
                let is_listed = |it: &Site| it.routes().iter().any(|it| std::ptr::eq(&**it, route));
                let rule = match site.is_some_and(|(_, site)| is_listed(site)) || owner.kind != Kind::Ingress
                {
                    true => describe(&route.matching),
                    false => "its default backend, since no path matches".into(),
                };
                Step::ok(Layer::Path, format_args!("{owner} takes {} by {rule}", request.line()))
                    .at(self.written_at(owner))
            }
            (None, site) => {
                self.no_such_path(site.map_or(&[], |(_, site)| site.routes())).at(self.written_at(owner))
            }
        };
        let forgotten =
            match web.unserved_at(&request.host, self.port, route.is_some() && owner.kind != Kind::Ingress) {
                Some((_, Unserved::Faulty(trouble))) => {
                    Some(Step::of(Layer::Class, Trouble { certain: false, ..trouble }))
                }
                _ => None,
            };
        let losers =
            web.rivals_of(owner, &request.host).into_iter().map(|trouble| Step::of(Layer::Path, trouble));
        self.steps.extend(
            [class].into_iter().chain(forgotten).chain([Step::ok(Layer::Host, host), path]).chain(losers),
        );
        route
    }

    pub(super) fn written_at(&self, object: &ObjectRef) -> Option<&'a str> {
        self.web.cluster.origin(object.kind, &object.name)
    }

    pub(super) fn no_such_host(&self) -> Step {
        let (cluster, host) = (self.web.cluster, &self.request.host);
        if let Some(gap) =
            [Kind::Ingress, Kind::Gateway, Kind::HTTPRoute].iter().find_map(|it| cluster.gap(it, ""))
        {
            let text = format!("no route that is in view names the host {host}; -n adds a namespace");
            return Step::unknown(Layer::Host, text).because([&gap.cause]);
        }
        let hosts = self.web.hosts();
        let exact = hosts
            .iter()
            .filter_map(|it| if let HostPattern::Exact(name) = it { Some(name.as_str()) } else { None });
        let fix = match near::closest(host, exact) {
            Some(meant) => self.ask_for(&self.request.url().replacen(host.as_str(), meant, 1)),
            None => Fix::words(format_args!(
                "add a rule for {host} to an Ingress, or the name to a route's hostnames"
            )),
        };
        let deeper = |it: &&HostPattern| match it {
            HostPattern::OneLabelBelow(name) => host.ends_with(name.as_str()),
            _ => false,
        };
        let wildcard =
            hosts.iter().find(deeper).map(|it| format!("the star of {it} stands for exactly one label"));
        Step::broken(Layer::Host, format_args!("no route has the host {host}, so the answer is 404"), fix)
            .because((!hosts.is_empty()).then(|| format!("there are routes for {}", some_of(&hosts))))
            .because(wildcard)
            .because(
                self.web
                    .left_out()
                    .take(MOST_LEFT_OUT)
                    .map(|it| format!("{} is left out: {}", it.object, it.cause)),
            )
    }

    fn no_such_path(&self, routes: &[std::sync::Arc<Route>]) -> Step {
        let (host, path) = (&self.request.host, &self.request.path);
        let cause = format!("no rule for {host} matches {}, so the answer is 404", self.request.line());
        let rule = |route: &Route| format!("{} has {}", route.origin, describe(&route.matching));
        if let Some(route) = routes.iter().find(|route| route.matching.path.holds_for(path)) {
            let fix = Fix::words("send the request as that rule has it; -X and -H describe one");
            let escaped =
                path.contains("%2F").then_some("an escaped slash must not change which rule matches");
            return Step::broken(Layer::Path, cause, fix).because([rule(route)]).because(escaped);
        }
        let written = |route: &'_ Route| match &route.matching.path {
            PathMatch::Exact(text) | PathMatch::Prefix(text) => Some(text.clone()),
            PathMatch::Pattern(_) => None,
        };
        let mut nearest: Vec<_> = routes.iter().map(|route| (written(route), route)).collect();
        nearest.sort_by_cached_key(|(text, _)| {
            text.as_ref().map_or(usize::MAX, |it| strsim::levenshtein(it, path))
        });
        let fix = match nearest.first() {
            Some((Some(text), _)) => {
                let url = self.request.url();
                let url = format!("{}{text}", url.strip_suffix(path.as_str()).unwrap_or(&url));
                let fix = self.ask_for(&url);
                Fix { summary: format!("add a rule for {path}, or {}", fix.summary), ..fix }
            }
            _ => Fix::words(format_args!("add a rule for {path}")),
        };
        Step::broken(Layer::Path, cause, fix).because(nearest.iter().take(3).map(|(_, route)| rule(route)))
    }

    pub(super) fn certificate(&self, door: &Door, route: Option<&Route>) -> Step {
        let name = &self.request.server_name;
        match self.web.certificate_for(door, name, route.map(|route| &route.origin)) {
            Served::Valid(text) => Step::ok(Layer::Certificate, text),
            Served::Unknown(text, why) => Step::unchecked(Layer::Certificate, text).because([why]),
            Served::Faulty(trouble) => Step::of(Layer::Certificate, trouble),
        }
    }
}
