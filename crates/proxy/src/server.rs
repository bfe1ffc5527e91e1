//! The proxy as its process sees it: started once, given tables, and drained.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use podwire_model::http::HttpTables;
use prometheus_client::registry::Registry;
use tokio::sync::Notify;
use tokio::sync::mpsc::unbounded_channel;

use crate::config::{Config, Limits};
use crate::filters::Filters;
use crate::listen::{Acceptor, Port};
use crate::metrics::Metrics;
use crate::tls::{Connectors, Keys};
use crate::{access_log, worker};

const DRAIN_POLL: Duration = Duration::from_millis(20);

/// Dropping it cuts all connections, and writes out the access log.
pub struct Proxy {
    shared: Arc<Shared>,
    ports: Mutex<BTreeMap<u16, Port>>,
    /// Earlier tables that a worker may still hold. Kept, so that it is not for a request to free them.
    retired: Mutex<Vec<Arc<HttpTables>>>,
    // These three end in this order.
    acceptor: Acceptor,
    _workers: Threads,
    _log: Option<access_log::Writer>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on port {port}: {cause}")]
pub struct ListenError {
    pub port: u16,
    pub cause: io::Error,
}

/// What all threads see.
pub(crate) struct Shared {
    pub limits: Limits,
    pub requests_per_worker: usize,
    pub hsts: bool,
    pub keys: Keys,
    pub connectors: Connectors,
    pub filters: Filters,
    pub metrics: Arc<Metrics>,
    tables: Mutex<Arc<HttpTables>>,
    version: AtomicU64,
    draining: AtomicBool,
    drain: Notify,
}

impl Proxy {
    /// Listens nowhere until it has tables.
    pub fn start(config: Config, registry: &mut Registry) -> io::Result<Proxy> {
        let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        if let Err(why) = setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors) {
            tracing::warn!("cannot raise the limit on open files, so fewer connections will fit: {why}");
        }
        let threads = config.threads.max(1);
        let shared = Arc::new(Shared {
            limits: config.limits,
            requests_per_worker: config.limits.requests.div_ceil(threads),
            hsts: config.hsts,
            keys: Keys::new()?,
            connectors: Connectors::new().map_err(io::Error::other)?,
            filters: Filters::default(),
            metrics: Arc::default(),
            tables: Mutex::default(),
            version: AtomicU64::new(0),
            draining: AtomicBool::new(false),
            drain: Notify::new(),
        });
        shared.metrics.register(registry);
        let log = config.access_log.map(|out| access_log::start(out, shared.metrics.dropped_lines.clone()));
        let (log, _log) = log.transpose()?.unzip();

        let (mut _workers, mut senders) = (Threads(Vec::new()), Vec::new());
        for number in 0..threads {
            let (sender, arrivals) = unbounded_channel();
            let (shared, log) = (shared.clone(), log.clone());
            let thread = thread::Builder::new().name(format!("http-{number}"));
            _workers.0.push(thread.spawn(move || worker::run(shared, log, arrivals))?);
            senders.push(sender);
        }
        let acceptor = Acceptor::start(shared.clone(), senders)?;
        Ok(Proxy { shared, ports: Mutex::default(), retired: Mutex::default(), acceptor, _workers, _log })
    }

    /// Takes effect with the next request or handshake, and closes no connection. A port that could not
    /// be opened is tried again by the next call.
    pub fn set(&self, tables: Arc<HttpTables>) -> Vec<ListenError> {
        let mut ports = self.ports.lock();
        let former = std::mem::replace(&mut *self.shared.tables.lock(), tables.clone());
        self.shared.version.fetch_add(1, Release);

        let wanted =
            |number: &u16, port: &Port| tables.listeners.get(number) == Some(&port.entrance.listener);
        ports
            .extract_if(.., |number, port| !wanted(number, port))
            .for_each(|(_, it)| self.acceptor.close(it));
        let mut errors = Vec::new();
        for (&port, listener) in tables.listeners.iter().filter(|_| !self.shared.is_draining()) {
            if let Entry::Vacant(entry) = ports.entry(port) {
                match self.acceptor.open(port, listener) {
                    Ok(opened) => drop(entry.insert(opened)),
                    Err(cause) => errors.push(ListenError { port, cause }),
                }
            }
        }

        let mut retired = self.retired.lock();
        if !retired.iter().any(|it| Arc::ptr_eq(it, &former)) {
            retired.push(former);
        }
        retired.retain(|it| Arc::strong_count(it) > 1);
        self.shared.keys.forget_unused();
        self.shared.filters.retain(&tables);
        errors
    }

    /// Stops listening, and closes each connection once its requests are answered. Returns when none is
    /// left or at the deadline, with the number that are still open.
    pub async fn drain(&self, deadline: Instant) -> usize {
        self.shared.draining.store(true, Release);
        self.shared.drain.notify_waiters();
        let ports = std::mem::take(&mut *self.ports.lock());
        ports.into_values().for_each(|port| self.acceptor.close(port));
        let open = || self.shared.metrics.connections.get() as usize;
        while open() > 0 && Instant::now() < deadline {
            tokio::time::sleep(DRAIN_POLL).await;
        }
        open()
    }
}

impl Shared {
    pub fn tables(&self) -> Arc<HttpTables> {
        self.tables.lock().clone()
    }

    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub async fn drain_begun(&self) {
        let notified = self.drain.notified();
        if !self.draining.load(Acquire) {
            notified.await;
        }
    }
}

/// Waits for them when it is dropped.
struct Threads(Vec<JoinHandle<()>>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|thread| drop(thread.join()));
    }
}
