//! The process `podwire ingress`: it follows the cluster, compiles its routes, and hands them to the proxy.
//!
//! Every replica serves. The one that holds the Lease also writes status and Events. All of this runs on one
//! thread, and requests on the proxy's own.

mod follow;
mod gateway;
mod health;
mod office;
mod report;
mod review;
mod status;
mod view;

use std::future::pending;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use podwire_model::settings::Settings;
use podwire_model::{Name, Printable};
use podwire_proxy::{Config, Proxy};
use podwire_source::api::{self, Api, Scope};
use podwire_source::{Update, snapshot};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::sleep;

use self::health::{Health, Phase};
use self::view::View;

/// Of the Service in front of the pods, and of the Lease.
const NAME: &str = "podwire-ingress";
const QUEUE: usize = 64;

pub struct Options {
    pub config: PathBuf,
    pub api: api::Options,
    /// A lab's, in place of an API server.
    pub snapshot: Option<PathBuf>,
    pub namespace: String,
    /// Without any, all.
    pub secret_namespaces: Vec<Name>,
    /// Names this replica in the Lease and in Events.
    pub identity: String,
    pub threads: Option<usize>,
    pub health_port: u16,
    pub shutdown_delay: Duration,
    pub drain: Duration,
}

/// Runs until SIGTERM or SIGINT, and then until its connections have ended.
pub fn run(options: Options) -> Result<()> {
    let settings = podwire_source::settings::read(&options.config)?;
    ensure!(
        settings.ingress.enabled,
        "{}: there is nothing to serve; set ingress.enabled",
        Printable(&options.config.to_string_lossy())
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(options, settings));
    runtime.shutdown_background();
    outcome
}

async fn serve(options: Options, settings: Settings) -> Result<()> {
    let mut signals = Signals::listen()?;
    let api = match options.snapshot {
        Some(_) => None,
        None => Some(Api::connect(options.api.clone()).await?),
    };
    let mut registry = Registry::default();
    let proxy =
        Proxy::start(configuration(&options, &settings), &mut registry).context("cannot start the proxy")?;
    let health = Health::serve(options.health_port, registry)?;
    let location = api.as_ref().map_or("a snapshot".into(), Api::location);
    tracing::info!("podwire {}, ingress, reading {location}", env!("CARGO_PKG_VERSION"));

    let view = View::new(options, settings);
    let (sender, updates) = mpsc::channel(QUEUE);
    // Routes and endpoints go on changing until the last request is answered.
    tokio::select! {
        () = watch(api.as_ref(), &view, sender) => Ok(()),
        () = review::keep_reviewing(&view, &health) => Ok(()),
        failure = follow::follow(updates, &view, &proxy, &health) => failure,
        () = live(api.as_ref(), &view, &proxy, &health, &mut signals) => Ok(()),
    }
}

fn configuration(options: &Options, Settings { ingress, .. }: &Settings) -> Config {
    let usual = Config::default();
    Config {
        threads: options.threads.unwrap_or(usual.threads),
        access_log: if ingress.access_log { Some(Box::new(std::io::stdout())) } else { None },
        hsts: ingress.hsts,
        ..usual
    }
}

/// Never returns.
async fn watch(api: Option<&Api>, view: &View, updates: Sender<Update>) {
    let secret_namespaces = view.options.secret_namespaces.clone();
    let scope = Scope { http: Some(view.settings.ingress.clone()), secret_namespaces, ..Scope::default() };
    match (api, &view.options.snapshot) {
        (Some(api), _) => api.watch(scope, updates).await,
        (None, Some(file)) => snapshot::watch(file, updates).await,
        (None, None) => pending().await,
    }
}

/// Returns when the process may end. A second signal cuts the wait short.
async fn live(api: Option<&Api>, view: &View, proxy: &Proxy, health: &Health, signals: &mut Signals) {
    let terminated = match api {
        Some(api) => office::hold_until(signals.next(), api, view, health).await,
        None => signals.next().await,
    };
    let Options { shutdown_delay, drain, .. } = view.options;
    let leave = async {
        // The pod stays ready meanwhile: only then do nodes use it while a balancer still sends them clients.
        if terminated && health.phase() == Phase::Serving {
            tracing::info!("told to end; serving for another {shutdown_delay:?}");
            sleep(shutdown_delay).await;
        }
        health.enter(Phase::Draining);
        match proxy.drain(Instant::now() + drain).await {
            0 => tracing::info!("all connections have ended"),
            open => tracing::warn!("closing {open} connections that are still open after {drain:?}"),
        }
    };
    tokio::select! {
        () = leave => {}
        _ = signals.next() => tracing::warn!("told again to end; closing all connections"),
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> Result<Signals> {
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Says whether it was SIGTERM.
    async fn next(&mut self) -> bool {
        tokio::select! {
            _ = self.terminate.recv() => true,
            _ = self.interrupt.recv() => false,
        }
    }
}
