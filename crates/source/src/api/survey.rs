//! Lists all that diagnosis reads, as far as the user may.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use podwire_model::facts::{Facts, Gap, Phase, Source};
use podwire_model::http::ingress::{Classes, Ingress};
use podwire_model::http::{Hosts, Resource, gateway};
use podwire_model::settings::Settings;
use podwire_model::{Kind, Name, ObjectName};

use super::Api;
use super::error::{Error, Result, Rule};
use super::list::{Freshness, List};
use super::rule::{metallb_rule, rule};
use crate::survey::{
    AGENT_CONFIG_MAP, COREDNS_CONFIG_MAP, Collector, Routes, SANDBOX_REASONS, named_secrets, unknown,
};
use crate::wire::Encoded;

const KINDS: [Kind; 8] = [
    Kind::Pod,
    Kind::EndpointSlice,
    Kind::Service,
    Kind::Node,
    Kind::Namespace,
    Kind::ServiceCIDR,
    Kind::NetworkPolicy,
    Kind::ClusterNetworkPolicy,
];
const DAEMON_SETS: Rule = Rule { verb: "list", group: "apps", resource: "daemonsets" };
const EVENTS: Rule = Rule { verb: "list", group: "", resource: "events" };
const CONFIG_MAPS: Rule = Rule { verb: "list", group: "", resource: "configmaps" };
const SECRETS_AT_ONCE: usize = 16;

struct Survey<'a> {
    api: &'a Api,
    /// Where to look for a kind that may not be listed in all namespaces.
    fallback: &'a [Name],
    collector: RefCell<Collector>,
}

type Take<'a> = Box<dyn Fn(&mut Collector, Encoded<'_>) + 'a>;

/// One kind, and what of it is wanted.
struct Query<'a> {
    kind: String,
    rule: Rule,
    namespaced: bool,
    fields: String,
    take: Take<'a>,
}

impl<'a> Query<'a> {
    fn new(kind: &str, rule: Rule, take: impl Fn(&mut Collector, Encoded<'_>) + 'a) -> Query<'a> {
        Query { kind: kind.into(), rule, namespaced: true, fields: String::new(), take: Box::new(take) }
    }
}

impl Api {
    /// The namespace of the kubeconfig's context, or else `default`.
    pub fn default_namespace(&self) -> Name {
        self.client.default_namespace().into()
    }

    /// A kind that the user may not list everywhere is read in `namespaces`, and noted as a gap.
    pub async fn survey(&self, namespaces: &[Name]) -> Result<Facts> {
        self.survey_with(namespaces, None).await
    }

    /// The same, and with `routes` also Ingresses and Gateways.
    pub async fn survey_with(&self, namespaces: &[Name], routes: Option<Routes<'_>>) -> Result<Facts> {
        let taken = Some(jiff::Timestamp::now().as_second());
        let survey = Survey { api: self, fallback: namespaces, collector: RefCell::default() };
        let compiled = KINDS.map(|kind| Query {
            namespaced: matches!(kind, Kind::Pod | Kind::Service | Kind::EndpointSlice | Kind::NetworkPolicy),
            ..Query::new(&kind.to_string(), rule("list", kind), move |all, object| all.add(kind, object))
        });
        let daemons =
            Query::new("DaemonSet", DAEMON_SETS, |all, object| all.add_workload("DaemonSet", object));
        try_join_all(compiled.into_iter().chain([daemons]).map(|query| survey.everywhere(query))).await?;
        tokio::try_join!(survey.sandbox_events(), survey.config_maps())?;
        tokio::try_join!(survey.own_resources(), survey.http_policies(), survey.routes(routes))?;
        let mut facts = survey.collector.into_inner().finish();
        facts.gaps.sort_by(|a, b| a.kind.cmp(&b.kind));
        facts.gaps.dedup_by(|a, b| a.kind == b.kind);
        Ok(Facts { source: Source::Cluster(self.location()), taken, ..facts })
    }
}

