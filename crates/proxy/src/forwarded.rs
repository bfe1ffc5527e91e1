//! Who a request is from, and the headers that tell the backend.

use std::net::IpAddr;

use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue};
use podwire_model::http::{Door, Listener};
use smallvec::SmallVec;

static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
pub(crate) static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

const HTTP: HeaderValue = HeaderValue::from_static("http");
const HTTPS: HeaderValue = HeaderValue::from_static("https");

/// The far end of a connection, and where it came in.
pub(crate) struct Client {
    pub address: IpAddr,
    pub listener: Listener,
    pub address_text: HeaderValue,
    port_text: HeaderValue,
}

impl Client {
    pub fn new(address: IpAddr, listener: Listener) -> Client {
        let address = address.to_canonical();
        let address_text = HeaderValue::try_from(address.to_string()).expect("an address is visible ASCII");
        Client { address, address_text, port_text: listener.public_port.into(), listener }
    }

    pub fn scheme(&self) -> &'static str {
        if self.listener.tls { "https" } else { "http" }
    }

    /// Replaces whatever the client claims about itself.
    pub fn introduce(&self, headers: &mut HeaderMap) {
        let distrusted = headers.keys().filter(|name| self.distrusts(name.as_str()));
        for name in SmallVec::<[HeaderName; 2]>::from_iter(distrusted.cloned()) {
            headers.remove(name);
        }
        headers.reserve(6);
        if let Some(host) = headers.get(HOST).cloned() {
            headers.insert(&FORWARDED_HOST, host);
        }
        headers.insert(&FOR, self.address_text.clone());
        headers.insert(&REAL_IP, self.address_text.clone());
        headers.insert(&PORT, self.port_text.clone());
        headers.insert(&PROTO, if self.listener.tls { HTTPS } else { HTTP });
        headers.entry(&REQUEST_ID).or_insert_with(request_id);
    }

    /// Many servers read `_` in a name as `-`. ingress-nginx therefore drops all such headers.
    fn distrusts(&self, name: &str) -> bool {
        if name.contains('_') {
            self.listener.door == Door::Ingress || is_claim(&name.replace('_', "-"))
        } else {
            is_claim(name)
        }
    }
}

/// `Proxy` is among them because CGI turns it into `HTTP_PROXY`.
fn is_claim(name: &str) -> bool {
    name.starts_with("x-forwarded-")
        || matches!(name, "forwarded" | "x-real-ip" | "x-scheme" | "x-original-forwarded-for" | "proxy")
}

fn request_id() -> HeaderValue {
    let id: u128 = rand::random();
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    let digits = id.to_ne_bytes().map(|byte| [digit(byte >> 4), digit(byte & 15)]);
    HeaderValue::from_bytes(digits.as_flattened()).expect("digits are visible ASCII")
}
