//! Egress by DNS name: gets the addresses that pods are given into the kernel, and out again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use podwire_kernel::conntrack::Conntrack;
use podwire_kernel::rules::Pair;
use podwire_model::Family;
use podwire_model::gates::{PolicyDelta, PolicyTables};
use podwire_model::host::Attachment;

use super::Reconciler;
use super::faults::Part;
use crate::lookups::{Client, MAX_PAIRS};

/// In seconds. Sweeps come sooner where `policy.minDomainTtl` is shorter.
const SWEEP_GAP: u32 = 60;
/// The kernel starts a timeout a little after we do.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Pairs, each with when it stops admitting new connections.
type Expiries = Vec<(Pair, Instant)>;

pub(super) struct Domains {
    /// Of patterns that pods have lost. They stay until the rules that took their place are in force.
    outdated: Vec<Pair>,
    /// Until the kernel's pairs have been taken over from the last agent: who has gone since this one began.
    departed: Option<HashSet<IpAddr>>,
    /// Finds the expired pairs without a connection. Walking conntrack is too slow for the reconciler.
    sweep: Option<JoinHandle<podwire_kernel::Result<Expiries>>>,
    swept: Instant,
}

impl Domains {
    pub fn new() -> Domains {
        Domains { outdated: Vec::new(), departed: Some(HashSet::new()), sweep: None, swept: Instant::now() }
    }
}

impl Reconciler {
    /// Before the rules are written, so that a new rule finds what its pods have looked up already.
    pub(super) fn prepare_domains(&mut self, delta: &PolicyDelta) {
        if delta.subjects.is_empty() {
            return;
        }
        let mut clients = self.around.lookups.clients();
        for edit in &delta.subjects {
            if let Some(client) = clients.get(edit.key) {
                self.domains.outdated.extend(follow(client, &self.compiler.tables().policy));
            }
        }
        drop(clients);
        self.grant_wishes();
    }

    /// After the rules are written.
    pub(super) fn serve_lookups(&mut self) {
        let outdated = std::mem::take(&mut self.domains.outdated);
        self.revoke(outdated);
        self.grant_wishes();
    }

    pub(super) fn update_domain_pods(&mut self, gone: &[Attachment], new: &[Attachment]) {
        let mut clients = self.around.lookups.clients();
        let left: Vec<Client> = gone.iter().filter_map(|pod| clients.remove(pod)).collect();
        for pod in new {
            follow(clients.add(pod), &self.compiler.tables().policy);
        }
        drop(clients);
        if let Some(departed) = &mut self.domains.departed {
            departed.extend(gone.iter().flat_map(|pod| &pod.addresses));
        }
        self.revoke(left.iter().flat_map(Client::pairs).map(|(pair, _)| pair).collect());
    }

    /// Before a sync, which may make the tables anew. The first time, the kernel knows best; from then
    /// on, the agent does.
    pub(super) fn inherit_domains(&mut self) {
        let Some(departed) = self.domains.departed.take() else { return };
        let Ok(actual) = self.pairs_in_kernel() else { return self.domains.departed = Some(departed) };
        let (now, mut clients) = (Instant::now(), self.around.lookups.clients());
        for (pair, &left) in actual.iter().filter(|(pair, _)| !departed.contains(&pair.client)) {
            clients.get(pair.client).into_iter().for_each(|client| client.admit(pair, now + left));
        }
    }

    /// After a sync, which otherwise leaves the pairs alone.
    pub(super) fn resync_domains(&mut self) {
        if let Err(error) = self.compare_pairs() {
            self.distrust_rules(&error);
        }
    }

    fn pairs_in_kernel(&mut self) -> podwire_kernel::Result<BTreeMap<Pair, Duration>> {
        let (subjects, mut pairs) = (self.compiler.tables().policy.subjects.values(), BTreeMap::new());
        for pattern in subjects.flat_map(|subject| subject.domains()).collect::<BTreeSet<_>>() {
            pairs.append(&mut self.rules.pairs(pattern)?);
        }
        Ok(pairs)
    }

    fn compare_pairs(&mut self) -> podwire_kernel::Result<()> {
        let (now, mut actual) = (Instant::now(), self.pairs_in_kernel()?);
        let mut clients = self.around.lookups.clients();
        let mut missing = BTreeMap::new();
        for (pair, until) in clients.all().flat_map(|client| client.pairs()) {
            let wanted = until.saturating_duration_since(now);
            if actual.remove(&pair).is_none_or(|left| left + CLOCK_SLACK < wanted) {
                missing.insert(pair, wanted);
            }
        }
        drop(clients);
        self.rules.remove_pairs(&Vec::from_iter(actual.into_keys()))?;
        self.rules.add_pairs(&missing)
    }

