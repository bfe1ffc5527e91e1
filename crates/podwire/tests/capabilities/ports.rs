//! `hostPort`, from everywhere that a client can be.

use std::io::ErrorKind::{ConnectionRefused, TimedOut};
use std::net::{Ipv4Addr, Ipv6Addr};

use podwire_lab::{Host, Lab, eventually};
use podwire_model::Family::{self, V4, V6};
use podwire_model::Protocol::{Tcp, Udp};
use podwire_model::settings::Settings;

use crate::support::{TEN_MEGABITS_EACH_WAY, asking, restart_agent};
use crate::traffic::{
    PATIENCE, SILENCE, TRANSPORTS, failure, fast_and_slow, lab, listen, pod, policy, service, sh, tcp_pair,
    transfer,
};

/// Asks port 80 of node 0 over both families and protocols, with no second try.
#[track_caller]
fn assert_reaches(lab: &Lab, client: &Host, pod: &str, keeps_source: bool) {
    for (family, protocol) in Family::BOTH.into_iter().flat_map(|family| TRANSPORTS.map(|it| (family, it))) {
        let path = format!("{} over {family} {protocol}", client.name);
        let answer = client.probe(protocol, (lab.node(0).address(family), 80), PATIENCE).expect(&path);
        assert_eq!((answer.pod.as_str(), answer.port), (pod, 8080), "{path}");
        assert!(!keeps_source || answer.client.ip() == client.address(family), "{path}: {answer}");
    }
}

fn assert_serves_all(lab: &Lab, pod: &str) {
    let node = lab.node(0);
    for client in [lab.outside(), lab.node(1), lab.pod("near")] {
        assert_reaches(lab, &client, pod, true);
    }
    for client in [node.clone(), lab.pod(pod), lab.pod("far")] {
        assert_reaches(lab, &client, pod, false);
    }
    for protocol in TRANSPORTS {
        assert_eq!(node.probe(protocol, (Ipv4Addr::LOCALHOST, 80), PATIENCE).unwrap().pod, pod);
    }
}

fn bystanders() -> String {
    pod("near", 0) + &pod("far", 1)
}

#[test]
fn ref_13_a_host_port_answers_from_outside_the_node_the_pod_itself_and_other_pods() {
    let build = |settings| lab().settings(settings).manifests(&bystanders());
    fast_and_slow(build, |lab| {
        lab.apply(&asking("web", "", "hostPort: 80")).unwrap();
        assert_serves_all(lab, "web");
        let (node, outside) = (lab.node(0), lab.outside());
        assert_eq!(failure(&node, Tcp, (Ipv6Addr::LOCALHOST, 80)), Some(ConnectionRefused));
        // Neither another node's port 80, nor that of a host to which this node forwards.
        assert_eq!(failure(&outside, Tcp, (lab.node(1).address(V4), 80)), Some(ConnectionRefused));
        outside.respond(Tcp, 80).unwrap();
        assert_eq!(lab.pod("near").tcp((outside.address(V4), 80)).unwrap().pod, outside.name);

        let listener = listen(&lab.pod("web"), 8080);
        for client in [&outside, &lab.pod("web"), &lab.pod("far")] {
            for family in Family::BOTH {
                transfer(&tcp_pair(client, (node.address(family), 80).into(), &listener), 1 << 20);
            }
        }
        lab.delete("Pod", "web").unwrap();
        eventually("the rules to go", || {
            (!sh(&node, "nft list ruleset").contains("host_port")).then_some(())
        });
        assert_eq!(failure(&outside, Tcp, (node.address(V4), 80)), Some(ConnectionRefused));
    });
}

#[test]
fn f36_f37_host_ports_need_no_services_and_come_back_after_a_flush_and_with_a_new_agent() {
    let mut settings = Settings::default();
    (settings.services.enabled, settings.dns.enabled) = (false, false);
    let pods = bystanders() + &asking("web", TEN_MEGABITS_EACH_WAY, "hostPort: 80");
    let lab = lab().settings(settings).manifests(&pods).start().unwrap();
    assert_serves_all(&lab, "web");
    let node = lab.node(0);
    restart_agent(&lab, || {
        assert_serves_all(&lab, "web");
        sh(
            &node,
            "nft flush ruleset; for it in /proc/sys/net/ipv4/conf/pw*; do echo 0 >$it/route_localnet; done",
        );
        assert_eq!(failure(&lab.outside(), Tcp, (node.address(V4), 80)), Some(ConnectionRefused));
    });
    assert_serves_all(&lab, "web");
    assert_eq!(lab.status(0).unwrap().host_ports, 2);
}

