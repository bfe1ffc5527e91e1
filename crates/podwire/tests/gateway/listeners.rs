//! Which listeners and Gateways are served.

use podwire_model::http::Door;

use crate::{Cluster, certificate, changes, faults, name};

/// `gate` has `web`, which is well, and these listeners too. One route takes all that it can.
fn beside_web(listeners: &str) -> Cluster {
    Cluster::with(&format!(
        "- {{kind: Gateway, name: gate, spec: {{listeners: [{listeners}, {{name: web, port: 80, protocol: HTTP}}]}}}}
- {{kind: HTTPRoute, name: r, spec: {{rules: [{{backendRefs: [{{name: a, port: 80}}]}}]}}}}"
    ))
}

#[test]
fn a_bad_listener_says_why_and_spares_the_others() {
    let https = "port: 443, protocol: HTTPS";
    for (listeners, wanted) in [
        ("{name: l, port: 80, protocol: TCP}".into(), "Accepted=False/UnsupportedProtocol"),
        (format!("{{name: l, {https}, tls: {{mode: Passthrough}}}}"), "Accepted=False/UnsupportedValue"),
        (format!("{{name: l, {https}, tls: {{options: {{a: b}}}}}}"), "Accepted=False/UnsupportedValue"),
        (format!("{{name: l, {https}}}"), "ResolvedRefs=False/InvalidCertificateRef"),
        (
            format!("{{name: l, {https}, tls: {{certificateRefs: [{{name: s}}]}}}}"),
            "ResolvedRefs=False/InvalidCertificateRef",
        ),
        (
            format!("{{name: l, {https}, tls: {{certificateRefs: [{{name: s, kind: Vault}}]}}}}"),
            "ResolvedRefs=False/InvalidCertificateRef",
        ),
        (
            format!("{{name: l, {https}, tls: {{certificateRefs: [{{name: s, namespace: o}}]}}}}"),
            "ResolvedRefs=False/RefNotPermitted",
        ),
        (
            format!("{{name: l, {https}}}, {{name: m, port: 443, protocol: HTTP}}"),
            "Conflicted=True/ProtocolConflict",
        ),
        (
            "{name: l, port: 81, protocol: HTTP}, {name: m, port: 81, protocol: HTTP}".into(),
            "Conflicted=True/HostnameConflict",
        ),
        (
            "{name: l, port: 81, protocol: HTTP, allowedRoutes: {namespaces: {from: Selector}}}".into(),
            "Accepted=False/UnsupportedValue",
        ),
    ] {
        let cluster = beside_web(&listeners);
        let status = cluster.gateway("gate");
        let found = faults(&status.listeners[0].conditions);
        assert!(found.contains(wanted) && found.contains("Programmed=False/Invalid"), "{listeners}: {found}");
        assert!(status.conditions[0].holds && cluster.ask("GET x/") == "a", "{listeners}");
        assert!(cluster.problems().starts_with("Gateway default/gate: listener "), "{}", cluster.problems());
        let door = Door::Gateway(name("gate"), 443);
        assert_eq!(cluster.0.tables().certificate(&door, "x"), None);
    }
}

#[test]
fn a_listener_is_served_only_while_the_proxy_can_use_its_certificate() {
    let mut cluster =
        beside_web("{name: l, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: s}]}}");
    let (good, other) = (certificate(), certificate());
    for (chain, key, fault) in [
        (&"SGVsbG8gd29ybGQK".into(), &good["tls.key"], Some("tls.crt is not a chain")),
        (&good["tls.crt"], &good["tls.key"], None),
        (&good["tls.crt"], &other["tls.key"], Some("tls.key is not the key")),
    ] {
        cluster.apply(changes(&format!(
            "- {{kind: Secret, name: s, data: {{tls.crt: {chain}, tls.key: {key}}}}}"
        )));
        let found = faults(&cluster.gateway("gate").listeners[0].conditions);
        assert_eq!(found.contains("ResolvedRefs=False/InvalidCertificateRef"), fault.is_some(), "{found}");
        assert!(cluster.problems().contains(fault.unwrap_or_default()), "{}", cluster.problems());
        let served = cluster.0.tables().certificate(&Door::Gateway(name("gate"), 443), "a.test");
        assert_eq!(served.is_none(), fault.is_some());
    }
}

#[test]
fn a_listener_that_is_not_served_keeps_its_host_from_wider_ones() {
    let cluster =
        beside_web("{name: l, port: 80, protocol: HTTP, hostname: '*.staff.test', auth: {kind: Login}}");
    assert_eq!([cluster.ask("GET a.staff.test/"), cluster.ask("GET staff.test/")], ["404", "a"]);
}

#[test]
fn a_route_of_a_wide_listener_cannot_take_a_narrow_ones_host() {
    let mut cluster = beside_web("{name: l, port: 80, protocol: HTTP, hostname: '*.staff.test'}");
    cluster.apply(changes(
        "- {kind: HTTPRoute, name: greedy, spec: {parentRefs: [{name: gate, sectionName: web}],
            hostnames: [a.staff.test, b.test], rules: [{backendRefs: [{name: b, port: 80}]}]}}",
    ));
    assert_eq!([cluster.ask("GET a.staff.test/"), cluster.ask("GET b.test/")], ["a", "b"]);
}

#[test]
fn only_allowed_kinds_attach() {
    let cluster = beside_web(
        "{name: l, port: 81, protocol: HTTP, allowedRoutes: {kinds: [{kind: GRPCRoute}, {kind: TCPRoute}]}}",
    );
    let listener = &cluster.gateway("gate").listeners[0];
    assert_eq!((format!("{:?}", listener.kinds).as_str(), listener.attached_routes), ("[GRPCRoute]", 0));
    assert!(faults(&listener.conditions).contains("ResolvedRefs=False/InvalidRouteKinds"));
}

#[test]
fn a_gateway_that_asks_for_more_than_podwire_does_serves_nothing() {
    for (more, reason) in [
        ("tls: {frontend: {default: {validation: {mode: AllowValidOnly}}}}", "Invalid"),
        ("addresses: [{value: 192.0.2.1}]", "UnsupportedAddress"),
        ("infrastructure: {annotations: {internal: 'true'}}", "InvalidParameters"),
        ("gatewayClassName: tuned", "InvalidParameters"),
    ] {
        let mut cluster = beside_web("{name: l, port: 81, protocol: HTTP}");
        cluster.apply(changes(&format!(
            "- {{kind: GatewayClass, name: tuned, spec: {{controllerName: podwire.io/ingress, parametersRef: {{name: p}}}}}}
- {{kind: Gateway, name: gate, spec: {{listeners: [{{name: web, port: 80, protocol: HTTP}}], {more}}}}}"
        )));
        let wanted = format!("Accepted=False/{reason} Programmed=False/Invalid");
        assert_eq!([faults(&cluster.gateway("gate").conditions), cluster.ask("GET x/")], [&wanted, "404"]);
    }
}
