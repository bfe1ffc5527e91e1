//! Follows the Secrets that routes name.
//!
//! One watch brings all Secrets, because a watch for each would not do for thousands of hosts, and the others
//! are dropped unread. A Secret that is newly named is fetched, and sent before the route that names it.
//! Where only some namespaces may be read, each has a watch.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use podwire_model::cluster::{Change, Object};
use podwire_model::http::Resource;
use podwire_model::http::ingress::{ClassChoice, Classes};
use podwire_model::settings::IngressSettings;
use podwire_model::{Kind, Name, ObjectName, ObjectRef};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Api;
use super::error::Result;
use super::list::{Freshness, List};
use super::reflector::Reflector;
use super::rule::rule;
use super::seen::Seen;
use super::watch::{Feed, Outlet};
use crate::{Update, wire};

/// These are large or precious, and of no use to a route.
pub const USEFUL_TYPES: &str = "type!=helm.sh/release.v1,type!=kubernetes.io/service-account-token";
/// The kinds that decide which Secrets are named.
const NAMING: [Kind; 3] = [Kind::Ingress, Kind::IngressClass, Kind::Gateway];
/// How long a change waits for its Secrets.
const PATIENCE: Duration = Duration::from_secs(2);
const FETCHES_AT_ONCE: usize = 8;

pub struct Secrets {
    state: watch::Sender<State>,
    /// By namespace, where the empty one stands for all.
    seen: BTreeMap<Name, Arc<Mutex<Seen>>>,
}

struct State {
    classes: Classes,
    namers: HashMap<ObjectRef, Namer>,
    /// How often each is named.
    named: HashMap<ObjectName, usize>,
    /// Named since the first list began, and not heard of since.
    missed: BTreeSet<ObjectName>,
    unlisted: BTreeSet<Kind>,
}

struct Namer {
    /// Of an Ingress.
    class: Option<ClassChoice>,
    secrets: Vec<ObjectName>,
    counts: bool,
}

/// For each Secret whose count has changed, whether it was named before.
type Before = HashMap<ObjectName, bool>;

impl State {
    fn note(&mut self, change: &Change, before: &mut Before) {
        let (object, resource) = match change {
            Change::Put(Object::Http(resource)) => (resource.reference(), Some(&**resource)),
            Change::Remove(object) => (object.clone(), None),
            _ => return,
        };
        if object.kind == Kind::IngressClass {
            let class = if let Some(Resource::Class(class)) = resource { Some(class.clone()) } else { None };
            self.classes.set(object.name.name, class);
            for (object, namer) in std::mem::take(&mut self.namers) {
                self.count(&namer, -1, before);
                self.enter(object, namer, before);
            }
            return;
        }
        if let Some(former) = self.namers.remove(&object) {
            self.count(&former, -1, before);
        }
        let secrets = resource.map(Resource::secrets).unwrap_or_default();
        if !secrets.is_empty() {
            let class =
                if let Some(Resource::Ingress(it)) = resource { Some(it.class.clone()) } else { None };
            self.enter(object, Namer { class, secrets, counts: false }, before);
        }
    }

    fn enter(&mut self, object: ObjectRef, mut namer: Namer, before: &mut Before) {
        namer.counts = namer.class.as_ref().is_none_or(|class| self.classes.serves(class));
        self.count(&namer, 1, before);
        self.namers.insert(object, namer);
    }

    fn count(&mut self, namer: &Namer, step: isize, before: &mut Before) {
        for name in namer.secrets.iter().filter(|_| namer.counts) {
            let count = self.named.remove(name).unwrap_or_default();
            before.entry(name.clone()).or_insert(count > 0);
            let count = count.saturating_add_signed(step);
            self.named.extend((count > 0).then(|| (name.clone(), count)));
        }
    }
}

impl Secrets {
    pub fn new(api: &Api, settings: &IngressSettings, namespaces: &[Name]) -> Secrets {
        let state = State {
            classes: Classes::new(settings),
            namers: HashMap::new(),
            named: settings.default_secret().map(|name| (name, 1)).into_iter().collect(),
            missed: BTreeSet::new(),
            unlisted: NAMING.into(),
        };
        let namespaces = namespaces.iter().cloned().chain(namespaces.is_empty().then(Name::default));
        let seen = namespaces.map(|namespace| (namespace, api.seen.start(Kind::Secret))).collect();
        Secrets { state: watch::Sender::new(state), seen }
    }