#[test]
fn a_host_ip_takes_that_address_alone() {
    let lab = lab().nodes(1).start().unwrap();
    let (node, outside) = (lab.node(0), lab.outside());
    let on = |name, port, address: &str| asking(name, "", &format!("hostPort: {port}, hostIP: '{address}'"));
    let pods = [
        on("local", 80, "127.0.0.1"),
        on("four", 80, &node.address(V4).to_string()),
        on("six", 80, &node.address(V6).to_string()),
        on("all-four", 81, "0.0.0.0"),
        on("all-six", 82, "::"),
        on("elsewhere", 83, &outside.address(V4).to_string()),
    ];
    lab.apply(&pods.concat()).unwrap();
    for protocol in TRANSPORTS {
        let ask =
            |client: &Host, address, port| client.probe(protocol, (address, port), PATIENCE).unwrap().pod;
        assert_eq!(ask(&node, Ipv4Addr::LOCALHOST.into(), 80), "local");
        for (family, port, pod) in
            [(V4, 80, "four"), (V6, 80, "six"), (V4, 81, "all-four"), (V6, 82, "all-six")]
        {
            assert_eq!(ask(&outside, node.address(family), port), pod);
        }
    }
    for (client, to) in [
        (&outside, (node.address(V6), 81)),
        (&outside, (node.address(V4), 82)),
        (&node, (Ipv4Addr::new(127, 0, 0, 2).into(), 80)),
        (&node, (outside.address(V4), 83)),
    ] {
        assert_eq!(client.tcp(to).unwrap_err().kind(), ConnectionRefused, "{to:?}");
    }

    // What lets the node reach a pod by 127.0.0.1 must not open the node's localhost to that pod.
    node.respond(Tcp, 9000).unwrap();
    let pod = lab.pod("local");
    sh(&pod, "echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet; ip link set lo down; ip addr flush dev lo");
    assert_eq!(failure(&pod, Tcp, (Ipv4Addr::LOCALHOST, 9000)), Some(TimedOut));
}

#[test]
fn ref_13_a_udp_flow_follows_the_port_to_its_first_pod_and_to_the_next() {
    let lab = lab().nodes(1).start().unwrap();
    let node = lab.node(0);
    // The node answers first, so that conntrack has each flow as one that is not translated.
    node.respond(Udp, 80).unwrap();
    let flows = Family::BOTH.map(|family| lab.outside().connect(Udp, (node.address(family), 80)).unwrap());
    let all_reach = |name: &str| {
        for flow in &flows {
            flow.set_timeout(SILENCE).unwrap();
            eventually(&format!("the flow to reach {name}"), || {
                flow.ask().ok().filter(|answer| answer.pod == name)
            });
        }
    };
    all_reach("node-0");
    lab.apply(&asking("first", "", "hostPort: 80")).unwrap();
    all_reach("first");
    // As when a pod is deleted by force, and its successor starts before it has ended.
    lab.apply(&asking("second", "", "hostPort: 80")).unwrap();
    all_reach("second");
    lab.delete("Pod", "first").unwrap();
    all_reach("second");
    lab.delete("Pod", "second").unwrap();
    all_reach("node-0");
}

#[test]
fn a_host_port_takes_neither_cluster_dns_nor_a_node_port() {
    let lab =
        lab().nodes(1).manifests(&(pod("near", 0) + &service("near", "type: NodePort"))).start().unwrap();
    let (address, node_port) = (lab.node(0).address(V4), lab.node_port("near", 80));
    lab.apply(&(asking("dns", "", "hostPort: 53") + &asking("rival", "", &format!("hostPort: {node_port}"))))
        .unwrap();
    assert_eq!(lab.outside().udp((address, 53)).unwrap().pod, "dns");
    assert_eq!(lab.pod("near").resolve("near", V4).unwrap(), lab.cluster_ips("near")[..1]);
    assert_eq!(lab.outside().tcp((address, node_port)).unwrap().pod, "near");
}

#[test]
fn policy_judges_a_host_port_by_the_real_client_and_the_containers_port() {
    let lab = lab().manifests(&(bystanders() + &asking("web", "", "hostPort: 80"))).start().unwrap();
    let (node, outside, near) = (lab.node(0), lab.outside(), lab.pod("near"));
    let allow = |from: &str, port| {
        let ports = format!("[{{port: {port}}}, {{port: {port}, protocol: UDP}}]");
        lab.apply(&policy("web", "web", &format!("ingress: [{{from: [{from}], ports: {ports}}}]"))).unwrap();
    };
    let assert_dropped = |client: &Host| {
        for (family, protocol) in [(V4, Tcp), (V6, Udp)] {
            assert_eq!(
                failure(client, protocol, (node.address(family), 80)),
                Some(TimedOut),
                "{}",
                client.name
            );
        }
    };
    let blocks =
        outside.addresses.iter().map(|&it| format!("{{ipBlock: {{cidr: '{}'}}}}", ipnet::IpNet::from(it)));
    allow(&blocks.collect::<Vec<_>>().join(", "), 8080);
    assert_reaches(&lab, &outside, "web", true);
    assert_dropped(&near);
    allow("{podSelector: {matchLabels: {app: near}}}", 8080);
    assert_reaches(&lab, &near, "web", true);
    assert_dropped(&outside);
    allow("", 80);
    assert_dropped(&outside);
    assert_reaches(&lab, &node, "web", false);
}
