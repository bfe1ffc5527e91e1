//! An Ingress's annotations as they were read, and how they become the options of its routes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Canary, CanaryRule, Options, Users};
use crate::http::{Action, BackendProtocol, HostPattern, Route};
use crate::{Name, ObjectName, ObjectRef, Problem};

/// Certificate authorities come here with neither TLS nor a password.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge";
const MOST_PROBLEMS: usize = 8;

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Annotations {
    /// Without what depends on the route. See [`Annotations::options_at`].
    pub options: Options,
    pub protocol: BackendProtocol,
    /// Every path of this Ingress's hosts is a pattern.
    pub use_regex: bool,
    pub tls_redirect: TlsRedirect,
    /// The Ingress has no routes of its own, and takes a part of another's requests.
    pub canary: Option<CanaryRule>,
    /// One for each annotation, by name.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TlsRedirect {
    Never,
    #[default]
    IfHostHasTls,
    Always,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// With its prefix.
    pub annotation: Name,
    pub verdict: Verdict,
    /// Empty if the annotation simply works.
    pub cause: String,
    pub fix: String,
}

/// The worst is last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Works,
    /// It has no effect, and nothing is lost by that.
    Needless,
    Ignored,
    Closes,
}

/// Where a route is.
#[derive(Debug, Clone, Copy)]
pub struct Place<'a> {
    pub host: &'a HostPattern,
    /// As the Ingress has it. `/` for a default backend.
    pub path: &'a str,
    pub host_has_tls: bool,
}

/// Why a route is closed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Objection {
    pub reason: &'static str,
    pub cause: String,
    pub fix: String,
}

impl Annotations {
    /// The reasons of the problems that [`Annotations::problems`] gives.
    pub const CLOSED: &str = "ClosedByAnnotation";
    pub const IGNORED: &str = "IgnoredAnnotation";

    /// The Secret that holds the users.
    pub fn secret(&self) -> Option<&ObjectName> {
        self.options.basic_auth.as_ref().map(|auth| &auth.secret)
    }

    /// The worst first. The first is also what [`Annotations::options_at`] objects.
    pub fn problems(&self, ingress: &ObjectRef) -> impl Iterator<Item = Problem> {
        let objections = self.objections(Verdict::Closes).chain(self.objections(Verdict::Ignored));
        objections.take(MOST_PROBLEMS).map(|objection| objection.problem(ingress))
    }

    fn objections(&self, verdict: Verdict) -> impl Iterator<Item = Objection> {
        self.findings.iter().filter(move |it| it.verdict == verdict).map(move |it| {
            let (reason, effect) = match verdict {
                Verdict::Closes => (Annotations::CLOSED, "closes the routes"),
                _ => (Annotations::IGNORED, "is ignored"),
            };
            Objection {
                reason,
                cause: format!("{} {effect}: {}", it.annotation, it.cause),
                fix: it.fix.clone(),
            }
        })
    }

    /// `users` are those of [`Annotations::secret`], if it exists and has the key `auth`.
    pub fn options_at(&self, place: Place<'_>, users: Option<&Users>) -> Result<Options, Objection> {
        if let Some(objection) = self.objections(Verdict::Closes).next() {
            return Err(objection);
        }
        let mut options = self.options.clone();
        options.redirect_to_tls = match self.tls_redirect {
            TlsRedirect::Never => false,
            TlsRedirect::IfHostHasTls => place.host_has_tls,
            TlsRedirect::Always => true,
        };
        if place.path.strip_prefix(ACME_CHALLENGES).is_some_and(|it| it.is_empty() || it.starts_with('/')) {
            (options.redirect_to_tls, options.basic_auth, options.external_auth) = (false, None, None);
        }
        // As in ingress-nginx. Many manifests have the target `/` for the path `/`, and mean nothing by it.
        options.rewrite.take_if(|target| target.as_text() == Some(place.path));

        if options.external_auth.as_ref().is_some_and(|it| it.url.host.is_none())
            && *place.host == HostPattern::Any
        {
            return Err(Objection {
                reason: "UnsafeAuthUrl",
                cause:
                    "auth-url names $host on a route for every host, so a client could choose who is asked"
                        .into(),
                fix: "write the service's name in auth-url, or give the route a host".into(),
            });
        }
        if let Some(auth) = &mut options.basic_auth {
            let secret = &auth.secret;
            let users = users.ok_or_else(|| Objection {
                reason: "MissingAuthSecret",
                cause: format!("the Secret {secret} of auth-secret is absent or has no key \"auth\""),
                fix: "create it with `kubectl create secret generic NAME --from-file=auth`".into(),
            })?;
            if users.is_empty() {
                return Err(Objection {
                    reason: "InvalidAuthSecret",
                    cause: format!("the Secret {secret} of auth-secret has no line that podwire can use"),
                    fix: Users::ADVICE.into(),
                });
            }
            auth.users = users.clone();
        }
        Ok(options)
    }

    /// `main`, with this canary's `action` beside its own. The options of `main` hold for both.
    pub fn beside(&self, main: &Route, origin: ObjectRef, action: Action) -> Result<Route, Objection> {
        if let Some(objection) = self.objections(Verdict::Closes).next() {
            return Err(objection);
        }
        if !self.options.guards_no_more_than(&main.options) {
            return Err(Objection {
                reason: "GuardedCanary",
                cause: format!("it guards access otherwise than {}, so it gets no requests", main.origin),
                fix: "give both the same source ranges and auth annotations, or the canary none".into(),
            });
        }
        let route = Arc::new(Route { origin, action, ..main.clone() });
        let canary = Some(Box::new(Canary { rule: self.canary.clone().unwrap_or_default(), route }));
        Ok(Route { options: Arc::new(Options { canary, ..Options::clone(&main.options) }), ..main.clone() })
    }
}

impl Options {
    fn guards_no_more_than(&self, other: &Options) -> bool {
        fn within<T: PartialEq>(own: Option<T>, other: Option<T>) -> bool {
            own.is_none() || own == other
        }
        let secret = |options: &Options| options.basic_auth.as_ref().map(|auth| auth.secret.clone());
        within(self.allowed.as_ref(), other.allowed.as_ref())
            && self.denied.iter().all(|range| other.denied.contains(range))
            && within(secret(self), secret(other))
            && within(self.external_auth.as_ref(), other.external_auth.as_ref())
    }
}

impl Objection {
    pub fn problem(&self, ingress: &ObjectRef) -> Problem {
        let Objection { reason, cause, fix } = self.clone();
        Problem { object: ingress.clone(), reason: reason.into(), cause, fix }
    }

    /// With the status that ingress-nginx has for a location that it cannot set up.
    pub fn action(&self) -> Action {
        Action::Refuse { status: 503, reason: self.cause.clone() }
    }
}
