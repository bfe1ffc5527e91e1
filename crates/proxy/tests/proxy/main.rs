//! The proxy, between real sockets. Each test has a network namespace of its own.
#![allow(clippy::unwrap_used)]

mod backend;
mod changes;
mod client;
mod forwarding;
mod framing;
mod harness;
mod limits;
mod observing;
mod retries;
mod tls;
