//! No address is given twice, by either side.

use std::fs::{self, File};
use std::net::IpAddr;

use podwire_lab::eventually;
use podwire_model::control::{Reply, Request};
use podwire_model::host::Attachment;

use crate::flannel::{CONFIGURATION, Flannel};
use crate::traffic::*;
use crate::{assert_joined, end_old_pod, new_pod};

fn reserved(flannel: &Flannel) -> Vec<IpAddr> {
    let Reply::PodNetwork(network) = flannel.lab.ask(0, Request::PodNetwork).unwrap() else {
        panic!("not ready")
    };
    network.reserved
}

/// As in an ADD of the old plugin that is under way.
fn allocate(flannel: &Flannel, container: &str) -> IpAddr {
    let result = flannel.call(0, "host-local", container, "/none");
    result["ips"][0]["address"].as_str().unwrap().split('/').next().unwrap().parse().unwrap()
}

#[test]
fn podwire_and_host_local_keep_off_each_others_addresses() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    let lab = &flannel.lab;
    let unrecorded = flannel.old_pod("unrecorded", 0);
    unrecorded
        .addresses
        .iter()
        .for_each(|it| fs::remove_file(flannel.store(0).join(it.to_string())).unwrap());
    flannel.move_node(0);
    assert_eq!(allocate(&flannel, "in-flight").to_string(), "10.244.0.3");
    let new = new_pod(lab, "new", 0);
    assert_eq!(new.addresses[0].to_string(), "10.244.0.4");
    // A runtime that has yet to notice podwire's configuration.
    let late = flannel.old_pod("late", 0);
    assert_eq!(late.addresses[0].to_string(), "10.244.0.5");
    assert_joined(&[&unrecorded, &new, &late]);

    lab.delete("pod", "new").unwrap();
    eventually("the claim to go", || (!flannel.store(0).join("10.244.0.4").exists()).then_some(()));
}

#[test]
fn a_pod_is_refused_an_address_that_host_local_took_first_or_may_be_taking() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    flannel.move_node(0);
    let admit = |address| {
        let pod = Attachment {
            link: "none".into(),
            link_index: 999,
            addresses: vec![address],
            ..Attachment::default()
        };
        let Reply::Failed(why) = flannel.lab.ask(0, Request::Admit(pod)).unwrap() else {
            panic!("not refused")
        };
        why
    };
    let taken = allocate(&flannel, "quicker");
    assert_eq!(admit(taken), format!("a pod of the old network has the address {taken}"));
    assert!(reserved(&flannel).contains(&taken));

    let lock = File::open(flannel.store(0).join("lock")).unwrap();
    lock.lock().unwrap();
    assert!(admit("10.244.0.9".parse().unwrap()).starts_with("cannot claim 10.244.0.9"));
}

#[test]
fn a_dead_pods_address_is_the_last_choice_and_its_neighbours_learn_the_new_way_at_once() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    let lab = &flannel.lab;
    let [dead, neighbour] = ["dead", "neighbour"].map(|name| flannel.old_pod(name, 0));
    assert_joined(&[&dead, &neighbour]);
    flannel.move_node(0);
    end_old_pod(lab, 0, &dead);
    let age = format!("touch -d '1 hour ago' {}/*", flannel.store(0).display());
    sh(&lab.node(0), &age);
    assert!(reserved(&flannel).contains(&dead.addresses[0]));

    (4..255).for_each(|last| fs::write(flannel.store(0).join(format!("10.244.0.{last}")), "gone").unwrap());
    fs::remove_file(flannel.store(0).join(dead.addresses[1].to_string())).unwrap();
    sh(&lab.node(0), &age);
    let heir = new_pod(lab, "heir", 0);
    assert_eq!(heir.addresses, dead.addresses);
    let bridge = sh(&lab.node(0), "ip -brief link show cni0");
    for address in &heir.addresses {
        let known = sh(&neighbour, &format!("ip neighbour show {address}"));
        assert!(bridge.contains(known.split_whitespace().nth(4).unwrap()), "{known} and {bridge}");
    }
    assert_joined(&[&heir, &neighbour]);
}

/// Gives the addresses from 10.244.0.3 up to this one to pods that are long gone.
fn use_up(flannel: &Flannel, last: u8) {
    (3..=last).for_each(|it| fs::write(flannel.store(0).join(format!("10.244.0.{it}")), "gone").unwrap());
    sh(&flannel.lab.node(0), &format!("touch -d '1 hour ago' {}/*", flannel.store(0).display()));
}

#[test]
fn a_pod_that_has_taken_its_address_off_its_interface_keeps_it_in_a_full_range() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    let sandboxed = flannel.old_pod("sandboxed", 0);
    sh(&sandboxed, "ip address flush dev eth0");
    use_up(&flannel, 254);
    flannel.move_node(0);
    assert!(reserved(&flannel).contains(&sandboxed.addresses[0]));
    let addresses = vec![sandboxed.addresses[0]];
    let pod = Attachment { link: "none".into(), link_index: 999, addresses, ..Attachment::default() };
    let reply = flannel.lab.ask(0, Request::Admit(pod)).unwrap();
    assert!(matches!(&reply, Reply::Failed(why) if why.contains("of the old network")), "{reply:?}");

    sh(&sandboxed, "ip link delete eth0");
    eventually("its address to be free", || {
        (!reserved(&flannel).contains(&sandboxed.addresses[0])).then_some(())
    });
}

#[test]
fn a_store_that_two_configurations_name_counts_once() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    let dead = allocate(&flannel, "dead");
    use_up(&flannel, 200);
    let path = flannel.conf_dir(0).join(CONFIGURATION);
    fs::copy(&path, path.with_added_extension("before-podwire")).unwrap();
    flannel.move_node(0);
    assert!(reserved(&flannel).contains(&dead));
}
