//! Follows all kinds at once, and says when the view is complete and when it is stale.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::{join_all, join4};
use parking_lot::Mutex;
use podwire_model::cluster::Change;
use podwire_model::settings::IngressSettings;
use podwire_model::{Kind, Name, ObjectName};
use tokio::sync::mpsc::{Permit, Sender, UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use super::Api;
use super::balancing::{Balancing, News};
use super::error::Rule;
use super::list::Freshness;
use super::reflector::Reflector;
use super::rule::{metallb_rule, rule};
use super::secrets::{Secrets, USEFUL_TYPES};
use crate::Update;

/// What to follow besides Nodes.
#[derive(Debug, Clone)]
pub struct Scope {
    /// With their EndpointSlices and ServiceCIDRs.
    pub services: bool,
    /// For one who hands out addresses, and routes nothing.
    pub without_slices: bool,
    pub namespaces: bool,
    /// Of both kinds.
    pub policies: bool,
    /// A node, whose pods come as [`Update::LocalPods`].
    pub pods_of: Option<Name>,
    /// All pods, for as long as this is true. A brief false may go unnoticed: the watch has stopped
    /// only once [`Update::PodsDropped`] says so.
    pub pods: watch::Receiver<bool>,
    pub balancing: Balancing,
    /// With their PodBlocks.
    pub pod_pools: bool,
    /// Routes with their classes, backends and Secrets, and then no Nodes.
    pub http: Option<IngressSettings>,
    /// The only ones whose Secrets are read for routes. Without any, all.
    pub secret_namespaces: Vec<Name>,
    pub http_policies: bool,
    /// The first lists are no older than the start of the watch. That is dearer for the server.
    pub latest: bool,
}

impl Default for Scope {
    fn default() -> Scope {
        let (_, pods) = watch::channel(false);
        Scope {
            services: false,
            without_slices: false,
            namespaces: false,
            policies: false,
            pods_of: None,
            pods,
            balancing: Balancing::default(),
            pod_pools: false,
            http: None,
            secret_namespaces: Vec::new(),
            http_policies: false,
            latest: false,
        }
    }
}

/// What one reflector follows.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    All(Kind),
    PodsOf(Name),
    /// Of this namespace, or of all.
    RouteSecrets(Name),
    /// This and the next two go through [`super::balancing`].
    Balancing(Kind),
    /// With the namespace.
    MetalLb(Kind, Name),
    Secret(ObjectName),
}

const ALL_PODS: Feed = Feed::All(Kind::Pod);

impl Feed {
    pub fn kind(&self) -> Kind {
        match self {
            Feed::All(kind) | Feed::Balancing(kind) | Feed::MetalLb(kind, _) => *kind,
            Feed::PodsOf(_) => Kind::Pod,
            Feed::RouteSecrets(_) | Feed::Secret(_) => Kind::Secret,
        }
    }

    pub fn rule(&self, verb: &'static str) -> Rule {
        match self {
            Feed::MetalLb(kind, _) => metallb_rule(verb, *kind),
            _ => rule(verb, self.kind()),
        }
    }

    /// Empty for all.
    pub fn namespace(&self) -> &str {
        match self {
            Feed::MetalLb(_, namespace) | Feed::RouteSecrets(namespace) => namespace,
            Feed::Secret(secret) => &secret.namespace,
            Feed::All(_) | Feed::PodsOf(_) | Feed::Balancing(_) => "",
        }
    }

    /// A field selector, which may be empty.
    pub fn fields(&self) -> String {
        const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
        match self {
            Feed::All(Kind::Pod) => UNFINISHED.into(),
            Feed::RouteSecrets(_) => USEFUL_TYPES.into(),
            Feed::All(_) | Feed::Balancing(_) | Feed::MetalLb(..) => String::new(),
            // RBAC takes this selector for the name, so a rule for that one Secret is enough.
            Feed::Secret(secret) => format!("metadata.name={}", secret.name),
            Feed::PodsOf(node) => format!("spec.nodeName={node},{UNFINISHED}"),
        }
    }

    fn is_balancing(&self) -> bool {
        matches!(self, Feed::Balancing(_) | Feed::MetalLb(..) | Feed::Secret(_))
    }
}

