//! Connections that open, and each drop that is not policy's.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use podwire_model::host::TUNNEL_PORT;
use serde_json::json;

use crate::support::*;

#[test]
fn an_opened_connection_names_its_pods_its_service_and_what_was_looked_up() {
    // Two Services lead to the pod, so only conntrack can tell which was dialled.
    let twin = service("web", "").replacen("name: web", "name: twin", 1);
    let manifests = [pod("client", 0), pod("web", 0), service("web", "type: NodePort"), twin].concat();
    for family in Family::BOTH {
        let lab = lab().nodes(1).families(&[family]).manifests(&manifests).start().unwrap();
        let (client, web, outside) = (lab.pod("client"), lab.pod("web"), lab.outside());
        let opened = |story: String| expect(&lab, 0, &format!("node-0 opened {story}"));
        let by_name = SocketAddr::new(client.resolve("twin", family).unwrap()[0], 80);
        for protocol in TRANSPORTS {
            let to_web = format!("default/web 8080/{protocol}");
            talk(&client, protocol, (web.address(family), 8080).into());
            talk(&client, protocol, by_name);
            // These three have both ends translated.
            talk(&outside, protocol, node_port(&lab, 0, "web", family));
            talk(&web, protocol, by_name);
            talk(&lab.node(0), protocol, cluster_ip(&lab, "web", family));

            opened(format!("default/client -> {to_web}"));
            opened(format!(
                "default/client -> {to_web} (twin.default.svc.cluster.local, via Service default/twin:80)"
            ));
            let port = lab.node_port("web", 80);
            opened(format!("{} -> {to_web} (via Service default/web:{port})", outside.address(family)));
            opened(format!("default/web -> {to_web} (via Service default/twin:80)"));
            opened(format!("node node-0 -> {to_web} (via Service default/web:80)"));
        }
        outside.respond(Tcp, 80).unwrap();
        let seen = talk(&client, Tcp, (outside.address(family), 80).into());
        assert_eq!(seen.pod, "outside");
        opened(format!("default/client -> {} 80/TCP", outside.address(family)));
        send_raw(&client, 47, web.address(family), &[0; 8]);
        opened("default/client -> default/web protocol 47".into());

        let mut record = parse(&kept(&lab, 0, "-o json --port 80"))
            .into_iter()
            .find(|it| it["names"] != json!([]))
            .unwrap();
        let time: jiff::Timestamp = record["time"].take().as_str().unwrap().parse().unwrap();
        assert_eq!(record["unixMillis"].take(), time.as_millisecond());
        assert!(record["client"]["port"].take().is_u64());
        let end = |pod: &Host, port: Option<u16>| {
            let name = json!({"namespace": "default", "name": pod.name});
            json!({"address": pod.address(family), "port": port, "kind": "pod", "pod": name, "node": "node-0"})
        };
        let wanted = json!({
            "type": "flow", "time": null, "unixMillis": null, "node": "node-0", "verdict": "opened",
            "reason": "opened", "count": 1, "protocol": "TCP", "client": end(&client, None),
            "server": end(&web, Some(8080)), "names": ["twin.default.svc.cluster.local"],
            "service": {"namespace": "default", "name": "twin", "address": by_name.ip(), "port": 80},
            "packet": null, "policy": null,
        });
        assert_eq!(record, wanted);
    }
}

