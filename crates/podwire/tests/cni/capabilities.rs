//! Host ports and bandwidth limits, as far as they are the plugin's work.

use std::fs;

use podwire_model::control::{Reply, Request};
use serde_json::{Value, json};

use crate::support::{Call, Node, Pod, TINY, sh};

fn wishes() -> Value {
    json!({
        "PortMappings": [
            { "HostPort": 80, "ContainerPort": 8080, "Protocol": "tcp", "HostIP": "" },
            { "hostPort": 53, "containerPort": 5353, "protocol": "UDP", "hostIP": "::ffff:192.0.2.1" },
            { "hostPort": 80, "containerPort": 8080 },
        ],
        "bandwidth": {
            "IngressRate": 10_000_000, "IngressBurst": u32::MAX,
            "EgressRate": 1_000_000, "EgressBurst": 34_359_738_359_u64,
        },
    })
}

fn call<'a>(node: &'a Node, verb: &str, pod: &Pod) -> Call<'a> {
    node.call(verb, pod).set("runtimeConfig", wishes())
}

/// IFB devices and files.
fn traces(node: &Node) -> (usize, usize) {
    let files = fs::read_dir(node.path("state/capabilities")).map_or(0, Iterator::count);
    (sh(&node.netns, "ip -o link show type ifb").matches("pwq").count(), files)
}

#[test]
fn cni_21_22_rt_5_wishes_reach_the_agent_and_outlast_the_address_records() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    call(&node, "ADD", &pod).succeeds();
    let admitted = node.agent.lock().unwrap().admitted.clone();
    let ports: Vec<_> = admitted[0].host_ports.iter().map(ToString::to_string).collect();
    assert_eq!(ports, ["192.0.2.1:53/UDP to 5353", "80/TCP to 8080"]);
    assert_eq!(admitted[0].bandwidth.to_string(), "10 Mbit/s in, 1 Mbit/s out");
    assert_eq!(node.recover(), admitted);

    // An earlier release rewrites this file, with only what it knows.
    assert!(!fs::read_to_string(node.path("state/addresses.json")).unwrap().contains("8080"));
    fs::remove_file(node.path("state/addresses.json")).unwrap();
    assert_eq!(node.recover(), admitted);

    let file = node.path(&format!("state/capabilities/{}.json", admitted[0].link));
    fs::write(&file, "{ broken").unwrap();
    assert_eq!(node.recover()[0].addresses, admitted[0].addresses);
    assert_eq!(fs::read(file.with_added_extension("unreadable")).unwrap(), b"{ broken");
}

#[test]
fn f06_any_rate_is_taken_with_any_filler_for_a_burst() {
    let node = Node::new(TINY);
    for (rate, burst, shown) in [
        (10_000_000_u64, 0_u64, "rate 10Mbit burst 125000b"),
        (10_000_000, (1 << 31) - 1, "rate 10Mbit burst 125000b"),
        (10_000_000, 1 << 35, "rate 10Mbit burst 125000b"),
        (10_000_000, 800_000, "rate 10Mbit burst 100000b"),
        (1000, u32::MAX.into(), "rate 1Kbit burst 2928b"),
        (1000, 1 << 30, "rate 1Kbit"),
        (100_000_000_000, u32::MAX.into(), "rate 100Gbit"),
        (1_000_000_000_000_000, u32::MAX.into(), "rate 1000Tbit"),
    ] {
        let pod = Pod::new("a");
        let limit = json!({ "bandwidth": { "ingressRate": rate, "ingressBurst": burst } });
        let call = |verb| node.call(verb, &pod).set("runtimeConfig", limit.clone());
        let result = call("ADD").succeeds();
        let qdiscs = sh(&node.netns, "tc qdisc");
        assert!(qdiscs.contains(shown) && !qdiscs.contains("clsact"), "{qdiscs}");
        call("CHECK").set("prevResult", result).succeeds();
        node.delete(&pod);
    }
}

