//! `podwire controller`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use podwire_source::api;
use tracing_subscriber::filter::LevelFilter;

use crate::controller::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// The agents' settings, as YAML or JSON
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The API server's own address, to be used with the pod's service account
    #[arg(long, value_name = "HOST:PORT")]
    api_server: Option<String>,
    /// Reach the API server with this kubeconfig
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Holds the Lease; all controllers of a cluster must use the same
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    namespace: String,
    /// Names this controller in the Lease and in Events; by default, the host name
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node: Option<String>,
    /// How long another controller waits for one that has gone silent
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = clap::value_parser!(u64).range(3..=3600))]
    lease_seconds: u64,
    /// Serves /healthz and /readyz
    #[arg(long, value_name = "PORT", default_value_t = 10457, value_parser = clap::value_parser!(u16).range(1..))]
    health_port: u16,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "PODWIRE_LOG", default_value = "info")]
    log: LevelFilter,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { config, api_server, kubeconfig, namespace, node, lease_seconds, health_port, log } = args;
    super::start_log(log);
    let node = match node {
        Some(node) => node,
        None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
    };
    controller::run(Options {
        config,
        api: api::Options { server: api_server, kubeconfig, context: None },
        namespace,
        node,
        lease: Duration::from_secs(lease_seconds),
        health_port,
    })?;
    Ok(ExitCode::SUCCESS)
}
