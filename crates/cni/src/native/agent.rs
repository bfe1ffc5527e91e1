//! The plugin's side of the agent's socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use podwire_model::Name;
use podwire_model::control::{MAX_REQUEST_BYTES, PodNetwork, Reply, Request, SOCKET_FILE};
use podwire_model::host::Attachment;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::backoff::Backoff;
use crate::protocol::{Code, Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// What one attempt gets even when the time is up.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
/// How an earlier release's agent says so. After any other failure, a pod could get another namespace's range.
const UNKNOWN_REQUEST: &str = "does not know this request";

/// Asks again while the agent is absent or not ready, up to one deadline for all requests.
pub struct Agent {
    socket: PathBuf,
    deadline: Instant,
    connection: Option<UnixStream>,
}

impl Agent {
    pub fn new(run_dir: &Path, patience: Duration) -> Agent {
        Agent { socket: run_dir.join(SOCKET_FILE), deadline: Instant::now() + patience, connection: None }
    }

    /// For waiting on the agent's behalf, within the same deadline.
    pub fn pauses(&self) -> Backoff {
        Backoff::until(self.deadline, LONGEST_PAUSE)
    }

    pub fn pod_network(&mut self, namespace: Option<&Name>) -> Result<PodNetwork> {
        let reply = match namespace.map(|namespace| self.ask(&Request::PodNetworkIn(namespace.clone()))) {
            Some(Ok(Reply::Failed(cause))) if cause.contains(UNKNOWN_REQUEST) => {
                self.ask(&Request::PodNetwork)?
            }
            Some(reply) => reply?,
            None => self.ask(&Request::PodNetwork)?,
        };
        match reply {
            Reply::PodNetwork(network) if !network.ranges.is_empty() || network.may_grow => Ok(network),
            Reply::PodNetwork(_) => {
                Code::TryLater.fail("this node has no pod range yet; see its spec.podCIDRs")
            }
            other => Err(failure(&other)),
        }
    }

    pub fn admit(&mut self, attachment: Attachment) -> Result<()> {
        match self.ask(&Request::Admit(attachment))? {
            Reply::Done => Ok(()),
            other => Err(failure(&other)),
        }
    }

    fn ask(&mut self, request: &Request) -> Result<Reply> {
        let mut pauses = self.pauses();
        loop {
            let obstacle = match self.exchange(request) {
                Ok(Reply::NotReady(reason)) => format!("is not ready: {reason}"),
                Ok(reply) => return Ok(reply),
                Err(cause) => format!("does not answer at {}: {cause}", self.socket.display()),
            };
            if !pauses.pause() {
                return Code::TryLater
                    .fail(format_args!("the podwire agent {obstacle}; see the log of its pod on this node"));
            }
        }
    }

    /// Keeps the connection only after a whole reply, so that a late one is never taken for the next.
    fn exchange(&mut self, request: &Request) -> io::Result<Reply> {
        let timeout = self.deadline.saturating_duration_since(Instant::now()).max(SHORTEST_ATTEMPT);
        let mut connection = self.connection.take().map_or_else(|| self.connect(timeout), Ok)?;
        connection.set_read_timeout(Some(timeout))?;
        let mut line = serde_json::to_vec(request)?;
        line.push(b'\n');
        connection.write_all(&line)?;
        line.clear();
        match BufReader::new((&connection).take(MAX_REQUEST_BYTES as u64)).read_until(b'\n', &mut line) {
            Ok(0) => return Err(io::Error::other("it hung up")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(io::ErrorKind::TimedOut.into());
            }
            read => read?,
        };
        let reply = serde_json::from_slice(&line)?;
        self.connection = Some(connection);
        Ok(reply)
    }

    /// With a timeout, because connecting blocks once the backlog of a frozen agent is full.
    fn connect(&self, timeout: Duration) -> io::Result<UnixStream> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_write_timeout(Some(timeout))?;
        socket.connect(&SockAddr::unix(&self.socket)?)?;
        Ok(socket.into())
    }
}

fn failure(reply: &Reply) -> Error {
    let what = match reply {
        Reply::Failed(cause) => format!("failed: {cause}"),
        _ => format!("gave an answer to another question: {reply:?}"),
    };
    Error::new(Code::Internal, format_args!("the podwire agent {what}"))
}
