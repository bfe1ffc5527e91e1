//! Whole SCTP associations, between the kernel's own sockets.

use std::io::ErrorKind::{ConnectionRefused, TimedOut};
use std::net::SocketAddr;

use podwire_model::Protocol::Sctp;

use crate::support::*;

fn server(name: &str, node: usize, host_port: u16) -> String {
    let port = format!("{{containerPort: 3868, hostPort: {host_port}, protocol: SCTP}}");
    let ports = "[{port: 80, targetPort: 3868, protocol: SCTP}]";
    let spec = format!("type: NodePort, selector: {{app: {name}}}, ipFamilyPolicy: PreferDualStack");
    pod(name, node).replace("ports: [", &format!("ports: [{port}, "))
        + &format!("---\n{{kind: Service, metadata: {{name: {name}}}, spec: {{{spec}, ports: {ports}}}}}\n")
}

/// The second request is of many packets, which the sender hands over as one.
#[track_caller]
fn associate(client: &Host, to: SocketAddr) -> Answer {
    let answer = client.connect(Sctp, to).and_then(|it| it.ask().and(it.ask_with(20_000)));
    answer.unwrap_or_else(|error| panic!("{} to {to}: {error}", client.name))
}

#[test]
fn associations_reach_pods_by_every_way_and_obey_policy() {
    in_labs(&[pod("client", 0), pod("other", 0), server("near", 0, 4000), server("far", 1, 4001)], |lab| {
        let (client, other, outside) = (lab.pod("client"), lab.pod("other"), lab.outside());
        let ways = |name, family| {
            let own = SocketAddr::new(lab.pod(name).address(family), 3868);
            [own, cluster_ip(lab, name, family), node_port(lab, 0, name, family)]
        };
        // With offloads, a veth never works a checksum out.
        for offloads in ["on", "off"] {
            for node in lab.nodes() {
                sh(&node, &format!("ethtool -K eth0 tx {offloads}"));
            }
            for (family, name) in Family::BOTH.into_iter().flat_map(|it| [(it, "near"), (it, "far")]) {
                let [own, by_cluster_ip, by_node_port] = ways(name, family);
                for to in [own, by_cluster_ip] {
                    let answer = associate(&client, to);
                    assert_eq!((&*answer.pod, answer.client.ip()), (name, client.address(family)), "{to}");
                }
                let answer = associate(&outside, by_node_port);
                assert_eq!((&*answer.pod, answer.client.ip()), (name, gateway(lab, 0, family)));
            }
        }
        for family in Family::BOTH {
            assert_eq!(associate(&outside, SocketAddr::new(lab.node(1).address(family), 4001)).pod, "far");
            let closed = (lab.pod("far").address(family), 9);
            assert_eq!(client.probe(Sctp, closed, PATIENCE).unwrap_err().kind(), ConnectionRefused);
        }

        let older = Family::BOTH.map(|family| other.connect(Sctp, cluster_ip(lab, "far", family)).unwrap());
        // The port of another protocol opens nothing.
        let rules = "ingress: [{from: [{podSelector: {matchLabels: {app: client}}}], ports: [{port: 3868, protocol: SCTP}]},
            {ports: [{port: 3868, protocol: TCP}]}]";
        lab.apply(&policy("only-client", "far", rules)).unwrap();
        for family in Family::BOTH {
            let [own, by_cluster_ip, by_node_port] = ways("far", family);
            for to in [own, by_cluster_ip] {
                assert_eq!(associate(&client, to).pod, "far");
                assert_eq!(failure(&other, Sctp, to), Some(TimedOut), "{to}");
            }
            assert_eq!(failure(&outside, Sctp, by_node_port), Some(TimedOut), "{by_node_port}");
        }
        for association in older {
            association.set_timeout(SILENCE).unwrap();
            assert_eq!(association.ask().unwrap_err().kind(), TimedOut);
        }
        // The fast path leaves SCTP alone, and must be seen to work beside it.
        talk(&client, Tcp, SocketAddr::new(lab.pod("near").address(V4), 8080));
    });
}
