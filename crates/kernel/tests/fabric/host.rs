//! Hosts that are not the plain case.

use std::net::{Ipv6Addr, SocketAddrV6, UdpSocket};

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrIn6};
use nix::sys::socket::{sendto, setsockopt, socket, sockopt};
use podwire_kernel::fabric::find_uplink;
use podwire_kernel::sysctl::Sysctls;
use podwire_model::Family::{self, V4, V6};

use crate::support::{Node, assert_joined, eventually, pair, parse, start};

#[test]
fn f09_the_uplink_follows_the_nodes_address_and_not_the_default_route() {
    let first = "ip link add nat0 type bridge; ip link set nat0 up; ip address add 10.0.2.15/24 dev nat0
                 ip route add default via 10.0.2.2; ip address add 192.168.77.1/32 dev lo";
    let [mut node, _peer] = pair(&Family::BOTH, &[V4], true, first);
    node.sh("ip link set eth0 mtu 9000");
    let uplink = find_uplink(&mut node.rtnl, &[parse("fd00:77::1"), parse("192.168.77.1")]).unwrap();
    assert_eq!((&*uplink.name, uplink.mtu, uplink.address), ("eth0", 9000, parse("192.168.77.1")));
    assert_eq!(uplink.on_link, [parse("192.168.77.0/24"), parse("fd00:77::/64")]);

    let error = find_uplink(&mut node.rtnl, &[parse("203.0.113.7")]).unwrap_err().to_string();
    assert!(error.contains("203.0.113.7") && error.contains("--node-ip"), "{error}");
    assert!(find_uplink(&mut node.rtnl, &[]).unwrap_err().to_string().contains("no InternalIP"));
}

/// Sends one router advertisement, if the router's link-local address is usable yet.
fn advertise(router: &mut Node, lifetime: u16) {
    use std::os::fd::AsRawFd;
    let raw = || socket(AddressFamily::Inet6, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::IcmpV6);
    let raw = router.netns.run(raw).unwrap().unwrap();
    setsockopt(&raw, sockopt::Ipv6MulticastHops, &255).unwrap();
    let mut message = [0; 16];
    message[0] = 134;
    message[6..8].copy_from_slice(&lifetime.to_be_bytes());
    let all_nodes = SocketAddrV6::new(parse::<Ipv6Addr>("ff02::1"), 0, 0, router.fabric.uplink.index);
    _ = sendto(raw.as_raw_fd(), &message, &SockaddrIn6::from(all_nodes), MsgFlags::empty());
}

#[test]
fn f05_a_default_route_from_advertisements_outlives_forwarding() {
    let [mut node, mut router] =
        pair(&[V6], &[V6], true, "echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad");
    node.sh("ip link add deaf type bridge; echo 0 > /proc/sys/net/ipv6/conf/deaf/accept_ra");
    eventually("the route arrives", || {
        advertise(&mut router, 600);
        node.sh("ip -6 route show default").contains("proto ra")
    });
    node.apply();
    assert!(node.sh("ip -6 route show default").contains("proto ra"));
    eventually("the route is renewed", || {
        advertise(&mut router, 8999);
        node.sh("ip -6 route show default").contains("expires 89")
    });
    assert_eq!(
        node.sh("cd /proc/sys/net/ipv6/conf; cat deaf/accept_ra default/accept_ra all/forwarding"),
        "0\n1\n1\n"
    );
}

#[test]
fn a_host_with_ipv6_disabled_serves_ipv4_and_keeps_its_ipv6_settings() {
    let mut nodes = pair(&[V4], &[V4], true, "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6");
    let pods = start(&mut nodes);
    assert_joined(&nodes, &pods);
    assert_eq!(nodes[0].sh("ip -6 address; cat /proc/sys/net/ipv6/conf/all/forwarding"), "0\n");
}

#[test]
fn the_owner_of_the_tunnels_port_is_named_and_not_removed() {
    let same = "udp6zerocsumtx udp6zerocsumrx";
    for settings in ["id 1".to_owned(), format!("id 1 {same}"), "external".to_owned()] {
        let rival = format!("ip link add flannel.1 up type vxlan dstport 8472 {settings}");
        let [mut node, _peer] = pair(&[V4], &[V4], true, &rival);
        let errors = node.try_apply().errors;
        assert!(
            errors.len() == 1 && errors[0].to_string().contains("ip link delete flannel.1"),
            "{errors:?}"
        );
        node.sh("ip link delete flannel.1");
        node.apply();
    }
    let [mut node, _peer] = pair(&[V4], &[V4], true, "");
    let _program = node.netns.run(|| UdpSocket::bind("0.0.0.0:8472")).unwrap().unwrap();
    assert!(node.try_apply().errors[0].to_string().contains("another program has UDP port 8472"));
}

#[test]
fn an_unwritable_sysctl_is_an_error_only_if_its_value_is_wrong() {
    let [node, _peer] = pair(&[V4], &[V4], true, "");
    let set = |value: &str| {
        node.netns.run(|| Sysctls::default().set("ipv4/tcp_available_congestion_control", value)).unwrap()
    };
    assert!(!set(&node.sh("cat /proc/sys/net/ipv4/tcp_available_congestion_control")).unwrap());
    assert!(set("none").unwrap_err().to_string().contains("tcp_available_congestion_control to none"));
}
