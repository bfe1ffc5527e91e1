//! A cluster in network namespaces: real agents, real CNI calls, and pods that say who they are.
//!
//! ```text
//! outside ──┐
//! node-0 ───┼── lan (a bridge)
//! node-1 ───┘
//!   └── pods
//! ```
//!
//! Nothing of a lab has a name on the machine. Its namespaces and files are held by descriptors, and
//! its processes die with their parent, so the kernel cleans up however that parent ends.

mod agent;
mod background;
mod builder;
mod client;
mod daemon;
mod description;
mod host;
mod lab;
mod network;
mod pods;
mod resolver;
mod responder;
mod runtime;
mod scratch;
pub mod supervisor;

use std::time::{Duration, Instant};

pub use builder::{Builder, MAX_MACHINES, check_privileges};
pub use client::{Answer, Connection};
pub use description::{Description, HostSummary, PodSummary, PortSummary, ServiceSummary, UrlSummary};
pub use host::Host;
pub use lab::{IngressReport, Lab};
pub use nix::sys::signal::Signal;
pub use pods::SILENT_ANNOTATION;
pub use supervisor::{agent_sockets, running};

/// How long to wait for what takes milliseconds on an idle machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` gives a value, and panics if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    match poll(check) {
        Some(value) => value,
        None => panic!("waited {PATIENCE:?} in vain for: {what}"),
    }
}

fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = check();
        if found.is_some() || start.elapsed() > PATIENCE {
            return found;
        }
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)),
        );
    }
}
