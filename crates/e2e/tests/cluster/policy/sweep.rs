//! Probes every pod of the grid against every member, on every protocol and port, all at once.

use std::collections::HashSet;
use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use socket2::{Domain, Socket, Type};

use super::grid::{Grid, Member, PROTOCOLS, service_port};
use super::sctp::Sctp;
use crate::probe::{PORTS, udp_socket};

/// For all that should pass.
const PATIENCE: Duration = Duration::from_millis(1500);
/// After those, for what should not.
const GRACE: Duration = Duration::from_millis(150);

/// `allow` or `deny`, then `CLIENTS > SERVERS`, then perhaps `on` and protocols or ports, as in
/// `deny x/a y > pods on udp tcp/8080`. A member is also named by its namespace, by `pods` and by `any`.
struct Clause<'a> {
    allows: bool,
    clients: &'a str,
    servers: &'a str,
    ports: &'a str,
}

impl Clause<'_> {
    fn parse(text: &str) -> Option<Clause<'_>> {
        let (verb, rest) = text.split_once(' ').filter(|(verb, _)| ["allow", "deny"].contains(verb))?;
        let (clients, rest) = rest.split_once(" > ")?;
        let (servers, ports) = rest.split_once(" on ").unwrap_or((rest, "any"));
        Some(Clause { allows: verb == "allow", clients, servers, ports })
    }

    fn covers(&self, client: &str, server: &str, port: &str) -> bool {
        let names = |list: &str, name: &str| {
            let group = name.split_once('/').map(|(group, _)| group);
            list.split(' ')
                .any(|it| it == "any" || it == name || group.is_some_and(|of| it == of || it == "pods"))
        };
        names(self.clients, client) && names(self.servers, server) && names(self.ports, port)
    }
}

enum Probe {
    Tcp(Socket),
    Udp(UdpSocket),
    /// Its tag.
    Sctp(u32),
}

impl Probe {
    /// From the calling thread's network.
    fn send(protocol: &str, to: SocketAddr, sctp: &Sctp) -> Result<Probe> {
        static TAGS: AtomicU32 = AtomicU32::new(1);
        Ok(match protocol {
            "tcp" => {
                let socket = Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
                // It is still in progress.
                let _ = socket.connect(&to.into());
                Probe::Tcp(socket)
            }
            "udp" => {
                let socket = udp_socket(to)?;
                socket.set_nonblocking(true)?;
                socket.send(b"\n")?;
                Probe::Udp(socket)
            }
            _ => {
                let tag = TAGS.fetch_add(1, Ordering::Relaxed);
                sctp.send_init(to, tag)?;
                Probe::Sctp(tag)
            }
        })
    }

    fn passed(&self, tags: &HashSet<u32>) -> bool {
        match self {
            Probe::Tcp(socket) => socket.peer_addr().is_ok(),
            Probe::Udp(socket) => socket.peek(&mut [0]).is_ok(),
            Probe::Sctp(tag) => tags.contains(tag),
        }
    }
}

struct Attempt {
    what: String,
    allowed: bool,
    probe: Probe,
}

impl Grid {
    /// Waits until all passes but what `clauses` deny. Of those that cover a probe, the last counts.
    pub fn expect(&self, clauses: &[impl AsRef<str>]) -> Result<()> {
        static SWEEPS: AtomicU32 = AtomicU32::new(0);
        let parse = |text| Clause::parse(text).with_context(|| format!("{text:?} is no clause"));
        let clauses: Vec<Clause> = clauses.iter().map(AsRef::as_ref).map(parse).collect::<Result<_>>()?;
        // The same on each repeat, so that a fault on one kind of path cannot be outwaited.
        let turn = SWEEPS.fetch_add(1, Ordering::Relaxed) as usize;
        eventually(30, "the expected connections", || self.sweep(&clauses, turn))
    }

    fn sweep(&self, clauses: &[Clause], turn: usize) -> Result<()> {
        let mut attempts = Vec::new();
        for (place, (client, host)) in self.clients().enumerate() {
            attempts.extend(host.network.run(|| self.attempts(client, clauses, turn + place))?);
        }
        let mut tags = HashSet::new();
        let mut wrong = |allowed: bool| -> Vec<&str> {
            tags.extend(self.members.iter().flat_map(|member| &member.sctp).flat_map(Sctp::arrivals));
            let is_wrong = |it: &&Attempt| it.allowed == allowed && it.probe.passed(&tags) != allowed;
            attempts.iter().filter(is_wrong).map(|attempt| attempt.what.as_str()).collect()
        };
        let deadline = Instant::now() + PATIENCE;
        while !wrong(true).is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(10));
        }
        sleep(GRACE);
        let (lost, passed) = (wrong(true), wrong(false));
        let few = |all: &[&str]| format!("{} {:#?}", all.len(), &all[..all.len().min(12)]);
        ensure!(lost.is_empty() && passed.is_empty(), "lost: {}, let through: {}", few(&lost), few(&passed));
        Ok(())
    }

    /// The two families, directly and through the Service, take turns.
    fn attempts(&self, client: &Member, clauses: &[Clause], turn: usize) -> Result<Vec<Attempt>> {
        let mut attempts = Vec::new();
        for (place, server) in self.members.iter().enumerate().filter(|(_, it)| it.name != client.name) {
            let channels = PROTOCOLS.into_iter().flat_map(|protocol| PORTS.map(|port| (protocol, port)));
            for ((protocol, port), way) in channels.zip(turn + place..) {
                let family = way % 2;
                let to = match server.cluster_ips.get(family).filter(|_| way % 4 >= 2) {
                    Some(&address) => SocketAddr::new(address, service_port(port)),
                    None => SocketAddr::new(server.addresses[family], port),
                };
                let (from, name, channel) = (&client.name, &server.name, format!("{protocol}/{port}"));
                attempts.push(Attempt {
                    allowed: clauses
                        .iter()
                        .rfind(|it| it.covers(from, name, &channel))
                        .is_none_or(|it| it.allows),
                    what: format!("{from} > {name} on {channel}, at {to}"),
                    probe: Probe::send(protocol, to, &client.sctp[family])?,
                });
            }
        }
        Ok(attempts)
    }
}
