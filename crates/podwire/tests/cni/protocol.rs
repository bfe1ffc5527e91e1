//! What goes in and comes out, in every version.

use serde_json::{Value, json};

use crate::support::{DUAL_STACK, Node, Pod, TINY, path_of, sh};

const VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];

#[test]
fn cni_2_missing_variables_are_named() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    for name in ["CNI_CONTAINERID", "CNI_IFNAME", "CNI_NETNS"] {
        node.call("ADD", &pod).env(name, "").fails(4, name);
        node.call("CHECK", &pod).env(name, "").fails(4, name);
    }
    node.verb("DEL").fails(4, "CNI_CONTAINERID, CNI_IFNAME");
    node.verb("GC").env("CNI_PATH", "").fails(4, "CNI_PATH");
    node.verb("FROB").fails(4, "FROB");
}

#[test]
fn cni_3_8_bad_input_is_refused_with_its_code_and_changes_nothing() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let add = || node.call("ADD", &pod);
    for id in ["-a", "a/b", "a b", "a\n\x1b[2J", &"a".repeat(129)] {
        let error = add().env("CNI_CONTAINERID", id).fails(4, "CNI_CONTAINERID");
        assert!(!error["msg"].as_str().unwrap().contains(char::is_control));
    }
    for name in [".", "..", "a/b", "a:b", "a b", "sixteen-bytes-16"] {
        add().env("CNI_IFNAME", name).fails(4, "CNI_IFNAME");
    }
    add().set("name", "../x").fails(7, "network name");
    add().set("name", Value::Null).fails(7, "name");
    add().set("stateDir", 7).fails(7, "stateDir");
    add().set("runDir", "run").fails(7, "absolute");
    add().set("prevResult", json!({ "ips": [{ "address": "x" }] })).fails(6, "prevResult");
    add().set("padding", "x".repeat(1 << 20)).fails(7, "1 MiB");
    for (input, cause) in [
        ("", "not a JSON object: line 1: the file is empty"),
        ("{", "ends too early"),
        ("[]", "one JSON object"),
        (&format!("{{\"a\":{}", "[".repeat(10_000)), "more than 127"),
        ("\u{feff}{}", "byte order mark"),
        ("{\0}\0", "UTF-16"),
        ("{\r\n// ours\r\n}", "JSON has no comments"),
    ] {
        add().input(input).fails(6, cause);
    }
    for written in [json!("5"), json!(5.0)] {
        add().set("agentTimeoutSeconds", written).fails(7, "has the wrong type; write 5");
    }
    let error = add().set("cniVersion", "0.4.0").set("ipam", json!({ "type": "dhcp" })).fails(2, "dhcp");
    assert_eq!(error["cniVersion"], "0.4.0");
    node.assert_holds(0);
}

#[test]
fn cni_4_version_needs_no_input() {
    let node = Node::new(TINY);
    let since_the_first = [&["0.1.0", "0.2.0"][..], &VERSIONS[..]].concat();
    for (call, versions) in
        [(node.verb("VERSION"), &VERSIONS[..]), (node.verb("VERSION").loopback(), &since_the_first)]
    {
        assert_eq!(
            call.input("").succeeds(),
            json!({ "cniVersion": "1.1.0", "supportedVersions": versions })
        );
    }
    assert_eq!(node.verb("VERSION").set("cniVersion", "0.4.0").succeeds()["cniVersion"], "0.4.0");
    let about = node.verb("").loopback().output();
    assert!(about.status.success() && about.stdout.is_empty());
    assert!(String::from_utf8_lossy(&about.stderr).contains("loopback"));
}

#[test]
fn cni_5_verbs_need_their_version() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    for (verb, version) in
        [("ADD", "0.2.0"), ("ADD", "2.0.0"), ("CHECK", "0.3.1"), ("STATUS", "1.0.0"), ("GC", "1.0.0")]
    {
        node.call(verb, &pod).set("cniVersion", version).fails(1, "cniVersion");
    }
}

#[test]
fn cni_6_7_rt_7_11_a_result_has_the_shape_of_its_version_and_passes_check() {
    for version in VERSIONS {
        let (node, pod) = (Node::new(DUAL_STACK), Pod::new("abc"));
        let result = node.call("ADD", &pod).set("cniVersion", version).succeeds();
        let link = node.agent.lock().unwrap().admitted[0].link.clone();
        let mut expected = json!({
            "cniVersion": version,
            "interfaces": [
                { "name": link, "mac": "02:70:77:00:00:01" },
                { "name": "eth0", "mac": "0a:70:0a:f4:01:02", "sandbox": path_of(&pod.netns) },
            ],
            "ips": [
                { "address": "10.244.1.2/32", "gateway": "10.244.1.1", "interface": 1 },
                { "address": "fd00:244:1::2/128", "gateway": "fd00:244:1::1", "interface": 1 },
            ],
            "routes": [{ "dst": "0.0.0.0/0", "gw": "10.244.1.1" }, { "dst": "::/0", "gw": "fd00:244:1::1" }],
            "dns": {},
        });
        for (index, family) in ["4", "6"].into_iter().enumerate() {
            match version {
                "1.0.0" => {}
                "1.1.0" => expected["interfaces"][index]["mtu"] = 1450.into(),
                _ => expected["ips"][index]["version"] = family.into(),
            }
        }
        assert_eq!(result, expected);
        if version >= "0.4.0" {
            assert_eq!(
                node.call("CHECK", &pod).set("cniVersion", version).set("prevResult", result).succeeds(),
                Value::Null
            );
        }
    }
}

