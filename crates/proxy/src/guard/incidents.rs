//! What was not allowed, on its way to the agent. However much there is, it takes bounded memory.

use std::time::Duration;

use parking_lot::Mutex;
use podwire_model::flow::REPORTS_PER_SECOND;
use podwire_model::http::policy::{Dispatch, Incident};
use tokio::sync::Notify;

const DISPATCHES_PER_SECOND: u32 = 10;
const MOST_TOLD: usize = (REPORTS_PER_SECOND / DISPATCHES_PER_SECOND) as usize;

#[derive(Default)]
pub(super) struct Incidents {
    /// With the number of those that found no room.
    waiting: Mutex<(Vec<Incident>, u64)>,
    arrived: Notify,
}

impl Incidents {
    pub fn note(&self, incident: Incident) {
        let (told, untold) = &mut *self.waiting.lock();
        if told.is_empty() {
            self.arrived.notify_one();
        }
        if told.len() < MOST_TOLD { told.push(incident) } else { *untold += 1 }
    }

    /// Loses nothing when it is cancelled.
    pub async fn take(&self) -> Dispatch {
        while self.waiting.lock().0.is_empty() {
            self.arrived.notified().await;
        }
        tokio::time::sleep(Duration::from_secs(1) / DISPATCHES_PER_SECOND).await;
        let (told, untold) = std::mem::take(&mut *self.waiting.lock());
        Dispatch::Incidents { told, untold }
    }
}
