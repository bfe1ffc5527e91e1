//! The speaker's thread, as its owner sees it.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use podwire_model::ObjectName;
use podwire_model::announce::{Session, SessionReport, SessionState};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{oneshot, watch};

use super::peer::{Peer, Progress};

/// What a router knows a session by. A peer that is only renamed keeps its session.
type Ends = (SocketAddr, Option<IpAddr>);

struct Running {
    name: ObjectName,
    wanted: watch::Sender<Arc<Session>>,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Default)]
struct Peers {
    running: BTreeMap<Ends, Running>,
    /// Peers that would take another's session from it.
    duplicates: Vec<SessionReport>,
    /// `set` has been called.
    begun: bool,
}

/// Dropping it ends all sessions as the end of the process would: the peers keep the routes for a while.
pub struct Speaker {
    runtime: Handle,
    peers: Mutex<Peers>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Speaker {
    /// It speaks in the network namespace of the calling thread, and to nobody until [`Speaker::set`].
    pub fn start() -> io::Result<Speaker> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name("bgp".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Speaker { runtime: handle, peers: Mutex::default(), thread: Some((stop, thread)) })
    }

    /// All peers, each with all of its routes: a peer drops whatever else it kept from an earlier agent.
    /// It waits for none of them.
    pub fn set(&self, sessions: &BTreeMap<ObjectName, Session>) {
        let mut peers = self.peers.lock();
        let mut before = std::mem::take(&mut peers.running);
        let restarted = !std::mem::replace(&mut peers.begun, true);
        peers.duplicates.clear();
        // Of two with the same ends, one that can be opened comes first.
        let mut sessions: Vec<_> = sessions.iter().collect();
        sessions.sort_by_key(|(_, session)| session.obstacle.is_some());
        for (name, session) in sessions {
            let ends = (session.settings.address, session.settings.source_address);
            if let Some(Running { name: first, .. }) = peers.running.get(&ends) {
                let error =
                    session.obstacle.clone().unwrap_or_else(|| format!("{first} has the same address"));
                peers.duplicates.push(report(name, ends, Progress::idle(Some(error))));
                continue;
            }
            let running = match before.remove(&ends) {
                Some(running) => {
                    if **running.wanted.borrow() != *session {
                        running.wanted.send_replace(Arc::new(session.clone()));
                    }
                    Running { name: name.clone(), ..running }
                }
                None => {
                    let (wanted, receiver) = watch::channel(Arc::new(session.clone()));
                    let progress = Arc::new(Mutex::new(Progress::idle(None)));
                    self.runtime.spawn(Peer::new(receiver, Arc::clone(&progress), restarted).run());
                    Running { name: name.clone(), wanted, progress }
                }
            };
            peers.running.insert(ends, running);
        }
    }

    /// How many sessions are established, and how many should be.
    pub fn tally(&self) -> (usize, usize) {
        let Peers { running, duplicates, .. } = &*self.peers.lock();
        let up = running.values().filter(|peer| peer.progress.lock().state == SessionState::Established);
        (up.count(), running.len() + duplicates.len())
    }

    /// In the order of the peers' names.
    pub fn reports(&self) -> Vec<SessionReport> {
        let peers = self.peers.lock();
        let running =
            peers.running.iter().map(|(&ends, peer)| report(&peer.name, ends, peer.progress.lock().clone()));
        let mut reports: Vec<_> = running.chain(peers.duplicates.iter().cloned()).collect();
        reports.sort_by(|a, b| a.peer.cmp(&b.peer));
        reports
    }
}

fn report(name: &ObjectName, (address, _): Ends, progress: Progress) -> SessionReport {
    let Progress { state, established, prefixes, unsent, graceful_restart, last_error } = progress;
    let uptime_seconds = established.map(|since| since.elapsed().as_secs());
    SessionReport {
        peer: name.clone(),
        address,
        state,
        uptime_seconds,
        prefixes,
        unsent,
        graceful_restart,
        last_error,
    }
}

impl Drop for Speaker {
    fn drop(&mut self) {
        // The thread ends before `peers` goes, or its tasks would tell the routers that they were removed.
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
