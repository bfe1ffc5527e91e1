//! Hosts and networks that are not the simplest kind.

use std::net::SocketAddr;

use podwire_lab::{Lab, eventually};
use podwire_model::control::{Reply, Request};
use podwire_model::settings::{Routing, Settings};
use podwire_model::{Family, Protocol};

use crate::reach::everyone_reaches_everyone;
use crate::three_pods;
use crate::traffic::*;

#[test]
fn f08_transfers_finish_between_unequal_mtus_and_over_a_narrow_hop() {
    // No rule admits the ICMP errors.
    let isolation = policy("isolation", "", "ingress: [{ports: [{port: 8080}]}]");
    fast_and_slow(
        |settings| three_pods(settings).manifests(&isolation).node_mtu(0, 9000),
        |lab| {
            assert_eq!([0, 1].map(|node| lab.status(node).unwrap().pod_mtu), [Some(8950), Some(1450)]);
            // `outside` becomes a router, with a hop of 1400 bytes to a server that claims to take more.
            let (router, server) = (lab.outside(), lab.add_host("server").unwrap());
            let via = |family| (server.address(family), router.address(family));
            for (family, beyond) in [(Family::V4, "198.51.100.7"), (Family::V6, "2001:db8::7")] {
                sh(&server, &format!("ip address add {beyond} dev lo"));
                sh(&router, &format!("ip route add {beyond} via {} mtu lock 1400", via(family).0));
            }
            sh(
                &router,
                "sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.eth0.send_redirects=0",
            );
            sh(
                &lab.node(1),
                "sysctl -q net.ipv6.conf.eth0.accept_redirects=0; ethtool -K eth0 tso off gso off",
            );

            let (in_pod, on_server) = (listen(&lab.pod("far"), 8080), listen(&server, 80));
            for (family, beyond) in [(Family::V4, "198.51.100.7"), (Family::V6, "2001:db8::7")] {
                let service = SocketAddr::new(family.first(&lab.cluster_ips("far")).unwrap(), 80);
                transfer(&tcp_pair(&lab.pod("client"), service, &in_pod), 10 << 20);
                transfer(&tcp_pair(&lab.node(0), service, &in_pod), 10 << 20);
                transfer(
                    &tcp_pair(&lab.pod("far"), SocketAddr::new(beyond.parse().unwrap(), 80), &on_server),
                    10 << 20,
                );
                assert!(
                    sh(&lab.pod("far"), &format!("ip route get {beyond}")).contains("mtu 1400"),
                    "{family}"
                );
            }
        },
    );
}

#[test]
fn f09_the_uplink_is_the_device_with_the_nodes_address_under_strict_rp_filter() {
    let decoy = |lab: &Lab| {
        for node in lab.nodes() {
            sh(
                &node,
                "ip link add nat mtu 1300 up type veth peer name nat-peer; ip link set nat-peer up
                ip address add 10.0.2.15/24 dev nat; ip route replace default via 10.0.2.2 dev nat
                sysctl -q net.ipv4.conf.all.rp_filter=1 net.ipv4.conf.default.rp_filter=1",
            );
        }
        Ok(())
    };
    for routing in [Routing::Vxlan, Routing::Direct] {
        fast_and_slow(
            |settings| three_pods(Settings { routing, ..settings }).before_agents(decoy),
            |lab| {
                let uplink = lab.status(0).unwrap().uplink.unwrap();
                assert_eq!((uplink.name.as_str(), uplink.mtu), ("eth0", 1500));
                everyone_reaches_everyone(lab);
            },
        );
    }
}

