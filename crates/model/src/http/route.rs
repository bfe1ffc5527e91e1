//! One route: which requests it takes, and what becomes of them.

use std::fmt;
use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::BackendKey;
use super::options::Options;
use crate::{Name, ObjectRef};

pub const LONGEST_PATTERN: usize = 1024;
const LARGEST_PROGRAM: usize = 64 * 1024;
/// Matching keeps memory by the size of the program times the number of groups.
const MOST_GROUPS: usize = 16;

/// What matching needs to know of a request.
pub trait Request {
    /// As [`super::host_name`] gives it.
    fn host(&self) -> &str;
    /// As [`super::normalise`] gives it.
    fn path(&self) -> &str;
    fn method(&self) -> &str;
    /// Without the `?`.
    fn query(&self) -> &str;
    /// The first value. `name` is in lower case.
    fn header(&self, name: &str) -> Option<&[u8]>;
}

/// In the order in which a request reads them, so that it needs few lines of the cache.
#[derive(Debug, Clone, PartialEq, Eq)]
#[repr(C)]
pub struct Route {
    /// An Ingress's annotations. A Gateway's routes have [`Options::plain`].
    pub options: Arc<Options>,
    pub action: Action,
    pub request_headers: HeaderEdits,
    /// The Ingress, HTTPRoute or GRPCRoute.
    pub origin: ObjectRef,
    pub matching: Match,
}

/// All parts must hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Match {
    pub path: PathMatch,
    pub method: Option<Name>,
    /// Names are in lower case.
    pub headers: Vec<(Name, TextMatch)>,
    pub query: Vec<(Name, TextMatch)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathMatch {
    Exact(String),
    /// Of whole segments. Has no final slash, so it is empty for every path.
    Prefix(String),
    Pattern(Pattern),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextMatch {
    Exact(String),
    Pattern(Pattern),
}

/// A regular expression that takes time in proportion to its input.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Arc<Regex>, Option<Arc<Literal>>);

/// What an Ingress's path would be if its host had no patterns.
#[derive(Debug, PartialEq, Eq)]
pub struct Literal {
    pub path: PathMatch,
    pub guarded: bool,
    /// The length of the plain text at its start, if its own Ingress means it as a pattern.
    pub lead: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// With odds by weight. Never empty, and no weight is zero.
    Forward(Vec<Share>),
    Redirect(Redirect),
    /// The route is closed or has no backend. The reason is for diagnosis, not for the client.
    Refuse {
        status: u16,
        reason: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub weight: u32,
    /// An invalid backend's share gets 500, and that of one without endpoints 503.
    pub backend: Option<BackendKey>,
    pub protocol: BackendProtocol,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BackendProtocol {
    pub http2: bool,
    pub tls: bool,
}

/// What is absent stays as in the request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redirect {
    pub status: u16,
    pub tls: Option<bool>,
    pub host: Option<Name>,
    pub port: Option<u16>,
}

/// Names are in lower case, and names and values are fit for a header.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeaderEdits {
    pub set: Vec<(Name, String)>,
    pub add: Vec<(Name, String)>,
    pub remove: Vec<Name>,
}

impl Route {
    fn pattern(&self) -> Option<&Pattern> {
        match &self.matching.path {
            PathMatch::Pattern(pattern) => Some(pattern),
            _ => None,
        }
    }

    fn literal(&self) -> Option<&Literal> {
        self.pattern()?.1.as_deref()
    }
}

/// The route that had `path` before the host's paths became patterns, if it keeps it against `found`: it is
/// guarded, or both have become the same pattern. It yields only to a pattern that is written for a deeper path.
pub(super) fn keeper<'a>(
    routes: &'a [Arc<Route>],
    path: &str,
    found: Option<&Arc<Route>>,
) -> Option<&'a Arc<Route>> {
    // An Ingress's host has only patterns, or none.
    routes.first()?.pattern()?;
    let holders = routes.iter().filter_map(|route| {
        let literal = route.literal().filter(|it| it.path.holds_for(path))?;
        match &literal.path {
            PathMatch::Exact(text) => Some(((text.len(), true, literal.guarded), route)),
            PathMatch::Prefix(text) => Some(((text.len(), false, literal.guarded), route)),
            PathMatch::Pattern(_) => None,
        }
    });
    let ((length, exact, guarded), route) = holders.max_by_key(|(rank, _)| *rank)?;
    let is_twin =
        found.and_then(|it| it.pattern()).map(|it| it.0.as_str()) == route.pattern().map(|it| it.0.as_str());
    let is_deeper = !exact && found.and_then(|it| it.literal()?.lead).is_some_and(|lead| lead > length + 1);
    (is_twin || guarded && !is_deeper).then_some(route)
}

impl Match {
    pub fn of_path(path: PathMatch) -> Match {
        Match { path, method: None, headers: Vec::new(), query: Vec::new() }
    }

    pub fn holds_for(&self, request: &impl Request) -> bool {
        let parameter = |name: &str| {
            let mut pairs = form_urlencoded::parse(request.query().as_bytes());
            pairs.find(|(key, _)| key == name).map(|(_, value)| value)
        };
        let header = |name| request.header(name).and_then(|value| str::from_utf8(value).ok());
        self.path.holds_for(request.path())
            && self.method.as_ref().is_none_or(|method| method == request.method())
            && self.headers.iter().all(|(name, test)| header(name).is_some_and(|it| test.holds_for(it)))
            && self.query.iter().all(|(name, test)| parameter(name).is_some_and(|it| test.holds_for(&it)))
    }
}

impl PathMatch {
    pub fn prefix(path: &str) -> PathMatch {
        PathMatch::Prefix(path.trim_end_matches('/').into())
    }

    pub fn holds_for(&self, path: &str) -> bool {
        match self {
            PathMatch::Exact(exact) => path == exact,
            PathMatch::Prefix(prefix) => path
                .strip_prefix(prefix.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            PathMatch::Pattern(pattern) => pattern.regex().is_match(path),
        }
    }
}

impl TextMatch {
    fn holds_for(&self, text: &str) -> bool {
        match self {
            TextMatch::Exact(exact) => text == exact,
            TextMatch::Pattern(pattern) => pattern.regex().is_match(text),
        }
    }
}

impl Pattern {
    pub fn regex(&self) -> &Regex {
        &self.0
    }

    pub fn instead_of(self, literal: Literal) -> Pattern {
        Pattern(self.0, Some(literal.into()))
    }
}

/// Anchors and flags are the caller's to write.
impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Pattern, String> {
        if text.len() > LONGEST_PATTERN {
            return Err(format!("it is longer than {LONGEST_PATTERN} bytes"));
        }
        let regex = RegexBuilder::new(&text).size_limit(LARGEST_PROGRAM).build();
        let regex = regex.map_err(|error| error.to_string())?;
        if regex.captures_len() - 1 > MOST_GROUPS {
            return Err(format!(
                "it has more than {MOST_GROUPS} groups that capture, which (?:...) does not"
            ));
        }
        Ok(Pattern(regex.into(), None))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.to_string()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.0.as_str() == other.0.as_str() && self.1 == other.1
    }
}

impl Eq for Pattern {}
