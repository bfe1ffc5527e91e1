//! Keeps a client with one endpoint. The cookie is a hash of the endpoint, so every replica can read it.

use std::net::{IpAddr, SocketAddr};

use http::HeaderValue;
use podwire_model::addr::stable_hash;
use podwire_model::http::PathMatch;
use podwire_model::http::options::Affinity;
use smallvec::SmallVec;

use super::{Visit, cookies};

/// A browser sends one for each path above the request's.
const MOST_COOKIES: usize = 8;

pub(super) struct Pin {
    pub binds_canary: bool,
    offered: SmallVec<[u64; 2]>,
    /// What goes before and after the value in `Set-Cookie`.
    around: (String, String),
}

impl Pin {
    pub fn new(affinity: &Affinity, visit: &Visit<'_>) -> Pin {
        let offered = cookies(&visit.request.headers, &affinity.cookie)
            .filter_map(|value| u64::from_str_radix(str::from_utf8(value).ok()?, 16).ok());
        let fits =
            |path: &str| !path.is_empty() && path.bytes().all(|it| it.is_ascii_graphic() && it != b';');
        let path = match (&affinity.path, &visit.route.matching.path) {
            (Some(path), _) => path.as_str(),
            (None, PathMatch::Exact(path) | PathMatch::Prefix(path)) if fits(path) => path,
            _ => "/",
        };
        let secure = if affinity.secure || visit.client.listener.tls { "; Secure" } else { "" };
        Pin {
            binds_canary: affinity.binds_canary,
            offered: offered.take(MOST_COOKIES).collect(),
            around: (
                affinity.cookie.to_string(),
                format!("Path={path}{}{secure}; HttpOnly", affinity.attributes),
            ),
        }
    }

    /// A cookie can only choose among the route's own endpoints.
    pub fn among(&self, endpoints: &[SocketAddr]) -> Option<SocketAddr> {
        self.offered.iter().find_map(|&offered| endpoints.iter().copied().find(|&it| mark(it) == offered))
    }

    /// None if the client has it already.
    pub fn cookie_for(&self, endpoint: SocketAddr) -> Option<HeaderValue> {
        let ((name, attributes), mark) = (&self.around, mark(endpoint));
        let cookie = (!self.offered.contains(&mark)).then(|| format!("{name}={mark:016x}; {attributes}"));
        cookie?.try_into().ok()
    }
}

/// Browsers keep it, so it must be the same in every release.
fn mark(endpoint: SocketAddr) -> u64 {
    let address = match endpoint.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let mut bytes = [0; 18];
    bytes[..16].copy_from_slice(&address.octets());
    bytes[16..].copy_from_slice(&endpoint.port().to_be_bytes());
    stable_hash(&bytes)
}
