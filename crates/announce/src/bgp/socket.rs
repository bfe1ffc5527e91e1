//! The TCP connection to a peer.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use podwire_model::balancer::{PeerAsn, SessionSettings};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::failure::Failure;

/// Long enough for three SYNs. A new attempt finds a router that is back sooner than TCP's back-off would.
const PATIENCE: Duration = Duration::from_secs(4);
/// The DSCP class CS6, which switches serve before the traffic that may be congesting them.
const NETWORK_CONTROL: u32 = 0xc0;
/// The kernel takes a whole table at once, and goes on sending it if the agent is killed.
const SEND_BUFFER: usize = 200 * 1024;

pub fn hop_limit(settings: &SessionSettings) -> u32 {
    if settings.ebgp_multihop || settings.peer_asn == PeerAsn::Exactly(settings.my_asn) { 255 } else { 1 }
}

pub async fn connect(settings: &SessionSettings) -> Result<TcpStream, Failure> {
    let socket = prepared(settings).map_err(Failure::Connect)?;
    if let Some(password) = settings.password.as_ref().filter(|password| !password.0.is_empty()) {
        sign(&socket, settings.address, password.0.as_bytes()).map_err(Failure::Password)?;
    }
    if let Some(source) = settings.source_address {
        socket.bind(&SocketAddr::new(source, 0).into()).map_err(Failure::SourceAddress)?;
    }
    let connecting = TcpSocket::from_std_stream(socket.into()).connect(settings.address);
    let connected = timeout(PATIENCE, connecting).await.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()));
    connected.map_err(Failure::Connect)
}

fn prepared(settings: &SessionSettings) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(settings.address), Type::STREAM.nonblocking(), None)?;
    if settings.address.is_ipv4() {
        socket.set_ttl_v4(hop_limit(settings))?;
        socket.set_tos_v4(NETWORK_CONTROL)?;
    } else {
        socket.set_unicast_hops_v6(hop_limit(settings))?;
        socket.set_tclass_v6(NETWORK_CONTROL)?;
    }
    socket.set_tcp_nodelay(true)?;
    socket.set_send_buffer_size(SEND_BUFFER)?;
    // A peer that talks but never reads would keep routes that were withdrawn long ago (RFC 9687).
    let hold =
        Duration::from_secs(if settings.hold_seconds == 0 { 240 } else { settings.hold_seconds.into() });
    socket.set_tcp_user_timeout(Some(2 * hold))?;
    // Without a hold time, nothing else notices a router that has forgotten the connection.
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(120)))?;
    Ok(socket)
}

/// The kernel's `struct tcp_md5sig`.
#[repr(C)]
struct Signature {
    peer: socket2::SockAddrStorage,
    flags: u8,
    prefix_length: u8,
    key_length: u16,
    link: i32,
    key: [u8; libc::TCP_MD5SIG_MAXKEYLEN],
}

/// Has the kernel sign and check every segment (RFC 2385).
#[allow(unsafe_code)]
fn sign(socket: &Socket, peer: SocketAddr, password: &[u8]) -> io::Result<()> {
    let mut key = [0; libc::TCP_MD5SIG_MAXKEYLEN];
    let too_long = || io::Error::other("it is longer than 80 bytes; shorten it, here and on the router");
    key.get_mut(..password.len()).ok_or_else(too_long)?.copy_from_slice(password);
    let (peer, key_length) = (SockAddr::from(peer).as_storage(), password.len() as u16);
    let signature = Signature { peer, flags: 0, prefix_length: 0, key_length, link: 0, key };
    let (value, length) = ((&raw const signature).cast(), size_of::<Signature>() as libc::socklen_t);
    // SAFETY: the kernel only reads `length` bytes at `value`, which is `signature`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_MD5SIG, value, length) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
