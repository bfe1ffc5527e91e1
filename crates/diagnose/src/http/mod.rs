//! Ingresses, Gateways and HTTP policy, as `why` and `doctor` both judge them. The routes are the compiler's.

mod backends;
mod certificates;
mod classes;
mod compile;
mod proxies;
mod shadows;

use std::collections::BTreeSet;
use std::fmt::Write;

use podwire_compile::http::HttpCompiler;
use podwire_model::facts::Source;
use podwire_model::http::ingress::Ingress;
use podwire_model::http::{Door, HostPattern, Hosts, HttpTables, Match, PathMatch, Site, TextMatch};
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};

pub use self::certificates::Served;
pub use self::classes::Unserved;
pub use self::compile::{add_proxy, compile, is_enabled};
pub use self::proxies::Entrance;
use crate::balancer::Trouble;
use crate::doctor::Fault;
use crate::{Cluster, Fix};

pub struct Web<'a> {
    pub cluster: &'a Cluster,
    pub compiler: &'a HttpCompiler,
    pub tables: &'a HttpTables,
}

impl<'a> Web<'a> {
    pub fn new(cluster: &'a Cluster, compiler: &'a HttpCompiler) -> Web<'a> {
        Web { cluster, compiler, tables: compiler.tables() }
    }

    /// Whether there is any reason to look for a route.
    pub fn may_serve(cluster: &Cluster) -> bool {
        cluster.http.resources.iter().any(|it| it.reference().kind != Kind::HTTPPolicy)
            || cluster.http.problems.iter().any(|it| it.object.kind != Kind::HTTPPolicy)
            || cluster.settings.as_ref().is_some_and(|settings| settings.ingress.enabled)
    }

    /// Of the objects that could not be read at all.
    pub fn left_out(&self) -> impl Iterator<Item = &'a Problem> {
        let problems = self.cluster.http.problems.iter();
        problems.filter(|it| it.object.kind != Kind::HTTPPolicy && self.resource(&it.object).is_none())
    }

    /// One that podwire serves.
    pub fn ingress(&self, name: &ObjectName) -> Option<&'a Ingress> {
        self.compiler.ingress(name)
    }

    pub fn problems_of(&self, object: &ObjectRef) -> impl Iterator<Item = &'a Problem> + use<'a> {
        self.tables.problems.get(object).into_iter().flatten()
    }

    /// All that have a name.
    pub fn hosts(&self) -> BTreeSet<HostPattern> {
        let sites = self.tables.sites.values().flat_map(Hosts::iter).filter(|(_, site)| is_used(site));
        sites.map(|(host, _)| host).filter(|host| *host != HostPattern::Any).collect()
    }

    /// The most specific that has routes.
    pub fn host_at(&self, door: &Door, host: &str) -> Option<(HostPattern, &'a Site)> {
        let hosts = self.tables.sites.get(door)?;
        let site = hosts.matching(host).next().filter(|site| is_used(site))?;
        // Hosts with the same routes may share a site.
        let patterns =
            hosts.iter().filter(|(it, other)| std::sync::Arc::ptr_eq(site, other) && covers(it, host));
        Some((patterns.map(|(pattern, _)| pattern).max_by_key(Web::rank)?, site))
    }

    /// Zero for any host, and more for a narrower pattern.
    pub fn rank(host: &HostPattern) -> usize {
        match host {
            HostPattern::Any => 0,
            HostPattern::Below(name) | HostPattern::OneLabelBelow(name) => name.len(),
            HostPattern::Exact(_) => usize::MAX,
        }
    }

    /// In manifests, what is missing may be in other files.
    fn is_whole(&self) -> bool {
        self.cluster.source != Source::Manifests
    }
}

fn is_used(site: &Site) -> bool {
    !site.routes().is_empty() || site.fallback.is_some()
}

fn covers(pattern: &HostPattern, host: &str) -> bool {
    let mut hosts = Hosts::default();
    hosts.set(pattern.clone(), Some(()));
    hosts.matching(host).next().is_some()
}

/// As a whole word, since one name is often a part of another.
fn mentions(text: &str, name: impl ToString) -> bool {
    let name = name.to_string();
    text.split([' ', ',', ':']).any(|word| word == name)
}

/// As kubectl takes it. Other projects have kinds with the Gateway API's names.
fn resource_name(kind: Kind) -> String {
    let name = kind.to_string().to_ascii_lowercase();
    if kind == Kind::Ingress { name } else { format!("{name}.{}", podwire_model::http::gateway::GROUP) }
}

/// "the prefix /api, with the method GET". A value may be a token, and is left out.
pub fn describe(matching: &Match) -> String {
    let mut text = match &matching.path {
        PathMatch::Exact(path) => format!("the exact path {path}"),
        PathMatch::Prefix(path) if path.is_empty() => "the prefix /".into(),
        PathMatch::Prefix(path) => format!("the prefix {path}"),
        PathMatch::Pattern(pattern) => format!("the pattern {pattern}"),
    };
    let named = |what: &str, tests: &[(Name, TextMatch)]| {
        Vec::from_iter(tests.iter().map(|(name, _)| format!("the {what} {name}")))
    };
    let method = matching.method.iter().map(|method| format!("the method {method}"));
    let tests = method.chain(named("header", &matching.headers)).chain(named("parameter", &matching.query));
    for (at, test) in tests.enumerate() {
        let _ = write!(text, "{} {test}", if at == 0 { ", with" } else { " and" });
    }
    text
}

/// Why the cluster's HTTPPolicies have no effect.
pub fn unenforced(cluster: &Cluster) -> Option<Trouble> {
    let settings = cluster.settings.as_ref()?;
    let (setting, is_on) = match settings.policy.enabled {
        true => ("httpPolicy.enabled", settings.http_policy.enabled),
        false => ("policy.enabled", false),
    };
    (!is_on).then(|| {
        let cause = format!("HTTP policy is not enforced, since podwire runs with {setting}=false");
        let fix =
            Fix::helm("have podwire enforce it, or delete the HTTPPolicies", &format!("{setting}=true"));
        Trouble::new(Fault::PolicyUnenforced, cause, fix)
    })
}

pub fn revive_guard(cluster: &Cluster, node: &Name) -> Fix {
    match (&cluster.source, cluster.pods.iter().find(|pod| pod.is_agent() && pod.node == *node)) {
        (Source::Lab(_), _) => Fix::words("start it again; `podwire lab apply` starts one that has died"),
        (_, Some(pod)) => {
            let summary =
                "create the agent's pod anew; the log of its container http-guard says why it ended";
            Fix::kubectl(summary, "delete", "pod", &pod.name, &[])
        }
        _ => Fix::words("start the container http-guard, beside that node's agent"),
    }
}
