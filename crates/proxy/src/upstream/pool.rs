//! One worker's connections to backends.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::{Failure, Link, Peer};
use crate::config::STREAMS;
use crate::tls::Connectors;

/// To one endpoint.
const MOST_IDLE: usize = 256;
const LONGEST_IDLE: Duration = Duration::from_secs(60);

pub(crate) struct Pool {
    peers: RefCell<HashMap<Peer, Rc<Links>>>,
    tls: Connectors,
}

#[derive(Default)]
struct Links {
    /// HTTP/1.1, the last used at the end.
    idle: RefCell<Vec<(Link, Instant)>>,
    /// HTTP/2.
    shared: RefCell<Vec<Rc<Shared>>>,
}

/// Each request holds a reference, and so does the pool.
struct Shared {
    /// Requests that come while it is opened wait for it.
    link: OnceCell<Link>,
    used: Cell<Instant>,
    retired: Cell<bool>,
}

/// The use of a connection for one request. Dropping it gives the connection back.
pub(crate) struct Lease {
    /// Absent only while this is dropped.
    link: Option<Link>,
    home: Home,
}

enum Home {
    Idle(Rc<Links>),
    Shared(Rc<Shared>),
    None,
}

impl Pool {
    pub fn new(tls: Connectors) -> Pool {
        Pool { peers: RefCell::default(), tls }
    }

    pub fn reuse(&self, peer: &Peer, idle_at_most: Option<Duration>) -> Option<Lease> {
        let peers = self.peers.borrow();
        let links = peers.get(peer)?;
        if peer.protocol.http2 {
            let shared = links.with_room()?;
            return Some(Lease { link: Some(shared.link.get()?.share()?), home: Home::Shared(shared) });
        }
        let mut idle = links.idle.borrow_mut();
        let (link, since) = std::iter::from_fn(|| idle.pop()).find(|(link, _)| !link.is_closed())?;
        // One that is too old is closed, since a new one will take its place.
        let fit = idle_at_most.is_none_or(|most| since.elapsed() < most);
        fit.then(|| Lease { link: Some(link), home: Home::Idle(links.clone()) })
    }

    pub async fn connect(&self, peer: &Peer, patience: Duration) -> Result<Lease, Failure> {
        let links = self.peers.borrow_mut().entry(peer.clone()).or_default().clone();
        let leased = async {
            if !peer.protocol.http2 {
                return Ok(Lease { link: Some(self.open(peer).await?), home: Home::Idle(links) });
            }
            let shared = links.with_room().unwrap_or_else(|| links.add_shared());
            let link = shared.link.get_or_try_init(|| self.open(peer)).await?.share();
            Ok(Lease { link, home: Home::Shared(shared) })
        };
        timeout(patience, leased).await.or(Err(Failure::ConnectTimeout))?
    }

    async fn open(&self, peer: &Peer) -> Result<Link, Failure> {
        let stream = TcpStream::connect(peer.address).await.or(Err(Failure::Unreachable))?;
        stream.set_nodelay(true).or(Err(Failure::Unreachable))?;
        if !peer.protocol.tls {
            return Link::open(stream, peer.protocol).await;
        }
        let name = peer.server_name.as_ref().and_then(|name| ServerName::try_from(name.to_string()).ok());
        let connector = if peer.protocol.http2 { &self.tls.http2 } else { &self.tls.http1 };
        let stream = connector.connect(name.unwrap_or(peer.address.ip().into()), stream).await;
        Link::open(stream.or(Err(Failure::Unreachable))?, peer.protocol).await
    }

    /// Closes what has been idle for long, and forgets what has closed.
    pub fn sweep(&self) {
        let now = Instant::now();
        self.peers.borrow_mut().retain(|_, links| {
            let (mut idle, mut shared) = (links.idle.borrow_mut(), links.shared.borrow_mut());
            idle.retain(|(link, since)| !link.is_closed() && now - *since < LONGEST_IDLE);
            shared.retain(|it| {
                it.is_usable() && (Rc::strong_count(it) > 1 || now - it.used.get() < LONGEST_IDLE)
            });
            !idle.is_empty() || !shared.is_empty() || Rc::strong_count(links) > 1
        });
    }
}

impl Links {
    fn with_room(&self) -> Option<Rc<Shared>> {
        let mut shared = self.shared.borrow_mut();
        shared.retain(|it| it.is_usable());
        shared.iter().find(|it| Rc::strong_count(it) <= it.most_streams()).cloned()
    }

    fn add_shared(&self) -> Rc<Shared> {
        let used = Cell::new(Instant::now());
        let shared = Rc::new(Shared { link: OnceCell::new(), used, retired: Cell::new(false) });
        self.shared.borrow_mut().push(shared.clone());
        shared
    }
}

impl Shared {
    fn is_usable(&self) -> bool {
        !self.retired.get() && !self.link.get().is_some_and(Link::is_closed)
    }

    fn most_streams(&self) -> usize {
        match self.link.get() {
            Some(Link::Http2 { most_streams, .. }) => most_streams.get(),
            _ => STREAMS as usize,
        }
    }
}

impl Lease {
    pub fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("a lease has a link until it is dropped")
    }

    /// No further request gets this connection. Those on it go on.
    pub fn retire(mut self) {
        if let Home::Shared(shared) = std::mem::replace(&mut self.home, Home::None) {
            shared.retired.set(true);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match (&self.home, self.link.take()) {
            (Home::Idle(links), Some(Link::Http1(berth))) if !berth.is_empty() => {
                let mut idle = links.idle.borrow_mut();
                if idle.len() < MOST_IDLE {
                    idle.push((Link::Http1(berth), Instant::now()));
                }
            }
            (Home::Shared(shared), _) => shared.used.set(Instant::now()),
            _ => {}
        }
    }
}
