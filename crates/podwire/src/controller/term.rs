//! One unbroken tenure of the Lease, and the Events that are written in it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use podwire_model::{ObjectRef, Printable, Problem};
use podwire_source::api::{Api, Error};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

/// The API server forgets an Event after an hour, and a Service may wait for longer.
const REPEAT: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);
/// Past this many, news shows only in the log.
const WAITING_NEWS: usize = 100;

pub struct Term {
    pub api: Api,
    /// Differs from that of every earlier term.
    pub id: String,
    reporter: String,
    outbox: RefCell<Outbox>,
    posted: Notify,
}

#[derive(Default)]
struct Outbox {
    standing: BTreeMap<&'static str, BTreeSet<Problem>>,
    untold: BTreeSet<Problem>,
    news: VecDeque<(ObjectRef, &'static str, String)>,
}

impl Term {
    pub fn new(api: Api, reporter: &str, id: &str) -> Term {
        Term {
            api,
            id: id.into(),
            reporter: reporter.into(),
            outbox: RefCell::default(),
            posted: Notify::new(),
        }
    }

    /// Replaces the problems that were last given under `key`. Each is logged once, and has a Warning Event
    /// for as long as it stands.
    pub fn warn(&self, key: &'static str, problems: Vec<Problem>) {
        let outbox = &mut *self.outbox.borrow_mut();
        let (standing, now) = (outbox.standing.entry(key).or_default(), BTreeSet::from_iter(problems));
        for solved in standing.difference(&now) {
            outbox.untold.remove(solved);
        }
        for new in now.difference(standing) {
            tracing::warn!("{new}");
            outbox.untold.insert(new.clone());
            self.posted.notify_one();
        }
        *standing = now;
    }

    /// Logs what was done, and writes it as a Normal Event when no warning waits.
    pub fn inform(&self, object: ObjectRef, reason: &'static str, message: String) {
        tracing::info!("{object}: {}", Printable(&message));
        let news = &mut self.outbox.borrow_mut().news;
        if news.len() < WAITING_NEWS {
            news.push_back((object, reason, message));
            self.posted.notify_one();
        }
    }

    /// Never returns.
    pub(super) async fn write_events(&self) {
        let mut repeat = Instant::now() + REPEAT;
        loop {
            if !self.write_next().await && timeout_at(repeat, self.posted.notified()).await.is_err() {
                let outbox = &mut *self.outbox.borrow_mut();
                outbox.untold = outbox.standing.values().flatten().cloned().collect();
                repeat = Instant::now() + REPEAT;
            }
        }
    }

    /// Says whether there was one.
    async fn write_next(&self) -> bool {
        let problem = self.outbox.borrow().untold.first().cloned();
        let outcome = if let Some(problem) = problem {
            let outcome = self.api.report(&problem, &self.reporter).await;
            if let Err(Error::Unreachable { .. }) = outcome {
                sleep(RETRY).await;
            } else {
                self.outbox.borrow_mut().untold.remove(&problem);
            }
            outcome
        } else {
            let Some((object, reason, message)) = self.outbox.borrow_mut().news.pop_front() else {
                return false;
            };
            self.api.inform(&object, reason, &message, &self.reporter).await
        };
        if let Err(error) = outcome {
            tracing::warn!("{error}");
        }
        true
    }
}
