//! A client's request, checked and brought into the one form that is both matched and forwarded.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, TE, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, Version};
use hyper::body::{Body as _, Incoming};
use hyper::upgrade::OnUpgrade;
use podwire_model::Name;
use podwire_model::http::{host_name, normalise};

use crate::config::LARGEST_HEAD;
use crate::forwarded::Introduction;
use crate::hop;
use crate::upload::Upload;

const BAD: StatusCode = StatusCode::BAD_REQUEST;
const SMALL_HEAD: usize = 1024;

pub(crate) struct Inbound {
    pub method: Method,
    /// Only the path and the query.
    pub target: Uri,
    /// With `Host`, unless an HTTP/1.0 client sent none, and without hop-by-hop headers.
    pub headers: HeaderMap,
    /// Further headers, until [`Inbound::gather_headers`] moves them in.
    pub introduction: Option<Introduction>,
    pub body: Option<Upload>,
    pub upgrade: Option<Box<Upgrade>>,
    pub takes_trailers: bool,
    host: Name,
}

pub(crate) struct Upgrade {
    pub protocol: HeaderValue,
    pub client: OnUpgrade,
}

impl Inbound {
    /// Refuses, with the status to answer, whatever a backend might read otherwise than we do.
    pub fn read(request: Request<Incoming>) -> Result<Inbound, StatusCode> {
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT {
            return Err(StatusCode::METHOD_NOT_ALLOWED);
        }
        let size = size(&head);
        if size > LARGEST_HEAD {
            return Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        if size <= SMALL_HEAD && head.version == Version::HTTP_11 && body.is_end_stream() {
            move_out(&mut head, size).ok_or(BAD)?;
        }
        let authority = authority(&head)?;
        let host = host_name(authority.as_ref().map_or(Ok(""), HeaderValue::to_str).or(Err(BAD))?).into();
        let body = (!body.is_end_stream()).then(|| Upload::new(body));
        let upgrade = if body.is_none() { upgrade(&mut head) } else { None };
        let takes_trailers = hop::has_token(&head.headers, TE, "trailers");

        let Parts { method, uri, version, mut headers, .. } = head;
        hop::strip(&mut headers).or(Err(StatusCode::NOT_IMPLEMENTED))?;
        if let Some(authority) = authority {
            headers.insert(HOST, authority);
        }
        if body.is_some() {
            // hyper answers it when the body is first asked for.
            headers.remove(EXPECT);
        } else if headers.get_all(CONTENT_LENGTH).iter().any(|it| it.as_bytes().iter().any(|&it| it != b'0'))
        {
            return Err(BAD);
        }
        if version == Version::HTTP_2 {
            join_cookies(&mut headers);
        }
        Ok(Inbound {
            method,
            target: target(uri)?,
            headers,
            introduction: None,
            body,
            upgrade,
            takes_trailers,
            host,
        })
    }

    /// A request of the proxy's own.
    pub fn bodiless(method: Method, target: Uri, headers: HeaderMap) -> Inbound {
        let host = Name::default();
        Inbound {
            method,
            target,
            headers,
            introduction: None,
            body: None,
            upgrade: None,
            takes_trailers: false,
            host,
        }
    }

    /// For whoever reads or changes `headers`.
    pub fn gather_headers(&mut self) {
        if let Some(introduction) = self.introduction.take() {
            introduction.add_to(&mut self.headers);
        }
    }

    /// What `Content-Length` is to say. It comes from the body itself, never from a header's value.
    pub fn length(&self) -> Option<u64> {
        match &self.body {
            Some(body) => body.length(),
            None => self.headers.contains_key(CONTENT_LENGTH).then_some(0),
        }
    }

    /// Replaces the path and the query, and normalises the path.
    pub fn set_target(&mut self, path_and_query: &str) -> Result<(), StatusCode> {
        self.target = target(path_and_query.parse().or(Err(BAD))?)?;
        Ok(())
    }
}

impl podwire_model::http::Request for Inbound {
    fn host(&self) -> &str {
        &self.host
    }

    fn path(&self) -> &str {
        self.target.path()
    }

    fn method(&self) -> &str {
        self.method.as_str()
    }

