//! `bridge` and `loopback` against the originals.

use std::slice;

use serde_json::json;

use crate::differential::{compare, compare_mixed};
use crate::site::{HOST, OUTSIDE, bridge, is_closed, sh, tcp_source, with};

#[test]
fn ref_2_ref_5_the_usual_configuration_works_as_it_stands() {
    compare_mixed(|runtime| {
        let text = r#"{"cniVersion": "1.0.0", "name": "mynet", "type": "bridge", "bridge": "cni0", "isGateway": true, "ipMasq": true,
                       "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.1.0/24"}]]}}"#;
        runtime.file("mynet", "conf", text);
        let result = runtime.add("a");
        assert_eq!(
            result["ips"],
            json!([{ "address": "10.244.1.2/24", "gateway": "10.244.1.1", "interface": 2 }])
        );
        runtime.add("b");
        runtime.check("a");
        runtime.look(&["a"]);
        assert_eq!(tcp_source("a", "10.244.1.3:80", "b"), "10.244.1.2");
        assert_eq!(tcp_source(HOST, "10.244.1.2:80", "a"), "10.244.1.1");
        // It asks for no default route.
        assert!(is_closed("a", "192.168.77.1:80", OUTSIDE));
        sh("ip -n a route add default via 10.244.1.1");
        assert_eq!(tcp_source("a", "192.168.77.1:80", OUTSIDE), "192.168.77.11");
        for pod in ["a", "a", "b", "never"] {
            runtime.delete(pod);
        }
        runtime.look(&["a"]);
        assert!(!sh("iptables-save; ip link; ls /var/lib/cni/networks/mynet").contains("10.244.1."));
    });
}

#[test]
fn ref_1_ref_4_cni_7_keys_and_versions_have_the_same_effect() {
    let routes = json!([{ "dst": "0.0.0.0/0" }, { "dst": "10.9.0.0/16", "gw": "10.244.1.9" }]);
    let ipam = json!({ "type": "host-local", "subnet": "10.244.1.0/24", "routes": routes, "resolvConf": "/run/resolv.conf" });
    let fixed = json!({ "type": "static", "addresses": [{ "address": "10.244.1.7/24" }] });
    let table = [
        ("1.0.0", with(bridge(2), json!({ "ipMasq": true, "hairpinMode": true, "mtu": 1400 }))),
        (
            "0.4.0",
            with(
                bridge(2),
                json!({ "bridge": "other0", "promiscMode": true, "dns": { "search": ["a.test"] } }),
            ),
        ),
        ("0.3.1", json!({ "type": "bridge", "ISGATEWAY": true, "mtu": null, "ipam": ipam })),
        ("0.3.0", json!({ "type": "bridge", "ipam": ipam, "dns": { "nameservers": ["10.96.0.10"] } })),
        ("0.2.0", bridge(2)),
        ("0.1.0", json!({ "type": "bridge", "isGateway": true, "ipam": ipam })),
        ("1.0.0", with(bridge(1), json!({ "ipam": fixed }))),
        ("0.3.1", json!({ "type": "bridge", "ipam": {} })),
    ];
    for (version, plugin) in table {
        println!("{version} {plugin}");
        compare(|runtime| {
            sh(
                "printf '# c\\nnameserver 10.0.0.1\\nsearch a b\\ndomain d\\noptions ndots:2\\nsearch c\\n' >/run/resolv.conf",
            );
            runtime.list("mynet", version, slice::from_ref(&plugin));
            runtime.add("a");
            if version >= "0.4.0" {
                runtime.check("a");
            }
            runtime.look(&["a"]);
            runtime.delete("a");
            runtime.look(&["a"]);
        });
    }
}

#[test]
fn ref_5_both_families_are_routed_and_masqueraded_only_if_asked() {
    for (masquerade, sources) in
        [(false, ["10.244.1.2", "fd00:244:1::2"]), (true, ["192.168.77.11", "fd00:77::11"])]
    {
        compare(|runtime| {
            runtime.chain(&[with(bridge(2), json!({ "ipMasq": masquerade }))]);
            runtime.add("a");
            runtime.add("b");
            assert_eq!(
                ["192.168.77.1:80", "[fd00:77::1]:80"].map(|to| tcp_source("a", to, OUTSIDE)),
                sources
            );
            assert_eq!(tcp_source("a", "[fd00:244:1::3]:80", "b"), "fd00:244:1::2");
        });
    }
}

#[test]
fn cni_9_a_pod_joins_two_networks_but_gets_no_interface_twice() {
    compare(|runtime| {
        runtime.chain(&[bridge(2)]);
        runtime.add("a");
        runtime.fails("add", "a", "already exists");
        let ranges = json!([[{ "subnet": "10.245.1.0/24" }], [{ "subnet": "fd00:245:1::/64" }]]);
        let second = json!({ "bridge": "cni1", "ipam": { "type": "host-local", "ranges": ranges } });
        runtime.list("second", "1.0.0", &[with(bridge(2), second)]);
        runtime.set("CNI_IFNAME", "net1");
        runtime.add("a");
        runtime.look(&["a"]);
        runtime.delete("a");
        runtime.look(&["a"]);
    });
}

