//! `routing=bgp`: no tunnel, and a router that has the pod ranges. Here it is told them by hand.

use podwire_lab::{Lab, eventually};
use podwire_model::control::{Reply, Request};
use podwire_model::settings::{Routing, Settings};
use podwire_model::{Family, Protocol};

use crate::reach::everyone_reaches_everyone;
use crate::three_pods;
use crate::traffic::*;

/// Each node has only `outside` on its link, and in IPv6 knows it by a link-local address.
fn behind_a_router(lab: &Lab) -> anyhow::Result<()> {
    let router = lab.outside();
    sh(&router, "sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
    sh(&router, "ip address add fe80::1/64 dev eth0 nodad; ip address add 192.168.77.2/24 dev eth0");
    for (index, node) in lab.nodes().iter().enumerate() {
        let ([own4, own6], via) = (Family::BOTH.map(|it| node.address(it)), router.address(Family::V4));
        sh(&router, &format!("ip route add 10.244.{index}.0/24 via {own4}"));
        sh(&router, &format!("ip route add fd00:10:244:{index}::/64 via {own6}"));
        sh(
            node,
            &format!(
                "ip address flush dev eth0 scope global; ip address add {own4} dev eth0; ip address add {own6} dev eth0 nodad
                sysctl -q net.ipv4.conf.all.accept_redirects=0 net.ipv4.conf.eth0.accept_redirects=0
                ip route replace default via {via} dev eth0 onlink; ip -6 route replace default via fe80::1 dev eth0"
            ),
        );
    }
    Ok(())
}

fn next_hops(lab: &Lab) -> Vec<String> {
    let Reply::Routes(routes) = lab.ask(0, Request::Routes).unwrap() else { panic!("no routes") };
    routes.iter().map(|it| format!("{} {}", it.route.via, it.device)).collect()
}

#[test]
fn a_peers_range_follows_the_kernels_next_hop_for_that_peer() {
    fast_and_slow(
        |settings| three_pods(Settings { routing: Routing::Bgp, ..settings }).before_agents(behind_a_router),
        |lab| {
            let (node, far) = (lab.node(0), lab.pod("far"));
            assert_eq!(next_hops(lab), ["192.168.77.1 eth0", "fe80::1 eth0"]);
            assert_eq!(lab.status(0).unwrap().pod_mtu, Some(1500));
            everyone_reaches_everyone(lab);
            assert!(!sh(&node, "nft list set ip podwire nodes").contains("elements"));
            let listener = listen(&far, 9000);
            for &address in &far.addresses {
                let before = carried(lab, 0).to_direct;
                transfer(&tcp_pair(&lab.pod("client"), (address, 9000).into(), &listener), 1 << 20);
                assert_eq!(carried(lab, 0).to_direct > before, is_fast(lab));
            }

            sh(&node, "ip route replace default via 192.168.77.2 dev eth0 onlink");
            eventually("the new router", || (next_hops(lab)[0] == "192.168.77.2 eth0").then_some(()));
            lab.pod("client").probe(Protocol::Tcp, (far.addresses[0], 8080), PATIENCE).unwrap();
            sh(&node, "ip route delete default");
            let named = |fault: &String| fault.contains("no IPv4 route to Node node-1");
            eventually("the fault", || lab.status(0).unwrap().faults.iter().any(named).then_some(()));
        },
    );
}
