//! Follows the resources of load balancers and BGP, in both groups, and the Secrets that peers name.
//!
//! A node has its network without them, so the rest of the view does not depend on them. But to act on only
//! some would withdraw addresses, so their changes are held back for as long as one list is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use podwire_model::balancer::Resource;
use podwire_model::cluster::{Change, Object};
use podwire_model::settings::Settings;
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use super::Api;
use super::reflector::Reflector;
use super::watch::{Feed, Outlet};
use crate::Update;

/// How long [`Update::Synced`] waits for these kinds.
const PATIENCE: Duration = Duration::from_secs(3);
/// Each costs the server one watch from every node.
const MAX_SECRETS: usize = 100;

/// Which of them to follow.
#[derive(Debug, Default, Clone)]
pub struct Balancing {
    /// With their advertisements, and MetalLB's names for communities.
    pub pools: bool,
    pub peers: bool,
    /// Those that the peers name.
    pub secrets: bool,
    /// Empty leaves out MetalLB's resources.
    pub metallb_namespace: Name,
}

impl Balancing {
    /// What an agent needs.
    pub fn of(settings: &Settings) -> Balancing {
        Balancing {
            pools: settings.load_balancer.active(),
            peers: settings.speaks_bgp(),
            secrets: true,
            metallb_namespace: settings.load_balancer.metallb_namespace.clone(),
        }
    }

    fn feeds(&self) -> BTreeSet<Feed> {
        let pools = [Kind::IPAddressPool, Kind::L2Advertisement, Kind::BGPAdvertisement, Kind::Community];
        let kinds = pools.into_iter().filter(|_| self.pools).chain(self.peers.then_some(Kind::BGPPeer));
        let both = |kind| {
            let ours = (kind != Kind::Community).then_some(Feed::Balancing(kind));
            let namespace = Some(&self.metallb_namespace).filter(|namespace| !namespace.is_empty());
            ours.into_iter().chain(namespace.map(|namespace| Feed::MetalLb(kind, namespace.clone())))
        };
        kinds.flat_map(both).collect()
    }
}

/// What one reflector tells.
pub enum News {
    Changes(Vec<Change>),
    Listed,
    Health(Option<String>),
    /// Of a Secret. That is a fault in one peer, which must not hold back the others.
    Forbidden,
}

impl Api {
    pub(super) async fn follow_balancing(
        &self,
        scope: &Balancing,
        mut inbox: UnboundedReceiver<(Feed, News)>,
        outlet: &Outlet,
    ) {
        let mut gate = Gate::default();
        let mut reflectors = FuturesUnordered::new();
        let mut running: BTreeMap<Feed, AbortHandle> = BTreeMap::new();
        let (mut patience, mut awaited) = (pin!(sleep(PATIENCE)), true);
        loop {
            let mut wanted = scope.feeds();
            if scope.secrets {
                wanted.extend(gate.secrets());
            }
            for (feed, reflector) in running.extract_if(.., |feed, _| !wanted.contains(feed)) {
                reflector.abort();
                gate.stop(&feed);
            }
            for feed in wanted {
                running.entry(feed).or_insert_with_key(|feed| {
                    let (reflector, handle) = abortable(Reflector::new(self, feed.clone(), outlet).run());
                    reflectors.push(reflector);
                    gate.unlisted.insert(feed.clone());
                    handle
                });
            }
            for update in gate.updates() {
                outlet.send(update).await;
            }
            if awaited && (gate.opened || gate.told_fault.is_some() || patience.is_elapsed()) {
                awaited = false;
                outlet.count_listed().await;
            }
            tokio::select! {
                // The outlet holds the sender, so the inbox never ends.
                news = inbox.recv() => {
                    if let Some((feed, news)) = news.filter(|(feed, _)| running.contains_key(feed)) {
                        gate.hear(feed, news);
                    }
                }
                Some(_) = reflectors.next() => {}
                () = &mut patience, if awaited => {}
            }
        }
    }
}

#[derive(Default)]
struct Gate {
    unlisted: BTreeSet<Feed>,
    /// Whether all has ever been listed.
    opened: bool,
    held: BTreeMap<ObjectRef, Held>,
    /// The Secret that each peer names.
    named: BTreeMap<ObjectName, ObjectName>,
    /// Secrets that have a problem from here: they may not be read, or are past the limit.
    forbidden: BTreeSet<ObjectName>,
    surplus: BTreeSet<ObjectName>,
    faults: BTreeMap<Feed, String>,
    told_fault: Option<String>,
}

