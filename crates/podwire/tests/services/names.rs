//! The DNS address, served by real agents.

use std::io::{self, Read, Write};
use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use podwire_lab::Connection;
use podwire_model::settings::Settings;

use crate::support::*;

const WEB: &str = "web.default.svc.cluster.local";
const A: u8 = 1;
const AAAA: u8 = 28;

/// The reply's code, and its number of answers.
type Outcome = (u8, u8);
const FOUND: Outcome = (0, 1);
const NO_DATA: Outcome = (0, 0);
const SERVFAIL: Outcome = (2, 0);

fn query(name: &str, kind: u8) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
    [0, kind, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, kind, 0, 1]).collect()
}

fn receive(flow: &Connection, skipped: usize) -> io::Result<Outcome> {
    let mut reply = [0; 512];
    match flow.socket().read(&mut reply)? {
        length if length < skipped + 12 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok((reply[skipped + 3] & 0xf, reply[skipped + 7])),
    }
}

/// Asks once, with no retry.
fn ask(flow: &Connection, protocol: Protocol, name: &str, kind: u8) -> io::Result<Outcome> {
    let query = query(name, kind);
    let length = if protocol == Tcp { &[0, query.len() as u8][..] } else { &[] };
    flow.socket().write_all(&[length, &query].concat())?;
    receive(flow, length.len())
}

fn look_up(client: &Host, server: IpAddr, name: &str, kind: u8) -> io::Result<Outcome> {
    ask(&client.connect(Udp, (server, 53))?, Udp, name, kind)
}

/// Stops the threads that watch it, also when the test panics.
struct Running<'a>(&'a AtomicBool);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// Runs `test` while a resolver on the host's 127.0.0.53 gives every name an address.
fn with_loopback_stub(lab: &Lab, test: impl FnOnce()) {
    std::fs::write(lab.node_dir(0).join("resolv.conf"), "nameserver 127.0.0.53\n").unwrap();
    let socket = lab.node(0).run(|| UdpSocket::bind("127.0.0.53:53")).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    let running = AtomicBool::new(true);
    std::thread::scope(|scope| {
        let _running = Running(&running);
        scope.spawn(|| {
            let mut query = [0; 512];
            while running.load(Ordering::Relaxed) {
                let Ok((_, client)) = socket.recv_from(&mut query) else { continue };
                let end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
                let record = [0xc0, 12, 0, A, 0, 1, 0, 0, 0, 30, 0, 4, 192, 0, 2, 80];
                let reply = [&query[..2], &[0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], &query[12..end], &record];
                socket.send_to(&reply.concat(), client).unwrap();
            }
        });
        test();
    });
}

#[test]
fn f20_no_lookup_needs_a_retry_and_no_syn_is_sent_twice() {
    let clients = ["client-a", "open-a", "client-b", "open-b"];
    let two_under_policy =
        "---\n{kind: NetworkPolicy, metadata: {name: out}, spec: {podSelector: {matchLabels: {app: client}},
        egress: [{ports: [{port: 53, protocol: UDP}, {port: 443}]}]}}\n";
    in_labs(
        &[clients.map(|name| pod(name, 0)).concat(), service("web", ""), two_under_policy.into()],
        |lab| {
            lab.outside().respond(Tcp, 443).unwrap();
            std::thread::scope(|scope| {
                for (client, family) in clients.map(|name| lab.pod(name)).into_iter().zip([V4, V4, V6, V6]) {
                    scope.spawn(move || {
                        let server = family.first(&lab.dns_addresses()).unwrap();
                        let mut kept_ports = 0;
                        for round in 0..250 {
                            let flow = client.connect(Udp, (server, 53)).unwrap();
                            [A, AAAA]
                                .iter()
                                .for_each(|&kind| flow.socket().write_all(&query(WEB, kind)).unwrap());
                            assert_eq!([(); 2].map(|()| receive(&flow, 0).unwrap()), [FOUND; 2]);
                            // Both pods of a family dial from the same port, so only the masquerade tells them apart.
                            let (from, to) = (
                                (client.address(family), 20_000 + round),
                                (lab.outside().address(family), 443),
                            );
                            let seen = client.connect_from(Tcp, from, to).unwrap().ask().unwrap().client;
                            kept_ports += u32::from(seen.port() == from.1);
                        }
                        assert_eq!(repeated_syns(&client), 0);
                        assert!(
                            kept_ports < 5,
                            "the masquerade kept {kept_ports} ports, for which pods race"
                        );
                    });
                }
            });
            // With no entry to make, there is no race to lose.
            assert_eq!(sh(&lab.node(0), "conntrack -L -p udp --dport 53 --orig-dst 10.96.0.10"), "");
        },
    );
}

