//! Secrets that routes name, and the certificates in them.

use jiff::Timestamp;
use podwire_model::facts::Certificate;
use podwire_model::http::{Door, HostPattern};
use podwire_model::{Kind, ObjectName, ObjectRef};
use serde_json::json;

use super::{Web, covers};
use crate::Fix;
use crate::balancer::Trouble;
use crate::doctor::Fault;
use crate::words::some_of;

/// A short-lived certificate is always that near its end, so for it, a quarter of its life counts.
const SOON_SECONDS: i64 = 14 * 24 * 3600;

/// What a client gets in its handshake.
pub enum Served {
    Valid(String),
    /// With the reason.
    Unknown(String, String),
    Faulty(Trouble),
}

/// A Secret that is to give these hosts their certificate.
pub struct Claim<'a> {
    pub owner: ObjectRef,
    pub secret: &'a ObjectName,
    pub hosts: Vec<HostPattern>,
}

impl<'a> Web<'a> {
    /// Of what podwire serves.
    pub fn claims(&self) -> impl Iterator<Item = Claim<'a>> + use<'a> {
        let ingresses = self.compiler.ingresses().flat_map(|ingress| {
            ingress.tls.iter().filter_map(|tls| {
                let of_rules = ingress.rules.iter().map(|rule| &rule.host).filter(|_| tls.hosts.is_empty());
                let hosts = tls.hosts.iter().chain(of_rules).cloned().collect();
                Some(Claim { owner: ingress.reference(), secret: tls.secret.as_ref()?, hosts })
            })
        });
        let gateways = self.compiler.gateways().gateways().flat_map(|gateway| {
            let owner = || ObjectRef { kind: Kind::Gateway, name: gateway.name.clone() };
            gateway.listeners.iter().flat_map(move |listener| {
                // Only the first is served.
                let hosts = |at| Vec::from_iter((at == 0).then(|| listener.host.clone()));
                listener.certificates.iter().enumerate().map(move |(at, secret)| Claim {
                    owner: owner(),
                    secret,
                    hosts: hosts(at),
                })
            })
        });
        ingresses.chain(gateways)
    }

