//! What this replica knows of the cluster. One task changes it, and the others take turns to read it.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use podwire_compile::http::HttpCompiler;
use podwire_model::cluster::Change;
use podwire_model::http::HttpTables;
use podwire_model::settings::Settings;
use podwire_model::{ObjectName, Problem};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::status::Statuses;
use super::{NAME, Options};

/// Between two turns, so that a burst of changes is dealt with in few.
const REST: Duration = Duration::from_millis(200);

/// Nothing in it may be borrowed across an `await`.
pub struct View {
    pub options: Options,
    pub settings: Settings,
    pub statuses: RefCell<Statuses>,
    /// The compiler's, and those of certificates.
    pub problems: watch::Sender<BTreeSet<Problem>>,
    /// Of the snapshot that is in force, in a lab.
    pub revision: Cell<Option<u64>>,
    compiler: RefCell<HttpCompiler>,
    /// False until the first complete view is in force.
    compiled: watch::Sender<bool>,
}

pub struct Turns {
    compiled: watch::Receiver<bool>,
    rested: Instant,
}

impl View {
    pub fn new(options: Options, settings: Settings) -> View {
        let service = ObjectName::new(&*options.namespace, NAME);
        let mut compiler = HttpCompiler::new(&settings);
        compiler.set_namespace(&options.namespace);
        View {
            statuses: RefCell::new(Statuses::new(service, &settings.ingress.publish_addresses)),
            problems: watch::Sender::default(),
            revision: Cell::new(None),
            compiler: RefCell::new(compiler),
            compiled: watch::Sender::new(false),
            options,
            settings,
        }
    }

    pub fn compiler(&self) -> Ref<'_, HttpCompiler> {
        self.compiler.borrow()
    }

    pub fn apply(&self, change: Change) {
        self.statuses.borrow_mut().apply(&change);
        self.compiler.borrow_mut().apply(change);
    }

    /// Says whether the tables have changed.
    pub fn compile(&self) -> bool {
        let compiler = &mut *self.compiler.borrow_mut();
        let compiled = compiler.compile();
        for name in &compiled.ingresses {
            self.statuses.borrow_mut().set_served(name, compiler.ingress(name).is_some());
        }
        self.compiled.send_replace(true);
        compiled.changed
    }

    pub fn tables(&self) -> Arc<HttpTables> {
        Arc::new(self.compiler().tables().clone())
    }

    pub fn turns(&self) -> Turns {
        let mut compiled = self.compiled.subscribe();
        if *compiled.borrow() {
            compiled.mark_changed();
        }
        Turns { compiled, rested: Instant::now() }
    }
}

impl Turns {
    /// The first comes as soon as the view is complete, and each other after a change. Safe to cancel.
    pub async fn next(&mut self) {
        sleep_until(self.rested).await;
        self.changed().await;
        self.rested = Instant::now() + REST;
    }

    /// The same without a rest.
    pub async fn changed(&mut self) {
        // The view outlives its turns.
        let _ = self.compiled.changed().await;
    }
}
