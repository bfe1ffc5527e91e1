//! The agent's end of its conversation with `podwire http-guard`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use podwire_model::control::{MAX_REQUEST_BYTES, Reply};
use podwire_model::http::policy::{Briefing, Dispatch};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::ReadHalf;
use tokio::sync::{Notify, mpsc, watch};

use crate::Event;
use crate::control::write_reply;
use crate::flows::Flows;

/// How long repeats are folded before they are told.
const BEAT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Liaison {
    /// Absent until the Tables are complete. A guard keeps the last agent's until then.
    briefing: watch::Sender<Option<Arc<Briefing>>>,
    in_force: Mutex<Option<u64>>,
}

impl Liaison {
    pub fn briefing(&self) -> Option<Arc<Briefing>> {
        self.briefing.borrow().clone()
    }

    pub fn brief(&self, briefing: Briefing) {
        self.briefing.send_replace(Some(Arc::new(briefing)));
    }

    /// The version that the guard judges by. Absent while no guard is connected and listening.
    pub fn in_force(&self) -> Option<u64> {
        *self.in_force.lock()
    }

    pub async fn converse(
        &self,
        mut guard: UnixStream,
        flows: &Arc<Flows>,
        events: &mpsc::Sender<Event>,
    ) -> io::Result<()> {
        let ((from_guard, to_guard), recorded) = (guard.split(), Notify::new());
        let mut listens = false;
        let tell_repeats = async {
            loop {
                recorded.notified().await;
                // The second time, the flows that had no more repeats are forgotten.
                for _ in 0..2 {
                    tokio::time::sleep(BEAT).await;
                    flows.tell_repeats();
                }
            }
        };
        let hear = async {
            let mut from_guard = BufReader::new(from_guard);
            while let Some(dispatch) = next(&mut from_guard).await? {
                match dispatch {
                    Dispatch::InForce(version) => (listens, *self.in_force.lock()) = (true, Some(version)),
                    Dispatch::Incidents { told, untold } => {
                        let _ = events.send(Event::Flows(flows.note_incidents(told, untold))).await;
                        recorded.notify_one();
                    }
                }
            }
            Ok(())
        };
        let outcome = tokio::select! {
            outcome = self.keep_briefed(to_guard) => outcome,
            outcome = hear => outcome,
            never = tell_repeats => never,
        };
        if listens {
            *self.in_force.lock() = None;
        }
        outcome
    }

    /// A slow guard skips versions.
    async fn keep_briefed(&self, mut guard: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut briefings = self.briefing.subscribe();
        loop {
            let latest = briefings.borrow_and_update().clone();
            if let Some(briefing) = latest {
                write_reply(&mut guard, Reply::Briefing(briefing)).await?;
            }
            briefings.changed().await.map_err(io::Error::other)?;
        }
    }
}

async fn next(guard: &mut BufReader<ReadHalf<'_>>) -> io::Result<Option<Dispatch>> {
    let mut line = Vec::new();
    match guard.take(MAX_REQUEST_BYTES as u64).read_until(b'\n', &mut line).await? {
        0 => Ok(None),
        _ => Ok(Some(serde_json::from_slice(&line)?)),
    }
}
