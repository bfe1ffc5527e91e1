//! How many packets the rules have seen of each [`Sighting`], reported or not.

use podwire_model::Family;
use podwire_model::flow::Sighting;

use super::MAIN;
use crate::Result;
use crate::nft::{Nft, Table};

/// Only reads, and so may be used beside [`super::Rules`].
pub struct Counters {
    nft: Nft,
}

impl Counters {
    pub fn open() -> Result<Counters> {
        Ok(Counters { nft: Nft::open()? })
    }

    /// Outlives the agent, and starts again from zero when the chain is written anew.
    pub fn read(&mut self, family: Family, sighting: Sighting) -> Result<u64> {
        self.nft.counted(Table { family, name: MAIN }, sighting.label())
    }
}
