//! The kinds of value that annotations have.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;
use podwire_model::Name;
use podwire_model::http::options::{Piece, Template, Url};

use crate::wire::check::{Quoted, is_name, parse_address, parse_range, special};

/// Of whatever is copied into each request or response.
const LONGEST_TEXT: usize = 4096;

pub type Parsed<T> = Result<T, Bad>;

pub struct Bad {
    /// Follows the value.
    pub cause: String,
    pub fix: &'static str,
}

impl<T: Into<String>> From<(T, &'static str)> for Bad {
    fn from((cause, fix): (T, &'static str)) -> Bad {
        Bad { cause: cause.into(), fix }
    }
}

pub fn bad<T>(cause: impl Into<String>, fix: &'static str) -> Parsed<T> {
    Err((cause, fix).into())
}

/// The spellings of Go's `ParseBool`.
pub fn flag(text: &str) -> Parsed<bool> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => bad("is neither true nor false", "write \"true\" or \"false\""),
    }
}

pub fn number(range: RangeInclusive<u32>) -> impl Fn(&str) -> Parsed<u32> {
    move |text| match text.parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => bad(format!("is not a number from {} to {}", range.start(), range.end()), "write digits only"),
    }
}

/// In any letter case.
pub fn one_of(choices: &'static [&'static str]) -> impl Fn(&str) -> Parsed<&'static str> {
    move |text| match choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)) {
        Some(choice) => Ok(*choice),
        None => {
            bad(format!("is not among what podwire supports: {}", choices.join(", ")), "use one of those")
        }
    }
}

