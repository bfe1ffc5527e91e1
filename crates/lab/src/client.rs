//! Asks a responder who it is.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use podwire_kernel::netns::Netns;
use podwire_model::{Family, Name, ObjectName, Printable, Protocol};
use socket2::Socket;

use crate::responder::open_socket;

/// A responder's line: `pod=default/web-0 node=node-0 port=80 client=10.244.1.2:40312`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer {
    /// The pod's name, or that of a host that is no pod.
    pub pod: Name,
    /// Empty for a host that is no pod, like `node`.
    pub namespace: Name,
    pub node: Name,
    /// The port that the request arrived on.
    pub port: u16,
    /// Where the responder saw it come from.
    pub client: SocketAddr,
}

impl Answer {
    pub(crate) fn from(who: &ObjectName, node: &str) -> Answer {
        let (pod, namespace) = (who.name.clone(), who.namespace.clone());
        Answer { pod, namespace, node: node.into(), port: 0, client: (Ipv4Addr::UNSPECIFIED, 0).into() }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "host={}", self.pod)?,
            namespace => write!(f, "pod={namespace}/{} node={}", self.pod, self.node)?,
        }
        write!(f, " port={} client={}", self.port, self.client)
    }
}

impl FromStr for Answer {
    type Err = io::Error;

    fn from_str(line: &str) -> io::Result<Answer> {
        let value = |key| line.split_whitespace().find_map(|word| word.strip_prefix(key));
        let answer = || {
            let pod = value("pod=").and_then(|name| name.split_once('/'));
            let (namespace, pod) = pod.or(value("host=").map(|host| ("", host)))?;
            Some(Answer {
                pod: pod.into(),
                namespace: namespace.into(),
                node: value("node=").unwrap_or_default().into(),
                port: value("port=")?.parse().ok()?,
                client: value("client=")?.parse().ok()?,
            })
        };
        let foreign = || format!("not a responder's answer: {}", Printable(line));
        answer().ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, foreign()))
    }
}

/// A TCP connection or a UDP flow, on which a responder can be asked again and again.
#[derive(Debug)]
pub struct Connection {
    socket: Socket,
    protocol: Protocol,
}

impl Connection {
    pub(crate) fn open(
        netns: &Netns,
        protocol: Protocol,
        from: Option<SocketAddr>,
        to: SocketAddr,
        timeout: Duration,
    ) -> io::Result<Connection> {
        let socket = open_socket(netns, protocol, to)?;
        if let Some(from) = from {
            socket.set_reuse_address(true)?;
            socket.bind(&from.into())?;
        } else if protocol == Protocol::Udp {
            let any = Family::of(to.ip()).unspecified();
            // If a server has that port, the kernel picks one after all.
            let _ = socket.bind(&SocketAddr::new(any, unused_port()).into());
        }
        socket.connect_timeout(&to.into(), timeout)?;
        let connection = Connection { socket, protocol };
        connection.set_timeout(timeout)?;
        Ok(connection)
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        self.socket.set_read_timeout(Some(timeout))?;
        self.socket.set_write_timeout(Some(timeout))
    }

    /// One request and its reply. A datagram is sent once; silence gives `TimedOut`.
    pub fn ask(&self) -> io::Result<Answer> {
        self.ask_with(0)
    }

    /// The same with a body of this many bytes, which for UDP is the size of the datagram.
    pub fn ask_with(&self, bytes: usize) -> io::Result<Answer> {
        let line = if self.protocol == Protocol::Udp { self.datagram(bytes) } else { self.request(bytes) };
        let silent = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        line.map_err(|error| if silent(&error) { io::ErrorKind::TimedOut.into() } else { error })?.parse()
    }

    fn datagram(&self, bytes: usize) -> io::Result<String> {
        self.socket.send(&vec![b'.'; bytes.max(1)])?;
        let mut reply = [0; 1024];
        let length = (&self.socket).read(&mut reply)?;
        Ok(String::from_utf8_lossy(&reply[..length]).into())
    }

    fn request(&self, bytes: usize) -> io::Result<String> {
        let method = if bytes == 0 { "GET" } else { "POST" };
        let mut request =
            format!("{method} / HTTP/1.1\r\nHost: lab\r\nContent-Length: {bytes}\r\n\r\n").into_bytes();
        request.resize(request.len() + bytes, b'.');
        (&self.socket).write_all(&request)?;
        let mut lines = BufReader::new((&self.socket).take(4096)).lines();
        let mut next = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        while !next()?.is_empty() {}
        next()
    }
}

/// A random port is now and then an earlier flow's, and conntrack then sends it to that flow's backend.
fn unused_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    (33_000 + TAKEN.fetch_add(1, Ordering::Relaxed) % 32_000) as u16
}
