//! `portmap` and `bandwidth` against the originals.

use serde_json::{Value, json};

use crate::differential::{compare, compare_mixed};
use crate::site::{HOST, OUTSIDE, bridge, is_closed, send_udp, sh, tcp_source, udp_source, with};

pub fn portmap(keys: Value) -> Value {
    with(json!({ "type": "portmap", "capabilities": { "portMappings": true } }), keys)
}

pub fn bandwidth(keys: Value) -> Value {
    with(json!({ "type": "bandwidth", "capabilities": { "bandwidth": true } }), keys)
}

/// As containerd spells them.
pub fn ports() -> Value {
    json!([
        { "HostPort": 8080, "ContainerPort": 80, "Protocol": "tcp", "HostIP": "" },
        { "HostPort": 8081, "ContainerPort": 80, "Protocol": "tcp", "HostIP": "192.168.77.12" },
        { "HostPort": 5353, "ContainerPort": 80, "Protocol": "udp", "HostIP": "0.0.0.0" },
    ])
}

/// For the pod `a`, which has [`ports`] on a dual-stack bridge in hairpin mode.
#[track_caller]
pub fn assert_ports_answer() {
    assert_eq!(tcp_source(OUTSIDE, "192.168.77.11:8080", "a"), "192.168.77.1");
    assert_eq!(tcp_source(OUTSIDE, "[fd00:77::11]:8080", "a"), "fd00:77::1");
    assert_eq!(tcp_source(HOST, "127.0.0.1:8080", "a"), "10.244.1.1");
    assert_eq!(tcp_source("a", "192.168.77.11:8080", "a"), "10.244.1.1");
    assert_eq!(tcp_source("a", "[fd00:77::11]:8080", "a"), "fd00:244:1::1");
    assert_eq!(tcp_source(OUTSIDE, "192.168.77.12:8081", "a"), "192.168.77.1");
    assert!(is_closed(OUTSIDE, "192.168.77.11:8081", "a") && is_closed(OUTSIDE, "[fd00:77::11]:8081", "a"));
    assert_eq!(udp_source(OUTSIDE, "192.168.77.11:5353", "a"), "192.168.77.1");
}

#[test]
fn ref_12_ref_13_ref_15_a_whole_chain_serves_host_ports_and_limits() {
    compare_mixed(|runtime| {
        let limits = json!({ "IngressRate": 8_000_000, "IngressBurst": 800_000, "EgressRate": 16_000_000, "EgressBurst": 800_000 });
        let first = with(bridge(2), json!({ "hairpinMode": true, "ipMasq": true }));
        runtime.chain(&[first, portmap(json!({})), bandwidth(json!({})), json!({ "type": "loopback" })]);
        runtime.set("CAP_ARGS", json!({ "portMappings": ports(), "bandwidth": limits }));
        // This flow is older than the pod, and conntrack knows it as the host's own.
        sh("iptables -t nat -A OUTPUT -d 192.0.2.1 -j REDIRECT");
        send_udp(OUTSIDE, "192.168.77.11:5353");
        assert!(runtime.add("a")["interfaces"][3]["name"].as_str().unwrap().starts_with("bwp"));
        runtime.look(&["a"]);
        assert_ports_answer();
        runtime.delete("a");
        runtime.look(&["a"]);
        assert!(is_closed(OUTSIDE, "192.168.77.11:8080", "a") && !sh("ip link").contains("bwp"));
    });
}

#[test]
fn cni_12_each_side_checks_the_others_limits() {
    compare_mixed(|runtime| {
        let limits = json!({ "ingressRate": 8_000_000, "ingressBurst": 800_000, "egressRate": 8_000_000, "egressBurst": 800_000 });
        runtime.chain(&[bridge(1), bandwidth(limits)]);
        let result = runtime.add("a");
        runtime.check("a");
        sh(&format!("ip link del {}", result["interfaces"][3]["name"]));
        runtime.fails("check", "a", "ifb device");
    });
}

