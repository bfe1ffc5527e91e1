//! One node's agent: its folders, its process and its socket.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use podwire_model::control::{Reply, Request, SOCKET_FILE};
use podwire_model::report::Status;

use crate::background::Background;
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
    process: Mutex<Option<Process>>,
}

struct Process {
    child: Child,
    paused: bool,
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
        Ok(Agent { node, dir, process: Mutex::new(None) })
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("run").join(SOCKET_FILE)
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join("log")).unwrap_or_default()).into()
    }

    pub fn spawn(&self, scratch: &Scratch, background: &Background) -> Result<()> {
        ensure!(self.pid().is_none(), "the agent of {} is running already", self.node.name);
        let log = File::options().create(true).append(true).open(self.dir.join("log"))?;
        let mut command = self.node.command(scratch.program());
        command
            .args(["agent", "--node", &self.node.name])
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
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
        let child = background.spawn(command).context("cannot run the agent")?;
        *self.process.lock() = Some(Process { child, paused: false });
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.lock().as_mut().and_then(Process::pid)
    }

    /// Started, and neither paused nor ended on purpose.
    pub fn is_expected(&self) -> bool {
        self.process.lock().as_ref().is_some_and(|process| !process.paused)
    }

    /// After a signal that asks it to end, waits for that and says how it ended.
    pub fn signal(&self, signal: Signal) -> Result<Option<ExitStatus>> {
        let mut slot = self.process.lock();
        let running = slot.as_mut().and_then(|process| Some((process.pid()?, process)));
        let (pid, process) =
            running.with_context(|| format!("the agent of {} is not running", self.node.name))?;
        kill(Pid::from_raw(pid as i32), signal)?;
        match signal {
            Signal::SIGSTOP | Signal::SIGCONT => process.paused = signal == Signal::SIGSTOP,
            Signal::SIGKILL | Signal::SIGTERM | Signal::SIGINT => {
                let ended = poll(|| process.child.try_wait().transpose());
                let status =
                    ended.with_context(|| format!("the agent of {} outlives {signal}", self.node.name))??;
                *slot = None;
                return Ok(Some(status));
            }
            _ => {}
        }
        Ok(None)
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
        let why = match (reached, last) {
            (Some(true), _) => return Ok(()),
            // Another thread ended it meanwhile.
            _ if !self.is_expected() => return Ok(()),
            _ if self.pid().is_none() => "it has exited".into(),
            (_, Ok(status)) if status.faults.is_empty() => "it names no fault".into(),
            (_, Ok(status)) => status.faults.join("; "),
            (_, Err(error)) => format!("{error:#}"),
        };
        let log = self.log();
        let tail: Vec<&str> = log.lines().skip(log.lines().count().saturating_sub(10)).collect();
        bail!("the agent of {} did not {goal}: {why}. Its log ends:\n{}", self.node.name, tail.join("\n"))
    }
}

impl Process {
    fn pid(&mut self) -> Option<u32> {
        matches!(self.child.try_wait(), Ok(None)).then(|| self.child.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
