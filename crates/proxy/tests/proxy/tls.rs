//! Which certificate a client gets.

use std::io::Write;
use std::process::{Command, Stdio};

use jiff::Timestamp;
use podwire_model::ObjectName;
use podwire_model::http::{BadCertificate, Certificate, Door, HostPattern, Listener};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::client::{Wire, handshake};
use crate::harness::*;

pub async fn served(port: u16, name: &str) -> Option<CertificateDer<'static>> {
    Some(handshake(port, name, "h2").await.ok()?.get_ref().1.peer_certificates()?[0].clone())
}

/// Returns what clients should then get.
pub fn install(
    rig: &mut Rig,
    door: Door,
    host: &str,
    certificate: Certificate,
) -> Option<CertificateDer<'static>> {
    let der = CertificateDer::from_pem_slice(&certificate.chain).ok();
    rig.tables
        .certificates
        .entry(door)
        .or_default()
        .set(HostPattern::Exact(host.into()), Some(certificate.into()));
    rig.apply();
    der
}

#[tokio::test]
async fn ing_7_f32_sni_picks_the_certificate_and_a_bad_one_harms_only_its_host() {
    let mut rig = Rig::start();
    let own = served(TLS, "127.0.0.1").await;
    assert!(own.is_some());
    let a = install(&mut rig, Door::Ingress, "a", certificate("a"));
    let b = install(&mut rig, Door::Ingress, "b", certificate("b"));
    install(&mut rig, Door::Ingress, "c", Certificate { key: certificate("x").key, ..certificate("c") });
    assert_eq!([served(TLS, "A.").await, served(TLS, "b").await], [a.clone(), b]);
    assert_eq!([served(TLS, "c").await, served(TLS, "d").await], [own.clone(), own]);

    let default = certificate("default");
    rig.tables.default_certificate = Some(default.clone().into());
    let mended = install(&mut rig, Door::Ingress, "c", certificate("c"));
    install(&mut rig, Door::Ingress, "b", Certificate { chain: b"junk".into(), ..certificate("b") });
    assert_eq!([served(TLS, "a").await, served(TLS, "c").await], [a, mended]);
    assert_eq!(served(TLS, "b").await, CertificateDer::from_pem_slice(&default.chain).ok());
}

#[tokio::test]
async fn a_gateway_serves_only_its_own_certificates() {
    let mut rig = Rig::start();
    let door = Door::Gateway(ObjectName::new("shop", "edge"), 443);
    rig.tables.listeners.insert(20_000, Listener { door: door.clone(), tls: true, public_port: 443 });
    install(&mut rig, Door::Ingress, "a", certificate("a"));
    let b = install(&mut rig, door, "b", certificate("b"));
    assert_eq!([served(20_000, "a").await, served(20_000, "b").await], [None, b]);

    let mut plain = Wire::to(TLS).await;
    plain.say("GET / HTTP/1.1\r\n\r\n").await;
    plain.rest().await;
    rig.expect_metric(r#"connections_closed_total{reason="handshake"} 2"#).await;
}

#[test]
fn a_certificate_tells_its_names_and_expiry_or_its_fault() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut parameters =
        rcgen::CertificateParams::new(["Shop.example".into(), "*.shop.example".into()]).unwrap();
    parameters.not_after = rcgen::date_time_ymd(2020, 2, 3);
    let chain = parameters.self_signed(&key).unwrap().pem().into_bytes();
    let good = Certificate { secret: ObjectName::default(), chain, key: key.serialize_pem().into() };
    let facts = good.facts(0).unwrap();
    assert_eq!(facts.not_after, "2020-02-03T00:00:00Z".parse::<Timestamp>().unwrap().as_second());
    let hosts = ["shop.example", "a.shop.example", "*.shop.example", "a.b.shop.example", "example"];
    assert_eq!(hosts.map(|host| facts.covers(host)), [true, true, true, false, false]);

    let pem = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n").into_bytes();
    for (chain, key, fault) in [
        (Vec::new(), good.key.clone(), BadCertificate::Chain),
        (good.chain[..200].into(), good.key.clone(), BadCertificate::Chain),
        (pem("CERTIFICATE"), good.key.clone(), BadCertificate::Chain),
        (good.chain.repeat(1000), good.key.clone(), BadCertificate::TooLarge),
        (good.chain.clone(), pem("ENCRYPTED PRIVATE KEY"), BadCertificate::Key),
        (good.chain.clone(), pem("PRIVATE KEY"), BadCertificate::KeyType),
        (good.chain.clone(), certificate("other").key, BadCertificate::Mismatch),
    ] {
        assert_eq!(Certificate { chain, key, ..good.clone() }.facts(0), Err(fault));
    }
}

#[tokio::test]
async fn keys_are_served_in_the_forms_that_openssl_writes() {
    let mut rig = Rig::start();
    let openssl = |words: &str, input: &[u8]| {
        let mut command = Command::new("openssl");
        let command = command.args(words.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn().expect("install openssl");
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap().stdout
    };
    for making in
        ["genrsa -traditional 2048", "ecparam -genkey -name secp384r1", "genpkey -algorithm ed25519"]
    {
        let key = openssl(making, b"");
        let chain = openssl("req -x509 -subj /CN=a -addext subjectAltName=DNS:a -key /dev/stdin", &key);
        let certificate = Certificate { secret: ObjectName::default(), chain, key };
        assert_eq!(certificate.facts(0).map(|it| it.names), Ok(vec!["a".into()]), "{making}");
        let installed = install(&mut rig, Door::Ingress, "a", certificate);
        assert_eq!(served(TLS, "a").await, installed, "{making}");
    }
}
