//! Hosts that answer, and clients that never stop asking. Every failed request is kept.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};
use parking_lot::{Mutex, RwLock};
use podwire_e2e::{DNS_ADDRESS, Netns, eventually};
use socket2::SockRef;

pub const PORT: u16 = 8080;
/// As long as a resolver waits. It outlasts a busy machine.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);

/// A pod, or the host outside. Dropping it lets go of its network, as a pod's end does.
pub struct Host {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub network: Netns,
    listener: TcpListener,
}

impl Host {
    pub fn new(name: &str, addresses: Vec<IpAddr>, network: Netns) -> Result<Arc<Host>> {
        let listener = network.run(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT))?))?;
        let accepting = listener.try_clone()?;
        thread::spawn(move || {
            while let Ok((mut stream, _)) = accepting.accept() {
                thread::spawn(move || {
                    while stream.read_exact(&mut [0]).and_then(|()| stream.write_all(b"!")).is_ok() {}
                });
            }
        });
        Ok(Arc::new(Host { name: name.into(), addresses, network, listener }))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

/// From the calling thread's network.
pub fn connect(to: SocketAddr, patience: Duration) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(&to, patience)?;
    stream.set_read_timeout(Some(patience))?;
    Ok(stream)
}

fn ask(mut stream: &TcpStream) -> io::Result<()> {
    stream.write_all(b"?")?;
    stream.read_exact(&mut [0])
}

#[derive(Default)]
pub struct Traffic {
    /// A client holds this for reading during each round, so no pod goes under a request.
    pods: RwLock<Vec<Arc<Host>>>,
    clients: Mutex<Vec<Client>>,
    requests: AtomicUsize,
    /// DNS queries that had to be sent again.
    repeats: AtomicUsize,
    failures: Mutex<Vec<String>>,
}

struct Client {
    name: String,
    stop: Arc<AtomicBool>,
    rounds: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Traffic {
    /// From now on the pod asks, and is asked by, every other, on new connections and on lasting ones.
    /// It also asks these Service addresses, and cluster DNS.
    pub fn add_pod(self: &Arc<Self>, pod: Arc<Host>, services: Vec<SocketAddr>) {
        self.pods.write().push(pod.clone());
        let mut lasting = Vec::<(SocketAddr, TcpStream)>::new();
        self.add_client(pod, services, move |traffic, from| {
            let pods = traffic.pods.read();
            let targets: Vec<SocketAddr> =
                pods.iter().flat_map(|pod| &pod.addresses).map(|&it| (it, PORT).into()).collect();
            lasting.retain(|(to, _)| targets.contains(to));
            for to in targets {
                let stream = connect(to, PATIENCE).and_then(|it| ask(&it).map(|()| it));
                match (traffic.note(from, to, stream), lasting.iter().find(|(other, _)| *other == to)) {
                    (_, Some((_, open))) => _ = traffic.note(from, format_args!("{to}, lasting"), ask(open)),
                    (stream, None) => lasting.extend(stream.map(|stream| (to, stream))),
                }
            }
            drop(pods);
            traffic.note(from, "cluster DNS", traffic.look_up());
        });
    }

    /// It asks these addresses over and over, and does `more` in each round.
    pub fn add_client(
        self: &Arc<Self>,
        host: Arc<Host>,
        targets: Vec<SocketAddr>,
        mut more: impl FnMut(&Traffic, &str) + Send + 'static,
    ) {
        let (stop, rounds) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let (traffic, stopped, counted, name) =
            (self.clone(), stop.clone(), rounds.clone(), host.name.clone());
        let thread = thread::spawn(move || {
            traffic.note(&host.name, "its own network", host.network.enter());
            while !stopped.load(Relaxed) {
                for &to in &targets {
                    let _no_pod_goes = traffic.pods.read();
                    traffic.note(&host.name, to, connect(to, PATIENCE).and_then(|stream| ask(&stream)));
                }
                more(&traffic, &host.name);
                counted.fetch_add(1, Relaxed);
                thread::sleep(PAUSE);
            }
        });
        self.clients.lock().push(Client { name, stop, rounds, thread });
    }

    /// Once no Service leads to it.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.pods.write().retain(|pod| pod.name != name);
        let client = self.clients.lock().extract_if(.., |client| client.name == name).next();
        let client = client.with_context(|| format!("{name} is no client"))?;
        client.stop.store(true, Relaxed);
        client.thread.join().ok().with_context(|| format!("{name}'s client panicked"))
    }

    /// Waits until every client has made a whole round since now. Nothing may have failed so far.
    pub fn check(&self, stage: &str) -> Result<()> {
        for client in self.clients.lock().iter() {
            let enough = client.rounds.load(Relaxed) + 2;
            eventually(120, &format!("{}'s requests", client.name), || {
                ensure!(
                    client.rounds.load(Relaxed) >= enough || !self.failures.lock().is_empty(),
                    "it is stuck"
                );
                Ok(())
            })?;
        }
        let failures = self.failures.lock();
        let first = &failures[..failures.len().min(20)];
        ensure!(failures.is_empty(), "{stage}: {} requests failed:\n{}", failures.len(), first.join("\n"));
        let (requests, repeats) = (self.requests.load(Relaxed), self.repeats.load(Relaxed));
        eprintln!("{stage}: {requests} requests, none failed, {repeats} DNS queries repeated");
        Ok(())
    }

    fn note<T, E: std::fmt::Display>(
        &self,
        from: &str,
        to: impl std::fmt::Display,
        outcome: Result<T, E>,
    ) -> Option<T> {
        self.requests.fetch_add(1, Relaxed);
        outcome.map_err(|error| self.failures.lock().push(format!("{from} to {to}: {error:#}"))).ok()
    }

    /// As a resolver does, it sends a query twice if need be. A refusal or a wrong answer is a failure.
    fn look_up(&self) -> Result<()> {
        let mut question = Message::query();
        question.add_query(Query::query(Name::from_ascii("web.default.svc.cluster.local.")?, RecordType::A));
        let mut buffer = [0; 512];
        let mut exchange = || {
            // In turn, because a port that comes up again by chance would follow its old conntrack entry.
            static TAKEN: AtomicU32 = AtomicU32::new(0);
            let port = 2000 + TAKEN.fetch_add(1, Relaxed) % 30_000;
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port as u16))?;
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.connect((DNS_ADDRESS, 53))?;
            socket.send(&question.to_vec().map_err(io::Error::other)?)?;
            socket.recv(&mut buffer)
        };
        let length = exchange().or_else(|error| {
            self.repeats.fetch_add(1, Relaxed);
            if error.kind() == ErrorKind::WouldBlock { exchange() } else { Err(error) }
        })?;
        let reply = Message::from_vec(&buffer[..length])?;
        ensure!(reply.answers.len() == 1, "the answer is {reply}");
        Ok(())
    }

    /// Waits until a host could do a round without a failure.
    pub fn await_readiness(host: &Host, services: &[SocketAddr]) -> Result<()> {
        eventually(90, &format!("Services and DNS to work for {}", host.name), || {
            host.network.run(|| {
                services.iter().try_for_each(|&to| ask(&connect(to, PATIENCE / 5)?))?;
                Traffic::default().look_up()
            })
        })
    }
}
