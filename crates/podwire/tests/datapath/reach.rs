//! Who reaches whom, and which address they see.

use std::net::{SocketAddr, UdpSocket};

use nix::sys::socket::{setsockopt, sockopt};
use podwire_lab::{Answer, Host, Lab};
use podwire_model::settings::{Routing, Settings};
use podwire_model::{Family, Protocol, addr};

use crate::three_pods;
use crate::traffic::*;

/// Asks three times on one connection, which is enough for the fast path to take it.
fn converse(from: &Host, protocol: Protocol, to: impl Into<SocketAddr>) -> Answer {
    let to = to.into();
    let connection = from
        .connect(protocol, to)
        .unwrap_or_else(|error| panic!("{} to {to}/{protocol}: {error}", from.name));
    let ask = || connection.ask().unwrap_or_else(|error| panic!("{} to {to}/{protocol}: {error}", from.name));
    let first = ask();
    assert_eq!([ask(), ask()], [first.clone(), first.clone()]);
    first
}

pub fn everyone_reaches_everyone(lab: &Lab) {
    let (client, node, outside) = (lab.pod("client"), lab.node(0), lab.outside());
    let gateways: Vec<_> = lab.status(0).unwrap().pod_ranges.into_iter().map(addr::gateway).collect();
    for protocol in TRANSPORTS {
        outside.respond(protocol, 8080).unwrap();
        for &own in &client.addresses {
            let family = Family::of(own);
            for name in ["near", "far"] {
                let direct = SocketAddr::new(lab.pod(name).address(family), 8080);
                let by_service = SocketAddr::new(family.first(&lab.cluster_ips(name)).unwrap(), 80);
                for to in [direct, by_service] {
                    let answer = converse(&client, protocol, to);
                    assert_eq!((answer.pod.as_str(), answer.client.ip()), (name, own), "pod to {to}");
                    assert_eq!(
                        Some(converse(&node, protocol, to).client.ip()),
                        family.first(&gateways),
                        "node to {to}"
                    );
                }
            }
            let seen = converse(&client, protocol, (outside.address(family), 8080)).client.ip();
            assert_eq!(seen, node.address(family), "what leaves the cluster is masqueraded");
        }
    }
}

fn reach(families: &[Family], routing: Routing) {
    fast_and_slow(
        |settings| three_pods(Settings { routing, ..settings }).families(families),
        |lab| {
            everyone_reaches_everyone(lab);
            let counts = carried(lab, 0);
            let (fast, tunnel) = (is_fast(lab), routing == Routing::Vxlan);
            let ways = [counts.to_pod, counts.to_outside, counts.to_tunnel, counts.to_direct]
                .map(|packets| packets > 0);
            assert_eq!(ways, [fast, fast, fast && tunnel, fast && !tunnel], "{counts:?}");
        },
    );
}

#[test]
fn node_4_ipv4_over_vxlan() {
    reach(&[Family::V4], Routing::Vxlan);
}

#[test]
fn node_4_ipv6_over_vxlan() {
    reach(&[Family::V6], Routing::Vxlan);
}

#[test]
fn node_4_dual_stack_over_vxlan() {
    reach(&Family::BOTH, Routing::Vxlan);
}

#[test]
fn node_4_dual_stack_direct() {
    reach(&Family::BOTH, Routing::Direct);
}

#[test]
fn listed_destinations_see_the_pods_own_address() {
    fast_and_slow(
        |settings| {
            three_pods(Settings { no_masquerade: vec!["192.168.77.1/32".parse().unwrap()], ..settings })
        },
        |lab| {
            let (client, outside) = (lab.pod("client"), lab.outside());
            sh(&outside, &format!("ip route add 10.244.0.0/24 via {}", lab.node(0).addresses[0]));
            outside.respond(Protocol::Tcp, 80).unwrap();
            assert_eq!(
                converse(&client, Protocol::Tcp, (outside.addresses[0], 80)).client.ip(),
                client.addresses[0]
            );
        },
    );
}

