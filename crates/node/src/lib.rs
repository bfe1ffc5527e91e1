//! The agent: ties source, compile and the appliers together.
//!
//! One thread, the reconciler, owns the Tables and is the only one to write them to the kernel. All else
//! sends it [`Event`]s: the source and the control socket from the async runtime, the kernel's notices
//! from a thread of their own.

mod api_address;
mod control;
mod epochs;
mod feedback;
mod flows;
#[doc(hidden)]
pub mod fuzz;
mod guard;
mod health;
pub mod http;
pub mod inspect;
mod leftovers;
mod lookups;
mod metrics;
mod probe;
mod reconciler;
mod stale_flows;
mod tuning;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use podwire_kernel::route::{Monitor, Notice};
use podwire_model::Name;
use podwire_model::control::{Reply, Request};
use podwire_model::dns::DnsSettings;
use podwire_model::settings::Settings;
use podwire_source::api::{self, Api};
use podwire_source::{Update, snapshot};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};

use crate::feedback::Feedback;
use crate::flows::Flows;
use crate::guard::Liaison;
use crate::health::Health;
use crate::lookups::Lookups;
use crate::metrics::Metrics;
use crate::reconciler::{Reconciler, Surroundings};

const TICK: Duration = Duration::from_millis(500);
/// Bounds how much of a first list waits in memory.
const QUEUE: usize = 8;

#[derive(Debug, Clone)]
pub struct Options {
    pub node: Name,
    pub config: Option<PathBuf>,
    pub source: Source,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    pub cni_bin_dir: PathBuf,
    pub cni_conf_dir: PathBuf,
    /// The same two folders as the node has them, where a container has them elsewhere.
    pub cni_bin_dir_on_host: Option<PathBuf>,
    pub cni_conf_dir_on_host: Option<PathBuf>,
    pub sysctl_dir: PathBuf,
    pub resolv_conf: PathBuf,
    /// Where the runtime keeps the pods' network namespaces.
    pub netns_dir: PathBuf,
}

#[derive(Debug, Clone)]
pub enum Source {
    Api {
        server: Option<String>,
        kubeconfig: Option<PathBuf>,
    },
    /// A lab's file.
    Snapshot(PathBuf),
}

#[allow(clippy::large_enum_variant)] // The queue is short.
enum Event {
    Source(Update),
    Kernel(Notice),
    ApiServer(Vec<SocketAddr>),
    Request(Request, oneshot::Sender<Reply>),
    /// A DNS answer waits for its addresses to be admitted.
    Lookups,
    Flows(flows::Errand),
    Tick,
    Stop,
}

/// Runs until SIGTERM or SIGINT, and leaves the kernel forwarding.
pub fn run(options: Options) -> Result<()> {
    let settings =
        options.config.as_ref().map(podwire_source::settings::read).transpose()?.unwrap_or_default();
    let _only_agent = lock(&options)?;
    podwire_kernel::needs::nftables()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(options, settings));
    runtime.shutdown_background();
    outcome
}

fn lock(options: &Options) -> Result<File> {
    let path = options.run_dir.join("agent.lock");
    let file = fs::create_dir_all(&options.run_dir)
        .and_then(|()| File::create(&path))
        .with_context(|| format!("cannot create {}; the agent must run as root", path.display()))?;
    file.try_lock().with_context(|| {
        format!("another agent runs on this node and holds {}; stop it first", path.display())
    })?;
    Ok(file)
}

