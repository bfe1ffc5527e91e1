//! Manifests, addresses and questions that these tests share.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

pub use podwire_lab::{Answer, Host, Lab, Signal, eventually};
pub use podwire_model::Family::{self, V4, V6};
pub use podwire_model::Protocol::{self, Tcp, Udp};
use podwire_model::addr;

pub use crate::traffic::*;

pub const WAYS: [(Family, Protocol); 4] = [(V4, Tcp), (V4, Udp), (V6, Tcp), (V6, Udp)];
pub const EXTERNAL_IPS: &str = "externalIPs: [203.0.113.2, '2001:db8::2']";

/// Two nodes with these objects, with the fast path and without.
pub fn in_labs(manifests: &[String], test: impl Fn(&Lab)) {
    fast_and_slow(|settings| lab().settings(settings).manifests(&manifests.concat()), test);
}

/// Adds to the mapping under `key` in a manifest of one line.
pub fn with(manifest: String, key: &str, fields: &str) -> String {
    manifest.replacen(&format!("{key}: {{"), &format!("{key}: {{{fields}, "), 1)
}

pub fn with_status(manifest: String, status: &str) -> String {
    manifest.replacen("{kind:", &format!("{{status: {status}, kind:"), 1)
}

pub fn terminating(pod: String) -> String {
    with(pod, "metadata", "deletionTimestamp: '2030-01-01T00:00:00Z'")
}

pub fn unready(pod: String) -> String {
    with_status(pod, "{conditions: [{type: Ready, status: 'False'}]}")
}

/// A LoadBalancer Service on [`balancer_ip`].
pub fn balancer(name: &str, spec: &str) -> String {
    let status = "{loadBalancer: {ingress: [{ip: 203.0.113.1}, {ip: '2001:db8::1'}]}}";
    with_status(service(name, &format!("type: LoadBalancer, {spec}")), status)
}

fn port_80(family: Family, addresses: [&str; 2]) -> SocketAddr {
    SocketAddr::new(addresses[usize::from(family == V6)].parse().unwrap(), 80)
}

pub fn balancer_ip(family: Family) -> SocketAddr {
    port_80(family, ["203.0.113.1", "2001:db8::1"])
}

pub fn external_ip(family: Family) -> SocketAddr {
    port_80(family, ["203.0.113.2", "2001:db8::2"])
}

pub fn cluster_ip(lab: &Lab, service: &str, family: Family) -> SocketAddr {
    SocketAddr::new(family.first(&lab.cluster_ips(service)).unwrap(), 80)
}

pub fn node_port(lab: &Lab, node: usize, service: &str, family: Family) -> SocketAddr {
    SocketAddr::new(lab.node(node).address(family), lab.node_port(service, 80))
}

/// The source that pods see when this node masquerades.
pub fn gateway(lab: &Lab, node: usize, family: Family) -> IpAddr {
    let gateways: Vec<_> = lab.status(node).unwrap().pod_ranges.into_iter().map(addr::gateway).collect();
    family.first(&gateways).unwrap()
}

/// Plays the network that delivers balancer and external addresses to a node.
pub fn route_through(host: &Host, node: &Host) {
    for (family, range) in [(V4, "203.0.113.0/24"), (V6, "2001:db8::/64")] {
        sh(host, &format!("ip route replace {range} via {}", node.address(family)));
    }
}

/// Asks several times on one connection, which must stay with its backend.
#[track_caller]
pub fn talk(client: &Host, protocol: Protocol, to: SocketAddr) -> Answer {
    let answers = client.connect(protocol, to).and_then(|flow| Ok([flow.ask()?, flow.ask()?, flow.ask()?]));
    match answers {
        Ok([first, second, third]) if first == second && second == third => first,
        other => panic!("{} to {to}/{protocol}: {other:?}", client.name),
    }
}

/// How many of `count` connections each pod got.
#[track_caller]
pub fn spread(client: &Host, protocol: Protocol, to: SocketAddr, count: usize) -> BTreeMap<String, usize> {
    let mut shares = BTreeMap::new();
    for _ in 0..count {
        *shares.entry(talk(client, protocol, to).pod.into()).or_default() += 1;
    }
    shares
}

