//! What the chart's `services` and `conntrack` values change.

use std::io::ErrorKind;
use std::net::SocketAddr;

use podwire_model::settings::{NodePortAddresses, Settings};

use crate::support::*;

const LOCALHOST: [u8; 4] = [127, 0, 0, 1];

fn with_settings(change: impl Fn(&mut Settings), web: String, test: impl Fn(&Lab)) {
    let manifests = [pod("web", 1), pod("client", 0), web].concat();
    let build = |mut settings| {
        change(&mut settings);
        lab().settings(settings).manifests(&manifests)
    };
    fast_and_slow(build, test);
}

#[test]
fn svc_14_node_ports_answer_on_the_chosen_addresses() {
    with_settings(
        |_| {},
        balancer("web", "externalTrafficPolicy: Local"),
        |lab| {
            let (node, outside) = (lab.node(1), lab.outside());
            unration_icmp(&node);
            sh(
                &node,
                "ip address add 192.168.77.200/24 dev eth0; ip address add fd00:77::200/64 dev eth0 nodad preferred_lft 0",
            );
            let (port, health_port) = (lab.node_port("web", 80), lab.health_check_port("web").unwrap());
            let second =
                |family| if family == V4 { "192.168.77.200" } else { "fd00:77::200" }.parse().unwrap();
            let expect = |on_primary: bool, on_second: bool| {
                for (family, protocol) in WAYS {
                    for (address, served) in [(node.address(family), on_primary), (second(family), on_second)]
                    {
                        match served {
                            true => assert_eq!(talk(&outside, protocol, (address, port).into()).pod, "web"),
                            false => assert_refused(&outside, protocol, (address, port).into()),
                        }
                        assert_eq!(get(&outside, (address, health_port), "/").is_some(), served, "{address}");
                    }
                }
                assert_refused(&node, Tcp, (LOCALHOST, port).into());
            };
            expect(true, true);
            for (chosen, on_primary) in
                [(&["primary"][..], true), (&["192.168.77.128/25", "fd00:77::200/120"], false)]
            {
                let chosen = chosen.iter().map(|&text| NodePortAddresses::try_from(text.to_owned()).unwrap());
                lab.rewrite_settings(|settings| settings.services.node_port_addresses = chosen.collect())
                    .unwrap();
                restart_agent(lab, 1);
                expect(on_primary, !on_primary);
            }
        },
    );
}

#[test]
fn svc_15_localhost_node_ports_open_nothing_else_on_localhost() {
    with_settings(
        |settings| settings.services.localhost_node_ports = true,
        service("web", "type: NodePort"),
        |lab| {
            let to = SocketAddr::from((LOCALHOST, lab.node_port("web", 80)));
            for protocol in TRANSPORTS {
                for node in lab.nodes() {
                    assert_eq!(talk(&node, protocol, to).pod, "web");
                }
                talk(&lab.pod("client"), protocol, cluster_ip(lab, "web", V4));
            }

            // CVE-2020-8558: a neighbour routes 127.0.0.1 to the node, where the metrics listen.
            let (node, neighbour) = (lab.node(0), lab.add_host("neighbour").unwrap());
            let reroute = "ip address flush dev lo; echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet; \
            ip route add 127.0.0.1 via";
            sh(&neighbour, &format!("{reroute} {}", node.address(V4)));
            assert_eq!(failure(&neighbour, Tcp, (LOCALHOST, 10249)), Some(ErrorKind::TimedOut));
            assert!(!sh(&node, "nft list chain ip podwire drop/to-loopback").contains("counter packets 0 "));
        },
    );
}

#[test]
fn svc_12_16_31_masquerade_all_the_external_ip_switch_and_conntrack_timeouts() {
    let change = |settings: &mut Settings| {
        settings.services.masquerade_all = true;
        settings.services.external_ips = false;
        settings.conntrack.tcp_established_seconds = 0;
        settings.conntrack.tcp_close_wait_seconds = 77;
    };
    with_settings(change, balancer("web", EXTERNAL_IPS), |lab| {
        let (client, owner) = (lab.pod("client"), lab.outside());
        sh(&owner, "ip address add 203.0.113.2 dev lo; ip address add 2001:db8::2 dev lo");
        for (family, protocol) in WAYS {
            owner.respond(protocol, 80).unwrap();
            assert_eq!(talk(&client, protocol, external_ip(family)).pod, "outside");
            let answer = talk(&client, protocol, cluster_ip(lab, "web", family));
            assert_eq!(answer.client.ip(), gateway(lab, 0, family));
            talk(&client, protocol, balancer_ip(family));
        }
        assert_eq!(reasons(lab, "web"), ["AddressRefused"; 2]);
        let timeouts = "cd /proc/sys/net/netfilter; cat *tcp_timeout_established *tcp_timeout_close_wait";
        assert_eq!(sh(&lab.node(0), timeouts), "432000\n77\n", "zero leaves the kernel's five days");
    });
}
