//! Predictions held against the real proxy and the real guard.

use std::fs;
use std::path::{Path, PathBuf};

use podwire_lab::{Signal, eventually};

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

    /// The one in that node's network namespace, which is this lab's alone.
    fn kill_guard(&self, node: &str) {
        let network = self.machine.shell_on(node, "readlink /proc/self/ns/net");
        let is_it = |process: &PathBuf| {
            process.join("ns/net").read_link().is_ok_and(|it| it == Path::new(network.trim()))
                && fs::read_to_string(process.join("cmdline")).is_ok_and(|it| it.contains("\0http-guard\0"))
        };
        let process = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path()).find(is_it).unwrap();
        let id = process.file_name().unwrap().to_str().unwrap().parse().unwrap();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), Signal::SIGKILL).unwrap();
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

    site.kill_guard("node-0");
    site.why("client http://web/cart", 1, &["partial", "the HTTP guard on node-0 does not run"]);
    site.machine.finds(&["http/guard-down"]).tells(&["Node node-0", "podwire lab apply"]);
    site.apply();
    site.why("client http://web/cart", 0, &[]);
    site.machine.finds(&[]);
}
