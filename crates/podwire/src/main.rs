//! The one binary: a CNI plugin when a runtime calls it, and the command line otherwise.
#![allow(clippy::print_stdout)]

mod cli;
mod controller;

use std::process::ExitCode;

fn main() -> ExitCode {
    podwire_cni::run_if_plugin().unwrap_or_else(cli::run)
}