/// The pods that get connections. One of two is missed once in a billion calls.
#[track_caller]
pub fn reached(client: &Host, protocol: Protocol, to: SocketAddr) -> Vec<String> {
    spread(client, protocol, to, 31).into_keys().collect()
}

#[track_caller]
pub fn assert_refused(client: &Host, protocol: Protocol, to: SocketAddr) {
    let outcome = client.probe(protocol, to, PATIENCE).map_err(|error| error.kind());
    // A datagram that its own host's rules stop already fails in send().
    let stopped = protocol == Udp && outcome == Err(ErrorKind::PermissionDenied);
    let refused = stopped || outcome == Err(ErrorKind::ConnectionRefused);
    assert!(refused, "{} to {to}/{protocol}: {outcome:?}", client.name);
}

/// Each client gets silence from the address in each family and transport. All wait side by side.
pub fn assert_dropped(attempts: &[(&Host, &dyn Fn(Family) -> SocketAddr)]) {
    std::thread::scope(|scope| {
        for &(client, address) in attempts {
            for (to, protocol) in WAYS.map(|(family, protocol)| (address(family), protocol)) {
                scope.spawn(move || {
                    let outcome = failure(client, protocol, to);
                    let silent = matches!(outcome, Some(ErrorKind::TimedOut | ErrorKind::PermissionDenied));
                    assert!(silent, "{} to {to}/{protocol}: {outcome:?}", client.name);
                });
            }
        }
    });
}

pub fn restart_agent(lab: &Lab, node: usize) {
    lab.kill_agent(node, Signal::SIGTERM).unwrap();
    lab.start_agent(node).unwrap();
}

/// The reasons of what node-0 refuses in the Service.
pub fn reasons(lab: &Lab, service: &str) -> Vec<String> {
    let problems = lab.status(0).unwrap().problems.into_iter();
    problems.filter(|problem| problem.object.name.name == service).map(|it| it.reason.into()).collect()
}

pub fn repeated_syns(host: &Host) -> u64 {
    let table = sh(host, "nstat -asz TcpExtTCPSynRetrans");
    table.lines().last().and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap()
}

/// What the rule with this comment has counted.
#[track_caller]
pub fn counted(host: &Host, comment: &str) -> u64 {
    let rules = sh(host, "nft list ruleset");
    let rule = rules.lines().find(|line| line.contains(&format!("comment \"{comment}\""))).unwrap();
    rule.split_once("packets ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok()).unwrap()
}

#[derive(Debug)]
pub struct Page {
    pub code: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Page {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub fn get(client: &Host, to: impl Into<SocketAddr>, path: &str) -> Option<Page> {
    let to = to.into();
    let mut stream = client.run(|| TcpStream::connect_timeout(&to, PATIENCE)).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some(Page { code: head.split(' ').nth(1)?.parse().ok()?, head: head.to_lowercase(), body: body.into() })
}

/// A sample of node-0, by its name and labels.
pub fn metric(lab: &Lab, name: &str) -> Option<f64> {
    let page = get(&lab.node(0), ([127, 0, 0, 1], 10249), "/metrics").unwrap();
    page.body.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

pub const STRAY_ACK: u32 = 0x5eed_5eed;

/// A TCP segment with data and the flag ACK, as from the middle of a connection.
pub fn segment(from: SocketAddr, to: SocketAddr, sequence: u32) -> Vec<u8> {
    let ports = [from.port(), to.port()].map(u16::to_be_bytes).concat();
    let numbers = [sequence, STRAY_ACK].map(u32::to_be_bytes).concat();
    let mut segment = [&ports[..], &numbers, &[0x50, 0x10, 0xff, 0xff, 0, 0, 0, 0], b"late"].concat();
    let summed =
        [addr::octets(from.ip()), addr::octets(to.ip()), vec![0, 6, 0, segment.len() as u8], segment.clone()]
            .concat();
    segment[16..18].copy_from_slice(&checksum(&summed));
    segment
}

/// The Internet checksum of an even number of bytes.
pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
    (!((sum % 0xffff) as u16)).to_be_bytes()
}
