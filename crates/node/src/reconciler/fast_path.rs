//! Runs the fast path where it can run, and says why where it cannot.

use std::collections::BTreeSet;

use podwire_kernel::fastpath::{self, DecapFlags, FastPath, Hook};
use podwire_model::host::TUNNEL_DEVICE;
use podwire_model::report::FastPathStatus;

use super::Reconciler;
use super::services::EPOCH;

pub(super) enum Acceleration {
    Untried,
    /// `attached` is false while there are links that the program has yet to be put on.
    On {
        path: Box<FastPath>,
        attached: bool,
    },
    /// With the reason.
    Off(String),
}

impl Acceleration {
    pub fn path(&self) -> Option<&FastPath> {
        if let Acceleration::On { path, .. } = self { Some(path) } else { None }
    }

    pub fn status(&self) -> FastPathStatus {
        let inactive =
            |reason: &str| FastPathStatus { reason: Some(reason.into()), ..FastPathStatus::default() };
        match self {
            Acceleration::Untried => inactive("the agent has not programmed this node yet"),
            Acceleration::Off(reason) => inactive(reason),
            Acceleration::On { path, .. } => {
                FastPathStatus { active: true, reason: None, packets: path.counters().unwrap_or_default() }
            }
        }
    }
}

impl Reconciler {
    pub(super) fn write_fast_path(&mut self) {
        self.tunnel = self.rtnl.find_link(TUNNEL_DEVICE).ok().flatten().map(|link| link.index);
        if matches!(self.acceleration, Acceleration::Untried) {
            if !self.settings.fast_path {
                return self.switch_fast_path_off("fastPath is false".into());
            }
            match FastPath::load(DecapFlags::of_this_kernel()) {
                Ok(path) => self.acceleration = Acceleration::On { path: Box::new(path), attached: false },
                Err(error) => return self.switch_fast_path_off(error.to_string()),
            }
        }
        if let (Acceleration::On { path, .. }, Some(fabric)) = (&mut self.acceleration, &self.fabric)
            && let Err(error) = path.set_fabric(fabric, self.tunnel.unwrap_or(0), EPOCH, &self.sysctls)
        {
            return self.switch_fast_path_off(error.to_string());
        }
        self.update_fast_path_pods();
        self.attach_fast_path(true);
    }

    pub(super) fn update_fast_path_pods(&mut self) {
        let Acceleration::On { path, attached } = &mut self.acceleration else { return };
        *attached = false;
        if let Err(error) = path.set_pods(self.pods.iter()) {
            self.switch_fast_path_off(error.to_string());
        }
    }

    pub(super) fn attach_fast_path(&mut self, verify: bool) {
        if !verify && !matches!(self.acceleration, Acceleration::On { attached: false, .. }) {
            return;
        }
        let hooks = self.hooks();
        let Acceleration::On { path, attached } = &mut self.acceleration else { return };
        *attached = true;
        match path.attach(hooks, verify) {
            Ok(restored) if restored.is_empty() => {}
            Ok(restored) => self.repaired(&format!("the fast path on {}", restored.join(", "))),
            Err(error) => self.switch_fast_path_off(error.to_string()),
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
            .chain(self.pods.iter().map(|pod| Hook::Pod(pod.link_index)))
            .collect()
    }

    /// A program whose maps nobody keeps would send packets to where pods and nodes used to be.
    fn switch_fast_path_off(&mut self, reason: String) {
        tracing::info!("the fast path is off: {reason}");
        self.acceleration = Acceleration::Off(reason);
        if let Err(error) = fastpath::detach(self.hooks()) {
            tracing::warn!("{error}");
        }
    }
}