#[test]
fn ref_12_the_keys_of_portmap_have_the_same_effect() {
    let kube_proxy =
        "iptables -t nat -N KUBE-MARK-MASQ; iptables -t nat -A KUBE-MARK-MASQ -j MARK --or-mark 0x4000
                      iptables -t nat -A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE";
    let many = Vec::from_iter(
        (9000..9020).map(|port| json!({ "hostPort": port, "containerPort": 80, "protocol": "tcp" })),
    );
    // What the pod sees of the outside host at two of the host's addresses, and of itself.
    let (real, hidden) = (Some("192.168.77.1"), Some("10.244.1.1"));
    for (keys, expected) in [
        (json!({ "snat": false }), [real, real, None]),
        (json!({ "masqAll": true, "markMasqBit": 5 }), [hidden, hidden, hidden]),
        (json!({ "externalSetMarkChain": "KUBE-MARK-MASQ", "backend": "iptables" }), [real, real, hidden]),
        (
            json!({ "conditionsV4": ["!", "-d", "192.168.77.12", "-m", "comment", "--comment", "a \"b\" \\c"] }),
            [real, None, hidden],
        ),
    ] {
        println!("{keys}");
        compare(|runtime| {
            sh(kube_proxy);
            runtime.chain(&[with(bridge(1), json!({ "hairpinMode": true })), portmap(keys.clone())]);
            runtime.set(
                "CAP_ARGS",
                json!({ "portMappings": if keys["snat"] == false { &many[..] } else { &many[19..] } }),
            );
            runtime.add("a");
            runtime.look(&[]);
            let probes = [
                (OUTSIDE, "192.168.77.11:9019"),
                (OUTSIDE, "192.168.77.12:9019"),
                ("a", "192.168.77.11:9019"),
            ];
            for ((client, dialled), source) in probes.into_iter().zip(expected) {
                match source {
                    Some(source) => assert_eq!(tcp_source(client, dialled, "a"), source),
                    None => assert!(is_closed(client, dialled, "a")),
                }
            }
            runtime.delete("a");
            runtime.look(&[]);
        });
    }
}

#[test]
fn ref_14_the_plugins_own_limits_win_and_none_does_nothing() {
    compare(|runtime| {
        runtime.set("CAP_ARGS", json!({ "bandwidth": { "egressRate": 8_000_000, "egressBurst": 800_000 } }));
        for (pod, keys, queues) in [
            ("a", json!({ "ingressRate": 0, "ingressBurst": 0 }), ""),
            ("b", json!({ "ingressRate": 4_000_000, "ingressBurst": 800_000 }), "rate 4Mbit\n"),
        ] {
            runtime.chain(&[bridge(1), portmap(json!({})), bandwidth(keys)]);
            assert_eq!(runtime.add(pod)["interfaces"].as_array().unwrap().len(), 3);
            assert_eq!(sh("tc qdisc | grep -o 'rate [^ ]*' || true"), queues);
        }
        runtime.look(&[]);
    });
}

#[test]
fn ref_12_ref_14_the_same_chains_are_refused() {
    compare(|runtime| {
        let limit = json!({ "ingressRate": 8000, "ingressBurst": 80_000 });
        runtime.set("CAP_ARGS", json!({ "portMappings": ports() }));
        for (plugin, words) in [
            (portmap(json!({})), "must be called as chained plugin"),
            (bandwidth(limit), "must be called as chained plugin"),
            (portmap(json!({ "markMasqBit": 32 })), "must be between 0 and 31"),
            (
                portmap(json!({ "markMasqBit": 1, "externalSetMarkChain": "X" })),
                "cannot specify externalSetMarkChain and markMasqBit",
            ),
            (bandwidth(json!({ "ingressRate": 8000 })), "if rate is set, burst must also be set"),
            (bandwidth(json!({ "egressBurst": 8000 })), "if burst is set, rate must also be set"),
            (
                bandwidth(json!({ "egressRate": 8000, "egressBurst": 8_u64 << 32 })),
                "burst cannot be more than 4GB",
            ),
        ] {
            runtime.chain(&[plugin]);
            runtime.fails("add", "a", words);
        }
        runtime.chain(&[bridge(1), portmap(json!({ "externalSetMarkChain": "ABSENT" }))]);
        runtime.fails("add", "a", "ABSENT");
        runtime.set(
            "CAP_ARGS",
            json!({ "portMappings": [{ "hostPort": 0, "containerPort": 80, "protocol": "tcp" }] }),
        );
        runtime.fails("add", "b", "port");
    });
}
