//! One peer, for as long as it is wanted: its sessions, the pauses between them, and its report.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use parking_lot::Mutex;
use podwire_model::announce::{Session, SessionState};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::failure::Failure;
use super::{session, socket};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE_SECONDS: u16 = 10;
/// A session that has lasted so long starts the pauses afresh.
const STABLE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Progress {
    pub state: SessionState,
    pub established: Option<Instant>,
    pub prefixes: Vec<IpNet>,
    pub unsent: Vec<IpNet>,
    pub graceful_restart: bool,
    pub last_error: Option<String>,
}

impl Progress {
    pub fn idle(last_error: Option<String>) -> Progress {
        Progress {
            state: SessionState::Idle,
            established: None,
            prefixes: Vec::new(),
            unsent: Vec::new(),
            graceful_restart: false,
            last_error,
        }
    }
}

pub enum Change {
    /// The session can go on.
    Routes(Arc<Session>),
    /// It takes another session, which will have graceful restart or not.
    Settings {
        graceful: bool,
    },
    Removed,
}

pub struct Peer {
    /// Closed when the peer is removed.
    wanted: watch::Receiver<Arc<Session>>,
    progress: Arc<Mutex<Progress>>,
    /// The router may still have the routes of the agent before this one.
    restarted: bool,
    /// The last error is an objection, and no session has come about since.
    objected: bool,
    /// An error is logged once, however often it comes again.
    logged: Option<String>,
}

impl Peer {
    pub fn new(
        wanted: watch::Receiver<Arc<Session>>,
        progress: Arc<Mutex<Progress>>,
        restarted: bool,
    ) -> Peer {
        Peer { wanted, progress, restarted, objected: false, logged: None }
    }

    pub async fn run(mut self) {
        let mut pause = FIRST_PAUSE;
        while self.wanted.has_changed().is_ok() {
            let wanted = Arc::clone(&self.wanted.borrow_and_update());
            if let Some(obstacle) = &wanted.obstacle {
                self.fail(&wanted, obstacle.clone());
                self.outdated(&wanted).await;
                continue;
            }
            let outcome = self.attempt(&wanted).await;
            if outcome.is_ok()
                || self.progress.lock().established.is_some_and(|since| since.elapsed() > STABLE)
            {
                pause = FIRST_PAUSE;
            }
            self.enter_idle();
            match outcome {
                Ok(()) => self.objected = false,
                // It would hide the reason for it.
                Err(failure) if failure.is_rebuff() && self.objected => {}
                Err(failure) => {
                    self.objected = failure.is_objection();
                    self.fail(&wanted, failure.explain(&wanted.settings));
                }
            }
            let longest = wanted.settings.connect_seconds.unwrap_or(LONGEST_PAUSE_SECONDS).max(1);
            // The pause after a change of settings lets the router see the old connection end first.
            sleep(FIRST_PAUSE).await;
            pause = tokio::select! {
                () = sleep(pause - FIRST_PAUSE) => (2 * pause).min(Duration::from_secs(longest.into())),
                () = self.outdated(&wanted) => FIRST_PAUSE,
            };
        }
    }

    async fn attempt(&mut self, wanted: &Arc<Session>) -> Result<(), Failure> {
        self.enter(SessionState::Connect);
        let tcp = tokio::select! {
            connected = socket::connect(&wanted.settings) => connected?,
            () = self.outdated(wanted) => return Ok(()),
        };
        // The routes may have changed meanwhile.
        self.wanted.mark_changed();
        session::run(self, Arc::clone(wanted), tcp).await
    }

    /// Waits for anything but `current` to be wanted.
    pub async fn change(&mut self, current: &Session) -> Change {
        if self.wanted.changed().await.is_err() {
            return Change::Removed;
        }
        let wanted = Arc::clone(&self.wanted.borrow_and_update());
        if (&wanted.settings, &wanted.obstacle) == (&current.settings, &current.obstacle) {
            Change::Routes(wanted)
        } else {
            Change::Settings { graceful: wanted.settings.graceful_restart }
        }
    }

    /// Waits until more than the routes differ from `current`.
    async fn outdated(&mut self, current: &Session) {
        while let Change::Routes(_) = self.change(current).await {}
    }

    pub fn restarted(&self) -> bool {
        self.restarted
    }

    pub fn state(&self) -> SessionState {
        self.progress.lock().state
    }

    pub fn enter(&self, state: SessionState) {
        self.progress.lock().state = state;
    }

    fn enter_idle(&self) {
        let mut progress = self.progress.lock();
        *progress = Progress::idle(progress.last_error.take());
    }

    pub fn established(&mut self, graceful_restart: bool) {
        let address = self.wanted.borrow().settings.address;
        info!("the BGP session with {address} is established");
        (self.restarted, self.objected) = (false, false);
        let mut progress = self.progress.lock();
        progress.state = SessionState::Established;
        (progress.established, progress.graceful_restart) = (Some(Instant::now()), graceful_restart);
        self.logged = None;
    }

    pub fn sent(&self, prefixes: Vec<IpNet>, unsent: Vec<IpNet>) {
        let mut progress = self.progress.lock();
        (progress.prefixes, progress.unsent) = (prefixes, unsent);
    }

    fn fail(&mut self, wanted: &Session, error: String) {
        if self.logged.as_ref() != Some(&error) {
            warn!("no BGP session with {}: {error}", wanted.settings.address);
            self.logged = Some(error.clone());
        }
        self.progress.lock().last_error = Some(error);
    }
}
