//! `podwire doctor`: each fault is planted, must be named, and must go when the printed fix is applied.
#![cfg(test)]

mod bare_node;
mod bundles;
mod capabilities;
mod dumps;
mod firewalls;
#[path = "../fixes/mod.rs"]
mod fixes;
#[path = "../takeover/flannel.rs"]
mod flannel;
mod http;
mod migration;
mod nodes;
mod outside;
mod pools;
mod services;
mod support;
#[path = "../traffic/mod.rs"]
mod traffic;
