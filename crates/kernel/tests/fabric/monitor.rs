//! The monitor tells damage from the coming and going of pods.

use std::sync::mpsc;
use std::thread;

use podwire_kernel::route::{Monitor, Notice};
use podwire_kernel::shaping;
use podwire_model::Family::{self, V4};
use podwire_model::capabilities::{Bandwidth, Limit};

use crate::support::{Node, PATIENCE, pair};

/// A node on which nothing happens by itself: no link-local address is still to come.
fn quiet_node() -> [Node; 2] {
    let mut nodes =
        pair(&[V4], &Family::BOTH, true, "echo 1 > /proc/sys/net/ipv6/conf/default/addr_gen_mode");
    nodes[0].apply();
    crate::support::eventually("the gateway has settled", || {
        nodes[0].sh("ip -6 route show table local").contains("244:1::1")
    });
    nodes
}

/// The first notices about what `act` does. They are read only afterwards, so that they come as one.
fn notices(node: &mut Node, act: impl FnOnce(&mut Node)) -> Vec<Notice> {
    // Asking for the links has the kernel announce their carriers now, and not later.
    node.sh("for link in $(ip -brief link | sed 's/[@ ].*//'); do ip link show $link; done");
    let mut monitor = node.netns.run(Monitor::open).unwrap().unwrap();
    act(node);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(monitor.wait().unwrap()));
    receiver.recv_timeout(PATIENCE).expect("no notice came")
}

#[test]
fn an_ordinary_pod_causes_only_the_notice_of_its_end() {
    let [mut node, _peer] = quiet_node();
    let notices = notices(&mut node, |node| {
        let _pod = node.add_pod();
        node.sh("tc qdisc add dev pod2 clsact; ip link delete pod2");
    });
    assert_eq!(notices, [Notice::PodLinkGone(node.pods[0].link_index)]);
}

#[test]
fn f34_f35_damage_is_noticed() {
    let [mut node, _peer] = quiet_node();
    let _pod = node.add_pod();
    for damage in [
        "ip route delete 10.244.2.0/24",
        "ip route replace 10.244.2.0/24 via 192.168.77.2",
        "ip route delete 10.244.1.2",
        "ip route replace 10.244.1.2 dev pod2 mtu 600",
        "ip -6 route delete fd00:244:1::2",
        "ip neighbour delete 10.244.1.2 dev pod2",
        "ip neighbour delete 10.244.2.1 dev podwire0",
        "bridge fdb delete 0e:70:c0:a8:4d:02 dev podwire0",
        "ip link set pod2 down",
        "ip link set pod2 address 02:00:00:00:00:09",
        "ip link set pod2 mtu 1400",
        "ip neighbour replace 10.244.1.2 dev pod2 lladdr 02:00:00:00:00:09 nud permanent",
        "echo 0 > /proc/sys/net/ipv4/conf/pod2/forwarding",
        "tc qdisc add dev pod2 root pfifo",
        "tc qdisc add dev pod2 clsact; tc filter add dev pod2 ingress u32 match u32 0 0",
        "tc filter delete dev pod2 ingress",
        "tc qdisc delete dev pod2 clsact",
        "ip link set eth0 mtu 1600",
        "ip address delete 10.244.1.1/32 dev podwire0",
        "echo 0 > /proc/sys/net/ipv4/ip_forward",
        "ip link delete podwire0",
    ] {
        println!("{damage}");
        assert_eq!(notices(&mut node, |node| _ = node.sh(damage)), [Notice::Changed]);
        node.apply();
    }
}

/// Or each inspection of a node with a bandwidth limit would start the next.
#[test]
fn looking_at_a_token_bucket_is_no_damage_and_changing_it_is() {
    let [mut node, _peer] = quiet_node();
    let _pods = [node.add_pod(), node.add_pod()];
    node.sh("for link in $(ip -brief link | sed 's/[@ ].*//'); do ip link show $link; done");
    let link = node.rtnl.link("pod2").unwrap();
    let limit = Limit { bits_per_second: 10_000_000, burst_bits: 1_000_000 };
    let bandwidth = Bandwidth { ingress: Some(limit), egress: None, chained: false };
    let mut monitor = node.netns.run(Monitor::open).unwrap().unwrap();
    shaping::apply(&mut node.rtnl, &link, "unused", bandwidth).unwrap();
    assert_eq!(monitor.wait().unwrap(), [Notice::Changed]);

    assert_eq!(shaping::differences(&mut node.rtnl, &link, "unused", bandwidth).unwrap(), [""; 0]);
    node.sh("ip link delete pod3");
    assert_eq!(monitor.wait().unwrap(), [Notice::PodLinkGone(node.pods[1].link_index)]);

    node.sh("tc qdisc change dev pod2 root tbf rate 1gbit burst 1m limit 1m");
    assert_eq!(monitor.wait().unwrap(), [Notice::Changed]);
}