    pub fn feeds(&self) -> impl Iterator<Item = Feed> {
        self.seen.keys().cloned().map(Feed::RouteSecrets)
    }

    /// Nothing for a namespace that is not read.
    pub fn seen_in(&self, namespace: &str) -> Option<&Arc<Mutex<Seen>>> {
        self.seen.get(namespace).or(self.seen.get(""))
    }

    pub fn listed(&self, kind: Kind) {
        self.state.send_if_modified(|state| state.unlisted.remove(&kind));
    }

    /// Whether to read a Secret that the list or the watch brings. If so, a fetch of it is moot.
    pub fn welcome(&self, name: &ObjectName) -> bool {
        self.state.send_if_modified(|state| state.missed.remove(name));
        self.state.borrow().named.contains_key(name)
    }

    /// Waits for the Secrets that `changes` newly name, and adds the removal of those that nothing names now.
    pub async fn precede(&self, kind: Kind, changes: &mut Vec<Change>) {
        if !NAMING.contains(&kind) {
            return;
        }
        let (mut before, mut awaited) = (Before::new(), Vec::new());
        self.state.send_modify(|state| {
            changes.iter().for_each(|change| state.note(change, &mut before));
            // The first list of Secrets is yet to come.
            if !state.unlisted.is_empty() {
                return;
            }
            for (name, was_named) in before {
                let has_changed = was_named != state.named.contains_key(&name);
                let Some(seen) = self.seen_in(&name.namespace).filter(|_| has_changed) else { continue };
                let removal = seen.lock().forget(ObjectRef { kind: Kind::Secret, name: name.clone() });
                if was_named {
                    state.missed.remove(&name);
                    changes.push(removal);
                } else {
                    state.missed.insert(name.clone());
                    awaited.push(name);
                }
            }
        });
        let arrival = self.until(|state| !awaited.iter().any(|name| state.missed.contains(name)));
        let _ = timeout(PATIENCE, arrival).await;
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(holds).await;
    }
}

impl Api {
    pub(super) async fn follow_secrets(&self, outlet: &Outlet) {
        let Some(secrets) = &outlet.secrets else { return pending().await };
        secrets.until(|state| state.unlisted.is_empty()).await;
        let watches = secrets.feeds().map(|feed| Reflector::new(self, feed, outlet).run());
        join(join_all(watches), self.fetch_missed(secrets, outlet)).await;
    }

    async fn fetch_missed(&self, secrets: &Secrets, outlet: &Outlet) {
        let mut backoff = self.pace.first_backoff;
        loop {
            secrets.until(|state| !state.missed.is_empty()).await;
            let missed = secrets.state.borrow().missed.clone();
            let fetches = stream::iter(missed.clone()).map(|name| self.fetch_secret(name, secrets, outlet));
            let outcomes: Vec<Result<()>> = fetches.buffer_unordered(FETCHES_AT_ONCE).collect().await;
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                tracing::warn!("cannot read a Secret that a route names: {error}");
                // A Secret that is newly named does not wait for one that keeps failing.
                let _ = timeout(backoff, secrets.until(|state| !state.missed.is_subset(&missed))).await;
                backoff = (backoff * 2).min(self.pace.longest_backoff);
            } else {
                backoff = self.pace.first_backoff;
            }
        }
    }

    async fn fetch_secret(&self, name: ObjectName, secrets: &Secrets, outlet: &Outlet) -> Result<()> {
        let fields = format!("metadata.name={},{USEFUL_TYPES}", name.name);
        let (rule, selector) = (rule("list", Kind::Secret), ("fieldSelector", &*fields));
        let mut list = List::within(self, rule, &name.namespace, selector, &Freshness::Latest).await?;
        let mut reading = None;
        while let Some(item) = list.next().await? {
            reading = Some(wire::read_route_secret(item.encoded()));
        }
        // Room comes first, so that nothing that the watch says later can overtake this.
        let Some(room) = outlet.room().await else { return Ok(()) };
        if secrets.state.send_if_modified(|state| state.missed.remove(&name))
            && let Some((reading, seen)) = reading.zip(secrets.seen_in(&name.namespace))
        {
            let mut seen = seen.lock();
            let sighting = seen.sight(reading);
            room.send(Update::Changes(seen.remember(sighting)));
        }
        Ok(())
    }
}
