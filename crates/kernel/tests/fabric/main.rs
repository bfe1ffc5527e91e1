//! The fabric between nodes, with real packets in network namespaces. Needs root.
#![allow(clippy::unwrap_used)]

mod host;
mod monitor;
mod repair;
mod support;
mod traffic;