impl Api {
    /// Goes on through every failure, until the receiver is dropped.
    pub async fn watch(&self, scope: Scope, updates: Sender<Update>) {
        let http = scope.http.is_some();
        let kinds = [
            (Kind::Node, !http),
            (Kind::Namespace, scope.namespaces || http),
            (Kind::ServiceCIDR, scope.services),
            (Kind::Service, scope.services || http),
            (Kind::EndpointSlice, (scope.services && !scope.without_slices) || http),
            (Kind::NetworkPolicy, scope.policies),
            (Kind::ClusterNetworkPolicy, scope.policies),
            (Kind::PodPool, scope.pod_pools),
            (Kind::PodBlock, scope.pod_pools),
            (Kind::HTTPPolicy, scope.http_policies),
            (Kind::IngressClass, http),
            (Kind::Ingress, http),
            (Kind::GatewayClass, http),
            (Kind::Gateway, http),
            (Kind::HTTPRoute, http),
            (Kind::GRPCRoute, http),
            (Kind::ReferenceGrant, http),
        ];
        let feeds = kinds.into_iter().filter_map(|(kind, wanted)| wanted.then_some(Feed::All(kind)));
        let feeds: Vec<Feed> = feeds.chain(scope.pods_of.map(Feed::PodsOf)).collect();
        let (aside, news) = unbounded_channel();
        let first_list = if scope.latest { Freshness::Latest } else { Freshness::Any };
        let secrets = scope.http.map(|settings| Secrets::new(self, &settings, &scope.secret_namespaces));
        // The resources of balancers count as one more list.
        let unlisted = (feeds.len() + 1 + secrets.iter().flat_map(Secrets::feeds).count()).into();
        let outlet = Outlet { updates, aside, first_list, secrets, unlisted, faults: Mutex::default() };
        let balancing = self.follow_balancing(&scope.balancing, news, &outlet);
        let always = join_all(feeds.into_iter().map(|feed| Reflector::new(self, feed, &outlet).run()));
        tokio::select! {
            _ = join4(balancing, always, self.follow_pods(scope.pods, &outlet), self.follow_secrets(&outlet)) => {}
            () = outlet.updates.closed() => {}
        }
    }

    async fn follow_pods(&self, mut wanted: watch::Receiver<bool>, outlet: &Outlet) {
        loop {
            until(&mut wanted, true).await;
            tokio::select! {
                () = Reflector::new(self, ALL_PODS, outlet).run() => {}
                () = until(&mut wanted, false) => {}
            }
            outlet.send(Update::PodsDropped).await;
            outlet.health(&ALL_PODS, None).await;
        }
    }
}

/// A switch that nobody holds any more stays as it is.
async fn until(switch: &mut watch::Receiver<bool>, position: bool) {
    if switch.wait_for(|&now| now == position).await.is_err() {
        pending().await
    }
}

/// Where the reflectors' news is joined.
pub struct Outlet {
    updates: Sender<Update>,
    aside: UnboundedSender<(Feed, News)>,
    pub first_list: Freshness,
    pub secrets: Option<Secrets>,
    unlisted: AtomicUsize,
    faults: Mutex<BTreeMap<Feed, String>>,
}

impl Outlet {
    pub async fn changes(&self, feed: &Feed, mut changes: Vec<Change>) {
        match feed {
            _ if changes.is_empty() => {}
            Feed::All(kind) => {
                if let Some(secrets) = &self.secrets {
                    secrets.precede(*kind, &mut changes).await;
                }
                self.send(Update::Changes(changes)).await;
            }
            Feed::RouteSecrets(_) => self.send(Update::Changes(changes)).await,
            Feed::PodsOf(_) => self.send(Update::LocalPods(changes)).await,
            _ => self.set_aside(feed, News::Changes(changes)),
        }
    }

    /// Once for each reflector.
    pub async fn listed(&self, feed: &Feed) {
        if *feed == ALL_PODS {
            self.send(Update::PodsListed).await;
        } else if feed.is_balancing() {
            self.set_aside(feed, News::Listed);
        } else {
            self.secrets.iter().for_each(|secrets| secrets.listed(feed.kind()));
            self.count_listed().await;
        }
    }

    pub async fn count_listed(&self) {
        if self.unlisted.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.send(Update::Synced).await;
        }
    }

    /// When one kind fails the others mostly do too, so only the first fault is told.
    pub async fn health(&self, feed: &Feed, fault: Option<String>) {
        if feed.is_balancing() {
            return self.set_aside(feed, News::Health(fault));
        }
        // Room comes first, so that a reflector that is stopped here leaves no change untold.
        let Some(room) = self.room().await else { return };
        let mut faults = self.faults.lock();
        let before = faults.values().next().cloned();
        match fault {
            Some(fault) => faults.insert(feed.clone(), fault),
            None => faults.remove(feed),
        };
        let after = faults.values().next().cloned();
        if after != before {
            room.send(Update::Health(after));
        }
    }

    pub async fn room(&self) -> Option<Permit<'_, Update>> {
        self.updates.reserve().await.ok()
    }

    pub fn set_aside(&self, feed: &Feed, news: News) {
        let _ = self.aside.send((feed.clone(), news));
    }

    pub async fn send(&self, update: Update) {
        // With the receiver gone, `watch` is about to return.
        let _ = self.updates.send(update).await;
    }
}
