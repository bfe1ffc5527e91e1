//! The duties that the fast path takes over from the stack and from conntrack.

mod closing;

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use podwire_lab::{Connection, Lab, eventually};
use podwire_model::control::{Reply, Request};
use podwire_model::settings::Settings;
use podwire_model::{Family, Protocol};
use socket2::SockRef;

use crate::three_pods;
use crate::traffic::*;

/// A connection from `client` through the Service `far` that has been answered.
fn established(lab: &Lab, protocol: Protocol, family: Family) -> Connection {
    let service = family.first(&lab.cluster_ips("far")).unwrap();
    let connection = lab.pod("client").connect(protocol, (service, 80)).unwrap();
    connection.ask().unwrap();
    connection.ask().unwrap();
    connection
}

/// Node 0's entry for the connection from this port.
fn entry(lab: &Lab, protocol: Protocol, port: u16) -> String {
    sh(&lab.node(0), &format!("conntrack -L -p {} --sport {port}", protocol.lowercase()))
}

fn seconds_left(entry: &str) -> u32 {
    entry.split_whitespace().nth(2).unwrap().parse().unwrap()
}

#[test]
fn a_packet_whose_hops_run_out_is_answered_by_icmp() {
    fast_and_slow(three_pods, |lab| {
        for family in Family::BOTH {
            let connection = established(lab, Protocol::Udp, family);
            let set_hops = |hops| match family {
                Family::V4 => connection.socket().set_ttl_v4(hops).unwrap(),
                Family::V6 => connection.socket().set_unicast_hops_v6(hops).unwrap(),
            };
            set_hops(3);
            connection.ask().expect("two nodes are two hops");
            connection.set_timeout(SILENCE).unwrap();
            for hops in [1, 2] {
                set_hops(hops);
                assert_eq!(
                    connection.ask().unwrap_err().kind(),
                    ErrorKind::TimedOut,
                    "{family}, {hops} hops"
                );
            }
        }
        let counters = sh(&lab.pod("client"), "nstat -as IcmpInTimeExcds Icmp6InTimeExcds");
        assert_eq!(counters.lines().filter(|line| line.contains("TimeExcds")).count(), 2, "{counters}");
    });
}

#[test]
fn f08_a_packet_too_big_for_the_peer_is_answered_by_icmp_and_then_fragmented() {
    fast_and_slow(
        |settings| three_pods(settings).node_mtu(0, 9000),
        |lab| {
            for family in Family::BOTH {
                let connection = established(lab, Protocol::Udp, family);
                let error = connection.ask_with(4000).unwrap_err();
                assert_eq!(error.raw_os_error(), Some(nix::libc::EMSGSIZE), "{family}: {error}");
                connection.ask_with(4000).unwrap();
            }
        },
    );
}

#[test]
fn a_packet_waits_for_the_next_hops_address() {
    fast_and_slow(three_pods, |lab| {
        let forget = || lab.nodes().iter().for_each(|node| drop(sh(node, "ip neighbour flush dev eth0")));
        for family in Family::BOTH {
            for client in [lab.pod("client"), lab.node(0)] {
                // UDP repeats nothing. The first datagram passes the stack, and the last does not.
                let flow = client.connect(Protocol::Udp, (lab.pod("far").address(family), 8080)).unwrap();
                for number in 1..=3 {
                    forget();
                    flow.ask().unwrap_or_else(|why| panic!("{client:?}, {family}, datagram {number}: {why}"));
                }
            }
        }
    });
}

#[test]
fn only_a_connection_stamped_with_the_epoch_is_carried() {
    let lab = three_pods(Settings::default()).start().unwrap();
    // Another epoch, and some bits of another program's.
    let restamp =
        "table ip other { chain late { type filter hook forward priority 10; ct mark set 0x02000055; }; }";
    sh(&lab.node(0), &format!("nft '{restamp}'"));
    let connection = established(&lab, Protocol::Tcp, Family::V4);
    assert_eq!(carried(&lab, 0).total(), 0);

    sh(&lab.node(0), "nft delete table ip other");
    connection.ask().unwrap();
    let entry = entry(&lab, Protocol::Tcp, connection.local_address().unwrap().port());
    assert!(entry.contains(&format!("mark={} ", 0x0100_0055)), "{entry}");
    assert!(carried(&lab, 0).total() > 0);
}

#[test]
fn traffic_keeps_its_conntrack_entry_alive() {
    fast_and_slow(three_pods, |lab| {
        let connections = TRANSPORTS.map(|protocol| established(lab, protocol, Family::V4));
        let renewed = |protocol: Protocol, connection: &Connection, full: u32| {
            eventually("the full timeout", || {
                connection.ask().unwrap();
                let entry = entry(lab, protocol, connection.local_address().unwrap().port());
                (entry.contains("ASSURED") && seconds_left(&entry) >= full - 2).then_some(())
            });
        };
        // Conntrack takes UDP for a stream after two seconds.
        for _ in 0..2 {
            std::thread::sleep(Duration::from_millis(3100));
            renewed(Protocol::Tcp, &connections[0], 86400);
            renewed(Protocol::Udp, &connections[1], 120);
        }
        // Data that goes the slow way, and whose ACK does not, cuts the timeout to five minutes.
        let Reply::Pods(pods) = lab.ask(0, Request::Pods).unwrap() else { panic!("no pods") };
        for pod in pods.iter().filter(|pod| pod.fast_path) {
            sh(&lab.node(0), &format!("tc filter delete dev {} ingress", pod.attachment.link));
        }
        connections[0].ask().unwrap();
        let entry = entry(lab, Protocol::Tcp, connections[0].local_address().unwrap().port());
        assert!(!is_fast(lab) || seconds_left(&entry) > 300, "{entry}");
    });
}

#[test]
fn conntrack_sees_a_connection_close_and_a_reset_arrives_after_3_gib() {
    fast_and_slow(three_pods, |lab| {
        let listener = listen(&lab.pod("far"), 8080);
        let connect =
            || tcp_pair(&lab.pod("client"), SocketAddr::new(lab.cluster_ips("far")[0], 80), &listener);
        let port = |stream: &TcpStream| stream.local_addr().unwrap().port();

        let pair = connect();
        transfer(&pair, 1 << 20);
        let closed = port(&pair.0);
        drop(pair);
        eventually("TIME_WAIT", || entry(lab, Protocol::Tcp, closed).contains("TIME_WAIT").then_some(()));

        let (mut near, mut far) = connect();
        let (blocks, mut block) = (3 << 10, vec![0; 1 << 20]);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..blocks).try_for_each(|_| far.write_all(&[0; 1 << 20])).unwrap());
            (0..blocks).try_for_each(|_| near.read_exact(&mut block)).unwrap();
        });
        SockRef::from(&far).set_linger(Some(Duration::ZERO)).unwrap();
        drop(far);
        assert_eq!(near.read(&mut block).unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn traffic_between_a_pod_and_its_own_node_is_left_to_the_stack() {
    let lab = three_pods(Settings::default()).start().unwrap();
    let connection = lab.node(0).connect(Protocol::Tcp, (lab.pod("near").addresses[0], 8080)).unwrap();
    (0..5).for_each(|_| drop(connection.ask().unwrap()));
    assert_eq!(carried(&lab, 0).total(), 0);
}
