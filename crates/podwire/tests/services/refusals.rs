//! Connections that get no backend, and objects that get no rules.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;

use crate::support::*;

#[test]
fn svc_7_8_no_endpoint_and_no_such_port_are_refused_at_once() {
    in_labs(&[unready(pod("web", 1)), pod("client", 0), balancer("web", EXTERNAL_IPS)], |lab| {
        let (client, node, outside) = (lab.pod("client"), lab.node(0), lab.outside());
        unration_icmp(&node);
        route_through(&outside, &node);
        // Nobody else may answer for a Service that has no endpoints.
        TRANSPORTS.iter().for_each(|&protocol| node.respond(protocol, lab.node_port("web", 80)).unwrap());
        for policy in ["Cluster", "Local"] {
            lab.apply(&balancer("web", &format!("{EXTERNAL_IPS}, externalTrafficPolicy: {policy}"))).unwrap();
            for (family, protocol) in WAYS {
                for to in [node_port(lab, 0, "web", family), balancer_ip(family), external_ip(family)] {
                    [&client, &node, &outside].iter().for_each(|from| assert_refused(from, protocol, to));
                }
                let inner = cluster_ip(lab, "web", family);
                [&client, &node].iter().for_each(|from| assert_refused(from, protocol, inner));
            }
        }
        lab.apply(&pod("web", 1)).unwrap();
        for (family, protocol) in WAYS {
            let inner = cluster_ip(lab, "web", family);
            for from in [&client, &node] {
                talk(from, protocol, inner);
                assert_refused(from, protocol, SocketAddr::new(inner.ip(), 8080));
            }
        }
    });
}

#[test]
fn svc_2_8_a_service_range_leaks_nothing_but_another_proxys_addresses() {
    let foreign =
        with(service("foreign", ""), "metadata", "labels: {service.kubernetes.io/service-proxy-name: ''}");
    in_labs(&[pod("foreign", 0), pod("client", 0), foreign], |lab| {
        let (client, outside) = (lab.pod("client"), lab.outside());
        let port_80 = |family, addresses: [&str; 2]| -> SocketAddr {
            (addresses[usize::from(family == V6)].parse::<std::net::IpAddr>().unwrap(), 80).into()
        };
        let unallocated = |family| port_80(family, ["10.96.200.200", "fd00:10:96::c8c8"]);
        let in_new_range = |family| port_80(family, ["10.200.0.9", "fd00:200::9"]);
        // The default gateway answers whatever gets past the node.
        for family in Family::BOTH {
            for to in [unallocated(family), in_new_range(family), cluster_ip(lab, "foreign", family)] {
                sh(&outside, &format!("ip address add {} dev lo", to.ip()));
            }
        }
        TRANSPORTS.iter().for_each(|&protocol| outside.respond(protocol, 80).unwrap());
        for (family, protocol) in WAYS {
            assert_eq!(talk(&client, protocol, cluster_ip(lab, "foreign", family)).pod, "outside");
            assert_eq!(talk(&client, protocol, in_new_range(family)).pod, "outside");
        }
        assert_eq!(client.resolve("foreign", V4).unwrap(), [cluster_ip(lab, "foreign", V4).ip()]);

        lab.apply(
            "{kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [10.200.0.0/24, 'fd00:200::/112']}}",
        )
        .unwrap();
        assert_dropped(&[(&client, &unallocated), (&lab.node(0), &unallocated), (&client, &in_new_range)]);
        lab.apply(&(pod("late", 1) + &service("late", "clusterIPs: [10.200.0.9, 'fd00:200::9']"))).unwrap();
        for (family, protocol) in WAYS {
            assert_eq!(talk(&client, protocol, in_new_range(family)).pod, "late");
        }
    });
}

