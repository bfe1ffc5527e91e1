//! `podwire ingress`

mod check;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::value_parser;
use podwire_model::Name;
use podwire_source::api;
use tracing_subscriber::filter::LevelFilter;

use crate::ingress::{self, Options};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The agents' settings, as YAML or JSON
    #[arg(long, value_name = "FILE", required = true)]
    config: Option<PathBuf>,
    /// Reach the API server with this kubeconfig, and not with the pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Follow a lab's snapshot in place of an API server
    #[arg(long, value_name = "FILE", conflicts_with = "kubeconfig")]
    snapshot: Option<PathBuf>,
    /// Has the Service podwire-ingress and the Lease
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    namespace: String,
    /// Read Secrets only in this namespace; may be repeated [default: in all]
    #[arg(long, value_name = "NAME")]
    secret_namespace: Vec<Name>,
    /// For requests [default: one per core that it may use, and at most 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
    /// Serves /healthz, /readyz and /metrics
    #[arg(long, value_name = "PORT", default_value_t = 10254, value_parser = value_parser!(u16).range(1..))]
    health_port: u16,
    /// After SIGTERM, take new connections for this long, until balancers have noticed
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    shutdown_delay: u32,
    /// Then give open requests and WebSockets this long to end
    #[arg(long, value_name = "N", default_value_t = 240)]
    drain_seconds: u32,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "PODWIRE_LOG", default_value = "info")]
    log: LevelFilter,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say what will and will not carry over from ingress-nginx
    Check(check::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(Command::Check(args)) = args.command {
        return check::run(args);
    }
    super::start_log(args.log);
    ingress::run(Options {
        config: args.config.context("give --config, or the command check")?,
        api: api::Options { kubeconfig: args.kubeconfig, ..api::Options::default() },
        snapshot: args.snapshot,
        namespace: args.namespace,
        secret_namespaces: args.secret_namespace,
        identity: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        threads: args.threads.map(usize::from),
        health_port: args.health_port,
        shutdown_delay: Duration::from_secs(args.shutdown_delay.into()),
        drain: Duration::from_secs(args.drain_seconds.into()),
    })?;
    Ok(ExitCode::SUCCESS)
}
