//! Egress by DNS name. `outside` plays the internet and its resolver.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use podwire_lab::{Builder, Connection, Host, Lab, Signal, eventually};
use podwire_model::Family::{self, V4, V6};
use podwire_model::Protocol::{Tcp, Udp};
use podwire_model::addr;
use podwire_model::settings::Settings;

use crate::traffic::{PATIENCE, SILENCE, TRANSPORTS, failure, fast_and_slow, lab, pod, sh};

/// Pods labelled `app: client` may ask the cluster's DNS, and reach these names and nothing else.
fn allow(names: &str) -> String {
    let dns = "{action: Accept, to: [{pods: {namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}}]}";
    format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy, metadata: {{name: out}}, \
         spec: {{tier: Admin, priority: 10, subject: {{pods: {{namespaceSelector: {{}}, podSelector: {{matchLabels: {{app: client}}}}}}}}, \
         egress: [{dns}, {{action: Accept, to: [{{domainNames: [{names}]}}]}}, {{action: Deny, to: [{{networks: [0.0.0.0/0, '::/0']}}]}}]}}}}\n"
    )
}

/// Where every name is whose first label is `n` and this number.
fn server(family: Family, number: u16) -> SocketAddr {
    let first: IpAddr = match family {
        V4 => Ipv4Addr::new(198, 18, 0, 0).into(),
        V6 => Ipv6Addr::new(0x2001, 0xdb8, 0x18, 0, 0, 0, 0, 0).into(),
    };
    SocketAddr::new(addr::offset(first, number.into()), 443)
}

/// The reply about `n7.ANY`, or about `alias.n7.ANY`, which is a CNAME of that. All TTLs are one second.
fn reply_to(query: &[u8]) -> Vec<u8> {
    let end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
    let mut reply = [&query[..2], &[0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0], &query[12..end]].concat();
    let mut record = |owner: u8, kind: u8, data: &[u8]| {
        reply[7] += 1;
        reply.extend([&[0xc0, owner, 0, kind, 0, 1, 0, 0, 0, 1, 0, data.len() as u8], data].concat());
    };
    let mut name = 12;
    if query[name..].starts_with(b"\x05alias") {
        name += 6;
        record(12, 5, &[0xc0, name as u8]);
    }
    let label = String::from_utf8_lossy(&query[name + 1..][..query[name].into()]);
    let kind = query[end - 3];
    if let Some(number) = label.strip_prefix('n').and_then(|digits| digits.parse().ok()) {
        record(name as u8, kind, &addr::octets(server(if kind == 1 { V4 } else { V6 }, number).ip()));
    }
    reply
}

fn internet(lab: &Lab) -> anyhow::Result<()> {
    let outside = lab.outside();
    sh(&outside, "echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind");
    for (family, range) in [(V4, "198.18.0.0/16"), (V6, "2001:db8:18::/64")] {
        sh(&outside, &format!("ip route add local {range} dev lo"));
        for node in lab.nodes() {
            sh(&node, &format!("ip route add {range} via {}", outside.address(family)));
        }
    }
    TRANSPORTS.into_iter().try_for_each(|protocol| outside.respond(protocol, 443))?;
    let socket = outside.run(|| UdpSocket::bind("[::]:53"))?;
    // The thread, and with it the namespace, ends some time after the lab.
    socket.set_read_timeout(Some(3 * PATIENCE))?;
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let _ = socket.send_to(&reply_to(&query), client);
        }
    });
    Ok(())
}

/// One node with the pods `client` and `client-b`. Addresses are admitted for `min_ttl` seconds.
fn world<'a>(mut settings: Settings, min_ttl: u32, policy: &str) -> Builder<'a> {
    settings.policy.min_domain_ttl = min_ttl;
    settings.dns.cache.ttl = min_ttl;
    let manifests = [&pod("client", 0), &pod("client-b", 0), policy].concat();
    lab().nodes(1).settings(settings).upstream_dns(false).before_agents(internet).manifests(&manifests)
}

#[track_caller]
fn look_up(client: &Host, name: &str, family: Family) -> SocketAddr {
    SocketAddr::new(client.resolve(&format!("{name}."), family).unwrap()[0], 443)
}

/// Connections to the name, over both transports in both families, that have carried data.
#[track_caller]
fn open(client: &Host, name: &str) -> Vec<Connection> {
    let ways = Family::BOTH.into_iter().flat_map(|family| TRANSPORTS.map(|protocol| (family, protocol)));
    // On a busy machine, a short TTL can run out between the lookup and the connection.
    let connect = |(family, protocol)| {
        let flow = client.connect(protocol, look_up(client, name, family)).ok()?;
        (0..3).all(|_| flow.ask().is_ok()).then_some(flow)
    };
    ways.map(|way| eventually("a connection", || connect(way))).collect()
}

