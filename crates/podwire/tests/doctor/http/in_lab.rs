//! Predictions held against the real proxy and the real guard.

use podwire_lab::eventually;

use super::policy::READ_ONLY;
use super::{HOST, Site, secret};

impl Site {
    fn in_lab(mut self) -> Site {
        self.save();
        self.machine.says("lab up -f site.json --nodes 2", "");
        self.place = "";
        self
    }

    fn apply(&self) {
        self.save();
        self.machine.says("lab apply -f site.json", "");
    }

    #[track_caller]
    fn answers(&self, host: &str, request: &str, status: &str) {
        let script = format!("curl -sk -m 5 -o /dev/null -w '%{{http_code}}' {request} || true");
        eventually(&format!("{status} for {request}"), || {
            (self.machine.shell_on(host, &script) == status).then_some(())
        });
    }
}

#[test]
fn a_url_from_outside_fares_as_predicted() {
    const CART: &str = "https://shop.example/cart";
    let mut site = Site::new().in_lab();
    let report = site.why(CART, 0, &["✓ address", "leads to 1 ingress pod", "was answered by both backends"]);
    let address = report["steps"][0]["text"].as_str().unwrap().split(':').next().unwrap().to_owned();
    let request = |path| format!("--resolve {HOST}:443:{address} https://{HOST}{path}");
    site.answers("outside", &request("/cart"), "200");
    site.answers("outside", &request("/carts"), "404");
    site.why(&format!("http://{address}/cart"), 1, &["blocked at host"]);
    site.why(&format!("http://{address}/cart -H host:{HOST}"), 0, &["with 308"]);
    site.machine.finds(&[]);

    site.add("{kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {matchLabels: {app: web}}}}");
    site.put(secret("shop-tls", &[HOST], -2));
    site.apply();
    let report =
        site.why(CART, 1, &["blocked at certificate", "✗ ingress-policy", "got no answer, as expected"]);
    site.follow(&report["fix"]);
    site.apply();
    site.why(CART, 0, &["✓ probe"]);
}

#[test]
fn a_guard_denies_as_predicted_and_one_that_is_down_is_named() {
    let mut site = Site::new();
    site.objects.retain(|it| ["Deployment", "Service", "Pod"].contains(&it["kind"].as_str().unwrap()));
    site.add(READ_ONLY);
    let mut site = site.in_lab();
    site.answers("client", "-X POST http://web/cart", "403");
    let report = site.why(
        "client http://web/cart -X POST",
        1,
        &["blocked at http-policy", "a handshake, and no request"],
    );
    site.follow(&report["fix"]);
    site.apply();
    site.answers("client", "-X POST http://web/cart", "200");
    site.why("client http://web/cart -X POST", 0, &["✓ http-policy"]);

    // The process that has this node's port, in this lab.
    site.machine
        .shell_on("node-0", "kill -9 $(ss -Htlnp 'sport = 10458' | sed -n '1s/.*pid=\\([0-9]*\\).*/\\1/p')");
    site.why("client http://web/cart", 1, &["partial", "the HTTP guard on node-0 does not run"]);
    site.machine.finds(&["http/guard-down"]).tells(&["Node node-0", "podwire lab apply"]);
    site.apply();
    site.why("client http://web/cart", 0, &[]);
    site.machine.finds(&[]);
}
