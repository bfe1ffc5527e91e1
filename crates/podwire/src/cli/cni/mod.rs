//! `podwire cni`

mod check;
mod install;

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Explain a configuration: which plugin serves what, what is missing, and what is wrong
    Check(check::Args),
    /// Install podwire as bridge, host-local, portmap, bandwidth and loopback, and keep the originals
    Install(install::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Check(args) => check::run(args),
        Command::Install(args) => install::run(args),
    }
}
