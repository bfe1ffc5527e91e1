//! What balancers, the kubelet and Prometheus ask the agent.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::support::*;

#[test]
fn svc_29_30_healthz_and_livez_differ_on_a_node_that_is_leaving() {
    let lab = lab().nodes(1).start().unwrap();
    let ask = |family, path| get(&lab.outside(), (lab.node(0).address(family), 10256), path).unwrap();
    for family in Family::BOTH {
        for (path, eligible) in [("/healthz", json!(true)), ("/livez", json!(null))] {
            let (page, yes) = (ask(family, path), json!(true));
            let body = page.json();
            assert_eq!((page.code, &body["healthy"], &body["nodeEligible"]), (200, &yes, &eligible));
            assert_eq!([&body["status"]["IPv4"]["healthy"], &body["status"]["IPv6"]["healthy"]], [&yes; 2]);
            assert!(body["lastUpdated"].is_string() && body["currentTime"].is_string(), "{body}");
        }
    }
    assert_eq!(ask(V4, "/metrics").code, 404);

    for leaving in [
        "metadata: {name: node-0}, spec: {taints: [{key: ToBeDeletedByClusterAutoscaler, effect: NoSchedule}]}",
        "metadata: {name: node-0, deletionTimestamp: '2030-01-01T00:00:00Z'}",
    ] {
        lab.apply(&format!("{{kind: Node, {leaving}}}")).unwrap();
        let page = ask(V4, "/healthz");
        assert_eq!((page.code, &page.json()["nodeEligible"]), (503, &json!(false)), "{leaving}");
        assert_eq!(ask(V4, "/livez").code, 200);
    }
    assert_eq!(metric(&lab, "kubeproxy_proxy_healthz_total{code=\"503\"}"), Some(2.0));
    assert_eq!(metric(&lab, "kubeproxy_proxy_livez_total{code=\"200\"}"), Some(4.0));
}

#[test]
fn svc_31_34_35_kube_proxys_metrics_and_conntrack_timeouts_are_there() {
    let lab = lab().nodes(1).start().unwrap();
    let timeouts = "cd /proc/sys/net/netfilter; cat *tcp_timeout_established *tcp_timeout_close_wait";
    assert_eq!(sh(&lab.node(0), timeouts), "86400\n3600\n");
    assert!(get(&lab.outside(), (lab.node(0).address(V4), 10249), "/metrics").is_none());

    let rules = |name: &str| metric(&lab, &format!("kubeproxy_sync_proxy_rules_{name}")).expect(name);
    let counters =
        || ["service_changes_total", "endpoint_changes_total", "duration_seconds_count"].map(rules);
    let slice = |name: &str, triggered: &str| {
        format!(
            "---\n{{kind: EndpointSlice, addressType: IPv4, endpoints: [], metadata: {{name: {name}, \
            labels: {{kubernetes.io/service-name: web}}, \
            annotations: {{endpoints.kubernetes.io/last-change-trigger-time: '{triggered}'}}}}}}\n"
        )
    };
    let (before, began) = (counters(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64());
    let now = sh(&lab.node(0), "date -u +%FT%T.%NZ");
    lab.apply(&(service("web", "") + &slice("new", now.trim()) + &slice("old", "2020-01-01T00:00:00Z")))
        .unwrap();

    assert!(counters().iter().zip(before).all(|(&after, before)| after > before));
    assert!(
        ["last_timestamp_seconds", "last_queued_timestamp_seconds"].map(rules).iter().all(|&at| at >= began)
    );
    for idle in [
        "service_changes_pending",
        "endpoint_changes_pending",
        "nftables_sync_failures_total",
        "no_local_endpoints_total{traffic_policy=\"internal\"}",
        "no_local_endpoints_total{traffic_policy=\"external\"}",
    ] {
        assert_eq!(rules(idle), 0.0, "{idle}");
    }
    // What happened before the agent started says nothing of its speed.
    assert_eq!(metric(&lab, "kubeproxy_network_programming_duration_seconds_count"), Some(1.0));
}
