//! A process that the lab starts, signals and keeps the log of.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::background::Background;
use crate::poll;

pub struct Daemon {
    /// As in "the agent of node-0".
    pub name: String,
    log: PathBuf,
    process: Mutex<Option<Process>>,
}

struct Process {
    child: Child,
    paused: bool,
}

impl Daemon {
    pub fn new(name: String, log: PathBuf) -> Daemon {
        Daemon { name, log, process: Mutex::new(None) }
    }

    pub fn spawn(&self, mut command: Command, background: &Background) -> Result<()> {
        ensure!(self.pid().is_none(), "{} is running already", self.name);
        let log = File::options().create(true).append(true).open(&self.log)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = background.spawn(command).with_context(|| format!("cannot run {}", self.name))?;
        *self.process.lock() = Some(Process { child, paused: false });
        Ok(())
    }

    pub fn has_run(&self) -> bool {
        self.log.exists()
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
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
        let (pid, process) = running.with_context(|| format!("{} is not running", self.name))?;
        kill(Pid::from_raw(pid as i32), signal)?;
        match signal {
            Signal::SIGSTOP | Signal::SIGCONT => process.paused = signal == Signal::SIGSTOP,
            Signal::SIGKILL | Signal::SIGTERM | Signal::SIGINT => {
                let ended = poll(|| process.child.try_wait().transpose());
                let status = ended.with_context(|| format!("{} outlives {signal}", self.name))??;
                *slot = None;
                return Ok(Some(status));
            }
            _ => {}
        }
        Ok(None)
    }

    /// `goal` completes "it did not ...".
    pub fn failure(&self, goal: &str, why: &str) -> Error {
        let log = self.log();
        let tail: Vec<&str> = log.lines().skip(log.lines().count().saturating_sub(10)).collect();
        anyhow!("{} did not {goal}: {why}. Its log ends:\n{}", self.name, tail.join("\n"))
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
