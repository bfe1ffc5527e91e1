//! Classes, hosts and paths.

use crate::support::*;

#[test]
fn ing_1_only_our_classes_are_served_or_remarked_on() {
    let of = |host: &str, extra| ingress(host, 0, &[&format!("{host} Prefix / web")], extra);
    let mut manifests = vec![
        of("own", json!({})),
        of("second", json!({"ingressClassName": "second"})),
        of("annotated", json!({"ingressClassName": null, "kubernetes.io/ingress.class": "podwire"})),
        of("unset", json!({"ingressClassName": null})),
        of("theirs", json!({"ingressClassName": "nginx", "no-such-thing": "1"})),
        class("second", "podwire.io/ingress", false),
        class("nginx", "k8s.io/ingress-nginx", true),
    ];
    let tables = compile(&manifests);
    expect(&tables, &["own/ web", "second/ web", "annotated/ web", "unset/ 404", "theirs/ 404"]);
    assert!(tables.problems.keys().all(|object| object.name.name != "theirs"));

    let mut settings = Settings::default();
    settings.ingress.take_over = vec!["nginx".into()];
    expect(&compile_with(&settings, &manifests), &["unset/ web", "theirs/ web"]);
    manifests.push(class("podwire", "example.com/other", false));
    expect(&compile(&manifests), &["own/ 404"]);
}

#[test]
fn ing_2_the_host_is_matched_first() {
    let rules = ["a.foo.com Prefix /a exact", "*.foo.com Prefix / wild", "- Prefix / any"];
    let tables = compile(&[ingress("one", 0, &rules, json!({}))]);
    expect(
        &tables,
        &["A.foo.com:80/a exact", "a.foo.com/b 404", "b.foo.com/ wild", "foo.com/ any", "a.b.foo.com/ any"],
    );
}

#[test]
fn ing_3_4_the_longest_path_wins_and_exact_beats_prefix() {
    let rules = [
        "h Prefix / root",
        "h Prefix /foo/ prefix",
        "h Exact /foo exact",
        "h ImplementationSpecific /foo/bar deep",
        "h Exact /café/%7Eme accent",
    ];
    let tables = compile(&[ingress("one", 0, &rules, json!({}))]);
    expect(&tables, &["h/foo exact", "h/foo/ prefix", "h/foo/barn prefix", "h/foo/bar/x deep"]);
    expect(&tables, &["h/foobar root", "h/FOO root", "h/caf%c3%a9/~me accent"]);
}

#[test]
fn an_escape_does_not_lead_around_a_route() {
    let rules = ["h Prefix / open", "h Prefix /admin admin", "h Prefix /a:b colon"];
    let tables = compile(&[ingress("one", 0, &rules, json!({}))]);
    expect(
        &tables,
        &["h/admin%2Fx 404", "h/%2fadmin 404", "h/a%3Ab 404", "h/admin/a%2Fb admin", "h/@a%2Fb open"],
    );
}

#[test]
fn ing_5_default_backends() {
    let mut manifests = vec![
        ingress("own", 0, &["a Prefix /x web"], json!({"defaultBackend": backend("own")})),
        ingress("none", 1, &["b Prefix /x web"], json!({})),
    ];
    expect(&compile(&manifests), &["a/x web", "a/y own", "b/y 404", "c/y own"]);
    manifests.push(ingress("all", 2, &[], json!({"defaultBackend": backend("all")})));
    let tables = compile(&manifests);
    expect(&tables, &["a/y own", "b/y all", "c/y all"]);
    assert!(problems(&tables).is_empty());
}

#[test]
fn ing_9_a_host_is_merged_and_the_oldest_wins() {
    let tables = compile(&[
        ingress("a-young", 1, &["h Prefix /x/ young", "h Prefix /y young", "h Prefix /y twice"], json!({})),
        ingress("b-old", 0, &["h Prefix /x old"], json!({})),
    ]);
    expect(&tables, &["h/x old", "h/y young"]);
    assert_eq!(problems(&tables), ["a-young Shadowed", "a-young Shadowed"]);
    let told = |text| tables.problems.values().flatten().any(|problem| problem.cause == text);
    assert!(told("the path \"/x\" of h is served by Ingress default/b-old, which came first"));
}

#[test]
fn ing_12_one_ingress_turns_a_hosts_paths_into_patterns() {
    let tables = compile(&[
        ingress("plain", 0, &["h Exact /foo foo", "h Prefix /a(b odd", "other Exact /foo foo"], json!({})),
        ingress("regex", 1, &["h ImplementationSpecific /foo/[0-9]+$ digits"], json!({"use-regex": "true"})),
    ]);
    expect(
        &tables,
        &["h/FOObar foo", "h/foo/12 digits", "h/foo/1x foo", "h/a(b odd", "h/x/foo 404", "other/FOO 404"],
    );
}

