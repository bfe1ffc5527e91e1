//! A node's further ranges are served like its first, and come and go under traffic.

use std::net::IpAddr;

use podwire_lab::eventually;
use podwire_model::settings::Settings;
use podwire_model::{Family, Protocol};

use crate::three_pods;
use crate::traffic::*;

const POOL: &str = "{apiVersion: podwire.io/v1alpha1, kind: PodPool, metadata: {name: more}, spec: {ranges: [10.32.0.0/16]}}";
const BLOCK: &str = "
{apiVersion: podwire.io/v1alpha1, kind: PodBlock, metadata: {name: 10-32-0-0-26}, spec: {pool: more, node: node-1, range: 10.32.0.0/26}}";

#[test]
fn a_block_comes_and_goes_and_open_connections_stay_on_the_fast_path() {
    let mut settings = Settings::default();
    settings.pod_pools.enabled = true;
    let lab = three_pods(settings).manifests(POOL).start().unwrap();
    let (client, far, port) = (lab.pod("client"), lab.pod("far"), lab.node_port("far", 80));
    let open = client.connect(Protocol::Tcp, (far.address(Family::V4), 8080)).unwrap();
    let is_carried = || {
        let before = carried(&lab, 0).to_tunnel;
        (0..3).for_each(|_| drop(open.ask().unwrap()));
        carried(&lab, 0).to_tunnel > before
    };
    assert!(is_carried());

    lab.apply(BLOCK).unwrap();
    let gateway: IpAddr = "10.32.0.1".parse().unwrap();
    for from in [&client, &far] {
        assert_eq!(from.tcp((gateway, port)).unwrap().pod, "far", "a NodePort answers on every gateway");
    }
    let seen = lab.node(1).tcp((client.address(Family::V4), 8080)).unwrap().client.ip();
    assert_eq!(seen.to_string(), "10.244.1.1", "the first range gives the node's source");
    assert!(is_carried());

    lab.delete("PodBlock", "10-32-0-0-26").unwrap();
    for node in lab.nodes() {
        let state = || sh(&node, "ip route; ip address; ip neighbour; nft list ruleset");
        eventually("the block to leave no trace", || (!state().contains("10.32.0.")).then_some(()));
    }
    assert!(is_carried());
}
