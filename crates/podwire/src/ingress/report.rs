//! What a lab is told in place of status and Events.

use std::collections::BTreeSet;

use podwire_lab::{IngressReport, UrlSummary};
use podwire_model::Problem;
use podwire_model::http::{Door, HostPattern, HttpTables, PathMatch};

pub fn for_lab(revision: u64, tables: &HttpTables, problems: &BTreeSet<Problem>) -> String {
    let report = IngressReport { revision, problems: problems.iter().cloned().collect(), urls: urls(tables) };
    serde_json::json!(report).to_string()
}

/// One for each route, and `https` where the host has a certificate of its own.
fn urls(tables: &HttpTables) -> Vec<UrlSummary> {
    let mut urls = BTreeSet::new();
    for listener in tables.listeners.values() {
        let door = &listener.door;
        for (host, site) in tables.sites.get(door).into_iter().flat_map(|hosts| hosts.iter()) {
            let name = host.to_string();
            let secured = tables.certificates.get(door).is_some_and(|it| it.matching(&name).next().is_some());
            let gateway = match door {
                Door::Ingress if secured != listener.tls => continue,
                Door::Ingress => None,
                Door::Gateway(gateway, _) => Some(gateway),
            };
            let fallback =
                site.fallback.iter().filter(|_| host == HostPattern::Any || site.routes().is_empty());
            urls.extend(site.routes().iter().chain(fallback).map(|route| UrlSummary {
                host: name.clone(),
                path: match &route.matching.path {
                    PathMatch::Prefix(path) if path.is_empty() => "/".into(),
                    PathMatch::Exact(path) | PathMatch::Prefix(path) => path.clone(),
                    PathMatch::Pattern(pattern) => format!("/ ~ {pattern}"),
                },
                tls: listener.tls,
                port: listener.public_port,
                route: route.origin.clone(),
                gateway: gateway.cloned(),
                addresses: Vec::new(),
            }));
        }
    }
    urls.into_iter().collect()
}
