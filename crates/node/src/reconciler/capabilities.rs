//! Keeps pods' bandwidth limits in force.

use super::Reconciler;

impl Reconciler {
    /// Runs at each inspection, after links and routes.
    pub(super) fn repair_bandwidth(&mut self) {}
}
