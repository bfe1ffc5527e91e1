//! Port 53 on each of the server's addresses.

mod batch;
mod tcp;
mod udp;

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use nix::sys::socket::{setsockopt, sockopt};
use podwire_model::dns::DNS_PORT;
use socket2::{Socket, Type};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub(crate) use tcp::MAX_CONNECTIONS;

use crate::error::explain_bind;
use crate::resolver::Resolver;

/// Room for a burst of some thousand queries. The kernel uses it only while they wait.
const UDP_BUFFER: usize = 2 << 20;
const BACKLOG: i32 = 1024;

/// Each wanted address, with the tasks that serve it or the reason why none do.
#[derive(Default)]
pub(crate) struct Listeners(BTreeMap<IpAddr, Result<JoinSet<()>, String>>);

impl Listeners {
    /// Tells whether any socket was opened or closed, or the wanted set changed.
    pub fn set(&mut self, addresses: &[IpAddr], resolver: &Arc<Resolver>) -> bool {
        let before = self.summary();
        self.0.retain(|address, listener| listener.is_ok() && addresses.contains(address));
        for &address in addresses {
            let listen = || listen(address, resolver).map_err(|error| explain_bind(address, &error));
            self.0.entry(address).or_insert_with(listen);
        }
        self.summary() != before
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.0.keys().copied()
    }

    pub fn faults(&self) -> Vec<String> {
        self.0.values().filter_map(|listener| listener.as_ref().err().cloned()).collect()
    }

    fn summary(&self) -> Vec<(IpAddr, bool)> {
        self.0.iter().map(|(&address, listener)| (address, listener.is_ok())).collect()
    }
}

fn listen(address: IpAddr, resolver: &Arc<Resolver>) -> io::Result<JoinSet<()>> {
    let datagrams = bind(address, Type::DGRAM)?;
    // Without NET_ADMIN, the system's limits apply.
    setsockopt(&datagrams, sockopt::RcvBufForce, &UDP_BUFFER)
        .or_else(|_| datagrams.set_recv_buffer_size(UDP_BUFFER))?;
    setsockopt(&datagrams, sockopt::SndBufForce, &UDP_BUFFER)
        .or_else(|_| datagrams.set_send_buffer_size(UDP_BUFFER))?;
    let datagrams = batch::watch(datagrams.into())?;
    let streams = bind(address, Type::STREAM)?;
    streams.set_tcp_nodelay(true)?;
    streams.listen(BACKLOG)?;
    let streams = TcpListener::from_std(streams.into())?;

    let mut tasks = JoinSet::new();
    tasks.spawn(udp::serve(Arc::new(datagrams), resolver.clone()));
    tasks.spawn(tcp::serve(streams, resolver.clone()));
    Ok(tasks)
}

/// The address need not be the node's yet.
fn bind(address: IpAddr, kind: Type) -> io::Result<Socket> {
    let address = SocketAddr::new(address, DNS_PORT);
    let socket = Socket::new(socket2::Domain::for_address(address), kind.nonblocking(), None)?;
    if address.is_ipv4() {
        socket.set_freebind_v4(true)?;
    } else {
        socket.set_freebind_v6(true)?;
        socket.set_only_v6(true)?;
    }
    // A predecessor's connections may linger.
    socket.set_reuse_address(kind == Type::STREAM)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
