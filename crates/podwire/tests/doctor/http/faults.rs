//! What both commands find, and what a bundle keeps of it.

use serde_json::json;

use super::{HOST, Site, secret, settings};

const CART: &str = "https://shop.example/cart";
const API: &str = "https://api.example/v1";
const BACKEND: &str = "/spec/rules/0/http/paths/0/backend/service";
const CLASS: &str = "{kind: IngressClass, metadata: {name: podwire}, spec: {controller: podwire.io/ingress}}";

/// A URL, the layer of `why`, the finding of `doctor`, words that both say, and the fault.
type Case = (&'static str, &'static str, &'static str, &'static str, fn(&mut Site));

const CASES: &[Case] = &[
    (CART, "certificate", "secret-missing", "Secret default/shop-tls does not exist", |it| {
        it.remove("shop-tls")
    }),
    (API, "certificate", "secret-missing", "Secret default/api-tls does not exist", |it| {
        it.remove("api-tls")
    }),
    (CART, "annotation", "secret-missing", "default/users", |it| {
        it.annotate("auth-type", "basic");
        it.annotate("auth-secret", "users");
    }),
    (CART, "certificate", "certificate-expired", "expired on", |it| it.put(secret("shop-tls", &[HOST], -2))),
    (CART, "certificate", "certificate-mismatch", "is not for shop.example", |it| {
        it.put(secret("shop-tls", &["*.shop.example"], 90))
    }),
    (CART, "certificate", "certificate-invalid", "tls.key is not the key of", |it| {
        it.set("shop-tls", "/stringData/tls.key", secret("", &[HOST], 90)["stringData"]["tls.key"].clone());
    }),
    (API, "certificate", "certificate-invalid", "not a chain of X.509", |it| {
        it.set("api-tls", "/stringData/tls.crt", "-")
    }),
    (CART, "backend", "backend-absent", "Service default/wbe, does not exist", |it| {
        it.set("shop", &format!("{BACKEND}/name"), "wbe")
    }),
    (CART, "backend", "backend-absent", "has no port 8080", |it| {
        it.set("shop", &format!("{BACKEND}/port/number"), 8080)
    }),
    (API, "backend", "backend-absent", "default/wbe", |it| {
        it.set("api", "/spec/rules/0/backendRefs/0/name", "wbe")
    }),
    (API, "class", "class-unserved", "Gateway default/egde, does not exist", |it| {
        it.set("api", "/spec/parentRefs/0/name", "egde")
    }),
    (CART, "class", "class-unserved", "there is no such IngressClass", |it| {
        it.put(settings(json!({"ingress": {"enabled": true}})));
        it.add(CLASS);
        it.set("shop", "/spec/ingressClassName", "nginx");
    }),
    (CART, "class", "class-unserved", "its ingress is not enabled", |it| it.put(settings(json!({})))),
    (API, "backend", "object-refused", "ReferenceGrant", |it| {
        it.add("{kind: Service, metadata: {name: far, namespace: other}, spec: {selector: {app: far}, ports: [{port: 80}]}}");
        it.add("{kind: Pod, metadata: {name: far, namespace: other, labels: {app: far}}}");
        it.set(
            "api",
            "/spec/rules/0/backendRefs",
            json!([{"name": "far", "namespace": "other", "port": 80}]),
        );
    }),
];

#[test]
fn each_fault_is_named_by_both_commands_and_either_fix_cures_it() {
    for &(url, layer, id, words, plant) in CASES {
        let mut site = Site::new();
        plant(&mut site);
        let faulty = site.objects.clone();
        site.cure(url, layer, &[words]);
        site.objects = faulty;
        site.heal(id, &[words]);
    }
}

#[test]
fn what_still_works_is_a_warning() {
    let mut site = Site::new();
    site.put(secret("shop-tls", &[HOST], 5));
    site.why(CART, 0, &["! certificate", "expires on"]);
    assert_eq!(site.doctor().0["verdict"], "ok");
    site.heal("certificate-expired", &["expires on"]);

    for (name, twin, url) in [("shop", "shop-too", CART), ("api", "api-too", API)] {
        let mut copy = site.object(name).clone();
        copy["metadata"]["name"] = twin.into();
        site.put(copy);
        site.why(url, 0, &["! path", twin]);
        site.heal("route-shadowed", &[twin]);
        site.why(url, 0, &[&format!("default/{name} takes GET")]);
    }
}

#[test]
fn a_route_that_loses_on_one_listener_is_not_to_be_deleted() {
    let mut site = Site::new();
    let mut rival = site.object("api").clone();
    rival["metadata"]["name"] = "ahead".into();
    rival["spec"]["parentRefs"][0]["sectionName"] = "plain".into();
    site.put(rival);
    let report = site.doctor().is(&["http/route-shadowed"]);
    assert!(!report.0.to_string().contains("delete"), "{:#}", report.0);

    let redirect = json!([{"type": "RequestRedirect", "requestRedirect": {"scheme": "https"}}]);
    site.set("ahead", "/spec/rules/0/filters", redirect);
    site.set("ahead", "/spec/rules/0/backendRefs", json!([]));
    site.doctor().is(&[]);
}

#[test]
fn a_route_that_loses_to_a_closed_one_is_not_to_be_deleted() {
    let mut site = Site::new();
    let mut rival = site.object("api").clone();
    rival["metadata"]["name"] = "beta".into();
    rival["spec"]["rules"][0]["matches"][0]["headers"] =
        json!([{"name": "x-beta", "type": "RegularExpression", "value": "(?!no).*"}]);
    site.put(rival);
    let report = site.doctor().0.to_string();
    assert!(report.contains("route-shadowed") && !report.contains("delete"), "{report}");
}

