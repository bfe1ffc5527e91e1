//! Who answers for one address on one link, as one node sees it. No I/O and no clock.
//!
//! The sign of life is the holder's own answer for the address. Its kernel gives that, so it lasts
//! through an agent's restart, and it needs no agreement on what the cluster looks like.

use std::time::{Duration, Instant};

use podwire_model::Mac;

/// Nodes further back matter only on a wire that none of these is on.
pub const RANKS: usize = 16;
/// The nodes that ask often, and so take over quickly.
const FRONT_RANKS: usize = 5;
const ASK_OFTEN: Duration = Duration::from_millis(200);
const ASK_SELDOM: Duration = Duration::from_secs(1);
/// For the many behind [`RANKS`], while they get answers.
const ASK_RARELY: Duration = Duration::from_secs(20);
/// Counted, not timed: a node that was itself held up has asked nothing, and must conclude nothing.
const MISSES: u32 = 5;
/// Each standby waits this much longer than the one before, and hears it announce meanwhile. It is
/// more than [`ASK_OFTEN`], by which their last answers may lie apart, and [`JITTER`] together.
const RANK_STEP: Duration = Duration::from_millis(275);
const JITTER: Duration = Duration::from_millis(50);
/// How often the holder asks the whole link whether anyone else answers.
const LOOK_FOR_RIVALS: Duration = Duration::from_secs(4);
const ANNOUNCEMENTS: u8 = 5;
/// Linux ignores a second announcement within a second of the last.
const ANNOUNCE_EVERY: Duration = Duration::from_millis(1100);
const ONE_DISPUTE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Heard {
    Answer(Mac),
    Announcement(Mac),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Say {
    /// One host, or else the whole link.
    Ask(Option<Mac>),
    Announce,
}

#[derive(Debug)]
pub struct Contest {
    rank: usize,
    /// Differs from node to node, and parts two that believe in the same rank.
    jitter: Duration,
    next_question: Instant,
    role: Role,
}

#[derive(Debug)]
enum Role {
    Standby { holder: Option<Mac>, heard: Instant, misses: u32 },
    Holder(Tenure),
}

#[derive(Debug, Default)]
struct Tenure {
    /// When the next is due, and how many are left.
    announcements: Option<(Instant, u8)>,
    objected: Option<Instant>,
    rival: Option<(Mac, Instant)>,
}

impl Tenure {
    fn announce(&mut self, at: Instant) {
        self.announcements = Some((at, ANNOUNCEMENTS));
    }
}

impl Contest {
    /// `held` says that the kernel already answers, as an earlier agent left it. Any `seed` will do.
    pub fn new(rank: usize, held: bool, seed: u64, now: Instant) -> Contest {
        let jitter = Duration::from_micros(seed % JITTER.as_micros() as u64);
        let role = Role::Standby { holder: None, heard: now, misses: 0 };
        let mut contest = Contest { rank, jitter, next_question: now + jitter, role };
        if held {
            contest.role = Role::Holder(Tenure::default());
        } else if rank == 0 {
            contest.take(now);
        }
        contest
    }

    pub fn holds(&self) -> bool {
        matches!(self.role, Role::Holder(_))
    }

    /// Someone else who has answered lately.
    pub fn other(&self, now: Instant) -> Option<Mac> {
        match &self.role {
            Role::Standby { holder, .. } => *holder,
            Role::Holder(tenure) => {
                tenure.rival.filter(|&(_, at)| now < at + LOOK_FOR_RIVALS + ASK_SELDOM).map(|(mac, _)| mac)
            }
        }
    }

    /// Only becoming first takes the address. Being first does not, or two nodes with different views
    /// of the cluster would take it from each other for good.
    pub fn set_rank(&mut self, rank: usize, now: Instant) {
        let risen = std::mem::replace(&mut self.rank, rank) > rank;
        match rank {
            _ if !risen || self.holds() => {}
            0 => self.take(now),
            _ => self.next_question = self.next_question.min(now + self.period()),
        }
    }

    pub fn hear(&mut self, heard: Heard, now: Instant) {
        let turn = now + self.place();
        match (&mut self.role, heard) {
            (Role::Holder(tenure), Heard::Answer(mac)) => {
                tenure.rival = Some((mac, now));
                if tenure.announcements.is_none() {
                    tenure.announce(turn);
                }
            }
            // The first in rank objects once. Of two such, the one that spoke last keeps the address.
            (Role::Holder(tenure), Heard::Announcement(_))
                if self.rank == 0 && tenure.objected.is_none_or(|at| now > at + ONE_DISPUTE) =>
            {
                tenure.objected = Some(now);
                tenure.announce(now);
            }
            (_, Heard::Answer(mac) | Heard::Announcement(mac)) => {
                self.role = Role::Standby { holder: Some(mac), heard: now, misses: 0 };
                self.next_question = match (self.rank, heard) {
                    (..RANKS, _) => self.next_question.min(now + self.period()),
                    (_, Heard::Answer(_)) => now + ASK_RARELY + self.jitter,
                    (_, Heard::Announcement(_)) => now + ASK_SELDOM + self.jitter,
                };
            }
        }
    }

    /// When [`Contest::step`] has something to do.
    pub fn due(&self) -> Instant {
        let other = match &self.role {
            Role::Standby { heard, misses, .. } => {
                (*misses >= MISSES).then(|| *heard + self.period() * MISSES + self.place())
            }
            Role::Holder(tenure) => tenure.announcements.map(|(at, _)| at),
        };
        other.map_or(self.next_question, |at| at.min(self.next_question))
    }

    pub fn step(&mut self, now: Instant) -> Option<Say> {
        if let Role::Standby { heard, misses: MISSES.., .. } = self.role
            && now >= heard + self.period() * MISSES + self.place()
        {
            self.take(now);
        }
        if let Role::Holder(Tenure { announcements, .. }) = &mut self.role
            && let Some((_, left)) = announcements.take_if(|(at, _)| *at <= now)
        {
            *announcements = (left > 1).then(|| (now + ANNOUNCE_EVERY, left - 1));
            return Some(Say::Announce);
        }
        if now < self.next_question {
            return None;
        }
        let period = self.period();
        Some(match &mut self.role {
            Role::Standby { holder, misses, .. } => {
                (self.next_question, *misses) = (now + period, misses.saturating_add(1));
                // A switch may answer a broadcast in a dead host's name.
                Say::Ask(*holder)
            }
            Role::Holder(_) => {
                self.next_question = now + LOOK_FOR_RIVALS + self.jitter;
                Say::Ask(None)
            }
        })
    }

    fn take(&mut self, now: Instant) {
        let mut tenure = Tenure::default();
        tenure.announce(now);
        (self.role, self.next_question) = (Role::Holder(tenure), now + LOOK_FOR_RIVALS);
    }

    fn period(&self) -> Duration {
        if self.rank < FRONT_RANKS { ASK_OFTEN } else { ASK_SELDOM }
    }

    fn place(&self) -> Duration {
        match self.rank as u32 {
            0 => self.jitter,
            rank => JITTER + RANK_STEP * (rank - 1) + self.jitter,
        }
    }
}
