//! Keeps up the lanes. Each pod and host has one thread in its network, which asks and answers.
//!
//! A question is one line: the node that ought to drop it, or `-`, and then who asks. So the receiver of a
//! forbidden one knows it, whatever addresses the two have, and even if no answer finds its way back.

use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::RcvBufForce;
use parking_lot::Mutex;
use podwire_e2e::probe::{self, PORTS, Protocol};
use podwire_e2e::{Netns, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, sleep_until, timeout};

use crate::journal::{Harm, Journal};
use crate::lanes::Lane;

/// In paces. It outlasts a busy machine. No datagram is sent twice, so a single lost one is a failure.
const PATIENCE: u32 = 12;
/// Lanes are many and out of step, so that a node still sees a question every few milliseconds.
pub const PACE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Traffic {
    pub journal: Arc<Journal>,
    actors: BTreeMap<String, Actor>,
    lanes: BTreeMap<Lane, (JoinHandle<()>, Arc<Mutex<Progress>>)>,
    /// Allowed questions that were answered, and forbidden ones that were not.
    tally: Arc<[AtomicU64; 2]>,
}

/// Dropping it ends the thread, and lets go of the network.
struct Actor {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

/// When the last question of each outcome was asked.
#[derive(Default)]
struct Progress {
    answered: Option<Instant>,
    unanswered: Option<Instant>,
}

impl Traffic {
    pub fn has(&self, name: &str) -> bool {
        self.actors.contains_key(name)
    }

    /// From now on it answers. Returns how many datagrams reached it before that.
    pub fn enlist(&mut self, name: &str, network: &Netns) -> Result<u64> {
        let witness = Witness { name: name.into(), journal: self.journal.clone() };
        let (actor, early) = network.run(|| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            for local in PORTS.map(|port| (Ipv6Addr::UNSPECIFIED, port)) {
                runtime.spawn(witness.clone().answer_tcp(runtime.block_on(TcpListener::bind(local))?));
                let socket = runtime.block_on(UdpSocket::bind(local))?;
                // Or a busy machine would lose datagrams here, and the network get the blame.
                setsockopt(&socket, RcvBufForce, &(4 << 20))?;
                runtime.spawn(witness.clone().answer_udp(socket));
            }
            let (stop, stopped) = oneshot::channel();
            let actor = Actor { runtime: runtime.handle().clone(), _stop: stop };
            thread::spawn(move || runtime.block_on(stopped));
            Ok((actor, datagrams_to_closed_ports()?))
        })?;
        self.actors.insert(name.into(), actor);
        Ok(early)
    }

    pub fn dismiss(&mut self, name: &str) {
        self.stop(|lane| lane.client == name);
        self.actors.remove(name);
    }

    pub fn stop(&mut self, is_over: impl Fn(&Lane) -> bool) {
        self.lanes.extract_if(.., |lane, _| is_over(lane)).for_each(|(_, (task, _))| task.abort());
    }

    /// Those that run already keep their connections.
    pub fn keep_up(&mut self, lanes: Vec<Lane>) {
        self.stop(|lane| !lanes.contains(lane));
        for (number, lane) in (0..).zip(lanes) {
            self.lanes.entry(lane).or_insert_with_key(|lane| {
                let progress = Arc::<Mutex<Progress>>::default();
                let client = Client {
                    lane: lane.clone(),
                    journal: self.journal.clone(),
                    tally: self.tally.clone(),
                    progress: progress.clone(),
                    connection: None,
                };
                (
                    self.actors[&lane.client].runtime.spawn(client.run(PACE * (number * 61 % 256) / 256)),
                    progress,
                )
            });
        }
    }

    /// Waits until each lane has asked anew, and got an answer if it is allowed or `all_open`, and else none.
    pub fn await_round(&self, all_open: bool) -> Result<()> {
        let now = Some(Instant::now());
        eventually(60, "a round of every lane", || {
            let is_behind = |lane: &Lane, progress: &Progress| match lane.barrier {
                Some(_) if !all_open => progress.unanswered < now,
                _ => progress.answered < now,
            };
            let behind = self.lanes.iter().filter(|(lane, (_, progress))| is_behind(lane, &progress.lock()));
            let behind: Vec<_> = behind.map(|(lane, _)| lane.to_string()).collect();
            ensure!(
                behind.is_empty(),
                "{} are behind:\n{}",
                behind.len(),
                behind[..behind.len().min(20)].join("\n")
            );
            Ok(())
        })
    }

    pub fn summary(&self) -> String {
        let ([answered, dropped], lanes) =
            (self.tally.each_ref().map(|it| it.load(Relaxed)), self.lanes.len());
        format!("{lanes} lanes; so far {answered} allowed questions answered, {dropped} forbidden ones not")
    }
}

