//! The network of a host or a pod.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{self, Command};
use std::{panic, thread};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};

use crate::output;

pub struct Netns(File);

impl Netns {
    pub(crate) fn open(path: &Path) -> Result<Netns> {
        File::open(path).map(Netns).with_context(|| format!("cannot open {}", path.display()))
    }

    /// A network of no cluster's, with `lo` up. It has no name, and ends with its last user.
    pub fn create() -> Result<Netns> {
        let creating = thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .context("a network namespace needs root; run this with ./dev test")?;
            Netns::open(Path::new("/proc/thread-self/ns/net"))
        });
        let netns = creating.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
        netns.ip("link set lo up")?;
        Ok(netns)
    }

    /// By which other programs can name it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// A program that runs in this network. It is killed when the thread that starts it ends.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig=KILL", "nsenter", &format!("--net={}", self.path()), program]);
        command
    }

    /// Runs `ip` with the words of each line.
    pub fn ip(&self, lines: &str) -> Result<String> {
        lines.lines().map(|line| output(self.command("ip").args(line.split_whitespace()))).collect()
    }

    /// Moves the calling thread here for good.
    pub fn enter(&self) -> Result<()> {
        setns(&self.0, CloneFlags::CLONE_NEWNET).context("cannot enter a network namespace")
    }

    /// Runs `work` on a thread in this network. The sockets, threads and processes that it makes stay here.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| scope.spawn(|| self.enter().and_then(|()| work())).join())
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}