/// A datagram is sent once, so a single packet that is dropped shows.
#[track_caller]
fn assert_alive(flows: &[Connection]) {
    flows.iter().for_each(|flow| drop(flow.ask().unwrap()));
}

/// Whether none of the clients gets a word from its server, in either family or transport.
fn shut_out(attempts: &[(&Host, u16)]) -> bool {
    std::thread::scope(|scope| {
        let mut probes = Vec::new();
        for &(client, number) in attempts {
            for (family, protocol) in [(V4, Tcp), (V4, Udp), (V6, Tcp), (V6, Udp)] {
                probes.push(scope.spawn(move || failure(client, protocol, server(family, number))));
            }
        }
        probes.into_iter().all(|probe| probe.join().unwrap() == Some(ErrorKind::TimedOut))
    })
}

/// Both families' elements of one set.
fn elements(lab: &Lab, set: &str) -> String {
    sh(&lab.node(0), &format!("nft list set ip podwire {set}; nft list set ip6 podwire {set}"))
}

fn holds(lab: &Lab, set: &str, number: u16) -> bool {
    let listed = elements(lab, set);
    Family::BOTH.into_iter().any(|family| listed.contains(&format!(". {}", server(family, number).ip())))
}

#[test]
fn pol_22_a_name_is_reachable_with_its_answer_and_only_for_the_pod_that_asked() {
    let policy = allow("n1.exact.test, '*.wild.test', n2.target.test, alias.n3.test");
    fast_and_slow(
        |settings| world(settings, 600, &policy),
        |lab| {
            let (client, other) = (lab.pod("client"), lab.pod("client-b"));
            assert!(shut_out(&[(&client, 1)]), "before any lookup");
            // Each address is new to the kernel, and no datagram is sent twice.
            for number in 100..200 {
                for family in Family::BOTH {
                    client.udp(look_up(&client, &format!("n{number}.deep.wild.test"), family)).unwrap();
                }
            }
            for name in ["N1.Exact.test", "alias.n2.target.test", "alias.n3.test"] {
                assert_alive(&open(&client, name));
            }
            for name in ["n4.exact.test", "n5.notwild.test", "n6.wild.test.evil"] {
                Family::BOTH.into_iter().for_each(|family| _ = look_up(&client, name, family));
            }
            assert!(shut_out(&[(&client, 4), (&client, 5), (&client, 6), (&other, 1), (&other, 100)]));

            // From the cache this time, over TCP, and to the DNS address of the other family.
            let dns = other.connect(Tcp, (V6.first(&lab.dns_addresses()).unwrap(), 53)).unwrap();
            let query = b"\0\x1f\0\0\x01\0\0\x01\0\0\0\0\0\0\x02n1\x05exact\x04test\0\0\x01\0\x01";
            dns.socket().write_all(query).unwrap();
            assert!(dns.socket().read(&mut [0; 512]).unwrap() > query.len());
            other.udp(server(V4, 1)).unwrap();
        },
    );
}

#[test]
fn pol_22_an_open_connection_outlives_the_ttl_and_epochs_but_not_its_rule() {
    fast_and_slow(
        |settings| world(settings, 1, &allow("n1.test, '*.wild.test', n3.test")),
        |lab| {
            let client = lab.pod("client");
            let (kept, cut) = (open(&client, "n1.test"), open(&client, "n3.test"));
            Family::BOTH.into_iter().for_each(|family| _ = look_up(&client, "n2.wild.test", family));
            eventually("an unused address is swept", || {
                (!holds(lab, "remembered/below/wild.test", 2)).then_some(())
            });
            eventually("the TTL is over", || {
                shut_out(&[(&client, 1), (&client, 2), (&client, 3)]).then_some(())
            });
            assert_alive(&cut);

            // This narrows policy, so every connection is judged again.
            lab.apply(&allow("n1.test")).unwrap();
            assert_alive(&kept);
            for flow in &cut {
                flow.set_timeout(SILENCE / 2).unwrap();
                assert_eq!(flow.ask().unwrap_err().kind(), ErrorKind::TimedOut);
            }
            assert!(shut_out(&[(&client, 1)]));
            assert_alive(&open(&client, "n1.test"));
        },
    );
}

#[test]
fn a_new_rule_admits_what_was_looked_up_before_it() {
    let lab = world(Settings::default(), 600, "").start().unwrap();
    let client = lab.pod("client");
    let (flows, _forbidden) = (open(&client, "n1.wild.test"), open(&client, "n2.test"));
    std::thread::scope(|scope| {
        let changes =
            scope.spawn(|| ["n1.wild.test", "'*.wild.test'"].map(|names| lab.apply(&allow(names)).unwrap()));
        while !changes.is_finished() {
            assert_alive(&flows);
        }
    });
    assert_alive(&flows);
    client.udp(server(V6, 1)).unwrap();
    assert!(shut_out(&[(&client, 2), (&lab.pod("client-b"), 1)]));
}

