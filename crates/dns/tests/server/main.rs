//! The server, asked over real sockets. Each test has a network namespace of its own.
#![allow(clippy::unwrap_used)]

mod forwarding;
mod harness;
mod observer;
mod protocol;
mod records;
mod settings;
