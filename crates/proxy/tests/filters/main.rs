//! Annotations, from a manifest's text to real sockets. Each test has a network namespace of its own.
#![allow(clippy::unwrap_used)]

mod access;
#[allow(dead_code)]
#[path = "../proxy/backend.rs"]
mod backend;
#[allow(dead_code)]
#[path = "../proxy/client.rs"]
mod client;
mod external;
#[allow(dead_code)]
#[path = "../proxy/harness.rs"]
mod harness;
mod limits;
mod routing;
mod session;
mod shop;
