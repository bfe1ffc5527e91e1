//! Gathers all that is wrong with what is served: the compiler's problems, and those of certificates, which
//! take too long to read for a change to wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podwire_model::http::{BadCertificate, Certificate, HostPattern, HttpTables};
use podwire_model::{Kind, ObjectName, ObjectRef, Problem, facts};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use super::health::Health;
use super::report;
use super::view::View;

/// Certificates expire without any change.
const AT_LEAST_EVERY: Duration = Duration::from_secs(60);
/// A review looks at everything, so it is followed by a rest of so many times its length.
const RESTS: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(2);

type Verdict = Result<facts::Certificate, BadCertificate>;
type Verdicts = BTreeMap<ObjectName, (Arc<Certificate>, Verdict)>;

/// Never returns.
pub async fn keep_reviewing(view: &View, health: &Health) {
    let (mut turns, mut verdicts) = (view.turns(), Verdicts::new());
    turns.changed().await;
    loop {
        let (began, revision, tables) = (Instant::now(), view.revision.get(), view.tables());
        verdicts = judge(&tables, verdicts, health).await;
        let mut problems = certificate_problems(view, &verdicts, Timestamp::now());
        problems.extend(tables.problems.values().flatten().cloned());
        health.problems.set(problems.len() as i64);
        if let Some(revision) = revision {
            health.set_report(report::for_lab(revision, &tables, &problems));
        }
        if *view.problems.borrow() != problems {
            view.problems.send_replace(problems);
        }
        drop(tables);
        // A lab waits for its report.
        if revision.is_none() {
            sleep((began.elapsed() * RESTS).min(LONGEST_REST)).await;
        }
        let _ = timeout(AT_LEAST_EVERY, turns.changed()).await;
    }
}

/// Reads only the certificates that are new.
async fn judge(tables: &HttpTables, mut earlier: Verdicts, health: &Health) -> Verdicts {
    let named = tables.certificates.values().flat_map(|hosts| hosts.iter().map(|(_, it)| it));
    let mut verdicts = Verdicts::new();
    for certificate in named.chain(&tables.default_certificate) {
        let secret = &certificate.secret;
        let verdict = match earlier.remove(secret) {
            _ if verdicts.contains_key(secret) => continue,
            Some((known, verdict)) if Arc::ptr_eq(&known, certificate) => verdict,
            _ => {
                // An RSA key takes a millisecond, and changes must not wait for thousands.
                yield_now().await;
                let verdict = certificate.facts(Timestamp::now().as_second());
                health.set_expiry(secret, verdict.as_ref().ok().map(|facts| facts.not_after));
                verdict
            }
        };
        verdicts.insert(secret.clone(), (certificate.clone(), verdict));
    }
    earlier.keys().for_each(|secret| health.set_expiry(secret, None));
    verdicts
}

/// On each Ingress that names the Secret, where its owner looks, or else on the Secret.
fn certificate_problems(view: &View, verdicts: &Verdicts, now: Timestamp) -> BTreeSet<Problem> {
    let (mut problems, mut named) = (BTreeSet::new(), BTreeSet::new());
    let compiler = view.compiler();
    for ingress in compiler.ingresses() {
        for tls in &ingress.tls {
            let found = tls.secret.as_ref().and_then(|secret| verdicts.get_key_value(secret));
            let Some((secret, (_, verdict))) = found else { continue };
            let object = || ObjectRef { kind: Kind::Ingress, name: ingress.name.clone() };
            problems.extend(fault(object, secret, verdict, &tls.hosts, now));
            named.insert(secret);
        }
    }
    for (secret, (_, verdict)) in verdicts.iter().filter(|(secret, _)| !named.contains(secret)) {
        let object = || ObjectRef { kind: Kind::Secret, name: secret.clone() };
        problems.extend(fault(object, secret, verdict, &[], now));
    }
    problems
}

fn fault(
    object: impl FnOnce() -> ObjectRef,
    secret: &ObjectName,
    verdict: &Verdict,
    hosts: &[HostPattern],
    now: Timestamp,
) -> Option<Problem> {
    let (reason, cause, fix) = match verdict {
        Err(cause) => (
            "InvalidCertificate",
            format!("cannot be used: {cause}"),
            "store a certificate and its key with `kubectl create secret tls`",
        ),
        Ok(facts) if facts.not_after < now.as_second() => {
            let end = Timestamp::from_second(facts.not_after).unwrap_or(Timestamp::MIN);
            ("CertificateExpired", format!("expired at {end}"), "renew it")
        }
        Ok(facts) => {
            let mut names = hosts.iter().filter(|host| **host != HostPattern::Any).map(ToString::to_string);
            let host = names.find(|host| !facts.covers(host))?;
            let fix = "issue it for that name too, or take the host out of spec.tls";
            ("CertificateMismatch", format!("is not valid for {host}"), fix)
        }
    };
    let cause = format!("the certificate in Secret {secret} {cause}");
    Some(Problem { object: object(), reason: reason.into(), cause, fix: fix.into() })
}
