//! A packet must come from where its source address lives, also within an established connection.

use std::net::{IpAddr, SocketAddr, SocketAddrV4, UdpSocket};

use nix::sys::signal::Signal;
use podwire_lab::{Host, Lab};
use podwire_model::host::{TUNNEL_PORT, TUNNEL_VNI};
use podwire_model::{Family, Mac};

use crate::three_pods;
use crate::traffic::*;

/// An answered UDP flow from `client` to a port of its own on `server`.
struct Flow {
    near: UdpSocket,
    far: UdpSocket,
}

impl Flow {
    fn open(lab: &Lab, server: &str, family: Family) -> Flow {
        let [near, far] =
            [lab.pod("client"), lab.pod(server)].map(|pod| bind(&pod, (pod.address(family), 0).into()));
        near.connect(far.local_addr().unwrap()).unwrap();
        far.connect(near.local_addr().unwrap()).unwrap();
        for (from, to) in [(&near, &far), (&far, &near), (&near, &far)] {
            to.set_read_timeout(Some(PATIENCE)).unwrap();
            from.send(b"hello").unwrap();
            to.recv(&mut [0; 16]).unwrap();
        }
        Flow { near, far }
    }

    fn ends(&self) -> (SocketAddr, SocketAddr) {
        (self.near.local_addr().unwrap(), self.far.local_addr().unwrap())
    }

    fn arrives(&self) -> bool {
        self.far.set_read_timeout(Some(SILENCE)).unwrap();
        self.far.recv(&mut [0; 16]).is_ok()
    }
}

fn bind(host: &Host, address: SocketAddr) -> UdpSocket {
    host.run(|| UdpSocket::bind(address)).unwrap()
}

/// A socket on `host` with an address that is not its own.
fn impersonate(host: &Host, address: SocketAddr) -> UdpSocket {
    let nodad = if address.is_ipv6() { "nodad" } else { "" };
    sh(host, &format!("ip address replace {} dev lo {nodad}", address.ip()));
    bind(host, address)
}

#[test]
fn a_pod_cannot_send_from_its_neighbours_address() {
    fast_and_slow(three_pods, |lab| {
        for family in Family::BOTH {
            let flow = Flow::open(lab, "far", family);
            let (client, server) = flow.ends();
            impersonate(&lab.pod("near"), client).send_to(b"forged", server).unwrap();
            assert!(!flow.arrives(), "{family}");
        }
    });
}

#[test]
fn a_host_on_the_wire_cannot_send_from_a_local_pods_address() {
    fast_and_slow(three_pods, |lab| {
        for family in Family::BOTH {
            let forge = |flow: &Flow, node: usize| {
                let (client, server) = flow.ends();
                sh(
                    &lab.outside(),
                    &format!("ip route replace {} via {}", server.ip(), lab.node(node).address(family)),
                );
                impersonate(&lab.outside(), client).send_to(b"forged", server).unwrap();
                flow.arrives()
            };
            assert!(!forge(&Flow::open(lab, "near", family), 0), "{family}");

            // A remote pod's address may come unwrapped while `routing` changes; the host's rp_filter decides.
            let flow = Flow::open(lab, "far", family);
            let before = carried(lab, 1).total();
            forge(&flow, 1);
            assert_eq!(carried(lab, 1).total(), before, "{family}");
        }
    });
}