    /// Why a Secret was not read.
    pub fn unread(&self, secret: &ObjectName) -> Option<&'a str> {
        self.cluster.http.secret(secret)?.unknown.as_deref()
    }

    /// `owner` has the route that the request takes.
    pub fn certificate_for(&self, door: &Door, host: &str, owner: Option<&ObjectRef>) -> Served {
        let named = self.tables.certificates.get(door).and_then(|hosts| hosts.matching(host).next());
        let is_here = |claim: &Claim| match door {
            Door::Ingress => claim.owner.kind == Kind::Ingress,
            Door::Gateway(name, _) => claim.owner.kind == Kind::Gateway && claim.owner.name == *name,
        };
        let mut claims = self
            .claims()
            .filter(|it| named.is_none() && is_here(it) && it.hosts.iter().any(|it| covers(it, host)));
        if let Some(trouble) = claims.find_map(|claim| self.unusable(claim.secret)) {
            return Served::Faulty(Trouble { certain: true, ..trouble });
        }
        let Some(secret) = self.tables.certificate(door, host).map(|it| &it.secret) else {
            return Served::Faulty(self.uncertified(door, host, owner));
        };
        if let Some(why) = self.unread(secret) {
            return Served::Unknown(format!("Secret {secret} is for {host}, and was not read"), why.into());
        }
        let Some(certificate) = self.certificate(secret) else {
            return Served::Faulty(
                self.unusable(secret).unwrap_or_else(|| self.uncertified(door, host, owner)),
            );
        };
        if named.is_none() && !certificate.covers(host) {
            return Served::Faulty(self.uncertified(door, host, owner));
        }
        let troubles = [mismatch(secret, certificate, &[host.into()]), out_of_date(secret, certificate)];
        match troubles.into_iter().flatten().next() {
            Some(trouble) => Served::Faulty(trouble),
            None => Served::Valid(format!(
                "Secret {secret} is valid for {host} until {}; who signed it is not checked",
                date(certificate.not_after)
            )),
        }
    }

    /// All that is wrong with a Secret that should have a certificate for these hosts.
    pub fn certificate_troubles(&self, secret: &ObjectName, hosts: &[HostPattern]) -> Vec<Trouble> {
        let Some(certificate) = self.certificate(secret) else {
            return Vec::from_iter(self.unusable(secret));
        };
        // A Gateway's wildcard is for more than any certificate can cover.
        let is_plain =
            |host: &&HostPattern| matches!(host, HostPattern::Exact(_) | HostPattern::OneLabelBelow(_));
        let hosts = Vec::from_iter(hosts.iter().filter(is_plain).map(HostPattern::to_string));
        [out_of_date(secret, certificate), mismatch(secret, certificate, &hosts)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn certificate(&self, secret: &ObjectName) -> Option<&'a Certificate> {
        let secret = self.cluster.http.secret(secret).filter(|_| self.barred(secret).is_none())?;
        secret.certificate.as_ref()?.as_ref().ok()
    }

    /// To the proxy, a Secret that it may not read does not exist.
    fn barred(&self, name: &ObjectName) -> Option<Trouble> {
        self.cluster.settings.as_ref().filter(|it| !it.ingress.may_read(name))?;
        let cause = format!("Secret {name} is outside ingress.secretNamespaces, so the proxy cannot read it");
        let fix = Fix::words(format!("add {} to the chart's ingress.secretNamespaces", name.namespace));
        Some(Trouble { certain: true, ..Trouble::new(Fault::SecretMissing, cause, fix) })
    }

    pub(super) fn unusable(&self, name: &ObjectName) -> Option<Trouble> {
        if let Some(trouble) = self.barred(name) {
            return Some(trouble);
        }
        let Some(secret) = self.cluster.http.secret(name) else {
            let summary = "create it from tls.crt and tls.key, or find out why its issuer has not";
            let cause = format!("Secret {name} does not exist, so its hosts have no certificate");
            let trouble = Trouble::new(Fault::SecretMissing, cause, create(summary, name, "tls", &TLS_FILES));
            return Some(Trouble { certain: self.is_whole(), ..trouble });
        };
        let fault = match &secret.certificate {
            _ if secret.unknown.is_some() => return None,
            Some(certificate) => certificate.as_ref().err()?,
            None => "it lacks tls.crt or tls.key",
        };
        let cause = format!("Secret {name} cannot be served: {fault}");
        Some(Trouble::new(
            Fault::CertificateInvalid,
            cause,
            replace("put in a certificate and its own key", name),
        ))
    }

    /// For the Secret of an Ingress's `auth-secret`.
    pub fn missing_users(&self, name: &ObjectName) -> Option<Trouble> {
        if let Some(trouble) = self.barred(name) {
            return Some(trouble);
        }
        let is_there = self.cluster.http.secret(name).is_some();
        let cause =
            format!("Secret {name} does not exist, so the routes that ask for its passwords are closed");
        let fix =
            create("create it from an htpasswd file named auth", name, "generic", &["--from-file=auth"]);
        (!is_there)
            .then(|| Trouble { certain: self.is_whole(), ..Trouble::new(Fault::SecretMissing, cause, fix) })
    }

    fn uncertified(&self, door: &Door, host: &str, owner: Option<&ObjectRef>) -> Trouble {
        let trouble = |cause: String, fix| Trouble::new(Fault::SecretMissing, cause, fix);
        if let Door::Gateway(gateway, port) = door {
            let cause =
                format!("no listener of Gateway {gateway} on port {port} has a certificate for {host}");
            return trouble(cause, Fix::words("give it a listener for that hostname"));
        }
        let default = self.tables.default_certificate.as_ref();
        let gets = default.map_or("a self-signed one".into(), |it| format!("that of Secret {}", it.secret));
        let cause =
            format!("no Ingress has a certificate for {host}, so the client gets {gets}, and refuses it");
        let Some(ingress) =
            owner.and_then(|it| self.ingress(&it.name)).filter(|_| host.parse::<std::net::IpAddr>().is_err())
        else {
            return trouble(cause, Fix::words("list the host under tls, in its Ingress"));
        };
        let fitting = self.cluster.http.secrets.iter().map(|it| &it.name).find(|name| {
            name.namespace == ingress.name.namespace
                && self.certificate(name).is_some_and(|it| it.covers(host))
        });
        let new = ObjectName::new(ingress.name.namespace.clone(), format!("{}-tls", host.replace('.', "-")));
        let entry = json!({"hosts": [host], "secretName": fitting.unwrap_or(&new).name});
        let patch = match ingress.tls.is_empty() {
            true => json!({"spec": {"tls": [entry]}}),
            false => json!([{"op": "add", "path": "/spec/tls/-", "value": entry}]),
        };
        let mut fix = Fix::patch("list the host under tls", "ingress", &ingress.name, patch);
        if fitting.is_none() {
            fix.summary += ", with a Secret made from tls.crt and tls.key";
            fix.commands.splice(..0, create("", &new, "tls", &TLS_FILES).commands);
        }
        trouble(cause, fix)
    }
}

