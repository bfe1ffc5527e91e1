//! Whether a request goes to a route's canary.

use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderMap;
use podwire_model::http::options::{Canary, CanaryRule};
use podwire_model::http::{Action, HttpTables, Route, TextMatch};

use super::affinity::Pin;
use super::{Visit, cookies};

/// A canary gets nothing while it has no ready endpoint, and opens no route that is closed.
pub(super) fn choose(canary: &Canary, visit: &Visit<'_>, pin: Option<&Pin>) -> Option<Arc<Route>> {
    if !matches!(visit.route.action, Action::Forward(_)) {
        return None;
    }
    let (own, main) = (endpoints(&canary.route, visit.tables), endpoints(visit.route, visit.tables));
    let pinned = pin
        .filter(|pin| pin.binds_canary)
        .and_then(|pin| pin.among(main).map(|_| false).or_else(|| pin.among(own).map(|_| true)));
    let chosen = !own.is_empty() && pinned.unwrap_or_else(|| takes(&canary.rule, &visit.request.headers));
    chosen.then(|| canary.route.clone())
}

fn endpoints<'a>(route: &Route, tables: &'a HttpTables) -> &'a [SocketAddr] {
    let Action::Forward(shares) = &route.action else { return &[] };
    shares.first().and_then(|share| tables.backends.get(share.backend.as_ref()?)).map_or(&[], |it| it)
}

fn takes(rule: &CanaryRule, headers: &HeaderMap) -> bool {
    let word = |value: &[u8]| match value {
        b"always" => Some(true),
        b"never" => Some(false),
        _ => None,
    };
    let header = rule.header.as_ref().and_then(|name| headers.get(name.as_str()));
    let by_header = header.and_then(|value| match &rule.header_value {
        None => word(value.as_bytes()),
        Some(TextMatch::Exact(exact)) => (value == exact).then_some(true),
        Some(TextMatch::Pattern(pattern)) => pattern.regex().is_match(value.to_str().ok()?).then_some(true),
    });
    by_header
        .or_else(|| word(cookies(headers, rule.cookie.as_ref()?).next()?))
        .unwrap_or_else(|| rule.weight > 0 && rand::random_range(0..rule.total.max(1)) < rule.weight)
}
