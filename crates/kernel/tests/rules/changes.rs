//! Random changes to a cluster that is small enough for its objects to collide often.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::cluster::*;
use podwire_model::{Name, ObjectName, Protocol};
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::list;

pub fn change() -> impl Strategy<Value = Change> {
    let cidr = some::<IpNet>("10.96.0.0/12 fd00:10:96::/112 10.244.2.0/23 203.0.113.0/31")
        .prop_map(|ranges| Object::ServiceCidr(ServiceCidr { name: "kubernetes".into(), ranges }));
    let any =
        prop_oneof![2 => node(), 5 => service(), 6 => slice(), 1 => cidr, 14 => crate::policies::object()];
    (any, weighted(0.15)).prop_map(|(object, remove)| {
        if remove { Change::Remove(object.reference()) } else { Change::Put(object) }
    })
}

/// A `Put` for each object that is left.
pub fn final_state(changes: &[Change]) -> Vec<Change> {
    let mut objects = BTreeMap::new();
    for change in changes {
        match change {
            Change::Put(object) => objects.insert(object.reference(), change.clone()),
            Change::Remove(object) | Change::Problems(object, _) => objects.remove(object),
        };
    }
    objects.into_values().collect()
}

fn some<T: std::str::FromStr<Err: std::fmt::Debug> + Clone + std::fmt::Debug + 'static>(
    of: &str,
) -> impl Strategy<Value = Vec<T>> + use<T> {
    subsequence(list::<T>(of), 0..=2)
}

pub fn name(of: &str) -> impl Strategy<Value = Name> + use<> {
    select(list::<Name>(of))
}

fn policy() -> impl Strategy<Value = TrafficPolicy> {
    select(&[TrafficPolicy::Cluster, TrafficPolicy::Local][..])
}

fn node() -> impl Strategy<Value = Object> {
    (0..3u8, 0..4u8, select(&[23, 24, 24, 24][..]), option::of(name("east west")), any::<bool>()).prop_map(
        |(i, range, length, zone, ready)| {
            let ranges: Vec<IpNet> = list(&format!("10.244.{range}.0/{length} fd00:10:244:{range}::/64"));
            Object::Node(Node {
                name: format!("node-{i}").into(),
                addresses: list(&format!("192.168.77.1{i}")),
                pod_ranges: ranges.iter().map(IpNet::trunc).collect(),
                zone,
                ready,
                mtu: Some(1500),
                ..Node::default()
            })
        },
    )
}

fn ports() -> impl Strategy<Value = Vec<(Name, Protocol, u16)>> {
    subsequence(
        vec![
            ("a".into(), Protocol::Tcp, 80),
            ("b".into(), Protocol::Udp, 53),
            ("c".into(), Protocol::Sctp, 80),
        ],
        1..=3,
    )
}

fn service() -> impl Strategy<Value = Object> {
    let addresses = (
        select(list::<IpAddr>("10.96.0.1 10.96.0.2 10.96.0.3 10.96.0.10 10.244.1.9")),
        option::of(select(list::<IpAddr>("fd00:10:96::1 fd00:10:96::2"))),
        some("203.0.113.1 203.0.113.2 2001:db8::1 10.244.0.2"),
        some("203.0.113.1 203.0.113.3 2001:db8::1"),
        some("192.168.77.0/24 192.168.0.0/16 198.51.100.7/32 0.0.0.0/0 2001:db8:1::/48"),
    );
    let behaviour =
        (policy(), policy(), option::weighted(0.3, 1..3u32), weighted(0.1), option::of(30000..30002u16));
    (name("kubernetes one two three"), 0..2i64, addresses, ports(), behaviour).prop_map(
        |(name, created, addresses, ports, behaviour)| {
            let (ipv4, ipv6, external_ips, balancer_ips, source_ranges) = addresses;
            let (internal_policy, external_policy, affinity, other_proxy, node_port) = behaviour;
            Object::Service(Box::new(Service {
                name: ObjectName::new("default", name),
                created,
                cluster_ips: [ipv4].into_iter().chain(ipv6).collect(),
                ports: ports
                    .into_iter()
                    .map(|(name, protocol, port)| ServicePort { name, protocol, port, node_port })
                    .collect(),
                health_check_port: node_port.map(|port| port + 1000),
                external_name: None,
                external_ips,
                balancer_ips,
                source_ranges,
                internal_policy,
                external_policy,
                affinity,
                other_proxy,
                balancer: None,
                http: None,
            }))
        },
    )
}

fn slice() -> impl Strategy<Value = Object> {
    let address = select(list::<IpAddr>(
        "10.244.0.2 10.244.0.3 10.244.1.2 203.0.113.1 fd00:10:244::2 fd00:10:244:1::2",
    ));
    let endpoint = (
        address,
        weighted(0.7),
        weighted(0.7),
        any::<bool>(),
        name("node-0 node-1"),
        option::weighted(0.7, name("east west")),
    )
        .prop_map(|(address, ready, serving, terminating, node, zone)| {
            let hints = zone.map(|zone| Box::new(Hints { nodes: Vec::new(), zones: vec![zone] }));
            Endpoint { address, ready, serving, terminating, node: Some(node), hostname: None, hints }
        });
    (name("s0 s1 s2 s3 s4"), name("kubernetes one two three"), ports(), vec(endpoint, 0..5)).prop_map(
        |(name, service, ports, endpoints)| {
            let ports = ports
                .into_iter()
                .map(|(name, protocol, port)| EndpointPort { name, protocol, port })
                .collect();
            Object::EndpointSlice(EndpointSlice {
                name: ObjectName::new("default", name),
                service,
                ports,
                endpoints,
                triggered: None,
            })
        },
    )
}
