//! The cluster DNS server.
//!
//! One thread serves a node. `transport` reads queries in batches, and `resolver` answers on the spot
//! whatever is in memory: static `hosts`, the cluster's `zone` and the `cache`. Only a query that
//! takes more steps becomes a task, a `lookup`, which may `forward` it to an `upstream`. The owner's
//! `observer` hears of the addresses that pods are given, and may hold a reply back.

mod cache;
mod config;
pub mod corefile;
mod error;
mod forward;
#[doc(hidden)]
pub mod fuzz;
mod hosts;
mod lookup;
mod metrics;
mod observer;
mod quota;
mod resolv_conf;
mod resolver;
mod rewrite;
mod server;
mod transport;
mod upstream;
mod wire;
mod zone;

pub use config::check;
pub use error::{Error, Result};
pub use observer::{Answer, Hold, Observer};
pub use server::Server;
