//! Each kind of address, from each kind of client, and the source that the backend sees.

use std::io::Read;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

use crate::support::*;

#[test]
fn svc_1_12_27_a_cluster_ip_spreads_evenly_and_keeps_only_pods_sources() {
    in_labs(
        &[pod("web-a", 0), pod("web-b", 1), pod("web-c", 1), pod("client", 0), service("web", "")],
        |lab| {
            let (client, node, outside) = (lab.pod("client"), lab.node(0), lab.outside());
            for (family, protocol) in WAYS {
                let (to, masqueraded) = (cluster_ip(lab, "web", family), gateway(lab, 0, family));
                let shares = spread(&client, protocol, to, 300);
                // Six standard deviations either way.
                let even = shares.len() == 3 && shares.values().all(|share| (51..150).contains(share));
                assert!(even, "{to}/{protocol}: {shares:?}");

                sh(&outside, &format!("ip route replace {} via {}", to.ip(), node.address(family)));
                for (from, seen) in
                    [(&client, client.address(family)), (&node, masqueraded), (&outside, masqueraded)]
                {
                    for _ in 0..12 {
                        let answer = talk(from, protocol, to);
                        assert_eq!((answer.client.ip(), answer.port), (seen, 8080), "{from:?}: {answer}");
                    }
                }
            }
        },
    );
}

#[test]
fn svc_10_14_16_17_outward_addresses_masquerade_every_client_on_the_fast_path() {
    in_labs(&[pod("web", 0), pod("client", 1), balancer("web", EXTERNAL_IPS)], |lab| {
        let outside = lab.outside();
        // The backend is on node-0, so node-1 sends its clients through the tunnel. Only a kernel
        // with this flag lets the fast path send the answers on.
        let sends_on =
            sh(&outside, "grep -ac BPF_F_ADJ_ROOM_DECAP_L4_UDP /sys/kernel/btf/vmlinux || :") != "0\n";
        for entry in [0, 1] {
            route_through(&outside, &lab.node(entry));
            for (family, protocol) in WAYS {
                let (port, masqueraded) = (node_port(lab, entry, "web", family), gateway(lab, entry, family));
                for to in [port, balancer_ip(family), external_ip(family)] {
                    let before = carried(lab, entry);
                    assert_eq!(talk(&outside, protocol, to).client.ip(), masqueraded, "{to}/{protocol}");
                    let after = carried(lab, entry);
                    let inwards = [after.to_pod - before.to_pod, after.to_tunnel - before.to_tunnel][entry];
                    assert_eq!(
                        [inwards > 0, after.to_outside > before.to_outside],
                        [is_fast(lab), is_fast(lab) && (entry == 0 || sends_on)],
                        "{to}/{protocol} at {entry}: {before:?}, {after:?}"
                    );
                    assert_eq!(talk(&lab.node(entry), protocol, to).client.ip(), masqueraded);
                }
                assert_eq!(talk(&lab.pod("client"), protocol, port).client.ip(), masqueraded);
            }
        }
        for (family, protocol) in WAYS {
            for to in [balancer_ip(family), external_ip(family)] {
                assert_eq!(talk(&lab.pod("client"), protocol, to).client.ip(), gateway(lab, 1, family));
            }
        }
    });
}

#[test]
fn svc_18_source_ranges_guard_only_the_balancer_address() {
    let admitting =
        |ranges: &str| balancer("web", &format!("{EXTERNAL_IPS}, loadBalancerSourceRanges: [{ranges}]"));
    let only_outside = admitting("' 192.168.77.1/32 ', 'fd00:77::1/128'");
    in_labs(&[pod("web", 1), pod("client", 0), only_outside], |lab| {
        let (stranger, client, node) = (lab.add_host("stranger").unwrap(), lab.pod("client"), lab.node(0));
        route_through(&lab.outside(), &node);
        route_through(&stranger, &node);
        assert_dropped(&[(&stranger, &balancer_ip), (&client, &balancer_ip), (&node, &balancer_ip)]);
        for (family, protocol) in WAYS {
            talk(&lab.outside(), protocol, balancer_ip(family));
            talk(&stranger, protocol, external_ip(family));
            talk(&stranger, protocol, node_port(lab, 0, "web", family));
            talk(&client, protocol, cluster_ip(lab, "web", family));
        }

        lab.apply(&admitting("192.168.77.0/24, 'fd00:77::/64'")).unwrap();
        for (family, protocol) in WAYS {
            talk(&stranger, protocol, balancer_ip(family));
            talk(&node, protocol, balancer_ip(family));
        }
        assert_dropped(&[(&client, &balancer_ip)]);
    });
}

