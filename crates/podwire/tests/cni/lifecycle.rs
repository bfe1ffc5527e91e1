//! A pod from ADD to DEL.

use std::fs;

use serde_json::{Value, json};

use crate::support::{DUAL_STACK, Node, Pod, TINY, addresses, exchange, sh};

#[test]
fn f05_the_first_packet_is_answered_in_both_families() {
    let (node, server) = (Node::new(DUAL_STACK), Pod::new("server"));
    let servers = node.add(&server);
    for number in 0..10 {
        let pod = Pod::new(number);
        for (address, &target) in node.add(&pod).into_iter().zip(&servers).rev() {
            assert_eq!(exchange(&pod.netns, &server.netns, target), address);
        }
        assert_eq!(sh(&pod.netns, "ip address show tentative; ip address show scope link"), "");
        assert!(sh(&pod.netns, "ip -6 address show dev eth0").contains("nodad"), "ADD waits for duplicates");
    }
    assert_eq!(exchange(&node.netns, &server.netns, servers[0]).to_string(), "10.244.1.1");
}

#[test]
fn ipv6_works_where_new_links_have_it_switched_off() {
    let (node, pod) = (Node::new(&DUAL_STACK[1..]), Pod::new("a"));
    for netns in [&node.netns, &pod.netns] {
        sh(netns, "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6");
    }
    let address = node.add(&pod)[0];
    exchange(&node.netns, &pod.netns, address);
}

#[test]
fn cni_9_an_interface_is_added_once_and_a_container_may_have_several() {
    let (node, pod) = (Node::new(DUAL_STACK), Pod::new("a"));
    let first = node.add(&pod);
    node.call("ADD", &pod).fails(101, "eth0");
    node.call("ADD", &pod).env("CNI_CONTAINERID", "b").fails(101, "eth0");
    node.call("ADD", &Pod::new("a")).fails(101, "eth0");
    let second = node.call("ADD", &pod).env("CNI_IFNAME", "net1").succeeds();
    node.assert_holds(2);
    first.iter().for_each(|&address| _ = exchange(&node.netns, &pod.netns, address));
    node.delete(&pod);
    node.call("CHECK", &pod).env("CNI_IFNAME", "net1").set("prevResult", second.clone()).succeeds();
    addresses(&second).into_iter().for_each(|address| _ = exchange(&node.netns, &pod.netns, address));
}

#[test]
fn f03_cni_11_rt_16_del_succeeds_and_frees_whatever_is_missing() {
    let node = Node::new(DUAL_STACK);
    let pods = ["plain", "no-path", "gone", "bad-input"].map(Pod::new);
    pods.iter().for_each(|pod| _ = node.add(pod));
    node.stop_agent();
    let [plain, no_path, gone, bad_input] = pods;
    for _ in 0..2 {
        node.delete(&plain);
        node.assert_holds(3);
        assert!(
            !sh(&plain.netns, "ip link").contains("eth0")
                && !sh(&node.netns, "ip route").contains("10.244.1.2")
        );
    }
    node.call("DEL", &no_path).env("CNI_NETNS", "").succeeds();
    let late = node.call("DEL", &gone).env("CNI_NETNS", "/run/netns/gone");
    drop(gone);
    late.succeeds();
    node.call("DEL", &bad_input).env("CNI_ARGS", "junk").set("prevResult", 7).set("runDir", 7).succeeds();
    node.assert_holds(0);

    let foreign = Pod::new("of-another-plugin");
    sh(&foreign.netns, "ip link add eth0 type bridge");
    node.delete(&foreign);
    sh(&foreign.netns, "ip link show eth0");
}

#[test]
fn f03_del_succeeds_when_the_records_cannot_be_written() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    node.add(&pod);
    fs::create_dir(node.path("state/addresses.json.new")).unwrap();
    node.delete(&pod);
    node.call("ADD", &pod).fails(5, "addresses.json");
    assert_eq!((node.pod_links(), node.recover()), (0, vec![]));
}

#[test]
fn f04_a_late_del_leaves_the_successor_alone() {
    let node = Node::new(TINY);
    let (old, new) = (Pod::new("a"), Pod::new("b"));
    let named = |verb, pod: &Pod| {
        node.call(verb, pod)
            .env("CNI_ARGS", &format!("K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-0;K8S_POD_UID={}", pod.id))
    };
    named("ADD", &old).succeeds();
    let result = named("ADD", &new).succeeds();
    named("DEL", &old).succeeds();
    exchange(&node.netns, &new.netns, addresses(&result)[0]);
    named("CHECK", &new).set("prevResult", result).succeeds();
    assert_eq!(node.recover(), node.agent.lock().unwrap().admitted[1..]);
}

#[test]
fn cni_12_check_finds_damage_and_tolerates_additions() {
    let node = Node::new(DUAL_STACK);
    for (number, (in_pod, damage, words)) in [
        (true, "ip link set eth0 down", "eth0 is down"),
        (true, "ip link delete eth0", "no interface eth0"),
        (true, "ip link set eth0 address 02:00:00:00:00:09", "02:00:00:00:00:09"),
        (true, "ip -6 address flush dev eth0", "lacks the address fd00"),
        (true, "ip route delete default", "0.0.0.0/0"),
        (false, "ip route flush dev LINK", "the host has no route"),
        (false, "ip link set LINK group default", "group"),
    ]
    .into_iter()
    .enumerate()
    {
        let pod = Pod::new(number);
        let result = node.call("ADD", &pod).succeeds();
        let check = || node.call("CHECK", &pod).set("prevResult", result.clone());
        sh(&pod.netns, "ip link set eth0 mtu 1400; ip address add 192.0.2.1/24 dev eth0");
        check().succeeds();
        let link = result["interfaces"][0]["name"].as_str().unwrap();
        sh(if in_pod { &pod.netns } else { &node.netns }, &damage.replace("LINK", link));
        check().fails(102, words);
        node.call("CHECK", &pod).fails(7, "prevResult");
    }
}

#[test]
fn cni_14_gc_frees_what_is_unlisted_in_its_own_network() {
    let node = Node::new(TINY);
    let [kept, garbage, other] = ["kept", "garbage", "other"].map(Pod::new);
    let address = node.add(&kept)[0];
    node.add(&garbage);
    node.call("ADD", &other).set("name", "another").succeeds();
    node.stop_agent();

    node.verb("GC").succeeds();
    node.verb("GC").set("cni.dev/valid-attachments", json!([{ "containerID": "kept" }])).fails(7, "ifname");
    node.assert_holds(3);
    let valid =
        json!([{ "containerID": "kept", "ifname": "eth0" }, { "containerID": "garbage", "ifname": "net1" }]);
    assert_eq!(node.verb("GC").set("cni.dev/valid-attachments", valid).succeeds(), Value::Null);
    node.assert_holds(2);
    exchange(&node.netns, &kept.netns, address);
    node.verb("GC").set("cni.dev/attachments", Value::Null).succeeds();
    node.assert_holds(1);
    assert_eq!(node.recover()[0].container_id, "other");
}
