//! The thread that reads reports. However many there are, it leaves the reconciler most of its time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;
use podwire_compile::Compiler;
use podwire_kernel::conntrack::Conntrack;
use podwire_kernel::nflog::{Log, Report};
use podwire_kernel::packet::Headers;
use podwire_kernel::rules::Counters;
use podwire_model::flow::Flow;
use tokio::sync::{mpsc, oneshot};

use super::connections::{Seen, find_doors};
use super::denial::Denials;
use super::naming::{Locals, complete};
use super::tally::Tally;
use super::{Flows, now};
use crate::Event;

/// How often repeats are told and counters read, while there is anything to report.
const BEAT: Duration = Duration::from_secs(1);
/// So that one errand holds up no change for long.
const REPORTS_PER_ERRAND: usize = 512;
/// After errands, the reader rests so many times as long as they took.
const REST: u32 = 20;
const SHORTEST_REST: Duration = Duration::from_millis(40);

pub(super) struct Reader {
    flows: Arc<Flows>,
    events: mpsc::Sender<Event>,
    log: Option<Log>,
    conntrack: Conntrack,
    counters: Counters,
    tally: Tally,
    denials: Denials,
    /// The reconciler's time that has been taken since the last rest.
    taken: Duration,
}

impl Reader {
    pub fn open(flows: Arc<Flows>, events: mpsc::Sender<Event>, mut tally: Tally) -> Result<Reader> {
        let (conntrack, mut counters) = (Conntrack::open()?, Counters::open()?);
        tally.begin(|family, sighting| counters.read(family, sighting).ok());
        let (denials, taken) = (Denials::default(), Duration::ZERO);
        let mut reader = Reader { flows, events, log: None, conntrack, counters, tally, denials, taken };
        reader.listen();
        Ok(reader)
    }

    pub fn run(mut self) {
        let mut next_beat = Some(Instant::now() + BEAT);
        while !self.events.is_closed() {
            match &self.log {
                Some(log) => log.wait(next_beat.map(|beat| beat.saturating_duration_since(Instant::now()))),
                None => std::thread::sleep(BEAT),
            }
            // Settled before reading: by a beat, all reports of the last one's count must have been read.
            let beat = next_beat.is_none_or(|beat| beat <= Instant::now());
            let (reports, unix_millis) = (self.read(), now());
            for reports in reports.chunks(REPORTS_PER_ERRAND) {
                for flow in self.explain(reports, unix_millis).unwrap_or_default() {
                    self.tally.record(flow.reason, flow.count);
                    self.flows.journal.lock().record(flow);
                }
            }
            if beat {
                let busy = self.beat(next_beat.is_none()) || !reports.is_empty() || self.log.is_none();
                next_beat = busy.then(|| Instant::now() + BEAT);
            }
            std::thread::sleep((std::mem::take(&mut self.taken) * REST).clamp(SHORTEST_REST, BEAT));
        }
    }

    /// A node's network does not depend on this, so a failure only stops the records.
    fn listen(&mut self) {
        let log = Log::open().map_err(|error| {
            format!("{error}; load the module nfnetlink_log, or end the program that listens to that group")
        });
        let fault = log.as_ref().err().cloned();
        if std::mem::replace(&mut *self.flows.fault.lock(), fault.clone()) != fault {
            tracing::warn!("{}", fault.as_deref().unwrap_or("flows are recorded again"));
        }
        self.log = log.ok();
    }

    fn read(&mut self) -> Vec<Report> {
        if self.log.is_none() {
            self.listen();
        }
        self.log.as_mut().map_or(Ok(Vec::new()), Log::read).unwrap_or_else(|error| {
            tracing::warn!("{error}");
            self.log = None;
            Vec::new()
        })
    }

    /// Says whether the rules have counted anything since the last.
    fn beat(&mut self, woken: bool) -> bool {
        if !woken {
            let mut journal = self.flows.journal.lock();
            journal.tell_repeats();
            for (reason, count) in self.tally.write_off() {
                journal.record_loss(reason, count, now());
            }
        }
        self.tally.take_reading(|family, sighting| self.counters.read(family, sighting).ok())
    }

    /// Absent while the agent does not know the cluster. The reports then count as lost.
    fn explain(&mut self, reports: &[Report], unix_millis: i64) -> Option<Vec<Flow>> {
        let mut all: Vec<Seen> =
            reports.iter().map(|&report| Seen::new(report, &mut self.conntrack)).collect();
        let backends: Vec<_> = all.iter().flat_map(Seen::open_ends).map(|(backend, _)| backend).collect();
        if !backends.is_empty() {
            let doors = self.consult(|compiler| find_doors(compiler.tables(), backends))?;
            all.iter_mut().for_each(|seen| seen.ask_doors(&doors, &mut self.conntrack));
        }
        let drafts = {
            let (node, tenants) = (&self.flows.node, &self.flows.tenants.lock());
            let locals = Locals { node, tenants, lookups: &self.flows.lookups, unix_millis };
            fold(all).into_iter().map(|(seen, count)| locals.draft(seen, count)).collect()
        };
        let mut denials = std::mem::take(&mut self.denials);
        let flows;
        (flows, self.denials) =
            self.consult(move |compiler| (complete(compiler, drafts, &mut denials), denials))?;
        Some(flows)
    }

    fn consult<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Compiler) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        let errand = move |compiler: &Compiler| {
            let began = Instant::now();
            let _ = sender.send((work(compiler), began.elapsed()));
        };
        self.events.blocking_send(Event::Flows(Box::new(errand))).ok()?;
        let (outcome, took) = answer.blocking_recv().ok()?;
        self.taken += took;
        Some(outcome)
    }
}

/// Counts those that differ only in the client's port, and keeps the last of them in the place of the first.
fn fold(all: Vec<Seen>) -> Vec<(Seen, u64)> {
    let (mut folded, mut places) = (Vec::<(Seen, u64)>::new(), HashMap::default());
    for seen in all {
        let headers = Headers { ports: seen.headers.ports.map(|(_, server)| (0, server)), ..seen.headers };
        let place = *places.entry(Seen { headers, ..seen.clone() }).or_insert(folded.len());
        match folded.get_mut(place) {
            Some(same) => *same = (seen, same.1 + 1),
            None => folded.push((seen, 1)),
        }
    }
    folded
}
