//! Loads the BPF program in `bpf/`, keeps its maps, and attaches it.
//!
//! Nothing is pinned. Each agent loads its own copy, fills its maps, and only then swaps it in link by
//! link; the links hold the old one alive until then.

mod hook;
mod maps;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use libbpf_rs::{MapCore, MapFlags, MapHandle, ObjectBuilder, PrintLevel, ProgramHandle};
use podwire_model::host::{Attachment, Fabric};
use podwire_model::report::FastPathCounters;

pub use self::maps::DecapFlags;
use self::maps::Entries;
use crate::sysctl::Sysctls;
use crate::{Context, Error, Result};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fastpath.bpf.o"));

pub struct FastPath {
    pod_program: ProgramHandle,
    uplink_program: ProgramHandle,
    config: Map,
    pods: Map,
    routes: Map,
    counters: MapHandle,
    decap: DecapFlags,
    uplink: Option<u32>,
    attached_pods: BTreeSet<u32>,
}

/// A map, and what it holds. Only this process writes it.
struct Map {
    handle: MapHandle,
    entries: Entries,
}

impl FastPath {
    /// Fails on a kernel that cannot run the program. Conntrack must be loaded.
    pub fn load(decap: DecapFlags) -> Result<FastPath> {
        libbpf_rs::set_print(Some((PrintLevel::Warn, |_, message| {
            tracing::debug!("{}", message.trim_end())
        })));
        let action = "load the BPF program, which needs Linux 6.1 with BTF and the capability SYS_ADMIN";
        let object =
            ObjectBuilder::default().open_memory(OBJECT).and_then(|object| object.load()).bpf(action)?;
        let missing = || Error::new(action, io::ErrorKind::NotFound);
        let program = |name: &str| {
            let program = object.progs_mut().find(|program| program.name() == name).ok_or_else(missing)?;
            ProgramHandle::try_from(&program).bpf(action)
        };
        let handle = |name: &str| {
            MapHandle::try_from(&object.maps().find(|map| map.name() == name).ok_or_else(missing)?)
                .bpf(action)
        };
        let map = |name: &str| handle(name).map(|handle| Map { handle, entries: Entries::new() });
        Ok(FastPath {
            pod_program: program("podwire_pod")?,
            uplink_program: program("podwire_uplink")?,
            config: map("config")?,
            pods: map("pods")?,
            routes: map("routes")?,
            counters: handle("counters")?,
            decap,
            uplink: None,
            attached_pods: BTreeSet::new(),
        })
    }

    /// Only connections stamped with `epoch` are carried.
    pub fn set_fabric(&mut self, fabric: &Fabric, epoch: u8, sysctls: &Sysctls) -> Result<()> {
        // Conntrack no longer sees the window move. Without the second, it takes a late reset for a
        // forged one and the client hangs.
        sysctls.set("netfilter/nf_conntrack_tcp_be_liberal", 1)?;
        sysctls.set("netfilter/nf_conntrack_tcp_ignore_invalid_rst", 1)?;
        self.routes.write(maps::routes(fabric))?;
        self.config.write(maps::config(fabric, epoch, self.decap, sysctls)?)
    }

    /// Pods that are left out take the slow path in both directions.
    pub fn set_pods<'a>(&mut self, pods: impl Iterator<Item = &'a Attachment>) -> Result<()> {
        self.pods.write(maps::pods(pods))
    }

    /// Puts the program on the uplink and on each pod's link, if it is not known to be there.
    /// With `verify`, asks the kernel, and returns the links from which it had been removed.
    pub fn attach<'a>(
        &mut self,
        fabric: &Fabric,
        pods: impl Iterator<Item = &'a Attachment>,
        verify: bool,
    ) -> Result<Vec<String>> {
        let mut restored = Vec::new();
        let mut ensure = |link: u32, name: &str, program: &ProgramHandle, known: bool| {
            if known && (!verify || hook::attached(link, program.as_fd()) == Some(program.id())) {
                return Ok(());
            }
            match hook::attach(link, program.as_fd()) {
                Ok(()) => restored.extend(known.then(|| name.to_owned())),
                // A pod can go at any moment.
                Err(_) if !link_exists(link) => {}
                Err(error) => return Err(error).bpf(&format!("attach the fast path to {name}")),
            }
            Ok(())
        };
        let uplink = Some(fabric.uplink.index).filter(|_| fabric.uplink.ethernet);
        if let Some(former) = self.uplink.filter(|&former| Some(former) != uplink) {
            detach([former])?;
        }
        if let Some(link) = uplink {
            ensure(link, &fabric.uplink.name, &self.uplink_program, self.uplink == uplink)?;
        }
        self.uplink = uplink;
        let mut attached = BTreeSet::new();
        for pod in pods {
            ensure(
                pod.link_index,
                &pod.link,
                &self.pod_program,
                self.attached_pods.contains(&pod.link_index),
            )?;
            attached.insert(pod.link_index);
        }
        self.attached_pods = attached;
        Ok(restored)
    }

    pub fn carries(&self, pod: &Attachment) -> bool {
        self.attached_pods.contains(&pod.link_index)
    }

    pub fn counters(&self) -> Result<FastPathCounters> {
        let read = |counter: u32| {
            let per_cpu = self
                .counters
                .lookup_percpu(&counter.to_ne_bytes(), MapFlags::ANY)
                .bpf("read the fast path's counters")?;
            Ok(per_cpu
                .iter()
                .flatten()
                .filter_map(|bytes| bytes.first_chunk())
                .map(|&bytes| u64::from_ne_bytes(bytes))
                .sum())
        };
        Ok(FastPathCounters {
            to_pod: read(0)?,
            to_tunnel: read(1)?,
            to_direct: read(2)?,
            to_outside: read(3)?,
        })
    }
}

/// Takes any agent's program off these links.
pub fn detach(links: impl IntoIterator<Item = u32>) -> Result<()> {
    // libbpf wants a descriptor here, and does not use it.
    let stdin = io::stdin();
    let any: BorrowedFd = stdin.as_fd();
    links
        .into_iter()
        .try_for_each(|link| hook::detach(link, any).bpf(&format!("take the fast path off link {link}")))
}

fn link_exists(link: u32) -> bool {
    nix::net::if_::if_indextoname(link).is_ok_and(|name| !name.is_empty())
}

impl Map {
    fn write(&mut self, wanted: Entries) -> Result<()> {
        let stale: Vec<_> = self.entries.keys().filter(|key| !wanted.contains_key(*key)).cloned().collect();
        for key in stale {
            self.handle.delete(&key).bpf("delete from a map of the fast path")?;
            self.entries.remove(&key);
        }
        for (key, value) in wanted {
            if self.entries.get(&key) != Some(&value) {
                self.handle.update(&key, &value, MapFlags::ANY).bpf("write to a map of the fast path")?;
                self.entries.insert(key, value);
            }
        }
        Ok(())
    }
}

trait BpfContext<T> {
    fn bpf(self, action: &str) -> Result<T>;
}

impl<T> BpfContext<T> for libbpf_rs::Result<T> {
    fn bpf(self, action: &str) -> Result<T> {
        self.map_err(|error| io::Error::other(format!("{error:#}"))).trying_to(action)
    }
}
