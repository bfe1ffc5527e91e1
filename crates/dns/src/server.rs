//! The server as its owner sees it, and the thread behind it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use podwire_model::Name;
use podwire_model::dns::DnsSettings;
use podwire_model::names::NameChange;
use podwire_model::report::NameRecord;
use prometheus_client::registry::Registry;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::observer::Observer;
use crate::resolv_conf::ResolvConf;
use crate::resolver::Resolver;
use crate::transport::{Listeners, MAX_CONNECTIONS};
use crate::upstream::Pool;

const TICK: Duration = Duration::from_millis(500);
/// Draining ends after this long without a reply and with nothing waiting, or at the limit.
const DRAIN_QUIET: Duration = Duration::from_millis(20);
const DRAIN_LIMIT: Duration = Duration::from_millis(500);

/// Cluster DNS for one node. It stops when dropped.
pub struct Server {
    shared: Arc<Shared>,
    runtime: Handle,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    resolver: Arc<Resolver>,
    resolv_conf: PathBuf,
    /// Also held while the configuration is replaced, so that the two always agree.
    listeners: Mutex<Listeners>,
    stop: Notify,
}

impl Server {
    /// Starts the server's thread, in the caller's network namespace and with no address yet.
    pub fn start(settings: &DnsSettings, resolv_conf: &Path, registry: &mut Registry) -> Result<Server> {
        let config = Config::new(settings.clone(), ResolvConf::read(resolv_conf))?;
        config.exclude(std::iter::empty());
        allow_descriptors(settings);
        let metrics = Arc::new(Metrics::default());
        metrics.register(registry);
        let shared = Arc::new(Shared {
            resolver: Arc::new(Resolver::new(config, metrics)),
            resolv_conf: resolv_conf.into(),
            listeners: Mutex::default(),
            stop: Notify::new(),
        });
        let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(Error::Start)?;
        let (handle, own) = (runtime.handle().clone(), shared.clone());
        let thread = thread::Builder::new().name("dns".into()).spawn(move || runtime.block_on(own.run()));
        Ok(Server { shared, runtime: handle, thread: Some(thread.map_err(Error::Start)?) })
    }

    /// Serves port 53 on exactly these addresses. One that cannot be bound does not stop the others;
    /// it shows in [`Server::faults`] and is tried again until it can.
    pub fn listen(&self, addresses: &[IpAddr]) -> Result<()> {
        let (shared, addresses) = (self.shared.clone(), addresses.to_vec());
        let faults = self.on_thread(move || {
            let mut listeners = shared.listeners.lock();
            shared.listen(&mut listeners, &addresses);
            listeners.faults()
        });
        if faults.is_empty() { Ok(()) } else { Err(Error::Listen(faults)) }
    }

