//! The network of a host or a pod.

use std::fs::File;
use std::path::Path;
use std::{panic, thread};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};

pub struct Netns(File);

impl Netns {
    pub(crate) fn open(path: &Path) -> Result<Netns> {
        File::open(path).map(Netns).with_context(|| format!("cannot open {}", path.display()))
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
