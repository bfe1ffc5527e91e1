//! Runs the fast path where it can run, and says why where it cannot.

use std::collections::BTreeSet;

use podwire_kernel::fastpath::{self, DecapFlags, FastPath, Hook};
use podwire_kernel::{Error, fabric};
use podwire_model::host::{Attachment, POD_LINK_GROUP};
use podwire_model::report::FastPathStatus;

use super::Reconciler;
use super::faults::Part;

pub(super) enum Acceleration {
    Untried,
    Loaded(Box<FastPath>, Stage),
    /// For good, with the reason.
    Off(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// A map could not be written, so the programs are off their links until the next inspection.
    Suspended,
    /// There are links that the programs have yet to be put on.
    Attaching,
    Attached,
}

impl Acceleration {
    pub fn path(&self) -> Option<&FastPath> {
        match self {
            Acceleration::Loaded(path, stage) if *stage != Stage::Suspended => Some(path),
            _ => None,
        }
    }

    pub fn status(&self) -> FastPathStatus {
        let reason = match self {
            Acceleration::Untried => Some("the agent has not programmed this node yet"),
            Acceleration::Off(reason) => Some(reason.as_str()),
            Acceleration::Loaded(_, Stage::Suspended) => Some("its maps could not be written"),
            Acceleration::Loaded(..) => None,
        };
        let packets = self.path().and_then(|path| path.counters().ok()).unwrap_or_default();
        FastPathStatus { active: reason.is_none(), reason: reason.map(str::to_owned), packets }
    }
}

impl Reconciler {
    pub(super) fn write_fast_path(&mut self) {
        self.tunnel = fabric::tunnel_device(&mut self.rtnl).ok().flatten().map(|link| link.index);
        if matches!(self.acceleration, Acceleration::Untried) {
            self.load_fast_path();
        }
        let (Acceleration::Loaded(path, stage), Some(fabric)) = (&mut self.acceleration, &self.fabric) else {
            return;
        };
        *stage = Stage::Attaching;
        match path.set_fabric(fabric, self.tunnel.unwrap_or(0), self.epochs.current(), &self.sysctls) {
            Ok(()) => self.update_fast_path_pods(),
            Err(error) => self.suspend_fast_path(error),
        }
        self.attach_fast_path(true);
    }

    pub(super) fn update_fast_path_epoch(&mut self) {
        if let (Acceleration::Loaded(path, _), Some(fabric)) = (&mut self.acceleration, &self.fabric)
            && let Err(error) =
                path.set_epoch(fabric, self.tunnel.unwrap_or(0), self.epochs.current(), &self.sysctls)
        {
            self.suspend_fast_path(error);
        }
    }

    fn load_fast_path(&mut self) {
        let loaded = match self.settings.fast_path {
            true => FastPath::load(DecapFlags::of_this_kernel()).map_err(|error| error.to_string()),
            false => Err("fastPath is false".into()),
        };
        self.acceleration = match loaded {
            Ok(path) => Acceleration::Loaded(Box::new(path), Stage::Attaching),
            Err(reason) => {
                tracing::info!("the fast path is off: {reason}");
                detach(self.hooks());
                Acceleration::Off(reason)
            }
        };
        self.leave_former_uplinks();
        // An earlier release put its program on every pod.
        let limited = self.pods.iter().filter(|pod| !pod.bandwidth.is_unlimited());
        detach(limited.map(|pod| Hook::Pod(pod.link_index)));
    }

    /// The node's address may have moved to another device, also while no agent ran.
    pub(super) fn leave_former_uplinks(&mut self) {
        let (hooks, links) = (self.hooks(), self.rtnl.links().unwrap_or_default());
        let wires = links.iter().filter(|link| link.ethernet && link.group != POD_LINK_GROUP);
        detach(wires.map(|link| Hook::Uplink(link.index)).filter(|hook| !hooks.contains(hook)));
    }

    pub(super) fn update_fast_path_pods(&mut self) {
        let Acceleration::Loaded(path, stage @ (Stage::Attaching | Stage::Attached)) = &mut self.acceleration
        else {
            return;
        };
        *stage = Stage::Attaching;
        if let Err(error) = path.set_pods(unlimited(&self.pods)) {
            self.suspend_fast_path(error);
        }
    }

    pub(super) fn attach_fast_path(&mut self, verify: bool) {
        if !matches!(self.acceleration, Acceleration::Loaded(_, Stage::Attaching)) {
            return;
        }
        let hooks = self.hooks();
        let Acceleration::Loaded(path, stage) = &mut self.acceleration else { return };
        *stage = Stage::Attached;
        let outcome = path.attach(hooks, verify);
        self.faults.set(Part::FastPath, outcome.errors);
        if !outcome.changes.is_empty() {
            self.repairs.note(format!("the fast path on {}", outcome.changes.join(", ")));
        }
    }

    fn hooks(&self) -> BTreeSet<Hook> {
        let uplink = self
            .fabric
            .iter()
            .filter(|fabric| fabric.uplink.ethernet)
            .map(|fabric| Hook::Uplink(fabric.uplink.index));
        uplink
            .chain(self.tunnel.map(Hook::Tunnel))
            .chain(unlimited(&self.pods).map(|pod| Hook::Pod(pod.link_index)))
            .collect()
    }

    /// With stale maps, the programs would send packets to where pods and nodes used to be.
    fn suspend_fast_path(&mut self, error: Error) {
        self.faults.set(Part::FastPath, [error]);
        detach(self.hooks());
        if let Acceleration::Loaded(path, stage) = &mut self.acceleration {
            *stage = Stage::Suspended;
            path.attach(BTreeSet::new(), false);
        }
    }
}

/// A fast packet would pass the queues that hold a pod to its bandwidth.
fn unlimited(pods: &[Attachment]) -> impl Iterator<Item = &Attachment> {
    pods.iter().filter(|pod| pod.bandwidth.is_unlimited())
}

fn detach(hooks: impl IntoIterator<Item = Hook>) {
    for error in fastpath::detach(hooks) {
        tracing::warn!("{error}");
    }
}
