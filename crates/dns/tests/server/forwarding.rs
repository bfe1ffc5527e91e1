//! Outside names.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType::{A, AAAA};
use serde_json::json;

use crate::harness::*;

#[test]
fn dns_16_18_f21_a_loopback_stub_is_asked_once_and_over_the_clients_transport() {
    let dns = Dns::start(defaults());
    let upstream = Upstream::giving(STUB, 1);
    for name in ["www.example.", "WWW.Example."] {
        let reply = reply_to(name, A);
        assert_eq!(
            (summary(&reply).as_str(), reply.answers[0].name.to_ascii().as_str()),
            ("192.0.2.1", name)
        );
        assert!(reply.answers[0].ttl <= 30 && reply.edns.is_none());
        assert_eq!(ask("missing.example", A), "NXDOMAIN");
    }
    for name in ["one.example", "two.example"] {
        assert_eq!(summary(&over_tcp(&query(name, A))), "192.0.2.1");
    }
    let seen = upstream.seen();
    assert_eq!(seen.iter().map(|seen| seen.tcp).collect::<Vec<_>>(), [false, false, true, true]);
    assert_eq!(seen[2].from, seen[3].from, "the connection is used again");
    eventually("there is no fault", || dns.server.faults().is_empty());
}

#[test]
fn ids_and_ports_vary_and_only_the_true_reply_counts() {
    let _dns = Dns::start(defaults());
    let upstream = Upstream::scripted(STUB, |asked, _| {
        let wrong = [Ipv4Addr::new(203, 0, 113, 66)];
        let mut replies = vec![answer(asked, wrong); 3];
        replies[0].metadata.id ^= 1;
        replies[1].queries = query("other.example", A).queries;
        replies[2].queries[0].query_type = AAAA;
        replies.extend([asked.clone(), answer(asked, [[192, 0, 2, 1].into()])]);
        replies
    });
    for n in 0..50 {
        let mut message = query(&format!("n{n}.example"), A);
        message.metadata.id = 7;
        assert_eq!(summary(&Client::new().exchange(&message)), "192.0.2.1");
    }
    for field in [|seen: &Seen| seen.id, |seen: &Seen| seen.from.port()] {
        let steps: BTreeSet<_> =
            upstream.seen().windows(2).map(|pair| field(&pair[1]).wrapping_sub(field(&pair[0]))).collect();
        assert!(steps.len() > 40);
    }
}

#[test]
fn dns_16_an_error_moves_on_but_any_reply_is_passed_back() {
    let _dns = Dns::start(
        json!({"upstreams": ["127.0.0.54", "127.0.0.55", "127.0.0.56"], "upstreamOrder": "sequential"}),
    );
    let failing = Upstream::scripted("127.0.0.55", |query, _| vec![error(query, ResponseCode::ServFail)]);
    let spare = Upstream::giving("127.0.0.56", 1);
    assert_eq!(ask("www.example", A), "SERVFAIL");
    assert_eq!((failing.seen().len(), spare.seen().len()), (1, 0));
}

#[test]
fn dns_17_a_silent_upstream_is_avoided_until_it_answers() {
    let dns = Dns::start(
        json!({"upstreams": ["127.0.0.54", "127.0.0.55"], "upstreamOrder": "sequential", "cache": {"size": 0}}),
    );
    let awake = Arc::new(AtomicBool::new(false));
    let is_awake = awake.clone();
    let first = Upstream::scripted("127.0.0.54", move |query, _| {
        is_awake.load(Ordering::Relaxed).then(|| answer(query, [[192, 0, 2, 1].into()])).into_iter().collect()
    });
    let _second = Upstream::giving("127.0.0.55", 2);
    eventually("the first is no longer asked", || {
        let before = first.seen().len();
        assert_eq!(ask("www.example", A), "192.0.2.2");
        first.seen().len() == before
    });
    assert!(dns.server.faults().is_empty());
    awake.store(true, Ordering::Relaxed);
    eventually("the first is back", || ask("www.example", A) == "192.0.2.1");
}

#[test]
fn dns_17_when_all_are_down_one_is_tried_anyway() {
    let dns = Dns::start(defaults());
    eventually("the fault shows", || dns.has_fault("127.0.0.53 (from /") && dns.has_fault("does not answer"));
    let _deaf_to_probes = Upstream::scripted(STUB, |query, _| {
        (query.queries[0].query_type == A)
            .then(|| answer(query, [[192, 0, 2, 1].into()]))
            .into_iter()
            .collect()
    });
    assert_eq!(ask("www.example", A), "192.0.2.1");
}

#[test]
fn dns_19_f21_our_own_address_is_never_asked() {
    let dns = Dns::start(json!({"upstreams": [ADDRESS]}));
    assert_eq!([ask("www.example", A), ask(WEB, A)], ["SERVFAIL", "10.96.0.20"]);
    assert!(
        dns.has_fault("127.0.0.10 (from dns.upstreams) is cluster DNS itself"),
        "{:?}",
        dns.server.faults()
    );
    assert!(!dns.metrics().contains("coredns_forward_requests_total{"));
}

#[test]
fn dns_19_f21_a_loop_through_another_server_is_found_and_forgotten() {
    let dns = Dns::start(defaults());
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    let relay = Upstream::scripted(STUB, move |query, _| {
        if is_mended.load(Ordering::Relaxed) {
            return vec![answer(query, [[192, 0, 2, 1].into()])];
        }
        Client::new().send(query);
        Vec::new()
    });
    assert_eq!(ask("www.example", A), "SERVFAIL");
    assert!(relay.seen().len() <= 2, "the query went round");
    eventually("the loop is found", || dns.has_fault("sends queries back to cluster DNS"));
    assert_eq!([ask("other.example", A), ask(WEB, A)], ["SERVFAIL", "10.96.0.20"]);
    mended.store(true, Ordering::Relaxed);
    eventually("the loop is forgotten", || ask("www.example", A) == "192.0.2.1");
    assert!(!dns.has_fault("loop"));
}

