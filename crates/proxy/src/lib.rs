//! The HTTP proxy, for Ingress, Gateways and HTTP policy.

pub mod filters;
pub mod guard;
