//! A file system in memory that is mounted nowhere, and ends with the last process that uses it.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, anyhow};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use parking_lot::Mutex;

/// One lab's folder.
pub struct Scratch {
    path: PathBuf,
    volume: Arc<Volume>,
}

/// Holds a copy of the program, which each agent can then install by a link instead of a copy of its own.
/// Labs that run the same program share one.
struct Volume {
    root: File,
    original: PathBuf,
}

impl Scratch {
    pub fn create(program: &Path) -> Result<Scratch> {
        static VOLUMES: Mutex<Vec<Weak<Volume>>> = Mutex::new(Vec::new());
        static LABS: AtomicU64 = AtomicU64::new(0);
        let mut volumes = VOLUMES.lock();
        volumes.retain(|volume| volume.strong_count() > 0);
        let volume = match volumes.iter().filter_map(Weak::upgrade).find(|volume| volume.original == program)
        {
            Some(volume) => volume,
            None => Volume::create(program).map(Arc::new).inspect(|new| volumes.push(Arc::downgrade(new)))?,
        };
        let path = path_of(&volume.root).join(LABS.fetch_add(1, Ordering::Relaxed).to_string());
        fs::create_dir(&path)?;
        Ok(Scratch { path, volume })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn program(&self) -> PathBuf {
        self.volume.program()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Volume {
    fn create(program: &Path) -> Result<Volume> {
        // The mount namespace ends with this thread. The open folder keeps the file system alive.
        let mounting = std::thread::spawn(|| -> Result<File> {
            own_mounts()?;
            mount_memory("/sys")?;
            Ok(File::open("/sys")?)
        });
        let root = mounting.join().map_err(|_| anyhow!("cannot make room for the lab's files"))??;
        let volume = Volume { root, original: program.into() };
        fs::copy(program, volume.program()).with_context(|| format!("cannot copy {}", program.display()))?;
        Ok(volume)
    }

    fn program(&self) -> PathBuf {
        path_of(&self.root).join("podwire")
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