#[test]
fn f15_an_external_ip_takes_only_its_port_and_never_the_api_servers() {
    let api = "---\n{kind: EndpointSlice, metadata: {name: kubernetes, labels: {kubernetes.io/service-name: kubernetes}}, \
        addressType: IPv4, ports: [{port: 6443}], endpoints: [{addresses: [192.168.77.1]}]}\n";
    let greedy = "---\n{kind: Service, metadata: {name: greedy}, spec: {selector: {app: web}, \
        externalIPs: [192.168.77.11, 192.168.77.1], \
        ports: [{name: a, port: 8080}, {name: b, port: 6443, targetPort: 8080}]}}\n";
    in_labs(&[pod("web", 0), pod("client", 0), api.into(), greedy.into()], |lab| {
        for owner in [lab.node(1), lab.outside()] {
            for (protocol, port) in [(Tcp, 8080), (Udp, 8080), (Tcp, 10250), (Tcp, 6443)] {
                owner.respond(protocol, port).unwrap();
            }
            for client in [lab.node(0), lab.pod("client")] {
                let who = |protocol, port| talk(&client, protocol, (owner.address(V4), port).into()).pod;
                assert_eq!(who(Tcp, 8080), "web");
                assert_eq!([who(Udp, 8080), who(Tcp, 10250)], [&owner.name; 2]);
                assert_eq!(who(Tcp, 6443), if owner.name == "outside" { "outside" } else { "web" });
            }
        }
        assert_eq!(reasons(lab, "greedy"), ["AddressRefused"]);
    });
}

#[test]
fn f17_an_odd_service_is_reported_and_blocks_no_other() {
    let odd = balancer("odd", "loadBalancerSourceRanges: [192.0.2.0/24, '2001:db8:1::/48']");
    let manifests = [pod("odd", 1), pod("web", 1), pod("client", 0), odd].concat();
    fast_and_slow(
        |settings| lab().families(&[V4]).settings(settings).manifests(&manifests),
        |lab| {
            lab.apply(&service("web", "")).unwrap();
            assert_eq!(talk(&lab.pod("client"), Tcp, cluster_ip(lab, "web", V4)).pod, "web");
            assert_eq!(talk(&lab.pod("client"), Tcp, cluster_ip(lab, "odd", V4)).pod, "odd");
            assert_dropped(&[(&lab.pod("client"), &|_| balancer_ip(V4))]);
            assert_eq!(reasons(lab, "odd"), ["AddressRefused"]);
            assert!(lab.status(0).unwrap().ready);
        },
    );
}

#[test]
fn f17_svc_28_rules_that_cannot_be_written_show_in_readiness_and_are_tried_again() {
    let lab = lab().nodes(1).start_hosts().unwrap();
    let node = lab.node(0);
    // For as long as this nft runs, nobody else can change the table.
    let mut owner =
        node.command("nft").arg("-i").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    writeln!(owner.stdin.as_ref().unwrap(), "add table ip podwire {{ flags owner; }}").unwrap();
    eventually("the table is taken", || sh(&node, "nft list tables").contains("podwire").then_some(()));

    lab.spawn_agent(0).unwrap();
    let readiness = || get(&node, (node.address(V4), 10256), "/readyz").map(|page| page.code);
    eventually("the fault is told", || {
        lab.status(0).ok()?.faults.into_iter().find(|fault| fault.contains("nftables"))
    });
    assert_eq!(readiness(), Some(503));
    assert!(metric(&lab, "kubeproxy_sync_proxy_rules_nftables_sync_failures_total") >= Some(1.0));

    drop(owner.stdin.take());
    owner.wait().unwrap();
    eventually("the agent is ready", || (readiness() == Some(200)).then_some(()));
}

#[test]
fn f31_a_stray_segment_to_a_service_range_is_not_sent_back() {
    let lab = lab().manifests(&(pod("web", 0) + &service("web", ""))).start().unwrap();
    let (node, router) = (lab.node(0), lab.outside());
    let watch =
        "nft 'add table inet watch; add chain inet watch in { type filter hook prerouting priority 0; }
        add rule inet watch in tcp sport 4000 counter comment \"returned\"'";
    sh(&router, watch);
    for family in Family::BOTH {
        let (from, to) = (SocketAddr::new(router.address(family), 4000), cluster_ip(&lab, "web", family));
        sh(&router, &format!("ip route add {} via {}", to.ip(), node.address(family)));
        // Conntrack takes up no connection by a segment with a wrong checksum.
        let mut stray = segment(from, to, 0);
        stray[16] ^= 1;
        send_raw(&router, 6, to.ip(), &stray);
        talk(&router, Tcp, to);
    }
    assert_eq!(counted(&router, "returned"), 0);
}
