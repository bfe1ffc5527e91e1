//! Follows one kind: a list, then watches, and a new list whenever the server cannot resume.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use podwire_model::cluster::Change;
use podwire_model::{Kind, ObjectName};
use tokio::time::{Instant, sleep};

use super::Api;
use super::balancing::News;
use super::error::{Error, Result};
use super::list::{Freshness, List};
use super::secrets::Secrets;
use super::seen::Seen;
use super::stream::{Event, Reader, Status};
use super::watch::{Feed, Outlet};
use crate::wire::{self, Encoded, Meta, Reading};

/// Small enough that changes waiting in the channel take little memory.
const BATCH: usize = 256;
/// One may be a bad connection. But a server whose etcd was restored waits for our version in silence.
const SILENT_WATCHES_UNTIL_LIST: u32 = 2;
/// A kind that merely does not change is silent too, and every node would list it every few minutes.
const MOST_SILENT_WATCHES: u32 = 32;
/// A server needs a few seconds to serve a new definition, or the old ones after its start.
const UNSERVED_UNTIL_FAULT: u32 = 5;

pub struct Reflector<'a> {
    api: &'a Api,
    feed: Feed,
    kind: Kind,
    outlet: &'a Outlet,
    /// If this is a watch of the routes' Secrets.
    secrets: Option<&'a Secrets>,
    seen: Arc<Mutex<Seen>>,
    next: Step,
    listed: bool,
    /// Since the last event or list.
    silent_watches: u32,
    /// Doubles with each list that silence has led to. An event or a fault starts it anew.
    silent_watches_until_list: u32,
    /// How often in a row a custom resource was defined and yet not found.
    unserved: u32,
    backoff: Duration,
}

#[derive(Clone)]
enum Step {
    List(Freshness),
    /// From this version.
    Watch(String),
}