pub fn size(text: &str) -> Parsed<u64> {
    let unit = |letters: [char; 2], shift: u32| Some((text.strip_suffix(letters)?, shift));
    let (digits, shift) =
        unit(['k', 'K'], 10).or(unit(['m', 'M'], 20)).or(unit(['g', 'G'], 30)).unwrap_or((text, 0));
    let bytes = digits.parse().ok().and_then(|number: u64| number.checked_mul(1 << shift));
    bytes.ok_or(("is not a size", "write one such as 512k, 8m or 1g, or 0 for no limit").into())
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn ranges(text: &str) -> Parsed<Arc<[IpNet]>> {
    const FIX: &str = "write addresses or ranges with commas between, such as 192.0.2.0/24, 2001:db8::7";
    let range = |item| match parse_range(item).or_else(|| parse_address(item).map(IpNet::from)) {
        Some(range) => Ok(range),
        None => bad(format!("has {}, which is not an address range", Quoted(item)), FIX),
    };
    let ranges = list(text).map(range).collect::<Parsed<Vec<_>>>()?;
    if ranges.is_empty() { bad("has no address range", FIX) } else { Ok(ranges.into()) }
}

/// The name of a header, a cookie or a method.
pub fn token(text: &str) -> Parsed<Name> {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.*".contains(&byte);
    if (1..=256).contains(&text.len()) && text.bytes().all(fits) {
        Ok(text.into())
    } else {
        bad("is not a name", "use letters, digits, dashes, dots and underscores")
    }
}

pub fn tokens(text: &str) -> Parsed<Vec<Name>> {
    let tokens = list(short(text)?).map(token).collect::<Parsed<_>>();
    tokens.or(bad("is not a list of names", "write names with commas between"))
}

fn short(text: &str) -> Parsed<&str> {
    if text.len() > LONGEST_TEXT { bad("is longer than 4 KiB", "shorten it") } else { Ok(text) }
}

/// Fit for a header's value.
pub fn line(text: &str) -> Parsed<&str> {
    if text.contains(char::is_control) { bad("has a control character", "remove it") } else { short(text) }
}

pub fn plain_path(text: &str) -> Parsed<Name> {
    match template(text)?.as_text() {
        Some(path) if path.starts_with('/') && !path.starts_with("//") && !path.contains(';') => {
            Ok(path.into())
        }
        _ => bad("is not a plain path", "write one such as /app, with no variable"),
    }
}

/// A path and a query, with nginx's variables.
pub fn template(text: &str) -> Parsed<Template> {
    let (mut pieces, mut rest) = (Vec::new(), short(text)?);
    while !rest.is_empty() {
        let (plain, variable) = rest.split_at(rest.find('$').unwrap_or(rest.len()));
        let piece;
        (piece, rest) = match plain {
            "" => self::variable(&variable[1..])?,
            _ => (Piece::Text(url_text(plain)?), variable),
        };
        pieces.push(piece);
    }
    Ok(Template(pieces))
}

fn url_text(text: &str) -> Parsed<Name> {
    let fits = |c: char| c.is_ascii_graphic() && !"\"<>\\^`{|}".contains(c);
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match text.chars().find(|&c| !fits(c)) {
        Some(c) => bad(format!("has {c:?}, which a URL may not"), "remove it, or escape it with %"),
        None if !text.split('%').skip(1).all(is_escape) => bad("has a stray %", "write it as %25"),
        None => Ok(text.into()),
    }
}

/// `text` follows a `$`. Gives what is left of it too.
fn variable(text: &str) -> Parsed<(Piece, &str)> {
    let (name, rest) = match text.strip_prefix('{').and_then(|it| it.split_once('}')) {
        Some(braced) => braced,
        None if text.starts_with(|c: char| c.is_ascii_digit()) => text.split_at(1),
        None => {
            text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
        }
    };
    let piece = match (name, name.as_bytes()) {
        (_, [digit @ b'1'..=b'9']) => Piece::Capture(digit - b'0'),
        ("scheme" | "pass_access_scheme", _) => Piece::Scheme,
        ("host", _) => Piece::Host,
        ("http_host" | "best_http_host", _) => Piece::Authority,
        ("uri", _) => Piece::Path,
        ("args" | "query_string", _) => Piece::Query,
        ("request_uri", _) => Piece::Target,
        ("escaped_request_uri", _) => Piece::EscapedTarget,
        _ => {
            let fix =
                "use $1 to $9, $scheme, $host, $http_host, $uri, $args, $request_uri or $escaped_request_uri";
            return bad(format!("has the variable {}, which podwire does not know", Quoted(name)), fix);
        }
    };
    Ok((piece, rest))
}

/// No variable can change the host, which is either written out or the request's own.
pub fn url(text: &str) -> Parsed<Url> {
    const FIX: &str = "write one such as https://example.com/path or https://$host/path";
    let (tls, rest) = match text.split_once("://") {
        Some(("http", rest)) => (Some(false), rest),
        Some(("https", rest)) => (Some(true), rest),
        Some(("$scheme" | "$pass_access_scheme", rest)) => (None, rest),
        _ => return bad("is not an HTTP URL", FIX),
    };
    let (host, rest) = match rest.strip_prefix('$').map(variable).transpose()? {
        Some((Piece::Host | Piece::Authority, rest)) => (None, rest),
        _ => {
            let end = if rest.starts_with('[') {
                rest.find(']').map(|at| at + 1)
            } else {
                rest.find([':', '/', '?', '$'])
            };
            let (host, rest) = rest.split_at(end.unwrap_or(rest.len()));
            (Some(self::host(host).or(bad("has no valid host", FIX))?), rest)
        }
    };
    let (port, rest) = rest.split_at(rest.find(['/', '?', '$']).unwrap_or(rest.len()));
    let port = match port.strip_prefix(':').map(str::parse) {
        None if port.is_empty() => None,
        Some(Ok(port @ 1..)) => Some(port),
        _ => return bad("has no valid host and port", FIX),
    };
    Ok(Url { tls, host, port, target: template(rest)? })
}

pub fn url_or_path(text: &str) -> Parsed<Url> {
    if text.starts_with('/') { Ok(Url { target: template(text)?, ..Url::default() }) } else { url(text) }
}

/// In lower case.
pub fn host(text: &str) -> Parsed<Name> {
    let host = text.to_ascii_lowercase();
    let valid = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => is_name(host.strip_suffix('.').unwrap_or(&host)),
    };
    if valid { Ok(host.into()) } else { bad("is not a host name", "write one such as app.example.com") }
}

/// One that the proxy itself calls.
pub fn service_url(text: &str) -> Parsed<Url> {
    let url = url(text)?;
    let address = url.host.as_ref().and_then(|host| parse_address(host.trim_matches(['[', ']'])));
    match address.and_then(special) {
        Some(what) => bad(format!("names {what}"), "name a Service, or a host that others can reach"),
        None if text.contains('#') => bad("has a fragment", "remove it"),
        None => Ok(url),
    }
}
