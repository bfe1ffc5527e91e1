//! Runs the fast path where it can run, and says why where it cannot.

use podwire_kernel::fastpath::{self, DecapFlags, FastPath};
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
            && let Err(error) = path.set_fabric(fabric, EPOCH, &self.sysctls)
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
        let (Acceleration::On { path, attached }, Some(fabric)) = (&mut self.acceleration, &self.fabric)
        else {
            return;
        };
        if std::mem::replace(attached, true) && !verify {
            return;
        }
        match path.attach(fabric, self.pods.iter(), verify) {
            Ok(restored) if restored.is_empty() => {}
            Ok(restored) => self.repaired(&format!("the fast path on {}", restored.join(", "))),
            Err(error) => self.switch_fast_path_off(error.to_string()),
        }
    }

    /// A program whose maps nobody keeps would send packets to where pods and nodes used to be.
    fn switch_fast_path_off(&mut self, reason: String) {
        tracing::info!("the fast path is off: {reason}");
        self.acceleration = Acceleration::Off(reason);
        let uplink = self.fabric.as_ref().map(|fabric| fabric.uplink.index);
        if let Err(error) = fastpath::detach(self.pods.iter().map(|pod| pod.link_index).chain(uplink)) {
            tracing::warn!("{error}");
        }
    }
}
