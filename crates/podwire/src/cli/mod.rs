//! The commands.

mod agent;
mod agents;
mod cni;
mod completions;
mod controller;
mod demo;
mod dns;
mod doctor;
mod fix;
mod flows;
mod http_guard;
mod ingress;
mod invocation;
mod lab;
mod migrate;
mod page;
mod plan;
mod query;
mod reach;
mod show;
mod status;
mod survey;
mod uninstall;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::filter::LevelFilter;

use self::invocation::Invocation;

/// The whole network of a Kubernetes cluster in one binary.
#[derive(Parser)]
#[command(name = "podwire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say why one connection works or fails, layer by layer, and how to fix it
    Why(why::Args),
    /// Say whether each node's network is well
    Status(status::Args),
    /// Check the whole cluster, or one node, and name each root cause with its fix
    Doctor(doctor::Args),
    /// Follow connections as they open, and packets as they are dropped
    Flows(flows::Args),
    /// Show who can talk to whom, or what a change opens and closes
    Reach(reach::Args),
    /// Check an address plan for overlaps and room, or propose one
    Plan(plan::Args),
    /// List a node's routes, Services, pods or DNS names
    Show(show::Args),
    /// Show real requests crossing a small cluster, then remove it
    Demo(demo::Args),
    /// Run a cluster in network namespaces, from ordinary manifests
    Lab(lab::Args),
    /// Carry a CoreDNS configuration over
    Dns(dns::Args),
    /// Explain a CNI configuration, or install the reference plugins
    Cni(cni::Args),
    /// Finish a move from another pod network
    Migrate(migrate::Args),
    /// Remove all that podwire put on this node
    Uninstall(uninstall::Args),
    /// Print the script that completes podwire's commands in a shell
    Completions(completions::Args),
    /// Run a node's agent
    Agent(agent::Args),
    /// Run the controller, which hands out balancer addresses and blocks of pod addresses
    Controller(controller::Args),
    /// Serve Ingresses and Gateways, or check Ingresses beforehand
    Ingress(ingress::Args),
    /// Run the proxy that enforces HTTP policy on a node
    HttpGuard(http_guard::Args),
    #[command(hide = true)]
    Query(query::Args),
}

pub fn run() -> ExitCode {
    let outcome = match Invocation::new(Cli::command(), std::env::args_os().collect()) {
        Invocation::Command(command, words) => {
            let parsed = Cli::from_arg_matches(&command.get_matches_from(words));
            dispatch(parsed.unwrap_or_else(|error| error.exit()).command)
        }
        Invocation::Completion(command, words) => completions::for_kubectl(command, words),
    };
    outcome.unwrap_or_else(|error| {
        page::complain(&error);
        ExitCode::FAILURE
    })
}

/// For the commands that run as daemons.
fn start_log(level: LevelFilter) {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level).init();
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Why(args) => Ok(why::run(args)),
        Command::Status(args) => status::run(args),
        Command::Doctor(args) => Ok(doctor::run(args)),
        Command::Flows(args) => flows::run(args),
        Command::Reach(args) => reach::run(args),
        Command::Plan(args) => Ok(plan::run(args)),
        Command::Show(args) => show::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Dns(args) => dns::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::Agent(args) => agent::run(args),
        Command::Cni(args) => cni::run(args),
        Command::Migrate(args) => migrate::run(args),
        Command::Uninstall(args) => uninstall::run(args),
        Command::Controller(args) => controller::run(args),
        Command::Ingress(args) => ingress::run(args),
        Command::HttpGuard(args) => http_guard::run(args),
        Command::Query(args) => query::run(args),
    }
}
