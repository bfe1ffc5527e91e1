//! One job of the controller, and the loop that drives it.

use std::future::pending;
use std::time::Duration;

use podwire_model::cluster::Change;
use podwire_source::Update;
use podwire_source::api::Scope;
use tokio::sync::mpsc::{self, Receiver};
use tokio::time::{Instant, sleep_until};

use super::term::Term;

const QUEUE: usize = 8;
/// Between two acts, so that a burst of changes is dealt with in few.
const REST: Duration = Duration::from_millis(50);

/// Made anew for each term, and dropped in mid-act when that ends. A write may still land afterwards, so
/// each must be safe by itself.
pub trait Duty {
    fn scope(&self) -> Scope;

    /// Says whether there is reason to act.
    fn apply(&mut self, change: Change) -> bool;

    /// Called once all is listed. While a watch fails, the view may be `stale`. Returns how long it may wait
    /// for its next turn if nothing changes.
    async fn act(&mut self, term: &Term, stale: bool) -> Option<Duration>;
}

/// Each duty has watches of its own, so a kind that cannot be read stops only those that need it.
pub async fn perform(duty: Option<impl Duty>, term: &Term) {
    let Some(duty) = duty else { return };
    // A server's cache may not yet have what the last holder wrote.
    let scope = Scope { latest: true, ..duty.scope() };
    let view = View {
        synced: false,
        balancing_listed: !scope.balancing.pools && !scope.balancing.peers,
        faults: [false; 2],
    };
    let (sender, updates) = mpsc::channel(QUEUE);
    tokio::join!(term.api.watch(scope, sender), follow(duty, term, updates, view));
}

async fn follow(mut duty: impl Duty, term: &Term, mut updates: Receiver<Update>, mut view: View) {
    let (mut rested, mut due) = (Instant::now(), None::<Instant>);
    loop {
        let turn = async {
            match due.filter(|_| view.synced && view.balancing_listed) {
                Some(due) => sleep_until(due.max(rested)).await,
                None => pending().await,
            }
        };
        let update = tokio::select! {
            biased;
            () = turn => None,
            Some(update) = updates.recv() => Some(update),
        };
        let matters = match update {
            None => {
                due = duty.act(term, view.faults.contains(&true)).await.map(|wait| Instant::now() + wait);
                rested = Instant::now() + REST;
                false
            }
            Some(Update::Changes(changes)) => changes.into_iter().fold(false, |any, it| duty.apply(it) | any),
            Some(update) => {
                view.note(update);
                true
            }
        };
        if matters {
            due = Some(rested);
        }
    }
}

/// How far the objects that a duty has been given can be trusted.
struct View {
    synced: bool,
    balancing_listed: bool,
    /// Whether a watch fails, among those that each of the two stands for.
    faults: [bool; 2],
}

impl View {
    fn note(&mut self, update: Update) {
        let logged = |fault: Option<String>| fault.inspect(|fault| tracing::warn!("{fault}")).is_some();
        match update {
            Update::Synced => self.synced = true,
            Update::BalancingListed => self.balancing_listed = true,
            Update::Health(fault) => self.faults[0] = logged(fault),
            Update::BalancingHealth(fault) => self.faults[1] = logged(fault),
            _ => {}
        }
    }
}
