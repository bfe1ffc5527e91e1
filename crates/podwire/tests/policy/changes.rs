//! A change stops the open connections that it forbids, and no others.

use podwire_lab::Connection;

use crate::support::*;

/// A TCP connection and a UDP flow to each address, long enough in use for the fast path to carry them.
fn open_all(client: &Host, servers: &[std::net::SocketAddr]) -> Vec<Connection> {
    let ways = servers.iter().flat_map(|&to| TRANSPORTS.map(|protocol| (protocol, to)));
    let connections: Vec<_> = ways.map(|(protocol, to)| client.connect(protocol, to).unwrap()).collect();
    (0..3).for_each(|_| assert_alive(&connections));
    connections
}

#[track_caller]
fn assert_alive(connections: &[Connection]) {
    connections.iter().for_each(|connection| drop(connection.ask().unwrap()));
}

fn await_silence(connections: &[Connection]) {
    std::thread::scope(|scope| {
        for connection in connections {
            connection.set_timeout(SILENCE).unwrap();
            scope.spawn(|| eventually("the connection stops", || connection.ask().err()));
        }
    });
}

#[test]
fn pol_17_a_policy_or_a_label_stops_open_connections_and_spares_allowed_ones() {
    let pods = [pod("client", 0), pod("friend", 0), pod("near", 0), pod("far", 1), service("far", "")];
    in_labs(&pods, |lab| {
        let [client, friend, near, far] = ["client", "friend", "near", "far"].map(|name| lab.pod(name));
        [lab.outside(), lab.node(0)].iter().for_each(|host| answer_on(host, 7000));
        let servers = [at(&near, 8080), at(&far, 8080), through(lab, "far")].concat();
        let hosts = [at(&lab.outside(), 7000), at(&lab.node(0), 7000)].concat();
        let spared = open_all(&friend, &[&servers[..], &hosts].concat());
        let from = |apps: &[&str]| {
            let peers: Vec<_> = apps.iter().map(|app| peer(app)).collect();
            lab.apply(&policy("in", "", &format!("ingress: [{{from: [{}]}}]", peers.join(", ")))).unwrap();
        };

        let forbidden = open_all(&client, &servers);
        from(&["friend"]);
        await_silence(&forbidden);
        assert_alive(&spared);

        from(&["friend", "client"]);
        let forbidden = open_all(&client, &servers);
        lab.apply(&pod("client", 0).replace("app: client", "app: stranger")).unwrap();
        await_silence(&forbidden);
        assert_alive(&spared);

        let forbidden = open_all(&client, &hosts);
        lab.apply(&deny_all("stranger")).unwrap();
        await_silence(&forbidden);

        let before = carried(lab, 0).total();
        (0..3).for_each(|_| assert_alive(&spared));
        assert_eq!(carried(lab, 0).total() > before, is_fast(lab), "allowed connections are fast again");
        assert_eq!(sh(&friend, "nstat -asz TcpRetransSegs | awk 'END { print $2 }'").trim(), "0");
    });
}

#[test]
fn a_server_cannot_go_on_sending_to_a_client_that_may_no_longer_hear_it() {
    in_labs(&[pod("client", 0), pod("web", 1)], |lab| {
        let client = lab.pod("client");
        let flows = [lab.pod("web"), lab.node(0)].map(|server| {
            let [near, far] = [&client, &server].map(|host| udp_socket(host, V4));
            near.send_to(b"hello", far.local_addr().unwrap()).unwrap();
            far.connect(far.recv_from(&mut [0; 16]).unwrap().1).unwrap();
            assert!(crosses(&far, &near, PATIENCE));
            (near, far)
        });
        lab.apply(&policy("out", "client", "policyTypes: [Egress]")).unwrap();
        for (near, far) in &flows {
            eventually("the server's datagrams stop", || (!crosses(far, near, SILENCE)).then_some(()));
        }
    });
}

#[test]
fn a_restart_disturbs_nothing_and_catches_up_with_what_was_forbidden_meanwhile() {
    let from = |peers: &str| policy("in", "web", &format!("ingress: [{{from: [{peers}]}}]"));
    let both = from(&format!("{}, {}", peer("client"), peer("friend")));
    in_labs(&[pod("client", 0), pod("friend", 0), pod("other", 0), pod("web", 1), both], |lab| {
        let web = at(&lab.pod("web"), 8080);
        let [forbidden, spared] = ["client", "friend"].map(|name| open_all(&lab.pod(name), &web));
        lab.kill_agent(1, Signal::SIGKILL).unwrap();
        expect(&[(&lab.pod("client"), web.clone(), OPEN), (&lab.pod("other"), web.clone(), SHUT)]);
        lab.apply(&from(&peer("friend"))).unwrap();
        lab.spawn_agent(1).unwrap();
        eventually("the agent is back", || {
            assert_alive(&spared);
            lab.status(1).ok().filter(|status| status.ready)
        });
        await_silence(&forbidden);
        assert_alive(&spared);
    });
}

#[test]
fn an_idle_forbidden_connection_stays_stopped_when_its_epoch_comes_round_again() {
    let lab = lab().nodes(1).manifests(&(pod("client", 0) + &pod("web", 0))).start().unwrap();
    let epoch = || sh(&lab.node(0), "nft list set ip podwire epoch");
    let (first, idle) = (epoch(), open_all(&lab.pod("client"), &at(&lab.pod("web"), 8080)));
    for port in 1.. {
        let before = epoch();
        lab.apply(&policy("in", "web", &format!("ingress: [{{ports: [{{port: {port}}}]}}]"))).unwrap();
        if eventually("the epoch changes", || Some(epoch()).filter(|now| *now != before)) == first {
            assert_eq!(port, 63);
            break;
        }
    }
    for connection in idle {
        connection.set_timeout(SILENCE).unwrap();
        connection.ask().unwrap_err();
    }
}
