//! Precedence, backends, and what closes a rule.

use podwire_model::Kind;
use podwire_model::http::Door;

use crate::{Asked, Cluster, changes, name};

#[test]
fn gw_2_each_step_of_precedence_outranks_all_later_ones() {
    // From the strongest down. Each would win by every later step, and the name comes last.
    let rivals = [
        ("hostnames: [a.b.test]", "{}"),
        ("hostnames: ['*.b.test']", "{}"),
        ("hostnames: ['*.test']", "{}"),
        ("", "{path: {type: Exact, value: /p/q}}"),
        ("", "{path: {type: RegularExpression, value: '/p/.'}}"),
        ("", "{path: {value: /p/q}}"),
        ("", "{path: {value: /p}}"),
        ("", "{method: GET}"),
        ("", "{headers: [{name: H, value: '1'}, {name: i, value: '2'}]}"),
        ("", "{headers: [{name: h, value: '1'}, {name: H, value: ignored}]}"),
        ("", "{queryParams: [{name: x, value: '1'}]}"),
        ("", "{}"),
    ];
    let mut cluster = Cluster::with("[]");
    for (age, (hosts, matching)) in rivals.iter().enumerate().rev() {
        cluster.apply(changes(&format!(
            "- {{kind: Service, name: s{age}, spec: {{ports: [{{port: 80}}]}}}}
- {{kind: HTTPRoute, name: r{}, age: {age}, spec: {{rules: [{{matches: [{matching}], backendRefs: [{{name: s{age}, port: 80}}]}}], {hosts}}}}}",
            99 - age
        )));
        assert_eq!(cluster.ask("GET a.b.test/p/q?x=1 h=1 i=2"), format!("s{age}"));
    }
}

#[test]
fn gw_2_ties_go_to_the_oldest_route_then_the_name_then_the_first_rule() {
    let mut cluster = Cluster::with(
        "
- {kind: HTTPRoute, name: m, spec: {rules: [{backendRefs: [{name: a, port: 80}]}, {backendRefs: [{name: b, port: 80}]}]}}
- {kind: HTTPRoute, name: o, spec: {rules: [{backendRefs: [{name: b, port: 80}]}]}}",
    );
    assert_eq!(cluster.ask("GET x/"), "a");
    cluster.apply(changes(
        "- {kind: HTTPRoute, name: z, age: 1, spec: {rules: [{backendRefs: [{name: c, port: 80}]}]}}",
    ));
    assert_eq!(cluster.ask("GET x/"), "c");
}

#[test]
fn what_podwire_cannot_do_closes_its_rule_and_no_other() {
    let path = "matches: [{path: {value: /admin}}]";
    for (rule, words) in [
        (format!("{path}, filters: [{{type: URLRewrite, urlRewrite: {{hostname: x}}}}]"), "URLRewrite"),
        (format!("{path}, filters: [{{type: ExternalAuth}}]"), "ExternalAuth"),
        (
            format!("{path}, filters: [{{type: RequestRedirect, requestRedirect: {{path: {{type: X}}}}}}]"),
            "\"path\"",
        ),
        (
            format!("{path}, filters: [{{type: RequestRedirect, requestRedirect: {{hostname: 'a/b'}}}}]"),
            "hostname",
        ),
        (format!("{path}, filters: [{{type: RequestHeaderModifier}}]"), "fields of its type"),
        (
            format!(
                "{path}, filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {{remove: [Content-Length]}}}}]"
            ),
            "content-length",
        ),
        (
            format!(
                "{path}, filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {{set: [{{name: a, value: \"x\\r\\ny: z\"}}]}}}}]"
            ),
            "control character",
        ),
        (format!("{path}, filters: 7"), "cannot be read"),
        (format!("{path}, timeouts: {{request: 1s}}"), "timeouts"),
        (format!("{path}, backendRefs: [{{name: b, port: 80, filters: [{{type: CORS}}]}}]"), "\"filters\""),
        (format!("{path}, backendRefs: [{{name: b, port: 80, weight: -1}}]"), "weight"),
        ("matches: [{path: {value: /admin}, cookies: [a]}]".into(), "cookies"),
        ("matches: [{path: {value: /admin}, headers: [{name: a, type: Glob, value: '*'}]}]".into(), "Glob"),
        ("matches: [{path: {type: RegularExpression, value: '/admin/(?!x).*'}}]".into(), "look-around"),
    ] {
        let cluster = Cluster::with(&format!(
            "- {{kind: HTTPRoute, name: r, spec: {{rules: [{{backendRefs: [{{name: a, port: 80}}]}}, {{{rule}}}]}}}}"
        ));
        assert_eq!([cluster.ask("GET x/admin/y"), cluster.ask("GET x/shop")], ["500", "a"], "{rule}");
        assert_eq!(cluster.route_faults("r"), "PartiallyInvalid=True/UnsupportedValue");
        let problems = cluster.problems();
        assert!(
            problems.starts_with("HTTPRoute default/r: spec.rules[1]") && problems.contains(words),
            "{problems}"
        );
    }
}

