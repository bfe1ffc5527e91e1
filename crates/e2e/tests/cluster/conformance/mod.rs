//! The sig-network conformance tests of Kubernetes, restated from their descriptions.
//! docs/testing.md says which is which.

pub mod names;
pub mod pods;
pub mod services;
