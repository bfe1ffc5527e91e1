//! Turns the packets that the rules report into records, keeps the latest, and feeds those who follow them.
//!
//! A thread of its own reads the reports, and sleeps while there are none. It runs a short [`Errand`] on the
//! reconciler's thread for what only the Tables know.

mod connections;
mod denial;
mod follow;
mod incidents;
mod journal;
mod naming;
mod reader;
mod rings;
mod tally;
mod tenants;

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use podwire_compile::Compiler;
use podwire_model::Name;
use podwire_model::control::Reply;
use podwire_model::flow::FlowQuery;
use podwire_model::host::Attachment;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tokio::sync::mpsc;

use self::journal::Journal;
use self::reader::Reader;
use self::tally::Tally;
use self::tenants::Tenants;
use crate::Event;
use crate::lookups::Lookups;

/// Is dropped unrun while the Tables are not the kernel's yet.
pub(crate) type Errand = Box<dyn FnOnce(&Compiler) + Send>;

pub(crate) struct Flows {
    node: Name,
    journal: Mutex<Journal>,
    tenants: Mutex<Tenants>,
    lookups: Arc<Lookups>,
    http_denials: Counter,
    /// Why no reports are read.
    fault: Mutex<Option<String>>,
}

impl Flows {
    pub fn start(
        node: Name,
        lookups: Arc<Lookups>,
        events: mpsc::Sender<Event>,
        registry: &mut Registry,
    ) -> Result<Arc<Flows>> {
        let journal = Mutex::new(Journal::new(node.clone()));
        let http_denials = Counter::default();
        registry.register("podwire_http_denials", "Requests that no HTTPPolicy allows", http_denials.clone());
        let (tenants, fault) = Default::default();
        let flows = Arc::new(Flows { node, journal, tenants, lookups, http_denials, fault });
        let reader = Reader::open(flows.clone(), events, Tally::new(registry))?;
        std::thread::Builder::new().name("flows".into()).spawn(move || reader.run())?;
        Ok(flows)
    }

    /// Pods that were `found` have had their addresses since some unknown time.
    pub fn note_pods(&self, gone: &[Attachment], new: &[Attachment], found: bool) {
        self.tenants.lock().replace(gone, new, found, now());
    }

    pub fn tenancies(&self) -> Reply {
        Reply::Tenancies(self.tenants.lock().all().cloned().collect())
    }

    pub fn recent(&self, query: &FlowQuery) -> Reply {
        self.fault().map_or_else(|| Reply::Flows(self.journal.lock().recall(query, now())), Reply::Failed)
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
