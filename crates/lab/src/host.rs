//! A place to run things in: a pod, a node, or a host beside the cluster.

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use nix::sched::{CloneFlags, setns};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid};
use parking_lot::Mutex;
use podwire_kernel::netns::Netns;
use podwire_model::{Family, Name, ObjectName, Protocol};
use tokio::runtime::Handle;

use crate::resolver::Resolver;
use crate::responder::Responders;
use crate::{Answer, Connection};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A handle: it keeps the namespace alive, but not the lab.
#[derive(Clone)]
pub struct Host {
    pub name: Name,
    /// One per family, the primary one first.
    pub addresses: Vec<IpAddr>,
    pub(crate) netns: Arc<Netns>,
    pub(crate) resolver: Resolver,
    pub(crate) responders: Arc<Mutex<Responders>>,
}

impl Host {
    /// `node` is where a pod runs, and empty for any other host.
    pub(crate) fn new(
        who: &ObjectName,
        node: &str,
        netns: Arc<Netns>,
        addresses: Vec<IpAddr>,
        on: &Handle,
    ) -> Host {
        let widest = addresses.iter().copied().map(Family::of).max().unwrap_or(Family::V4);
        let responders = Arc::new(Mutex::new(Responders::new(on.clone(), Answer::from(who, node), widest)));
        Host { name: who.name.clone(), addresses, netns, resolver: Resolver::default(), responders }
    }

    /// Panics if the host has none of this family.
    #[track_caller]
    pub fn address(&self, family: Family) -> IpAddr {
        match family.first(&self.addresses) {
            Some(address) => address,
            None => panic!("{} has no {family} address", self.name),
        }
    }

    pub fn netns(&self) -> &Netns {
        &self.netns
    }

    /// Runs `work` inside, on a thread of its own. Sockets that it opens stay inside.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.netns.run(work).unwrap_or_else(|error| panic!("{}: {error}", self.name))
    }

    /// A program that runs in this host's network. It is killed when the thread that starts it ends.
    #[allow(unsafe_code)]
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let (netns, parent) = (self.netns.clone(), getpid());
        let enter = move || {
            setns(&*netns, CloneFlags::CLONE_NEWNET)?;
            set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before that took effect.
            if getppid() == parent { Ok(()) } else { Err(nix::Error::ESRCH.into()) }
        };
        let mut command = Command::new(program);
        // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(enter) };
        command
    }

    /// Starts a responder on a port, whatever the manifests say.
    pub fn respond(&self, protocol: Protocol, port: u16) -> io::Result<()> {
        self.responders.lock().respond(&self.netns, (protocol, port))
    }

    /// Stops the responder on a port, and keeps it stopped. Its open connections go on.
    pub fn silence(&self, protocol: Protocol, port: u16) {
        self.responders.lock().silence((protocol, port));
    }

    /// One request on a new TCP connection.
    pub fn tcp(&self, to: impl Into<SocketAddr>) -> io::Result<Answer> {
        self.probe(Protocol::Tcp, to, TIMEOUT)
    }

    /// One datagram from a new port.
    pub fn udp(&self, to: impl Into<SocketAddr>) -> io::Result<Answer> {
        self.probe(Protocol::Udp, to, TIMEOUT)
    }

    /// A refusal gives `ConnectionRefused`, and silence `TimedOut`.
    pub fn probe(
        &self,
        protocol: Protocol,
        to: impl Into<SocketAddr>,
        timeout: Duration,
    ) -> io::Result<Answer> {
        Connection::open(&self.netns, protocol, None, to.into(), timeout)?.ask()
    }

    pub fn connect(&self, protocol: Protocol, to: impl Into<SocketAddr>) -> io::Result<Connection> {
        Connection::open(&self.netns, protocol, None, to.into(), TIMEOUT)
    }

    pub fn connect_from(
        &self,
        protocol: Protocol,
        from: impl Into<SocketAddr>,
        to: impl Into<SocketAddr>,
    ) -> io::Result<Connection> {
        Connection::open(&self.netns, protocol, Some(from.into()), to.into(), TIMEOUT)
    }

    /// Looks a name up as this host's resolv.conf says. A name without such addresses gives `NotFound`.
    pub fn resolve(&self, name: &str, family: Family) -> io::Result<Vec<IpAddr>> {
        self.resolver.resolve(self, name, family)
    }

    pub fn resolv_conf(&self) -> String {
        self.resolver.to_string()
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.name, self.addresses)
    }
}