    fn query(&self) -> &str {
        self.target.query().unwrap_or_default()
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.get(name).map(HeaderValue::as_bytes).or_else(|| self.introduction.as_ref()?.get(name))
    }
}

fn size(head: &Parts) -> usize {
    let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    head.uri.path_and_query().map_or(0, |it| it.as_str().len()) + fields.sum::<usize>()
}

/// The head's parts refer to hyper's read buffer, and while they do, it allocates another 8 KiB for each
/// request. A copy of a small head is cheaper.
fn move_out(head: &mut Parts, size: usize) -> Option<()> {
    let Some(target) = head.uri.path_and_query().filter(|_| head.uri.authority().is_none()) else {
        return Some(());
    };
    let (target, mut copy) = (target.as_str().as_bytes(), Vec::with_capacity(size));
    copy.extend_from_slice(target);
    head.headers.values().for_each(|value| copy.extend_from_slice(value.as_bytes()));
    let mut copy = Bytes::from(copy);
    head.uri = Uri::from_maybe_shared(copy.split_to(target.len())).ok()?;
    for value in head.headers.values_mut() {
        *value = HeaderValue::from_maybe_shared(copy.split_to(value.len())).ok()?;
    }
    Some(())
}

/// The one host that the request names.
fn authority(head: &Parts) -> Result<Option<HeaderValue>, StatusCode> {
    let mut hosts = head.headers.get_all(HOST).iter();
    let named = match (head.uri.authority().map(|it| it.as_str()), hosts.next(), hosts.next()) {
        (_, _, Some(_)) => return Err(BAD),
        (Some(first), Some(second), _)
            if !second.to_str().is_ok_and(|it| host_name(it) == host_name(first)) =>
        {
            return Err(BAD);
        }
        (Some(authority), ..) => HeaderValue::from_str(authority).or(Err(BAD))?,
        (None, Some(host), _) => host.clone(),
        (None, None, _) if head.version == Version::HTTP_10 => return Ok(None),
        (None, None, _) => return Err(BAD),
    };
    if is_authority(named.as_bytes()) { Ok(Some(named)) } else { Err(BAD) }
}

fn is_authority(text: &[u8]) -> bool {
    let length = |text: &[u8], fits: fn(&u8) -> bool| text.iter().take_while(|it| fits(it)).count();
    let port = match text {
        [b'[', rest @ ..] => {
            rest[length(rest, |it| it.is_ascii_hexdigit() || b":.".contains(it))..].strip_prefix(b"]")
        }
        _ => match length(text, |it| it.is_ascii_alphanumeric() || b"-._".contains(it)) {
            0 | 256.. => None,
            name => Some(&text[name..]),
        },
    };
    match port {
        Some([]) => true,
        Some([b':', digits @ ..]) => digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

fn target(uri: Uri) -> Result<Uri, StatusCode> {
    match (normalise(uri.path()).or(Err(BAD))?, uri.query()) {
        (Cow::Borrowed(_), _) if uri.authority().is_none() => Ok(uri),
        (path, Some(query)) => format!("{path}?{query}").try_into().or(Err(BAD)),
        (path, None) => path.parse().or(Err(BAD)),
    }
}

/// An upgrade to another HTTP is ignored: the requests inside it would pass unseen.
fn upgrade(head: &mut Parts) -> Option<Box<Upgrade>> {
    let client = head.extensions.remove::<OnUpgrade>()?;
    let protocol = head.headers.get(UPGRADE)?.clone();
    let is_http = |name: &[u8]| ["h2", "http", "tls"].iter().any(|it| name.starts_with(it.as_bytes()));
    // Servers differ on where a name with a space or a quote in it ends.
    let is_name = |name: &[u8]| name.iter().all(|it| it.is_ascii_alphanumeric() || b"-._+/".contains(it));
    let fit = hop::has_token(&head.headers, CONNECTION, "upgrade")
        && hop::tokens(&protocol.as_bytes().to_ascii_lowercase()).all(|it| is_name(it) && !is_http(it));
    fit.then(|| Box::new(Upgrade { protocol, client }))
}

/// HTTP/2 may split the header, which HTTP/1.1 may not.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies = headers.get_all(COOKIE);
    if cookies.iter().nth(1).is_some() {
        let joined = Vec::from_iter(cookies.iter().map(HeaderValue::as_bytes)).join(&b"; "[..]);
        if let Ok(joined) = HeaderValue::try_from(joined) {
            headers.insert(COOKIE, joined);
        }
    }
}
