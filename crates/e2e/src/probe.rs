//! Real packets between hosts and pods, sent and answered by this process from inside their networks.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{Netns, eventually};

/// Every host answers on these, over TCP and UDP.
pub const PORTS: [u16; 2] = [8080, 8081];
/// Silence for this long counts as a drop. It outlasts a busy machine, and one repeat of a SYN.
const PATIENCE: Duration = Duration::from_millis(2900);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub const BOTH: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];

    pub fn name(self) -> &'static str {
        match self {
            Protocol::Tcp => "TCP",
            Protocol::Udp => "UDP",
        }
    }
}

/// Who answered, on which port, and where the question seemed to come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer {
    pub host: String,
    pub port: u16,
    pub source: IpAddr,
}

/// A pod, a node, or the host outside the cluster.
pub struct Host {
    pub name: String,
    pub node: String,
    /// IPv4, then IPv6.
    pub addresses: Vec<IpAddr>,
    pub network: Netns,
}

impl Host {
    /// From now on it answers probes.
    pub fn new(name: &str, node: &str, addresses: Vec<IpAddr>, network: Netns) -> Result<Host> {
        for local in addresses.iter().flat_map(|&address| PORTS.map(|port| SocketAddr::new(address, port))) {
            let (tcp, udp) = network.run(|| Ok((TcpListener::bind(local)?, UdpSocket::bind(local)?)))?;
            let [for_tcp, for_udp] = [(); 2].map(|()| format!("{name} {}", local.port()));
            thread::spawn(move || answer_tcp(&tcp, &for_tcp));
            thread::spawn(move || answer_udp(&udp, &for_udp));
        }
        Ok(Host { name: name.into(), node: node.into(), addresses, network })
    }

    /// Whether any of its devices has `address`.
    pub fn has(&self, address: IpAddr) -> bool {
        self.network.run(|| Ok(UdpSocket::bind((address, 0))?)).is_ok()
    }

    pub fn connect(&self, protocol: Protocol, to: impl Into<SocketAddr> + Send) -> Result<Connection> {
        self.network.run(|| Ok(Connection::open(protocol, to.into())?))
    }

    /// The hosts that answer `count` new connections.
    pub fn reached(&self, protocol: Protocol, to: SocketAddr, count: usize) -> Result<BTreeSet<String>> {
        self.network.run(|| (0..count).map(|_| Ok(ask(protocol, to)?.host)).collect())
    }

    /// Waits until new connections reach all of `hosts`, and no other.
    pub fn expect(&self, protocol: Protocol, to: impl Into<SocketAddr>, hosts: &[&str]) -> Result<()> {
        let to = to.into();
        eventually(60, &format!("{} to reach {hosts:?} at {protocol:?} {to}", self.name), || {
            let reached = self.reached(protocol, to, 16 * hosts.len())?;
            ensure!(reached.iter().eq(hosts), "it reaches {reached:?}");
            Ok(())
        })
    }

    /// Waits until new connections are refused, rather than answered or dropped.
    pub fn expect_refusal(&self, protocol: Protocol, to: impl Into<SocketAddr>) -> Result<()> {
        let to = to.into();
        eventually(60, &format!("{} to be refused at {protocol:?} {to}", self.name), || {
            let outcome = self.network.run(|| Ok(ask(protocol, to)))?.map_err(|error| error.kind());
            ensure!(outcome == Err(ErrorKind::ConnectionRefused), "it gets {outcome:?}");
            Ok(())
        })
    }
}

fn answer_tcp(listener: &TcpListener, identity: &str) {
    while let Ok((mut stream, peer)) = listener.accept() {
        let line = format!("{identity} {}\n", peer.ip());
        thread::spawn(move || {
            while stream.read_exact(&mut [0]).and_then(|()| stream.write_all(line.as_bytes())).is_ok() {}
        });
    }
}

fn answer_udp(socket: &UdpSocket, identity: &str) {
    while let Ok((_, peer)) = socket.recv_from(&mut [0]) {
        // The client reports an answer that does not arrive.
        let _ = socket.send_to(format!("{identity} {}\n", peer.ip()).as_bytes(), peer);
    }
}

pub enum Connection {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

impl Connection {
    /// From the calling thread's network.
    pub fn open(protocol: Protocol, to: SocketAddr) -> io::Result<Connection> {
        Ok(match protocol {
            Protocol::Tcp => {
                let stream = TcpStream::connect_timeout(&to, PATIENCE)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                Connection::Tcp(stream)
            }
            Protocol::Udp => Connection::Udp(udp_socket(to)?),
        })
    }

    pub fn ask(&mut self) -> io::Result<Answer> {
        let mut buffer = [0; 128];
        let length = match self {
            Connection::Tcp(stream) => stream.write_all(b"\n").and_then(|()| stream.read(&mut buffer)),
            Connection::Udp(socket) => match socket.send(b"\n") {
                // The sender's own node stopped it. Whether that is a drop or a refusal shows next.
                Err(error) if error.kind() != ErrorKind::PermissionDenied => Err(error),
                _ => socket.recv(&mut buffer),
            },
        };
        let length = length.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })?;
        let parse = |mut words: std::str::SplitWhitespace| {
            Some(Answer {
                host: words.next()?.into(),
                port: words.next()?.parse().ok()?,
                source: words.next()?.parse().ok()?,
            })
        };
        parse(String::from_utf8_lossy(&buffer[..length]).split_whitespace())
            .ok_or(ErrorKind::UnexpectedEof.into())
    }
}

pub fn udp_socket(to: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // In turn, because a port that comes up again by chance would follow its old conntrack entry.
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let port = (33_000 + TAKEN.fetch_add(1, Ordering::Relaxed) % 32_000) as u16;
    let socket = UdpSocket::bind((any, port)).or_else(|_| UdpSocket::bind((any, 0)))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.connect(to)?;
    Ok(socket)
}

/// One question on a new connection, from the calling thread's network.
pub fn ask(protocol: Protocol, to: SocketAddr) -> io::Result<Answer> {
    Connection::open(protocol, to)?.ask()
}

pub fn connects_soon(to: SocketAddr) -> bool {
    TcpStream::connect_timeout(&to, Duration::from_millis(300)).is_ok()
}
