//! NetworkPolicy and ClusterNetworkPolicy with real packets, in labs of real agents.
#![cfg(test)]

mod arrivals;
mod changes;
mod domains;
mod guards;
mod lookups;
mod matrix;
mod rules;
#[allow(dead_code, unused_imports)] // The Service tests use the rest.
#[path = "../services/support.rs"]
mod service_support;
mod support;
#[path = "../traffic/mod.rs"]
mod traffic;
