//! What is wrong with an Ingress, in words that name the fix.

use std::collections::BTreeSet;

use foldhash::HashMap;
use podwire_model::http::ingress::Ingress;
use podwire_model::http::options::Users;
use podwire_model::http::{BackendKey, HostPattern};
use podwire_model::{ObjectName, ObjectRef, Problem};

use super::backends::Unresolved;
use super::host::{Contest, Host, Slot};
use super::ingresses::{Claim, Served, certificates};
use super::shared::{NoCertificate, Shared};

/// Of each sort. An Ingress may have a thousand bad paths; the first few tell the story.
const MOST: usize = 8;
const MOST_QUOTED_BYTES: usize = 100;

pub(super) fn problem(ingress: &Ingress, reason: &str, cause: String, fix: &str) -> Problem {
    Problem { object: ingress.reference(), reason: reason.into(), cause, fix: fix.into() }
}

pub(super) fn quoted(text: &str) -> String {
    let (start, rest) = text.split_at(text.floor_char_boundary(MOST_QUOTED_BYTES));
    format!("\"{start}{}\"", if rest.is_empty() { "" } else { "..." })
}

pub(super) fn repeated(ingress: &Ingress, host: &HostPattern, path: &str) -> Problem {
    let cause = format!("it has the path {} of {host} twice, and only the first is served", quoted(path));
    problem(ingress, "Shadowed", cause, "remove one of them")
}

pub(super) fn of(served: &Served, hosts: &HashMap<HostPattern, Host>, shared: &Shared) -> Vec<Problem> {
    let ingress = &*served.ingress;
    let own = BTreeSet::from_iter(&served.problems).into_iter().cloned();
    let backends = BTreeSet::from_iter(ingress.backends()).into_iter();
    let backends = backends.filter_map(|key| Some(unresolved(ingress, key, shared.resolve(key).err()?)));
    let lost =
        served.claims.iter().filter_map(|it| lost(ingress, it, hosts.get(&it.host)?.contests.get(&it.slot)?));
    let certificates = certificates(ingress).into_iter();
    let certificates =
        certificates.filter_map(|(name, it)| certificate(ingress, name, it?, hosts.get(name)?, shared));
    (ingress.annotations.problems(&ingress.reference()))
        .chain(own.take(MOST))
        .chain(backends.take(MOST))
        .chain(lost.take(MOST))
        .chain(certificates.take(MOST))
        .chain(unusable_logins(ingress, shared))
        .collect()
}

fn unresolved(ingress: &Ingress, BackendKey { service, port }: &BackendKey, lack: Unresolved) -> Problem {
    let (reason, state, fix) = match lack {
        Unresolved::Service => ("MissingService", "does not exist".into(), "create it, or correct the name"),
        Unresolved::Port => (
            "MissingPort",
            format!("has no TCP port {port}"),
            "use a name or port from the Service's spec.ports",
        ),
        Unresolved::ExternalName => (
            "ExternalName",
            "is an ExternalName, which podwire does not follow".into(),
            "use a Service without a selector, and an EndpointSlice with the server's addresses",
        ),
    };
    problem(ingress, reason, format!("Service {service} {state}, so its routes answer 503"), fix)
}

fn lost(ingress: &Ingress, claim: &Claim, contest: &Contest) -> Option<Problem> {
    let what = || match &claim.slot {
        Slot::Path { text, .. } if text.0.is_empty() => format!("the path \"/\" of {}", claim.host),
        Slot::Path { text, .. } => format!("the path {} of {}", quoted(&text.0), claim.host),
        Slot::DefaultBackend => format!("the default backend of {}", claim.host),
    };
    let shadowed = |winner: &ObjectName| {
        let cause = format!("{} is served by Ingress {winner}, which came first", what());
        problem(ingress, "Shadowed", cause, "remove it from one of the two")
    };
    if claim.seniority.stands_in {
        return None;
    }
    let main = contest.routes.values().next();
    if ingress.annotations.canary.is_none() {
        return main.map(|it| &it.origin.name).filter(|winner| **winner != ingress.name).map(shadowed);
    }
    let beside = contest.canary().filter(|(canary, _)| canary.name.namespace == ingress.name.namespace);
    let Some((main, (canary, action))) = main.zip(beside) else {
        let cause = format!("it is a canary for {}, which no Ingress of its namespace serves", what());
        return Some(problem(
            ingress,
            "CanaryAlone",
            cause,
            "give it the host, path and pathType of the main one",
        ));
    };
    if canary.name != ingress.name {
        return Some(shadowed(&canary.name));
    }
    let objection = ingress.annotations.beside(main, ingress.reference(), action.clone()).err()?;
    Some(objection.problem(&ingress.reference()))
}

fn certificate(
    ingress: &Ingress,
    name: &HostPattern,
    secret: &ObjectName,
    host: &Host,
    shared: &Shared,
) -> Option<Problem> {
    let own = match shared.certificate(secret) {
        Ok(own) => own,
        Err(lack) => return Some(lack.problem(&ingress.reference(), secret)),
    };
    // One certificate is often copied into several namespaces.
    let winner = &host.certificate.as_ref().filter(|served| served.chain != own.chain)?.secret;
    let cause =
        format!("{name} has the certificate of Secret {winner}, which another Ingress names, not {secret}");
    Some(problem(ingress, "CertificateShadowed", cause, "name one certificate for the host"))
}

fn unusable_logins(ingress: &Ingress, shared: &Shared) -> Option<Problem> {
    let secret = ingress.annotations.secret()?;
    let count = shared.users(secret).filter(|users| users.unusable > 0 && !users.is_empty())?.unusable;
    let cause =
        format!("podwire cannot use {count} of the lines in Secret {secret}, whose users cannot log in");
    Some(problem(ingress, "InvalidAuthSecret", cause, Users::ADVICE))
}

impl NoCertificate {
    pub(super) fn problem(self, object: &ObjectRef, secret: &ObjectName) -> Problem {
        let (reason, state) = match self {
            NoCertificate::Missing => ("MissingSecret", "does not exist"),
            NoCertificate::Invalid => ("InvalidSecret", "lacks tls.crt or tls.key"),
        };
        Problem {
            object: object.clone(),
            reason: reason.into(),
            cause: format!("Secret {secret} {state}, so clients get another certificate"),
            fix: "create it with `kubectl create secret tls NAME --cert FILE --key FILE`".into(),
        }
    }
}
