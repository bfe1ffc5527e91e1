//! Loads the BPF program in `bpf/`, keeps its maps, and attaches it.
//!
//! Nothing is pinned. Each agent loads its own copy, fills its maps, and only then swaps it in link by
//! link; the links hold the old one alive until then.

mod hook;
mod maps;

use std::collections::BTreeSet;
use std::io;

use libbpf_rs::{MapCore, MapFlags, MapHandle, ObjectBuilder, PrintLevel, ProgramHandle};
use podwire_model::host::{Attachment, Fabric};
use podwire_model::report::FastPathCounters;

pub use self::hook::Hook;
pub use self::maps::DecapFlags;
use self::maps::Entries;
use crate::Outcome;
use crate::needs::{self, Lack};
use crate::sysctl::Sysctls;
use crate::{Context, Error, Result};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fastpath.bpf.o"));

pub struct FastPath {
    pod_program: ProgramHandle,
    uplink_program: ProgramHandle,
    tunnel_program: ProgramHandle,
    config: Map,
    pods: Map,
    routes: Map,
    counters: MapHandle,
    decap: DecapFlags,
    attached: BTreeSet<Hook>,
}

/// A map, and what it holds. Only this process writes it.
struct Map {
    handle: MapHandle,
    entries: Entries,
}

impl FastPath {
    /// Fails on a kernel that cannot run the program. Conntrack must be loaded.
    pub fn load(decap: DecapFlags) -> Result<FastPath> {
        log_libbpf();
        let action = "load the BPF program, which needs Linux 6.0 with BTF and the capability SYS_ADMIN";
        let object = ObjectBuilder::default().open_memory(OBJECT).and_then(|object| object.load());
        let object = object.bpf(action).map_err(needs::explain_refused_program)?;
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
            tunnel_program: program("podwire_tunnel")?,
            config: map("config")?,
            pods: map("pods")?,
            routes: map("routes")?,
            counters: handle("counters")?,
            decap,
            attached: BTreeSet::new(),
        })
    }

    /// `tunnel` is the index of the tunnel device. Only connections stamped with `epoch` are carried.
    pub fn set_fabric(&mut self, fabric: &Fabric, tunnel: u32, epoch: u8, sysctls: &Sysctls) -> Result<()> {
        // Conntrack no longer sees the window move. Without the second, it takes a late reset for a
        // forged one and the client hangs.
        sysctls.set("netfilter/nf_conntrack_tcp_be_liberal", 1)?;
        sysctls.set("netfilter/nf_conntrack_tcp_ignore_invalid_rst", 1)?;
        self.routes.write(maps::routes(fabric))?;
        self.set_epoch(fabric, tunnel, epoch, sysctls)
    }

    /// The same for a fabric that has not changed.
    pub fn set_epoch(&mut self, fabric: &Fabric, tunnel: u32, epoch: u8, sysctls: &Sysctls) -> Result<()> {
        self.config.write(maps::config(fabric, tunnel, epoch, self.decap, sysctls)?)
    }

    /// Pods that are left out take the slow path in both directions.
    pub fn set_pods<'a>(&mut self, pods: impl Iterator<Item = &'a Attachment>) -> Result<()> {
        self.pods.write(maps::pods(pods))
    }

    /// Puts the programs on these hooks, where they are not known to be, and goes on past errors.
    /// With `verify`, asks the kernel; the outcome then names the links that had lost theirs.
    pub fn attach(&mut self, mut hooks: BTreeSet<Hook>, verify: bool) -> Outcome {
        let mut outcome = Outcome::default();
        hooks.retain(|&hook| {
            let program = match hook {
                Hook::Uplink(_) => &self.uplink_program,
                Hook::Tunnel(_) => &self.tunnel_program,
                Hook::Pod(_) => &self.pod_program,
            };
            let known = self.attached.contains(&hook);
            if known && (!verify || hook.has(program)) {
                return true;
            }
            let result = hook.attach(program);
            // A pod can go at any moment.
            let Some(name) = link_name(hook.link()) else { return false };
            let attached = result.is_ok();
            let is_unknown = result.as_ref().is_err_and(|it| it.kind() == libbpf_rs::ErrorKind::NotFound);
            let error = result.bpf(&format!("attach the fast path to {name}")).err();
            outcome.errors.extend(error.map(|error| match is_unknown {
                true if hook.prepare().is_err() => error.because(Lack(&[needs::FILTER_QDISC])),
                true => error.because(Lack(&[needs::BPF_FILTER])),
                false => error,
            }));
            outcome.changes.extend((known && attached).then_some(name));
            attached
        });
        self.attached = hooks;
        outcome
    }

    pub fn carries(&self, pod: &Attachment) -> bool {
        self.attached.contains(&Hook::Pod(pod.link_index))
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

/// For a link that is still down. On one that is up, the first program to come would cost the packets of
/// some milliseconds, because the kernel stops the link to add a qdisc.
pub fn prepare(hook: Hook) -> Result<()> {
    log_libbpf();
    hook.prepare().bpf(&format!("prepare link {} for the fast path", hook.link()))
}

/// Takes any agent's programs off these hooks, and goes on past errors.
pub fn detach(hooks: impl IntoIterator<Item = Hook>) -> Vec<Error> {
    log_libbpf();
    let detach =
        |hook: Hook| hook.detach().bpf(&format!("take the fast path off link {}", hook.link())).err();
    hooks.into_iter().filter_map(detach).collect()
}

/// Its messages, the verifier's among them, would otherwise go raw to standard error.
fn log_libbpf() {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, message| tracing::debug!("{}", message.trim_end()))));
}

fn link_name(link: u32) -> Option<String> {
    nix::net::if_::if_indextoname(link).ok()?.into_string().ok().filter(|name| !name.is_empty())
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
