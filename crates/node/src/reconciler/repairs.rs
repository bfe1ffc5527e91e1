//! What was put back after another program had changed it: for the log, the metric, `status` and `doctor`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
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
