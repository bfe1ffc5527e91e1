//! What an Ingress's annotations ask for.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// In bytes.
    pub body_limit: Option<u64>,
    pub timeouts: Timeouts,
}

/// In seconds. Those for reading and sending are of silence, not of the whole exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    pub connect: u32,
    pub read: u32,
    pub send: u32,
}

/// ingress-nginx's defaults.
impl Default for Options {
    fn default() -> Options {
        Options { body_limit: Some(1 << 20), timeouts: Timeouts { connect: 5, read: 60, send: 60 } }
    }
}

impl Options {
    /// For a route that is not an Ingress's.
    pub fn plain() -> Options {
        Options { body_limit: None, ..Options::default() }
    }
}
