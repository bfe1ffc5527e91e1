//! What stands in for a pod's programs: on each port, a line that says who answers and who asked.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, sockopt};
use podwire_kernel::netns::Netns;
use podwire_model::{Family, Protocol};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::Answer;

/// Of a request's head; its body may be any length.
const MAX_HEAD_BYTES: u64 = 128 << 10;

pub type Port = (Protocol, u16);

/// The responders of one host.
pub struct Responders {
    runtime: Handle,
    /// Every answer, but for its port and client.
    identity: Arc<Answer>,
    /// An IPv6 socket serves both families.
    family: Family,
    open: BTreeMap<Port, Listener>,
    /// Opened or closed by hand, whatever the manifests say.
    fixed: BTreeSet<Port>,
}

impl Responders {
    pub fn new(runtime: Handle, identity: Answer, family: Family) -> Responders {
        Responders {
            runtime,
            identity: Arc::new(identity),
            family,
            open: BTreeMap::new(),
            fixed: BTreeSet::new(),
        }
    }

    /// Listens on these ports and no others. Gives those that it could not have.
    pub fn follow(&mut self, netns: &Netns, ports: &BTreeSet<Port>) -> Vec<(Port, io::Error)> {
        self.open.retain(|port, _| ports.contains(port) || self.fixed.contains(port));
        (ports - &self.fixed)
            .iter()
            .filter_map(|&port| Some((port, self.listen(netns, port).err()?)))
            .collect()
    }

    pub fn respond(&mut self, netns: &Netns, port: Port) -> io::Result<()> {
        self.fixed.insert(port);
        self.listen(netns, port)
    }

    /// Connections that are open stay so.
    pub fn silence(&mut self, port: Port) {
        self.fixed.insert(port);
        self.open.remove(&port);
    }

    /// Plays a DNS server that knows no name, so that a lookup of an outside name ends at once.
    pub fn deny_all_names(&mut self, netns: &Netns) -> io::Result<()> {
        let port = (Protocol::Udp, 53);
        let listener = self.start(netns, port, |socket| datagrams(socket, |query, _| no_such_name(query)))?;
        self.fixed.insert(port);
        self.open.insert(port, listener);
        Ok(())
    }

    fn listen(&mut self, netns: &Netns, port @ (protocol, number): Port) -> io::Result<()> {
        if self.open.contains_key(&port) {
            return Ok(());
        }
        let identity = self.identity.clone();
        let line = move |client: SocketAddr| {
            let client = SocketAddr::new(client.ip().to_canonical(), client.port());
            format!("{}\n", Answer { port: number, client, ..Answer::clone(&identity) })
        };
        let listener = match protocol {
            // An SCTP socket of the one-to-one style is used like one of TCP.
            Protocol::Tcp | Protocol::Sctp => self.start(netns, port, |socket| connections(socket, line))?,
            Protocol::Udp => self
                .start(netns, port, |socket| datagrams(socket, move |_, client| Some(line(client).into())))?,
        };
        self.open.insert(port, listener);
        Ok(())
    }

    fn start<F>(
        &self,
        netns: &Netns,
        (protocol, port): Port,
        serve: impl FnOnce(Socket) -> F,
    ) -> io::Result<Listener>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let address = SocketAddr::new(self.family.unspecified(), port);
        let socket = open_socket(netns, protocol, address)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_nonblocking(true)?;
        socket.set_reuse_address(protocol != Protocol::Udp)?;
        socket.bind(&address.into())?;
        match (protocol, self.family) {
            (Protocol::Tcp | Protocol::Sctp, _) => socket.listen(4096)?,
            (_, Family::V4) => socket::setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            (_, Family::V6) => socket::setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        let (alive, ended) = mpsc::channel();
        let copy = socket.try_clone()?;
        let serving = serve(socket);
        let task = self.runtime.spawn(async move {
            let _alive = alive;
            serving.await
        });
        Ok(Listener { socket: copy, task: task.abort_handle(), ended })
    }
}

pub fn open_socket(netns: &Netns, protocol: Protocol, like: SocketAddr) -> io::Result<Socket> {
    let kind = if protocol == Protocol::Udp { Type::DGRAM } else { Type::STREAM };
    let open = || Socket::new(Domain::for_address(like), kind, Some(i32::from(protocol.number()).into()));
    netns.run(open).map_err(io::Error::other)?
}

