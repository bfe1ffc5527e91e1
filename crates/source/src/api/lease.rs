//! The controller's Lease.
