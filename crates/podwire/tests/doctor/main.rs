//! `podwire doctor`: each fault is planted, must be named, and must go when the printed fix is applied.
#![allow(clippy::unwrap_used)]

mod bare_node;
mod bundles;
mod dumps;
mod firewalls;
#[path = "../fixes/mod.rs"]
mod fixes;
mod nodes;
mod services;
mod support;