#[test]
fn the_fault_of_another_listener_or_route_is_not_blamed() {
    let mut site = Site::new();
    site.remove("api-tls");
    site.set("api", "/spec/hostnames", json!([]));
    site.set("edge", "/spec/listeners/0/name", "http");
    site.set("edge", "/spec/listeners/1/name", "https");
    site.add(
        "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: stray},
          spec: {parentRefs: [{name: edge, sectionName: gone}]}}",
    );
    let report = site.why("http://any.example/v1", 0, &["HTTPRoute default/api takes GET"]).to_string();
    assert!(!report.contains("api-tls") && !report.contains("stray"), "{report}");
    site.remove("stray");
    let report = site.why("http://any.example/v2", 1, &[]).to_string();
    assert!(!report.contains("api-tls"), "{report}");
}

#[test]
fn an_object_that_cannot_be_read_is_named_also_when_it_is_the_only_one() {
    for (name, pointer, url, others) in [
        ("shop", &*format!("{BACKEND}/port/number"), CART, &["edge", "api"][..]),
        ("edge", "/spec/listeners/0/port", API, &["shop"]),
        ("edge", "/spec/listeners/0/port", API, &["shop", "api"]),
    ] {
        let mut site = Site::new();
        site.set(name, pointer, "80");
        others.iter().for_each(|other| site.remove(other));
        site.why(url, 1, &[&format!("default/{name} is left out"), "invalid type"]);
        site.doctor().is(&["http/object-refused"]).tells(&["invalid type"]);
    }
}

#[test]
fn ingress_pods_that_are_down_are_the_one_cause() {
    let mut site = Site::new();
    site.remove("api");
    site.remove("edge");
    site.put(settings(json!({"ingress": {"enabled": true}})));
    site.add(CLASS);
    site.add(
        "{kind: Node, metadata: {name: one, uid: a}, spec: {podCIDRs: [10.0.0.0/24]},
          status: {addresses: [{type: InternalIP, address: 192.0.2.1}], conditions: [{type: Ready, status: 'True'}]}}",
    );
    site.add(
        "{kind: Deployment, metadata: {name: podwire-ingress, namespace: kube-system}, spec: {replicas: 0,
          template: {metadata: {labels: {app.kubernetes.io/name: podwire-ingress}}}}}",
    );
    site.add(
        "{kind: Service, metadata: {name: podwire-ingress, namespace: kube-system}, spec: {type: NodePort,
          selector: {app.kubernetes.io/name: podwire-ingress}, ports: [{port: 443, targetPort: 8443}]}}",
    );
    site.add("{kind: Pod, metadata: {name: done}, spec: {nodeName: one}, status: {phase: Succeeded}}");
    let down = site.objects.clone();
    site.cure(CART, "address", &["no ingress pod is ready"]);
    site.objects = down;
    site.heal("ingress-down", &["routes are not served", "Ingress default/shop"]);
}

#[test]
fn a_secret_that_the_proxy_may_not_read_is_named() {
    let mut site = Site::new();
    let only =
        |namespace: &str| settings(json!({"ingress": {"enabled": true, "secretNamespaces": [namespace]}}));
    site.put(only("other"));
    for (url, name) in [(CART, "shop-tls"), (API, "api-tls")] {
        let words = format!("Secret default/{name} is outside ingress.secretNamespaces");
        assert_eq!(site.why(url, 1, &[&words])["layer"], "certificate");
        site.doctor().tells(&[&words]);
    }
    site.put(only("default"));
    site.why(CART, 0, &[]);
    site.doctor().is(&[]);
}

#[test]
fn without_any_secret_in_the_files_certificates_are_unchecked() {
    let mut site = Site::new();
    site.remove("shop-tls");
    site.remove("api-tls");
    site.why(API, 0, &["? certificate", "the files have no Secret"]);
    site.doctor().is(&[]).could_not_check("the files have no Secret");
}

#[test]
fn a_bundle_tells_the_same_and_holds_no_key_password_or_token() {
    let mut site = Site::new();
    site.put(secret("shop-tls", &[HOST], -2));
    site.add("{kind: Secret, metadata: {name: users}, stringData: {auth: 'ann:{PLAIN}swordfish'}}");
    site.add("{kind: Secret, metadata: {name: unrelated}, stringData: {password: swordfish}}");
    site.annotate("auth-type", "basic");
    site.annotate("auth-secret", "users");
    site.annotate("auth-url", "http://gate.default.svc/check?token=swordfish");
    let header = json!([{"name": "authorization", "value": "swordfish"}]);
    site.set("api", "/spec/rules/0/matches/0/headers", header.clone());
    site.set(
        "api",
        "/spec/rules/0/filters",
        json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": header}}]),
    );
    let first = site.doctor().is(&["http/certificate-expired"]);
    site.machine.run("doctor -f site.json --bundle saved.json", "");
    assert_eq!(site.machine.doctor("-f saved.json").0, first.0);
    site.machine.why_tells(&format!("{CART} -f saved.json"), 1, &["expired on", "takes a password"]);

    let bundle = std::fs::read_to_string(site.machine.path("saved.json")).unwrap();
    let key =
        site.object("shop-tls")["stringData"]["tls.key"].as_str().unwrap().lines().nth(1).unwrap().to_owned();
    for secret in ["swordfish", "\"ann", "unrelated", "BEGIN", "tls.key", &key] {
        assert!(!bundle.replace("\"annotation", "").contains(secret), "{secret}");
    }
}
