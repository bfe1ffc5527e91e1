//! Host ports, bandwidth limits and chained plugins with real packets; `cni check` and `uninstall`. Needs root.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod bandwidth;
mod chains;
mod explain;
mod ports;
mod support;
#[path = "../traffic/mod.rs"]
mod traffic;
mod uninstall;