#[test]
fn direct_routing_tunnels_to_a_peer_behind_a_router() {
    for family in Family::BOTH {
        let behind_a_router = |lab: &Lab| {
            let router = lab.outside().address(family);
            sh(&lab.outside(), "sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
            for node in lab.nodes() {
                let (own, nodad) = (node.address(family), if family == Family::V6 { "nodad" } else { "" });
                sh(
                    &node,
                    &format!(
                        "ip address flush dev eth0 scope global; ip address add {own} dev eth0 {nodad}
                    ip route replace {router} dev eth0; ip route replace default via {router}"
                    ),
                );
            }
            Ok(())
        };
        fast_and_slow(
            |settings| {
                three_pods(Settings { routing: Routing::Direct, ..settings })
                    .families(&[family])
                    .before_agents(behind_a_router)
            },
            |lab| {
                let Reply::Routes(routes) = lab.ask(0, Request::Routes).unwrap() else { panic!("no routes") };
                assert_eq!(routes.iter().map(|report| report.route.tunnel).collect::<Vec<_>>(), [true]);
                everyone_reaches_everyone(lab);
                transfer(
                    &tcp_pair(
                        &lab.pod("client"),
                        (lab.cluster_ips("far")[0], 80).into(),
                        &listen(&lab.pod("far"), 8080),
                    ),
                    1 << 20,
                );
                assert_eq!(carried(lab, 0).to_tunnel > 0, is_fast(lab));
            },
        );
    }
}

#[test]
fn overlapping_pod_ranges_are_named_and_not_routed() {
    fast_and_slow(three_pods, |lab| {
        let node = |name: &str, range: &str| {
            format!("---\n{{kind: Node, metadata: {{name: {name}}}, spec: {{podCIDRs: [{range}]}}}}\n")
        };
        let nodes = [
            ("twin-a", "10.244.8.0/24"),
            ("twin-b", "10.244.8.0/23"),
            ("on-nodes", "192.168.77.0/25"),
            ("on-services", "10.96.5.0/24"),
        ];
        lab.apply(&nodes.map(|(name, range)| node(name, range)).concat()).unwrap();
        let problems = lab.status(0).unwrap().problems;
        let cause =
            |name: &str| &problems.iter().find(|problem| problem.object.name.name == name).unwrap().cause;
        assert!(
            cause("twin-a").contains("Node twin-b") && cause("twin-b").contains("Node twin-a"),
            "{problems:?}"
        );
        assert!(
            cause("on-nodes").contains("Node node-0") && cause("on-services").contains("10.96.0.0/12"),
            "{problems:?}"
        );
        let routes = sh(&lab.node(0), "ip route");
        assert!(nodes.iter().all(|(_, range)| !routes.contains(range)), "{routes}");
        everyone_reaches_everyone(lab);

        lab.delete("Node", "twin-b").unwrap();
        assert!(sh(&lab.node(0), "ip route").contains("10.244.8.0/24"));
    });
}

#[test]
fn f36_pods_work_where_iptables_forward_policy_is_drop() {
    let docker = |lab: &Lab| {
        lab.nodes()
            .iter()
            .for_each(|node| drop(sh(node, "iptables-nft -P FORWARD DROP; ip6tables-nft -P FORWARD DROP")));
        Ok(())
    };
    fast_and_slow(
        |settings| three_pods(settings).before_agents(docker),
        |lab| {
            everyone_reaches_everyone(lab);
            let node = lab.node(0);
            let by_node_port = || {
                lab.outside()
                    .probe(Protocol::Tcp, (node.addresses[0], lab.node_port("far", 80)), SILENCE)
                    .ok()
            };
            eventually("the NodePort", by_node_port);
            let rules = || sh(&node, "iptables-nft -S FORWARD");
            let before = rules();
            assert!(
                before.starts_with("-P FORWARD DROP\n")
                    && before.lines().skip(1).all(|rule| rule.contains("podwire")),
                "{before}"
            );
            sh(&node, "iptables-nft -F FORWARD");
            eventually("the rules to return", || (rules() == before).then_some(()));
            eventually("the NodePort again", by_node_port);
        },
    );
}

#[test]
fn a_node_whose_address_is_on_lo_takes_its_mtu_from_the_wire() {
    let onto_lo = |lab: &Lab| {
        let node = lab.node(0);
        let own = node.addresses[0];
        sh(&node, &format!("ip address add {own}/32 dev lo; ip address delete {own}/24 dev eth0
            ip route replace 192.168.77.0/24 dev eth0 src {own}; ip route replace default via 192.168.77.1 src {own}"));
        Ok(())
    };
    fast_and_slow(
        |settings| three_pods(settings).families(&[Family::V4]).before_agents(onto_lo),
        |lab| {
            assert_eq!(lab.status(0).unwrap().pod_mtu, Some(1450));
            everyone_reaches_everyone(lab);
            for client in [lab.node(0), lab.pod("client")] {
                assert_eq!(client.tcp(([10, 244, 0, 1], lab.node_port("far", 80))).unwrap().pod, "far");
            }
        },
    );
}

#[test]
fn a_node_that_still_has_another_pod_network_is_left_alone() {
    let lab = lab().start_hosts().unwrap();
    let node = lab.node(0);
    sh(&node, "ip link add weave up type bridge; ip address add 10.244.0.1/24 dev weave");
    lab.spawn_agent(0).unwrap();
    let named = |fault: &String| fault.starts_with("weave has the address 10.244.0.1/24");
    let status =
        eventually("the fault", || lab.status(0).ok().filter(|status| status.faults.iter().any(named)));
    assert!(!status.ready);
    assert_eq!(sh(&node, "nft list ruleset; ip route show table all proto 112 root 10.244.0.0/16"), "");
    sh(&node, "ip link delete weave");
    eventually("the node to be ready", || lab.status(0).unwrap().ready.then_some(()));
}