#[test]
fn cni_10_the_namespace_must_be_a_pods() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let own = path_of(&node.netns);
    node.call("ADD", &pod).env("CNI_NETNS", &own).fails(8, "own namespace");
    node.call("ADD", &pod).env("CNI_NETNS", "/nowhere").fails(8, "/nowhere");
    node.call("ADD", &pod).env("CNI_NETNS", "/dev/null").fails(8, "/dev/null");
    node.call("ADD", &pod).loopback().env("CNI_NETNS", &own).env("CNI_NETNS_OVERRIDE", "true").succeeds();
    node.assert_holds(0);
}

#[test]
fn cni_16_a_previous_result_passes_through() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let previous = json!({
        "cniVersion": "1.1.0",
        "interfaces": [{ "name": "net9", "sandbox": "/x", "pciID": "0000:00:1f.6" }],
        "ips": [{ "address": "192.0.2.9/24", "interface": 0 }],
        "routes": [{ "dst": "198.51.100.0/24", "gw": "192.0.2.1", "table": 7 }],
        "dns": { "nameservers": ["192.0.2.53"] },
    });
    let result = node.call("ADD", &pod).set("prevResult", previous.clone()).succeeds();
    for pointer in ["/interfaces/0", "/ips/0", "/routes/0", "/dns"] {
        assert_eq!(result.pointer(pointer), previous.pointer(pointer));
    }
    assert_eq!(
        (&result["ips"][1]["interface"], &result["interfaces"][2]["name"]),
        (&json!(2), &json!("eth0"))
    );
    node.call("CHECK", &pod).set("prevResult", result).succeeds();
}

#[test]
fn cni_20_rt_8_arguments_name_the_pod() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let add = |arguments| node.call("ADD", &pod).env("CNI_ARGS", arguments);
    add("COLOUR=red").fails(4, "COLOUR");
    add("IgnoreUnknown=1;junk").fails(4, "junk");
    add("MAC=02:00:00:00:00:01").fails(2, "02:00:00:00:00:01");
    add("K8S_POD_UID=u-1;COLOUR=red;K8S_POD_NAME=web-0;IgnoreUnknown=1;K8S_POD_NAMESPACE=shop").succeeds();
    let admitted = node.agent.lock().unwrap().admitted.remove(0);
    assert_eq!(
        (admitted.pod.unwrap().to_string(), admitted.pod_uid.unwrap()),
        ("shop/web-0".into(), "u-1".into())
    );
}

#[test]
fn cni_21_22_rt_5_keys_match_in_any_case_and_no_wish_is_silently_dropped() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let add = |wishes| node.call("ADD", &pod).set("RuntimeConfig", wishes);
    add(json!({ "Mac": "02:00:00:00:00:01" })).fails(2, "02:00:00:00:00:01");
    add(json!({ "IPRanges": [[{ "subnet": "10.9.0.0/24" }]] })).fails(2, "10.9.0.0/24");
    let result =
        add(json!({ "portMappings": null, "bandwidth": { "IngressRate": 0 }, "IPs": ["10.244.1.5/29"] }))
            .succeeds();
    assert_eq!(result["ips"][0]["address"], "10.244.1.5/32");
}

#[test]
fn ref_16_rt_6_loopback_raises_checks_and_lowers_lo() {
    let (node, pod) = (Node::new(TINY), Pod::new("a"));
    let call = |verb| node.call(verb, &pod).loopback();
    sh(&pod.netns, "ip link set lo down");
    call("CHECK").fails(102, "lo is down");
    let result = call("ADD").set("cniVersion", "0.3.1").succeeds();
    assert_eq!(
        result["interfaces"],
        json!([{ "name": "lo", "mac": "00:00:00:00:00:00", "sandbox": path_of(&pod.netns) }])
    );
    assert_eq!(result["ips"][0], json!({ "address": "127.0.0.1/8", "interface": 0, "version": "4" }));
    call("CHECK").succeeds();
    let previous = json!({ "cniVersion": "1.1.0", "interfaces": [{ "name": "eth0" }], "dns": {} });
    assert_eq!(call("ADD").set("prevResult", previous.clone()).succeeds(), previous);
    call("DEL").succeeds();
    call("CHECK").fails(102, "lo is down");
    for netns in ["", "/gone", &path_of(&node.netns)] {
        call("DEL").env("CNI_NETNS", netns).succeeds();
    }
    assert!(sh(&node.netns, "ip link show lo").contains("UP"));
}
