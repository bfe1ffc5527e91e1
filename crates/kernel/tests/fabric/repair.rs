//! What is ours is kept as wanted, and the rest is left alone.

use podwire_model::Family::{self, V4};
use podwire_model::addr;
use podwire_model::host::PeerRoute;

use crate::support::{assert_joined, pair, parse, start, transfer};

const EVERYTHING: &str = "ip address; ip route show table all; ip neighbour show nud permanent; bridge fdb";

#[test]
fn f35_the_tunnel_is_born_with_its_mac() {
    let [mut node, _peer] = pair(&[V4], &[V4], true, "");
    let changes = node.apply().join("\n");
    assert!(changes.contains("created podwire0") && !changes.contains("MAC address"), "{changes}");
}

#[test]
fn f34_f35_every_kind_of_drift_is_repaired_in_one_pass() {
    let mut nodes = pair(&[V4], &Family::BOTH, true, "");
    let pods = start(&mut nodes);
    assert_eq!(nodes[0].apply(), [""; 0]);
    for damage in [
        "ip route flush proto 112; ip -6 route flush proto 112",
        "ip route replace 10.244.2.0/24 via 192.168.77.2",
        "ip neighbour flush nud permanent dev podwire0; ip neighbour flush nud permanent dev pod2",
        "bridge fdb replace 0e:70:c0:a8:4d:02 dev podwire0 dst 192.168.77.99",
        "ip address flush dev podwire0",
        "ip link set podwire0 down",
        "ip link set podwire0 mtu 1000",
        "ip link set podwire0 address 02:00:00:00:00:09",
        "ip link delete podwire0",
        "ip link delete podwire0; ip link add podwire0 type vxlan id 7 dstport 8472",
        "ip link set pod2 down",
        "ip link set pod2 address 02:00:00:00:00:09",
        "ip link set pod2 group default",
        "cd /proc/sys/net; echo 0 > ipv4/ip_forward; echo 0 > ipv6/conf/all/forwarding",
    ] {
        println!("{damage}");
        nodes[0].sh(damage);
        assert_ne!(nodes[0].apply(), [""; 0]);
        assert_joined(&nodes, &pods);
    }
}

#[test]
fn f10_nothing_of_an_old_range_remains() {
    let mut nodes = pair(&[V4], &Family::BOTH, true, "");
    let [_stranded, far] = start(&mut nodes);
    let [a, b] = &mut nodes;
    let device = a.rtnl.link("podwire0").unwrap().index;
    a.fabric.pod_ranges = vec![parse("10.244.9.0/24"), parse("fd00:244:9::/64")];
    b.learn(a, true);
    a.apply();
    b.apply();
    assert_eq!(a.rtnl.link("podwire0").unwrap().index, device);
    for (node, stranded_lines) in [(&*a, 4), (&*b, 0)] {
        let state = node.sh(EVERYTHING);
        let old: Vec<_> =
            state.lines().filter(|line| line.contains("244.1.") || line.contains("244:1:")).collect();
        assert!(old.len() == stranded_lines && old.iter().all(|line| line.contains("pod2")), "{old:#?}");
    }
    let pods = [a.add_pod(), far];
    assert_joined(&nodes, &pods);
}

#[test]
fn foreign_things_and_pods_in_flight_are_left_alone() {
    let [mut node, _peer] = pair(&[V4], &[V4], true, "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6");
    node.apply();
    let _in_flight = node.add_pod();
    node.pods.clear();
    node.sh("ip route add 10.244.7.0/24 via 192.168.77.2
             ip route add 10.9.0.0/24 dev podwire0
             ip address add 10.96.0.10/32 dev eth0
             ip neighbour add 192.168.77.9 lladdr 02:00:00:00:00:09 dev eth0");
    let before = node.sh(EVERYTHING);
    for dns_addresses in [vec![parse("10.96.0.10")], vec![]] {
        node.fabric.dns_addresses = dns_addresses;
        assert_eq!(node.apply(), [""; 0]);
        assert_eq!(node.sh(EVERYTHING), before);
    }
}

#[test]
fn a_pod_whose_link_is_gone_is_no_error() {
    let mut nodes = pair(&[V4], &Family::BOTH, true, "");
    let _pods = start(&mut nodes);
    nodes[0].sh("ip link delete pod2");
    assert_eq!(nodes[0].apply(), [""; 0]);
}

#[test]
fn one_bad_peer_blocks_no_other() {
    let mut nodes = pair(&[V4], &[V4], false, "");
    let bad = PeerRoute {
        range: parse("10.244.9.0/24"),
        via: parse("172.16.0.9"),
        ..nodes[0].fabric.routes[0].clone()
    };
    nodes[0].fabric.routes.insert(0, bad);
    let errors = nodes[0].try_apply().errors;
    assert!(
        errors.len() == 1 && errors[0].to_string().contains("10.244.9.0/24 via 172.16.0.9"),
        "{errors:?}"
    );
    assert!(nodes[0].sh("ip route").contains("10.244.2.0/24 via 192.168.77.2"));
}

#[test]
fn five_thousand_peers_come_change_by_one_and_go() {
    let [mut node, _peer] = pair(&[V4], &Family::BOTH, true, "");
    node.fabric.routes.clear();
    node.apply();
    for number in 0..5000 {
        let via = addr::offset(parse("172.16.0.1"), number);
        let ranges =
            [format!("10.{}.{}.0/24", number / 256, number % 256), format!("fd00:1:{number:x}::/64")];
        let route = |range| PeerRoute {
            node: "peer".into(),
            range: parse(range),
            via,
            tunnel: true,
            mtu: 1450,
            mac: None,
            link: None,
        };
        node.fabric.routes.extend(ranges.map(route));
    }
    assert_eq!(node.apply().len(), 5 * 5000);
    node.fabric.routes[77].mtu = 1400;
    assert_eq!(node.apply().len(), 1);
    node.fabric.routes.clear();
    assert_eq!(node.apply().len(), 5 * 5000);
}

#[test]
fn further_ranges_come_and_go_and_no_other_route_is_ever_missing() {
    let mut nodes = pair(&[V4], &Family::BOTH, true, "");
    let [first, far] = start(&mut nodes);
    let [a, b] = &mut nodes;
    let (old, new) = (a.fabric.pod_ranges.clone(), vec![parse("10.244.9.0/28"), parse("fd00:244:9::/120")]);
    a.fabric.pod_ranges = [&old[..], &new].concat();
    b.learn(a, true);
    for changes in [a.apply(), b.apply()] {
        assert!(
            changes.iter().all(|change| change.starts_with("added") && change.contains('9')),
            "{changes:?}"
        );
    }
    for (family, &address) in far.addresses.iter().enumerate() {
        assert_eq!(transfer(&first.netns, &far.netns, address), first.addresses[family]);
        assert_eq!(transfer(&a.netns, &far.netns, address), addr::gateway(old[family]));
        transfer(&far.netns, &a.netns, addr::gateway(new[family]));
    }

    // With the first range goes the source of every route, which the kernel would take for their end.
    a.fabric.pod_ranges = new.clone();
    let changes = a.apply();
    assert!(!changes.iter().any(|change| change.starts_with("added")), "{changes:?}");
    b.learn(a, true);
    b.apply();
    for (family, &address) in far.addresses.iter().enumerate() {
        assert_eq!(transfer(&a.netns, &far.netns, address), addr::gateway(new[family]));
    }
}
