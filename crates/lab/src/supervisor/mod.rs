//! A lab that outlives the command that started it: one background process holds it and takes requests.
//!
//! That process listens on an abstract socket, which names the lab and goes away with it.

mod enter;
mod protocol;
mod server;

use std::fs;
use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use enter::{Place, hold_processes};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use podwire_model::Name;
use podwire_model::facts::Facts;
use podwire_source::manifests::Input;
use podwire_source::simulate::Applied;
pub use protocol::Plan;
use protocol::{Request, receive, send};
use serde::de::DeserializeOwned;
pub use server::serve;

use crate::Description;

pub const DEFAULT_NAME: &str = "default";

/// The names of the labs that are up.
pub fn running() -> Vec<String> {
    let sockets = fs::read("/proc/thread-self/net/unix").unwrap_or_default();
    let marker = format!(" @{}", protocol::SOCKET_PREFIX);
    let mut names: Vec<String> = (String::from_utf8_lossy(&sockets).lines())
        .filter_map(|line| Some(line.split_once(&marker)?.1.to_owned()))
        .filter(|name| protocol::address(name).is_ok())
        .collect();
    names.sort();
    names.dedup();
    names
}

/// Each node's name and its agent's socket. With no name given and no lab up, there are none.
pub fn agent_sockets(name: Option<&str>) -> Result<Vec<(Name, PathBuf)>> {
    if name.is_none() && running().is_empty() {
        return Ok(Vec::new());
    }
    Supervised::find(name)?.ask(&Request::Sockets)
}

/// A lab in another process.
pub struct Supervised {
    pub name: String,
}

impl Supervised {
    /// Starts `binary lab supervise`. Should this process end before the lab is up, so does the lab.
    pub fn up(binary: &Path, plan: &Plan) -> Result<(Supervised, Applied)> {
        protocol::address(&plan.name)?;
        crate::check_privileges()?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut child = (Command::new(binary).args(["lab", "supervise"]).current_dir("/"))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {}", binary.display()))?;
        let started = send(&ours, plan).and_then(|()| outcome(&ours)).and_then(|applied| {
            send(&ours, &protocol::Stay)?;
            Ok((Supervised { name: plan.name.clone() }, applied))
        });
        drop(ours);
        started.inspect_err(|_| drop(child.wait()))
    }

    /// Without a name: the only lab, or else the one named `default`.
    pub fn find(name: Option<&str>) -> Result<Supervised> {
        let labs = running();
        let wanted = match (name, &labs[..]) {
            (None, []) => bail!("no lab is up; start one with `podwire lab up -f PATH`"),
            (None, [only]) => only,
            _ => name.unwrap_or(DEFAULT_NAME),
        };
        protocol::address(wanted)?;
        ensure!(!labs.is_empty(), "no lab is up; start one with `podwire lab up --name {wanted} -f PATH`");
        let known = labs.iter().any(|lab| lab == wanted);
        ensure!(known, "no lab is named {wanted}; give --name with one of: {}", labs.join(", "));
        Ok(Supervised { name: wanted.into() })
    }

    pub fn apply(&self, inputs: Vec<Input>) -> Result<Applied> {
        self.ask(&Request::Apply(inputs))
    }

    pub fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.ask(&Request::Delete { kind: kind.into(), name: name.into() })
    }

    pub fn describe(&self) -> Result<Description> {
        self.ask(&Request::Describe)
    }

    pub fn facts(&self) -> Result<Facts> {
        self.ask(&Request::Facts)
    }

    pub fn log(&self, node: &str) -> Result<String> {
        self.ask(&Request::Log(node.into()))
    }

    /// A pod, a workload's first pod, a node or `outside`.
    pub fn place(&self, name: &str) -> Result<Place> {
        self.ask(&Request::Place(name.into()))
    }

    /// Returns once nothing is left. A supervisor that does not answer is killed, to the same effect.
    pub fn down(&self) -> Result<()> {
        let (stream, supervisor) = self.connect()?;
        stream.set_read_timeout(Some(std::time::Duration::from_secs(10)))?;
        if send(&stream, &Request::Down).and_then(|()| outcome::<()>(&stream)).is_err() && self.is_up() {
            kill(supervisor, Signal::SIGKILL)?;
        }
        drop(stream);
        crate::poll(|| (!self.is_up()).then_some(())).context("the lab's supervisor does not end")
    }

    fn is_up(&self) -> bool {
        running().contains(&self.name)
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let (stream, _) = self.connect()?;
        send(&stream, request)?;
        outcome(&stream)
    }

    fn connect(&self) -> Result<(UnixStream, Pid)> {
        let stream = UnixStream::connect_addr(&protocol::address(&self.name)?)
            .with_context(|| format!("cannot reach the lab {}", self.name))?;
        let supervisor =
            protocol::trusted_peer(&stream).with_context(|| match nix::unistd::geteuid().is_root() {
                true => format!("another user holds the lab name {}; choose another with --name", self.name),
                false => format!("the lab {} belongs to root; run the same command with sudo", self.name),
            })?;
        Ok((stream, supervisor))
    }
}

fn outcome<T: DeserializeOwned>(stream: &UnixStream) -> Result<T> {
    let reply: io::Result<Result<T, String>> = receive(&mut BufReader::new(stream));
    reply.context("the lab's supervisor gave no answer")?.map_err(|error| anyhow!(error))
}
