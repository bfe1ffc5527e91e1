//! HTTPPolicy with real packets, in labs of real agents and guards.
#![cfg(test)]

mod closed;
mod lifecycle;
mod requests;
#[allow(dead_code, unused_imports)] // The Service tests use the rest.
#[path = "../services/support.rs"]
mod service_support;
mod support;
#[path = "../traffic/mod.rs"]
mod traffic;
mod ways;