#[test]
fn f14_svc_13_a_pod_reaches_itself_and_its_neighbour_keeps_its_source() {
    in_labs(&[pod("web", 0), pod("client", 0), balancer("web", "")], |lab| {
        let (web, client) = (lab.pod("web"), lab.pod("client"));
        for policy in ["Cluster", "Local"] {
            lab.apply(&balancer("web", &format!("externalTrafficPolicy: {policy}"))).unwrap();
            for (family, protocol) in WAYS {
                let inner = cluster_ip(lab, "web", family);
                for to in [inner, node_port(lab, 0, "web", family), balancer_ip(family)] {
                    assert_eq!(talk(&web, protocol, to).client.ip(), gateway(lab, 0, family));
                    assert_eq!(talk(&client, protocol, to).pod, "web");
                }
                assert_eq!(talk(&client, protocol, inner).client.ip(), client.address(family));
            }
        }
    });
}

#[test]
fn a_backend_in_the_hosts_network_is_reached_from_everywhere() {
    let web = with(pod("web", 0), "spec", "hostNetwork: true");
    in_labs(&[web, pod("near", 0), pod("far", 1), service("web", "type: NodePort")], |lab| {
        for (family, protocol) in WAYS {
            let inner = cluster_ip(lab, "web", family);
            let ports = [0, 1].map(|node| node_port(lab, node, "web", family));
            for client in [lab.pod("near"), lab.pod("far"), lab.node(0), lab.node(1)] {
                for to in [inner, ports[0], ports[1]] {
                    assert_eq!(talk(&client, protocol, to).port, 8080);
                }
            }
            let seen = |client: Host, to| talk(&client, protocol, to).client.ip();
            assert_eq!(seen(lab.pod("near"), inner), lab.pod("near").address(family));
            assert_eq!(seen(lab.pod("far"), inner), lab.node(1).address(family));
            assert_eq!(seen(lab.outside(), ports[0]), lab.outside().address(family));
            assert_eq!(seen(lab.outside(), ports[1]), lab.node(1).address(family));
        }
    });
}

/// Raw sockets, so that the test needs no SCTP stack in the kernel.
#[test]
fn svc_1_an_sctp_association_is_translated() {
    let signalling = "---\n{kind: Service, metadata: {name: signalling}, spec: {selector: {app: web}, type: NodePort, \
        ipFamilyPolicy: PreferDualStack, ports: [{port: 80, targetPort: 3868, protocol: SCTP}]}}\n";
    in_labs(&[pod("web", 1), pod("client", 0), service("web", ""), signalling.into()], |lab| {
        for family in Family::BOTH {
            let inner = cluster_ip(lab, "signalling", family);
            let open = |host: &Host| {
                host.run(|| Socket::new(Domain::for_address(inner), Type::RAW, Some(132.into()))).unwrap()
            };
            let backend = open(&lab.pod("web"));
            backend.set_read_timeout(Some(PATIENCE)).unwrap();
            for (from, to) in
                [(lab.pod("client"), inner), (lab.outside(), node_port(lab, 0, "signalling", family))]
            {
                let init = sctp_init(to.port());
                open(&from).send_to(&init, &SocketAddr::new(to.ip(), 0).into()).unwrap();
                // A kernel with SCTP sockets answers it, and then aborts what the answer starts.
                let port = loop {
                    let mut packet = [0; 128];
                    let length = (&backend).read(&mut packet).unwrap();
                    if packet[..length].ends_with(&init[12..]) {
                        break [2, 3].map(|at| packet[length - init.len() + at]);
                    }
                };
                assert_eq!(u16::from_be_bytes(port), 3868);
            }
            talk(&lab.pod("client"), Tcp, cluster_ip(lab, "web", family));
        }
    });
}

fn sctp_init(port: u16) -> Vec<u8> {
    let chunk = [1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1];
    let mut packet = [&5000_u16.to_be_bytes()[..], &port.to_be_bytes(), &[0; 8], &chunk].concat();
    let crc32c = !packet.iter().fold(!0_u32, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), |crc, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1)))
    });
    packet[8..12].copy_from_slice(&crc32c.to_le_bytes());
    packet
}