#[test]
fn f22_a_storm_from_one_client_leaves_room_for_others() {
    let dns = Dns::start(json!({"maxConcurrent": 20, "stubDomains": {"well.example": ["127.0.0.54"]}}));
    let (silent, _well) = (Upstream::silent(STUB), Upstream::giving("127.0.0.54", 1));
    let (storm, other) = (Client::at("127.0.0.66"), Client::new());
    for n in 0..50 {
        storm.send(&query(&format!("n{n}.example"), A));
        storm.send(&query(&format!("n{n}.example.shop.svc.cluster.local"), A));
    }
    assert_eq!(summary(&other.exchange(&query(WEB, A))), "10.96.0.20");
    assert_eq!(summary(&other.exchange(&query("www.well.example", A))), "192.0.2.1");
    let replies: Vec<_> = (0..100).map(|_| summary(&storm.receive())).collect();
    let count = |code: &str| replies.iter().filter(|reply| *reply == code).count();
    assert_eq!([count("NXDOMAIN"), count("REFUSED"), count("SERVFAIL")], [50, 40, 10]);
    assert!(silent.names().iter().all(|name| !name.contains("cluster.local")));
    assert!(dns.metrics().contains("coredns_forward_max_concurrent_rejects_total 40"));
}

#[test]
fn f23_oversized_and_truncated_replies_resolve() {
    let _dns = Dns::start(defaults());
    let _upstream = Upstream::scripted(STUB, |query, tcp| {
        let cut = !tcp && query.queries[0].name.to_ascii() == "polite.example.";
        let mut reply = answer(query, (0..if cut { 0 } else { 300 }).map(Ipv4Addr::from_bits));
        reply.metadata.truncation = cut;
        vec![reply]
    });
    for name in ["oversized.example", "polite.example"] {
        let plain = reply_to(name, A);
        assert!(plain.metadata.truncation && plain.answers.len() > 20);
        assert_eq!(over_tcp(&query(name, A)).answers.len(), 300);
    }
}

#[test]
fn the_resolver_file_is_read_again_when_it_changes() {
    let dns = Dns::start(defaults());
    let _upstreams = [Upstream::giving(STUB, 1), Upstream::giving("127.0.0.54", 2)];
    assert_eq!(ask("www.example", A), "192.0.2.1");
    fs::write(&dns.resolv_conf, "nameserver 127.0.0.54\n").unwrap();
    eventually("the new server is used", || ask("www.example", A) == "192.0.2.2");
}

#[test]
fn f25_draining_leaves_no_query_unanswered() {
    let dns = Dns::start(defaults());
    let upstream = Upstream::silent(STUB);
    let client = Client::new();
    client.send(&query("www.example", A));
    eventually("the query waits", || !upstream.seen().is_empty());
    (0..50).for_each(|_| client.send(&query(WEB, A)));
    dns.server.drain();
    drop(dns);
    assert_eq!((0..51).filter(|_| summary(&client.receive()) == "SERVFAIL").count(), 1);
}

#[test]
fn dns_25_metrics_have_the_names_and_labels_of_coredns() {
    let dns = Dns::start(defaults());
    let _upstream = Upstream::giving(STUB, 1);
    for name in [WEB, "x.cluster.local", "www.example", "www.example"] {
        ask(name, A);
    }
    over_tcp(&query(WEB, AAAA));
    let metrics = dns.metrics().replace(r#"server="dns://:53",zone=".",view="""#, "S");
    for line in [
        r#"coredns_dns_requests_total{S,proto="udp",family="1",type="A"} 4"#,
        r#"coredns_dns_requests_total{S,proto="tcp",family="1",type="AAAA"} 1"#,
        r#"coredns_dns_responses_total{S,rcode="NXDOMAIN",plugin="kubernetes"} 1"#,
        r#"coredns_dns_request_duration_seconds_count{S} 5"#,
        r#"coredns_dns_request_size_bytes_bucket{le="100.0",S,proto="udp"} 4"#,
        r#"coredns_dns_request_size_bytes_bucket{le="+Inf",S,proto="udp"} 4"#,
        r#"coredns_cache_hits_total{server="dns://:53",zones=".",view="",type="success"} 1"#,
        r#"coredns_cache_misses_total{server="dns://:53",zones=".",view=""} 1"#,
        r#"coredns_forward_responses_total{to="127.0.0.53:53",rcode="NOERROR"} 1"#,
        r#"coredns_proxy_request_duration_seconds_count{proxy_name="forward",to="127.0.0.53:53",rcode="NOERROR"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
    }
}

#[test]
fn an_upstream_without_edns_is_asked_once_more_without_it() {
    let _dns = Dns::start(defaults());
    let upstream = Upstream::scripted(STUB, |asked, _| {
        let mut reply = answer(asked, [[192, 0, 2, 1].into()]);
        if asked.edns.is_some() || asked.queries[0].name.to_ascii() == "never.example." {
            reply = error(asked, ResponseCode::FormErr);
            reply.queries.clear();
        }
        reply.edns = None;
        vec![reply]
    });
    assert_eq!(ask("udp.example", A), "192.0.2.1");
    assert_eq!(summary(&over_tcp(&query("tcp.example", A))), "192.0.2.1");
    assert_eq!(ask("never.example", A), "FORMERR");
    assert_eq!(upstream.names(), [["udp.example."; 2], ["tcp.example."; 2], ["never.example."; 2]].concat());
}
