use podwire_model::http::options::{Annotations, Timeouts, Verdict};
use serde_json::{Map, json};

use super::{PREFIX, unread};

fn read(annotations: &[(&str, &str)]) -> Annotations {
    let whole = |key: &str| if key.contains('/') { key.to_owned() } else { format!("{PREFIX}{key}") };
    let annotations = Map::from_iter(annotations.iter().map(|(key, value)| (whole(key), json!(value))));
    super::read(
        &serde_json::from_value(json!({"namespace": "shop", "annotations": annotations})).expect("metadata"),
    )
}

fn worst(annotations: &[(&str, &str)]) -> Option<Verdict> {
    read(annotations).findings.iter().map(|finding| finding.verdict).max()
}

#[test]
fn ing_14_15_sizes_and_timeouts_keep_their_defaults_when_they_are_bad() {
    let timeouts =
        [("proxy-connect-timeout", " 2 "), ("proxy-read-timeout", "3600"), ("proxy-send-timeout", "90s")];
    assert_eq!(read(&timeouts).options.timeouts, Timeouts { connect: 2, read: 3600, send: 60 });
    let limits = ["8m", "1G", "0", "8MB", "99999999999999g"]
        .map(|it| read(&[("proxy-body-size", it)]).options.body_limit);
    assert_eq!(limits, [Some(8 << 20), Some(1 << 30), None, Some(1 << 20), Some(1 << 20)]);
}

#[test]
fn ing_18_a_guard_that_is_unknown_unsupported_or_malformed_closes() {
    let basic = ("auth-type", "basic");
    for annotations in [
        &[("whitelist-source-range", "")][..],
        &[("whitelist-source-range", "10.0.0.0/8 10.1.0.0/16")],
        &[("whitelist-source-range", "10.0.0.0/8"), ("allowlist-source-range", "0.0.0.0/0")],
        &[("denylist-source-range", "10.0.0.0/33")],
        &[("whitelist-source-ranges", "10.0.0.0/8")],
        &[("ath-url", "http://gate/")],
        &[("Auth_URL", "http://gate/")],
        &[("ingress.kubernetes.io/auth-url", "http://gate/")],
        &[("nginx.org/basic-auth-secret", "users")],
        &[basic],
        &[("auth-secret", "users")],
        &[("auth-type", "digest"), ("auth-secret", "users")],
        &[basic, ("auth-secret", "other/users")],
        &[basic, ("auth-secret", "users"), ("auth-secret-type", "auth-map")],
        &[basic, ("auth-secret", "users"), ("whitelist-source-range", "::/0"), ("satisfy", "any")],
        &[("auth-url", "gate/check")],
        &[("auth-url", "http://user@gate/")],
        &[("auth-url", "http://$http_x_gate/")],
        &[("auth-url", "http://127.0.0.1:10254/")],
        &[("auth-url", "http://gate/"), ("auth-response-headers", "X-User;")],
        &[("auth-url", "http://gate/"), ("auth-response-headers", "Content-Length")],
        &[("auth-tls-verify-client", "on")],
        &[("server-snippet", "deny all;")],
        &[("enable-modsecurity", "true")],
        &[("ssl-passthrough", "true")],
        &[("proxy-ssl-verify", "on")],
        &[("canary", "yes")],
    ] {
        assert_eq!(worst(annotations), Some(Verdict::Closes), "{annotations:?}");
    }
}

#[test]
fn what_guards_nothing_closes_nothing() {
    for (annotation, verdict) in [
        (("enable-modsecurity", "false"), Some(Verdict::Needless)),
        (("auth-tls-verify-client", "off"), Some(Verdict::Needless)),
        (("configuration-snippet", "\n"), Some(Verdict::Needless)),
        (("proxy-buffer-size", "16k"), Some(Verdict::Needless)),
        (("satisfy", "any"), Some(Verdict::Works)),
        (("cors-max-age", "5"), Some(Verdict::Ignored)),
        (("rewrite-targt", "/"), Some(Verdict::Ignored)),
        (("cert-manager.io/cluster-issuer", "acme"), None),
        (("kubernetes.io/ingress.class", "nginx"), None),
    ] {
        assert_eq!(worst(&[annotation]), verdict, "{annotation:?}");
    }
}

#[test]
fn f32_no_text_in_any_annotation_gets_into_a_header_or_goes_without_a_verdict() {
    let switches = [
        ("auth-type", "basic"),
        ("auth-secret", "users"),
        ("auth-url", "http://gate/"),
        ("enable-cors", "true"),
        ("affinity", "cookie"),
        ("limit-rps", "1"),
    ];
    let long = "/x".repeat(40_000);
    for value in
        ["/a\r\nX: 1", "http://a/\0", "é", "$é", "${", "/$", "http://[", "http://a:", "%é", "-1", "", &long]
    {
        for name in unread::known() {
            let read = read(&[&switches[..], &[(name, value)]].concat());
            let count =
                read.findings.iter().filter(|it| it.annotation.strip_prefix(PREFIX) == Some(name)).count();
            let options = json!(read.options).to_string();
            assert!(count == 1 && options.len() < 2000, "{name}: {value:?}");
            assert!(!["\\r", "\\n", "\\u0000"].iter().any(|it| options.contains(it)), "{name}: {options}");
        }
    }
}

#[test]
fn the_manual_names_every_annotation_that_is_known() {
    let manual = include_str!("../../../../../../docs/reference/ingress-annotations.md");
    let missing = Vec::from_iter(unread::known().filter(|name| !manual.contains(&format!("`{name}`"))));
    assert!(missing.is_empty(), "{missing:?}");
}
