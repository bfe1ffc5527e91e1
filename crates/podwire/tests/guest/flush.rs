//! `nft flush ruleset` on a kernel before 6.9, where it takes the rules away.

use std::io::ErrorKind::TimedOut;
use std::time::{Duration, Instant};

use podwire_lab::Connection;

use crate::support::*;

/// `web` admits `client` alone. All are on node 0 but `far`, which admits anyone.
fn manifests() -> [String; 7] {
    let only_client = "ingress: [{from: [{podSelector: {matchLabels: {app: client}}}]}]";
    [
        pod("client", 0),
        pod("other", 0),
        pod("web", 0),
        pod("far", 1),
        service("web", ""),
        service("far", "type: NodePort"),
        policy("only-client", "web", only_client),
    ]
}

fn flush(lab: &Lab) {
    let left = sh(&lab.node(0), "nft 'flush ruleset'; nft list tables");
    assert!(left.contains("podwire-agent"), "{left}");
}

#[test]
fn until_the_rules_are_back_open_connections_go_on_and_no_new_one_is_forwarded() {
    in_labs(&manifests(), |lab| {
        let (client, other, web) = (lab.pod("client"), lab.pod("other"), lab.pod("web"));
        let open: Vec<Connection> = (WAYS.into_iter())
            .flat_map(|(family, protocol)| {
                let by_node_port = lab.outside().connect(protocol, node_port(lab, 0, "far", family));
                let by_cluster_ip = |name| client.connect(protocol, cluster_ip(lab, name, family));
                [by_node_port, by_cluster_ip("web"), by_cluster_ip("far")].map(Result::unwrap)
            })
            .collect();
        let all_answer = || open.iter().for_each(|connection| drop(connection.ask().unwrap()));
        all_answer();

        // A paused agent holds the window open.
        lab.kill_agent(0, Signal::SIGSTOP).unwrap();
        flush(lab);
        assert!(!sh(&lab.node(0), "nft list tables").contains("podwire\n"), "this kernel kept the rules");
        all_answer();
        assert_dropped(&[(&other, &|family| (web.address(family), 8080).into())]);
        std::thread::scope(|scope| {
            // Had its first SYN passed untranslated, conntrack would treat the next ones alike.
            let waiting = scope.spawn(|| client.tcp(cluster_ip(lab, "far", V4)));
            std::thread::sleep(SILENCE);
            lab.kill_agent(0, Signal::SIGCONT).unwrap();
            assert_eq!(waiting.join().unwrap().unwrap().pod, "far");
        });
        all_answer();
        assert_eq!(failure(&other, Tcp, (web.address(V4), 8080)), Some(TimedOut));
    });
}

/// The figures of docs/compatibility.md. Under emulation they are in the guest's time.
#[test]
fn a_running_agent_ends_the_window() {
    const STEP: Duration = Duration::from_millis(5);
    let lab = lab().manifests(&manifests().concat()).start().unwrap();
    let (client, other) = (lab.pod("client"), lab.pod("other"));
    let (service, forbidden) = (cluster_ip(&lab, "far", V4), (lab.pod("web").address(V4), 8080));
    let open = client.connect(Tcp, service).unwrap();
    let mut windows = Vec::new();
    for round in 0..10 {
        // At another point of the agent's beat each time, and after the rest that it takes after a repair.
        std::thread::sleep(Duration::from_millis(1500 + 50 * round));
        sh(&lab.node(0), "nft 'flush ruleset'");
        let flushed = Instant::now();
        loop {
            assert!(other.probe(Udp, forbidden, STEP).is_err(), "policy was open in round {round}");
            open.ask().unwrap();
            if client.probe(Udp, service, STEP).is_ok() {
                break windows.push(flushed.elapsed());
            }
            assert!(flushed.elapsed() < PATIENCE, "the rules did not come back");
        }
    }
    windows.sort_unstable();
    println!("new connections waited for {windows:.0?}");
}
