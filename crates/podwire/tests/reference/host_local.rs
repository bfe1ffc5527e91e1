//! `host-local` against the original, under the original `ptp`, which takes any number of addresses.

use serde_json::{Value, json};

use crate::differential::{compare, compare_mixed};
use crate::site::{addresses, sh, with};

fn ptp(ipam: Value) -> Value {
    let capabilities = json!({ "ips": true, "ipRanges": true });
    json!({ "type": "ptp", "capabilities": capabilities, "ipam": with(json!({ "type": "host-local" }), ipam) })
}

fn given(result: &Value) -> String {
    addresses(result).iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn ref_8_ref_10_addresses_go_round_a_set_until_it_is_full() {
    compare_mixed(|runtime| {
        let narrow = json!({ "subnet": "10.2.0.0/24", "rangeStart": "10.2.0.7", "rangeEnd": "10.2.0.9", "gateway": "10.2.0.8" });
        runtime.chain(&[ptp(json!({ "ranges": [[{ "subnet": "10.1.0.0/30" }, narrow]] }))]);
        assert_eq!(["a", "b"].map(|pod| given(&runtime.add(pod))), ["10.1.0.2", "10.2.0.7"]);
        runtime.delete("a");
        assert_eq!(["c", "d"].map(|pod| given(&runtime.add(pod))), ["10.2.0.9", "10.1.0.2"]);
        runtime.fails(
            "add",
            "e",
            "no IP addresses available in range set: 10.1.0.1-10.1.0.2,10.2.0.7-10.2.0.9",
        );
        runtime.look(&[]);
    });
}

#[test]
fn ref_6_ref_8_sets_come_from_three_places_and_fail_together() {
    compare(|runtime| {
        let ipam = json!({ "subnet": "10.2.0.0/24", "gateway": "10.2.0.254", "ranges": [[{ "subnet": "10.3.0.0/30" }]] });
        runtime.chain(&[ptp(ipam)]);
        runtime.set("CAP_ARGS", json!({ "ipRanges": [[{ "subnet": "10.1.0.0/24" }]] }));
        assert_eq!(given(&runtime.add("a")), "10.1.0.2 10.2.0.1 10.3.0.2");
        runtime.fails("add", "b", "no IP addresses available");
        runtime.look(&[]);
        // The namespace is lost without a DEL.
        sh("ip netns del a");
        runtime.fails("add", "a", "duplicate allocation is not allowed");
    });
}

#[test]
fn ref_9_requested_addresses_add_up() {
    compare(|runtime| {
        let ranges =
            ["10.1.0.0/24", "10.2.0.0/24", "10.3.0.0/24"].map(|subnet| json!([{ "subnet": subnet }]));
        let plugin = ptp(json!({ "ranges": ranges }));
        runtime.chain(&[with(plugin.clone(), json!({ "args": { "cni": { "ips": ["10.2.0.20"] } } }))]);
        runtime.set("CNI_ARGS", "IP=10.3.0.30");
        runtime.set("CAP_ARGS", json!({ "ips": ["10.1.0.10/24"] }));
        assert_eq!(given(&runtime.add("a")), "10.1.0.10 10.2.0.20 10.3.0.30");
        runtime.chain(&[plugin]);
        runtime.set("CNI_ARGS", "");
        for (ips, words) in [
            (json!(["10.2.0.20"]), "requested IP address 10.2.0.20 is not available"),
            (json!(["10.1.0.1"]), "is subnet's gateway"),
            (json!(["10.4.0.2"]), "failed to allocate all requested IPs: 10.4.0.2"),
            (json!(["many"]), "many"),
        ] {
            runtime.set("CAP_ARGS", json!({ "ips": ips }));
            runtime.fails("add", "b", words);
        }
        runtime.look(&[]);
    });
}

#[test]
fn ref_10_a_file_of_an_old_release_still_matches() {
    compare(|runtime| {
        runtime.chain(&[ptp(json!({ "subnet": "10.1.0.0/24" }))]);
        runtime.add("a");
        sh(
            r"cd /var/lib/cni/networks/mynet; test $(stat -c %a 10.1.0.2) -le 644; sed -i '2d; s/\r//' 10.1.0.2",
        );
        runtime.check("a");
        runtime.delete("a");
        assert_eq!(sh("ls /var/lib/cni/networks/mynet"), "last_reserved_ip.0\nlock\n");
    });
}

#[test]
fn ref_7_the_same_ranges_are_refused() {
    compare(|runtime| {
        let subnets = |subnets: [&str; 2]| subnets.map(|subnet| json!({ "subnet": subnet }));
        for (ipam, words) in [
            (json!({}), "no IP ranges specified"),
            (json!({ "subnet": "10.1.0.0/31" }), "10.1.0.0/31"),
            (json!({ "subnet": "fd00::/127" }), "too small to allocate from"),
            (json!({ "subnet": "10.1.0.5/24" }), "has host bits set"),
            (json!({ "subnet": "10.1.0.0" }), "10.1.0.0"),
            (json!({ "subnet": "10.1.0.0/24", "rangeStart": "10.2.0.1" }), "not in network 10.1.0.0/24"),
            (json!({ "subnet": "10.1.0.0/24", "rangeEnd": "fd00::1" }), "not in network 10.1.0.0/24"),
            (
                json!({ "subnet": "10.1.0.0/24", "rangeStart": "10.1.0.9", "rangeEnd": "10.1.0.8" }),
                "10.1.0.9",
            ),
            (json!({ "ranges": [[]] }), "empty range set"),
            (json!({ "ranges": [{ "subnet": "10.1.0.0/24" }] }), "ranges"),
            (json!({ "ranges": [subnets(["10.1.0.0/24", "fd00::/64"])] }), "mixed address families"),
            (json!({ "ranges": [subnets(["10.1.0.0/16", "10.1.2.0/24"])] }), "overlap"),
            (json!({ "subnet": "10.1.2.0/24", "ranges": [[{ "subnet": "10.1.0.0/16" }]] }), "overlaps with"),
            (json!({ "subnet": "10.1.0.0/24", "resolvConf": "/run/absent" }), "/run/absent"),
        ] {
            runtime.chain(&[ptp(ipam)]);
            runtime.fails("add", "a", words);
        }
    });
}
