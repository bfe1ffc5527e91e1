//! Which endpoints get connections: traffic policies, the terminating fallback and hints.

use serde_json::json;

use crate::support::*;

#[test]
fn svc_6_7_9_an_internal_local_policy_governs_only_the_cluster_ip() {
    let web = service("web", "type: NodePort, internalTrafficPolicy: Local");
    in_labs(&[pod("web-a", 0), pod("web-b", 1), pod("client", 0), web], |lab| {
        let (client, inner) = (lab.pod("client"), |family| cluster_ip(lab, "web", family));
        let expect = |inside: &[&str], by_node_port: &[&str]| {
            for (family, protocol) in WAYS {
                assert_eq!(reached(&client, protocol, inner(family)), inside);
                assert_eq!(reached(&lab.outside(), protocol, node_port(lab, 0, "web", family)), by_node_port);
            }
        };
        expect(&["web-a"], &["web-a", "web-b"]);
        lab.apply(&terminating(pod("web-a", 0))).unwrap();
        expect(&["web-a"], &["web-b"]);
        lab.apply(&terminating(pod("web-b", 1))).unwrap();
        expect(&["web-a"], &["web-a", "web-b"]);

        lab.apply(&unready(terminating(pod("web-a", 0)))).unwrap();
        assert_dropped(&[(&client, &inner), (&lab.node(0), &inner)]);
        let dropping = "kubeproxy_sync_proxy_rules_no_local_endpoints_total{traffic_policy=\"internal\"}";
        assert_eq!(metric(lab, dropping), Some(4.0));
    });
}

#[test]
fn f16_svc_10_11_20_21_an_external_local_policy_loses_no_traffic() {
    let web = balancer("web", &format!("externalTrafficPolicy: Local, {EXTERNAL_IPS}"));
    in_labs(&[pod("web-a", 0), pod("client", 1), web], |lab| {
        let (outside, client) = (lab.outside(), lab.pod("client"));
        let outward =
            |node, family| [node_port(lab, node, "web", family), balancer_ip(family), external_ip(family)];
        let port = lab.health_check_port("web").unwrap();
        let check = |node: usize, family| get(&outside, (lab.node(node).address(family), port), "/any/path");
        let expect_health = |node, code, endpoints: usize| {
            for page in Family::BOTH.map(|family| check(node, family).unwrap()) {
                let service = json!({"namespace": "default", "name": "web"});
                let body =
                    json!({"service": service, "localEndpoints": endpoints, "serviceProxyHealthy": true});
                assert_eq!((page.code, page.json()), (code, body));
                let weight = format!("x-load-balancing-endpoint-weight: {endpoints}");
                for header in ["content-type: application/json", "x-content-type-options: nosniff", &weight] {
                    assert!(page.head.lines().any(|line| line == header), "{page:?}");
                }
            }
        };
        expect_health(0, 200, 1);
        expect_health(1, 503, 0);

        // Node-1 has no backend: it turns outsiders away, and serves its own.
        route_through(&outside, &lab.node(1));
        let remote_port = |family| node_port(lab, 1, "web", family);
        assert_dropped(&[(&outside, &remote_port), (&outside, &balancer_ip), (&outside, &external_ip)]);
        for (family, protocol) in WAYS {
            for to in outward(1, family) {
                assert_eq!(talk(&client, protocol, to).client.ip(), client.address(family));
                assert_eq!(talk(&lab.node(1), protocol, to).client.ip(), gateway(lab, 1, family));
            }
        }

        route_through(&outside, &lab.node(0));
        let expect_served_on_node_0 = || {
            for (family, protocol) in WAYS {
                for to in outward(0, family) {
                    let before = carried(lab, 0).to_outside;
                    assert_eq!(talk(&outside, protocol, to).client.ip(), outside.address(family));
                    assert_eq!(carried(lab, 0).to_outside > before, is_fast(lab), "{to}/{protocol}");
                }
                assert_eq!(reached(&outside, protocol, balancer_ip(family)), ["web-a"]);
            }
        };
        lab.apply(&pod("web-b", 1)).unwrap();
        expect_served_on_node_0();
        let open = outside.connect(Tcp, balancer_ip(V4)).unwrap();
        lab.apply(&terminating(pod("web-a", 0))).unwrap();
        expect_health(0, 503, 0);
        expect_health(1, 200, 1);
        expect_served_on_node_0();
        assert_eq!(open.ask().unwrap().pod, "web-a");

        lab.apply(&balancer("web", "")).unwrap();
        eventually("the health port closes", || check(0, V4).is_none().then_some(()));
    });
}

#[test]
fn svc_23_24_hints_keep_connections_near_and_follow_the_nodes_zone() {
    let zone = |node: usize, zone: &str| {
        format!(
            "---\n{{kind: Node, metadata: {{name: node-{node}, labels: {{topology.kubernetes.io/zone: {zone}}}}}}}\n"
        )
    };
    let web = |distribution: &str| service("web", &format!("trafficDistribution: {distribution}"));
    in_labs(&[pod("web-a", 0), pod("web-b", 1), pod("client", 0)], |lab| {
        for (change, backends) in [
            (zone(0, "east") + &zone(1, "west") + &web("PreferSameZone"), &["web-a"][..]),
            (zone(0, "west"), &["web-a", "web-b"]),
            (web("PreferSameNode"), &["web-a"]),
            (unready(pod("web-a", 0)), &["web-b"]),
        ] {
            lab.apply(&change).unwrap();
            for (family, protocol) in WAYS {
                let to = cluster_ip(lab, "web", family);
                assert_eq!(reached(&lab.pod("client"), protocol, to), backends, "after {change}");
            }
        }
    });
}
