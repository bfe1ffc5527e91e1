//! Which nodes are routed and how, and who stands in for DNS.

use podwire_compile::fabric;
use podwire_model::ObjectName;
use podwire_model::host::Uplink;
use podwire_model::settings::Routing;

use crate::support::*;

fn plain(index: u8) -> Object {
    node(index, |_| {})
}

fn with_pods(index: u8, ranges: &str) -> Object {
    node(index, |node| node.pod_ranges = list(ranges))
}

fn peers(tables: &Tables) -> String {
    words(tables.network.peers.iter().map(|peer| &peer.name))
}

#[test]
fn two_nodes_whose_pod_ranges_overlap_are_both_named_and_neither_is_routed() {
    let tables = compile(&[plain(0), plain(1), with_pods(2, "10.244.1.128/25"), plain(3)]);
    assert_eq!(peers(&tables), "node-3");
    assert_eq!(
        problems(&tables),
        [
            "node-1 PodRangeOverlap: podCIDR 10.244.1.0/24 overlaps podCIDR 10.244.1.128/25 of Node node-2, so it is not routed",
            "node-2 PodRangeOverlap: podCIDR 10.244.1.128/25 overlaps podCIDR 10.244.1.0/24 of Node node-1, so it is not routed",
        ]
    );
}

#[test]
fn a_contested_node_keeps_its_range_for_the_pods_that_run() {
    let tables = compile(&[plain(0), with_pods(1, "10.244.0.0/24")]);
    assert_eq!(peers(&tables), "");
    let local = tables.network.local.unwrap();
    assert_eq!((words(local.pod_ranges).as_str(), local.contested), ("10.244.0.0/24", true));
}

#[test]
fn a_pod_range_over_a_node_or_a_service_is_refused_and_harms_no_other_node() {
    for (range, what) in [
        ("192.168.0.8/29", "the address 192.168.0.10 of Node node-0"),
        ("0.0.0.0/0", "the address 192.168.0.10 of Node node-0"),
        ("10.96.5.0/24", "the Service range 10.96.0.0/12"),
        ("10.0.0.0/8", "the Service range 10.96.0.0/12"),
        ("172.20.0.0/24", "the ClusterIP 172.20.0.1"),
    ] {
        let stray = service("stray", "172.20.0.1", |_| {});
        let tables = compile(&[plain(0), plain(1), with_pods(2, range), service_cidr("10.96.0.0/12"), stray]);
        assert_eq!(peers(&tables), "node-1");
        assert_eq!(
            problems(&tables),
            [format!("node-2 PodRangeOverlap: podCIDR {range} overlaps {what}, so it is not routed")]
        );
    }
}

#[test]
fn a_node_may_list_its_gateway_among_its_addresses() {
    let listing = node(1, |node| node.addresses.push(podwire_model::addr::gateway(node.pod_ranges[0])));
    let tables = compile(&[plain(0), listing]);
    assert_eq!((peers(&tables).as_str(), problems(&tables).len()), ("node-1", 0));
}

#[test]
fn f09_two_nodes_with_one_address_are_reported_and_this_node_never_routes_to_itself() {
    let at = |index, address| node(index, |node| node.addresses = list(address));
    let tables = compile(&[plain(0), plain(1), at(2, "192.168.0.11"), at(3, "192.168.0.10")]);
    assert_eq!(peers(&tables), "node-1 node-2");
    assert_eq!(
        problems(&tables),
        [
            "node-2 NodeAddressShared: its address 192.168.0.11 is also the address of Node node-1",
            "node-3 NodeAddressShared: its address 192.168.0.10 is also the address of Node node-0",
        ]
    );
}

/// The pods' MTU, then a line for each route and for each fault.
fn planned(settings: &Settings, address: &str, nodes: &[Object]) -> (u32, Vec<String>) {
    let (address, on_link) = (address.parse().unwrap(), list("192.168.0.0/24 fd00::/64"));
    let uplink = Uplink { name: "eth0".into(), index: 2, mtu: 9000, ethernet: true, address, on_link };
    let (fabric, faults) = fabric(&compile(nodes).network, uplink, settings);
    let routes = fabric.routes.iter().map(|route| {
        format!(
            "{} {} {} mtu {}",
            route.range,
            if route.tunnel { "tunnel" } else { "via" },
            route.via,
            route.mtu
        )
    });
    (fabric.pod_mtu, routes.chain(faults).collect())
}

