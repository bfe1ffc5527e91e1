//! Listening sockets, and the sharing of connections among the workers.

use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use podwire_model::http::Listener;
use prometheus_client::metrics::gauge::Gauge;
use socket2::{Domain, SockRef, Socket, Type};

use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use crate::server::Shared;
use crate::tls;

const BACKLOG: i32 = 4096;
/// After a want of descriptors or memory.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Entrance {
    pub listener: Listener,
    pub tls: Option<TlsAcceptor>,
    socket: TcpListener,
}

pub(crate) struct Accepted {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub entrance: Arc<Entrance>,
    pub seat: Seat,
}

/// Counts a connection for as long as it is held.
pub(crate) struct Seat {
    worker: Arc<AtomicUsize>,
    all: Gauge,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.worker.fetch_sub(1, Relaxed);
        self.all.dec();
    }
}

struct Usher {
    shared: Arc<Shared>,
    /// With the number of its connections.
    workers: Vec<(UnboundedSender<Accepted>, Arc<AtomicUsize>)>,
}

/// The thread that accepts. When this is dropped it ends, and so do the workers.
pub(crate) struct Acceptor {
    usher: Arc<Usher>,
    runtime: Handle,
    _running: oneshot::Sender<()>,
}

/// Listens until it is dropped.
pub(crate) struct Port {
    pub entrance: Arc<Entrance>,
    task: JoinHandle<()>,
}

impl Acceptor {
    pub fn start(shared: Arc<Shared>, workers: Vec<UnboundedSender<Accepted>>) -> io::Result<Acceptor> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (_running, dropped) = oneshot::channel();
        let handle = runtime.handle().clone();
        thread::Builder::new().name("http-accept".into()).spawn(move || runtime.block_on(dropped))?;
        let workers = workers.into_iter().map(|worker| (worker, Arc::default())).collect();
        Ok(Acceptor { usher: Arc::new(Usher { shared, workers }), runtime: handle, _running })
    }

    pub fn open(&self, port: u16, listener: &Listener) -> io::Result<Port> {
        let tls = listener.tls.then(|| tls::acceptor(self.usher.shared.clone(), listener.door.clone()));
        let tls = tls.transpose().map_err(io::Error::other)?;
        let entrance = Arc::new(Entrance { listener: listener.clone(), tls, socket: bind(port)? });
        let _context = self.runtime.enter();
        let watched = tokio::net::TcpListener::from_std(entrance.socket.try_clone()?)?;
        Ok(Port { task: self.runtime.spawn(self.usher.clone().attend(watched, entrance.clone())), entrance })
    }

    /// Takes in those who have already connected, whom closing would reset.
    pub fn close(&self, port: Port) {
        for (stream, address) in (0..BACKLOG).map_while(|_| port.entrance.socket.accept().ok()) {
            if stream.set_nonblocking(true).is_ok() {
                self.usher.admit(stream, address, &port.entrance);
            }
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.task.abort();
        // Frees the port at once, though connections still refer to the entrance.
        let _ = SockRef::from(&self.entrance.socket).shutdown(Shutdown::Read);
    }
}

impl Usher {
    async fn attend(self: Arc<Usher>, socket: tokio::net::TcpListener, entrance: Arc<Entrance>) {
        loop {
            match socket.accept().await.and_then(|(stream, address)| Ok((stream.into_std()?, address))) {
                Ok((stream, address)) => self.admit(stream, address, &entrance),
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    fn admit(&self, stream: TcpStream, address: SocketAddr, entrance: &Arc<Entrance>) {
        let all = &self.shared.metrics.connections;
        let least_busy = self.workers.iter().min_by_key(|(_, seats)| seats.load(Relaxed));
        match least_busy.filter(|_| (all.get() as usize) < self.shared.limits.connections) {
            Some((worker, seats)) => {
                seats.fetch_add(1, Relaxed);
                all.inc();
                let seat = Seat { worker: seats.clone(), all: all.clone() };
                // A worker is gone only when the proxy ends.
                let _ = worker.send(Accepted { stream, address, entrance: entrance.clone(), seat });
            }
            None => self.shared.metrics.count_refused(),
        }
    }
}

/// On both families, or on IPv4 where the kernel has no IPv6.
fn bind(port: u16) -> io::Result<TcpListener> {
    let (socket, address) = match Socket::new(Domain::IPV6, Type::STREAM, None) {
        Ok(socket) => {
            socket.set_only_v6(false)?;
            (socket, SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))
        }
        Err(_) => (Socket::new(Domain::IPV4, Type::STREAM, None)?, (Ipv4Addr::UNSPECIFIED, port).into()),
    };
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