#[test]
fn cni_12_check_finds_a_lost_port_and_each_lost_part_of_a_limit() {
    let node = Node::new(TINY);
    for (damage, words) in [
        ("tc qdisc del dev $LINK root", "no token bucket for 10 Mbit/s"),
        (
            "tc qdisc change dev $LINK root tbf rate 10mbit burst 1m limit 156250",
            "is not the one for 10 Mbit/s",
        ),
        ("tc qdisc del dev $LINK ingress", "does not redirect"),
        ("tc qdisc del dev $IFB root", "no token bucket for 1 Mbit/s"),
        ("ip link set $IFB down", "is down"),
        ("ip link del $IFB", "no IFB device"),
        ("rm $STATE/capabilities/*", "host port 192.0.2.1:53/UDP"),
    ] {
        let pod = Pod::new("a");
        let result = call(&node, "ADD", &pod).succeeds();
        let check = || call(&node, "CHECK", &pod).set("prevResult", result.clone());
        check().succeeds();
        let (link, state) = (result["interfaces"][0]["name"].as_str().unwrap(), node.path("state"));
        sh(&node.netns, &format!("LINK={link} IFB=pwq{} STATE={}; {damage}", &link[3..], state.display()));
        check().fails(102, words);
        node.delete(&pod);
    }
}

#[test]
fn cni_11_14_nothing_stays_however_the_pod_goes() {
    let node = Node::new(TINY);
    let stays = Pod::new("stays");
    call(&node, "ADD", &stays).succeeds();
    let valid = json!([{ "containerID": "stays", "ifname": "eth0" }]);
    let ends: [&dyn Fn(&Pod); 3] = [
        &|pod| node.delete(pod),
        &|_| _ = node.verb("GC").set("cni.dev/valid-attachments", valid.clone()).succeeds(),
        // As after an earlier release's DEL, which knows only the link.
        &|pod| {
            sh(&pod.netns, "ip link del eth0");
            node.recover();
        },
    ];
    for end in ends {
        let pod = Pod::new("a");
        call(&node, "ADD", &pod).succeeds();
        assert_eq!(traces(&node), (2, 2));
        end(&pod);
        assert_eq!(traces(&node), (1, 1));
    }
    node.object(|request| matches!(request, Request::Admit(_)).then(|| Reply::Failed("no".into())));
    call(&node, "ADD", &Pod::new("a")).fails(999, "failed: no");
    assert_eq!(traces(&node), (1, 1));
    node.assert_holds(1);
}

#[test]
fn a_bad_wish_is_named_and_stops_neither_del_nor_other_pods() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let port = |key: &str, value: Value| {
        let mut port = json!({ "hostPort": 80, "containerPort": 81 });
        port[key] = value;
        json!({ "portMappings": [{ "hostPort": 79, "containerPort": 80 }, port] })
    };
    let ports = |count: u16| {
        let address = "2001:db8:1111:2222:3333:4444:5555:6666";
        let each = |index| json!({ "hostPort": 60_000 + index, "containerPort": 60_000, "hostIP": address });
        json!({ "portMappings": (0..count).map(each).collect::<Vec<_>>() })
    };
    for (wishes, words) in [
        (port("hostPort", json!(0)), "portMappings.1.hostPort"),
        (port("hostPort", json!(65_536)), "from 1 to 65535"),
        (port("containerPort", json!("80")), "containerPort"),
        (port("containerPort", Value::Null), "containerPort"),
        (port("protocol", json!("icmp")), "\"icmp\" is not tcp, udp or sctp"),
        (port("hostIP", json!("localhost")), "not an IP address"),
        (port("hostPort", json!(79)), "79/TCP to 81 clashes with 79/TCP to 80"),
        (ports(1025), "1024 is the most"),
        (json!({ "portMappings": { "hostPort": 80 } }), "must be a list"),
        (json!({ "bandwidth": "10M" }), "must be an object"),
        (json!({ "bandwidth": { "egressRate": -1 } }), "egressRate"),
        (json!({ "bandwidth": { "ingressRate": 999 } }), "at least 1000"),
    ] {
        node.call("ADD", &pod).set("runtimeConfig", wishes.clone()).fails(7, words);
        node.call("DEL", &pod).set("runtimeConfig", wishes).succeeds();
    }
    node.assert_holds(0);
    node.call("ADD", &pod).set("runtimeConfig", ports(1024)).succeeds();
    let request = json!(Request::Admit(node.recover().remove(0))).to_string();
    assert!((100_000..podwire_model::control::MAX_REQUEST_BYTES).contains(&request.len()));
}
