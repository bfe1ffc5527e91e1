//! Asks for blocks of pod addresses, and gives them back.

use super::Reconciler;
use crate::feedback::Annotations;

#[derive(Default)]
pub(super) struct Blocks {}

impl Reconciler {
    /// Runs after each pass over a complete view, before requests are answered.
    pub(super) fn tend_blocks(&mut self) {
        let _ = &self.blocks;
    }

    pub(super) fn block_annotations(&self) -> Annotations {
        Annotations::new()
    }
}
