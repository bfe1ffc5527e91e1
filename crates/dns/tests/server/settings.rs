//! Stub domains, hosts, rewrites and autopath, each changed while the server runs.

use hickory_proto::rr::RecordType::{A, AAAA, MX, PTR};
use serde_json::json;

use crate::harness::*;

#[test]
fn dns_21_the_longest_stub_domain_wins_at_once() {
    let dns = Dns::start(defaults());
    let upstreams =
        [Upstream::giving(STUB, 1), Upstream::giving("127.0.0.54", 2), Upstream::giving("127.0.0.55", 3)];
    assert_eq!(ask("a.lab.example", A), "192.0.2.1");
    let stubs = json!({"lab.example": ["127.0.0.54"], "in.lab.example": ["127.0.0.55:53"], "vm.cluster.local": ["127.0.0.55"], "local": ["127.0.0.54"]});
    dns.server.configure(&settings(json!({"stubDomains": stubs, "forceTcp": true}))).unwrap();
    let names = ["a.lab.example", "a.in.lab.example", "slab.example", "a.vm.cluster.local", WEB];
    assert_eq!(
        names.map(|name| ask(name, A)),
        ["192.0.2.2", "192.0.2.3", "192.0.2.1", "192.0.2.3", "10.96.0.20"]
    );
    assert!(upstreams[2].seen().iter().all(|seen| seen.tcp));
}

#[test]
fn dns_22_hosts_come_before_everything_else() {
    let dns = Dns::start(defaults());
    let hosts = json!({"NAS.example": ["192.0.2.9", "2001:db8::9"], WEB: ["192.0.2.8"]});
    dns.server.configure(&settings(json!({"hosts": hosts}))).unwrap();
    assert_eq!([A, AAAA, MX].map(|rtype| ask("nas.example", rtype)), ["192.0.2.9", "2001:db8::9", "NODATA"]);
    assert_eq!([ask("9.2.0.192.in-addr.arpa", PTR), ask(WEB, A)], ["nas.example.", "192.0.2.8"]);
}

#[test]
fn dns_23_rewritten_answers_carry_the_name_that_was_asked() {
    let dns = Dns::start(defaults());
    let upstream = Upstream::giving(STUB, 1);
    let rewrites = json!([
        {"from": "shop.example", "to": WEB},
        {"match": "prefix", "from": "www.shop.svc", "to": "web.shop.svc"},
        {"match": "suffix", "from": ".internal", "to": ".svc.cluster.local"},
        {"match": "substring", "from": ".store.", "to": ".shop."},
        {"match": "regex", "from": r"^(\w+)-(\w+)\.apps\.example\.$", "to": "{1}.{2}.svc.cluster.local"},
        {"match": "suffix", "from": "shop.example", "to": "elsewhere.example"},
    ]);
    dns.server.configure(&settings(json!({"rewrites": rewrites}))).unwrap();
    for name in [
        "Shop.example.",
        "www.shop.svc.cluster.local.",
        "web.shop.internal.",
        "web.store.svc.cluster.local.",
        "web-shop.apps.example.",
    ] {
        let reply = reply_to(name, A);
        assert_eq!(
            (summary(&reply).as_str(), reply.answers[0].name.to_ascii().as_str()),
            ("10.96.0.20", name)
        );
    }
    assert_eq!([ask("shop.example", AAAA), ask("no.shop.internal", A)], ["NODATA", "NXDOMAIN"]);
    assert_eq!(reply_to("a.shop.example", A).answers[0].name.to_ascii(), "a.shop.example.");
    assert_eq!(upstream.names(), ["a.elsewhere.example."]);
}

#[test]
fn dns_24_autopath_answers_the_first_query_of_a_search() {
    let dns = Dns::start(json!({"autopath": true}));
    let upstream = Upstream::giving(STUB, 1);
    let first = |name: &str| ask(&format!("{name}.empty.svc.cluster.local"), A);
    assert_eq!(first("www.example"), "NXDOMAIN", "the client is unknown");
    dns.server.set_client(ip("127.0.0.1"), Some("empty".into()));
    assert_eq!(first("web.shop"), "10.96.0.20, web.shop.svc.cluster.local.");
    assert_eq!(first("www.example"), "192.0.2.1, www.example.");
    assert_eq!(upstream.names(), ["www.example.corp.example.", "www.example."]);
    assert_eq!(first("missing.example"), "NXDOMAIN");
    assert_eq!(ask("www.example.shop.svc.cluster.local", A), "NXDOMAIN", "not this client's search domain");
    dns.server.configure(&settings(defaults())).unwrap();
    assert_eq!(first("www.example"), "NXDOMAIN");
}

#[test]
fn bad_settings_are_explained_and_the_old_ones_stay() {
    let dns = Dns::start(json!({"hosts": {"nas.example": ["192.0.2.9"]}}));
    for (values, expected) in [
        (json!({"domain": "a..b"}), r#"dns.domain: "a..b" is not a domain name"#),
        (json!({"ttl": 9999}), "dns.ttl: 9999 is out of range; use 0 to 3600"),
        (json!({"hosts": {"a\nb": ["192.0.2.1"]}}), r#"dns.hosts: "a\nb" is not a domain name"#),
        (json!({"stubDomains": {"a": []}}), "dns.stubDomains.a: has no servers"),
        (json!({"stubDomains": {"cluster.local.": ["192.0.2.1"]}}), "is the cluster domain"),
        (json!({"upstreams": vec!["192.0.2.1"; 16]}), "dns.upstreams: has 16 entries; the limit is 15"),
        (json!({"rewrites": [{"match": "regex", "from": "(", "to": "a"}]}), "dns.rewrites[0].from"),
        (json!({"rewrites": [{"match": "regex", "from": "(a{99}){999}", "to": "a"}]}), "size limit"),
        (json!({"rewrites": [{"match": "regex", "from": "(a)", "to": "{2}"}]}), "groups {0} to {1}"),
    ] {
        let error = dns.server.configure(&settings(values)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(ask("nas.example", A), "192.0.2.9");
}
