//! The old network's CNI configuration, and the files in which host-local keeps its addresses.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use podwire_model::takeover::CLAIM;
use serde_json::Value;

pub const DEFAULT_BRIDGE: &str = "cni0";
/// No runtime reads a file that ends like this.
const ASIDE: &str = "before-podwire";
const LONGEST_FILE: u64 = 1 << 20;
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// A pod has its address on its interface long before its file is this old.
const WIRING_TIME: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Configuration {
    pub path: PathBuf,
    pub network: String,
    pub bridge: String,
}

impl Configuration {
    /// Those of flannel, and of `bridge` with `host-local`, also where they were set aside.
    pub fn all_in(conf_dir: &Path) -> Vec<Configuration> {
        let paths = fs::read_dir(conf_dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_read = |path: &PathBuf| {
            path.extension()
                .is_some_and(|end| ["conf", "conflist", "json", ASIDE].iter().any(|it| end == *it))
        };
        let mut all: Vec<_> = paths.filter(is_read).filter_map(Configuration::read).collect();
        all.sort_by(|a, b| a.path.cmp(&b.path));
        all
    }

    fn read(path: PathBuf) -> Option<Configuration> {
        let list: Value = serde_json::from_slice(&read(&path).ok()?).ok()?;
        let plugin = list.pointer("/plugins/0").unwrap_or(&list);
        let bridge = match plugin["type"].as_str()? {
            "flannel" => &plugin["delegate"]["bridge"],
            "bridge" if plugin["ipam"]["type"] == "host-local" => &plugin["bridge"],
            _ => return None,
        };
        // As the CNI specification has it, which also keeps the name from leading out of a folder.
        let is_name = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        let network = list["name"].as_str().filter(is_name)?.into();
        Some(Configuration { path, network, bridge: bridge.as_str().unwrap_or(DEFAULT_BRIDGE).into() })
    }

    pub fn is_aside(&self) -> bool {
        self.path.extension().is_some_and(|end| end == ASIDE)
    }

    pub fn set_aside(&self) -> io::Result<()> {
        fs::rename(&self.path, self.path.with_added_extension(ASIDE))
    }
}

/// host-local's folder for one network: a file for each address, which names its owner.
pub struct Store(pub PathBuf);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Ours,
    /// Its pod may not have the address on its interface yet.
    Fresh,
    Settled,
}

impl Store {
    /// Beside podwire's own folder, which makes it /var/lib/cni/networks unless that one has moved.
    pub fn of(configuration: &Configuration, state_dir: &Path) -> Store {
        Store(state_dir.with_file_name("cni").join("networks").join(&configuration.network))
    }

    pub fn entries(&self) -> Vec<(IpAddr, Entry)> {
        let names = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let addresses = names.filter_map(|name| name.to_str()?.parse().ok());
        addresses.filter_map(|address| Some((address, self.entry(address)?))).collect()
    }

    fn entry(&self, address: IpAddr) -> Option<Entry> {
        let path = self.path(address);
        let age = fs::metadata(&path).ok()?.modified().ok()?.elapsed().unwrap_or_default();
        Some(match read(&path) {
            Ok(owner) if owner == CLAIM.as_bytes() => Entry::Ours,
            _ if age < WIRING_TIME => Entry::Fresh,
            _ => Entry::Settled,
        })
    }

    /// Keeps host-local off the address, should the runtime still call it. False if it was quicker.
    pub fn claim(&self, address: IpAddr) -> io::Result<bool> {
        let _lock = self.lock()?;
        match self.entry(address) {
            Some(Entry::Ours) => Ok(true),
            Some(Entry::Fresh) => Ok(false),
            Some(Entry::Settled) | None => fs::write(self.path(address), CLAIM).map(|()| true),
        }
    }

    /// host-local never touches a file that is ours, so this needs no lock.
    pub fn release(&self, address: IpAddr) -> io::Result<()> {
        fs::remove_file(self.path(address))
    }

    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.0)?;
        let lock = File::options().append(true).create(true).open(self.0.join("lock"))?;
        let deadline = Instant::now() + LOCK_PATIENCE;
        while let Err(error) = lock.try_lock() {
            if Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(lock)
    }

    fn path(&self, address: IpAddr) -> PathBuf {
        self.0.join(address.to_string())
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if fs::metadata(path)?.is_file() {
        File::open(path)?.take(LONGEST_FILE).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
