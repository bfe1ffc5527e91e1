//! The controller: hands out load-balancer addresses and pod blocks.
//!
//! Any number may run, and the one that holds the Lease acts. It keeps nothing from one term to the next.

mod addresses;
mod balancers;
mod blocks;
mod conditions;
mod duty;
pub mod election;
pub mod health;
pub mod term;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use podwire_model::settings::Settings;
use podwire_model::{ObjectName, Printable};
use podwire_source::api::{self, Api};
use tokio::signal::unix::{SignalKind, signal};

use self::balancers::Balancers;
use self::blocks::Blocks;
use self::duty::perform;
use self::election::Election;
use self::health::Health;
use self::term::Term;

const LEASE: &str = "podwire-controller";

pub struct Options {
    pub config: PathBuf,
    pub api: api::Options,
    pub namespace: String,
    pub node: String,
    pub lease: Duration,
    pub health_port: u16,
}

/// Runs until SIGTERM or SIGINT.
pub fn run(options: Options) -> Result<()> {
    let settings = podwire_source::settings::read(&options.config)?;
    ensure!(
        settings.speaks_bgp() || settings.pod_pools.active(),
        "{}: the controller has nothing to do; set loadBalancer.addresses, loadBalancer.enabled or podPools",
        Printable(&options.config.to_string_lossy())
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(options, &settings));
    runtime.shutdown_background();
    outcome
}

async fn serve(options: Options, settings: &Settings) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let api = Api::connect(options.api).await?;
    let health = Health::serve(options.health_port)?;
    let lease = ObjectName::new(options.namespace, LEASE);
    let election = Election::new(&api, lease, &options.node, options.lease, &health);
    let (version, location) = (env!("CARGO_PKG_VERSION"), api.location());
    tracing::info!("podwire {version}, controller {}, reading {location}", Printable(election.identity()));

    let terms = async {
        loop {
            let mandate = election.win().await;
            let term = Term::new(api.clone(), &options.node, &mandate.id);
            election.hold(mandate, govern(&term, settings)).await;
        }
    };
    tokio::select! {
        () = terms => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // The duties have been dropped, so a successor need not wait.
    election.resign().await;
    Ok(())
}

/// Never returns.
async fn govern(term: &Term, settings: &Settings) {
    let balancers = settings.speaks_bgp().then(|| Balancers::new(settings));
    let blocks = settings.pod_pools.active().then(|| Blocks::new(settings));
    tokio::join!(term.write_events(), perform(balancers, term), perform(blocks, term));
}
