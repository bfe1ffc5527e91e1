//! Packets get through.

use std::net::{TcpStream, UdpSocket};

use podwire_kernel::fabric;
use podwire_model::Family::{self, V4, V6};

use crate::support::{PATIENCE, assert_joined, pair, parse, sh, start, transfer};

#[test]
fn pods_reach_each_other_over_every_underlay_in_both_modes() {
    for underlay in [&[V4][..], &[V6], &[V6, V4]] {
        for tunnel in [true, false] {
            // No IPv6 route can lead directly to an IPv4 address.
            let families = if tunnel || underlay.contains(&V6) { &Family::BOTH[..] } else { &[V4] };
            let mut nodes = pair(underlay, families, tunnel, "");
            let pods = start(&mut nodes);
            assert_joined(&nodes, &pods);
            let sent: u64 = parse(nodes[0].sh("awk '/podwire0/ { print $10 }' /proc/net/dev").trim());
            assert_eq!(sent > 100_000, tunnel, "the tunnel carried {sent} bytes");
        }
    }
}

#[test]
fn f35_traffic_flows_with_every_rp_filter() {
    for (rp_filter, tunnel) in [(0, true), (1, true), (2, true), (1, false)] {
        let prepare =
            format!("for c in all default; do echo {rp_filter} > /proc/sys/net/ipv4/conf/$c/rp_filter; done");
        let mut nodes = pair(&[V4], &[V4], tunnel, &prepare);
        let pods = start(&mut nodes);
        assert_joined(&nodes, &pods);
    }
}

#[test]
fn a_peer_can_move_between_tunnel_and_direct_route() {
    let mut nodes = pair(&Family::BOTH, &Family::BOTH, true, "");
    let pods = start(&mut nodes);
    for tunnel in [false, true] {
        let [a, b] = &mut nodes;
        a.learn(b, tunnel);
        b.learn(a, tunnel);
        a.apply();
        b.apply();
        assert_eq!(a.sh("bridge fdb show dev podwire0").lines().count(), usize::from(tunnel));
        assert_joined(&nodes, &pods);
    }
}

#[test]
fn f08_a_pod_learns_the_smaller_mtu_of_a_peer() {
    let mut nodes = pair(&[V4], &Family::BOTH, true, "");
    nodes[0].fabric.routes.iter_mut().for_each(|route| route.mtu = 1300);
    let [near, far] = start(&mut nodes);
    for &address in &far.addresses {
        transfer(&near.netns, &far.netns, address);
        let route = sh(&near.netns, &format!("ip route get {address}"));
        assert!(route.contains("mtu 1300"), "{route}");
    }
}

#[test]
fn an_unused_address_of_the_own_range_does_not_follow_the_default_route() {
    let [mut node, _peer] = pair(&[V4], &[V4], true, "");
    node.sh("ip route add default via 192.168.77.2");
    node.apply();
    let connected =
        node.netns.run(|| TcpStream::connect_timeout(&parse("10.244.1.99:80"), PATIENCE)).unwrap();
    assert_eq!(connected.unwrap_err().kind(), std::io::ErrorKind::HostUnreachable);
}

#[test]
fn dns_addresses_are_delivered_locally_until_they_are_withdrawn() {
    let [mut node, _peer] = pair(&[V4], &Family::BOTH, true, "");
    node.fabric.dns_addresses = vec![parse("10.96.0.10"), parse("fd00:96::a")];
    for _ in 0..2 {
        fabric::deliver_locally(&mut node.rtnl, &node.fabric.dns_addresses).unwrap();
    }
    assert!(!node.apply().concat().contains("local route"));
    let pod = node.add_pod();
    for (family, &address) in node.fabric.dns_addresses.iter().enumerate() {
        assert_eq!(transfer(&pod.netns, &node.netns, address), pod.addresses[family]);
    }
    node.fabric.dns_addresses.clear();
    assert_eq!(node.apply().len(), 2);
    assert!(node.netns.run(|| UdpSocket::bind("10.96.0.10:53")).unwrap().is_err());
}
