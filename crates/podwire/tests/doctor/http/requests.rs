//! `why` on a URL from outside.

use serde_json::json;

use super::Site;

#[test]
fn a_url_is_taken_through_every_layer() {
    let site = Site::new();
    for (url, owner) in [
        ("https://shop.example/cart/1", "Ingress default/shop"),
        ("https://api.example/v1", "HTTPRoute default/api"),
    ] {
        let report =
            site.why(&format!("-X post {url}"), 0, &[&format!("{owner} takes POST"), "is valid for"]);
        let mut layers = Vec::from_iter(
            report["steps"].as_array().unwrap().iter().map(|it| it["layer"].as_str().unwrap()),
        );
        layers.dedup();
        let expected = "address class host path certificate backend endpoints egress-policy dataplane route ingress-policy listener";
        assert_eq!(layers.join(" "), expected);
    }
    site.doctor().is(&[]);
}

#[test]
fn a_url_that_no_rule_takes_is_led_to_the_nearest() {
    let mut site = Site::new();
    site.cure("https://shpo.example/cart", "host", &["no route has the host shpo.example"]);
    site.cure("https://shop.example/carts", "path", &["404", "has the prefix /cart"]);
    site.cure("https://shop.example/cart/../v1", "path", &["matches GET /v1"]);
    site.cure("http://api.example:8080/v1", "address", &["not by http on 8080"]);
    site.set("shop", "/spec/tls", json!([]));
    site.cure("https://shop.example/cart", "certificate", &["self-signed"]);

    site.set("api", "/spec/rules/0/matches/0/method", "POST");
    site.set("api", "/spec/rules/0/matches/0/headers", json!([{"name": "Version", "value": "2"}]));
    site.why("http://api.example/v1", 1, &["with the method POST and the header version"]);
    site.why("http://api.example/v1 -X POST -H version:2", 0, &[]);
    site.set("api", "/spec/parentRefs/0/sectionName", "third");
    site.why("http://api.example/v1", 1, &["blocked at host", "no listener with the sectionName"]);
    site.add("{kind: IngressClass, metadata: {name: other}, spec: {controller: example.org/other}}");
    site.set("shop", "/spec/ingressClassName", "other");
    site.why("https://shop.example/cart", 2, &["left to the controller example.org/other"]);
}

#[test]
fn annotations_that_redirect_guard_or_close_are_told() {
    const CART: &str = "203.0.113.9 https://shop.example/cart";
    let mut site = Site::new();
    site.why(
        "http://shop.example/cart",
        0,
        &["redirects to https://shop.example/cart with 308", "✓ certificate"],
    );
    site.annotate("limit-rps", "5");
    site.annotate("auth-url", "http://gate.default.svc/check");
    site.why(CART, 0, &["limited to 5 a second", "has http://gate.default.svc/check decide"]);
    site.annotate("whitelist-source-range", "10.0.0.0/8");
    site.why("https://shop.example/cart", 2, &["give the client's address as FROM"]);
    site.cure(CART, "annotation", &["admits only 10.0.0.0/8, so 203.0.113.9 gets 403"]);
    site.annotate("permanent-redirect", "https://example.org/moved");
    site.why(CART, 0, &["redirects to https://example.org/moved with 301"]);
    site.annotate("auth-tls-verify-client", "on");
    site.why(CART, 1, &["blocked at annotation", "auth-tls-verify-client closes the routes"]);
}

#[test]
fn the_way_from_the_ingress_pods_to_the_backend_is_judged() {
    const CART: &str = "https://shop.example/cart";
    let mut site = Site::new();
    site.add("{kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}");
    site.cure(CART, "ingress-policy", &["8080/TCP from deployment/podwire-ingress"]);
    site.add("{kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 81}]}}");
    site.cure(CART, "listener", &["the targetPort is wrong"]);
    site.add("{kind: HTTPPolicy, metadata: {name: only}, spec: {podSelector: {}, ports: [8080], rules: [{paths: [{prefix: /cart}]}]}}");
    site.why(CART, 0, &["HTTPPolicy default/only rules[0] allows GET /cart"]);
    site.annotate("rewrite-target", "/basket");
    site.cure(CART, "http-policy", &["GET /basket from deployment/podwire-ingress gets 403"]);

    let shares = json!([{"name": "web", "port": 80, "weight": 9}, {"name": "web", "port": 81}]);
    site.set("api", "/spec/rules/0/backendRefs", shares);
    site.objects.retain(|it| it["kind"] != "HTTPPolicy");
    site.cure("http://api.example/v1", "backend", &["partial", "9 of every 10 requests", "has no port 81"]);
}

#[test]
fn a_request_that_cannot_be_is_a_wrong_call() {
    let site = Site::new();
    for (question, complaint) in [
        ("client", "or a URL alone"),
        ("client web -X POST", "needs a URL"),
        ("http://shop.example -X G3T", "is no HTTP method"),
        ("http://shop.example -H plain", "NAME: VALUE"),
        ("http://shop.example/a/..%2fb", "would answer 400"),
    ] {
        site.why(question, 2, &[complaint]);
    }
}
