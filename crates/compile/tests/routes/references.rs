//! The Services and Secrets that routes name.

use podwire_model::http::{Door, HttpTables};
use podwire_source::wire::convert;

use crate::support::*;

fn endpoints(tables: &HttpTables) -> Vec<String> {
    let line = |(key, all): (&podwire_model::http::BackendKey, _)| {
        format!("{}:{} {all:?}", key.service.name, key.port)
    };
    let mut lines = Vec::from_iter(tables.backends.iter().map(line));
    lines.sort();
    lines
}

#[test]
fn ing_6_ready_endpoints_of_one_family_or_else_those_that_still_serve() {
    let rules = ["h Exact /a web", "h Exact /b web:http", "h Exact /c dual", "h Exact /d old"];
    let tables = compile(&[
        ingress("one", 0, &rules, json!({})),
        service("web", &["10.96.0.1"]),
        slice("web-1", &["10.0.0.2", "10.0.0.3 unready", "10.0.0.4 terminating"]),
        slice("web-2", &["10.0.0.2", "10.0.0.1"]),
        service("dual", &["fd00::1", "10.96.0.2"]),
        slice("dual-4", &["10.0.0.5"]),
        slice("dual-6", &["fd01::5"]),
        service("old", &["None"]),
        slice("old-1", &["10.0.0.6 terminating", "10.0.0.7 unready"]),
        slice("unused-1", &["10.0.0.8"]),
    ]);
    let web = "[10.0.0.1:8080, 10.0.0.2:8080]";
    let expected = [
        "dual:80 [[fd01::5]:8080]",
        "old:80 [10.0.0.6:8080]",
        &format!("web:80 {web}"),
        &format!("web:http {web}"),
    ];
    assert_eq!(endpoints(&tables), expected);
    assert!(tables.problems.is_empty());
}

#[test]
fn ing_6_a_backend_that_leads_nowhere_keeps_its_route_and_is_explained() {
    let external =
        json!({"metadata": {"name": "far"}, "spec": {"type": "ExternalName", "externalName": "example.com"}});
    let tables = compile(&[
        ingress("one", 0, &["h Exact /a gone", "h Exact /b web:8080", "h Exact /c far"], json!({})),
        service("web", &["10.96.0.1"]),
        slice("web-1", &["10.0.0.1"]),
        convert(Kind::Service, &external),
    ]);
    assert_eq!(endpoints(&tables), ["far:80 []", "gone:80 []", "web:8080 []"]);
    let reasons = Vec::from_iter(tables.problems.values().flatten().map(|problem| problem.reason.as_str()));
    assert_eq!(reasons, ["ExternalName", "MissingPort", "MissingService"]);
}

#[test]
fn ing_7_9_a_host_has_the_oldest_certificate_that_exists() {
    let tls = |hosts: &[&str], secret| json!({"tls": [{"hosts": hosts, "secretName": secret}]});
    let mut settings = Settings::default();
    settings.ingress.default_certificate = Some("default/fallback".into());
    let manifests = [
        ingress("absent", 0, &["a.foo Exact /0 web"], tls(&["a.foo"], "absent")),
        ingress("wild", 1, &["a.foo Exact /1 web"], tls(&["*.foo"], "wild")),
        ingress("young", 2, &["a.foo Exact /2 web"], tls(&["a.foo"], "young")),
        ingress("hostless", 3, &["bar Exact / web"], tls(&[], "young")),
        ingress("keyless", 3, &[], tls(&["baz"], "keyless")),
        secret("keyless", &[("tls.crt", "chain")]),
        certificate("wild"),
        certificate("young"),
        certificate("fallback"),
    ];
    let tables = compile_with(&settings, &manifests);
    let served = |host| tables.certificate(&Door::Ingress, host).unwrap().secret.name.clone();
    assert_eq!(
        ["a.foo", "b.foo", "bar", "baz", ""].map(served),
        ["wild", "wild", "young", "fallback", "fallback"]
    );
    assert_eq!(
        problems(&tables),
        ["absent MissingSecret", "keyless InvalidSecret", "young CertificateShadowed"]
    );
    let shown = format!("{tables:?} {manifests:?}");
    assert!(!shown.contains("hush") && !shown.contains("104, 117, 115, 104"));
}

#[test]
fn f32_a_tls_entry_without_a_rule_does_not_reconfigure_the_host() {
    let tls = |hosts: &[&str], secret| json!({"tls": [{"hosts": hosts, "secretName": secret}]});
    let tables = compile(&[
        ingress("stray", 0, &["other Prefix / web"], tls(&["plain", "secure"], "stray")),
        ingress("plain", 1, &["plain Prefix / web"], json!({})),
        ingress("secure", 1, &["secure Prefix / web"], tls(&["secure"], "own")),
        certificate("stray"),
        certificate("own"),
    ]);
    assert!(!route(&tables, "plain/").unwrap().options.redirect_to_tls);
    assert_eq!(tables.certificate(&Door::Ingress, "secure").unwrap().secret.name, "own");
}

#[test]
fn ing_13_a_host_with_tls_redirects() {
    let tables = compile(&[
        ingress("tls", 0, &["a Prefix / web"], json!({"tls": [{"hosts": ["a"]}]})),
        ingress("other", 1, &["a Prefix /other web", "b Prefix / web"], json!({})),
        ingress("not", 1, &["a Prefix /not web"], json!({"ssl-redirect": "false"})),
        ingress("forced", 1, &["c Prefix / web"], json!({"force-ssl-redirect": "true"})),
    ]);
    let redirects = |url| route(&tables, url).unwrap().options.redirect_to_tls;
    assert_eq!(["a/", "a/other", "a/not", "b/", "c/"].map(redirects), [true, true, false, false, true]);
}

#[test]
fn ing_18_a_route_is_closed_until_its_users_are_known() {
    let mut manifests = vec![
        ingress("open", 0, &["h Prefix / open"], json!({})),
        ingress(
            "admin",
            0,
            &["h Prefix /admin admin"],
            json!({"auth-type": "basic", "auth-secret": "users"}),
        ),
    ];
    expect(&compile(&manifests), &["h/ open", "h/admin 503"]);
    manifests.push(secret("users", &[("auth", "ann:{PLAIN}hush\n")]));
    let tables = compile(&manifests);
    expect(&tables, &["h/admin admin"]);
    assert!(!format!("{tables:?}").contains("hush"));
}