const TLS_FILES: [&str; 2] = ["--cert=tls.crt", "--key=tls.key"];

fn create(summary: &str, secret: &ObjectName, kind: &str, files: &[&str]) -> Fix {
    let words = ["kubectl", "-n", &secret.namespace, "create", "secret", kind, &secret.name];
    Fix::command(summary, words.iter().chain(files))
}

/// In place, so that the hosts are never without one.
fn replace(summary: &str, secret: &ObjectName) -> Fix {
    let mut fix = create(&format!("{summary}, from tls.crt and tls.key"), secret, "tls", &TLS_FILES);
    fix.commands[0] += " --dry-run=client -o yaml | kubectl apply -f -";
    fix
}

fn out_of_date(secret: &ObjectName, certificate: &Certificate) -> Option<Trouble> {
    let Certificate { not_before, not_after, read_at: now, .. } = *certificate;
    let soon = SOON_SECONDS.min(not_after.saturating_sub(not_before) / 4);
    let (fault, state, certain) = match not_after.saturating_sub(now) {
        ..0 => (Fault::CertificateExpired, format!("expired on {}", date(not_after)), true),
        _ if now < not_before => {
            (Fault::CertificateInvalid, format!("is not valid before {}", date(not_before)), true)
        }
        left if left < soon => (Fault::CertificateExpired, format!("expires on {}", date(not_after)), false),
        _ => return None,
    };
    let fix = replace("have its issuer renew it, or put in a new one", secret);
    let trouble = Trouble::new(fault, format!("the certificate in Secret {secret} {state}"), fix);
    Some(Trouble { certain, ..trouble.because([names(certificate)]) })
}

fn mismatch(secret: &ObjectName, certificate: &Certificate, hosts: &[String]) -> Option<Trouble> {
    let others = some_of(hosts.iter().filter(|host| !certificate.covers(host)));
    let cause = format!("the certificate in Secret {secret} is not for {others}, so clients refuse it");
    let fix = replace("put in one that has all its hosts' names", secret);
    (!others.is_empty())
        .then(|| Trouble::new(Fault::CertificateMismatch, cause, fix).because([names(certificate)]))
}

fn names(certificate: &Certificate) -> String {
    match &certificate.names[..] {
        [] => "it has no DNS name, and clients no longer look at the common name".into(),
        names => format!("it is for {}", some_of(names)),
    }
}

fn date(seconds: i64) -> String {
    Timestamp::from_second(seconds)
        .map_or("the year 9999".into(), |it| it.strftime("%Y-%m-%d %H:%M UTC").to_string())
}
