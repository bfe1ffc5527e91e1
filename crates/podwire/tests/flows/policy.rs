//! What a drop by policy says.

use std::net::SocketAddr;

use serde_json::json;

use crate::support::*;

const ONLY_FRIENDS: &str = "ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]";
const NO_EGRESS: &str = "policyTypes: [Egress]";

fn world(more: &[String]) -> Lab {
    let base = [pod("client", 0), pod("web", 0), service("web", "")].concat();
    lab().nodes(1).manifests(&(base + &more.concat())).start().unwrap()
}

#[test]
fn a_drop_names_every_policy_that_isolates_the_pod_or_the_rule_that_denies() {
    let lab = world(&[
        policy("default-deny", "web", "policyTypes: [Ingress]"),
        policy("friends", "web", ONLY_FRIENDS),
    ]);
    let (client, web) = (lab.pod("client"), lab.pod("web"));
    let isolated = "ingress-policy: isolated by NetworkPolicy default/default-deny, default/friends";
    let dropped = |story: &str| expect(&lab, 0, &format!("dropped default/client -> {story}"));
    for (family, icmp, number, echo) in
        [(V4, "ICMP", 1, [8, 0, 0xf7, 0xff]), (V6, "ICMPv6", 58, [128, 0, 0, 0])]
    {
        let port = if family == V4 { 4 } else { 6 };
        send(&client, (web.address(family), port));
        send_raw(&client, number, web.address(family), &[echo, [0; 4]].concat());
        send_stray(&client, web.address(family));
        dropped(&format!("default/web {port}/UDP {isolated}"));
        dropped(&format!("default/web {icmp} {isolated}"));
    }
    dropped("default/web 80/TCP (RST) no-connection: it belongs to no connection, and the pod is isolated");
    assert!(failure(&client, Tcp, cluster_ip(&lab, "web", V6)).is_some());
    dropped(&format!("default/web 8080/TCP (behind Service default/web) {isolated}"));
    let named = |name| json!({"kind": "NetworkPolicy", "namespace": "default", "name": name});
    assert_eq!(
        parse(&kept(&lab, 0, "-o json --port 4"))[0]["policy"],
        json!({"cause": "isolated", "policies": [named("default-deny"), named("friends")]})
    );

    // With two Services before the pod, naming either would be a guess.
    lab.apply(&service("web", "").replacen("name: web", "name: twin", 1)).unwrap();
    send(&client, cluster_ip(&lab, "web", V4));
    dropped(&format!("default/web 8080/UDP {isolated}"));

    let looked_up = SocketAddr::new(client.resolve("web", V4).unwrap()[0], 81);
    lab.apply(&policy("stay-in", "client", NO_EGRESS)).unwrap();
    send(&client, (lab.dns_addresses()[0], 53));
    send(&client, (lab.node(0).address(V6), 9));
    send(&client, looked_up);
    let why = "egress-policy: isolated by NetworkPolicy default/stay-in";
    dropped(&format!("Service kube-system/kube-dns 53/UDP {why}"));
    dropped(&format!("node node-0 9/UDP {why}"));
    let why = "no-service-port: the Service has no such port";
    expect(&lab, 0, &format!("Service default/web 81/UDP (web.default.svc.cluster.local) {why}"));

    lab.apply(
        r#"{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy, metadata: {name: fence},
            spec: {tier: Admin, priority: 1, subject: {namespaces: {}},
                   egress: [{name: "no\e[2J\nway", action: Deny, to: [{networks: [192.168.77.0/24]}]}]}}"#,
    )
    .unwrap();
    send(&client, (lab.outside().address(V4), 80));
    dropped(
        r"192.168.77.1 80/UDP egress-policy: denied by ClusterNetworkPolicy fence egress[0] (no\u{1b}[2J\nway)",
    );
}

#[test]
fn a_reply_on_a_connection_that_was_cut_is_told_from_the_clients_side() {
    let lab = world(&[]);
    let (client, web) = (lab.pod("client"), lab.pod("web"));
    web.silence(Udp, 8080);
    let server = web.run(|| std::net::UdpSocket::bind(("::", 8080))).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    // Through the NodePort, both ends are translated.
    lab.apply(&service("web", "type: NodePort")).unwrap();
    let callers = [(client, cluster_ip(&lab, "web", V6)), (lab.outside(), node_port(&lab, 0, "web", V4))]
        .map(|(host, to)| {
            send(&host, to);
            server.recv_from(&mut [0; 8]).unwrap().1
        });
    lab.apply(&policy("friends", "web", ONLY_FRIENDS)).unwrap();
    for (caller, name, port) in [(0, "default/client", 80), (1, "192.168.77.1", lab.node_port("web", 80))] {
        server.send_to(b"!", callers[caller]).unwrap();
        let story = format!("{name} -> default/web 8080/UDP (via Service default/web:{port}, reply)");
        expect(
            &lab,
            0,
            &format!("dropped {story} ingress-policy: isolated by NetworkPolicy default/friends"),
        );
    }
}

#[test]
fn audit_mode_reports_what_it_lets_through() {
    let audit = "---\n{kind: Namespace, metadata: {name: default, labels: {podwire.io/policy: audit}}}\n";
    let lab = world(&[
        audit.into(),
        policy("friends", "web", ONLY_FRIENDS),
        policy("stay-in", "client", NO_EGRESS),
    ]);
    assert_eq!(talk(&lab.pod("client"), Tcp, cluster_ip(&lab, "web", V4)).pod, "web");
    for (reason, policy) in [("egress-audit", "stay-in"), ("ingress-audit", "friends")] {
        let story = "audited default/client -> default/web 8080/TCP (via Service default/web:80)";
        let wanted = format!("{story} {reason}: isolated by NetworkPolicy default/{policy}");
        expect_line(|| kept(&lab, 0, "--dropped"), &wanted);
        let name = format!("podwire_audited_packets_total{{reason=\"{reason}\"}}");
        eventually(&name, || (metric(&lab, &name) == Some(1.0)).then_some(()));
    }
}