async fn serve(options: Options, mut settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (events, inbox) = mpsc::channel(QUEUE);
    let (location, feedback, pod_switch) = start_source(&options, &settings, events.clone()).await?;
    tracing::info!("podwire {} on node {}, reading {location}", env!("CARGO_PKG_VERSION"), options.node);

    let mut registry = Registry::default();
    let metrics = Metrics::new(&mut registry);
    let dns =
        settings.dns.enabled.then(|| start_dns(&mut settings.dns, &options, &mut registry)).transpose()?;
    let waker = events.clone();
    // When the queue is full, the reconciler is about to come by anyway.
    let lookups =
        Arc::new(Lookups::new(settings.policy.min_domain_ttl, move || _ = waker.try_send(Event::Lookups)));
    dns.iter().for_each(|dns| dns.observe(lookups.clone()));
    let health = Arc::new(Health::new(&metrics));
    health::serve(&settings, health.clone())?;
    let flows = Flows::start(options.node.clone(), lookups.clone(), events.clone(), &mut registry)?;
    metrics::serve(settings.metrics_address(), registry)?;
    let guard = Arc::new(Liaison::default());
    control::serve(Arc::new(options.clone()), flows.clone(), guard.clone(), events.clone())?;
    watch_kernel(events.clone())?;
    tokio::spawn(tick(events.clone()));
    tokio::spawn(api_address::follow(location.clone(), events.clone()));

    let around = Surroundings { options, location, dns, lookups, flows, guard, feedback, health, metrics };
    let mut reconciler =
        tokio::task::spawn_blocking(move || Reconciler::new(settings, around, pod_switch)?.run(inbox));
    tokio::select! {
        outcome = &mut reconciler => return outcome?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let _ = events.send(Event::Stop).await;
    reconciler.await?
}

/// A bad stub domain or rewrite must not keep a node from its network. The reconciler reads the file
/// again, and reports the fault.
fn start_dns(
    settings: &mut DnsSettings,
    options: &Options,
    registry: &mut Registry,
) -> Result<podwire_dns::Server> {
    Ok(podwire_dns::Server::start(settings, &options.resolv_conf, registry).or_else(|_| {
        *settings = settings.with_live_values_of(DnsSettings::default());
        podwire_dns::Server::start(settings, &options.resolv_conf, registry)
    })?)
}

async fn start_source(
    options: &Options,
    settings: &Settings,
    events: mpsc::Sender<Event>,
) -> Result<(String, Option<Feedback>, Option<watch::Sender<bool>>)> {
    let (sender, mut updates) = mpsc::channel(QUEUE);
    tokio::spawn(async move {
        while let Some(update) = updates.recv().await
            && events.send(Event::Source(update)).await.is_ok()
        {}
    });
    match options.source.clone() {
        Source::Snapshot(path) => {
            let location = path.display().to_string();
            tokio::spawn(snapshot::watch(path, sender));
            Ok((location, None, None))
        }
        Source::Api { server, kubeconfig } => {
            let api = Api::connect(api::Options { server, kubeconfig, context: None }).await?;
            let (dns, policies) = (&settings.dns, settings.policy.enabled);
            let (pod_switch, pods) = watch::channel(dns.needs_pods());
            let scope = api::Scope {
                services: settings.services.enabled || dns.enabled || settings.speaks_bgp(),
                namespaces: dns.enabled || policies || settings.pod_pools.active(),
                policies,
                pods_of: policies.then(|| options.node.clone()),
                pods,
                balancing: api::Balancing::of(settings),
                pod_pools: settings.pod_pools.active(),
                http_policies: policies && settings.http_policy.enabled,
                ..api::Scope::default()
            };
            let watcher = api.clone();
            tokio::spawn(async move { watcher.watch(scope, sender).await });
            Ok((api.location(), Some(Feedback::start(api, options.node.clone())), Some(pod_switch)))
        }
    }
}

fn watch_kernel(events: mpsc::Sender<Event>) -> Result<()> {
    let mut monitor = Monitor::open()?;
    std::thread::Builder::new().name("monitor".into()).spawn(move || {
        loop {
            let notices = monitor.wait().unwrap_or_else(|error| {
                tracing::warn!("{error}");
                std::thread::sleep(TICK);
                vec![Notice::Changed]
            });
            if notices.into_iter().any(|notice| events.blocking_send(Event::Kernel(notice)).is_err()) {
                return;
            }
        }
    })?;
    Ok(())
}

async fn tick(events: mpsc::Sender<Event>) {
    while events.send(Event::Tick).await.is_ok() {
        tokio::time::sleep(TICK).await;
    }
}
