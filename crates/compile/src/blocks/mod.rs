//! Blocks of pod addresses: which of them count, and how a node gets one and gives it back.
//!
//! Everyone reads the same [`BlockMap`]. An agent's [`Holder`] asks and returns through its Node's
//! annotation, and the controller's [`Grantor`] creates and deletes PodBlocks. Any view may be stale and any
//! write late or lost. No two pods get one address all the same, because
//!
//! - the API server takes a block's name once, and a block that overlaps an earlier one is never used;
//! - a PodBlock outlives its deletion until its node has returned it by UID, or its Node is gone;
//! - a Node starts no pod in a block that is older than itself;
//! - a node stores what it returns before it says so, and admits no pod to such a block.

mod grantor;
mod holder;
mod map;
mod pools;
mod space;
mod supply;
mod view;

use podwire_model::{Kind, ObjectRef, Problem};

pub use self::grantor::{Grantor, Round, Step};
pub use self::holder::Holder;
pub use self::map::{BlockMap, Held, Standing};
pub use self::supply::{Usage, Wait};
pub use self::view::Tenants;
use crate::Compiler;
use crate::problems::Origin;

impl Compiler {
    /// Up to date after [`Compiler::compile`].
    pub fn block_map(&self) -> &BlockMap {
        &self.cluster.block_map
    }

    /// Runs first in each compilation.
    pub(crate) fn compile_blocks(&mut self) {
        if self.cluster.network_changed {
            self.cluster.map_blocks(&self.settings);
            let problems = self.cluster.block_map.problems.clone();
            self.problems.set(&mut self.tables.problems, Origin::Blocks, problems);
        }
    }
}

fn problem(kind: Kind, name: &str, reason: &str, cause: String, fix: &str) -> Problem {
    ObjectRef::global(kind, name).problem(reason, cause, fix)
}
