//! What can go wrong with the API, in words that name the fix.

use std::io;
use std::time::Duration;

use podwire_model::Printable;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", Printable(.0))]
    Configuration(String),
    #[error("no answer from the API server at {location}: {}; check that address and the way to it", Printable(.cause))]
    Unreachable { location: String, cause: String },
    #[error("the API server's answer broke off: {}", Printable(.0))]
    Interrupted(String),
    #[error("the API server's answer broke off: silent for {0:?}")]
    Silent(Duration),
    #[error("the answer is not an API server's: {}; check the address, and any proxy on the way", Printable(.0))]
    Malformed(String),
    #[error("the API server does not accept these credentials; renew the token or the kubeconfig")]
    Unauthorized,
    #[error(
        "not allowed to {} {}; grant the RBAC rule {{apiGroups: [\"{}\"], resources: [{}], verbs: [{}]}}",
        .0.verb, .0.resource, .0.group, .0.resource, .0.verb
    )]
    Forbidden(Rule),
    #[error("cannot {} {}: the API server answers {code}: {}", .rule.verb, .rule.resource, Printable(.message))]
    Refused { rule: Rule, code: u16, message: String },
    #[error(
        "the cluster defines {} but does not serve {}, so changes to them are not seen; \
         install a definition with that version, or upgrade podwire",
        .0.resource, .0.api_version()
    )]
    NotServed(Rule),
    #[error("too many Events are waiting to be written; this one is dropped")]
    TooManyEvents,
    #[error("{}", Printable(.0))]
    Exec(String),
}

/// What a request does, as RBAC names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rule {
    pub verb: &'static str,
    pub group: &'static str,
    pub resource: &'static str,
}

const MAX_MESSAGE_CHARS: usize = 300;

impl Error {
    pub(super) fn from_status(rule: Rule, code: u16, message: &str) -> Error {
        match code {
            401 => Error::Unauthorized,
            // Admission and namespaces that are being deleted answer 403 too, and no rule helps there.
            403 if message.is_empty() || message.contains(" cannot ") => Error::Forbidden(rule),
            _ => Error::Refused {
                rule,
                code,
                message: message.trim().chars().take(MAX_MESSAGE_CHARS).collect(),
            },
        }
    }

    /// The HTTP status of a refusal: 404 for an absent object, 409 for a lost race.
    pub fn code(&self) -> Option<u16> {
        match self {
            Error::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The server cannot go on from the version asked for: it has forgotten it, or has not reached it.
    pub(super) fn is_version_lost(&self) -> bool {
        matches!(self, Error::Refused { code, message, .. }
            if *code == 410 || message.contains("Too large resource version"))
    }
}

/// The innermost error, which says what happened; the layers around it only name libraries.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    match root.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => "the connection was closed".into(),
        _ => root.to_string(),
    }
}
