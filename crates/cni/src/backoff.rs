//! Waiting, with a deadline, for what gives no signal.

use std::thread;
use std::time::{Duration, Instant};

/// Pauses that start short and grow.
pub struct Backoff {
    deadline: Instant,
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn until(deadline: Instant, longest: Duration) -> Backoff {
        Backoff { deadline, next: Duration::from_micros(50), longest }
    }

    /// Sleeps, or says that the time is up.
    pub fn pause(&mut self) -> bool {
        let Some(left) = self.deadline.checked_duration_since(Instant::now()) else { return false };
        thread::sleep(self.next.min(left));
        self.next = self.longest.min(self.next * 2);
        true
    }
}
