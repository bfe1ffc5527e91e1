//! Network namespaces. A socket stays in the namespace in which it was opened.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{panic, thread};

use nix::sched::{CloneFlags, setns, unshare};

use crate::route::{LOOPBACK_INDEX, Rtnl};
use crate::{Context, Result};

/// Keeps its namespace alive.
#[derive(Debug)]
pub struct Netns(File);

impl Netns {
    /// A new namespace with `lo` up. It has no name, and ends with its last handle, socket or process.
    pub fn create() -> Result<Netns> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .trying_to("create a network namespace (that takes root, or CAP_SYS_ADMIN)")?;
            Rtnl::open()?.set_up(LOOPBACK_INDEX)?;
            Netns::current()
        })
    }

    /// Whether the file is a network namespace shows only when it is used.
    pub fn open(path: impl AsRef<Path>) -> Result<Netns> {
        let path = path.as_ref();
        // Opening a FIFO by mistake would otherwise never return.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        file.map(Netns).trying_to(format_args!("open the network namespace {path:?}"))
    }

    /// The namespace of the calling thread.
    pub fn current() -> Result<Netns> {
        Netns::open("/proc/thread-self/ns/net")
    }

    /// Moves the calling thread, and with it the threads and processes that it starts later.
    pub fn enter(&self) -> Result<()> {
        setns(&self.0, CloneFlags::CLONE_NEWNET).trying_to("enter the network namespace")
    }

    /// Runs `work` inside, on a thread of its own, and waits for it.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        on_own_thread(|| self.enter().map(|()| work()))
    }

    pub fn try_clone(&self) -> Result<Netns> {
        self.0.try_clone().map(Netns).trying_to("copy the handle of a network namespace")
    }

    pub fn is_same(&self, other: &Netns) -> Result<bool> {
        let identity =
            |netns: &Netns| -> io::Result<_> { netns.0.metadata().map(|file| (file.dev(), file.ino())) };
        identity(self).and_then(|own| Ok(own == identity(other)?)).trying_to("identify a network namespace")
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work).trying_to("start a thread")?;
        thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}
