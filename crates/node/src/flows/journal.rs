//! Folds repeats, and hands each entry to the rings and to the followers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use podwire_model::Name;
use podwire_model::flow::{End, Entry, Filter, Flow, FlowBatch, FlowQuery, Loss, LossCause, Sighting};
use tokio::sync::mpsc;

use super::rings::{Numbered, Rings};

pub(super) const MOST_FOLLOWERS: usize = 16;
/// Entries that may wait for one follower.
pub(super) const BACKLOG: usize = 2048;
/// Among more kinds of flow than this in one second, the others' repeats are not folded.
const MOST_FOLDED: usize = 512;

pub(super) struct Journal {
    node: Name,
    /// Of the last entry. It starts at the microseconds since 1970, and so goes on rising after a restart.
    number: u64,
    rings: Rings,
    /// The flows that were told lately, less what a repeat may differ in, and their repeats since.
    told: HashMap<Flow, Option<Repeats>>,
    followers: Vec<Follower>,
}

#[derive(Clone, Copy)]
struct Repeats {
    count: u64,
    unix_millis: i64,
    client_port: Option<u16>,
}

struct Follower {
    filter: Filter,
    entries: mpsc::Sender<Numbered>,
    missed: Arc<AtomicU64>,
}

pub(super) struct Subscription {
    pub entries: mpsc::Receiver<Numbered>,
    /// Packets and connections whose entries found the backlog full.
    pub missed: Arc<AtomicU64>,
}

impl Journal {
    pub fn new(node: Name) -> Journal {
        let number = jiff::Timestamp::now().as_microsecond().unsigned_abs();
        Journal { node, number, rings: Rings::default(), told: HashMap::new(), followers: Vec::new() }
    }

    /// The first of a kind is told at once, and its repeats by [`Journal::tell_repeats`].
    pub fn record(&mut self, flow: Flow) {
        let client = End { port: None, ..flow.client.clone() };
        let kind = Flow { unix_millis: 0, count: 0, client, ..flow.clone() };
        if let Some(repeats) = self.told.get_mut(&kind) {
            let count = flow.count + repeats.map_or(0, |repeats| repeats.count);
            *repeats = Some(Repeats { count, unix_millis: flow.unix_millis, client_port: flow.client.port });
            return;
        }
        if self.told.len() < MOST_FOLDED {
            self.told.insert(kind, None);
        }
        self.publish(Entry::Flow(flow));
    }

    /// Forgets the flows that had none.
    pub fn tell_repeats(&mut self) {
        let mut folded = Vec::new();
        self.told.retain(|kind, repeats| {
            let Some(Repeats { count, unix_millis, client_port }) = repeats.take() else { return false };
            let client = End { port: client_port, ..kind.client.clone() };
            folded.push(Flow { unix_millis, count, client, ..kind.clone() });
            true
        });
        self.told.shrink_to_fit();
        folded.sort_by_key(|flow| flow.unix_millis);
        folded.into_iter().for_each(|flow| self.publish(Entry::Flow(flow)));
    }

    pub fn record_loss(&mut self, reason: Sighting, count: u64, unix_millis: i64) {
        let (node, reason) = (self.node.clone(), Some(reason));
        self.publish(Entry::Lost(Loss { unix_millis, node, cause: LossCause::Flood, reason, count }));
    }

    fn publish(&mut self, entry: Entry) {
        self.number += 1;
        let entry = Arc::new(entry);
        for follower in self.followers.iter().filter(|follower| follower.filter.may_admit(&entry)) {
            if follower.entries.try_send((self.number, entry.clone())).is_err() {
                follower.missed.fetch_add(entry.count(), Ordering::Relaxed);
            }
        }
        self.rings.push((self.number, entry));
    }

    pub fn recall(&mut self, query: &FlowQuery, now: i64) -> FlowBatch {
        self.tell_repeats();
        let wanted = |number: u64, unix_millis: i64| {
            query.after.is_none_or(|after| number > after)
                && query.since_millis.is_none_or(|since| unix_millis > now.saturating_sub_unsigned(since))
        };
        let kept = self.rings.iter().filter(|(number, entry)| wanted(*number, entry.unix_millis()));
        let mut found: Vec<_> = kept.filter(|(_, entry)| query.filter.may_admit(entry)).collect();
        found.sort_unstable_by_key(|(number, entry)| (entry.unix_millis(), *number));
        FlowBatch {
            entries: found.into_iter().map(|(_, entry)| entry.clone()).collect(),
            cursor: self.number,
            incomplete: self.rings.evicted.is_some_and(|(number, unix_millis)| wanted(number, unix_millis)),
        }
    }

