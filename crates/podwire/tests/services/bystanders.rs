//! Translation disturbs nobody else: other tables, other flows, and a pod's own rules.

use std::net::SocketAddr;

use socket2::{Domain, SockRef, Socket, Type};

use crate::support::*;

#[test]
fn f07_foreign_marks_are_neither_read_nor_changed_and_the_tunnel_is_not_translated() {
    // Every bit of the packet mark, and every bit of the conntrack mark that is not podwire's.
    let vpn = r#"nft -f - <<END
        table inet vpn {
            chain paint { th dport 80 meta mark set 0xffffffff ct mark set ct mark | 0x00ffffff; }
            chain out { type filter hook output priority mangle; meta l4proto { tcp, udp } jump paint; }
            chain in { type filter hook prerouting priority mangle; meta l4proto { tcp, udp } jump paint; }
            chain last {
                type filter hook postrouting priority 300;
                th dport 8080 meta mark 0xffffffff ct mark & 0x00ffffff == 0x00ffffff counter accept comment "intact"
                th dport 8080 meta mark 0 ct mark & 0x00ffffff == 0 counter accept comment "blank"
                th dport 8080 counter comment "changed"
                udp dport 8472 ct state != untracked counter comment "tracked"
            }
        }
END"#;
    in_labs(&[pod("web", 1), pod("client", 0), service("web", "")], |lab| {
        let (node, client) = (lab.node(0), lab.pod("client"));
        sh(&node, vpn);
        let converse = || {
            for (family, protocol) in WAYS {
                let to = cluster_ip(lab, "web", family);
                assert_eq!(talk(&node, protocol, to).client.ip(), gateway(lab, 0, family));
                assert_eq!(talk(&client, protocol, to).client.ip(), client.address(family));
            }
        };
        converse();
        assert!(counted(&node, "intact") >= 8);
        assert_eq!(counted(&node, "blank"), 0);
        sh(&node, "nft flush chain inet vpn paint");
        converse();
        assert!(counted(&node, "blank") >= 8);
        assert_eq!([counted(&node, "changed"), counted(&node, "tracked"), repeated_syns(&node)], [0; 3]);
    });
}

#[test]
fn f13_svc_32_a_segment_outside_the_window_resets_nothing() {
    in_labs(&[pod("web", 1), pod("client", 0), service("web", "")], |lab| {
        let (web, client) = (lab.pod("web"), lab.pod("client"));
        let watch = format!(
            "nft 'add table inet watch; add chain inet watch in {{ type filter hook input priority 0; }}
            add rule inet watch in tcp sport 8080 counter comment \"untranslated\"
            add rule inet watch in tcp sport 80 tcp ackseq {STRAY_ACK} counter comment \"stray\"'"
        );
        sh(&client, &watch);
        let listener = listen(&web, 8080);
        for family in Family::BOTH {
            let pair = tcp_pair(&client, cluster_ip(lab, "web", family), &listener);
            transfer(&pair, 1 << 20);
            let (from, to) = (SocketAddr::new(web.address(family), 8080), pair.0.local_addr().unwrap());
            let raw = web.run(|| Socket::new(Domain::for_address(to), Type::RAW, Some(6.into()))).unwrap();
            // No window holds both.
            for sequence in [0, 1 << 31] {
                raw.send_to(&segment(from, to, sequence), &SocketAddr::new(to.ip(), 0).into()).unwrap();
            }
            transfer(&pair, 1 << 20);
        }
        assert_eq!([counted(&client, "stray"), counted(&client, "untranslated")], [4, 0]);

        // Only the replies of this connection cross the node, whose conntrack calls them invalid.
        let (outside, server) = (lab.outside(), lab.add_host("server").unwrap());
        sh(&outside, "ip address add 198.51.100.1 dev lo");
        sh(
            &lab.node(0),
            "for link in all eth0; do echo 0 > /proc/sys/net/ipv4/conf/$link/send_redirects; done",
        );
        sh(&server, &format!("ip route add 198.51.100.1 via {}", lab.node(0).address(V4)));
        server.respond(Tcp, 80).unwrap();
        let one_way = outside.connect_from(Tcp, ([198, 51, 100, 1], 0), (server.address(V4), 80)).unwrap();
        assert_eq!(one_way.ask().unwrap(), one_way.ask_with(100_000).unwrap());
    });
}

#[test]
fn f18_a_sidecar_sees_the_cluster_ip_and_a_connected_socket_outlives_its_backend() {
    in_labs(&[pod("web-a", 1), pod("client", 0), service("web", "")], |lab| {
        let client = lab.pod("client");
        let redirect =
            "nft 'add table inet mesh; add chain inet mesh out { type nat hook output priority -100; }
            add rule inet mesh out tcp dport 80 redirect to :15001'; nft list ruleset";
        let rules = sh(&client, redirect);
        let sidecar = listen(&client, 15001);
        let flows = Family::BOTH.map(|family| {
            let to = cluster_ip(lab, "web", family);
            let (_application, accepted) = tcp_pair(&client, to, &sidecar);
            let accepted = SockRef::from(&accepted);
            let original = if family == V4 { accepted.original_dst_v4() } else { accepted.original_dst_v6() };
            assert_eq!(original.unwrap().as_socket(), Some(to));

            let flow = client.connect(Udp, to).unwrap();
            assert_eq!(flow.ask().unwrap().pod, "web-a");
            assert_eq!(flow.socket().peer_addr().unwrap().as_socket(), Some(to));
            flow
        });
        lab.apply(&pod("web-b", 1)).unwrap();
        lab.delete("Pod", "web-a").unwrap();
        for flow in flows {
            flow.set_timeout(SILENCE).unwrap();
            eventually("the new backend answers", || flow.ask().ok().filter(|answer| answer.pod == "web-b"));
            assert_eq!(flow.ask().unwrap().pod, "web-b");
        }
        assert_eq!(sh(&client, "nft list ruleset"), rules);
    });
}
