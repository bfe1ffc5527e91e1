//! No address is given twice, and none is lost.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use serde_json::json;

use crate::support::{DUAL_STACK, Node, Pod, TINY, addresses, eventually, exchange, sh};

fn add_at_once(node: &Node, numbers: Range<u32>) -> (Vec<Pod>, BTreeSet<IpAddr>) {
    let pods: Vec<_> = numbers.map(Pod::new).collect();
    let addresses = thread::scope(|scope| {
        let calls: Vec<_> = pods.iter().map(|pod| scope.spawn(|| node.add(pod))).collect();
        calls.into_iter().flat_map(|call| call.join().unwrap()).collect()
    });
    (pods, addresses)
}

#[test]
fn f01_the_whole_range_is_usable_after_every_reboot() {
    let (node, survivor) = (Node::new(&["10.244.1.0/28"]), Pod::new("survivor"));
    let kept = node.add(&survivor)[0];
    for round in 0..3 {
        let (pods, addresses) = add_at_once(&node, round * 12..round * 12 + 12);
        assert!(addresses.len() == 12 && !addresses.contains(&kept));
        node.call("ADD", &Pod::new("one-too-many")).fails(100, "10.244.1.0/28");
        drop(pods);
        eventually("the kernel has removed the links", || node.pod_links() == 1);
        assert_eq!(node.leases(), 13);
    }
    assert_eq!(node.recover().len(), 1);
    node.assert_holds(1);
    exchange(&node.netns, &survivor.netns, kept);
}

#[test]
fn f02_cni_15_parallel_adds_and_erased_records_give_no_address_twice() {
    let node = Node::new(DUAL_STACK);
    let (_first, before) = add_at_once(&node, 0..50);
    fs::remove_dir_all(node.path("state")).unwrap();
    let (_second, after) = add_at_once(&node, 50..100);
    assert_eq!(before.union(&after).count(), 200);
    node.assert_holds(100);
}

#[test]
fn recovery_beside_running_adds_takes_nothing_from_them() {
    let (node, done) = (Node::new(DUAL_STACK), AtomicBool::new(false));
    thread::scope(|scope| {
        let adding = scope.spawn(|| {
            let added = add_at_once(&node, 0..20);
            done.store(true, Ordering::Relaxed);
            added
        });
        eventually("all are added", || node.recover().len() <= 20 && done.load(Ordering::Relaxed));
        let (_pods, addresses) = adding.join().unwrap();
        assert_eq!(addresses.len(), 40);
        node.assert_holds(20);
    });
}

#[test]
fn f02_lost_damaged_and_later_records_are_rebuilt_from_the_kernel() {
    let (node, pod) = (Node::new(DUAL_STACK), Pod::new("f".repeat(64)));
    node.call("ADD", &pod)
        .env("CNI_ARGS", "K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-0;K8S_POD_UID=u-1")
        .succeeds();
    let (admitted, file) = (node.agent.lock().unwrap().admitted.clone(), node.path("state/addresses.json"));
    for content in ["", "{\"version\":1,\"rec", r#"{"version":2,"records":{"leases":{},"pools":[]}}"#] {
        fs::write(&file, content).unwrap();
        assert_eq!(node.recover(), admitted);
        assert_eq!(fs::read_to_string(node.path("state/addresses.json.unreadable")).unwrap(), content);
        node.assert_holds(1);
    }
    fs::remove_file(&file).unwrap();
    sh(&node.netns, &format!("ip link set {} alias renamed", admitted[0].link));
    assert_eq!(node.recover()[0].addresses, admitted[0].addresses);
    node.delete(&pod);
    node.assert_holds(0);
}

#[test]
fn outdated_records_cost_one_add_and_no_pod_its_address() {
    let (node, old, new) = (Node::new(TINY), Pod::new("old"), Pod::new("new"));
    let address = node.add(&old)[0];
    fs::write(node.path("state/addresses.json"), r#"{"version":1,"records":{"leases":{},"pools":[]}}"#)
        .unwrap();
    node.call("ADD", &new).fails(999, "10.244.1.2");
    assert_ne!(node.add(&new)[0], address);
    exchange(&node.netns, &old.netns, address);
}

#[test]
fn f27_a_freed_address_is_the_last_to_be_used_again() {
    let node = Node::new(TINY);
    let pods = [0, 1, 2, 3, 4, 5, 6].map(Pod::new);
    pods[..3].iter().for_each(|pod| _ = node.add(pod));
    node.delete(&pods[2]);
    node.delete(&pods[0]);
    let order: Vec<_> = pods[3..].iter().map(|pod| node.add(pod)[0].to_string()).collect();
    assert_eq!(order, ["10.244.1.5", "10.244.1.6", "10.244.1.4", "10.244.1.2"]);
}

#[test]
fn cni_20_an_address_of_the_range_may_be_requested() {
    let (node, first, second) = (Node::new(DUAL_STACK), Pod::new("a"), Pod::new("b"));
    let call = node.call("ADD", &first).env("CNI_ARGS", "IP=10.244.1.8");
    let result = call.set("args", json!({ "cni": { "ips": ["10.244.1.9"] } })).succeeds();
    assert_eq!(addresses(&result)[0].to_string(), "10.244.1.9");
    for (request, code, words) in [
        ("IP=10.244.1.9", 100, "another pod"),
        ("IP=10.244.1.1", 100, "not a pod address"),
        ("IP=192.0.2.1", 100, "not a pod address"),
        ("IP=10.244.1.3,10.244.1.4", 7, "only one"),
        ("IP=soon", 7, "soon"),
    ] {
        node.call("ADD", &second).env("CNI_ARGS", request).fails(code, words);
    }
    node.assert_holds(1);
}
