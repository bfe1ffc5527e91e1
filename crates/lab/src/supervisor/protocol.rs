//! What commands and a supervisor say to each other: one line of JSON each way.

use std::io::{self, BufRead, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use anyhow::{Result, bail, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, geteuid};
use podwire_model::settings::Settings;
use podwire_model::{Family, Printable};
use podwire_source::manifests::{self, Input, Manifest};
use podwire_source::simulate::{Applied, Layout, Simulation};
use podwire_source::snapshot::Snapshot;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Description;
use crate::lab::{admit, refusals};

pub const SOCKET_PREFIX: &str = "podwire-lab/";
const VERSION: u32 = 1;
/// Room for the most manifests allowed, with their escapes.
const MAX_LINE_BYTES: u64 = 3 * manifests::MAX_BYTES;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub nodes: usize,
    pub families: Vec<Family>,
    pub settings: Settings,
    pub inputs: Vec<Input>,
}

impl Plan {
    /// What the lab would hold, found without starting anything.
    pub fn rehearse(&self) -> Result<(Description, Applied)> {
        let mut cluster = Simulation::new(Layout::new(self.nodes, &self.families))?;
        let mut applied = admit(&mut cluster, &parse(&self.inputs)?)?;
        crate::lab::provide_ingress(&mut cluster, &self.settings)?;
        cluster.invent_addresses();
        applied.warnings.extend(refusals(&cluster, &Snapshot::new(0, cluster.changes()), &self.settings));
        Ok((Description::of(&cluster), applied))
    }
}

/// Files with nothing in them are what a failed `helm template` or export leaves.
pub fn parse(inputs: &[Input]) -> Result<Vec<Manifest>> {
    let manifests = manifests::parse(inputs)?;
    match inputs.first().filter(|_| manifests.is_empty()) {
        Some(first) => bail!("{}: there is no manifest in it", Printable(&first.name)),
        None => Ok(manifests),
    }
}

/// The last word of `up`: the lab is to go on without it.
#[derive(Serialize, Deserialize)]
pub struct Stay;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Apply(Vec<Input>),
    Delete { kind: String, name: String },
    Describe,
    Facts,
    Log(String),
    Place(String),
    Sockets,
    Down,
}

pub fn address(name: &str) -> Result<SocketAddr> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let fits = plain && (1..=63).contains(&name.len());
    ensure!(
        fits,
        "\"{}\" is no name for a lab; use up to 63 letters, digits, dots and dashes",
        Printable(name)
    );
    Ok(SocketAddr::from_abstract_name(format!("{SOCKET_PREFIX}{name}"))?)
}

/// An abstract socket has no permissions, so each end checks that the other is the same user.
pub fn trusted_peer(stream: &UnixStream) -> Option<Pid> {
    let peer = getsockopt(stream, sockopt::PeerCredentials).ok()?;
    (peer.uid() == geteuid().as_raw() && peer.pid() > 0).then(|| Pid::from_raw(peer.pid()))
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all(format!("{VERSION} {}\n", serde_json::to_string(message)?).as_bytes())?)
}

pub fn receive<T: DeserializeOwned>(reader: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    if reader.take(MAX_LINE_BYTES).read_line(&mut line)? == 0 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has ended"));
    }
    let other_release =
        || io::Error::other("another release of podwire runs it; `podwire lab down` still works");
    Ok(serde_json::from_str(line.strip_prefix(&format!("{VERSION} ")).ok_or_else(other_release)?)?)
}
