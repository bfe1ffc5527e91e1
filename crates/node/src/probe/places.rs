//! Finds a pod's network namespace: it is the one that holds the other end of the pod's veth.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use nix::sys::statfs::{NSFS_MAGIC, statfs};
use podwire_kernel::netns::Netns;
use podwire_kernel::route::Rtnl;
use podwire_model::host::Attachment;
use podwire_model::probe::Place;

const ADVICE: &str = "the chart's podProbes must be true, and cni.netnsDir the runtime's folder";

pub struct Places<'a> {
    /// Where the runtime keeps its namespaces.
    dir: &'a Path,
    pods: Result<Vec<Attachment>, &'static str>,
    /// By the index of the pod's link.
    namespaces: OnceLock<Result<BTreeMap<u32, PathBuf>>>,
}

impl<'a> Places<'a> {
    pub fn new(dir: &'a Path, pods: Result<Vec<Attachment>, &'static str>) -> Places<'a> {
        Places { dir, pods, namespaces: OnceLock::new() }
    }

    /// The first address of each.
    pub fn pods(&self) -> Result<impl Iterator<Item = IpAddr>> {
        self.namespaces()?;
        Ok(self.attachments()?.iter().filter_map(|pod| pod.addresses.first().copied()))
    }

    /// Moves the calling thread, which at its first call must be in the node's namespace.
    pub fn enter(&self, place: Place) -> Result<()> {
        let Place::Pod(address) = place else { return Ok(()) };
        let pod = self.attachments()?.iter().find(|pod| pod.addresses.contains(&address));
        let pod =
            pod.with_context(|| format!("podwire has wired no pod with the address {address} on this node"))?;
        let path = self.namespaces()?.get(&pod.link_index).with_context(|| {
            format!("the pod's network namespace is not in {}; {ADVICE}", self.dir.display())
        })?;
        Netns::open(path)?.enter().map_err(|error| anyhow!("{error}; {ADVICE}"))
    }

    fn attachments(&self) -> Result<&[Attachment]> {
        self.pods.as_deref().map_err(|why| anyhow!(*why))
    }

    fn namespaces(&self) -> Result<&BTreeMap<u32, PathBuf>> {
        self.namespaces.get_or_init(|| self.search()).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn search(&self) -> Result<BTreeMap<u32, PathBuf>> {
        let mut rtnl = Rtnl::open()?;
        let links = self.attachments()?.iter().map(|pod| pod.link_index);
        let links: BTreeMap<i32, u32> =
            links.filter_map(|link| Some((rtnl.namespace_behind(link).ok()??, link))).collect();
        let entries = fs::read_dir(self.dir).map_err(|error| {
            anyhow!("cannot list the pods' namespaces in {}: {error}; {ADVICE}", self.dir.display())
        })?;
        let owner = |path: PathBuf| {
            // In a lab the folder holds every kind of descriptor, and opening some has effects.
            statfs(&path).ok().filter(|found| found.filesystem_type() == NSFS_MAGIC)?;
            let number = rtnl.number_of(&Netns::open(&path).ok()?).ok()??;
            Some((*links.get(&number)?, path))
        };
        // A lab's short-lived copies of a descriptor have the higher numbers; the first entry is kept.
        let paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        Ok(paths.into_iter().rev().filter_map(owner).collect())
    }
}