#[test]
fn a_service_says_why_it_takes_no_connection() {
    let manifests = [
        pod("client", 0),
        pod("far", 1),
        service("far", "internalTrafficPolicy: Local"),
        service("empty", "type: NodePort"),
        balancer("private", "loadBalancerSourceRanges: [192.0.2.0/24, '2001:db8:1::/48']"),
    ];
    let lab = lab().manifests(&manifests.concat()).start().unwrap();
    let client = lab.pod("client");
    for (family, nowhere) in [(V4, "10.96.200.200"), (V6, "fd00:10:96::c8c8")] {
        send(&client, (nowhere.parse::<IpAddr>().unwrap(), 80));
        send(&client, (cluster_ip(&lab, "far", family).ip(), 81));
        send(&client, cluster_ip(&lab, "far", family));
        send(&client, cluster_ip(&lab, "empty", family));
        send(&client, balancer_ip(family));
        send(&lab.outside(), node_port(&lab, 0, "empty", family));
        expect(
            &lab,
            0,
            &format!("dropped default/client -> {nowhere} 80/UDP no-service: no Service has this address"),
        );
        let (stranger, port) = (lab.outside().address(family), lab.node_port("empty", 80));
        let story = format!("{stranger} -> node node-0 {port}/UDP (Service default/empty)");
        expect(&lab, 0, &format!("refused {story} no-endpoint: the Service has no ready endpoint"));
    }
    for (verdict, to, reason, words, packets) in [
        ("refused", "far 81", "no-service-port", "the Service has no such port", 2),
        (
            "dropped",
            "far 80",
            "no-local-endpoint",
            "the traffic policy is Local, and no endpoint is on this node",
            2,
        ),
        ("refused", "empty 80", "no-endpoint", "the Service has no ready endpoint", 4),
        ("dropped", "private 80", "source-range", "the client is not in loadBalancerSourceRanges", 2),
    ] {
        expect(&lab, 0, &format!("{verdict} default/client -> Service default/{to}/UDP {reason}: {words}"));
        let name = format!("podwire_dropped_packets_total{{reason=\"{reason}\"}}");
        eventually(&name, || (metric(&lab, &name) == Some(packets.into())).then_some(()));
    }
    assert_eq!(metric(&lab, "podwire_dropped_packets_total{reason=\"ingress-policy\"}"), Some(0.0));
    assert_eq!(metric(&lab, "podwire_lost_flow_records_total"), Some(0.0));
}

#[test]
fn a_forged_or_stray_packet_is_blamed_on_its_sender() {
    let lab = lab().nodes(1).manifests(&[pod("rogue", 0), pod("honest", 0)].concat()).start().unwrap();
    let (rogue, honest, node, outside) = (lab.pod("rogue"), lab.pod("honest"), lab.node(0), lab.outside());
    for (family, flags) in [(V4, ""), (V6, "nodad")] {
        let (stolen, away) = (honest.address(family), outside.address(family));
        send_stray(&rogue, away);
        let why = "unmasqueraded: it belongs to no connection, and would leave with the pod's own address";
        expect(&lab, 0, &format!("dropped default/rogue -> {away} 80/TCP (RST) {why}"));

        for (host, sender) in [(&rogue, format!("default/rogue as {stolen}")), (&outside, stolen.to_string())]
        {
            sh(host, &format!("ip address add {stolen} dev lo {flags}"));
            host.run(|| UdpSocket::bind((stolen, 0)))
                .unwrap()
                .send_to(b"?", (node.address(family), 9))
                .unwrap();
            let why = "forged-source: the source address is not the sender's";
            expect(&lab, 0, &format!("dropped {sender} -> node node-0 9/UDP {why}"));
        }
    }

    let (address, stranger) = (node.address(V4), outside.address(V4));
    udp_socket(&outside, V4).send_to(&[8, 0, 0, 0, 0, 0, 1, 0], (address, TUNNEL_PORT)).unwrap();
    let why = "forged-tunnel: only nodes may send tunnel packets";
    expect(&lab, 0, &format!("dropped {stranger} -> node node-0 {TUNNEL_PORT}/UDP {why}"));

    sh(&outside, "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet; ip address delete 127.0.0.1/8 dev lo");
    sh(&outside, &format!("ip route add 127.0.0.0/8 via {address}"));
    send(&outside, ([127, 0, 0, 1], 9));
    let why = "to-loopback: the node's loopback is not open to others";
    expect(&lab, 0, &format!("dropped {stranger} -> 127.0.0.1 9/UDP {why}"));
}
