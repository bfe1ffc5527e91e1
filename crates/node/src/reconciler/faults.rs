//! What is wrong on this node now, by the part that found it.

use std::collections::BTreeMap;
use std::fmt::Display;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Node,
    Uplink,
    OtherNetwork,
    /// Which pods run here has never been known.
    FirstPods,
    Rules,
    Gateway,
    Plugin,
    Kernel,
    Firewall,
    FastPath,
    Peers,
    Routes,
    Pods,
    StrandedPods,
    HostPorts,
    Bandwidth,
    Blocks,
    Takeover,
    Resources,
    Announcements,
    Layer2,
    PodList,
    HttpGuard,
    Dns,
    DnsAddress,
    Domains,
    HealthChecks,
    Settings,
    OtherPlugin,
    OtherProxy,
}

/// Faults up to here stop pods from starting. Later ones concern single peers, pods or features.
const LAST_OBSTACLE: Part = Part::Plugin;

#[derive(Default)]
pub(super) struct Faults(BTreeMap<Part, Vec<String>>);

impl Faults {
    /// Replaces what this part said before, and logs what is new.
    pub fn set(&mut self, part: Part, faults: impl IntoIterator<Item = impl Display>) {
        let now: Vec<String> = faults.into_iter().map(|fault| fault.to_string()).collect();
        let before = self.0.remove(&part).unwrap_or_default();
        for fault in now.iter().filter(|fault| !before.contains(fault)) {
            tracing::warn!("{fault}");
        }
        if !now.is_empty() {
            self.0.insert(part, now);
        } else if let Some(fault) = before.first() {
            tracing::info!("no longer so: {fault}");
        }
    }

    pub fn check<T>(&mut self, part: Part, result: Result<T, impl Display>) -> Option<T> {
        self.set(part, result.as_ref().err());
        result.ok()
    }

    pub fn has(&self, part: Part) -> bool {
        self.0.contains_key(&part)
    }

    pub fn obstacles(&self) -> impl Iterator<Item = &String> {
        self.0.range(..=LAST_OBSTACLE).flat_map(|(_, faults)| faults)
    }

    pub fn others(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|&(&part, _)| part > LAST_OBSTACLE).flat_map(|(_, faults)| faults)
    }
}