#[test]
fn a_route_with_no_open_rule_is_not_accepted_and_still_holds_its_requests() {
    let many = vec!["{}"; 17].join(",");
    for spec in ["rules: [{retry: {attempts: 2}}]", "novelty: true", &format!("rules: [{many}]")] {
        let cluster = Cluster::with(&format!(
            "- {{kind: HTTPRoute, name: open, spec: {{rules: [{{backendRefs: [{{name: a, port: 80}}]}}]}}}}
- {{kind: HTTPRoute, name: r, spec: {{hostnames: [x], {spec}}}}}"
        ));
        assert_eq!([cluster.ask("GET x/"), cluster.ask("GET y/")], ["500", "a"], "{spec}");
        assert_eq!(cluster.route_faults("r"), "Accepted=False/UnsupportedValue");
        assert_eq!(cluster.gateway("gate").listeners[0].attached_routes, 1);
    }
}

#[test]
fn f32_a_broken_expression_closes_only_what_it_may_have_meant() {
    for (text, shop) in
        [("/img/.*(png|jpg", "a"), ("/img/(?!x)|/shop", "500"), ("/img/(?!x)[(]|/shop", "500")]
    {
        let cluster = Cluster::with(&format!(
            "- {{kind: HTTPRoute, name: open, spec: {{rules: [{{backendRefs: [{{name: a, port: 80}}]}}]}}}}
- {{kind: HTTPRoute, name: r, spec: {{rules: [{{matches: [{{path: {{type: RegularExpression, value: '{text}'}}}}]}}]}}}}"
        ));
        assert_eq!([cluster.ask("GET x/img/a.png"), cluster.ask("GET x/shop")], ["500", shop], "{text}");
    }
}

#[test]
fn gw_3_of_two_edits_of_one_header_the_first_counts() {
    let cluster = Cluster::with(
        "- {kind: HTTPRoute, name: r, spec: {rules: [{filters: [{type: RequestHeaderModifier,
            requestHeaderModifier: {set: [{name: Role, value: first}, {name: role, value: second}]}}]}]}}",
    );
    let route = cluster.0.tables().route(&Door::Gateway(name("gate"), 80), &Asked("GET x/")).unwrap();
    assert_eq!(route.request_headers.set, [("role".into(), "first".into())]);
}

#[test]
fn gw_3_an_invalid_backend_keeps_its_share_until_it_is_mended() {
    let mut cluster = Cluster::with(
        "- {kind: HTTPRoute, name: r, spec: {rules: [{backendRefs: [{name: a, port: 80}, {name: d, port: 80}]}]}}",
    );
    for (spec, answer, faults) in [
        ("ports: [{port: 81}]", "a 500", "ResolvedRefs=False/BackendNotFound"),
        ("ports: [{port: 80}]", "a d", ""),
        ("ports: [{port: 80, appProtocol: redis}]", "a 500", "ResolvedRefs=False/UnsupportedProtocol"),
        ("ports: [{port: 80, appProtocol: kubernetes.io/ws}]", "a d", ""),
        (
            "ports: [{port: 80}], type: ExternalName, externalName: x.test",
            "a 500",
            "ResolvedRefs=False/BackendNotFound",
        ),
    ] {
        cluster.apply(changes(&format!("- {{kind: Service, name: d, spec: {{{spec}}}}}")));
        assert_eq!([cluster.ask("GET x/"), cluster.route_faults("r")], [answer, faults], "{spec}");
    }
}

#[test]
fn another_controllers_objects_get_no_status_and_no_problem() {
    let cluster = Cluster::with(
        "
- {kind: GatewayClass, name: podwire, spec: {controllerName: other.test/x, parametersRef: {name: p}}}
- {kind: HTTPRoute, name: r, spec: {rules: [{filters: [{type: CORS}], backendRefs: [{name: d, port: 80}]}]}}",
    );
    assert_eq!([cluster.status(Kind::Gateway, "gate"), cluster.status(Kind::HTTPRoute, "r")], [None, None]);
    assert_eq!([cluster.problems(), cluster.ask("GET x/")], ["", "404"]);
}
