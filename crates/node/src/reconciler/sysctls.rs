//! Keeps the sysctls that are not the fabric's. The kernel announces no change to them, so each tick reads them.

use super::Reconciler;
use crate::tuning::{self, Wanted};

impl Reconciler {
    /// One that cannot be written is logged the first time, and passed over: a node that is itself a
    /// container may not size conntrack's table.
    pub(super) fn keep_sysctls(&mut self) {
        let mut written = self.route_localhost_to_pods();
        for (key, wanted) in tuning::wanted(&self.settings, self.acceleration.path().is_some()) {
            let now = || self.sysctls.read(key).ok()?.parse::<u32>().ok();
            let value = match wanted {
                Wanted::AtLeast(least) if now() >= Some(least) => continue,
                Wanted::AtLeast(value) | Wanted::Exactly(value) => value,
            };
            match self.sysctls.set(key, value) {
                Ok(true) => written.push(key.into()),
                Err(error) if !self.settled => tracing::info!("{error}; the kernel's own value stays"),
                _ => {}
            }
        }
        if self.settled {
            written.iter().for_each(|key| self.repairs.note(format!("the sysctl {key}")));
        }
    }
}
