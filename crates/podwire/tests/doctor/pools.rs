//! Nodes with blocks of pod pools, beside a podCIDR or in place of one.

use serde_json::{Value, json};

use crate::dumps::{dump, installed, node, pod, resource};
use crate::support::Machine;

fn block(node: &str, range: &str) -> Value {
    resource("PodBlock", &range.replace(['.', '/'], "-"), json!({"node": node, "range": range}))
}

#[test]
fn f10_blocks_raise_no_alarm_until_their_pool_is_full() {
    let pool = |range| resource("PodPool", "main", json!({"ranges": [range], "blockSize": {"ipv4": 30}}));
    let node = |name, ranges: &[&str]| json!({"kind": "Node", "metadata": {"name": name}, "spec": {"podCIDRs": ranges}});
    let pod = |name, node| {
        let spec = json!({"nodeName": node, "containers": [{"ports": [{"containerPort": 80}]}]});
        json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec})
    };
    let objects = json!([
        pool("10.32.0.0/24"),
        node("node-0", &["10.244.0.0/30"]),
        node("node-1", &[]),
        block("node-0", "10.32.0.0/30"),
        block("node-0", "10.32.0.4/30"),
        block("node-1", "10.32.0.8/30"),
        block("node-1", "10.32.0.12/30"),
        pod("a", "node-0"),
        pod("b", "node-0"),
        pod("c", "node-1"),
    ]);
    let lab = Machine::with_settings("", "podPools: {enabled: true}", &objects.to_string());
    assert_eq!(lab.finds(&[]).0["unchecked"], json!([]));
    lab.why_tells("c b", 0, &["node-1 tunnels 10.32.0.", "was answered"]);
    lab.why_tells("node/node-1 a", 0, &["was answered"]);
    lab.why_tells("a 10.32.0.14:80", 1, &["no pod has the address 10.32.0.14, of node-1's range"]);

    lab.says("lab apply -f -", &pool("10.32.0.0/28").to_string());
    lab.finds(&["pod/pool-full"]).tells(&["PodPool main has no IPv4 block left"]);
    lab.says("lab apply -f -", &pool("10.32.0.0/24").to_string());
    lab.finds(&[]);
}

#[test]
fn a_node_without_a_range_waits_for_a_full_pool_or_for_the_controller() {
    let mut bare = node(2, "False", "NetworkPluginNotReady");
    bare["spec"] = json!({});
    bare["metadata"]["annotations"] = json!({"podwire.io/blocks": "v1 want=IPv4:1:podwire"});
    let with = |range: &str, others: &[Value]| {
        let own = installed(json!({"podPools": {"ranges": [range]}}));
        let common = [bare.clone(), block("n1", "10.32.0.0/26"), pod("db-0", "n1", "10.32.0.2")];
        Machine::new().doctor_reads(&dump(&[&own[..3], &common, others].concat()))
    };
    let controller = &installed(json!({}))[3..];
    let report = with("10.32.0.0/26", controller).is(&["pod/pool-full"]);
    assert_eq!(report.tells(&["no IPv4 block is free", "nodes are NotReady"]).0["verdict"], "faulty");
    with("10.32.0.0/24", &[]).is(&["node/controller-down"]).tells(&["no address for a new pod", "Node n2"]);
}

#[test]
fn a_deleted_block_names_its_pods_and_a_dump_without_blocks_blames_none() {
    let mut objects = installed(json!({"podPools": {"ranges": ["10.32.0.0/16"]}}));
    objects.push(pod("db-0", "n1", "10.32.0.2"));
    let machine = Machine::new();
    machine.doctor_reads(&dump(&objects)).is(&[]).could_not_check("PodBlock");
    let mut deleted = block("n1", "10.32.0.0/26");
    deleted["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    objects.push(deleted);
    machine.doctor_reads(&dump(&objects)).is(&["pod/block-draining"]).apply_to(&mut objects);
    machine.doctor_reads(&dump(&objects)).is(&[]);
    objects.push(block("n2", "10.244.1.64/26"));
    machine.doctor_reads(&dump(&objects)).tells(&["overlaps podCIDR 10.244.1.0/24"]);
}
