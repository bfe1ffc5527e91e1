//! One node's agent: its folders, its process and its socket.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use podwire_model::control::{Reply, Request, SOCKET_FILE};
use podwire_model::report::Status;

use crate::background::Background;
use crate::daemon::Daemon;
use crate::scratch::Scratch;
use crate::{Host, PATIENCE, poll};

pub const SETTINGS_FILE: &str = "settings.json";
pub const SNAPSHOT_FILE: &str = "snapshot.json";
pub const CNI_BIN_DIR: &str = "cni-bin";
pub const CNI_CONF_DIR: &str = "cni-conf";
/// A fault that keeps an agent from being ready for this long is not going to pass.
const LASTING_FAULT: Duration = Duration::from_secs(10);

pub struct Agent {
    pub node: Host,
    pub dir: PathBuf,
    pub daemon: Daemon,
    /// `podwire http-guard`, which runs beside it.
    pub guard: Daemon,
    pub variables: Mutex<Vec<(String, String)>>,
}

impl Agent {
    pub fn new(node: Host, lab_dir: &Path) -> Result<Agent> {
        let dir = lab_dir.join(node.name.as_str());
        for folder in ["run", "state", CNI_BIN_DIR, CNI_CONF_DIR] {
            fs::create_dir_all(dir.join(folder))?;
        }
        // A lab never calls this plugin. With its place taken, the agent does not copy the whole program there.
        File::create(dir.join(CNI_BIN_DIR).join("loopback"))?;
        fs::write(dir.join("resolv.conf"), node.resolv_conf())?;
        let daemon = Daemon::new(format!("the agent of {}", node.name), dir.join("log"));
        let guard = Daemon::new(format!("the HTTP guard of {}", node.name), dir.join("guard.log"));
        Ok(Agent { node, dir, daemon, guard, variables: Mutex::default() })
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("run").join(SOCKET_FILE)
    }

    pub fn spawn(&self, scratch: &Scratch, background: &Background) -> Result<()> {
        let mut command = self.node.command(scratch.program());
        command.args(["agent", "--node", &self.node.name]).envs(self.variables.lock().clone());
        for (flag, path) in [
            ("--config", scratch.path().join(SETTINGS_FILE)),
            ("--snapshot", scratch.path().join(SNAPSHOT_FILE)),
            ("--run-dir", self.dir.join("run")),
            ("--state-dir", self.dir.join("state")),
            ("--cni-bin-dir", self.dir.join(CNI_BIN_DIR)),
            ("--cni-conf-dir", self.dir.join(CNI_CONF_DIR)),
            ("--resolv-conf", self.dir.join("resolv.conf")),
            // This process holds the pods' namespaces.
            ("--netns-dir", format!("/proc/{}/fd", std::process::id()).into()),
        ] {
            command.arg(flag).arg(path);
        }
        self.daemon.spawn(command, background)
    }

    pub fn spawn_guard(&self, scratch: &Scratch, background: &Background) -> Result<()> {
        let mut command = self.node.command(scratch.program());
        command.args(["http-guard", "--run-dir"]).arg(self.dir.join("run"));
        self.guard.spawn(command, background)
    }

    pub fn pid(&self) -> Option<u32> {
        self.daemon.pid()
    }

    pub fn ask(&self, request: &Request) -> Result<Reply> {
        let exchange = || -> Result<Reply> {
            let mut stream = UnixStream::connect(self.socket())?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
            let mut line = String::new();
            BufReader::new(stream).read_line(&mut line)?;
            Ok(serde_json::from_str(&line)?)
        };
        exchange().with_context(|| format!("cannot ask the agent of {}", self.node.name))
    }

    pub fn status(&self) -> Result<Status> {
        match self.ask(&Request::Status)? {
            Reply::Status(status) => Ok(*status),
            other => bail!("the agent of {} gave no status, but {other:?}", self.node.name),
        }
    }

    /// Waits until its status is `good`; `goal` completes "the agent did not ...".
    pub fn wait_until(&self, goal: &str, good: impl Fn(&Status) -> bool) -> Result<()> {
        let mut last = Err(anyhow!("not asked"));
        let mut untroubled = Instant::now();
        let reached = poll(|| {
            last = self.status();
            if last.as_ref().is_ok_and(&good) {
                return Some(true);
            }
            if !last.as_ref().is_ok_and(|it| it.source.synced && !it.ready && !it.faults.is_empty()) {
                untroubled = Instant::now();
            }
            (self.pid().is_none() || untroubled.elapsed() > LASTING_FAULT).then_some(false)
        });
        let why: String = match (reached, last) {
            (Some(true), _) => return Ok(()),
            // Another thread ended it meanwhile.
            _ if !self.daemon.is_expected() => return Ok(()),
            _ if self.pid().is_none() => "it has exited".into(),
            (_, Ok(status)) if status.faults.is_empty() => "it names no fault".into(),
            (_, Ok(status)) => status.faults.join("; "),
            (_, Err(error)) => format!("{error:#}"),
        };
        Err(self.daemon.failure(goal, &why))
    }
}
