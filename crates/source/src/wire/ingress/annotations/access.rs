//! Who may come in, and how often.

use podwire_model::Name;
use podwire_model::ObjectName;
use podwire_model::http::options::{BasicAuth, ExternalAuth, Options, Piece, RateLimits, Url, Users};

use super::reader::Reader;
use super::value::{
    Parsed, bad, flag, line, number, one_of, ranges, service_url, token, tokens, url_or_path,
};
use crate::wire::check::is_name;

const HIGHEST_LIMIT: u32 = 1_000_000_000;

pub fn read(reader: &mut Reader<'_>, namespace: &str, options: &mut Options) {
    let newer = reader.guard("allowlist-source-range", ranges);
    let older = reader.guard("whitelist-source-range", |text| match ranges(text)? {
        older if newer.as_ref().is_none_or(|newer| *newer == older) => Ok(older),
        _ => bad("differs from allowlist-source-range", "keep one of the two"),
    });
    options.allowed = newer.or(older);
    options.denied = reader.guard("denylist-source-range", ranges).unwrap_or_default();
    options.basic_auth = basic(reader, namespace);
    options.external_auth = external(reader);
    let has_auth = options.basic_auth.is_some() || options.external_auth.is_some();
    let guards = [options.allowed.is_some(), options.basic_auth.is_some(), options.external_auth.is_some()];
    let alone = guards.iter().filter(|it| **it).count() < 2 && (options.denied.is_empty() || !has_auth);
    reader.guard("satisfy", |text| match one_of(&["all", "any"])(text)? {
        "any" if !alone => {
            bad("is not supported: a request must pass every check", "remove it, or keep one check")
        }
        _ => Ok(()),
    });
}

fn basic(reader: &mut Reader<'_>, namespace: &str) -> Option<Box<BasicAuth>> {
    let has_secret = reader.has("auth-secret");
    reader.guard("auth-type", |text| match one_of(&["basic"])(text)? {
        _ if has_secret => Ok(()),
        _ => bad("needs auth-secret", "name a Secret that holds an htpasswd file"),
    })?;
    reader.guard("auth-secret-type", one_of(&["auth-file"]));
    let realm = reader.get("auth-realm", line).unwrap_or_default().into();
    let secret =
        reader.guard("auth-secret", |text| match text.split_once('/').unwrap_or((namespace, text)) {
            (other, _) if other != namespace => {
                bad("is in another namespace", "copy the Secret to the Ingress's")
            }
            (_, name) if is_name(name) => Ok(ObjectName { namespace: namespace.into(), name: name.into() }),
            _ => bad("is not a Secret's name", "use lower-case letters, digits and inner dashes"),
        })?;
    Some(Box::new(BasicAuth { secret, realm, users: Users::default() }))
}

fn external(reader: &mut Reader<'_>) -> Option<Box<ExternalAuth>> {
    const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    let url = reader.guard("auth-url", service_url)?;
    // The service's cookies reach the client with every answer.
    reader.get("auth-always-set-cookie", flag);
    let signin = reader.guard("auth-signin", url_or_path);
    let parameter = reader.guard("auth-signin-redirect-param", token).unwrap_or("rd".into());
    Some(Box::new(ExternalAuth {
        url,
        method: reader.guard("auth-method", one_of(METHODS)).unwrap_or("GET").into(),
        return_parameter: Some(parameter).filter(|name| !signin.as_ref().is_some_and(|url| sets(url, name))),
        signin,
        response_headers: reader.guard("auth-response-headers", passed_headers).unwrap_or_default(),
    }))
}

fn sets(url: &Url, parameter: &str) -> bool {
    let has = |text: &str| ['?', '&'].iter().any(|before| text.contains(&format!("{before}{parameter}=")));
    url.target.0.iter().any(|piece| matches!(piece, Piece::Text(text) if has(text)))
}

fn passed_headers(text: &str) -> Parsed<Vec<Name>> {
    const FRAMING: [&str; 7] =
        ["connection", "content-length", "host", "keep-alive", "te", "transfer-encoding", "upgrade"];
    let mut names = tokens(&text.to_ascii_lowercase())?;
    names.sort();
    names.dedup();
    match names.iter().find(|name| FRAMING.contains(&name.as_str())) {
        Some(name) => bad(format!("has {name}, which only the proxy may set"), "remove it"),
        None => Ok(names),
    }
}

pub fn limits(reader: &mut Reader<'_>) -> Option<Box<RateLimits>> {
    let [per_second, per_minute, connections] = ["limit-rps", "limit-rpm", "limit-connections"]
        .map(|name| reader.get(name, number(0..=HIGHEST_LIMIT)).unwrap_or_default());
    if [per_second, per_minute, connections] == [0; 3] {
        return None;
    }
    let burst_multiplier = reader.get("limit-burst-multiplier", number(1..=1000)).unwrap_or(5);
    let lists =
        ["limit-allowlist", "limit-whitelist"].map(|name| reader.get(name, ranges).unwrap_or_default());
    Some(Box::new(RateLimits {
        per_second,
        per_minute,
        burst_multiplier,
        connections,
        exempt: lists.concat().into(),
    }))
}
