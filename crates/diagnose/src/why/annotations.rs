//! What redirects, closes or guards a route, in the order in which the proxy looks at it.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::http::options::{Annotations, Options, Piece, Template, Url};
use podwire_model::http::{Door, Redirect, Route};
use podwire_model::{Kind, ObjectName};
use serde_json::json;

use super::objects::node_at;
use super::visit::Visit;
use super::{Layer, Step};
use crate::Fix;
use crate::words::some_of;

impl Visit<'_> {
    /// Says whether the request goes on.
    pub(super) fn annotations(&mut self, route: &Route) -> bool {
        let (options, origin) = (&*route.options, &route.origin);
        let mut steps = Vec::from_iter(self.source_ranges(route));
        let root = options.app_root.as_ref().filter(|_| self.request.path == "/");
        let redirect = match (options.redirect.as_deref(), root) {
            (Some((status, url)), _) => Some((*status, self.located(url))),
            (_, Some(root)) => Some((302, format!("{}{}", self.request.url().trim_end_matches('/'), root))),
            _ => None,
        };
        match &redirect {
            Some((status, url)) => steps.push(self.redirected(Layer::Annotation, route, *status, url)),
            None => steps.extend(self.guards(options)),
        }
        let ignored = self.web.problems_of(origin).filter(|it| it.reason == Annotations::IGNORED);
        steps.extend(
            ignored.map(|it| Step::warning(Layer::Annotation, &it.cause).with_fix(Fix::words(&it.fix))),
        );
        self.steps.extend(steps);
        redirect.is_none()
    }

    fn source_ranges(&self, route: &Route) -> Option<Step> {
        let (options, origin) = (&route.options, &route.origin);
        let rule = match (&options.allowed, &options.denied[..]) {
            (None, []) => return None,
            (Some(allowed), []) => format!("admits only {}", some_of(allowed.iter())),
            (Some(allowed), denied) => {
                format!("admits only {}, but for {}", some_of(allowed.iter()), some_of(denied))
            }
            (None, denied) => format!("turns away {}", some_of(denied)),
        };
        let Some(&client) = self.seen_as.iter().find(|&&it| !options.admits(it)) else {
            return Some(match self.seen_as.first() {
                Some(client) => {
                    Step::ok(Layer::Annotation, format_args!("{origin} {rule}, and so admits {client}"))
                }
                None => Step::unknown(
                    Layer::Annotation,
                    format_args!("{origin} {rule}; give the client's address as FROM"),
                ),
            });
        };
        let cause = format!("{origin} {rule}, so {client} gets 403");
        let step = match (node_at(self.web.cluster, client), self.web.service_of(&Door::Ingress)) {
            (Some(node), Ok(service)) => {
                let fix = Fix::helm(
                    "let the proxy see its clients' addresses",
                    "ingress.service.externalTrafficPolicy=Local",
                );
                let hidden = format!(
                    "that is {}'s address, since Service {} has externalTrafficPolicy Cluster",
                    node.name, service.name
                );
                Step::broken(Layer::Annotation, cause, fix).because([hidden])
            }
            _ => Step::broken(Layer::Annotation, cause, self.admit(&origin.name, options, client)),
        };
        Some(step.at(self.written_at(origin)))
    }

    fn admit(&self, ingress: &ObjectName, options: &Options, client: IpAddr) -> Fix {
        let findings = self.web.ingress(ingress).into_iter().flat_map(|it| &it.annotations.findings);
        let is_list = |name: &&str| {
            name.ends_with("/whitelist-source-range") || name.ends_with("/allowlist-source-range")
        };
        let names: Vec<_> = findings.map(|it| it.annotation.as_str()).filter(is_list).collect();
        match &options.allowed {
            Some(allowed) if !names.is_empty() && !options.denied.iter().any(|it| it.contains(&client)) => {
                let ranges =
                    Vec::from_iter(allowed.iter().chain([&IpNet::from(client)]).map(IpNet::to_string));
                let annotations: serde_json::Map<_, _> =
                    names.iter().map(|&it| (it.into(), ranges.join(",").into())).collect();
                Fix::patch(
                    "admit the client",
                    "ingress",
                    ingress,
                    json!({"metadata": {"annotations": annotations}}),
                )
            }
            _ => Fix::words(format_args!("take {client} out of denylist-source-range")),
        }
    }

    fn guards(&self, options: &Options) -> Vec<Step> {
        let mut steps = Vec::new();
        steps.extend(options.limits.iter().map(|limits| {
            let all = [
                (limits.per_second, "a second"),
                (limits.per_minute, "a minute"),
                (limits.connections, "at a time"),
            ];
            let set =
                all.into_iter().filter(|&(limit, _)| limit > 0).map(|(limit, per)| format!("{limit} {per}"));
            Step::unchecked(
                Layer::Annotation,
                format_args!("a client's requests are limited to {}", some_of(set)),
            )
        }));
        steps.extend(options.basic_auth.iter().map(|auth| {
            let text =
                format!("it takes a password of Secret {}; without one the answer is 401", auth.secret);
            Step::unchecked(Layer::Annotation, text).because(self.web.unread(&auth.secret))
        }));
        steps.extend(options.external_auth.iter().map(|auth| {
            let text = format!(
                "auth-url has {} decide on each request, and it was not asked",
                self.located(&auth.url)
            );
            let signin =
                auth.signin.iter().map(|url| format!("on 401 the client is sent to {}", self.located(url)));
            Step::unchecked(Layer::Annotation, text).because(signin)
        }));
        steps.extend(options.rewrite.iter().map(|target| {
            Step::ok(
                Layer::Annotation,
                format_args!("rewrite-target makes the path {}", self.written(target)),
            )
        }));
        steps
    }

    pub(super) fn redirected_by_rule(&self, route: &Route, redirect: &Redirect) -> Step {
        let Redirect { status, tls, host, port } = redirect.clone();
        let port = port.or(Some(self.port).filter(|port| tls.is_none() && ![80, 443].contains(port)));
        let url = self.located(&Url { tls, host, port, target: Template(vec![Piece::Path]) });
        self.redirected(Layer::Backend, route, status, &url)
    }

    fn redirected(&self, layer: Layer, route: &Route, status: u16, url: &str) -> Step {
        let text = format!("{} redirects to {url} with {status}, so no backend is asked", route.origin);
        let step = Step::warning(layer, text).at(self.written_at(&route.origin));
        step.with_fix(self.client.question.revisit("follow it, if it leads into this cluster", url))
    }

    pub(super) fn refused(&self, route: &Route, status: u16, reason: &str) -> Step {
        let origin = &route.origin;
        let ingress = self.web.ingress(&origin.name).filter(|_| origin.kind == Kind::Ingress);
        let secret =
            ingress.and_then(|it| it.annotations.secret()).filter(|it| reason.contains(&it.to_string()));
        let problem =
            self.web.problems_of(origin).find(|it| it.cause.contains(reason) || reason.contains(&it.cause));
        let fix = (secret.and_then(|secret| self.web.missing_users(secret)).map(|trouble| trouble.fix))
            .or(problem.map(|problem| self.web.mend(problem)))
            .unwrap_or_else(|| Fix::words("give the rule a Service as its backend"));
        let by_annotation = ingress.is_some_and(|it| {
            secret.is_some()
                || reason.contains("auth-url")
                || it.annotations.problems(origin).any(|it| it.cause == reason)
        });
        let layer = if by_annotation { Layer::Annotation } else { Layer::Backend };
        Step::broken(layer, format_args!("{origin} answers {status}: {reason}"), fix)
            .at(self.written_at(origin))
    }

    fn located(&self, url: &Url) -> String {
        let scheme = if url.tls.unwrap_or(self.request.tls) { "https" } else { "http" };
        let host = url.host.as_deref().unwrap_or(&self.request.host);
        let port = url.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{scheme}://{host}{port}{}", self.written(&url.target))
    }

    /// Without the query, which may hold a token.
    pub(super) fn written(&self, template: &Template) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text.to_string(),
            Piece::Capture(number) => format!("${number}"),
            Piece::Scheme => if self.request.tls { "https" } else { "http" }.into(),
            Piece::Host | Piece::Authority => self.request.host.clone(),
            Piece::Path | Piece::Target | Piece::EscapedTarget => self.request.path.clone(),
            Piece::Query => String::new(),
        };
        template.0.iter().map(piece).collect::<String>().split('?').next().unwrap_or_default().into()
    }
}
