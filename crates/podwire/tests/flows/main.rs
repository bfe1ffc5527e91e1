//! `podwire flows`, against real packets.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod command;
mod flood;
mod policy;
mod reasons;
#[path = "../services/support.rs"]
#[allow(dead_code, unused_imports)]
mod services;
mod support;
#[path = "../traffic/mod.rs"]
mod traffic;