impl Survey<'_> {
    /// The server has no cache of Events, so it is asked only when a pod may have one.
    async fn sandbox_events(&self) -> Result<()> {
        let waits = |collector: &Collector| {
            collector.facts.pods.iter().any(|pod| pod.phase == Phase::Pending && !pod.node.is_empty())
        };
        if waits(&self.collector.borrow()) {
            let query = |reason| Query {
                fields: format!("reason={reason}"),
                ..Query::new("Event", EVENTS, Collector::add_event)
            };
            try_join_all(SANDBOX_REASONS.map(|reason| self.everywhere(query(reason)))).await?;
        }
        Ok(())
    }

    /// Anyone can give a ConfigMap our name, so only the one beside the agents counts. Their pods come first,
    /// because Pod Security lets anyone write a template for the host's network.
    async fn config_maps(&self) -> Result<()> {
        let agents = {
            let Facts { pods, workloads, .. } = &self.collector.borrow().facts;
            let mut all = pods.iter().chain(workloads.iter().map(|workload| &workload.template));
            all.find(|pod| pod.is_agent()).map(|pod| pod.name.namespace.clone())
        };
        let wanted = agents.iter().map(|namespace| (namespace.as_str(), AGENT_CONFIG_MAP));
        let read = async |(namespace, name): (&str, &str)| {
            let fields = format!("metadata.name={name}");
            let query = Query { fields, ..Query::new("ConfigMap", CONFIG_MAPS, Collector::add_config_map) };
            self.within(query, namespace).await
        };
        try_join_all(wanted.chain([COREDNS_CONFIG_MAP]).map(read)).await.map(drop)
    }

    /// Those that the agents follow under their settings, but never a Secret.
    async fn own_resources(&self) -> Result<()> {
        let Some(settings) = self.collector.borrow().facts.settings.clone() else { return Ok(()) };
        let (balances, has_pools) = (settings.load_balancer.active(), settings.pod_pools.active());
        let kinds = [
            (Kind::IPAddressPool, balances),
            (Kind::L2Advertisement, balances),
            (Kind::BGPAdvertisement, balances),
            (Kind::Community, balances),
            (Kind::BGPPeer, settings.speaks_bgp()),
            (Kind::PodPool, has_pools),
            (Kind::PodBlock, has_pools),
        ];
        let metallb = settings.load_balancer.metallb_namespace.as_str();
        let places = kinds.into_iter().filter(|&(_, wanted)| wanted).flat_map(|(kind, _)| {
            let ours = (kind != Kind::Community).then(|| (kind, rule("list", kind), ""));
            let is_shared = !metallb.is_empty() && !matches!(kind, Kind::PodPool | Kind::PodBlock);
            ours.into_iter().chain(is_shared.then(|| (kind, metallb_rule("list", kind), metallb)))
        });
        let read = |(kind, rule, namespace): (Kind, _, _)| {
            self.within(Query::new(&kind.to_string(), rule, move |all, it| all.add(kind, it)), namespace)
        };
        try_join_all(places.map(read)).await.map(drop)
    }

    /// Whether podwire may have this switched on, as far as the user can see.
    fn may_be_on(&self, switch: fn(&Settings) -> bool) -> bool {
        let facts = &self.collector.borrow().facts;
        let is_hidden = || ["DaemonSet", "ConfigMap"].iter().any(|kind| facts.gap(kind, "").is_some());
        facts.settings.as_ref().map_or_else(is_hidden, switch)
    }

    async fn all_of(&self, kinds: &[Kind]) -> Result<()> {
        let query = |&kind: &Kind| Query {
            namespaced: !matches!(kind, Kind::IngressClass | Kind::GatewayClass),
            ..Query::new(&kind.to_string(), rule("list", kind), move |all, object| all.add(kind, object))
        };
        try_join_all(kinds.iter().map(|kind| self.everywhere(query(kind)))).await.map(drop)
    }

    fn has(&self, kind: Kind) -> bool {
        self.collector.borrow().facts.http.resources.iter().any(|it| it.reference().kind == kind)
    }

    /// Also where they are switched off, since their authors count on them.
    async fn http_policies(&self) -> Result<()> {
        self.all_of(if self.may_be_on(|_| true) { &[Kind::HTTPPolicy] } else { &[] }).await
    }

    /// The other kinds are of no use without an Ingress or a Gateway.
    async fn routes(&self, routes: Option<Routes<'_>>) -> Result<()> {
        use Kind::*;
        let Some(routes) = routes else { return Ok(()) };
        let is_on = self.may_be_on(|settings| settings.ingress.enabled);
        self.all_of(if is_on { &[Ingress, Gateway] } else { &[Ingress] }).await?;
        let of_gateways = [GatewayClass, HTTPRoute, GRPCRoute, ReferenceGrant].map(|kind| (kind, Gateway));
        let kinds = [(IngressClass, Ingress)].into_iter().chain(of_gateways);
        self.all_of(&Vec::from_iter(kinds.filter(|&(_, of)| self.has(of)).map(|(kind, _)| kind))).await?;

        let (named, wanted) = {
            let facts = &self.collector.borrow().facts;
            (named_secrets(facts), wanted_secrets(facts, routes, is_on))
        };
        let secrets = stream::iter(named).map(|name| self.secret(wanted.contains(&name), name));
        secrets.buffer_unordered(SECRETS_AT_ONCE).try_collect().await
    }

    /// One by one, since a list would bring every key of the cluster here.
    async fn secret(&self, is_wanted: bool, name: ObjectName) -> Result<()> {
        let why = match is_wanted {
            true => match self.api.get(rule("get", Kind::Secret), &name).await {
                Ok(secret) => {
                    secret
                        .iter()
                        .for_each(|it| self.collector.borrow_mut().add(Kind::Secret, Encoded::Json(it)));
                    return Ok(());
                }
                Err(refusal @ Error::Forbidden(_)) => refusal.to_string(),
                Err(error) => return Err(error),
            },
            false => "it was not asked for".into(),
        };
        self.collector.borrow_mut().facts.http.secrets.push(unknown(name, &why));
        Ok(())
    }

    async fn within(&self, query: Query<'_>, namespace: &str) -> Result<()> {
        let refusal = self.list(&query, namespace).await?;
        refusal.into_iter().for_each(|refusal| self.note_gap(&query, Vec::new(), refusal));
        Ok(())
    }

    async fn everywhere(&self, query: Query<'_>) -> Result<()> {
        let Some(refusal) = self.list(&query, "").await? else { return Ok(()) };
        let mut known_in = Vec::new();
        for namespace in self.fallback.iter().filter(|_| query.namespaced) {
            if self.list(&query, namespace).await?.is_none() {
                known_in.push(namespace.clone());
            }
        }
        self.note_gap(&query, known_in, refusal);
        Ok(())
    }

    fn note_gap(&self, query: &Query, known_in: Vec<Name>, refusal: Error) {
        let gap = Gap { kind: query.kind.as_str().into(), known_in, cause: refusal.to_string() };
        self.collector.borrow_mut().facts.gaps.push(gap);
    }

    /// Gives the server's refusal, if the user lacks the right.
    async fn list(&self, query: &Query<'_>, namespace: &str) -> Result<Option<Error>> {
        // The largest kinds come from the server's cache, in one piece.
        let large = matches!(query.rule.resource, "pods" | "services" | "endpointslices");
        let freshness = if large { Freshness::Any } else { Freshness::Latest };
        let selector = ("fieldSelector", query.fields.as_str());
        let mut list = match List::within(self.api, query.rule, namespace, selector, &freshness).await {
            Ok(list) => list,
            Err(refusal @ Error::Forbidden(_)) => return Ok(Some(refusal)),
            // An older server has no ServiceCIDRs, and a custom resource needs its definition.
            Err(error) if error.code() == Some(404) && !query.rule.group.is_empty() => return Ok(None),
            Err(error) => return Err(error),
        };
        while let Some(item) = list.next().await? {
            (query.take)(&mut self.collector.borrow_mut(), item.encoded());
        }
        Ok(None)
    }
}

