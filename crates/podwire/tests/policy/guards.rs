//! Packets that belong to no connection, or to one that conntrack has the wrong way round.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::support::*;

#[test]
fn packets_of_no_connection_reach_an_open_pod_and_no_isolated_one() {
    in_labs(&[pod("client", 0), pod("near", 0), pod("far", 1), pod("open", 1)], |lab| {
        let [client, near, far, open] = ["client", "near", "far", "open"].map(|name| lab.pod(name));
        let targets = [&near, &far, &lab.node(0), &open];
        // Another program's rule leaves port 9 untracked.
        let notrack = "nft 'add table inet other; add chain inet other raw { type filter hook prerouting priority raw; }
            add rule inet other raw udp dport 9 notrack'";
        lab.nodes().iter().for_each(|node| drop(sh(node, notrack)));
        for target in targets {
            let chain =
                "add table inet watch; add chain inet watch in { type filter hook input priority 10; }";
            sh(
                target,
                &format!("nft '{chain}; add rule inet watch in th dport 9 counter comment \"stray\"'"),
            );
        }
        let arrivals = || {
            let before = targets.map(|target| counted(target, "stray"));
            for to in targets.iter().flat_map(|target| at(target, 9)) {
                let mut invalid = segment((client.address(Family::of(to.ip())), 9).into(), to, 1);
                // SYN with FIN.
                invalid[13] = 0x03;
                send_raw(&client, 6, to.ip(), &invalid);
                udp_socket(&client, Family::of(to.ip())).send_to(b"untracked", to).unwrap();
            }
            std::thread::sleep(SILENCE);
            Vec::from_iter(
                targets.iter().zip(before).map(|(target, before)| counted(target, "stray") - before),
            )
        };
        assert_eq!(arrivals(), [4; 4]);
        lab.apply(&(policy("near", "near", "ingress: []") + &policy("far", "far", "ingress: []"))).unwrap();
        assert_eq!(arrivals(), [0, 0, 4, 4]);
        client.connect(Tcp, (open.address(V4), 8080)).unwrap().ask_with(100_000).unwrap();
        lab.apply(&policy("client", "client", "policyTypes: [Egress]")).unwrap();
        assert_eq!(arrivals(), [0; 4]);
    });
}

#[test]
fn an_isolated_pod_cannot_send_errors_about_a_connection_of_others() {
    let lab = one_lab(&[pod("client", 0), pod("web", 0), pod("jailed", 0)]);
    let (web, jailed) = (lab.pod("web"), lab.pod("jailed"));
    let flows = [lab.pod("client"), lab.node(0)].map(|client| {
        let [near, far] = [&client, &web].map(|host| udp_socket(host, V4));
        assert!(crosses(&near, &far, PATIENCE));
        (client, [near, far].map(|end| end.local_addr().unwrap()))
    });
    let errors_arrive = || {
        flows.each_ref().map(|(client, ends)| {
            let arrived = |host| sh(host, "nstat -asz IcmpInDestUnreachs | awk 'END { print $2 }'");
            let before = arrived(client);
            let addresses = ends.map(|end| podwire_model::addr::octets(end.ip())).concat();
            let ports = ends.map(|end| end.port().to_be_bytes()).concat();
            let quoted =
                [&[0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0][..], &addresses, &ports, &[0, 8, 0, 0]].concat();
            let mut error = [&[3, 3, 0, 0, 0, 0, 0, 0][..], &quoted].concat();
            let sum = checksum(&error);
            error[2..4].copy_from_slice(&sum);
            send_raw(&jailed, 1, ends[0].ip(), &error);
            std::thread::sleep(SILENCE);
            arrived(client) != before
        })
    };
    assert_eq!(errors_arrive(), [true; 2]);
    lab.apply(&deny_all("jailed")).unwrap();
    assert_eq!(errors_arrive(), [false; 2]);
}

/// Whether what the server says first, once the node has forgotten the connection, reaches the client.
fn survives_amnesia(
    lab: &Lab,
    (mut near, mut far): (&TcpStream, &TcpStream),
    wait: std::time::Duration,
) -> bool {
    sh(&lab.node(0), "conntrack -F");
    far.write_all(b"!").unwrap();
    near.set_read_timeout(Some(wait)).unwrap();
    near.read(&mut [0]).is_ok()
}

#[test]
fn a_connection_picked_up_in_mid_stream_must_be_allowed_both_ways_round() {
    in_labs(&[pod("client", 0), pod("web", 0)], |lab| {
        let client = lab.pod("client");
        let servers = [lab.pod("web"), lab.node(0)].map(|server| (listen(&server, 8080), server));
        let connect = || {
            let ends = servers
                .iter()
                .flat_map(|(listener, server)| at(server, 8080).into_iter().map(move |to| (to, listener)));
            let pairs: Vec<_> =
                ends.map(|(to, listener): (SocketAddr, _)| tcp_pair(&client, to, listener)).collect();
            pairs.iter().for_each(|pair| transfer(pair, 1));
            pairs
        };
        let egress =
            |rules: &str| policy("out", "client", &format!("policyTypes: [Egress], egress: [{rules}]"));

        lab.apply(&egress("{ports: [{port: 8080}]}")).unwrap();
        for (near, far) in &connect() {
            assert!(survives_amnesia(lab, (near, far), PATIENCE), "{:?}", near.peer_addr());
        }

        // Taken for the client, the server could open a connection this way round.
        let pairs = connect();
        lab.apply(&egress("")).unwrap();
        for (near, far) in &pairs {
            assert!(!survives_amnesia(lab, (near, far), SILENCE), "{:?}", near.peer_addr());
        }
    });
}