#[test]
fn ref_2_another_address_on_the_bridge_is_an_error_unless_forced() {
    compare(|runtime| {
        sh(
            "ip link add cni0 type bridge; ip address add 10.9.9.1/24 dev cni0; ip address add fd00:9::1/64 dev cni0",
        );
        runtime.chain(&[bridge(2)]);
        runtime.fails("add", "a", "\"cni0\" already has an IP address different from 10.244.1.1/24");
        runtime.delete("a");
        runtime.look(&["a"]);
        // The original stumbles over a bridge that has lost its MAC address with its last port.
        sh("ip link set cni0 address 02:00:00:00:00:01");
        runtime.chain(&[with(bridge(2), json!({ "forceAddress": true }))]);
        runtime.add("a");
        runtime.check("a");
        runtime.look(&["a"]);
    });
}

#[test]
fn ref_4_cni_20_the_mac_address_comes_from_three_places_and_can_be_enforced() {
    compare_mixed(|runtime| {
        let plugin = with(bridge(1), json!({ "macspoofchk": true, "capabilities": { "mac": true } }));
        runtime.chain(slice::from_ref(&plugin));
        runtime.set("CNI_ARGS", "IgnoreUnknown=1;K8S_POD_NAME=a;MAC=02:00:00:00:00:01");
        assert_eq!(runtime.add("a")["interfaces"][2]["mac"], "02:00:00:00:00:01");
        runtime.chain(&[with(plugin, json!({ "args": { "cni": { "mac": "02:00:00:00:00:02" } } }))]);
        assert_eq!(runtime.add("b")["interfaces"][2]["mac"], "02:00:00:00:00:02");
        runtime.set("CAP_ARGS", json!({ "mac": "02:00:00:00:00:03" }));
        assert_eq!(runtime.add("c")["interfaces"][2]["mac"], "02:00:00:00:00:03");
        runtime.check("c");
        assert_eq!(tcp_source("a", "10.244.1.1:80", HOST), "10.244.1.2");
        sh("ip -n b link set eth0 address 02:00:00:00:00:09");
        assert!(is_closed("b", "10.244.1.1:80", HOST));
        for pod in ["a", "b", "c"] {
            runtime.delete(pod);
        }
        assert!(!sh("nft list table bridge nat").contains("cnitool"));
    });
}

#[test]
fn cni_12_check_finds_the_same_damage() {
    compare(|runtime| {
        runtime.chain(&[bridge(1)]);
        for (pod, damage, words) in [
            ("a", "ip -n a route del default", "route"),
            ("b", "ip -n b address flush dev eth0", "10.244.1.3"),
            ("c", "ip -n c link set eth0 address 02:00:00:00:00:09", "mac"),
            ("d", "ip -n d link del eth0", "eth0"),
            ("e", "rm /var/lib/cni/networks/mynet/10.244.1.6", "container cnitool-"),
            ("f", "ip link del cni0", "cni0"),
        ] {
            runtime.add(pod);
            runtime.check(pod);
            sh(damage);
            runtime.fails("check", pod, words);
            runtime.delete(pod);
        }
        runtime.look(&[]);
    });
}

#[test]
fn ref_3_cni_20_the_same_configurations_are_refused() {
    compare(|runtime| {
        for (keys, words) in [
            (
                json!({ "hairpinMode": true, "promiscMode": true }),
                "cannot set hairpin mode and promiscuous mode",
            ),
            (json!({ "vlan": 4095 }), "invalid VLAN ID 4095"),
            (json!({ "vlanTrunk": [{ "minID": 5, "maxID": 4 }] }), "minID is greater than maxID"),
            (json!({ "vlanTrunk": [{ "minID": 5 }] }), "minID and maxID"),
            (json!({ "bridge": "eth0" }), "already exists but is not a bridge"),
            (json!({ "mtu": "1400" }), "mtu"),
            (json!({ "ipam": { "type": "absent" } }), "failed to find plugin \"absent\""),
        ] {
            runtime.chain(&[with(bridge(1), keys)]);
            runtime.fails("add", "a", words);
        }
        runtime.chain(&[bridge(1)]);
        runtime.set("CNI_ARGS", "COLOUR=red");
        runtime.fails("add", "b", "COLOUR");
    });
}

#[test]
fn ref_16_loopback_raises_checks_and_lowers_lo() {
    compare(|runtime| {
        // In older versions the original's result is malformed.
        runtime.chain(&[json!({ "type": "loopback" })]);
        runtime.add("a");
        runtime.look(&["a"]);
        runtime.delete("a");
        runtime.look(&["a"]);
        runtime.chain(&[bridge(1), json!({ "type": "loopback" })]);
        runtime.add("a");
        runtime.check("a");
        sh("ip -n a link set lo down");
        runtime.fails("check", "a", "is down");
        sh("ip netns del a");
        runtime.delete("a");
    });
}