    pub fn apply(&self, changes: Vec<NameChange>) {
        let serial = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as u32);
        for change in changes {
            // Locked for each change, so that a long list holds up no query.
            let mut zone = self.shared.resolver.zone.write();
            zone.apply(change);
            zone.serial = serial;
        }
    }

    /// All of the cluster has been applied: from now on, a name that is unknown does not exist.
    pub fn set_synced(&self) {
        self.shared.resolver.zone.write().synced = true;
    }

    /// Takes effect at once and empties the cache, unless nothing changed. After an error, the old
    /// settings stay.
    pub fn configure(&self, settings: &DnsSettings) -> Result<()> {
        let listeners = self.shared.listeners.lock();
        let current = self.shared.resolver.config();
        if current.settings != *settings {
            self.shared.install(&listeners, Config::new(settings.clone(), current.resolv_conf.clone())?);
            allow_descriptors(settings);
        }
        Ok(())
    }

    /// Says which namespace the pod with this address is in, or that the pod is gone.
    pub fn set_client(&self, address: IpAddr, namespace: Option<Name>) {
        let mut clients = self.shared.resolver.clients.write();
        match namespace {
            Some(namespace) => clients.insert(address, namespace),
            None => clients.remove(&address),
        };
    }

    /// From now on, `observer` hears of the addresses that pods are given. Only the first call counts.
    pub fn observe(&self, observer: Arc<dyn Observer>) {
        self.shared.resolver.observer.get_or_init(|| observer);
    }

    /// The records of Services and static hosts, in order of name.
    pub fn records(&self) -> Vec<NameRecord> {
        let resolver = &self.shared.resolver;
        let mut records = resolver.zone.read().list(&resolver.config());
        records.sort_unstable();
        records.dedup();
        records
    }

    /// What is wrong now, each with its cause and fix.
    pub fn faults(&self) -> Vec<String> {
        self.shared.faults()
    }

    /// Returns when the queries that have arrived are answered, within about half a second. Those
    /// that still wait for an upstream then get SERVFAIL, which makes a client ask again at once.
    pub fn drain(&self) {
        let resolver = &self.shared.resolver;
        let started = Instant::now();
        let settle = || {
            thread::sleep(DRAIN_QUIET);
            // Behind whatever the thread has to do already.
            self.on_thread(|| ());
        };
        while started.elapsed() < DRAIN_LIMIT {
            let before = resolver.metrics.replies();
            settle();
            if resolver.metrics.replies() == before && resolver.waiting.in_use() == 0 {
                return;
            }
        }
        resolver.give_up.notify_waiters();
        settle();
    }

    /// Sockets belong to the network namespace of the thread that opens them.
    fn on_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, outcome) = mpsc::channel();
        self.runtime.spawn(async move { done.send(work()).is_ok() });
        outcome.recv().expect("the DNS thread runs until the server is dropped")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stop.notify_one();
        if let Some(thread) = self.thread.take() {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// Looks after everything that changes without a call, until told to stop.
    async fn run(&self) {
        let mut reported = Vec::new();
        while tokio::time::timeout(TICK, self.stop.notified()).await.is_err() {
            self.refresh();
            self.resolver.config().forwarder.tend(&self.resolver.metrics);
            let faults = self.faults();
            faults
                .iter()
                .filter(|fault| !reported.contains(*fault))
                .for_each(|fault| tracing::warn!("{fault}"));
            reported = faults;
        }
    }

    fn refresh(&self) {
        // The owner may be checking new settings, and queries must not wait for that.
        let Some(mut listeners) = self.listeners.try_lock() else { return };
        let addresses: Vec<IpAddr> = listeners.addresses().collect();
        self.listen(&mut listeners, &addresses);

        let (current, file) = (self.resolver.config(), ResolvConf::read(&self.resolv_conf));
        // A file that is being rewritten is empty or missing for a moment.
        let lost_servers = file.servers.is_empty() && !current.resolv_conf.servers.is_empty();
        if file != current.resolv_conf
            && !lost_servers
            && let Ok(config) = Config::new(current.settings.clone(), file)
        {
            tracing::info!("{} has changed", config.resolv_conf.origin);
            self.install(&listeners, config);
        }
    }

    fn listen(&self, listeners: &mut Listeners, addresses: &[IpAddr]) {
        if listeners.set(addresses, &self.resolver) {
            self.resolver.config().exclude(listeners.addresses());
        }
    }

    fn install(&self, listeners: &Listeners, config: Config) {
        config.exclude(listeners.addresses());
        let old = std::mem::replace(&mut *self.resolver.config.write(), Arc::new(config));
        // Its cache is freed with the lock released.
        drop(old);
    }

    fn faults(&self) -> Vec<String> {
        let config = self.resolver.config();
        let mut faults = self.listeners.lock().faults();
        faults.extend(config.forwarder.pools().flat_map(Pool::faults));
        let ResolvConf { origin, servers, error, .. } = &config.resolv_conf;
        if config.settings.upstreams.is_empty() && servers.is_empty() {
            let cause =
                error.as_ref().map_or("names no server".into(), |error| format!("cannot be read: {error}"));
            faults.push(format!(
                "outside names fail, since {origin} {cause}; name a resolver there or in dns.upstreams"
            ));
        }
        faults.sort();
        faults
    }
}

/// Each waiting query and each connection has a socket, and the customary soft limit is 1024.
fn allow_descriptors(settings: &DnsSettings) {
    const FOR_OTHER_USES: u64 = 4096;
    let wanted = u64::from(settings.max_concurrent) + MAX_CONNECTIONS as u64 + FOR_OTHER_USES;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < wanted
        && let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard)
    {
        tracing::warn!("cannot raise the limit of {soft} open files: {error}");
    }
}