/// Of the calling thread's network.
fn datagrams_to_closed_ports() -> Result<u64> {
    let [v4, v6] = ["snmp", "snmp6"].map(|file| fs::read_to_string(format!("/proc/thread-self/net/{file}")));
    let (v4, v6) = (v4?, v6?);
    let v4 = v4.lines().rfind(|line| line.starts_with("Udp:")).and_then(|line| line.split(' ').nth(2));
    let v6 = v6.lines().find_map(|line| line.strip_prefix("Udp6NoPorts"));
    [v4, v6].into_iter().map(|count| Ok(count.context("no counter NoPorts")?.trim().parse::<u64>()?)).sum()
}

#[derive(Clone)]
struct Witness {
    name: Arc<str>,
    journal: Arc<Journal>,
}

impl Witness {
    fn hear(&self, question: &[u8], from: SocketAddr) {
        let question = String::from_utf8_lossy(question);
        if let Some((barrier, who)) = question.trim_end().split_once(' ').filter(|(word, _)| *word != "-") {
            let what = format!("{} heard {who}, from {}", self.name, from.ip().to_canonical());
            self.journal.report(Harm::Leak, &[barrier.into()], Instant::now(), what);
        }
    }

    async fn answer_tcp(self, listener: TcpListener) {
        while let Ok((mut stream, from)) = listener.accept().await {
            let witness = self.clone();
            tokio::spawn(async move {
                let mut buffer = [0; 256];
                // A client whose pod is deleted may never be heard to close.
                while let Ok(Ok(length @ 1..)) = timeout(20 * PATIENCE * PACE, stream.read(&mut buffer)).await
                {
                    witness.hear(&buffer[..length], from);
                    let _ = stream.write_all(&buffer[..length]).await;
                }
            });
        }
    }

    async fn answer_udp(self, socket: UdpSocket) {
        let mut buffer = [0; 256];
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            self.hear(&buffer[..length], from);
            let _ = socket.send_to(&buffer[..length], from).await;
        }
    }
}

enum Connection {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

struct Client {
    lane: Lane,
    journal: Arc<Journal>,
    tally: Arc<[AtomicU64; 2]>,
    progress: Arc<Mutex<Progress>>,
    connection: Option<Connection>,
}

impl Client {
    async fn run(mut self, delay: Duration) {
        let (lane, pace) = (self.lane.clone(), PACE / self.lane.to.len() as u32);
        let words = format!("{} {lane}", lane.barrier.as_deref().unwrap_or("-"));
        sleep(delay).await;
        for (number, &to) in lane.to.iter().cycle().enumerate() {
            // Other nodes admit a new pod a moment later, so a lane counts from its first answer.
            let (began, counts) =
                (Instant::now(), lane.barrier.is_none() && self.progress.lock().answered.is_some());
            let question = format!("{words} #{number}\n");
            // Step by step, so that a stall of this whole process uses up only one.
            let patience = async {
                for _ in 0..if counts { PATIENCE } else { 1 } {
                    sleep(pace).await;
                }
            };
            let outcome = tokio::select! {
                biased;
                outcome = self.ask(to, question.as_bytes()) => outcome,
                () = patience => Err(io::ErrorKind::TimedOut.into()),
            };
            if outcome.is_ok() == lane.barrier.is_none() {
                self.tally[usize::from(outcome.is_err())].fetch_add(1, Relaxed);
            }
            if let Some(error) = outcome.as_ref().err().filter(|_| counts) {
                let harm = if lane.outlasts_the_rules() { Harm::Break } else { Harm::Failure };
                self.journal.report(harm, &lane.nodes, began, format!("{lane}: {error}"));
            }
            match outcome {
                Ok(()) => self.progress.lock().answered = Some(began),
                Err(_) => self.progress.lock().unanswered = Some(began),
            }
            // A lasting UDP flow keeps its port, and so its entry in conntrack, whatever happens.
            if !lane.lasting || outcome.is_err() && lane.protocol == Protocol::Tcp {
                self.connection = None;
            }
            sleep_until((began + pace).into()).await;
        }
    }

    async fn ask(&mut self, to: SocketAddr, question: &[u8]) -> io::Result<()> {
        let connection = match self.connection.take() {
            Some(open) => open,
            None => self.open(to).await?,
        };
        let mut answer = vec![0; question.len()];
        match self.connection.insert(connection) {
            Connection::Tcp(stream) => {
                stream.write_all(question).await?;
                stream.read_exact(&mut answer).await?;
            }
            Connection::Udp(socket) => {
                socket.send(question).await?;
                while answer != question {
                    socket.recv(&mut answer).await?;
                }
            }
        }
        Ok(())
    }

    async fn open(&self, to: SocketAddr) -> io::Result<Connection> {
        if self.lane.protocol == Protocol::Udp {
            let socket = probe::udp_socket(to)?;
            socket.set_nonblocking(true)?;
            return UdpSocket::from_std(socket).map(Connection::Udp);
        }
        let (began, stream) = (Instant::now(), TcpStream::connect(to).await?);
        if self.lane.barrier.is_some() {
            self.journal.report(
                Harm::Leak,
                self.lane.barrier.as_slice(),
                began,
                format!("{}: connected", self.lane),
            );
        }
        Ok(Connection::Tcp(stream))
    }
}
