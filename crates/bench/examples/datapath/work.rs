//! The three kinds of traffic, played from both ends by the calling thread.

use std::fmt;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::paths::{PORT, Path};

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
    path: &'a Path,
    listener: TcpListener,
    client: TcpStream,
    server: TcpStream,
    buffer: Vec<u8>,
}

impl Ends<'_> {
    pub fn connect(path: &Path) -> Result<Ends<'_>> {
        let listener = path.server.run(|| TcpListener::bind(("0.0.0.0", PORT)))??;
        let client = path
            .client
            .run(|| TcpStream::connect_timeout(&path.dialled, PATIENCE))?
            .with_context(|| path.name.clone())?;
        let (server, _) = listener.accept()?;
        for end in [&client, &server] {
            end.set_nodelay(true)?;
            end.set_read_timeout(Some(PATIENCE))?;
        }
        Ok(Ends { path, listener, client, server, buffer: vec![0; WRITE_BYTES] })
    }

    /// Seconds for one operation, over one slice.
    pub fn time(&mut self, work: Work) -> Result<f64> {
        self.path.client.enter()?;
        // Warms the caches that the other paths have just used.
        self.once(work)?;
        let (start, mut done) = (Instant::now(), 0u32);
        while start.elapsed() < SLICE {
            self.once(work).with_context(|| format!("{}: {work}", self.path.name))?;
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
                let _client = TcpStream::connect(self.path.dialled)?;
                // The server closes first, so that TIME_WAIT uses up none of the client's ports.
                self.listener.accept().map(drop)
            }
            Work::Write => client.write_all(buffer).and_then(|()| server.read_exact(buffer)),
        }
    }
}