impl<'a> Reflector<'a> {
    pub fn new(api: &'a Api, feed: Feed, outlet: &'a Outlet) -> Reflector<'a> {
        let kind = feed.kind();
        let secrets = outlet.secrets.as_ref().filter(|_| matches!(feed, Feed::RouteSecrets(_)));
        let shared = secrets.and_then(|secrets| secrets.seen_in(feed.namespace()));
        let seen = shared.cloned().unwrap_or_else(|| api.seen.start(kind));
        // A node that joins again must not find its old blocks in a cache that lags.
        let freshness = if kind == Kind::PodBlock { Freshness::Latest } else { outlet.first_list.clone() };
        Reflector {
            api,
            feed,
            kind,
            outlet,
            secrets,
            seen,
            next: Step::List(freshness),
            listed: false,
            silent_watches: 0,
            silent_watches_until_list: SILENT_WATCHES_UNTIL_LIST,
            unserved: 0,
            backoff: api.pace.first_backoff,
        }
    }

    pub async fn run(mut self) {
        loop {
            let outcome = match self.next.clone() {
                Step::List(freshness) => self.list(&freshness).await,
                Step::Watch(version) => self.watch(&version).await,
            };
            let outcome = match outcome {
                Err(error) if error.code() == Some(404) && self.feed.rule("list").is_custom() => {
                    self.await_installation().await
                }
                other => other,
            };
            if let Err(error) = outcome {
                self.recover(error).await;
                self.back_off().await;
            }
        }
    }

    /// Only the definition's absence counts as an empty list. A server that merely does not find the
    /// resource must not end the policies that are in force.
    async fn await_installation(&mut self) -> Result<()> {
        let resource = self.feed.rule("list");
        self.next = Step::List(Freshness::Latest);
        if let Some(version) = self.api.undefined_at(resource).await? {
            self.seen.lock().begin_list();
            self.complete_list(Vec::new()).await;
            (self.unserved, self.backoff) = (0, self.api.pace.first_backoff);
            self.api.await_definition(resource, &version).await?;
        } else if self.unserved < UNSERVED_UNTIL_FAULT {
            self.unserved += 1;
        } else {
            return Err(Error::NotServed(resource));
        }
        self.back_off().await;
        Ok(())
    }

    async fn recover(&mut self, error: Error) {
        self.silent_watches_until_list = SILENT_WATCHES_UNTIL_LIST;
        if error.is_version_lost() {
            self.next = Step::List(match &self.next {
                Step::Watch(version) => Freshness::NotOlderThan(version.clone()),
                Step::List(_) => Freshness::Latest,
            });
        } else if self.kind == Kind::ServiceCIDR && error.code() == Some(404) {
            // Servers before 1.33 do not have the kind. An upgrade brings it.
            self.seen.lock().begin_list();
            self.complete_list(Vec::new()).await;
            self.next = Step::List(Freshness::Latest);
        } else if matches!((&self.feed, &error), (Feed::Secret(_), Error::Forbidden(_))) {
            self.outlet.set_aside(&self.feed, News::Forbidden);
        } else {
            self.outlet.health(&self.feed, Some(error.to_string())).await;
            // A namespace that is deleted takes its Role with it, and must not keep the others from being served.
            // A Role that is only late has come by the time that the pauses are at their longest.
            if self.secrets.is_some()
                && self.backoff == self.api.pace.longest_backoff
                && !self.feed.namespace().is_empty()
                && matches!(error, Error::Forbidden(_))
            {
                self.mark_listed().await;
            }
        }
    }

    async fn back_off(&mut self) {
        sleep(self.backoff.mul_f64(rand::random_range(0.5..=1.0))).await;
        self.backoff = (self.backoff * 2).min(self.api.pace.longest_backoff);
    }

    /// The first list is handed on as it arrives. A later one is handed on whole or not at all.
    async fn list(&mut self, freshness: &Freshness) -> Result<()> {
        let feed = self.feed.clone();
        let selector = ("fieldSelector", &*feed.fields());
        let mut list =
            List::within(self.api, feed.rule("list"), feed.namespace(), selector, freshness).await?;
        // Should this list break off, the next may come from another server, and must not be older.
        self.next = Step::List(Freshness::NotOlderThan(list.version().into()));
        self.seen.lock().begin_list();
        let mut sightings = Vec::new();
        while let Some(item) = list.next().await? {
            if self.is_unwanted(item.encoded()) {
                continue;
            }
            sightings.extend(self.read(item.encoded()).and_then(|reading| self.seen.lock().sight(reading)));
            if !self.listed && sightings.len() == BATCH {
                let changes = self.seen.lock().remember(sightings.drain(..));
                self.outlet.changes(&self.feed, changes).await;
            }
        }
        let changes = self.seen.lock().remember(sightings);
        self.complete_list(changes).await;
        self.next = Step::Watch(list.version().into());
        (self.silent_watches, self.unserved) = (0, 0);
        Ok(())
    }

    async fn complete_list(&mut self, mut changes: Vec<Change>) {
        self.seen.lock().end_list(&mut changes);
        self.outlet.changes(&self.feed, changes).await;
        self.outlet.health(&self.feed, None).await;
        self.mark_listed().await;
    }

    async fn mark_listed(&mut self) {
        if !mem::replace(&mut self.listed, true) {
            self.outlet.listed(&self.feed).await;
        }
    }

    async fn watch(&mut self, version: &str) -> Result<()> {
        let feed = &self.feed;
        let reader =
            self.api.open_watch(feed.namespace(), feed.rule("watch"), &feed.fields(), version).await?;
        self.outlet.health(&self.feed, None).await;
        let started = Instant::now();
        let mut outcome = self.follow(reader).await;
        if matches!(outcome, Err(Error::Silent(_))) {
            // No fault: a server sends a bookmark only when its cache of the kind has moved on. If it is
            // really away, the next request says so.
            outcome = Ok(());
            self.silent_watches += 1;
            if self.silent_watches >= self.silent_watches_until_list {
                self.silent_watches_until_list =
                    (self.silent_watches_until_list * 2).min(MOST_SILENT_WATCHES);
                self.next = Step::List(Freshness::Latest);
            }
        }
        if started.elapsed() > self.api.pace.first_backoff {
            self.backoff = self.api.pace.first_backoff;
        } else if outcome.is_ok() {
            // A server that ends every watch at once must not be asked in a tight loop.
            self.back_off().await;
        }
        outcome
    }

    async fn follow(&mut self, mut reader: Reader) -> Result<()> {
        let mut changes = Vec::new();
        while let Some(event) = reader.event().await? {
            (self.silent_watches, self.silent_watches_until_list) = (0, SILENT_WATCHES_UNTIL_LIST);
            let outcome = self.apply(&event, &mut changes);
            // Events that arrived together go on together; none waits for another.
            if outcome.is_err() || !reader.has_event() || changes.len() >= BATCH {
                self.outlet.changes(&self.feed, mem::take(&mut changes)).await;
            }
            outcome?;
        }
        Ok(())
    }

    fn apply(&mut self, event: &Event, changes: &mut Vec<Change>) -> Result<()> {
        let version = match event.parts() {
            Some((b"ADDED" | b"MODIFIED" | b"DELETED", object)) if self.is_unwanted(object) => {
                Meta::salvage(object).resource_version
            }
            Some((b"ADDED" | b"MODIFIED", object)) => {
                let Some(reading) = self.read(object) else { return Ok(()) };
                let version = reading.meta.resource_version.clone();
                let mut seen = self.seen.lock();
                let sighting = seen.sight(reading);
                changes.extend(seen.remember(sighting));
                version
            }
            Some((b"DELETED", object)) => {
                let Some(Reading { reference, meta, .. }) = self.read(object) else { return Ok(()) };
                changes.push(self.seen.lock().forget(reference));
                meta.resource_version
            }
            Some((b"BOOKMARK", object)) => Meta::salvage(object).resource_version,
            Some((b"ERROR", object)) => {
                let Status { code, message } = Status::of(object);
                let error = Error::from_status(self.feed.rule("watch"), code as u16, &message);
                // The same watch may fail the same way for ever. A busy server is spared the list.
                if code != 429 && !error.is_version_lost() {
                    self.next = Step::List(Freshness::Latest);
                }
                return Err(error);
            }
            _ if self.kind == Kind::NetworkPolicy || self.feed.rule("list").is_custom() => {
                // To skip it could leave pods open, or a block with the wrong node.
                self.next = Step::List(Freshness::Latest);
                return Err(Error::Malformed(format!("an event about a {} cannot be read", self.kind)));
            }
            _ => {
                tracing::warn!("skipped an event about {} objects that cannot be read", self.kind);
                return Ok(());
            }
        };
        if !version.is_empty() {
            self.next = Step::Watch(version);
        }
        Ok(())
    }

    fn is_unwanted(&self, object: Encoded<'_>) -> bool {
        self.secrets.is_some_and(|secrets| {
            let Meta { namespace, name, .. } = Meta::salvage(object);
            !secrets.welcome(&ObjectName::new(namespace, name))
        })
    }

    fn read(&self, object: Encoded<'_>) -> Option<Reading> {
        let reading = match self.secrets {
            Some(_) => wire::read_route_secret(object),
            None => wire::read(self.kind, object),
        };
        if reading.meta.name.is_empty() {
            tracing::warn!("skipped a {} that has no readable name", self.kind);
            return None;
        }
        Some(reading)
    }
}
