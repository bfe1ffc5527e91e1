//! A network's directory, laid out and locked as the original does it: a file for each address in use.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::files;
use crate::protocol::{Error, Result, Target};

const LOCK: &str = "lock";
const LAST_RESERVED: &str = "last_reserved_ip.";

/// Holds the lock for as long as it lives.
pub struct Store {
    dir: PathBuf,
    /// What each address's file says. One that cannot be read says nothing, and its address stays taken.
    holders: BTreeMap<IpAddr, String>,
    _lock: File,
}

impl Store {
    pub fn create(dir: &Path) -> Result<Store> {
        fs::create_dir_all(dir).map_err(Error::file("create the directory", dir))?;
        Store::lock(dir)
    }

    /// `None` if the network has never had a pod here.
    pub fn open(dir: &Path) -> Result<Option<Store>> {
        dir.is_dir().then(|| Store::lock(dir)).transpose()
    }

    fn lock(dir: &Path) -> Result<Store> {
        let path = dir.join(LOCK);
        let lock =
            File::open(&path).or_else(|_| File::options().create(true).append(true).mode(0o600).open(&path));
        // Waits in the kernel's queue, as the original does. Polling would starve beside it.
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(Error::file("lock", &path))?;
        let mut holders = BTreeMap::new();
        for entry in fs::read_dir(dir).map_err(Error::file("list", dir))? {
            let entry = entry.map_err(Error::file("list", dir))?;
            if let Some(address) = entry.file_name().to_str().and_then(|name| name.parse().ok()) {
                holders
                    .insert(address, fs::read_to_string(entry.path()).unwrap_or_default().trim().to_owned());
            }
        }
        Ok(Store { dir: dir.into(), holders, _lock: lock })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn is_taken(&self, address: IpAddr) -> bool {
        self.holders.contains_key(&address)
    }

    /// Old files name no interface. They count only for one that has no file of its own.
    pub fn held_by(&self, target: &Target) -> Vec<IpAddr> {
        let saying = |text: &str| -> Vec<_> {
            self.holders.iter().filter(|(_, holder)| *holder == text).map(|(&address, _)| address).collect()
        };
        Some(saying(&holder(target)))
            .filter(|held| !held.is_empty())
            .unwrap_or_else(|| saying(&target.container_id))
    }

    /// A kill leaves no empty file, which nobody could ever release.
    pub fn reserve(&mut self, address: IpAddr, target: &Target) -> Result<()> {
        files::replace(&self.dir.join(address.to_string()), |draft| {
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(draft)?
                .write_all(holder(target).as_bytes())
        })?;
        self.holders.insert(address, holder(target));
        Ok(())
    }

    pub fn release(&mut self, address: IpAddr) -> Result<()> {
        let path = self.dir.join(address.to_string());
        self.holders.remove(&address);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::file("remove", &path)(error)),
            _ => Ok(()),
        }
    }

    /// Only a hint, so one that is lost or garbled is no error.
    pub fn last_reserved(&self, set: usize) -> Option<IpAddr> {
        fs::read_to_string(self.dir.join(format!("{LAST_RESERVED}{set}"))).ok()?.trim().parse().ok()
    }

    pub fn set_last_reserved(&self, set: usize, address: IpAddr) -> Result<()> {
        files::replace_quickly(
            &self.dir.join(format!("{LAST_RESERVED}{set}")),
            address.to_string().as_bytes(),
        )
    }
}

fn holder(target: &Target) -> String {
    format!("{}\r\n{}", target.container_id, target.interface)
}
