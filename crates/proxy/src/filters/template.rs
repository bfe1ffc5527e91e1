//! Fills in templates, so that a client's text stays in the place that it was given.

use std::fmt::Write;

use http::StatusCode;
use http::header::HOST;
use podwire_model::http::options::{Piece, Template, Url};
use podwire_model::http::{PathMatch, Request as _};

use super::Visit;

/// A template may repeat a long part of the request many times.
const LONGEST_TARGET: usize = 60 * 1024;

impl Visit<'_> {
    /// The request's new path and query. As in nginx, the client's query follows unless a final `?` says no.
    pub(super) fn rewritten(&self, template: &Template) -> Result<String, StatusCode> {
        let mut target = self.fill(template)?;
        let has_query = template.0.iter().any(|piece| matches!(piece, Piece::Query | Piece::Target));
        if matches!(template.0.last(), Some(Piece::Text(text)) if text.ends_with('?')) {
            target.pop();
        } else if !has_query && !self.request.query().is_empty() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target += self.request.query();
        }
        Ok(target)
    }

    /// Always whole, since a path alone could be read as `//host`.
    pub(super) fn locate(&self, url: &Url) -> Result<String, StatusCode> {
        let scheme = url.tls.map_or(self.client.scheme(), |tls| if tls { "https" } else { "http" });
        let host = match url {
            Url { host: Some(host), .. } => host,
            Url { tls: None, port: None, .. } => self.authority(),
            _ => self.request.host(),
        };
        if host.is_empty() {
            return Err(StatusCode::BAD_REQUEST);
        }
        let port = url.port.map(|port| format!(":{port}")).unwrap_or_default();
        Ok(format!("{scheme}://{host}{port}{}", self.fill(&url.target)?))
    }

    /// The URL that the client asked for.
    pub(super) fn url(&self) -> String {
        format!("{}://{}{}", self.client.scheme(), self.authority(), self.request.target)
    }

    fn authority(&self) -> &str {
        self.request.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
    }

    /// Begins with a slash. Refuses a path that would lead above the template's own text.
    pub(super) fn fill(&self, template: &Template) -> Result<String, StatusCode> {
        let (path, query) = (self.request.path(), self.request.query());
        let target = self.request.target.path_and_query().map_or(path, |it| it.as_str());
        let captures = match &self.route.matching.path {
            PathMatch::Pattern(pattern) if template.0.iter().any(|it| matches!(it, Piece::Capture(_))) => {
                pattern.regex().captures(path)
            }
            _ => None,
        };
        let group = |number: u8| captures.as_ref()?.get(number.into()).map(|it| it.as_str());
        let mut filled = String::new();
        for piece in &template.0 {
            let in_query = filled.contains('?');
            let mut put = |text| escape(&mut filled, text, |byte| in_query && b"&;+".contains(&byte));
            match piece {
                Piece::Capture(number) => put(group(*number).unwrap_or_default()),
                Piece::Scheme => put(self.client.scheme()),
                Piece::Host => put(self.request.host()),
                Piece::Authority => put(self.authority()),
                Piece::Path => put(path),
                Piece::Target => put(target),
                Piece::EscapedTarget => escape_all(&mut filled, target),
                Piece::Query if query.is_empty() && filled.ends_with(['?', '&']) => drop(filled.pop()),
                Piece::Query => filled += query,
                Piece::Text(text) => filled += text,
            }
            if filled.len() > LONGEST_TARGET {
                return Err(StatusCode::URI_TOO_LONG);
            }
        }
        if !filled.starts_with('/') {
            filled.insert(0, '/');
        }
        let mut segments = filled.split('?').next().unwrap_or_default().split('/');
        let is_parent = |segment: &str| segment.to_ascii_lowercase().replace("%2e", ".") == "..";
        if segments.any(is_parent) { Err(StatusCode::BAD_REQUEST) } else { Ok(filled) }
    }
}

/// As the value of a parameter.
pub(super) fn escape_all(out: &mut String, text: &str) {
    escape(out, text, |byte| !byte.is_ascii_alphanumeric() && !b"-._~".contains(&byte));
}

fn escape(out: &mut String, text: &str, needs_escape: impl Fn(u8) -> bool) {
    for byte in text.bytes() {
        if needs_escape(byte) || !byte.is_ascii() {
            let _ = write!(out, "%{byte:02X}");
        } else {
            out.push(byte.into());
        }
    }
}
