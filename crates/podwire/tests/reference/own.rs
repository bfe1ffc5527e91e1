//! What cnitool cannot ask, what the originals of 1.3 lack, and where podwire means to do better.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::thread;
use std::time::Duration;

use podwire_cni::Code;
use podwire_cni::reference::{TYPES, faults};
use serde_json::{Value, json};

use crate::chained::{assert_ports_answer, bandwidth, portmap, ports};
use crate::site::*;

const LEASES: &str = "/var/lib/cni/networks/mynet";

fn mapped(keys: Value, previous: &Value) -> Value {
    with(portmap(keys), json!({ "runtimeConfig": { "portMappings": ports() }, "prevResult": previous }))
}

#[track_caller]
fn assert_no_pod_is_left() {
    let left =
        sh(&format!("ip link show type veth | grep veth || true; nft list ruleset; ls {LEASES} || true"));
    assert!(!left.contains("veth") && !left.contains("10.244.1.") && !left.contains("fd00:244"), "{left}");
}

#[test]
fn cni_2_to_10_all_five_speak_the_protocol() {
    on_host(|| {
        for name in TYPES {
            let plugin = match name {
                "bridge" | "host-local" => bridge(1),
                _ => json!({ "type": name, "prevResult": { "cniVersion": "1.0.0" } }),
            };
            let call = |verb| Call::to(name, verb, "a", &plugin);
            let versions = call("VERSION").succeeds()["supportedVersions"].to_string();
            assert!(versions.ends_with(r#""0.3.0","0.3.1","0.4.0","1.0.0","1.1.0"]"#), "{versions}");
            assert_eq!(versions.contains("0.2.0"), name != "bandwidth");
            assert!(String::from_utf8_lossy(&call("").output().stderr).contains(name));
            if name == "loopback" {
                assert_eq!(call("ADD").set("cniVersion", "0.2.0").succeeds()["cniVersion"], "0.2.0");
                call("ADD").set("mtu", "1500").succeeds();
            }
            call("ADD").env("CNI_IFNAME", "").fails(4, "CNI_IFNAME");
            call("ADD").set("name", "../up").fails(7, "network name");
            call("ADD").set("cniVersion", "9.0.0").fails(1, "9.0.0");
            call("ADD").env("CNI_NETNS", "/proc/self/ns/net").fails(8, "own namespace");
            call("CHECK").set("cniVersion", "0.3.1").fails(1, "0.4.0");
            call("STATUS").fails(1, "1.1.0");
            call("DEL").env("CNI_NETNS", "").succeeds();
        }
    });
}

#[test]
fn ref_17_gc_does_nothing_and_bridge_forwards_status() {
    on_host(|| {
        Call::new("ADD", "a", &bridge(1)).succeeds();
        for (name, verb) in TYPES.into_iter().flat_map(|name| [(name, "STATUS"), (name, "GC")]) {
            let call = Call::to(name, verb, "a", &bridge(1)).set("cniVersion", "1.1.0");
            assert_eq!(call.set("cni.dev/valid-attachments", json!([])).succeeds(), Value::Null);
        }
        assert_eq!(tcp_source(HOST, "10.244.1.2:80", "a"), "10.244.1.1");
        assert_eq!(fs::read_to_string(format!("{LEASES}/10.244.1.2")).unwrap(), "a\r\neth0");
        assert_eq!(sh(&format!("stat -c %a {LEASES}/10.244.1.2")), "600\n");
    });
}

#[test]
fn cni_19_another_ipam_gets_every_verb_and_key_and_its_errors_are_passed_on() {
    on_host(|| {
        let script = r#"#!/bin/sh
            echo "$CNI_COMMAND $CNI_CONTAINERID $(grep -o its_own_key)" >>/run/calls
            [ "$CNI_COMMAND" = DEL ] || { echo '{"code": 51, "msg": "no daemon", "details": "start it"}'; exit 1; }"#;
        fs::write(format!("{BIN}/other"), script).unwrap();
        sh(&format!("chmod +x {BIN}/other"));
        let plugin =
            json!({ "cniVersion": "1.1.0", "type": "bridge", "its_own_key": 1, "ipam": { "type": "other" } });
        for verb in ["STATUS", "ADD", "CHECK"] {
            Call::new(verb, "a", &plugin).fails(51, "no daemon; start it");
        }
        let calls = ["STATUS", "ADD", "DEL", "CHECK"].map(|verb| format!("{verb} a its_own_key\n"));
        assert_eq!(fs::read_to_string("/run/calls").unwrap(), calls.concat());
        assert_no_pod_is_left();
    });
}

#[test]
fn cni_8_a_key_that_is_not_supported_is_named_and_keeps_no_pod_from_ending() {
    let ipam = |keys| with(bridge(1), json!({ "ipam": with(bridge(1)["ipam"].take(), keys) }));
    let table = [
        (with(bridge(1), json!({ "ipMask": false })), "ipMask"),
        (with(bridge(1), json!({ "dns": { "servers": ["10.0.0.1"] } })), "dns.servers"),
        (
            with(bridge(1), json!({ "runtimeConfig": { "portMappings": ports() } })),
            "runtimeConfig.portMappings",
        ),
        (json!({ "type": "bridge", "ipam": { "subnet": "10.1.0.0/24" } }), "ipam"),
        (ipam(json!({ "exclude": ["10.244.1.2/32"] })), "ipam.exclude"),
        (ipam(json!({ "gateway": "10.244.1.9" })), "ipam.gateway"),
        (
            ipam(json!({ "ranges": [[{ "subnet": "10.1.0.0/24", "start": "10.1.0.9" }]] })),
            "ipam.ranges.0.0.start",
        ),
        (ipam(json!({ "routes": [{ "dst": "0.0.0.0/0", "via": "10.244.1.9" }] })), "ipam.routes.0.via"),
        (portmap(json!({ "conditionsV4": ["tcp", "sport", "9"] })), "conditionsV4"),
        (bandwidth(json!({ "shapedSubnets": ["10.0.0.0/8"] })), "shapedSubnets"),
    ];
    on_host(|| {
        for (plugin, key) in &table {
            Call::new("ADD", "a", plugin).fails(2, &format!("{key} = "));
            Call::new("DEL", "a", plugin).succeeds();
            assert_eq!(Vec::from_iter(faults(plugin).iter().map(|fault| fault.key.join("."))), [*key]);
        }
        assert_no_pod_is_left();
    });
}

#[test]
fn what_installers_write_has_no_fault_and_all_unknown_keys_are_told_at_once() {
    let ranges = json!([[{ "subnet": "10.42.0.0/24" }]]);
    for plugin in [
        // flannel's delegate, as k3s configures it
        json!({ "cniVersion": "1.0.0", "name": "cbr0", "type": "bridge", "forceAddress": true, "hairpinMode": true,
                "ipMasq": false, "isDefaultGateway": true, "isGateway": true, "mtu": 1450,
                "ipam": { "type": "host-local", "ranges": ranges, "routes": [{ "dst": "10.42.0.0/16" }] } }),
        // kind
        json!({ "type": "ptp", "ipMasq": false, "mtu": 1500,
                "ipam": { "type": "host-local", "dataDir": "/run/cni-ipam-state", "ranges": ranges } }),
        // kubenet, Calico, GKE and KubeVirt
        with(bridge(1), json!({ "addIf": "eth0", "_comment": "", "args": { "labels": { "a": "b" } } })),
        json!({ "type": "calico", "nodename": "n", "ipam": { "type": "host-local", "subnet": "usePodCidr" } }),
        portmap(json!({ "noSnat": true, "externalSetMarkChain": "KUBE-MARK-MASQ", "ipam": {}, "dns": {} })),
        json!({ "type": "bridge", "vlan": 100, "macspoofchk": true, "preserveDefaultVlan": false, "ipam": {} }),
    ] {
        assert_eq!(Vec::from_iter(faults(&plugin).iter().map(ToString::to_string)), [""; 0]);
    }
    let plugin =
        json!({ "type": "bridge", "a": 1, "b": 2, "mtu": 7, "ipam": { "type": "host-local", "c": 3 } });
    assert_eq!(
        Vec::from_iter(faults(&plugin).iter().map(|fault| fault.key.join("."))),
        ["a", "b", "mtu", "ipam.c", "ipam"]
    );
}

#[test]
fn ref_12_ref_13_nftables_serves_a_host_without_iptables_or_on_request() {
    let conditions = json!({ "backend": "nftables", "conditionsV6": ["ip6", "saddr", "!=", "fd00:9::/64"] });
    for (path, bridge_keys, portmap_keys) in
        [("/run", json!({}), json!({})), ("/usr/sbin", json!({ "ipMasqBackend": "nftables" }), conditions)]
    {
        on_host(|| {
            let call = |verb, plugin: &Value| Call::new(verb, "a", plugin).env("PATH", path);
            let first =
                with(with(bridge(2), json!({ "ipMasq": true, "hairpinMode": true })), bridge_keys.clone());
            let result = call("ADD", &first).succeeds();
            let (first, second) =
                (with(first, json!({ "prevResult": result })), mapped(portmap_keys.clone(), &result));
            assert_eq!(call("ADD", &second).succeeds(), result);
            assert!(!sh("iptables-save; ip6tables-save").contains("CNI"));
            assert_ports_answer();
            assert_eq!(tcp_source("a", "192.168.77.1:80", OUTSIDE), "192.168.77.11");
            assert_eq!(tcp_source("a", "[fd00:77::1]:80", OUTSIDE), "fd00:77::11");
            sh("nft list ruleset >/run/rules; nft flush ruleset");
            for plugin in [&first, &second] {
                call("CHECK", plugin).fails(102, "is missing");
            }
            sh("nft -f /run/rules");
            for plugin in [&first, &second] {
                call("CHECK", plugin).succeeds();
            }
            // The host has iptables by now, and the configuration names no backend.
            Call::new("DEL", "a", &mapped(json!({}), &result)).succeeds();
            Call::new("DEL", "a", &first).succeeds();
            assert_no_pod_is_left();
        });
    }
}

#[test]
fn ref_12_conditions_of_nftables_count_and_what_needs_iptables_says_so() {
    on_host(|| {
        let result = Call::new("ADD", "a", &bridge(1)).succeeds();
        for (key, value) in [
            ("backend", json!("iptables")),
            ("externalSetMarkChain", json!("X")),
            ("conditionsV4", json!(["-4"])),
        ] {
            Call::new("ADD", "a", &mapped(json!({ key: value }), &result)).env("PATH", "/run").fails(2, key);
        }
        let clashing = json!({ "backend": "nftables", "externalSetMarkChain": "X" });
        Call::new("ADD", "a", &mapped(clashing, &result)).fails(7, "externalSetMarkChain");
        Call::new("ADD", "a", &mapped(json!({ "conditionsV4": ["ip daddr != 192.168.77.12"] }), &result))
            .succeeds();
        assert_eq!(tcp_source(OUTSIDE, "192.168.77.11:8080", "a"), "192.168.77.1");
        assert!(is_closed(OUTSIDE, "192.168.77.12:8080", "a"));
    });
}

#[test]
fn cni_11_del_ends_an_originals_pod_of_legacy_iptables_whose_namespace_is_gone() {
    on_host(|| {
        sh("mkdir /run/legacy; for name in iptables ip6tables iptables-restore ip6tables-restore; do
            ln -s $(command -v xtables-legacy-multi) /run/legacy/$name; done");
        let call = |verb, plugin: &Value| Call::new(verb, "a", plugin).env("PATH", "/run/legacy");
        let rules = || sh("iptables-legacy-save; ip6tables-legacy-save");
        use_plugins(&[]);
        let first = with(bridge(2), json!({ "ipMasq": true }));
        let second = mapped(json!({}), &call("ADD", &first).succeeds());
        call("ADD", &second).succeeds();
        assert!(rules().contains("10.244.1.2") && rules().contains("fd00:244:1::2"));
        use_plugins(&TYPES);
        call("CHECK", &second).succeeds();
        for plugin in [&second, &first] {
            call("DEL", plugin).env("CNI_NETNS", "").succeeds();
        }
        assert!(!rules().contains("244") && !rules().contains("CNI-DN-"), "{}", rules());
        call("CHECK", &second).fails(102, "is missing");
    });
}

#[test]
fn cni_11_a_failed_add_and_a_del_without_the_namespace_leave_nothing() {
    on_host(|| {
        let plugin = with(bridge(2), json!({ "ipMasq": true, "macspoofchk": true }));
        let mut unroutable = plugin.clone();
        unroutable["ipam"]["routes"] = json!([{ "dst": "10.9.0.0/16", "gw": "10.8.0.1" }]);
        Call::new("ADD", "a", &unroutable).fails(999, "10.9.0.0/16 via 10.8.0.1");
        assert_no_pod_is_left();
        Call::new("ADD", "a", &plugin).succeeds();
        Call::new("DEL", "a", &plugin).env("CNI_NETNS", "").succeeds();
        assert_no_pod_is_left();
    });
}

#[test]
fn cni_11_a_failed_add_takes_nothing_from_a_living_pod() {
    for ours in [&TYPES[..], &["bridge"]] {
        on_host(|| {
            let plugin = with(bridge(2), json!({ "ipMasq": true, "macspoofchk": true }));
            use_plugins(&[]);
            Call::new("ADD", "a", &plugin).succeeds();
            use_plugins(ours);
            let rules = "iptables -t nat -S; ip6tables -t nat -S; nft list ruleset bridge";
            let state = || sh(&format!("{rules}; ls {LEASES}; ip -brief link | cut -d ' ' -f 1"));
            let before = state();
            let code = if ours.len() == 1 { 999 } else { Code::AlreadyAttached as u32 };
            Call::new("ADD", "b", &plugin).env("CNI_CONTAINERID", "a").fails(code, "duplicate allocation");
            assert_eq!(state(), before);

            // A second interface, which shares the first one's chain, and fails for want of ip6tables.
            sh("mkdir /run/v4; ln -s $(command -v iptables) $(command -v iptables-restore) /run/v4");
            let keys = json!({ "isGateway": true, "isDefaultGateway": false, "ipMasqBackend": "iptables" });
            let second = Call::new("ADD", "a", &with(plugin.clone(), keys)).env("CNI_IFNAME", "eth1");
            second.env("PATH", "/run/v4").fails(2, "ipMasqBackend");
            let lines = |text: &str| BTreeSet::from_iter(text.lines().map(String::from));
            assert_eq!(Vec::from_iter(lines(&before).difference(&lines(&state()))), [""; 0]);
            // A link's random name may begin with veth1.
            let left = state().replace("veth", "");
            assert!(!left.contains("10.244.1.3") && !left.contains("eth1"), "{}", state());
            assert_eq!(tcp_source("a", "192.168.77.1:80", OUTSIDE), "192.168.77.11");
        });
    }
}

#[test]
fn ref_1_ref_3_cni_7_the_keys_of_later_releases_work() {
    on_host(|| {
        let isolated = with(bridge(1), json!({ "portIsolation": true }));
        for (pod, plugin) in [("a", &isolated), ("b", &isolated), ("c", &bridge(1))] {
            Call::new("ADD", pod, plugin).succeeds();
        }
        assert!(is_closed("a", "10.244.1.3:80", "b"));
        assert_eq!(tcp_source("a", "10.244.1.4:80", "c"), "10.244.1.2");

        let disabled = json!({ "type": "bridge", "disableContainerInterface": true });
        Call::new("ADD", "d", &with(bridge(1), disabled.clone())).fails(7, "disableContainerInterface");
        let result = Call::new("ADD", "d", &disabled).succeeds();
        Call::new("CHECK", "d", &disabled).set("prevResult", result).succeeds();
        assert!(sh("ip -n d link show eth0").contains("state DOWN"));

        let mut routed = with(bridge(1), json!({ "cniVersion": "1.1.0", "mtu": 1400 }));
        let routes = json!([
            { "dst": "10.8.0.0/16", "mtu": 1300, "advmss": 1200, "priority": 7, "table": 1000 },
            { "dst": "10.9.0.0/16", "scope": 253 },
        ]);
        routed["ipam"]["routes"] = routes.clone();
        let result = Call::new("ADD", "e", &routed).succeeds();
        assert_eq!((&result["routes"][0], &result["interfaces"][2]["mtu"]), (&routes[0], &json!(1400)));
        let listed = sh("ip -n e route show table all");
        assert!(
            listed.contains("10.8.0.0/16 via 10.244.1.1 dev eth0 table 1000 metric 7 mtu 1300 advmss 1200"),
            "{listed}"
        );
        assert!(listed.contains("10.9.0.0/16 dev eth0 scope link"), "{listed}");
        Call::new("CHECK", "e", &routed).set("prevResult", result).succeeds();
    });
}

#[test]
fn ref_1_vlans_keep_pods_apart_or_are_refused_where_the_kernel_has_none() {
    on_host(|| {
        let vlan = |id| with(bridge(1), json!({ "vlan": id }));
        let trunk = json!({ "type": "bridge", "vlanTrunk": [{ "id": 7 }, { "minID": 20, "maxID": 22 }] });
        if sh("ip link add trial type bridge vlan_filtering 1 || echo refused").contains("refused") {
            Call::new("ADD", "a", &vlan(100)).fails(2, "vlan = 100");
            Call::new("ADD", "a", &trunk).fails(2, "vlanTrunk = ");
            return assert_no_pod_is_left();
        }
        let kept = with(vlan(200), json!({ "isDefaultGateway": false, "preserveDefaultVlan": true }));
        let results = [("a", vlan(100)), ("b", vlan(100)), ("c", kept), ("d", trunk)]
            .map(|(pod, plugin)| Call::new("ADD", pod, &plugin).succeeds());
        assert_eq!(results[0]["interfaces"][3]["name"], "cni0.100");
        let vlans = results.map(|result| {
            sh(&format!(
                "bridge vlan show dev {} | sed '1d; s/^veth[^ ]*//' | xargs",
                result["interfaces"][1]["name"]
            ))
        });
        let native = "PVID Egress Untagged";
        let expected = [
            format!("100 {native}\n"),
            format!("1 Egress Untagged 200 {native}\n"),
            format!("1 {native} 7 20 21 22\n"),
        ];
        assert_eq!(vlans[1..], expected);
        assert_eq!(tcp_source("a", "10.244.1.3:80", "b"), "10.244.1.2");
        assert_eq!(tcp_source("a", "10.244.1.1:80", HOST), "10.244.1.2");
        assert!(is_closed("a", "10.244.1.4:80", "c"));
    });
}

#[test]
fn f05_ipv6_works_at_once_unless_duplicates_are_to_be_found() {
    on_host(|| {
        sh("sysctl -qw net.ipv6.conf.default.accept_dad=1");
        Call::new("ADD", "a", &bridge(2)).succeeds();
        assert_eq!(sh("ip address show cni0 tentative scope global; ip -n a address show tentative scope global | grep inet6 || true").trim(), "");
        assert_eq!(udp_source(OUTSIDE, "[fd00:244:1::2]:80", "a"), "fd00:77::1");
        sh("ip -n a address add fd00:244:1::3/64 dev eth0 nodad");
        Call::new("ADD", "b", &with(bridge(2), json!({ "enabledad": true }))).fails(100, "has fd00:244:1::3");
    });
}

#[test]
fn f02_cni_15_parallel_first_pods_all_get_addresses_and_rules_of_their_own() {
    on_host(|| {
        let first = with(bridge(1), json!({ "ipMasq": true }));
        let pods = Vec::from_iter((0..16).map(|number| (format!("p{number}"), 9000 + number)));
        pods.iter().for_each(|(pod, _)| drop(path_of(pod)));
        let second = |port: u16| {
            portmap(
                json!({ "runtimeConfig": { "portMappings": [{ "hostPort": port, "containerPort": 80 }] } }),
            )
        };
        let in_parallel = |work: &(dyn Fn(&str, u16) -> Value + Sync)| -> Vec<Value> {
            thread::scope(|scope| {
                let threads = Vec::from_iter(pods.iter().map(|(pod, port)| scope.spawn(|| work(pod, *port))));
                threads.into_iter().map(|thread| thread.join().unwrap()).collect()
            })
        };
        let results = in_parallel(&|pod, port| {
            Call::new("ADD", pod, &second(port))
                .set("prevResult", Call::new("ADD", pod, &first).succeeds())
                .succeeds()
        });
        assert_eq!(results.iter().flat_map(addresses).collect::<BTreeSet<_>>().len(), pods.len());
        for (pod, port) in &pods {
            assert_eq!(tcp_source(OUTSIDE, &format!("192.168.77.11:{port}"), pod), "192.168.77.1");
        }
        in_parallel(&|pod, port| {
            Call::new("DEL", pod, &second(port)).succeeds();
            Call::new("DEL", pod, &first).succeeds()
        });
        assert_no_pod_is_left();
    });
}

#[test]
fn f06_cni_12_a_runtimes_burst_is_clamped_and_check_misses_a_lost_queue() {
    on_host(|| {
        let limits = json!({ "EgressRate": 10_000_000, "EgressBurst": u32::MAX });
        let mut plugin = bandwidth(json!({ "runtimeConfig": { "bandwidth": limits } }));
        plugin["prevResult"] = Call::new("ADD", "a", &bridge(1)).succeeds();
        let ifb = Call::new("ADD", "a", &plugin).succeeds()["interfaces"][3]["name"].take();
        let queues = sh(&format!("tc -json qdisc show dev {ifb}"));
        let burst = serde_json::from_str::<Value>(&queues).unwrap()[0]["options"]["burst"].as_u64().unwrap();
        assert!((100_000..150_000).contains(&burst), "{queues}");
        Call::new("CHECK", "a", &plugin).succeeds();
        sh(&format!("tc qdisc del dev {ifb} root"));
        Call::new("CHECK", "a", &plugin).fails(102, "no token bucket");
    });
}

#[test]
fn ref_11_host_local_waits_for_the_originals_lock() {
    on_host(|| {
        fs::create_dir_all(LEASES).unwrap();
        let lock = File::create(format!("{LEASES}/lock")).unwrap();
        lock.lock().unwrap();
        thread::scope(|scope| {
            let call = scope.spawn(|| Call::to("host-local", "ADD", "a", &bridge(1)).succeeds());
            thread::sleep(Duration::from_millis(300));
            // As the original would, while it has the lock.
            fs::write(format!("{LEASES}/10.244.1.2"), "other\r\neth0").unwrap();
            lock.unlock().unwrap();
            let expected = json!({ "cniVersion": "1.0.0", "dns": {}, "ips": [{ "address": "10.244.1.3/24", "gateway": "10.244.1.1" }] });
            assert_eq!(call.join().unwrap(), expected);
        });
    });
}

#[test]
fn ref_18_use_pod_cidr_names_what_it_lacks_and_del_needs_no_api() {
    on_host(|| {
        Call::new("ADD", "a", &bridge(1)).succeeds();
        let ipam = json!({ "type": "host-local", "ranges": [[{ "subnet": "USEPODCIDR" }]] });
        let plugin = json!({ "type": "bridge", "ipam": ipam, "nodename": "n1", "kubernetes": { "kubeconfig": "/run/absent" } });
        Call::new("ADD", "b", &plugin).fails(11, "cannot read the kubeconfig /run/absent");
        Call::new("DEL", "a", &plugin).succeeds();
        assert_no_pod_is_left();
    });
}
