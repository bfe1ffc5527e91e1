//! The routes that one Ingress asks for, before it is known what the others ask.

use std::cmp::Reverse;
use std::sync::{Arc, LazyLock};

use podwire_model::Problem;
use podwire_model::http::ingress::{Ingress, Path, PathKind};
use podwire_model::http::options::{Options, Place, Users, Verdict};
use podwire_model::http::{
    Action, BackendKey, HeaderEdits, HostPattern, Literal, Match, PathMatch, Pattern, Route, Share, normalise,
};

use super::host::{Mode, Slot};
use super::problems::{problem, quoted};

const SPECIAL: &str = r"\.+*?()|[]{}^$";

/// Those of an Ingress without annotations. One copy for all stays in the proxy's cache.
static USUAL: LazyLock<[Arc<Options>; 2]> = LazyLock::new(|| {
    [false, true].map(|redirect_to_tls| Arc::new(Options { redirect_to_tls, ..Options::default() }))
});

pub(super) struct Claims<'a> {
    ingress: &'a Ingress,
    users: Option<&'a Users>,
    /// Most routes of an Ingress have the same.
    last_options: Arc<Options>,
    pub problems: Vec<Problem>,
}

impl<'a> Claims<'a> {
    pub fn new(ingress: &'a Ingress, users: Option<&'a Users>) -> Claims<'a> {
        Claims { ingress, users, last_options: USUAL[0].clone(), problems: Vec::new() }
    }

    pub fn default_backend(&mut self, host: &HostPattern, mode: Mode, backend: &BackendKey) -> Route {
        self.route(Place { host, path: "/", host_has_tls: mode.tls }, PathMatch::prefix("/"), Some(backend))
    }

    pub fn path(&mut self, host: &HostPattern, mode: Mode, path: &Path) -> Option<(Slot, Route)> {
        let place = Place { host, path: &path.text, host_has_tls: mode.tls };
        if !mode.patterns {
            let text = self.literal(path)?;
            let (rank, text, matching) = match path.kind {
                PathKind::Exact => (0, &*text, PathMatch::Exact(text.clone())),
                _ => (1, text.trim_end_matches('/'), PathMatch::prefix(&text)),
            };
            return Some((slot(text, rank), self.route(place, matching, path.backend.as_ref())));
        }
        let pattern = match pattern(&percent_encoded(&path.text)) {
            Ok(pattern) => pattern,
            Err(fault) if self.ingress.annotations.use_regex => return self.broken(place, &fault),
            // Another Ingress has turned patterns on, which must not cost this one its path.
            Err(_) => match pattern(&escaped(&self.literal(path)?)) {
                Ok(pattern) => pattern,
                Err(fault) => return self.broken(place, &fault),
            },
        };
        let is_exact = matches!(path.kind, PathKind::Exact);
        let pattern = match normalise(&percent_encoded(&path.text)) {
            Ok(text) => pattern.instead_of(Literal {
                path: if is_exact { PathMatch::Exact(text.into()) } else { PathMatch::prefix(&text) },
                guarded: self.is_guarded(),
                lead: self.lead(path),
            }),
            // No request has this text, so only its lead counts.
            Err(_) => pattern.instead_of(Literal {
                path: PathMatch::Exact(String::new()),
                guarded: false,
                lead: self.lead(path),
            }),
        };
        // `Exact` keeps a slot of its own, so that neither kind displaces the other.
        let slot = slot(&path.text, 1 + u8::from(is_exact));
        Some((slot, self.route(place, PathMatch::Pattern(pattern), path.backend.as_ref())))
    }

    /// All of a guarded pattern counts, or a wider path with a weaker guard would take its requests.
    fn lead(&self, path: &Path) -> Option<usize> {
        let lead = if self.is_guarded() { &path.text } else { literal_lead(&path.text) };
        let is_meant = self.is_guarded() || lead != path.text;
        (self.ingress.annotations.use_regex && is_meant).then_some(lead.len())
    }

    /// In the form that requests have. None if no request can have it.
    fn literal(&mut self, path: &Path) -> Option<String> {
        let text = percent_encoded(&path.text);
        let normal = normalise(&text).map(String::from).ok();
        if normal.is_none() {
            let cause = format!("no request can have the path {}", quoted(&path.text));
            let fix = "take out control characters, backslashes and #, and write a percent sign as %25";
            self.problems.push(problem(self.ingress, "InvalidPath", cause, fix));
        }
        normal
    }

    /// Left out, a guarded path would be served by a wider route. So all that it may have matched is closed.
    fn broken(&mut self, place: Place<'_>, fault: &str) -> Option<(Slot, Route)> {
        let lead = literal_lead(place.path);
        let is_guarded = self.is_guarded();
        let effect = if is_guarded { format!("{} is closed", quoted(lead)) } else { "it is left out".into() };
        let cause = format!("the path {} is not a usable pattern, so {effect}: {fault}", quoted(place.path));
        let fix = "correct it; look-around and back-references are not supported";
        self.problems.push(problem(self.ingress, "InvalidPattern", cause.clone(), fix));
        let matching = pattern(&escaped(&percent_encoded(lead))).ok().filter(|_| is_guarded)?;
        let path = PathMatch::Exact(String::new());
        let matching = matching.instead_of(Literal { path, guarded: true, lead: Some(place.path.len()) });
        let action = Action::Refuse { status: 503, reason: cause };
        Some((slot(lead, 0), Route { action, ..self.route(place, PathMatch::Pattern(matching), None) }))
    }

    fn is_guarded(&self) -> bool {
        let annotations = &self.ingress.annotations;
        let Options { allowed, denied, basic_auth, external_auth, .. } = &annotations.options;
        allowed.is_some()
            || !denied.is_empty()
            || basic_auth.is_some()
            || external_auth.is_some()
            || annotations.findings.iter().any(|it| it.verdict == Verdict::Closes)
    }

    fn route(&mut self, place: Place<'_>, path: PathMatch, backend: Option<&BackendKey>) -> Route {
        let (annotations, origin) = (&self.ingress.annotations, self.ingress.reference());
        let mut action = match backend.cloned() {
            None => Action::Refuse { status: 503, reason: "its backend is not a port of a Service".into() },
            backend => Action::Forward(vec![Share { weight: 1, backend, protocol: annotations.protocol }]),
        };
        let options = annotations.options_at(place, self.users).unwrap_or_else(|objection| {
            self.problems.push(objection.problem(&origin));
            action = objection.action();
            Options::default()
        });
        if *self.last_options != options {
            self.last_options =
                USUAL.iter().find(|usual| ***usual == options).cloned().unwrap_or_else(|| options.into());
        }
        let (matching, options) = (Match::of_path(path), self.last_options.clone());
        Route { origin, matching, action, options, request_headers: HeaderEdits::default() }
    }
}