#[test]
fn f08_a_route_has_the_smaller_mtu_of_its_ends_less_the_tunnels_header() {
    let nodes = [
        plain(0),
        plain(1),
        node(2, |node| (node.addresses, node.mtu) = (list("192.168.5.1"), None)),
        node(3, |node| node.mtu = Some(68)),
    ];
    let (pod_mtu, routes) = planned(&Settings::default(), "192.168.0.10", &nodes);
    assert_eq!(pod_mtu, 8950);
    assert_eq!(
        routes,
        [
            "10.244.1.0/24 tunnel 192.168.0.11 mtu 1450",
            "10.244.2.0/24 tunnel 192.168.5.1 mtu 8950",
            "10.244.3.0/24 tunnel 192.168.0.13 mtu 1300",
        ]
    );
    let direct = Settings { routing: Routing::Direct, mtu: Some(4000), ..Settings::default() };
    let (pod_mtu, routes) = planned(&direct, "192.168.0.10", &nodes[..3]);
    assert_eq!(pod_mtu, 4000);
    assert_eq!(
        routes,
        ["10.244.1.0/24 via 192.168.0.11 mtu 1500", "10.244.2.0/24 tunnel 192.168.5.1 mtu 3950"]
    );
}

#[test]
fn both_families_share_one_tunnel_which_a_peer_needs_an_address_for() {
    let dual = |index: u8, addresses| {
        let ranges = list(&format!("10.244.{index}.0/24 fd01:{index}::/64"));
        node(index, |node| (node.addresses, node.pod_ranges) = (list(addresses), ranges))
    };
    let nodes = [dual(0, "fd00::10"), dual(1, "192.168.0.11 fd00::11"), plain(2)];
    assert_eq!(
        planned(&Settings::default(), "fd00::10", &nodes).1,
        [
            "10.244.1.0/24 tunnel fd00::11 mtu 1430",
            "fd01:1::/64 tunnel fd00::11 mtu 1430",
            "10.244.2.0/24 is not routed: Node node-2 has no IPv6 address to tunnel to; give its kubelet one with --node-ip",
        ]
    );
    let without_ipv6_pods = planned(&Settings::default(), "192.168.0.10", &[plain(0), nodes[1].clone()]);
    assert_eq!(without_ipv6_pods.1, ["10.244.1.0/24 tunnel 192.168.0.11 mtu 1450"]);
}

/// The frontends, where the Service of cluster DNS still has an endpoint of another server.
fn dns_frontends(settings: Settings, nodes: impl IntoIterator<Item = Object>) -> Vec<String> {
    let name = ObjectName::new("kube-system", "kube-dns");
    let objects = [
        service("", "10.96.0.10", |it| (it.name, it.ports[0].port) = (name.clone(), 53)),
        slice_with("", &["10.0.0.1"], |it| (it.name, it.service) = (name.clone(), name.name.clone())),
    ];
    let tables = compile_with(settings, &Vec::from_iter(objects.into_iter().chain(nodes)));
    assert_eq!(problems(&tables), NOTHING);
    frontends(&tables)
}

#[test]
fn f25_dns_falls_back_on_a_few_fit_nodes_or_else_on_this_one() {
    let expect = |nodes: Vec<Object>, stand_ins: &str| {
        let wanted = ["TCP", "UDP"].map(|protocol| format!("10.96.0.10:53/{protocol} -> {stand_ins}"));
        assert_eq!(dns_frontends(Settings::default(), nodes), wanted);
    };
    let unfit = vec![
        plain(0),
        node(1, |node| node.ready = false),
        node(2, |node| node.leaving = true),
        node(3, |node| node.mtu = None),
    ];
    expect(unfit.clone(), "10.244.0.1:53");
    expect([unfit, vec![plain(4)]].concat(), "10.244.4.1:53");
    expect((0..10).map(plain).collect(), &words((1..9).map(|index| format!("10.244.{index}.1:53"))));
}

#[test]
fn the_dns_service_is_an_ordinary_one_when_dns_is_off_or_has_another_address() {
    let ordinary = "10.96.0.10:53/TCP -> 10.0.0.1:8080";
    let mut settings = Settings::default();
    settings.dns.address = "169.254.20.10".parse().ok();
    assert_eq!(
        dns_frontends(settings.clone(), [plain(0), plain(1)]),
        [ordinary, "169.254.20.10:53/TCP -> 10.244.1.1:53", "169.254.20.10:53/UDP -> 10.244.1.1:53"]
    );
    settings.dns.enabled = false;
    assert_eq!(dns_frontends(settings, [plain(0), plain(1)]), [ordinary]);
}
