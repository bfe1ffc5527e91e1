//! Services and the DNS address, with real packets through real agents.
#![cfg(test)]

#[path = "../traffic/mod.rs"]
mod traffic;

mod addresses;
mod affinity;
mod bystanders;
mod choice;
mod flows;
mod names;
mod probes;
mod refusals;
mod settings;
mod support;
