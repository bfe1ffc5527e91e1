//! The network that this node had before.

use std::net::IpAddr;

use podwire_model::control::Reply;

use super::Reconciler;
use crate::feedback::Annotations;

#[derive(Default)]
pub(super) struct Takeover {}

impl Reconciler {
    pub(super) fn finish_takeover(&mut self, _dry_run: bool) -> Reply {
        let _ = &self.takeover;
        Reply::Removed(Vec::new())
    }

    /// For `PodNetwork::reserved`.
    pub(super) fn reserved_addresses(&self) -> Vec<IpAddr> {
        Vec::new()
    }

    pub(super) fn takeover_status(&self) -> Option<podwire_model::takeover::TakeoverStatus> {
        None
    }

    /// Runs twice a second.
    pub(super) fn tick_takeover(&mut self) {}

    pub(super) fn takeover_annotations(&self) -> Annotations {
        Annotations::new()
    }
}
