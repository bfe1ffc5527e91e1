//! What cluster names resolve to.

use std::collections::BTreeSet;

use hickory_proto::rr::RecordType::{A, AAAA, AXFR, CNAME, HTTPS, NS, PTR, SOA, SRV, TXT};
use hickory_proto::rr::{Name, RecordType};
use podwire_model::ObjectName;
use podwire_model::names::{NameChange, ServiceNames};
use serde_json::json;

use crate::harness::*;

/// Names are relative to the cluster domain, and so are those in `expected` that end with `@`.
#[track_caller]
fn check(cases: &[(&str, RecordType, &str)]) {
    for &(name, rtype, expected) in cases {
        let found = ask(&format!("{name}.cluster.local"), rtype);
        assert_eq!(found, expected.replace('@', "shop.svc.cluster.local."), "{name} {rtype}");
    }
}

fn reverse(address: &str) -> String {
    ask(&Name::from(ip(address)).to_ascii(), PTR)
}

#[test]
fn dns_1_2_3_9_a_service_has_addresses_ports_and_a_reverse_name() {
    let dns = Dns::start(defaults());
    let cluster_ips = vec![ip("10.96.0.21"), ip("fd00:96::21")];
    dns.put(
        "dual",
        ServiceNames { cluster_ips, ports: [port("http", 80)].into(), ..ServiceNames::default() },
    );
    check(&[
        ("dns-version", TXT, "1.1.0"),
        ("WEB.Shop.svc", A, "10.96.0.20"),
        ("dual.shop.svc", AAAA, "fd00:96::21"),
        ("_http._tcp.dual.shop.svc", SRV, "0 100 80 dual.@"),
        ("web.shop.svc", SRV, "0 100 80 web.@, 0 100 81 web.@"),
        ("_http._udp.web.shop.svc", SRV, "NXDOMAIN"),
        ("_._tcp.web.shop.svc", SRV, "NXDOMAIN"),
        ("*.shop.svc", A, "NXDOMAIN"),
        ("any.any.svc", SRV, "NXDOMAIN"),
    ]);
    assert_eq!(data(&reply_to("dual.shop.svc.cluster.local", SRV).additionals), "10.96.0.21, fd00:96::21");
    assert_eq!(reverse("10.96.0.20"), "web.shop.svc.cluster.local.");
    assert_eq!(reverse("fd00:96::21"), "dual.shop.svc.cluster.local.");
}

#[test]
fn dns_4_5_6_8_endpoints_have_names() {
    let dns = Dns::start(defaults());
    dns.put("idle", ServiceNames::default());
    check(&[
        ("db.shop.svc", A, "10.244.1.1, 10.244.1.2"),
        ("idle.shop.svc", A, "NXDOMAIN"),
        ("db-0.db.shop.svc", A, "10.244.1.1"),
        ("db-0.db.shop.svc", AAAA, "fd00::1"),
        ("10-244-1-2.db.shop.svc", A, "10.244.1.2"),
        ("10-244-1-1.db.shop.svc", A, "NXDOMAIN"),
        ("_http._tcp.db.shop.svc", SRV, "0 100 5432 10-244-1-2.db.@, 0 100 5432 db-0.db.@"),
        ("10-244-0-5.web.shop.svc", A, "10.244.0.5"),
        ("fd00-244--0.web.shop.svc", AAAA, "fd00:244::"),
    ]);
    let glue = reply_to("db-0.db.shop.svc.cluster.local", SRV).additionals;
    assert_eq!(data(&glue), "10.244.1.1, fd00::1");
    assert_eq!(glue[1].name.to_ascii(), "db-0.db.shop.svc.cluster.local.");
    assert_eq!(reverse("fd00::1"), "db-0.db.shop.svc.cluster.local.");
    assert_eq!(reverse("10.244.0.5"), "10-244-0-5.web.shop.svc.cluster.local.");
}

#[test]
fn dns_15_a_change_leaves_nothing_of_the_old_records() {
    let dns = Dns::start(defaults());
    let upstream = Upstream::scripted(STUB, |query, _| vec![answer(query, [])]);
    dns.put(
        "db",
        ServiceNames { groups: [group(1, &[("10.244.0.5", Some("new"))])].into(), ..ServiceNames::default() },
    );
    assert_eq!(
        reverse("10.244.0.5"),
        "10-244-0-5.web.shop.svc.cluster.local., new.db.shop.svc.cluster.local."
    );
    dns.server.apply(vec![
        NameChange::Service(ObjectName::new("shop", "web"), None),
        NameChange::Namespace("empty".into(), false),
    ]);
    assert_eq!(reverse("10.244.0.5"), "new.db.shop.svc.cluster.local.");
    check(&[
        ("web.shop.svc", A, "NXDOMAIN"),
        ("db-0.db.shop.svc", A, "NXDOMAIN"),
        ("empty.svc", A, "NXDOMAIN"),
    ]);
    assert_eq!([reverse("10.96.0.20"), reverse("10.244.1.1")], ["NODATA", "NODATA"]);
    assert_eq!(upstream.names(), ["20.0.96.10.in-addr.arpa.", "1.1.244.10.in-addr.arpa."]);
}

