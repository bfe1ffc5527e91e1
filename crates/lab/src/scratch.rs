//! A file system in memory that is mounted nowhere, and ends with the last process that uses it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

pub struct Scratch {
    path: PathBuf,
    _root: File,
}

impl Scratch {
    pub fn create() -> Result<Scratch> {
        // The mount namespace ends with this thread. The open folder keeps the file system alive.
        let mounting = std::thread::spawn(|| -> Result<File> {
            own_mounts()?;
            mount_memory("/sys")?;
            Ok(File::open("/sys")?)
        });
        let root = mounting.join().map_err(|_| anyhow!("cannot make room for the lab's files"))??;
        Ok(Scratch { path: path_of(&root), _root: root })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The path by which other processes reach a descriptor of this one.
pub fn path_of(descriptor: impl AsFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), descriptor.as_fd().as_raw_fd()).into()
}

/// From here on, what the calling thread mounts is seen by it and its children alone.
pub fn own_mounts() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("cannot create a mount namespace")?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .context("cannot keep the lab's mounts from the machine")
}

pub fn mount_memory(at: &str) -> Result<()> {
    mount(Some("podwire-lab"), at, Some("tmpfs"), MsFlags::MS_NODEV, Some("mode=0700"))
        .with_context(|| format!("cannot mount a tmpfs at {at}"))
}