/// veth passes segments and unfinished checksums along as they are, and so hides faults in both.
fn bulk_over_a_real_wire(families: &[Family], routing: Routing) {
    let settings = Settings { routing, ..Settings::default() };
    let lab = three_pods(settings).families(families).start().unwrap();
    let (client, far, outside) = (lab.pod("client"), lab.pod("far"), lab.outside());
    for host in [lab.node(0), lab.node(1), outside.clone()] {
        sh(&host, "ethtool -K eth0 tx off rx off tso off gso off gro on");
    }
    sh(
        &lab.lan(),
        "for port in node-0 node-1 outside; do ethtool -K $port tx off rx off tso off gso off; done",
    );
    let (in_pod, on_outside) = (listen(&far, 8080), listen(&outside, 8080));
    let exercise = || {
        for &family in families {
            let service = SocketAddr::new(family.first(&lab.cluster_ips("far")).unwrap(), 80);
            let node_port = SocketAddr::new(lab.node(0).address(family), lab.node_port("far", 80));
            transfer(&tcp_pair(&client, service, &in_pod), 1 << 20);
            transfer(&tcp_pair(&outside, node_port, &in_pod), 1 << 20);
            transfer(&tcp_pair(&client, (outside.address(family), 8080).into(), &on_outside), 1 << 20);
            segmented_datagrams(&client, service, &far);
        }
    };
    exercise();
    // A pod that finishes its own checksums takes another branch of the translation.
    for pod in [&client, &far] {
        sh(pod, "ethtool -K eth0 tx off rx off");
    }
    exercise();
    assert!(carried(&lab, 0).total() > 1000 && carried(&lab, 1).total() > 1000);

    lab.rewrite_settings(|settings| settings.fast_path = false).unwrap();
    for node in [1, 0] {
        lab.kill_agent(node, podwire_lab::Signal::SIGTERM).unwrap();
        lab.start_agent(node).unwrap();
        assert_eq!(
            sh(&lab.node(node), "tc filter show dev eth0 ingress"),
            "",
            "switched off, it leaves no program"
        );
        exercise();
    }
    for host in [client, far, outside] {
        let errors = sh(&host, "nstat -asz '*Csum*' '*HdrErrors'");
        assert!(
            errors.lines().skip(1).all(|line| line.split_whitespace().nth(1) == Some("0")),
            "{}: {errors}",
            host.name
        );
    }
}

/// Sends with UDP_SEGMENT, as QUIC stacks do.
fn segmented_datagrams(client: &Host, service: SocketAddr, server: &Host) {
    server.silence(Protocol::Udp, 8080);
    // A process that another test is starting holds this one's sockets for a moment.
    let far = podwire_lab::eventually("the port", || server.run(|| UdpSocket::bind(("::", 8080))).ok());
    let near = client.run(|| UdpSocket::bind((Family::of(service.ip()).unspecified(), 0))).unwrap();
    let mut buffer = [0; 2000];
    for end in [&near, &far] {
        end.set_read_timeout(Some(PATIENCE)).unwrap();
    }
    near.send_to(b"hello", service).unwrap();
    far.send_to(b"hello", far.recv_from(&mut buffer).unwrap().1).unwrap();
    near.recv(&mut buffer).unwrap();
    setsockopt(&near, sockopt::UdpGsoSegment, &1000).unwrap();
    let datagrams = [[1; 1000], [2; 1000], [3; 1000]];
    if let Err(error) = near.send_to(&datagrams.concat(), service) {
        // Older kernels segment only for a device that does checksums, and the sender must then do it.
        assert_eq!(error.raw_os_error(), Some(nix::libc::EIO));
        assert!(sh(client, "ethtool -k eth0").contains("tx-checksumming: off"));
        setsockopt(&near, sockopt::UdpGsoSegment, &0).unwrap();
        datagrams.iter().for_each(|datagram| _ = near.send_to(datagram, service).unwrap());
    }
    for fill in 1..=3 {
        let length = far.recv(&mut buffer).unwrap();
        assert_eq!(buffer[..length], [fill; 1000]);
    }
}

#[test]
fn checksums_and_segments_are_right_in_an_ipv4_tunnel_whichever_side_is_fast() {
    bulk_over_a_real_wire(&Family::BOTH, Routing::Vxlan);
}

#[test]
fn checksums_and_segments_are_right_in_an_ipv6_tunnel_whichever_side_is_fast() {
    bulk_over_a_real_wire(&[Family::V6], Routing::Vxlan);
}

#[test]
fn checksums_and_segments_are_right_on_direct_routes_whichever_side_is_fast() {
    bulk_over_a_real_wire(&Family::BOTH, Routing::Direct);
}
