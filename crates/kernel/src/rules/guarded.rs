//! Whether the kernel asks a pod's gate, read back for diagnosis.

use std::net::IpAddr;

use podwire_model::Family;
use podwire_model::policy::Direction;

use super::judgement::View;
use super::{MAIN, Rules};
use crate::Result;
use crate::nft::{Table, Tuple};

impl Rules {
    pub fn guards(&mut self, pod: IpAddr, direction: Direction) -> Result<bool> {
        let (table, map) =
            (Table { family: Family::of(pod), name: MAIN }, View { direction, reversed: false }.name());
        Ok(self.nft.element(table, map, &Tuple::default().address(pod).into())?.is_some())
    }
}