/// Its port is free once it has been dropped.
struct Listener {
    socket: Socket,
    task: AbortHandle,
    ended: mpsc::Receiver<()>,
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
        let _ = self.ended.recv();
        // A child that another thread has just forked holds the socket too, until its exec.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

async fn connections(socket: Socket, line: impl Fn(SocketAddr) -> String) -> io::Result<()> {
    let listener = TcpListener::from_std(socket.into())?;
    loop {
        match listener.accept().await {
            Ok((stream, client)) => drop(tokio::spawn(converse(stream, line(client)))),
            // Most likely out of descriptors, until some connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// Answers each HTTP request, and each line that is not the start of one.
async fn converse(stream: TcpStream, answer: String) -> io::Result<()> {
    // SCTP refuses it.
    let _ = stream.set_nodelay(true);
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = (&mut stream).take(MAX_HEAD_BYTES);
        let mut next_line = async || -> io::Result<String> {
            let mut line = Vec::new();
            match head.read_until(b'\n', &mut line).await? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                _ => Ok(String::from_utf8_lossy(line.trim_ascii()).to_ascii_lowercase()),
            }
        };
        let request = next_line().await?;
        let Some((_, minor)) = request.rsplit_once(" http/1.") else {
            stream.write_all(answer.as_bytes()).await?;
            continue;
        };
        let (mut close, mut body_bytes) = (minor == "0", 0);
        while let Some((name, value)) = next_line().await?.split_once(':') {
            match (name, value.trim()) {
                ("connection", "close") | ("transfer-encoding", _) => close = true,
                ("content-length", length) => body_bytes = length.parse().unwrap_or(0),
                _ => {}
            }
        }
        tokio::io::copy(&mut (&mut stream).take(body_bytes), &mut tokio::io::sink()).await?;
        let reply = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: {}\r\n\r\n{}",
            answer.len(),
            if close { "close" } else { "keep-alive" },
            if request.starts_with("head ") { "" } else { &answer },
        );
        stream.write_all(reply.as_bytes()).await?;
        if close {
            return Ok(());
        }
    }
}

async fn datagrams(socket: Socket, reply: impl Fn(&[u8], SocketAddr) -> Option<Vec<u8>>) -> io::Result<()> {
    let socket = UdpSocket::from_std(socket.into())?;
    loop {
        // An error concerns one client only.
        let _ = socket.async_io(Interest::READABLE, || answer_datagram(&socket, &reply)).await;
    }
}

/// Answers from the address that was asked, which on a node need not be the one that routing picks.
fn answer_datagram(
    socket: &UdpSocket,
    reply: impl Fn(&[u8], SocketAddr) -> Option<Vec<u8>>,
) -> io::Result<()> {
    let (mut bytes, mut control) = ([0; 2048], nix::cmsg_space!(nix::libc::in6_pktinfo));
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let (socket, flags) = (socket.as_raw_fd(), MsgFlags::empty());
    let received = socket::recvmsg::<SockaddrStorage>(socket, &mut parts, Some(&mut control), flags)?;
    let (length, asked) = (received.bytes, received.cmsgs()?.next());
    let Some(sender) = received.address else { return Ok(()) };
    let client = (sender.as_sockaddr_in().map(|&v4| SocketAddr::from(v4)))
        .or(sender.as_sockaddr_in6().map(|&v6| SocketAddr::from(v6)));
    let source = match &asked {
        Some(ControlMessageOwned::Ipv4PacketInfo(info)) => Some(ControlMessage::Ipv4PacketInfo(info)),
        Some(ControlMessageOwned::Ipv6PacketInfo(info)) => Some(ControlMessage::Ipv6PacketInfo(info)),
        _ => None,
    };
    if let Some(reply) = client.and_then(|client| reply(&bytes[..length], client)) {
        // A full send buffer must not be taken for an empty receive queue.
        let _ = socket::sendmsg(socket, &[IoSlice::new(&reply)], source.as_slice(), flags, Some(&sender));
    }
    Ok(())
}

/// The query itself, marked as a recursive server's NXDOMAIN.
fn no_such_name(query: &[u8]) -> Option<Vec<u8>> {
    const RESPONSE: u8 = 0x80;
    const RECURSION_AVAILABLE_NXDOMAIN: u8 = 0x83;
    let mut reply = (query.len() > 12 && query[2] & RESPONSE == 0).then(|| query.to_vec())?;
    reply[2] |= RESPONSE;
    reply[3] = RECURSION_AVAILABLE_NXDOMAIN;
    Some(reply)
}
