//! Conntrack sees a connection's FINs, but not the packets between and after them.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::Signal;
use podwire_lab::{Host, Lab, eventually};
use podwire_model::Family;
use podwire_model::settings::Settings;
use socket2::{Domain, Socket, Type};

use super::seconds_left;
use crate::three_pods;
use crate::traffic::*;

fn dial(host: &Host, from: SocketAddr, to: SocketAddr, patience: Duration) -> std::io::Result<TcpStream> {
    let socket = host.run(|| Socket::new(Domain::for_address(to), Type::STREAM, None))?;
    socket.bind(&from.into())?;
    socket.connect_timeout(&to.into(), patience).map(|()| socket.into())
}

/// The client's end and the server's.
fn open(client: &Host, port: u16, to: SocketAddr, listener: &TcpListener) -> [TcpStream; 2] {
    let near = dial(client, (client.address(Family::of(to.ip())), port).into(), to, PATIENCE).unwrap();
    let ends = [near, listener.accept().unwrap().0];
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
                await_entry(lab, nodes, port, if fast { "LAST_ACK" } else { "TIME_WAIT" }, 120);
            }
        }

        // Conntrack gets the last ACK if it goes to an outside client, or if the source is hidden.
        for (traffic_policy, first) in [("Local", 1), ("Cluster", 0)] {
            lab.apply(&service("near", &format!("type: NodePort, externalTrafficPolicy: {traffic_policy}")))
                .unwrap();
            let (port, to) = (ports.next().unwrap(), (lab.node(0).addresses[0], lab.node_port("near", 80)));
            let ends = open(&lab.outside(), port, to.into(), &near);
            finish(&ends[first], &ends[1 - first]);
            finish(&ends[1 - first], &ends[first]);
            await_entry(lab, &[0], port, "TIME_WAIT", 120);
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
fn a_connection_from_the_port_of_a_closed_one_inherits_nothing() {
    const PORT: u16 = 20000;
    let lab = three_pods(Settings::default()).start().unwrap();
    let (client, to) = (lab.pod("client"), cluster_ip(&lab, "far", Family::V4));
    let [near, far] = ["near", "far"].map(|name| listen(&lab.pod(name), 8080));
    // The server closes first, which leaves the client's port free.
    let visit = |listener| {
        let [near_end, far_end] = open(&client, PORT, to, listener);
        assert!(passes(&near_end, &far_end));
        finish(&far_end, &near_end);
        finish(&near_end, &far_end);
        eventually("a free port", || sh(&client, "ss -Htan state last-ack").is_empty().then_some(()));
    };
    for count in 1..=2 {
        visit(&far);
        await_entry(&lab, &[0, 1], PORT, "LAST_ACK", 120);
        for node in lab.nodes() {
            let opened = sh(&node, "nft list chain ip podwire note/opened");
            assert!(opened.contains(&format!("counter packets {count} ")), "{}: {opened}", node.name);
        }
    }

    let (neighbour, address) = (lab.pod("near"), client.address(Family::V4));
    sh(&neighbour, &format!("ip address add {address} dev lo"));
    dial(&neighbour, (address, PORT).into(), to, SILENCE).expect_err("a forged SYN");
    sh(&neighbour, &format!("ip address delete {address}/32 dev lo"));
    await_entry(&lab, &[0], PORT, "LAST_ACK", 120);

    lab.apply(&service("far", "type: NodePort").replace("app: far", "app: near")).unwrap();
    // With the old backend, this would wait in vain.
    socket2::SockRef::from(&near).set_read_timeout(Some(PATIENCE)).unwrap();
    visit(&near);

    // With no program to forget the entry, conntrack takes it up again.
    await_entry(&lab, &[0], PORT, "LAST_ACK", 120);
    lab.rewrite_settings(|settings| settings.fast_path = false).unwrap();
    lab.kill_agent(0, Signal::SIGTERM).unwrap();
    lab.start_agent(0).unwrap();
    visit(&near);
    await_entry(&lab, &[0], PORT, "TIME_WAIT", 120);
}