    /// What is kept, and all that comes after it. Absent if there are too many followers.
    pub fn subscribe(&mut self, query: FlowQuery, now: i64) -> Option<(FlowBatch, Subscription)> {
        self.forget_the_departed();
        (self.followers.len() < MOST_FOLLOWERS).then(|| {
            let kept = self.recall(&query, now);
            let ((sender, entries), missed) = (mpsc::channel(BACKLOG), Arc::<AtomicU64>::default());
            self.followers.push(Follower { filter: query.filter, entries: sender, missed: missed.clone() });
            (kept, Subscription { entries, missed })
        })
    }

    pub fn forget_the_departed(&mut self) {
        self.followers.retain(|follower| !follower.entries.is_closed());
    }
}

#[cfg(test)]
pub(super) mod tests {
    use podwire_model::ObjectName;
    use podwire_model::flow::EndKind;

    use super::*;
    use crate::flows::rings::MOST_ENTRIES;

    pub fn flow(reason: Sighting, pod: &str, from: u16, to: u16) -> Flow {
        let end = |pod, port| End {
            address: [10, 0, 0, 1].into(),
            port: Some(port),
            kind: EndKind::Pod,
            pod: Some(ObjectName::new("shop", pod)),
            node: Some("here".into()),
        };
        Flow {
            unix_millis: 1000,
            node: "here".into(),
            verdict: reason.verdict(),
            reason,
            count: 1,
            protocol: "TCP".into(),
            client: end(pod, from),
            server: end("db", to),
            service: None,
            names: Vec::new(),
            packet: None,
            policy: None,
            request: None,
        }
    }

    fn flows(batch: &FlowBatch) -> impl Iterator<Item = &Flow> {
        batch
            .entries
            .iter()
            .filter_map(|entry| if let Entry::Flow(flow) = &**entry { Some(flow) } else { None })
    }

    #[test]
    fn repeats_are_folded_and_a_cursor_skips_what_was_told() {
        let mut journal = Journal::new("here".into());
        (1..=100).for_each(|port| journal.record(flow(Sighting::Opened, "web", port, 80)));
        let batch = journal.recall(&FlowQuery::default(), 1000);
        let told: Vec<_> = flows(&batch).map(|flow| (flow.count, flow.client.port)).collect();
        assert_eq!(told, [(1, Some(1)), (99, Some(100))]);

        journal.record(flow(Sighting::Opened, "web", 1, 443));
        let later = journal.recall(&FlowQuery { after: Some(batch.cursor), ..FlowQuery::default() }, 1000);
        assert_eq!(flows(&later).map(|flow| flow.server.port).collect::<Vec<_>>(), [Some(443)]);
    }

    #[test]
    fn a_scan_pushes_out_only_its_own_records() {
        let mut journal = Journal::new("here".into());
        journal.record(flow(Sighting::EgressPolicy, "quiet", 1, 80));
        journal.record(flow(Sighting::Opened, "scanner", 1, 80));
        (1..20_000).for_each(|port| journal.record(flow(Sighting::EgressPolicy, "scanner", 1, port)));
        let batch = journal.recall(&FlowQuery::default(), 1000);
        assert!(batch.incomplete && batch.entries.len() <= MOST_ENTRIES);
        let ports: Vec<_> = flows(&batch).filter_map(|flow| flow.server.port).collect();
        assert_eq!((&ports[..2], ports.last()), (&[80, 80][..], Some(&19_999)));
        assert!(ports[2] > 15_000);
    }

    #[test]
    fn a_slow_follower_is_told_what_it_missed_and_one_that_leaves_makes_room() {
        let mut journal = Journal::new("here".into());
        let mut all: Vec<_> = std::iter::from_fn(|| journal.subscribe(FlowQuery::default(), 0)).collect();
        assert_eq!(all.len(), MOST_FOLLOWERS);
        (0..3000).for_each(|port| journal.record(flow(Sighting::NoService, "web", 1, port)));
        let (_, slow) = all.pop().unwrap();
        assert_eq!(
            (slow.entries.len(), slow.missed.load(Ordering::Relaxed)),
            (BACKLOG, 3000 - BACKLOG as u64)
        );
        drop(slow);
        assert!(journal.subscribe(FlowQuery::default(), 0).is_some());
    }
}