#[test]
fn f32_a_bad_ingress_affects_no_other_and_a_guarded_path_stays_closed() {
    let guarded = json!({"use-regex": "true", "allowlist-source-range": "10.0.0.0/8"});
    let tables = compile(&[
        ingress("good", 9, &["h Prefix / good", "h Prefix /admin/help good", "g Prefix / good"], json!({})),
        ingress("open", 0, &["h ImplementationSpecific /(x bad"], json!({"use-regex": "true"})),
        ingress("guarded", 0, &["h ImplementationSpecific /admin/(?!x).*[a-z] bad"], guarded),
        ingress("odd", 0, &["g Exact /\"};\n{ bad", "G_ Prefix / bad", "g Prefix x bad"], json!({})),
        ingress("unknown", 0, &["g Prefix /tls bad"], json!({"auth-tls-secret": "ca"})),
    ]);
    expect(&tables, &["h/ good", "h/admin/y 503", "h/admin/help good", "g/ good", "g/tls 503"]);
    let odd = ["odd InvalidHost", "odd InvalidPath", "odd InvalidPath"];
    let expected =
        [&["guarded InvalidPattern"], &odd[..], &["open InvalidPattern", "unknown ClosedByAnnotation"]];
    assert_eq!(problems(&tables), expected.concat());
}

#[test]
fn ing_20_a_canary_stands_beside_a_route_of_its_namespace() {
    let canary = |namespace| json!({"canary": "true", "canary-weight": "10", "namespace": namespace});
    let tables = compile(&[
        ingress("foreign", 0, &["h Prefix / foreign"], canary("other")),
        ingress("canary", 1, &["h Prefix / new", "h Prefix /alone new"], canary("default")),
        ingress("second", 2, &["h Prefix / newer"], canary("default")),
        ingress("main", 3, &["h Prefix / old"], json!({})),
    ]);
    expect(&tables, &["h/ old", "h/alone old"]);
    let beside = route(&tables, "h/").unwrap().options.canary.as_ref().unwrap();
    assert_eq!((beside.rule.weight, beside.route.origin.name.name.as_str()), (10, "canary"));
    assert!(tables.backends.keys().any(|key| key.service.name == "new"));
    assert_eq!(problems(&tables), ["canary CanaryAlone", "second Shadowed", "foreign CanaryAlone"]);
}

#[test]
fn a_parameter_does_not_lead_around_a_route() {
    let tables = compile(&[ingress("one", 0, &["h Prefix / open", "h Prefix /admin admin"], json!({}))]);
    expect(&tables, &["h/admin;x/users 404", "h/;/admin 404", "h/.;/admin 404", "h/admin%3Bx 404"]);
    expect(&tables, &["h/;a%2Fb/admin 404", "h/admin/a;id=1 admin", "h/a;id=1 open"]);
}

#[test]
fn a_pattern_has_at_most_16_groups() {
    let rule = |groups| format!("h ImplementationSpecific /{} web", "(a)".repeat(groups));
    let of = |groups| compile(&[ingress("one", 0, &[&rule(groups)], json!({"use-regex": "true"}))]);
    assert!(problems(&of(16)).is_empty());
    assert_eq!(problems(&of(17)), ["one InvalidPattern"]);
}

#[test]
fn ing_12_patterns_take_nothing_from_a_guarded_path() {
    let guarded = ["h Prefix / root", "h Exact /odata/$metadata odata", "h Prefix /api/ api"];
    let patterns = ["h ImplementationSpecific /(.*)$ all", "h ImplementationSpecific /img/[0-9]+ images"];
    let tables = compile(&[
        ingress("open", 0, &["h Exact / home", "h Exact /api/up up", "h Prefix /odata open"], json!({})),
        ingress("guarded", 1, &guarded, json!({"allowlist-source-range": "10.0.0.0/8"})),
        ingress("regex", 2, &patterns, json!({"use-regex": "true"})),
    ]);
    expect(&tables, &["h/x root", "h/odata/$metadata odata", "h/api api", "h/api/upload api"]);
    expect(&tables, &["h/api/up up", "h/img/1 images"]);

    let tables = compile(&[
        ingress("open", 0, &["h Exact / home"], json!({})),
        ingress("guarded", 1, &["h Prefix / root"], json!({"allowlist-source-range": "10.0.0.0/8"})),
        ingress("rewriting", 2, &["h Prefix /old old"], json!({"rewrite-target": "/new"})),
    ]);
    expect(&tables, &["h/ home", "h/x root", "h/old/x old", "h/older root"]);
}

#[test]
fn a_guarded_pattern_does_not_yield_to_a_wider_guarded_path() {
    let strict = ["h ImplementationSpecific /(admin|ops) admin", "h ImplementationSpecific /x/(?!y) bad"];
    let tables = compile(&[
        ingress("wide", 0, &["h Prefix / root"], json!({"denylist-source-range": "10.0.0.0/8"})),
        ingress("strict", 1, &strict, json!({"use-regex": "true", "allowlist-source-range": "10.0.0.0/8"})),
    ]);
    expect(&tables, &["h/ops admin", "h/x/a 503", "h/a root"]);
}
