//! What only `./dev test kernel` can show: its kernel has SCTP sockets, and tables that any program can flush.
#![cfg(test)]

mod flush;
mod sctp;
#[allow(dead_code, unused_imports)] // The Service tests use the rest.
#[path = "../services/support.rs"]
mod support;
#[path = "../traffic/mod.rs"]
mod traffic;
