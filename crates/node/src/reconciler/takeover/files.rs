//! The old network's CNI configuration, and the files in which host-local keeps its addresses.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use podwire_cni::install::ASIDE;
use podwire_model::takeover::CLAIM;
use serde_json::Value;

pub const DEFAULT_BRIDGE: &str = "cni0";
/// In a store: the containers whose addresses were given out again, a line each. It starts as a claim does, by
/// which `podwire uninstall` knows it.
const DISPOSSESSED: &str = "podwire-dispossessed";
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
    /// Those of flannel, and of `bridge` with `host-local` for these ranges, also where they were set aside.
    pub fn all_in(conf_dir: &Path, ranges: &[IpNet]) -> Vec<Configuration> {
        lists(conf_dir).filter_map(|(path, list)| Configuration::of(path, &list, ranges)).collect()
    }

    fn of(path: PathBuf, list: &Value, ranges: &[IpNet]) -> Option<Configuration> {
        let plugin = list.pointer("/plugins/0").unwrap_or(list);
        let bridge = match plugin["type"].as_str()? {
            "flannel" => &plugin["delegate"]["bridge"],
            "bridge" if plugin["ipam"]["type"] == "host-local" && draws_on(plugin, ranges) => {
                &plugin["bridge"]
            }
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
        is_aside(&self.path)
    }
}

/// The name of a configuration, other than the `old` ones, whose portmap leaves masquerading to this chain.
pub fn marking_by(chain: &str, conf_dir: &Path, old: &[Configuration]) -> Option<String> {
    let marks = |plugin: &Value| member(plugin, "externalSetMarkChain") == chain;
    let (path, _) = lists(conf_dir)
        .filter(|(path, _)| !is_aside(path) && !old.iter().any(|it| it.path == *path))
        .find(|(_, list)| marks(list) || items(&list["plugins"]).any(marks))?;
    Some(path.file_name()?.to_string_lossy().into())
}

/// By name, with those that were set aside.
fn lists(conf_dir: &Path) -> impl Iterator<Item = (PathBuf, Value)> {
    let paths = fs::read_dir(conf_dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_read = |path: &PathBuf| {
        path.extension().is_some_and(|end| ["conf", "conflist", "json", ASIDE].iter().any(|it| end == *it))
    };
    paths.filter(is_read).collect::<BTreeSet<_>>().into_iter().filter_map(|path| {
        let list = serde_json::from_slice(&read(&path).ok()?).ok()?;
        Some((path, list))
    })
}

fn is_aside(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == ASIDE)
}

/// Whether host-local gives this plugin's pods addresses of the node's ranges. Any other network is a stranger's.
fn draws_on(plugin: &Value, ranges: &[IpNet]) -> bool {
    let ipam = &plugin["ipam"];
    let entries = items(member(ipam, "ranges")).flat_map(items).chain([ipam]);
    let subnets: Vec<_> = entries.filter_map(|entry| member(entry, "subnet").as_str()).collect();
    let is_the_nodes = |subnet: &&str| match subnet.parse::<IpNet>() {
        Ok(subnet) => ranges.iter().any(|range| range.contains(&subnet) || subnet.contains(range)),
        Err(_) => subnet.to_ascii_lowercase().starts_with("usepodcidr"),
    };
    // The kubelet's runtime fills in the podCIDR for one that has no subnet of its own.
    subnets.iter().any(is_the_nodes) || subnets.is_empty() && plugin["capabilities"]["ipRanges"] == true
}

/// Plugins take a key in any case.
fn member<'a>(object: &'a Value, key: &str) -> &'a Value {
    let mut members = object.as_object().into_iter().flatten();
    members.find(|(name, _)| name.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// host-local's folder for one network: a file for each address, which names its owner.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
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

    /// Keeps host-local off the address, should the runtime still call it. False if it was quicker, or if
    /// it has ever given the address out and `unseen_pods` may have it.
    pub fn claim(&self, address: IpAddr, unseen_pods: bool) -> io::Result<bool> {
        let _lock = self.lock()?;
        match self.entry(address) {
            Some(Entry::Ours) => Ok(true),
            Some(Entry::Fresh) => Ok(false),
            Some(Entry::Settled) if unseen_pods => Ok(false),
            Some(Entry::Settled) | None => {
                if let Some(container) = self.container(address) {
                    let mut file =
                        File::options().append(true).create(true).open(self.0.join(DISPOSSESSED))?;
                    file.write_all(format!("{CLAIM}\n{container}\n").as_bytes())?;
                }
                fs::write(self.path(address), CLAIM).map(|()| true)
            }
        }
    }

    /// The ids of all that got an address here and have not given it back.
    pub fn containers(&self) -> BTreeSet<String> {
        let dispossessed = read(&self.0.join(DISPOSSESSED)).unwrap_or_default();
        let dispossessed = String::from_utf8_lossy(&dispossessed);
        let holders = self.entries().into_iter().filter_map(|(address, _)| self.container(address));
        holders.chain(dispossessed.lines().filter(|id| is_container(id)).map(String::from)).collect()
    }

    fn container(&self, address: IpAddr) -> Option<String> {
        let text = String::from_utf8(read(&self.path(address)).ok()?).ok()?;
        text.lines().next().filter(|id| is_container(id)).map(String::from)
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

fn is_container(line: &str) -> bool {
    !line.is_empty() && line != CLAIM
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if fs::metadata(path)?.is_file() {
        File::open(path)?.take(LONGEST_FILE).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
