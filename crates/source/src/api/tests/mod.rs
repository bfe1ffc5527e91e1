//! The corners of the protocol, which a real API server rarely shows.

mod balancing;
mod policy;
mod routes;
mod server;
mod watch;
mod write;
