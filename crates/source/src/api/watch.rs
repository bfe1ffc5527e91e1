//! Follows all kinds at once, and says when the view is complete and when it is stale.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use podwire_model::cluster::Change;
use podwire_model::{Kind, Name};
use tokio::sync::mpsc::Sender;
use tokio::sync::{Mutex, watch};

use super::Api;
use super::reflector::Reflector;
use crate::Update;

/// What to follow besides Nodes.
#[derive(Debug, Clone)]
pub struct Scope {
    /// With their EndpointSlices and ServiceCIDRs.
    pub services: bool,
    pub namespaces: bool,
    /// Of both kinds.
    pub policies: bool,
    /// A node, whose pods come as [`Update::LocalPods`].
    pub pods_of: Option<Name>,
    /// All pods, for as long as this is true.
    pub pods: watch::Receiver<bool>,
}

impl Default for Scope {
    fn default() -> Scope {
        let (_, pods) = watch::channel(false);
        Scope { services: false, namespaces: false, policies: false, pods_of: None, pods }
    }
}

impl Api {
    /// Goes on through every failure, until the receiver is dropped.
    pub async fn watch(&self, scope: Scope, updates: Sender<Update>) {
        let kinds = [
            (Kind::Node, true),
            (Kind::Namespace, scope.namespaces),
            (Kind::ServiceCIDR, scope.services),
            (Kind::Service, scope.services),
            (Kind::EndpointSlice, scope.services),
            (Kind::Pod, *scope.pods.borrow()),
        ];
        let kinds: Vec<Kind> =
            kinds.into_iter().filter_map(|(kind, wanted)| wanted.then_some(kind)).collect();
        let outlet = Outlet { updates, unlisted: Mutex::new(kinds.len()), faults: Mutex::default() };
        let reflectors = kinds.into_iter().map(|kind| Reflector::new(self, kind, &outlet).run());
        tokio::select! {
            _ = join_all(reflectors) => {}
            () = outlet.updates.closed() => {}
        }
    }
}

/// Where the reflectors' news is joined.
pub struct Outlet {
    updates: Sender<Update>,
    unlisted: Mutex<usize>,
    faults: Mutex<BTreeMap<Kind, String>>,
}

impl Outlet {
    pub async fn changes(&self, changes: Vec<Change>) {
        if !changes.is_empty() {
            self.send(Update::Changes(changes)).await;
        }
    }

    /// Once for each kind.
    pub async fn listed(&self) {
        let mut unlisted = self.unlisted.lock().await;
        *unlisted -= 1;
        if *unlisted == 0 {
            self.send(Update::Synced).await;
        }
    }

    /// When one kind fails the others mostly do too, so only the first fault is told.
    pub async fn health(&self, kind: Kind, fault: Option<String>) {
        let mut faults = self.faults.lock().await;
        let before = faults.values().next().cloned();
        match fault {
            Some(fault) => faults.insert(kind, fault),
            None => faults.remove(&kind),
        };
        let after = faults.values().next().cloned();
        if after != before {
            self.send(Update::Health(after)).await;
        }
    }

    async fn send(&self, update: Update) {
        // With the receiver gone, `watch` is about to return.
        let _ = self.updates.send(update).await;
    }
}