#[test]
fn f21_a_loopback_stub_works_and_a_loop_costs_only_outside_names() {
    let lab = lab().nodes(1).manifests(&(pod("client", 0) + &service("web", ""))).start_hosts().unwrap();
    with_loopback_stub(&lab, || {
        lab.start_agent(0).unwrap();
        lab.apply(&pod("client", 0)).unwrap();
        let server = lab.dns_addresses()[0];
        let look_up = |name| look_up(&lab.pod("client"), server, name, A).unwrap();
        assert_eq!([look_up("one.example.com"), look_up(WEB)], [FOUND; 2]);

        lab.rewrite_settings(|settings| settings.dns.upstreams = vec![server.to_string().parse().unwrap()])
            .unwrap();
        eventually("the loop is told", || {
            lab.status(0).unwrap().faults.into_iter().find(|it| it.contains("loop"))
        });
        assert_eq!([look_up("two.example.com"), look_up(WEB)], [SERVFAIL, FOUND]);
        assert!(lab.status(0).unwrap().ready);
    });
}

#[test]
fn f24_svc_28_before_the_first_list_no_name_is_denied_and_no_rule_is_written() {
    let (mut settings, server) = (Settings::default(), IpAddr::from([10, 96, 0, 10]));
    settings.dns.address = Some(server);
    let lab = lab().nodes(1).families(&[V4]).settings(settings).start_hosts().unwrap();
    std::fs::remove_file(lab.node_dir(0).with_file_name("snapshot.json")).unwrap();
    with_loopback_stub(&lab, || {
        lab.spawn_agent(0).unwrap();
        eventually("the agent runs", || lab.status(0).ok());
        let look_up = |name, kind| look_up(&lab.node(0), server, name, kind).unwrap();
        assert_eq!([look_up(WEB, A), look_up("example.com", A)], [SERVFAIL, FOUND]);
        assert_eq!(sh(&lab.node(0), "nft list tables"), "");

        lab.apply(&service("web", "")).unwrap();
        assert_eq!([look_up(WEB, A), look_up(WEB, AAAA)], [FOUND, NO_DATA]);
    });
}

#[test]
fn f25_no_lookup_fails_while_the_agent_restarts() {
    in_labs(&[pod("web", 1), pod("client", 0), service("web", "")], |lab| {
        let mut askers = Vec::new();
        for client in [lab.pod("client"), lab.node(0)] {
            for server in lab.dns_addresses() {
                for (protocol, fixed_port) in [(Udp, true), (Udp, false), (Tcp, false)] {
                    askers.push((client.clone(), server, protocol, fixed_port, AtomicUsize::new(0)));
                }
            }
        }
        let everyone_is_answered = || {
            for (.., answered) in &askers {
                let before = answered.load(Ordering::Relaxed);
                eventually("more answers", || (answered.load(Ordering::Relaxed) > before + 1).then_some(()));
            }
        };
        let running = AtomicBool::new(true);
        std::thread::scope(|scope| {
            let _running = Running(&running);
            for (client, server, protocol, fixed_port, answered) in &askers {
                let running = &running;
                scope.spawn(move || {
                    let connect = || client.connect(*protocol, (*server, 53));
                    let kept = fixed_port.then(|| connect().unwrap());
                    while running.load(Ordering::Relaxed) {
                        let outcome = match &kept {
                            Some(flow) => ask(flow, *protocol, WEB, A),
                            None => connect().and_then(|flow| ask(&flow, *protocol, WEB, A)),
                        };
                        let who = format!("{} to {server}/{protocol}, fixed port {fixed_port}", client.name);
                        assert_eq!(outcome.map_err(|error| error.kind()), Ok(FOUND), "{who}");
                        answered.fetch_add(1, Ordering::Relaxed);
                        std::thread::sleep(Duration::from_millis(2));
                    }
                });
            }
            for _ in 0..2 {
                everyone_is_answered();
                lab.kill_agent(0, Signal::SIGTERM).unwrap();
                everyone_is_answered();
                lab.start_agent(0).unwrap();
            }
            everyone_is_answered();
        });

        // A killed agent hands nothing over; the kernel does.
        let kept = lab.pod("client").connect(Udp, (lab.dns_addresses()[0], 53)).unwrap();
        assert_eq!(ask(&kept, Udp, WEB, A).unwrap(), FOUND);
        lab.kill_agent(0, Signal::SIGKILL).unwrap();
        assert_eq!(ask(&kept, Udp, WEB, A).unwrap(), FOUND);
        for (client, server, protocol, ..) in &askers {
            let flow = client.connect(*protocol, (*server, 53)).unwrap();
            assert_eq!(ask(&flow, *protocol, WEB, A).unwrap(), FOUND);
        }

        // The new agent takes even an open flow back from its stand-in.
        lab.start_agent(0).unwrap();
        lab.kill_agent(1, Signal::SIGKILL).unwrap();
        assert_eq!(ask(&kept, Udp, WEB, A).unwrap(), FOUND);
        talk(&lab.pod("client"), Tcp, cluster_ip(lab, "web", V4));
    });
}
