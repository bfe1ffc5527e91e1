//! Feeds the proxy's own compiler from facts, with stand-ins for what facts never hold.

use std::collections::BTreeSet;

use podwire_compile::http::HttpCompiler;
use podwire_model::cluster::{self, Change, Namespace, Object};
use podwire_model::facts::{self, Facts, INGRESS_LABEL, Logins, Owner, Phase, Pod, Source};
use podwire_model::http::Resource;
use podwire_model::http::gateway::CONTROLLER;
use podwire_model::http::ingress::{IngressClass, Secret};
use podwire_model::labels::NAMESPACE_NAME;
use podwire_model::settings::Settings;
use podwire_model::{Kind, ObjectName};

use super::proxies::{NAME, home, proxies};
use crate::Cluster;

/// A stand-in has this for its key, or else what is wrong with it.
const SOUND: &str = "sound";

impl Cluster {
    /// What `podwire ingress` would work out under these settings.
    pub fn compile_routes(&self, settings: &Settings) -> HttpCompiler {
        self.compile_routes_with(settings, None)
    }

    fn compile_routes_with(&self, settings: &Settings, class: Option<IngressClass>) -> HttpCompiler {
        let mut compiler = HttpCompiler::new(settings);
        compiler.set_namespace(&home(self));
        compiler
            .check_certificates_with(|it| String::from_utf8(it.key.clone()).ok().filter(|key| key != SOUND));
        let secrets = self.http.secrets.iter().filter(|secret| settings.ingress.may_read(&secret.name));
        let secrets = secrets.map(|secret| Resource::Secret(stand_in(secret)));
        let routes = self.http.resources.iter().filter(|it| !matches!(it, Resource::Policy(_))).cloned();
        let resources = secrets.chain(class.map(Resource::Class)).chain(routes);
        let objects = (self.namespaces.iter().cloned().map(Object::Namespace))
            .chain(self.services.iter().map(|service| Object::Service(service.core.clone().into())))
            .chain(self.slices.iter().map(|slice| Object::EndpointSlice(slice.core.clone())))
            .chain(resources.map(|resource| Object::Http(resource.into())));
        let problems = self.http.problems.chunk_by(|a, b| a.object == b.object);
        let problems = problems.filter(|all| all[0].object.kind != Kind::HTTPPolicy);
        (objects.map(Change::Put))
            .chain(problems.map(|all| Change::Problems(all[0].object.clone(), all.to_vec())))
            .for_each(|change| compiler.apply(change));
        compiler.compile();
        compiler
    }
}

/// Whether podwire's proxy is meant to run. Where its settings are not in view, by the signs of it.
pub fn is_enabled(cluster: &Cluster) -> bool {
    cluster.settings.as_ref().map_or_else(
        || {
            cluster.source == Source::Manifests
                || !proxies(cluster).is_empty()
                || cluster.gap(Kind::Pod, &home(cluster)).is_some()
                || cluster.http.classes().any(|class| class.controller == CONTROLLER)
        },
        |settings| settings.ingress.enabled,
    )
}

/// Manifests are asked what podwire would make of them, so it is given every class that they leave open.
pub fn compile(cluster: &Cluster) -> HttpCompiler {
    let mut settings = cluster.settings_or_default();
    if !is_enabled(cluster) {
        let mut idle = HttpCompiler::new(&settings);
        idle.compile();
        return idle;
    }
    let mut class = None;
    if cluster.source == Source::Manifests && cluster.settings.is_none() {
        let defined = BTreeSet::from_iter(cluster.http.classes().map(|class| &class.name));
        let named = BTreeSet::from_iter(cluster.http.ingresses().filter_map(|it| it.class.name()));
        settings.ingress.take_over = named.difference(&defined).copied().cloned().collect();
        let own = settings.ingress.class_name.clone();
        class = (!defined.contains(&own) && !cluster.http.classes().any(|class| class.is_default))
            .then(|| IngressClass { name: own, controller: CONTROLLER.into(), is_default: true });
    }
    cluster.compile_routes_with(&settings, class)
}

/// Compiles as the real one does. One that was not read is taken to be good.
fn stand_in(secret: &facts::Secret) -> Secret {
    let unknown = secret.unknown.is_some();
    let logins = secret.logins.or(unknown.then_some(Logins { any_usable: true, unusable: 0 }));
    let file = logins.map(|Logins { any_usable, unusable }| {
        "user:{PLAIN}\n".repeat(any_usable.into()) + &"unusable\n".repeat(unusable.min(1000) as usize)
    });
    // Copies of one certificate must stay equal, and others differ.
    let certificate = secret.certificate.iter().flatten().next();
    let outline = format!("{:?}", certificate.map(|it| (&it.names, it.not_before, it.not_after)));
    let fault = secret.certificate.as_ref().and_then(|it| it.clone().err());
    let pair = [(Secret::CHAIN, outline), (Secret::KEY, fault.unwrap_or(SOUND.into()))];
    let pair = pair.into_iter().filter(|_| unknown || secret.certificate.is_some());
    let texts = pair.chain(file.map(|file| (Secret::USERS, file)));
    let data = texts.map(|(key, text)| (key.into(), text.into_bytes()));
    Secret { name: secret.name.clone(), data: data.collect() }
}

/// Gives manifests the ingress pod that the chart would, since policy is about pods.
pub fn add_proxy(facts: &mut Facts) {
    if facts.source != Source::Manifests || facts.pods.iter().any(Pod::is_ingress) {
        return;
    }
    let Some(node) = facts.nodes.first() else { return };
    let name = ObjectName::new(home(facts), NAME);
    let is_free = |address: &_| !facts.pods.iter().any(|pod| pod.addresses.contains(address));
    let addresses = node.pod_ranges.iter().filter_map(|range| range.hosts().skip(2).find(is_free)).collect();
    let labels = INGRESS_LABEL.split_once('=').into_iter().collect();
    let core =
        cluster::Pod { name: name.clone(), node: node.name.clone(), addresses, labels, ..Default::default() };
    let workload = Owner::new("Deployment", NAME);
    let running =
        Pod { invented: true, invented_node: true, phase: Phase::Running, ready: true, ..Pod::default() };
    let pod = Pod { core, owner: workload.clone(), workload, ..running };
    facts.pods.insert(facts.pods.partition_point(|it| it.name < name), pod);
    if let Err(at) = facts.namespaces.binary_search_by(|it| it.name.cmp(&name.namespace)) {
        let labels = [(NAMESPACE_NAME, name.namespace.as_str())].into_iter().collect();
        facts.namespaces.insert(at, Namespace { name: name.namespace, labels });
    }
}
