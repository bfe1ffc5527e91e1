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
const ATTEMPTS: usize = 3;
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
    news: VecDeque<Notice>,
    repeats: BTreeSet<Problem>,
}

enum Notice {
    Warning(Problem),
    Normal(ObjectRef, &'static str, String),
}

impl Outbox {
    /// Events are written slowly, so the most wanted goes first.
    fn next(&mut self) -> Option<Notice> {
        let first = self.untold.pop_first().map(Notice::Warning).or_else(|| self.news.pop_front());
        first.or_else(|| self.repeats.pop_first().map(Notice::Warning))
    }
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
            outbox.repeats.remove(solved);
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
            news.push_back(Notice::Normal(object, reason, message));
            self.posted.notify_one();
        }
    }

    /// Never returns.
    pub async fn write_events(&self) {
        let mut repeat = Instant::now() + REPEAT;
        loop {
            let notice = self.outbox.borrow_mut().next();
            if let Some(notice) = notice {
                self.write(notice).await;
            } else if timeout_at(repeat, self.posted.notified()).await.is_err() {
                let outbox = &mut *self.outbox.borrow_mut();
                outbox.repeats = outbox.standing.values().flatten().cloned().collect();
                repeat = Instant::now() + REPEAT;
            }
        }
    }

    async fn write(&self, notice: Notice) {
        for _ in 0..ATTEMPTS {
            let outcome = match &notice {
                Notice::Warning(problem) => self.api.report(problem, &self.reporter).await,
                Notice::Normal(object, reason, text) => {
                    self.api.inform(object, reason, text, &self.reporter).await
                }
            };
            let Err(error) = outcome else { return };
            tracing::warn!("{error}");
            // A refusal, as in a namespace that is ending, would only come again.
            if !matches!(error, Error::Unreachable { .. }) {
                return;
            }
            sleep(RETRY).await;
        }
    }
}