fn wanted_secrets(facts: &Facts, routes: Routes<'_>, is_on: bool) -> BTreeSet<ObjectName> {
    let hosts = match routes {
        Routes::All => return named_secrets(facts),
        _ if !is_on => return BTreeSet::new(),
        Routes::Served => None,
        Routes::For(hosts) => Some(hosts),
    };
    let settings = facts.settings.clone().unwrap_or_default().ingress;
    let mut classes = Classes::new(&settings);
    facts.http.classes().for_each(|class| classes.set(class.name.clone(), Some(class.clone())));
    let has_a_say = |ingress: &Ingress| {
        let mut own = Hosts::default();
        let patterns =
            ingress.rules.iter().map(|rule| &rule.host).chain(ingress.tls.iter().flat_map(|it| &it.hosts));
        patterns.for_each(|host| _ = own.set(host.clone(), Some(())));
        own.is_empty()
            || hosts.is_none_or(|hosts| hosts.iter().any(|host| own.matching(host).next().is_some()))
    };
    let is_ours = |name: &Name| {
        *name == settings.class_name
            || facts.http.resources.iter().any(|it| {
                matches!(it, Resource::Gateway(gateway::Resource::Class(class, _))
                    if class.name == *name && class.controller == gateway::CONTROLLER)
            })
    };
    let served = facts.http.resources.iter().filter(|resource| match resource {
        Resource::Ingress(ingress) => classes.serves(&ingress.class) && has_a_say(ingress),
        Resource::Gateway(gateway::Resource::Gateway(gateway, _)) => is_ours(&gateway.class),
        _ => false,
    });
    served.flat_map(Resource::secrets).chain(facts.default_certificate()).collect()
}
