//! The way from an outside client to a balancer address, as `why` and `doctor` both judge it: whether the
//! Service has an address, who should announce it, and what the agents say of that.

mod controller;
pub mod layer2;
mod pending;
pub mod sessions;
mod silence;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt::Display;

use podwire_compile::Compiler;
use podwire_compile::allocate::Outcome;
use podwire_model::facts::{BALANCING_KINDS, Pod, Service, ServiceKind, Source};
use podwire_model::settings::BalancerSettings;
use podwire_model::{Kind, ObjectName};

pub use self::controller::{controller_is_down, controller_is_idle};
pub use self::pending::Pending;
pub use self::silence::Announcer;
use crate::doctor::Fault;
use crate::{Cluster, Fix};

/// What becomes a step of `why`, or a finding of `doctor`.
#[derive(Debug, Clone)]
pub struct Trouble {
    pub fault: Fault,
    pub cause: String,
    pub evidence: Vec<String>,
    pub fix: Fix,
    /// Or else it may be meant.
    pub certain: bool,
}

impl Trouble {
    // Inlined, rustc 1.95 may let two builders in one function share a value.
    #[inline(never)]
    pub fn new(fault: Fault, cause: impl Display, fix: Fix) -> Trouble {
        Trouble { fault, cause: cause.to_string(), evidence: Vec::new(), fix, certain: true }
    }

    pub fn because(mut self, evidence: impl IntoIterator<Item = impl Display>) -> Trouble {
        self.evidence.extend(evidence.into_iter().map(|line| line.to_string()));
        self
    }
}

pub struct Balancer<'a> {
    cluster: &'a Cluster,
    /// Of any node.
    compiler: &'a Compiler,
    settings: BalancerSettings,
    outcomes: OnceCell<BTreeMap<ObjectName, Outcome>>,
}

impl<'a> Balancer<'a> {
    pub fn new(cluster: &'a Cluster, compiler: &'a Compiler) -> Balancer<'a> {
        let settings = cluster.settings_or_default().load_balancer;
        Balancer { cluster, compiler, settings, outcomes: OnceCell::new() }
    }

    /// Whether podwire gives it its address, and announces that.
    pub fn serves(&self, service: &Service) -> bool {
        service.kind == ServiceKind::LoadBalancer && self.settings.serves(service.balancer_class.as_ref())
    }

    /// Why it cannot be told which Services podwire serves.
    pub fn unknown_settings(&self) -> Option<&'a str> {
        let cluster =
            Some(self.cluster).filter(|it| it.settings.is_none() && it.source != Source::Manifests)?;
        match cluster.pods.iter().any(Pod::is_agent) {
            true => Some("podwire's settings, in the ConfigMap podwire-agent, are not in view"),
            false => cluster.gap("DaemonSet", "").map(|gap| gap.cause.as_str()),
        }
    }

    /// Why it cannot be told who should announce a Service's addresses.
    pub fn unknown_announcers(&self, service: &Service) -> Option<&'a str> {
        let mut kinds = BALANCING_KINDS.into_iter().chain([Kind::Node]);
        match self.serves(service) {
            true => kinds.find_map(|kind| self.cluster.gap(kind, "")).map(|gap| gap.cause.as_str()),
            false => self.unknown_settings(),
        }
    }
}
