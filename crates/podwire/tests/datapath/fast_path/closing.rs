//! Conntrack sees a connection's FINs and its last ACK, but not the packets between the FINs.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use podwire_lab::{Host, Lab, eventually};
use podwire_model::Family;
use podwire_model::settings::Settings;
use socket2::{Domain, SockRef, Socket, Type};

use super::seconds_left;
use crate::three_pods;
use crate::traffic::*;

/// The client's end and the server's.
fn open(client: &Host, port: u16, to: SocketAddr, listener: &TcpListener) -> [TcpStream; 2] {
    let near = client.run(|| Socket::new(Domain::for_address(to), Type::STREAM, None)).unwrap();
    near.bind(&SocketAddr::new(client.address(Family::of(to.ip())), port).into()).unwrap();
    near.connect_timeout(&to.into(), PATIENCE).unwrap();
    let ends: [TcpStream; 2] = [near.into(), listener.accept().unwrap().0];
    ends.iter().for_each(|end| end.set_read_timeout(Some(PATIENCE)).unwrap());
    ends
}

fn finish(end: &TcpStream, mut other: &TcpStream) {
    end.shutdown(Shutdown::Write).unwrap();
    assert_eq!(other.read(&mut [0]).unwrap(), 0);
}

fn passes(mut from: &TcpStream, mut to: &TcpStream) -> bool {
    from.write_all(b"?").and_then(|()| to.read_exact(&mut [0])).is_ok()
}

#[track_caller]
fn await_entry(lab: &Lab, nodes: &[usize], port: u16, state: &str, full_seconds: u32) {
    for &node in nodes {
        eventually(&format!("{state} for {full_seconds} s, from port {port} on node {node}"), || {
            let entry = sh(&lab.node(node), &format!("conntrack -L -p tcp --sport {port}"));
            let in_time = || (full_seconds * 3 / 4..=full_seconds).contains(&seconds_left(&entry));
            (entry.contains(state) && in_time()).then_some(())
        });
    }
}

fn cluster_ip(lab: &Lab, service: &str, family: Family) -> SocketAddr {
    (family.first(&lab.cluster_ips(service)).unwrap(), 80).into()
}

#[test]
fn a_closing_connection_is_carried_with_conntracks_timeouts_and_under_policy() {
    fast_and_slow(three_pods, |lab| {
        let (client, fast) = (lab.pod("client"), is_fast(lab));
        let [near, far] = ["near", "far"].map(|name| listen(&lab.pod(name), 8080));
        let ways = [
            (cluster_ip(lab, "far", Family::V4), &far, &[0, 1][..]),
            (cluster_ip(lab, "near", Family::V6), &near, &[0][..]),
        ];
        let mut ports = 20000..;
        for (to, listener, nodes) in ways {
            for (first, port) in [0, 1].into_iter().zip(&mut ports) {
                let ends = open(&client, port, to, listener);
                let (first, second) = (&ends[first], &ends[1 - first]);
                finish(first, second);
                let before = carried(lab, 0).total();
                assert!((0..5).all(|_| passes(second, first)));
                assert_eq!(carried(lab, 0).total() >= before + 5, fast, "from port {port}");
                await_entry(lab, nodes, port, if fast { "FIN_WAIT" } else { "CLOSE_WAIT" }, 3600);
                finish(second, first);
                await_entry(lab, nodes, port, "TIME_WAIT", 120);
            }
        }

        let [near_end, far_end] = open(&client, ports.next().unwrap(), ways[0].0, &far);
        finish(&near_end, &far_end);
        assert!(passes(&far_end, &near_end));
        lab.apply(&policy("closed", "far", "ingress: []")).unwrap();
        near_end.set_read_timeout(Some(SILENCE)).unwrap();
        eventually("the half-closed connection stops", || (!passes(&far_end, &near_end)).then_some(()));
    });
}

#[test]
fn a_connection_from_the_port_of_a_closed_one_gets_a_backend_of_its_own() {
    let lab = three_pods(Settings::default()).start().unwrap();
    let (client, to) = (lab.pod("client"), cluster_ip(&lab, "far", Family::V4));
    for backend in ["far", "near"] {
        let listener = listen(&lab.pod(backend), 8080);
        // With the old backend, `accept` would wait in vain.
        SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
        lab.apply(&service("far", "type: NodePort").replace("app: far", &format!("app: {backend}"))).unwrap();
        let [near_end, far_end] = open(&client, 20000, to, &listener);
        // The server closes first, which leaves the client's port free.
        finish(&far_end, &near_end);
        assert!(passes(&near_end, &far_end));
        finish(&near_end, &far_end);
        await_entry(&lab, &[0], 20000, "TIME_WAIT", 120);
        eventually("a free port", || sh(&client, "ss -Htan state last-ack").is_empty().then_some(()));
    }
}
