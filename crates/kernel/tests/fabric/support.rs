//! Two nodes on one wire, with pods wired as the plugin would.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use podwire_kernel::netns::Netns;
use podwire_kernel::route::{LinkSpec, Neighbour, Route, Rtnl};
use podwire_kernel::sysctl::Sysctls;
use podwire_kernel::{Outcome, fabric};
use podwire_model::host::{Attachment, Fabric, POD_LINK_GROUP, PeerRoute, tunnel_overhead};
use podwire_model::{Family, Mac, addr};

pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: impl AsRef<str>) -> T {
    text.as_ref().parse().unwrap()
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Runs a shell script inside, and returns its output.
pub fn sh(netns: &Netns, script: &str) -> String {
    let output = netns.run(|| Command::new("sh").args(["-ec", script]).output()).unwrap().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Sends more than fits a packet, and returns the source address that the server saw.
pub fn transfer(client: &Netns, server: &Netns, address: IpAddr) -> IpAddr {
    const BYTES: usize = 200_000;
    let listener = server.run(|| TcpListener::bind((Family::of(address).unspecified(), 0))).unwrap().unwrap();
    let target = (address, listener.local_addr().unwrap().port()).into();
    let connected = client.run(|| TcpStream::connect_timeout(&target, PATIENCE)).unwrap();
    let mut sender = connected.unwrap_or_else(|error| panic!("cannot connect to {target}: {error}"));
    let (mut receiver, source) = listener.accept().unwrap();
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    thread::spawn(move || sender.write_all(&vec![7; BYTES]));
    receiver.read_exact(&mut vec![0; BYTES]).unwrap();
    source.ip()
}

pub struct Node {
    pub netns: Netns,
    pub rtnl: Rtnl,
    pub fabric: Fabric,
    pub pods: Vec<Attachment>,
    addresses: Vec<IpAddr>,
}

pub struct Pod {
    pub netns: Netns,
    pub addresses: Vec<IpAddr>,
}

/// Two nodes that know each other, not yet applied. `prepare` is a script that each runs first.
pub fn pair(underlay: &[Family], pods: &[Family], tunnel: bool, prepare: &str) -> [Node; 2] {
    let namespaces = [(); 2].map(|()| Netns::create().unwrap());
    namespaces.iter().for_each(|netns| _ = sh(netns, prepare));
    let eth0 = LinkSpec::named("eth0");
    Rtnl::open_in(&namespaces[0]).unwrap().add_veth(eth0, eth0.inside(&namespaces[1])).unwrap();
    let mut number = 0;
    let [mut a, mut b] = namespaces.map(|netns| {
        number += 1;
        Node::new(netns, number, underlay, pods)
    });
    a.learn(&b, tunnel);
    b.learn(&a, tunnel);
    [a, b]
}

impl Node {
    fn new(netns: Netns, number: u8, underlay: &[Family], pods: &[Family]) -> Node {
        let pick = |families: &[Family], v4: String, v6: String| -> Vec<IpNet> {
            families.iter().map(|family| parse(if *family == Family::V4 { &v4 } else { &v6 })).collect()
        };
        let own = pick(underlay, format!("192.168.77.{number}/24"), format!("fd00:77::{number}/64"));
        let pod_ranges = pick(pods, format!("10.244.{number}.0/24"), format!("fd00:244:{number}::/64"));
        let mut rtnl = Rtnl::open_in(&netns).unwrap();
        let eth0 = rtnl.link("eth0").unwrap().index;
        rtnl.set_up(eth0).unwrap();
        own.iter().for_each(|&address| rtnl.add_address(eth0, address).unwrap());
        let addresses: Vec<_> = own.iter().map(IpNet::addr).collect();
        let uplink = fabric::find_uplink(&mut rtnl, &addresses).unwrap();
        let mtu = uplink.mtu - tunnel_overhead(Family::of(uplink.address));
        let fabric = Fabric {
            uplink,
            tunnel_mtu: mtu,
            pod_mtu: mtu,
            pod_ranges,
            routes: vec![],
            dns_addresses: vec![],
            adopted: Default::default(),
        };
        Node { netns, rtnl, fabric, pods: vec![], addresses }
    }

    pub fn learn(&mut self, peer: &Node, tunnel: bool) {
        let route = |&range| {
            let same_family = Family::of_range(range).first(&peer.addresses).filter(|_| !tunnel);
            let via = same_family.unwrap_or(peer.fabric.uplink.address);
            PeerRoute {
                node: "peer".into(),
                range,
                via,
                tunnel,
                mtu: self.fabric.pod_mtu,
                mac: None,
                link: None,
            }
        };
        self.fabric.routes = peer.fabric.pod_ranges.iter().map(route).collect();
    }

    pub fn try_apply(&mut self) -> Outcome {
        self.netns
            .run(|| fabric::apply(&mut self.rtnl, &Sysctls::default(), &self.fabric, &self.pods))
            .unwrap()
    }

    /// Also holds that one pass is enough: a second writes nothing.
    pub fn apply(&mut self) -> Vec<String> {
        let (first, second) = (self.try_apply(), self.try_apply());
        assert!(
            first.errors.is_empty() && second.errors.is_empty(),
            "{:?} {:?}",
            first.errors,
            second.errors
        );
        assert_eq!(second.changes, [""; 0]);
        first.changes
    }

    pub fn sh(&self, script: &str) -> String {
        sh(&self.netns, script)
    }

    pub fn gateways(&self) -> Vec<IpAddr> {
        self.fabric.pod_ranges.iter().map(|&range| addr::gateway(range)).collect()
    }

    /// The links are named `pod2`, `pod3` and so on, after the addresses.
    pub fn add_pod(&mut self) -> Pod {
        let number = self.pods.len() as u32 + 2;
        let addresses: Vec<_> =
            self.fabric.pod_ranges.iter().map(|range| addr::offset(range.network(), number)).collect();
        let (netns, link, mtu) = (Netns::create().unwrap(), format!("pod{number}"), self.fabric.pod_mtu);
        let spec = |name, mac| LinkSpec { mac: Some(mac), mtu: Some(mtu), ..LinkSpec::named(name) };
        let near = LinkSpec { group: Some(POD_LINK_GROUP), ..spec(&link, Mac::POD_GATEWAY) };
        self.rtnl.add_veth(near, spec("eth0", Mac::of_pod(addresses[0])).inside(&netns)).unwrap();
        let mut inside = Rtnl::open_in(&netns).unwrap();
        let (outer, inner) = (self.rtnl.link(&link).unwrap().index, inside.link("eth0").unwrap().index);
        self.rtnl.set_up(outer).unwrap();
        inside.set_up(inner).unwrap();
        for (&address, gateway) in addresses.iter().zip(self.gateways()) {
            inside.add_address(inner, address.into()).unwrap();
            inside.set_neighbour(Neighbour { link: inner, address: gateway, mac: Mac::POD_GATEWAY }).unwrap();
            inside.add_route(&Route { onlink: true, ..Route::default_via(gateway, inner) }).unwrap();
            self.rtnl.add_route(&fabric::pod_route(address, outer, Some(gateway))).unwrap();
        }
        let attachment = Attachment {
            container_id: link.clone(),
            interface: "eth0".into(),
            pod: None,
            pod_uid: None,
            link,
            link_index: outer,
            mtu,
            addresses: addresses.clone(),
            ..Attachment::default()
        };
        fabric::pod_neighbours(&attachment).for_each(|entry| self.rtnl.set_neighbour(entry).unwrap());
        self.pods.push(attachment);
        Pod { netns, addresses }
    }
}

/// Applies both nodes and gives each a pod.
pub fn start(nodes: &mut [Node; 2]) -> [Pod; 2] {
    nodes.each_mut().map(|node| {
        node.apply();
        node.add_pod()
    })
}

/// In every family, pods see each other's own addresses, and a node as its gateway.
pub fn assert_joined(nodes: &[Node; 2], pods: &[Pod; 2]) {
    for (from, to) in [(0, 1), (1, 0)] {
        for (family, &address) in pods[to].addresses.iter().enumerate() {
            assert_eq!(transfer(&pods[from].netns, &pods[to].netns, address), pods[from].addresses[family]);
            for node in nodes {
                assert_eq!(transfer(&node.netns, &pods[to].netns, address), node.gateways()[family]);
            }
        }
    }
}
