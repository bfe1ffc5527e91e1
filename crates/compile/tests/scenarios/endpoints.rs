//! Which endpoints become backends.

use podwire_model::tables::ClusterIpOwner;
use podwire_model::{ObjectName, Protocol};

use crate::support::*;

fn web() -> Object {
    service("web", "10.96.0.1", |_| {})
}

/// What a Service does with these endpoints on a node in zone `east`, under policy Cluster and Local.
fn chosen(endpoints: &[&str]) -> [String; 2] {
    [TrafficPolicy::Cluster, Local].map(|policy| {
        let tables = compile(&[
            node(0, |node| node.zone = Some("east".into())),
            service("web", "10.96.0.1", |service| service.internal_policy = policy),
            slice("web-1", endpoints),
        ]);
        action(&tables.frontends.values().next().unwrap().action).replace(":8080", "")
    })
}

#[test]
fn svc_2_some_services_get_names_and_no_rules() {
    let tables = compile(&[
        service("headless", "", |service| service.external_ips = list("203.0.113.1")),
        service("alias", "", |service| service.external_name = Some("example.com".into())),
        service("foreign", "10.96.0.2", |service| service.other_proxy = true),
        slice("headless-1", &["10.0.0.1"]),
        slice("foreign-1", &["10.0.0.2"]),
    ]);
    assert_eq!(frontends(&tables), NOTHING);
    assert_eq!(Vec::from_iter(tables.cluster_ips.into_values()), [ClusterIpOwner::OtherProxy]);
    assert_eq!(tables.names.services.len(), 3);
}

#[test]
fn svc_3_slices_are_united_and_their_ports_matched_by_name_and_protocol() {
    let tables = compile(&[
        web(),
        slice("web-1", &["10.0.0.1"]),
        slice_with("web-2", &["10.0.0.2"], |slice| slice.ports[0].port = 9090),
        slice_with("web-3", &["10.0.0.3"], |slice| slice.ports[0].name = "other".into()),
        slice_with("web-4", &["10.0.0.4"], |slice| slice.ports[0].protocol = Protocol::Udp),
        slice_with("web-5", &["10.0.0.5"], |slice| slice.name = ObjectName::new("elsewhere", "web-5")),
        slice("orphan-1", &["10.0.0.6"]),
    ]);
    assert_eq!(frontends(&tables), ["10.96.0.1:80/TCP -> 10.0.0.1:8080 10.0.0.2:9090"]);
}

#[test]
fn svc_4_an_endpoint_in_two_slices_counts_once_and_the_local_copy_wins() {
    for [first, second] in [["10.0.0.1", "10.0.0.1 local"], ["10.0.0.1 local", "10.0.0.1"]] {
        for policy in [TrafficPolicy::Cluster, Local] {
            let web = service("web", "10.96.0.1", |service| service.internal_policy = policy);
            let tables = compile(&[web, slice("web-1", &[first]), slice("web-2", &[second])]);
            assert_eq!(frontends(&tables), ["10.96.0.1:80/TCP -> 10.0.0.1:8080"]);
        }
    }
}

#[test]
fn svc_5_6_ready_endpoints_come_before_terminating_ones_in_each_scope() {
    assert_eq!(
        chosen(&["10.0.0.1 local", "10.0.0.2", "10.0.0.3 local unready"]),
        ["10.0.0.1 10.0.0.2", "10.0.0.1"]
    );
    assert_eq!(chosen(&["10.0.0.1 local", "10.0.0.2 local terminating"]), ["10.0.0.1", "10.0.0.1"]);
    assert_eq!(chosen(&["10.0.0.1 local terminating", "10.0.0.2"]), ["10.0.0.2", "10.0.0.1"]);
    assert_eq!(chosen(&["10.0.0.1 terminating", "10.0.0.2 unready terminating"]), ["10.0.0.1", "drop"]);
}

#[test]
fn svc_7_no_endpoint_anywhere_rejects_and_none_here_drops() {
    assert_eq!(chosen(&[]), ["reject", "reject"]);
    assert_eq!(chosen(&["10.0.0.1 unready", "10.0.0.2 local unready terminating"]), ["reject", "reject"]);
    assert_eq!(chosen(&["10.0.0.1", "10.0.0.2 local unready"]), ["10.0.0.1", "drop"]);
}

#[test]
fn svc_23_hints_count_when_they_are_complete_and_name_this_place() {
    for (endpoints, backends) in [
        (["10.0.0.1 zone=east", "10.0.0.2 zone=west"], "10.0.0.1"),
        (["10.0.0.1 zone=west zone=east", "10.0.0.2 zone=west"], "10.0.0.1"),
        (["10.0.0.1 zone=east", "10.0.0.2"], "10.0.0.1 10.0.0.2"),
        (["10.0.0.1 zone=west", "10.0.0.2 zone=west"], "10.0.0.1 10.0.0.2"),
        (["10.0.0.1 zone=east unready", "10.0.0.2 zone=west"], "10.0.0.2"),
        (["10.0.0.1 zone=east node=node-1", "10.0.0.2 zone=west node=node-0"], "10.0.0.2"),
        (["10.0.0.1 zone=east node=node-1", "10.0.0.2 zone=west node=node-2"], "10.0.0.1"),
        (["10.0.0.1 zone=east", "10.0.0.2 zone=west node=node-0"], "10.0.0.1"),
    ] {
        assert_eq!(chosen(&endpoints)[0], backends, "{endpoints:?}");
    }
    assert_eq!(chosen(&["10.0.0.1 zone=east", "10.0.0.2 zone=west", "10.0.0.3 unready"])[0], "10.0.0.1");
}

#[test]
fn svc_24_hints_affect_neither_a_local_policy_nor_the_fallback() {
    assert_eq!(chosen(&["10.0.0.1 zone=east", "10.0.0.2 local zone=west"]), ["10.0.0.1", "10.0.0.2"]);
    let draining = ["10.0.0.1 terminating zone=east", "10.0.0.2 terminating zone=west"];
    assert_eq!(chosen(&draining)[0], "10.0.0.1 10.0.0.2");
}

#[test]
fn svc_25_open_flows_may_stay_with_any_serving_endpoint() {
    let tables = compile(&[
        service("web", "10.96.0.1", |service| service.internal_policy = Local),
        slice("web-1", &["10.0.0.1 local", "10.0.0.2", "10.0.0.3 terminating", "10.0.0.4 unready"]),
    ]);
    let serving = words(tables.frontends.values().flat_map(|frontend| frontend.serving.iter()));
    assert_eq!(serving, "10.0.0.1:8080 10.0.0.2:8080 10.0.0.3:8080");
}

#[test]
fn svc_20_the_health_check_counts_ready_local_pods_once() {
    let tables = compile(&[
        service("web", "10.96.0.1 fd00::1", |service| service.health_check_port = Some(32000)),
        slice("web-4", &["10.0.0.1 local", "10.0.0.2 local", "10.0.0.3 local terminating", "10.0.0.4"]),
        slice("web-6", &["fd01::1 local", "fd01::2 local"]),
        slice("web-again", &["10.0.0.1 local"]),
    ]);
    assert_eq!(
        Vec::from_iter(tables.health_checks.iter().map(|(&port, it)| (port, it.local_endpoints))),
        [(32000, 2)]
    );
}