#[test]
fn a_lookup_again_extends_the_time_in_the_kernel() {
    let lab = world(Settings::default(), 2, &allow("n1.test")).start().unwrap();
    let client = lab.pod("client");
    let milliseconds_left = || {
        let listed = elements(&lab, "resolved/n1.test");
        let left = listed.split_once("expires ")?.1.split([' ', ',']).next()?;
        let (seconds, rest) = left.trim_end_matches("ms").split_once('s').unwrap_or(("0", left));
        Some(seconds.parse::<u32>().ok()? * 1000 + rest.trim_end_matches("ms").parse().unwrap_or(0))
    };
    eventually("an element that has not expired gets more time", || {
        look_up(&client, "n1.test", V4);
        std::thread::sleep(Duration::from_millis(1100));
        let before = milliseconds_left()?;
        look_up(&client, "n1.test", V4);
        (milliseconds_left()? > before).then_some(())
    });
}

#[test]
fn f25_without_its_agent_a_pod_keeps_its_addresses_and_gains_none() {
    let lab = world(Settings::default(), 600, &allow("n1.wild.test, n2.wild.test")).nodes(2).start().unwrap();
    let client = lab.pod("client");
    let flows = open(&client, "n1.wild.test");
    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    // The other node answers.
    assert_eq!(look_up(&client, "n2.wild.test", V4), server(V4, 2));
    assert!(shut_out(&[(&client, 2)]));
    assert_alive(&flows);
    client.udp(server(V4, 1)).unwrap();

    lab.start_agent(0).unwrap();
    assert_alive(&flows);
    client.udp(server(V6, 1)).unwrap();
    // The new agent has seen no lookup, and knows from the kernel what the wider pattern inherits.
    lab.apply(&allow("'*.wild.test'")).unwrap();
    assert_alive(&flows);
    Family::BOTH.into_iter().for_each(|family| drop(client.udp(server(family, 1)).unwrap()));
    client.udp(look_up(&client, "n2.wild.test", V4)).unwrap();
}

#[test]
fn f37_a_new_agent_that_makes_the_table_anew_keeps_the_addresses() {
    let lab = world(Settings::default(), 600, &allow("n1.test")).start().unwrap();
    let client = lab.pod("client");
    let flows = open(&client, "n1.test");
    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    // As a release would leave it whose chain sits elsewhere.
    let moved = "add chain ip podwire filter_output { type filter hook output priority 7; }";
    sh(&lab.node(0), &format!("nft delete chain ip podwire filter_output; nft '{moved}'"));
    lab.start_agent(0).unwrap();
    assert_alive(&flows);
    client.udp(server(V4, 1)).unwrap();
}

#[test]
fn f27_a_pods_addresses_go_with_it_even_while_no_agent_runs() {
    let lab =
        world(Settings::default(), 600, &(allow("'*.wild.test'") + &pod("client-c", 0))).start().unwrap();
    for (name, number) in [("client", 1), ("client-b", 2), ("client-c", 3)] {
        open(&lab.pod(name), &format!("n{number}.wild.test"));
    }
    let left = || {
        [1, 2, 3].map(|number| {
            ["resolved", "remembered"].map(|kind| holds(&lab, &format!("{kind}/below/wild.test"), number))
        })
    };
    lab.delete("pod", "client").unwrap();
    eventually("its pairs are gone", || (left() == [[false; 2], [true; 2], [true; 2]]).then_some(()));
    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    lab.delete("pod", "client-b").unwrap();
    lab.start_agent(0).unwrap();
    assert_eq!(left(), [[false; 2], [false; 2], [true; 2]]);
}

#[test]
fn a_pod_with_too_many_addresses_fails_alone_and_is_named() {
    let lab = world(Settings::default(), 600, &allow("'*.wild.test'")).start().unwrap();
    let (client, other) = (lab.pod("client"), lab.pod("client-b"));
    (1..=2000).for_each(|number| _ = look_up(&client, &format!("n{number}.wild.test"), V4));
    assert!(client.resolve("n2001.wild.test.", V4).unwrap_err().to_string().contains("Server Failure"));
    client.udp(look_up(&client, "n2000.wild.test", V4)).unwrap();
    other.udp(look_up(&other, "n2001.wild.test", V4)).unwrap();
    let told = || format!("{:?}", lab.status(0).unwrap()).contains("pod default/client has 2000 addresses");
    eventually("the status names the pod", || told().then_some(()));
}
