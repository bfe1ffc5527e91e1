//! Blocks of pod addresses, as further ranges of their nodes.

use podwire_model::Name;
use podwire_model::blocks::{PodBlock, PodPool};

use crate::Compiler;

impl Compiler {
    pub(crate) fn set_pod_pool(&mut self, _name: Name, _pool: Option<PodPool>) {}

    pub(crate) fn set_pod_block(&mut self, _name: Name, _block: Option<PodBlock>) {}

    /// Runs first in each compilation.
    pub(crate) fn compile_blocks(&mut self) {}
}
