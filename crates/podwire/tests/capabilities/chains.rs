//! Other plugins after podwire's: the Go originals, and one that stands in for a mesh's.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use podwire_cni::install::CONFIGURATION_FILE;
use podwire_model::Family::V4;
use serde_json::{Value, json};

use crate::support::{TEN_MEGABITS_EACH_WAY, asking, assert_ten_megabits, report, restart_agent};
use crate::traffic::{is_fast, lab, pod, service, sh};

const ORIGINALS: &str = "/usr/lib/cni";
/// Sends the pod's connections to port 7000 to its own port 8080, as to a sidecar.
const MESH: &str = r#"#!/bin/sh
input=$(cat)
[ "$CNI_COMMAND" = ADD ] || exit 0
nsenter --net="$CNI_NETNS" iptables -t nat -A OUTPUT -p tcp --dport 7000 -j REDIRECT --to-ports 8080 || exit
printf %s "$input" | jq .prevResult
"#;

#[test]
fn a_chain_from_an_earlier_release_stays_and_works_with_the_fast_path_on() {
    let others = [
        json!({ "type": "portmap", "capabilities": { "portMappings": true } }),
        json!({ "type": "bandwidth", "capabilities": { "bandwidth": true } }),
        json!({ "type": "mesh", "log_level": "info" }),
    ];
    let lab = lab().nodes(1).start().unwrap();
    let (node, bin) = (lab.node(0), lab.node_dir(0).join("cni-bin"));
    for name in ["portmap", "bandwidth"] {
        let original = Path::new(ORIGINALS).join(name);
        assert!(original.exists(), "install the package containernetworking-plugins");
        symlink(original, bin.join(name)).unwrap();
    }
    fs::write(bin.join("mesh"), MESH).unwrap();
    fs::set_permissions(bin.join("mesh"), Permissions::from_mode(0o755)).unwrap();
    let file = lab.node_dir(0).join("cni-conf").join(CONFIGURATION_FILE);
    let read = || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap();
    restart_agent(&lab, || {
        let mut list = read();
        list["plugins"][0].as_object_mut().unwrap().remove("capabilities");
        list["plugins"].as_array_mut().unwrap().extend(others.clone());
        fs::write(&file, list.to_string()).unwrap();
    });
    assert_eq!(read()["plugins"].as_array().unwrap()[1..], others);

    // The original takes a runtime's filler for a burst, so its limit shows only in the queues.
    let pods =
        [asking("slow", TEN_MEGABITS_EACH_WAY, ""), asking("web", "", "hostPort: 80"), service("web", "")];
    lab.apply(&pods.concat()).unwrap();
    let (slow, web) = (lab.pod("slow"), lab.pod("web"));
    let works = || {
        assert_eq!(lab.outside().tcp((node.address(V4), 80)).unwrap().pod, "web");
        assert_eq!(slow.tcp((web.address(V4), 7000)).unwrap().pod, "slow");
        assert_eq!(slow.tcp((lab.cluster_ips("web")[0], 80)).unwrap().pod, "web");
        assert!(is_fast(&lab) && report(&lab, "web").fast_path && !report(&lab, "slow").fast_path);
        assert!(report(&lab, "web").attachment.host_ports.is_empty());
        let queues = sh(&node, "tc qdisc");
        assert!(queues.matches("rate 10Mbit").count() == 2 && !queues.contains("pwq"), "{queues}");
    };
    works();
    let before = read();
    restart_agent(&lab, || {});
    works();
    assert_eq!(read(), before);

    // With a burst of its own choice, for all pods.
    restart_agent(&lab, || {
        let mut list = read();
        for (key, value) in [("Rate", 10_000_000), ("Burst", 1_000_000)] {
            for way in ["ingress", "egress"] {
                list["plugins"][2][format!("{way}{key}")] = value.into();
            }
        }
        fs::write(&file, list.to_string()).unwrap();
    });
    lab.apply(&(pod("up", 0) + &pod("down", 0))).unwrap();
    assert_ten_megabits(&[(&lab.pod("up"), &web, V4), (&web, &lab.pod("down"), V4)]);
}