/// No rules watch that family, and a router advertisement in it would lead the node's own traffic to the pod.
#[test]
fn a_pod_cannot_speak_to_its_node_in_a_family_that_the_cluster_lacks() {
    for (family, own, nodes, switch) in [
        (Family::V4, "2001:db8::2", "2001:db8::1", "ipv6/conf/pw*/disable_ipv6"),
        (Family::V6, "192.0.2.2", "192.0.2.1", "ipv4/conf/*/rp_filter"),
    ] {
        let lab = lab().nodes(1).families(&[family]).manifests(&pod("client", 0)).start().unwrap();
        let (client, node, mac) = (lab.pod("client"), lab.node(0), Mac::POD_GATEWAY);
        // So that the link stays as the plugin left it.
        lab.kill_agent(0, Signal::SIGKILL).unwrap();
        let [near, far] = [(&client, own), (&node, nodes)].map(|(host, address)| {
            sh(host, "echo 0 > /proc/sys/net/ipv4/conf/all/rp_filter");
            impersonate(host, SocketAddr::new(address.parse().unwrap(), 0))
        });
        sh(
            &client,
            &format!("ip route add {nodes} dev eth0; ip neighbour add {nodes} dev eth0 lladdr {mac}"),
        );
        let flow = Flow { near, far };
        let arrives = || flow.near.send_to(b"stray", flow.ends().1).is_ok() && flow.arrives();
        assert!(!arrives(), "{family}");
        sh(&node, &format!("for switch in /proc/sys/net/{switch}; do echo 0 > $switch; done"));
        assert!((0..20).any(|_| arrives()), "{family}: the packet itself is sound");
    }
}

/// A datagram of the flow, inside a VXLAN header for the node at `receiver`.
fn tunnel_packet(flow: &Flow, receiver: IpAddr) -> Vec<u8> {
    let (SocketAddr::V4(from), SocketAddr::V4(to)) = flow.ends() else { panic!("an IPv4 flow is needed") };
    let address = |end: SocketAddrV4| end.ip().octets();
    let mut ip = [&[0x45, 0, 0, 32, 0, 0, 0, 0, 64, 17, 0, 0][..], &address(from), &address(to)].concat();
    let sum: u32 = ip.chunks(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]]))).sum();
    ip[10..12].copy_from_slice(&(!((sum & 0xffff) + (sum >> 16)) as u16).to_be_bytes());
    let udp = [from.port(), to.port(), 12, 0].map(u16::to_be_bytes).concat();
    let ethernet = [&Mac::of_tunnel(receiver).0[..], &[2, 0, 0, 0, 0, 1], &[8, 0]].concat();
    [&[8, 0, 0, 0][..], &(TUNNEL_VNI << 8).to_be_bytes(), &ethernet, &ip, &udp, b"data"].concat()
}

#[test]
fn only_a_node_can_send_a_tunnel_packet() {
    fast_and_slow(three_pods, |lab| {
        let flow = Flow::open(lab, "far", Family::V4);
        let receiver = lab.node(1).addresses[0];
        let packet = tunnel_packet(&flow, receiver);
        let send =
            |host: &Host, to: SocketAddr| bind(host, ([0, 0, 0, 0], 0).into()).send_to(&packet, to).unwrap();
        let tunnel = SocketAddr::new(receiver, TUNNEL_PORT);
        send(&lab.node(0), tunnel);
        assert!(flow.arrives(), "the packet itself is sound");

        // A stranger; a pod, which is masqueraded as its node; and a pod of the receiver itself.
        for sender in [lab.outside(), lab.pod("near"), lab.pod("far")] {
            send(&sender, tunnel);
            assert!(!flow.arrives(), "from {}", sender.name);
        }
        lab.apply(&format!(
            "{{kind: Service, metadata: {{name: relay}}, spec: {{type: NodePort, ports: [{{port: 9, protocol: UDP}}]}}}}\n---
{{kind: Endpoints, metadata: {{name: relay}}, subsets: [{{addresses: [{{ip: {receiver}}}], ports: [{{port: {TUNNEL_PORT}, protocol: UDP}}]}}]}}"
        ))
        .unwrap();
        send(&lab.pod("near"), (lab.cluster_ips("relay")[0], 9).into());
        for node in lab.nodes() {
            send(&lab.outside(), (node.addresses[0], lab.node_port("relay", 9)).into());
        }
        assert!(!flow.arrives(), "through a Service");
    });
}
