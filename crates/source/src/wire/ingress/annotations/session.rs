//! What follows a browser from one request to the next: CORS, affinity and canaries.

use podwire_model::Name;
use podwire_model::http::options::{Affinity, CanaryRule, Cors};
use podwire_model::http::{Pattern, TextMatch};

use super::reader::Reader;
use super::value::{Parsed, bad, flag, host, line, list, number, one_of, plain_path, token, tokens};
use crate::wire::check::Quoted;

const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

pub fn cors(reader: &mut Reader<'_>) -> Option<Box<Cors>> {
    reader.get("enable-cors", flag).filter(|on| *on)?;
    // The defaults allow the most, so they cannot stand in for a bad value.
    let origins = match reader.has("cors-allow-origin") {
        true => reader.get("cors-allow-origin", origins).unwrap_or(Some(Vec::new())),
        false => None,
    };
    let credentials =
        !reader.has("cors-allow-credentials") || reader.get("cors-allow-credentials", flag) == Some(true);
    let mut names = |name, default: &str| match reader.has(name) {
        true => reader.get(name, tokens).unwrap_or_default().join(", "),
        false => default.into(),
    };
    Some(Box::new(Cors {
        origins,
        methods: names("cors-allow-methods", CORS_METHODS),
        headers: names("cors-allow-headers", CORS_HEADERS),
        exposed: names("cors-expose-headers", ""),
        credentials,
        max_age: reader.get("cors-max-age", number(0..=u32::MAX)).unwrap_or(1_728_000),
    }))
}

fn origins(text: &str) -> Parsed<Option<Vec<Name>>> {
    if list(text).any(|origin| origin == "*") {
        return Ok(None);
    }
    let is_origin = |origin: &str| {
        origin.split_once("://").is_some_and(|(scheme, rest)| {
            let with_port = rest.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
            let name = with_port.map_or(rest, |(name, _)| name);
            token(scheme).is_ok()
                && !scheme.contains('*')
                && host(name.strip_prefix("*.").unwrap_or(name)).is_ok()
        })
    };
    match list(text).find(|&origin| origin != "null" && !is_origin(origin)) {
        Some(other) => bad(
            format!("has {}, which is not an origin, so none is allowed", Quoted(other)),
            "write origins such as https://example.com or https://*.example.com:8443, with no path",
        ),
        None => Ok(Some(list(text).map(|origin| origin.to_ascii_lowercase().into()).collect())),
    }
}

pub fn affinity(reader: &mut Reader<'_>) -> Option<Box<Affinity>> {
    reader.get("affinity", one_of(&["cookie"]))?;
    reader.get("affinity-mode", |text| match one_of(&["persistent", "balanced"])(text)? {
        "balanced" => bad("is not supported: clients stay where they are when pods are added", "remove it"),
        _ => Ok(()),
    });
    let [max_age, expires] = ["session-cookie-max-age", "session-cookie-expires"]
        .map(|name| reader.get(name, number(0..=u32::MAX)));
    let domain = reader.get("session-cookie-domain", |text| host(text.trim_start_matches('.')));
    let same_site = reader.get("session-cookie-samesite", one_of(&["None", "Lax", "Strict"]));
    let attributes = [
        max_age.or(expires).map(|seconds| format!("; Max-Age={seconds}")),
        domain.map(|domain| format!("; Domain={domain}")),
        same_site.map(|policy| format!("; SameSite={policy}")),
    ];
    Some(Box::new(Affinity {
        cookie: reader.get("session-cookie-name", token).unwrap_or("INGRESSCOOKIE".into()),
        path: reader.get("session-cookie-path", plain_path),
        attributes: attributes.into_iter().flatten().collect(),
        secure: reader.get("session-cookie-secure", flag).unwrap_or_default(),
        binds_canary: reader.get("affinity-canary-behavior", one_of(&["sticky", "legacy"])) != Some("legacy"),
    }))
}

pub fn canary(reader: &mut Reader<'_>) -> Option<CanaryRule> {
    // One that may be a canary must not take the whole of a route.
    if !reader.has("canary") || reader.guard("canary", flag) == Some(false) {
        return None;
    }
    let mut header = reader.get("canary-by-header", |text| token(&text.to_ascii_lowercase()));
    let mut header_value = None;
    if header.is_some() && (reader.has("canary-by-header-value") || reader.has("canary-by-header-pattern")) {
        let exact = reader.get("canary-by-header-value", line).map(|text| TextMatch::Exact(text.into()));
        header_value = exact.or_else(|| reader.get("canary-by-header-pattern", pattern));
        header.take_if(|_| header_value.is_none());
    }
    let total = reader.get("canary-weight-total", number(1..=u32::MAX)).unwrap_or(100);
    Some(CanaryRule {
        header,
        header_value,
        cookie: reader.get("canary-by-cookie", token),
        weight: reader.get("canary-weight", number(0..=total)).unwrap_or_default(),
        total,
    })
}

fn pattern(text: &str) -> Parsed<TextMatch> {
    match Pattern::try_from(text.to_owned()) {
        Ok(pattern) => Ok(TextMatch::Pattern(pattern)),
        Err(cause) => bad(format!("is not a pattern: {cause}"), "do without look-around and back-references"),
    }
}
