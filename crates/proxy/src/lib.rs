//! The HTTP proxy, for Ingress, Gateways and HTTP policy.
//!
//! One thread accepts connections and gives each to the least busy worker. A worker is a thread with a
//! runtime and connection pools of its own, so a request takes no lock. Its way is `client` (the
//! connection), `inbound` (checks), `exchange` (route and filters), `upstream` (the backend) and `body`.

mod access_log;
mod body;
mod client;
mod config;
mod exchange;
pub mod filters;
mod forwarded;
pub mod guard;
mod hop;
mod inbound;
mod linger;
mod listen;
mod metrics;
mod record;
mod seldom;
mod server;
mod tls;
mod tunnel;
mod upload;
mod upstream;
mod worker;

pub use self::config::{Config, Limits};
pub use self::server::{ListenError, Proxy};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
