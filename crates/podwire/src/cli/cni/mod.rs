//! `podwire cni`

mod install;

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install podwire as bridge, host-local, portmap, bandwidth and loopback, and keep the originals
    Install(install::Args),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Install(args) => install::run(args),
    }
}
