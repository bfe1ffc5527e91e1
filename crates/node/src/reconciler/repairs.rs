//! What was put back after another program had changed it: for the log, the metric, `status` and `doctor`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use podwire_kernel::Outcome;
use podwire_model::report::Repair;
use prometheus_client::metrics::counter::Counter;

const REMEMBERED: usize = 8;

#[derive(Clone)]
pub(super) struct Repairs {
    count: Counter,
    latest: Arc<Mutex<VecDeque<Entry>>>,
}

struct Entry {
    what: String,
    times: u64,
    last: Instant,
}

impl Repairs {
    pub fn new(count: Counter) -> Repairs {
        Repairs { count, latest: Arc::default() }
    }

    pub fn note(&self, what: impl Into<String>) {
        let (what, mut latest) = (what.into(), self.latest.lock());
        tracing::warn!("another program changed this node's network; repaired: {what}");
        let earlier = latest.iter().position(|it| it.what == what).and_then(|at| latest.remove(at));
        latest.push_front(Entry { what, times: earlier.map_or(1, |it| it.times + 1), last: Instant::now() });
        latest.truncate(REMEMBERED);
        self.count.inc();
    }

    pub fn count(&self) -> u64 {
        self.count.get()
    }

    pub fn latest(&self) -> Vec<Repair> {
        let report = |it: &Entry| Repair {
            what: it.what.clone(),
            times: it.times,
            seconds_ago: it.last.elapsed().as_secs(),
        };
        self.latest.lock().iter().map(report).collect()
    }
}

/// What an applier was last asked for, and what it failed at.
pub(super) struct LastWrite<T>(Option<(T, Vec<String>)>);

impl<T: PartialEq + Clone> LastWrite<T> {
    pub const NONE: LastWrite<T> = LastWrite(None);

    /// Takes note of a write, and says whether its changes undid another program's: the same was wanted
    /// before, and nothing that failed then has succeeded now.
    pub fn is_repair(&mut self, wanted: &T, outcome: &Outcome) -> bool {
        let errors = Vec::from_iter(outcome.errors.iter().map(ToString::to_string));
        let same = self.0.take().filter(|(before, _)| before == wanted);
        let caught_up = same.as_ref().is_none_or(|(_, failed)| failed.iter().any(|it| !errors.contains(it)));
        self.0 = Some((same.map_or_else(|| wanted.clone(), |(before, _)| before), errors));
        !caught_up && !outcome.changes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use podwire_kernel::Error;

    use super::*;

    #[test]
    fn a_change_is_a_repair_only_if_neither_a_new_wish_nor_a_retry_explains_it() {
        let mut last = LastWrite::NONE;
        for (step, wanted, changes, errors, is_repair) in [
            ("the first write", 1, true, &[][..], false),
            ("nothing to do", 1, false, &[], false),
            ("damage", 1, true, &[], true),
            ("a new wish, of which a part fails", 2, true, &["a"], false),
            ("damage beside that failure", 2, true, &["a"], true),
            ("the retry succeeds as another part fails", 2, true, &["b"], false),
            ("that retry succeeds", 2, true, &[], false),
        ] {
            let outcome = Outcome {
                changes: Vec::from_iter(changes.then(String::new)),
                errors: errors.iter().map(|it| Error::new(it, nix::Error::EINVAL)).collect(),
            };
            assert_eq!(last.is_repair(&wanted, &outcome), is_repair, "{step}");
        }
    }
}