/// Only an object's last state is kept, so a long wait takes no more memory than a short one.
#[derive(Default)]
struct Held {
    object: Option<Change>,
    problems: Option<Vec<Problem>>,
}

impl Gate {
    fn hear(&mut self, feed: Feed, news: News) {
        if let Feed::Secret(name) = &feed
            && matches!(news, News::Changes(_) | News::Health(None))
            && self.forbidden.remove(name)
        {
            self.hold(Change::Problems(secret(name), Vec::new()));
        }
        match (news, &feed) {
            (News::Changes(changes), _) => changes.into_iter().for_each(|change| self.hold(change)),
            (News::Listed, _) => drop(self.unlisted.remove(&feed)),
            (News::Health(None), _) => drop(self.faults.remove(&feed)),
            (News::Health(Some(fault)), _) => drop(self.faults.insert(feed, fault)),
            (News::Forbidden, Feed::Secret(name)) => {
                self.unlisted.remove(&feed);
                self.faults.remove(&feed);
                if self.forbidden.insert(name.clone()) {
                    let fix = format!("add {name} to the chart's value bgp.secrets");
                    self.refuse(name, "Forbidden", "a BGPPeer names it, and the agents may not read it", fix);
                }
            }
            (News::Forbidden, _) => {}
        }
    }

    fn refuse(&mut self, name: &ObjectName, reason: &str, cause: &str, fix: String) {
        let problem = Problem { object: secret(name), reason: reason.into(), cause: cause.into(), fix };
        self.hold(Change::Problems(secret(name), vec![problem]));
    }

    fn hold(&mut self, change: Change) {
        let (reference, named) = match &change {
            Change::Problems(reference, problems) => {
                self.held.entry(reference.clone()).or_default().problems = Some(problems.clone());
                return;
            }
            Change::Remove(reference) => {
                self.held.entry(reference.clone()).or_default().problems = Some(Vec::new());
                (reference.clone(), None)
            }
            Change::Put(object) => (object.reference(), password_secret(object)),
        };
        match named {
            Some(secret) => drop(self.named.insert(reference.name.clone(), secret)),
            None if reference.kind == Kind::BGPPeer => drop(self.named.remove(&reference.name)),
            None => {}
        }
        self.held.entry(reference).or_default().object = Some(change);
    }

    /// The Secrets to follow.
    fn secrets(&mut self) -> Vec<Feed> {
        let named: BTreeSet<ObjectName> = self.named.values().cloned().collect();
        let surplus: BTreeSet<ObjectName> = named.iter().skip(MAX_SECRETS).cloned().collect();
        let before = mem::replace(&mut self.surplus, surplus.clone());
        for name in before.difference(&surplus) {
            self.hold(Change::Problems(secret(name), Vec::new()));
        }
        for name in surplus.difference(&before) {
            self.hold(Change::Remove(secret(name)));
            let cause = format!("it is not read, because the BGPPeers name over {MAX_SECRETS} Secrets");
            self.refuse(name, "TooLarge", &cause, "let peers share a Secret".into());
        }
        named.into_iter().take(MAX_SECRETS).map(Feed::Secret).collect()
    }

    fn stop(&mut self, feed: &Feed) {
        self.unlisted.remove(feed);
        self.faults.remove(feed);
        if let Feed::Secret(name) = feed {
            self.forbidden.remove(name);
            if !self.surplus.contains(name) {
                self.hold(Change::Remove(secret(name)));
            }
        }
    }

    fn updates(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        let fault = self.faults.values().next().cloned();
        if mem::replace(&mut self.told_fault, fault.clone()) != fault {
            updates.push(Update::BalancingHealth(fault));
        }
        if !self.unlisted.is_empty() {
            return updates;
        }
        let mut changes = Vec::new();
        for (reference, Held { object, problems }) in mem::take(&mut self.held) {
            let removed = matches!(object, Some(Change::Remove(_)));
            changes.extend(object);
            let problems = problems.filter(|problems| !(removed && problems.is_empty()));
            changes.extend(problems.map(|problems| Change::Problems(reference, problems)));
        }
        updates.extend((!changes.is_empty()).then_some(Update::Changes(changes)));
        updates.extend((!mem::replace(&mut self.opened, true)).then_some(Update::BalancingListed));
        updates
    }
}

fn secret(name: &ObjectName) -> ObjectRef {
    ObjectRef { kind: Kind::Secret, name: name.clone() }
}

fn password_secret(object: &Object) -> Option<ObjectName> {
    let Object::Balancing(resource) = object else { return None };
    let Resource::Peer(peer) = &**resource else { return None };
    peer.password_secret.clone()
}
