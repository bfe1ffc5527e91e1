//! The epoch with which allowed connections are stamped. Raising it has them all judged again.
//!
//! Epochs are few and come round again. An idle connection that still bore the stamp would then pass
//! unjudged, so a thread clears the stamps of the coming epochs from conntrack before they are needed.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use podwire_kernel::Result;
use podwire_kernel::conntrack::Conntrack;
use podwire_kernel::rules::LAST_EPOCH;

/// In a large cluster some pod is always leaving a group. With the tick, this stays within a second.
const SHORTEST_EPOCH: Duration = Duration::from_millis(250);
/// Epochs for which one walk of conntrack makes room. The next walk starts when half are used.
const BATCH: u8 = 32;

pub(crate) struct Epochs {
    current: u8,
    /// How many of the following epochs no connection bears.
    clean: u8,
    clearing: Option<JoinHandle<Result<()>>>,
    began: Option<Instant>,
    /// Policy has narrowed since the current one began.
    pub due: bool,
    /// The kernel's rules stamp the current one. Until they do, going on could come round to theirs.
    pub in_force: bool,
}

impl Epochs {
    /// Goes on from the epoch of the kernel's rules. Nothing else is stored, and nothing else is trusted.
    pub fn after(in_kernel: Option<u8>) -> Epochs {
        Epochs {
            current: in_kernel.unwrap_or(1),
            clean: 0,
            clearing: None,
            began: None,
            due: false,
            in_force: true,
        }
    }

    pub fn current(&self) -> u8 {
        self.current
    }

    /// Says whether it did. A failure to clear stamps does not stop it, or nothing would be judged again.
    pub fn raise_if_due(&mut self) -> bool {
        if !self.due || !self.in_force || self.began.is_some_and(|began| began.elapsed() < SHORTEST_EPOCH) {
            return false;
        }
        if self.clean == 0 {
            let outcome = self.clearing.take().map_or_else(|| clear(self.next_batch()), join);
            self.cleared(outcome);
        }
        (self.current, self.clean) = (following(self.current, 1), self.clean.saturating_sub(1));
        (self.began, self.due, self.in_force) = (Some(Instant::now()), false, false);
        true
    }

    /// Keeps clean epochs in stock.
    pub fn prepare(&mut self) {
        if let Some(walk) = self.clearing.take_if(|walk| walk.is_finished()) {
            self.cleared(join(walk));
        } else if self.clearing.is_none() && self.clean < BATCH / 2 {
            let batch = self.next_batch();
            self.clearing = thread::Builder::new().name("epochs".into()).spawn(|| clear(batch)).ok();
        }
    }

    fn next_batch(&self) -> Vec<u8> {
        (1..=BATCH).map(|step| following(self.current, self.clean + step)).collect()
    }

    fn cleared(&mut self, outcome: Result<()>) {
        match outcome {
            Ok(()) => self.clean += BATCH,
            Err(error) => tracing::warn!("{error}; an idle connection that policy forbids may come back"),
        }
    }
}

fn following(epoch: u8, steps: u8) -> u8 {
    (epoch - 1 + steps) % LAST_EPOCH + 1
}

fn clear(epochs: Vec<u8>) -> Result<()> {
    Conntrack::open()?.clear_stamps(&epochs)
}

fn join(walk: JoinHandle<Result<()>>) -> Result<()> {
    walk.join().expect("a panic ends the agent")
}
