//! The three kinds of traffic, played from both ends by the calling thread.
//!
//! A veth delivers in the sender's own system call, so one pinned thread that plays both ends pays for
//! the whole path. All paths exist side by side and take turns in slices of a few milliseconds, and the
//! median of the rounds' ratios counts: a machine's noise then hits all paths alike.

use std::fmt;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use podwire_kernel::netns::Netns;

use crate::median;

/// Where servers listen.
pub const PORT: u16 = 8080;
const SLICE: Duration = Duration::from_millis(3);
const PATIENCE: Duration = Duration::from_secs(5);
const REQUEST_BYTES: usize = 64;
const WRITE_BYTES: usize = 60_000;

#[derive(Clone, Copy)]
pub enum Work {
    /// 64 bytes each way on an open connection.
    Request,
    /// Connect, accept and close both ends.
    Connection,
    /// 60 kB one way.
    Write,
}

impl Work {
    pub const ALL: [Work; 3] = [Work::Request, Work::Connection, Work::Write];
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Work::Request => "request and reply",
            Work::Connection => "new connection",
            Work::Write => "60 kB write",
        })
    }
}

pub struct Ends<'a> {
    name: String,
    client_network: &'a Netns,
    dialled: SocketAddr,
    listener: TcpListener,
    client: TcpStream,
    server: TcpStream,
    buffer: Vec<u8>,
}

/// By kind of work, path and round: seconds for one operation.
pub struct Costs([Vec<Vec<f64>>; Work::ALL.len()]);

impl Costs {
    pub fn ratio(&self, work: Work, of: usize, to: usize) -> f64 {
        let costs = &self.0[work as usize];
        median(&mut costs[of].iter().zip(&costs[to]).map(|(of, to)| of / to).collect::<Vec<_>>())
    }

    pub fn seconds(&self, work: Work, path: usize) -> f64 {
        median(&mut self.0[work as usize][path].clone())
    }
}

pub fn take_turns(paths: &mut [Ends], rounds: usize) -> Result<Costs> {
    let pinned = || {
        let mut here = CpuSet::new();
        here.set(sched_getcpu()?)?;
        sched_setaffinity(Pid::from_raw(0), &here)?;
        let count = paths.len();
        let mut costs = Work::ALL.map(|_| vec![Vec::new(); count]);
        for (work, costs) in Work::ALL.into_iter().zip(&mut costs) {
            for (round, turn) in (0..rounds).flat_map(|round| (0..count).map(move |turn| (round, turn))) {
                // No path always follows the same one.
                let path = if round % 2 == 0 { round + turn } else { round + count - turn } % count;
                costs[path].push(paths[path].time(work)?);
            }
        }
        Ok(Costs(costs))
    };
    std::thread::scope(|scope| scope.spawn(pinned).join())
        .unwrap_or_else(|cause| std::panic::resume_unwind(cause))
}

impl<'a> Ends<'a> {
    /// `dialled` must lead to [`PORT`] in `server`.
    pub fn connect(
        name: &str,
        client_network: &'a Netns,
        server: &Netns,
        dialled: SocketAddr,
    ) -> Result<Ends<'a>> {
        let listener = server.run(|| TcpListener::bind(("0.0.0.0", PORT)))??;
        let dial = || TcpStream::connect_timeout(&dialled, PATIENCE);
        let client = client_network.run(dial)?.with_context(|| name.to_owned())?;
        let (server, _) = listener.accept()?;
        for end in [&client, &server] {
            end.set_nodelay(true)?;
            end.set_read_timeout(Some(PATIENCE))?;
        }
        Ok(Ends {
            name: name.into(),
            client_network,
            dialled,
            listener,
            client,
            server,
            buffer: vec![0; WRITE_BYTES],
        })
    }

    /// Seconds for one operation, over one slice.
    fn time(&mut self, work: Work) -> Result<f64> {
        self.client_network.enter()?;
        // Warms the caches that the other paths have just used.
        self.once(work)?;
        let (start, mut done) = (Instant::now(), 0u32);
        while start.elapsed() < SLICE {
            self.once(work).with_context(|| format!("{}: {work}", self.name))?;
            done += 1;
        }
        Ok(start.elapsed().as_secs_f64() / f64::from(done))
    }

    fn once(&mut self, work: Work) -> std::io::Result<()> {
        let Ends { client, server, buffer, .. } = self;
        match work {
            Work::Request => {
                let message = &mut buffer[..REQUEST_BYTES];
                client.write_all(message)?;
                server.read_exact(message)?;
                server.write_all(message)?;
                client.read_exact(message)
            }
            Work::Connection => {
                let _client = TcpStream::connect(self.dialled)?;
                // The server closes first, so that TIME_WAIT uses up none of the client's ports.
                self.listener.accept().map(drop)
            }
            Work::Write => client.write_all(buffer).and_then(|()| server.read_exact(buffer)),
        }
    }
}
