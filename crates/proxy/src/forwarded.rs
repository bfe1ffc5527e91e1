//! Who a request is from, and the headers that tell the backend.

use std::net::IpAddr;
use std::rc::Rc;

use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue};
use podwire_model::http::{Door, Listener};
use smallvec::SmallVec;

/// As it is in a map, and as HTTP/1.1 gets it.
pub(crate) struct FieldName(HeaderName, pub &'static str);

static FOR: FieldName = FieldName(HeaderName::from_static("x-forwarded-for"), "X-Forwarded-For");
static FORWARDED_HOST: FieldName = FieldName(HeaderName::from_static("x-forwarded-host"), "X-Forwarded-Host");
static PORT: FieldName = FieldName(HeaderName::from_static("x-forwarded-port"), "X-Forwarded-Port");
static PROTO: FieldName = FieldName(HeaderName::from_static("x-forwarded-proto"), "X-Forwarded-Proto");
static REAL_IP: FieldName = FieldName(HeaderName::from_static("x-real-ip"), "X-Real-Ip");
static REQUEST_ID: FieldName = FieldName(HeaderName::from_static("x-request-id"), "X-Request-Id");

/// The far end of a connection, and where it came in.
pub(crate) struct Client {
    pub address: IpAddr,
    pub listener: Listener,
    pub address_text: String,
    port_text: String,
}

/// The headers that the proxy adds. Most requests only pass them on, and putting them into the map would
/// take a tenth of the proxy's own time.
pub(crate) struct Introduction {
    client: Rc<Client>,
    host: Option<HeaderValue>,
    id: RequestId,
}

enum RequestId {
    /// It stays among the client's headers.
    Given(HeaderValue),
    Made([u8; 32]),
}

impl Client {
    pub fn new(address: IpAddr, listener: Listener) -> Client {
        let address = address.to_canonical();
        Client {
            address,
            address_text: address.to_string(),
            port_text: listener.public_port.to_string(),
            listener,
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.listener.tls { "https" } else { "http" }
    }

    /// Removes whatever the client claims about itself, and returns what takes its place.
    pub fn introduce(self: &Rc<Client>, headers: &mut HeaderMap) -> Introduction {
        let (mut distrusted, mut host, mut id) = (SmallVec::<[HeaderName; 2]>::new(), None, None);
        for (name, value) in &*headers {
            if name == HOST {
                host = Some(value.clone());
            } else if name == REQUEST_ID.0 {
                id.get_or_insert_with(|| RequestId::Given(value.clone()));
            } else if self.distrusts(name.as_str()) {
                distrusted.push(name.clone());
            }
        }
        for name in distrusted {
            headers.remove(name);
        }
        Introduction { client: self.clone(), host, id: id.unwrap_or_else(RequestId::random) }
    }

    /// Many servers read `_` in a name as `-`. ingress-nginx therefore drops all such headers.
    fn distrusts(&self, name: &str) -> bool {
        if name.bytes().any(|byte| byte == b'_') {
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

impl Introduction {
    pub fn request_id(&self) -> &[u8] {
        match &self.id {
            RequestId::Given(id) => id.as_bytes(),
            RequestId::Made(digits) => digits,
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'static FieldName, &[u8])> {
        let client = &self.client;
        let fields = [
            (&FORWARDED_HOST, self.host.as_ref().map(HeaderValue::as_bytes)),
            (&FOR, Some(client.address_text.as_bytes())),
            (&REAL_IP, Some(client.address_text.as_bytes())),
            (&PORT, Some(client.port_text.as_bytes())),
            (&PROTO, Some(client.scheme().as_bytes())),
            (&REQUEST_ID, matches!(self.id, RequestId::Made(_)).then(|| self.request_id())),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    pub fn get(&self, wanted: &str) -> Option<&[u8]> {
        self.fields().find(|(name, _)| name.1.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    }

    pub fn add_to(&self, headers: &mut HeaderMap) {
        for (name, value) in self.fields() {
            headers.insert(&name.0, HeaderValue::from_bytes(value).expect("a header, or visible ASCII"));
        }
    }
}

impl RequestId {
    fn random() -> RequestId {
        let bits = rand::random::<u128>().to_ne_bytes();
        let nibble = |at: usize| bits[at / 2] >> (at % 2 * 4) & 15;
        RequestId::Made(std::array::from_fn(|at| b"0123456789abcdef"[usize::from(nibble(at))]))
    }
}
