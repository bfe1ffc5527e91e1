//! A network that cannot be taken over is left as it is, and the agent says why.

use podwire_lab::eventually;
use podwire_model::Family;
use serde_json::{Value, json};

use crate::flannel::Flannel;
use crate::traffic::*;

fn assert_refused(families: &[Family], backend: &str, script: &str, annotations: Value, cause: &str) {
    let flannel = Flannel::start(lab().families(families), backend);
    let (lab, node) = (&flannel.lab, flannel.lab.node(0));
    sh(&node, "ip link add cni0 up type bridge");
    sh(
        &node,
        &format!(
            "ip address add {} dev cni0; {script}",
            flannel.ranges(0)[0].replace(".0/", ".1/").replace("::/", "::1/")
        ),
    );
    let mut annotations = annotations;
    annotations["podwire.io/mtu"] = "".into();
    flannel.annotate(0, annotations);
    let state = || {
        sh(
            &node,
            "nft list tables; ip route; ip -6 route show root fd00:10::/32; ip -brief link | cut -c -16",
        )
    };
    let before = state();
    lab.spawn_agent(0).unwrap();
    let status =
        eventually(cause, || lab.status(0).ok().filter(|it| it.faults.iter().any(|it| it.contains(cause))));
    assert!(!status.ready && status.takeover.is_none());
    assert_eq!(state(), before);
    assert!(!flannel.conf_dir(0).join("00-podwire.conflist").exists());
}

#[test]
fn another_backend() {
    let annotations = json!({"flannel.alpha.coreos.com/backend-type": "ipsec"});
    assert_refused(&[Family::V4], "host-gw", "", annotations, "flannel's backend is ipsec");
}

#[test]
fn another_port() {
    let script = "ip link delete flannel.1; ip link add flannel.1 up type vxlan id 1 dstport 4789; ip address add 10.244.0.0 dev flannel.1";
    assert_refused(&[Family::V4], "vxlan", script, json!({}), "flannel.1 is not on VNI 1 and port 8472");
}

#[test]
fn another_address_than_the_nodes() {
    let annotations = json!({"flannel.alpha.coreos.com/public-ip": "192.0.2.7"});
    assert_refused(&[Family::V4], "vxlan", "", annotations, "start the kubelet with --node-ip=192.0.2.7");
}

#[test]
fn a_tunnel_without_annotations() {
    let annotations = json!({"flannel.alpha.coreos.com/kube-subnet-manager": ""});
    assert_refused(&[Family::V4], "vxlan", "", annotations, "the Node lacks flannel's annotations");
}

#[test]
fn a_tunnel_over_ipv6_alone() {
    assert_refused(&[Family::V6], "vxlan", "", json!({}), "flannel's tunnel runs over IPv6 alone");
}

#[test]
fn routes_through_an_unknown_device() {
    let script =
        "ip link add other up type vxlan id 9 dstport 4789; ip route replace 10.244.1.0/24 dev other";
    assert_refused(&[Family::V4], "routes", script, json!({}), "leaves by other and not by eth0");
}

#[test]
fn the_record_of_a_later_release() {
    let annotations = json!({"podwire.io/takeover": r#"{"version": 2}"#});
    assert_refused(&[Family::V4], "vxlan", "", annotations, "version 2, from a later podwire");
}

#[test]
fn flannels_stale_annotations_mean_nothing_to_nodes_that_have_run_podwire() {
    let flannel = Flannel::start(lab(), "vxlan");
    for node in 0..2 {
        sh(&flannel.lab.node(node), "ip link delete flannel.1; ip link delete flannel-v6.1");
        flannel.annotate(node, json!({}));
    }
    (0..2).for_each(|node| flannel.lab.start_agent(node).unwrap());
    assert_eq!(flannel.lab.status(0).unwrap().takeover, None);
    assert!(sh(&flannel.lab.node(0), "bridge fdb show dev podwire0").starts_with("0e:70:c0:a8:4d:0b"));
}