    /// Writes the addresses that answers wait for, in one transaction, and lets those answers go.
    fn grant_wishes(&mut self) {
        if !self.rules_known {
            return;
        }
        let (now, mut plan, lookups) = (Instant::now(), BTreeMap::new(), &self.around.lookups);
        let releases: Vec<_> =
            lookups.clients().all().flat_map(|client| client.plan(&mut plan, now)).collect();
        if !plan.is_empty() {
            let times = plan.iter().map(|(pair, until)| (pair.clone(), until.saturating_duration_since(now)));
            if let Err(error) = self.rules.add_pairs(&times.collect()) {
                return self.distrust_rules(&error);
            }
            let mut clients = lookups.clients();
            for (pair, until) in plan {
                clients.get(pair.client).into_iter().for_each(|client| client.admit(&pair, until));
            }
        }
        // An answer that has waited too long is no longer there to be told.
        releases.into_iter().for_each(|release| _ = release.send(()));
    }

    /// While the rules are not known, the next sync does this.
    fn revoke(&mut self, mut pairs: Vec<Pair>) {
        if !self.rules_known || pairs.is_empty() {
            return;
        }
        let mut clients = self.around.lookups.clients();
        pairs.retain(|pair| clients.get(pair.client).and_then(|client| client.expiry(pair)).is_none());
        drop(clients);
        if let Err(error) = self.rules.remove_pairs(&pairs) {
            self.distrust_rules(&error);
        }
    }

    /// Now and then, removes the pairs that admit no new connection and have no open one.
    pub(super) fn sweep_domains(&mut self) {
        let gap = Duration::from_secs(self.settings.policy.min_domain_ttl.min(SWEEP_GAP).into());
        if let Some(sweep) = self.domains.sweep.take_if(|sweep| sweep.is_finished()) {
            match sweep.join().expect("a panic ends the agent") {
                Ok(idle) => self.forget_pairs(idle),
                Err(error) => tracing::warn!("{error}; expired addresses of DNS names stay for now"),
            }
        } else if self.domains.sweep.is_none() && self.domains.swept.elapsed() >= gap {
            self.domains.swept = Instant::now();
            let mut clients = self.around.lookups.clients();
            let pairs = clients.all().flat_map(|client| client.pairs());
            let expired: Vec<_> =
                pairs.filter(|(_, until)| *until + CLOCK_SLACK < self.domains.swept).collect();
            drop(clients);
            if !expired.is_empty() {
                // Without a thread to be had, the next sweep tries again.
                self.domains.sweep =
                    thread::Builder::new().name("domains".into()).spawn(|| idle(expired)).ok();
            }
        }
        let mut clients = self.around.lookups.clients();
        let crowded = clients.all().filter(|client| client.crowded).map(|client| {
            format!(
                "pod {} has {MAX_PAIRS} addresses admitted by DNS name, so its lookups of further ones \
                 fail; allow those servers by `networks`, or lower policy.minDomainTtl",
                client.name
            )
        });
        let crowded: Vec<String> = crowded.collect();
        drop(clients);
        self.faults.set(Part::Domains, crowded);
    }

    fn forget_pairs(&mut self, idle: Expiries) {
        let mut clients = self.around.lookups.clients();
        for (pair, until) in &idle {
            // The pod may have looked it up again meanwhile.
            if let Some(client) =
                clients.get(pair.client).filter(|client| client.expiry(pair) == Some(*until))
            {
                client.forget(pair);
            }
        }
        drop(clients);
        self.revoke(idle.into_iter().map(|(pair, _)| pair).collect());
    }
}

/// Returns the pairs of the patterns that the pod has lost.
fn follow(client: &mut Client, policy: &PolicyTables) -> Vec<Pair> {
    let subjects = client.addresses.iter().filter_map(|address| policy.subjects.get(address));
    client.follow(&subjects.flat_map(|subject| subject.domains()).collect())
}

/// Those of the pairs between which there is no connection.
fn idle(mut pairs: Expiries) -> podwire_kernel::Result<Expiries> {
    let mut silent: HashSet<_> = pairs.iter().map(|(pair, _)| (pair.client, pair.server)).collect();
    let mut conntrack = Conntrack::open()?;
    for family in pairs.iter().map(|(pair, _)| Family::of(pair.client)).collect::<BTreeSet<_>>() {
        conntrack.walk(family, |flow| _ = silent.remove(&(flow.client.ip(), flow.server.ip())))?;
    }
    pairs.retain(|(pair, _)| silent.contains(&(pair.client, pair.server)));
    Ok(pairs)
}
