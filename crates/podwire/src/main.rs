//! The one binary: a CNI plugin when a runtime calls it, and the command line otherwise.
#![allow(clippy::print_stdout)]

mod cli;
mod controller;
mod ingress;
mod pod_cidrs;

use std::process::ExitCode;

fn main() -> ExitCode {
    podwire_cni::run_if_plugin(pod_cidrs::look_up).unwrap_or_else(cli::run)
}
