//! Turns outcomes into writes, so that no address is given twice.
//!
//! A write names the version of the Service that it was decided on, and can land only on that version. So
//! its answer does not matter, and may be lost: until another version is seen, the addresses in it stay
//! promised and the write is repeated. An earlier holder of the Lease left no list of its promises, but it
//! could add addresses only to a Service that lacks one. A new clerk first has all those changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use podwire_model::{Name, ObjectName, Problem};

use super::{Allocator, Applicant, Outcome, Plan, Usage};

/// How long an address outlives the edit that made it invalid.
pub const GRACE: Duration = Duration::from_secs(30);
/// By then, a write that was under way when the Lease changed hands has landed or been given up.
pub const LONGEST_FLIGHT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One patch of a Service's status.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    pub service: ObjectName,
    pub version: Name,
    /// Nothing leaves them as they are.
    pub addresses: Option<Vec<IpAddr>>,
    pub pool: Option<Name>,
    /// It must change the Service, even if nothing else does.
    pub fence: bool,
}

#[derive(Debug, Default)]
pub struct Round {
    pub writes: Vec<Write>,
    pub problems: Vec<Problem>,
    pub usage: BTreeMap<ObjectName, Usage>,
    /// When the next round is due if nothing changes.
    pub next: Option<Duration>,
}

/// Serves for one term of the Lease. Times count from any moment before its first round.
#[derive(Debug, Default)]
pub struct Clerk {
    /// Until when it holds, and the versions that an earlier holder's write could land on.
    fence: Option<(Duration, BTreeMap<ObjectName, Name>)>,
    attempts: BTreeMap<ObjectName, Attempt>,
    lapses: BTreeMap<(ObjectName, IpAddr), Duration>,
}

/// The writes that were made to one version of a Service.
#[derive(Debug)]
struct Attempt {
    version: Name,
    promised: BTreeSet<IpAddr>,
    again: Duration,
    pause: Duration,
}

impl Clerk {
    /// The allocator must have seen complete lists, read after the term began. While they may be `stale`,
    /// no address lapses. At most `room` writes are made, and the rest are due at once.
    pub fn round(&mut self, allocator: &Allocator, now: Duration, stale: bool, room: usize) -> Round {
        let is_at = |name: &ObjectName, version: &Name| {
            allocator.balancer(name).is_some_and(|applicant| applicant.request.version == *version)
        };
        self.attempts.retain(|name, attempt| is_at(name, &attempt.version));
        let (fence_ends, unfenced) = self.fence.get_or_insert_with(|| {
            let exposed = allocator.balancers().filter(|&it| allocator.serves(it) && it.lacks_a_family());
            (
                now + LONGEST_FLIGHT,
                exposed.map(|it| (it.name().clone(), it.request.version.clone())).collect(),
            )
        });
        unfenced.retain(|name, version| now < *fence_ends && is_at(name, version));
        if stale {
            self.lapses.clear();
        }

        let promised = self
            .attempts
            .iter()
            .flat_map(|(name, it)| it.promised.iter().map(move |&address| (name, address)));
        let lapse_of = |name: &ObjectName, address| self.lapses.get(&(name.clone(), address)).copied();
        let Plan { outcomes, usage } =
            allocator.plan(promised, |name, address| lapse_of(name, address).is_some_and(|at| at <= now));

        let mut round = Round { usage, ..Round::default() };
        let mut due: Vec<Duration> = Vec::from_iter((!unfenced.is_empty()).then_some(*fence_ends));
        let mut lapses = BTreeMap::new();
        for (name, outcome) in outcomes {
            let Some(applicant) = allocator.balancer(&name) else { continue };
            for &address in &applicant.request.assigned {
                let is_lapsing = outcome.lapsing.contains(&address);
                let at = match lapse_of(&name, address) {
                    Some(at) if is_lapsing || !outcome.addresses.contains(&address) => at,
                    None if is_lapsing && !stale => now + GRACE,
                    _ => continue,
                };
                due.extend(is_lapsing.then_some(at));
                lapses.insert((name.clone(), address), at);
            }
            round.problems.extend(outcome.problem.clone());
            let write = write(applicant, outcome, unfenced.is_empty(), unfenced.contains_key(&name));
            let Some(write) = write else { continue };
            let again = self.attempts.get(&name).map_or(now, |attempt| attempt.again);
            if again > now || round.writes.len() == room {
                due.push(again.max(now));
                continue;
            }
            let attempt = self.attempts.entry(name).or_insert_with(|| Attempt {
                version: write.version.clone(),
                promised: BTreeSet::new(),
                again,
                pause: FIRST_PAUSE,
            });
            attempt.promised.extend(write.addresses.iter().flatten());
            attempt.again = now + attempt.pause;
            attempt.pause = LONGEST_PAUSE.min(attempt.pause * 2);
            due.push(attempt.again);
            round.writes.push(write);
        }
        self.lapses = lapses;
        round.next = due.into_iter().min();
        round
    }

    /// Whether a write to the Service has been made, and has not been seen to land or to be overtaken.
    pub fn is_writing(&self, service: &ObjectName) -> bool {
        self.attempts.contains_key(service)
    }
}

fn write(applicant: Applicant, outcome: Outcome, may_give: bool, fence: bool) -> Option<Write> {
    let request = applicant.request;
    let gives = outcome.addresses.iter().any(|address| !request.assigned.contains(address));
    let (addresses, pool) = match gives && !may_give {
        true => (None, request.allocated_from.clone()),
        false => (
            (gives || outcome.addresses.len() < request.assigned.len()).then_some(outcome.addresses),
            outcome.pool,
        ),
    };
    (fence || addresses.is_some() || pool != request.allocated_from).then(|| Write {
        service: applicant.name().clone(),
        version: request.version.clone(),
        addresses,
        pool,
        fence,
    })
}
