//! Sockets with addresses that are not the node's.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::Duration;

use nix::libc::EAFNOSUPPORT;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpSocket, TcpStream};

const BACKLOG: i32 = 4096;
/// A pod that is deleted says no goodbye.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15));

/// Absent on a kernel without the family.
pub(super) fn listen(address: SocketAddr) -> io::Result<Option<TcpListener>> {
    let listen = || {
        let socket = transparent(address)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG).map(|()| socket.into())
    };
    match listen() {
        Ok(listener) => Ok(Some(listener)),
        Err(error) if error.raw_os_error() == Some(EAFNOSUPPORT) => Ok(None),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))),
    }
}

pub(super) async fn dial(client: IpAddr, server: SocketAddr) -> io::Result<TcpStream> {
    let socket = transparent(server)?;
    // Lets connections to different servers share a port.
    setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
    socket.bind(&SocketAddr::new(client, 0).into())?;
    socket.set_tcp_nodelay(true)?;
    TcpSocket::from_std_stream(socket.into()).connect(server).await
}

fn transparent(peer: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(peer), Type::STREAM, None)?;
    // One flag serves both families.
    setsockopt(&socket, sockopt::IpTransparent, &true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
