//! The commands.

mod agent;
mod agents;
mod demo;
mod dns;
mod lab;
mod page;
mod query;
mod show;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The whole network of a Kubernetes cluster in one binary.
#[derive(Parser)]
#[command(name = "podwire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether each node's network is well
    Status(status::Args),
    /// List a node's routes, Services, pods or DNS names
    Show(show::Args),
    /// Show real requests crossing a small cluster, then remove it
    Demo(demo::Args),
    /// Run a cluster in network namespaces, from ordinary manifests
    Lab(lab::Args),
    /// Carry a CoreDNS configuration over
    Dns(dns::Args),
    /// Run a node's agent
    Agent(agent::Args),
    #[command(hide = true)]
    Query(query::Args),
}

pub fn run() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Status(args) => status::run(args),
        Command::Show(args) => show::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Dns(args) => dns::run(args),
        Command::Agent(args) => agent::run(args),
        Command::Query(args) => query::run(args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("podwire: {error:#}");
        ExitCode::FAILURE
    })
}
