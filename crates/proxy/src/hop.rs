//! The headers that concern one connection, and must not reach the next.

use http::header::{
    CONNECTION, CONTENT_LENGTH, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;

/// A transfer coding other than `chunked`, which would reach the other side undeclared.
pub(crate) struct UnknownCoding;

/// Removes the standard ones, and those that `Connection` names.
pub(crate) fn strip(headers: &mut HeaderMap) -> Result<(), UnknownCoding> {
    let mut found = SmallVec::<[HeaderName; 4]>::new();
    let mut chunked = false;
    for (name, value) in headers.iter().filter(|(name, _)| is_hop_by_hop(name)) {
        found.push(name.clone());
        if name == CONNECTION {
            let named = tokens(value.as_bytes()).filter(|it| !it.eq_ignore_ascii_case(b"keep-alive"));
            found.extend(named.filter_map(|it| HeaderName::from_bytes(it).ok()));
        } else if name == TRANSFER_ENCODING {
            if chunked || !value.as_bytes().eq_ignore_ascii_case(b"chunked") {
                return Err(UnknownCoding);
            }
            chunked = true;
            found.push(CONTENT_LENGTH);
        }
    }
    for name in found {
        headers.remove(name);
    }
    Ok(())
}

pub(crate) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, CONNECTION | TRANSFER_ENCODING | TE | UPGRADE | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection" | "http2-settings")
}

pub(crate) fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let mut all = headers.get_all(name).into_iter().flat_map(|value| tokens(value.as_bytes()));
    all.any(|it| it.eq_ignore_ascii_case(token.as_bytes()))
}

pub(crate) fn tokens(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}