fn slot(text: &str, rank: u8) -> Slot {
    Slot::Path { length: Reverse(text.len()), rank, text: Reverse(text.into()) }
}

/// As ingress-nginx writes it.
fn pattern(text: &str) -> Result<Pattern, String> {
    Pattern::try_from(format!("(?i)^{text}"))
}

/// What a request can have only as an escape.
fn percent_encoded(text: &str) -> String {
    let mut encoded = String::with_capacity(text.len());
    for byte in text.bytes() {
        match byte {
            b' ' | 0x80.. => encoded += &format!("%{byte:02X}"),
            _ => encoded.push(byte.into()),
        }
    }
    encoded
}

fn escaped(text: &str) -> String {
    text.chars().flat_map(|it| SPECIAL.contains(it).then_some('\\').into_iter().chain([it])).collect()
}

/// The start of a pattern that stands for itself, as far as that is short enough to be one.
fn literal_lead(pattern: &str) -> &str {
    let pattern = &pattern[..pattern.floor_char_boundary(256)];
    let (lead, rest) = pattern.split_at(pattern.find(|it| SPECIAL.contains(it)).unwrap_or(pattern.len()));
    let is_optional = rest.starts_with(['?', '*', '{']) && lead.len() > 1;
    if is_optional { &lead[..lead.floor_char_boundary(lead.len() - 1)] } else { lead }
}