#[test]
fn dns_7_an_external_name_is_followed() {
    let dns = Dns::start(defaults());
    let _upstream = Upstream::giving(STUB, 1);
    let aliases =
        [("out", "db.example"), ("in", WEB), ("two", "out.shop.svc.cluster.local"), ("ip", "192.0.2.7")];
    for (name, target) in
        aliases.into_iter().chain([("gone", "missing.example"), ("me", "me.shop.svc.cluster.local")])
    {
        dns.alias(name, target);
    }
    check(&[
        ("out.shop.svc", CNAME, "db.example."),
        ("out.shop.svc", A, "192.0.2.1, db.example."),
        ("in.shop.svc", A, "10.96.0.20, web.@"),
        ("in.shop.svc", AAAA, "web.@"),
        ("gone.shop.svc", A, "missing.example."),
        ("ip.shop.svc", A, "NXDOMAIN"),
        ("me.shop.svc", A, "SERVFAIL"),
    ]);
    let reply = reply_to("Two.shop.svc.cluster.local", A);
    let owners: Vec<_> = reply.answers.iter().map(|record| record.name.to_ascii()).collect();
    assert_eq!(owners, ["Two.shop.svc.cluster.local.", "out.shop.svc.cluster.local.", "db.example."]);

    dns.alias("link1", WEB);
    for n in 2..=11 {
        dns.alias(&format!("link{n}"), &format!("link{}.shop.svc.cluster.local", n - 1));
    }
    assert_eq!(reply_to("link10.shop.svc.cluster.local", A).answers.len(), 11);
    check(&[("link11.shop.svc", A, "SERVFAIL")]);
}

#[test]
fn dns_10_pod_records_follow_the_mode() {
    let dns = Dns::start(defaults());
    check(&[
        ("1-2-3-4.empty.pod", A, "1.2.3.4"),
        ("1-2-3-4.empty.pod", AAAA, "NODATA"),
        ("fd00--5.shop.pod", AAAA, "fd00::5"),
        ("1-2-3-4.nowhere.pod", A, "NXDOMAIN"),
        ("1-2-3-400.shop.pod", A, "NXDOMAIN"),
    ]);
    dns.server.configure(&settings(json!({"podRecords": "verified"}))).unwrap();
    let pod = |name, exists: bool| {
        NameChange::Pod(ObjectName::new("shop", name), exists.then(|| vec![ip("1.2.3.4")]))
    };
    dns.server.apply(vec![pod("old", true), pod("new", true), pod("old", false)]);
    check(&[("1-2-3-4.shop.pod", A, "1.2.3.4"), ("1-2-3-4.empty.pod", A, "NXDOMAIN")]);
    dns.server.apply(vec![pod("new", false)]);
    check(&[("1-2-3-4.shop.pod", A, "NXDOMAIN")]);
    dns.server.configure(&settings(json!({"podRecords": "disabled"}))).unwrap();
    check(&[("1-2-3-4.shop.pod", A, "NXDOMAIN")]);
}

#[test]
fn dns_11_answers_are_authoritative_and_shuffled() {
    let _dns = Dns::start(defaults());
    let replies: Vec<_> = (0..64).map(|_| reply_to("db.shop.svc.cluster.local", A)).collect();
    assert!(replies.iter().all(|reply| reply.metadata.authoritative && reply.answers[0].ttl == 30));
    assert_eq!(replies.iter().map(|reply| data(&reply.answers[..1])).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn dns_12_13_a_missing_type_is_not_a_missing_name() {
    let _dns = Dns::start(json!({"ttl": 7, "address": "10.96.0.10"}));
    let upstream = Upstream::giving(STUB, 1);
    for name in ["web.shop.svc", "svc", "pod", "empty.svc", "shop.pod", "dns-version"] {
        check(&[(name, AAAA, "NODATA"), (name, HTTPS, "NODATA")]);
    }
    for name in ["nowhere.svc", "x", "x.shop.svc", "a.b.c.web.shop.svc", "www.example.com.shop.svc"] {
        check(&[(name, A, "NXDOMAIN")]);
    }
    for (name, rtype) in [("cluster.local", A), ("x.cluster.local", A), ("cluster.local", SOA)] {
        let reply = reply_to(name, rtype);
        let soa = if rtype == SOA { &reply.answers[0] } else { &reply.authorities[0] };
        let text = soa.data.to_string();
        assert_eq!((soa.name.to_ascii().as_str(), soa.ttl), ("cluster.local.", 7));
        assert!(
            text.starts_with("ns.dns.cluster.local. hostmaster.cluster.local.")
                && text.ends_with(" 7200 1800 86400 7"),
            "{text}"
        );
    }
    assert_eq!(ask("cluster.local", NS), "ns.dns.cluster.local.");
    check(&[("ns.dns", A, "10.96.0.10")]);
    assert_eq!(summary(&over_tcp(&query("cluster.local", AXFR))), "REFUSED");
    assert!(upstream.names().is_empty());
}

#[test]
fn dns_14_f24_nothing_is_denied_before_the_first_sync() {
    let dns = Dns::unsynced(defaults());
    let _upstream = Upstream::giving(STUB, 1);
    assert_eq!([ask(WEB, A), ask("www.example", A)], ["SERVFAIL", "192.0.2.1"]);
    dns.server.set_synced();
    assert_eq!(ask(WEB, A), "NXDOMAIN");
}

#[test]
fn another_cluster_domain_replaces_the_usual_one() {
    let _dns = Dns::start(json!({"domain": "K8s.example."}));
    let _upstream = Upstream::giving(STUB, 1);
    assert_eq!([ask("web.shop.svc.k8s.example", A), ask(WEB, A)], ["10.96.0.20", "192.0.2.1"]);
    assert_eq!(reverse("10.96.0.20"), "web.shop.svc.k8s.example.");
}

#[test]
fn every_listed_record_is_served() {
    let dns = Dns::start(json!({"hosts": {"nas.example": ["192.0.2.9"]}}));
    dns.alias("out", "db.example");
    let records = dns.server.records();
    assert_eq!(records.len(), 18, "{records:#?}");
    for record in records {
        let served = ask(&record.name, record.record_type.parse().unwrap());
        assert!(served.split(", ").any(|data| data == record.data.trim_matches('"')), "{record:?}: {served}");
    }
}
