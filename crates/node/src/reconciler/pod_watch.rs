//! Follows all pods of the cluster only while something on this node needs them.

use std::time::{Duration, Instant};

use podwire_compile::PodList;
use tokio::sync::watch;

/// A job that comes back every few seconds must not have the cluster listed each time.
const LINGER: Duration = Duration::from_secs(30);
/// For how long a policy waits for the list before it is enforced without it.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Off,
    Listing {
        since: Instant,
    },
    Following {
        last_needed: Instant,
    },
    /// Asking again has to wait for the source's word, or it might never notice the pause.
    Stopping,
}

pub(super) struct PodWatch {
    /// Absent for a source that always sends all pods.
    switch: Option<watch::Sender<bool>>,
    stage: Stage,
}

impl PodWatch {
    pub fn new(switch: Option<watch::Sender<bool>>) -> PodWatch {
        let stage = match &switch {
            None => Stage::Following { last_needed: Instant::now() },
            Some(switch) if *switch.borrow() => Stage::Listing { since: Instant::now() },
            Some(_) => Stage::Off,
        };
        PodWatch { switch, stage }
    }

    pub fn is_on(&self) -> bool {
        matches!(self.stage, Stage::Listing { .. } | Stage::Following { .. })
    }

    pub fn list(&self) -> PodList {
        match self.stage {
            Stage::Following { .. } => PodList::Complete,
            Stage::Listing { since } if since.elapsed() >= PATIENCE => PodList::Overdue,
            _ => PodList::Awaited,
        }
    }

    pub fn set_needed(&mut self, needed: bool) {
        let (Some(switch), now) = (&self.switch, Instant::now()) else { return };
        self.stage = match self.stage {
            Stage::Off if needed => Stage::Listing { since: now },
            Stage::Following { .. } if needed => Stage::Following { last_needed: now },
            Stage::Listing { since: last_needed } | Stage::Following { last_needed }
                if !needed && now - last_needed >= LINGER =>
            {
                Stage::Stopping
            }
            same => same,
        };
        switch.send_if_modified(|on| std::mem::replace(on, self.is_on()) != *on);
    }

    pub fn listed(&mut self) {
        if self.is_on() {
            self.stage = Stage::Following { last_needed: Instant::now() };
        }
    }

    pub fn stopped(&mut self) {
        self.stage = Stage::Off;
    }
}
