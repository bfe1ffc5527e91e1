//! What the proxy is started with, and its limits. docs/reference/ingress-proxy.md states them.

use std::io::Write;
use std::thread::available_parallelism;
use std::time::Duration;

/// Of a request's line and headers.
pub(crate) const LARGEST_HEAD: usize = 32 * 1024;
/// For each direction of a connection or stream. A response's head must fit.
pub(crate) const BUFFER: usize = 64 * 1024;
/// Requests at once on one HTTP/2 connection, from a client or to a backend.
pub(crate) const STREAMS: u32 = 100;
/// What an HTTP/2 peer may send on one stream before it is passed on.
pub(crate) const STREAM_WINDOW: u32 = 256 * 1024;

/// A pod without a CPU limit sees all cores of its node, and each thread has connections to every backend.
const MOST_DEFAULT_THREADS: usize = 8;

pub struct Config {
    pub threads: usize,
    /// Gets a line of JSON for each request.
    pub access_log: Option<Box<dyn Write + Send>>,
    /// Whether an Ingress's responses over TLS get `Strict-Transport-Security`.
    pub hsts: bool,
    pub limits: Limits,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Further connections are closed at once.
    pub connections: usize,
    /// At once, shared evenly among the threads. Further requests get 503.
    pub requests: usize,
    /// For the TLS handshake, and then for the head of the first request.
    pub first_request: Duration,
    /// From the end of a response to the end of the next request's head.
    pub idle: Duration,
    /// For a client that neither sends more of its request nor takes more of a response.
    pub stall: Duration,
}

impl Default for Config {
    fn default() -> Config {
        let threads = available_parallelism().map_or(1, usize::from).min(MOST_DEFAULT_THREADS);
        Config { threads, access_log: None, hsts: true, limits: Limits::default() }
    }
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            connections: 16_384,
            requests: 16_384,
            first_request: Duration::from_secs(30),
            idle: Duration::from_secs(75),
            stall: Duration::from_secs(60),
        }
    }
}
