//! Which parts of a range are free. The work grows with what is taken, never with the size of the range.

use std::iter;

use ipnet::IpNet;
use podwire_model::addr::{overlap, step};

/// Disjoint, sorted, and with neighbours joined, so that a full pool is known as such at once.
#[derive(Debug, Default, Clone)]
pub(super) struct Taken(Vec<IpNet>);

impl FromIterator<IpNet> for Taken {
    fn from_iter<Ranges: IntoIterator<Item = IpNet>>(ranges: Ranges) -> Taken {
        Taken(IpNet::aggregate(&Vec::from_iter(ranges)))
    }
}

impl Taken {
    pub fn with(&self, more: impl IntoIterator<Item = IpNet>) -> Taken {
        self.0.iter().copied().chain(more).collect()
    }

    pub fn within(&self, range: IpNet) -> impl Iterator<Item = IpNet> {
        let first = self.0.partition_point(|taken| taken.broadcast() < range.network());
        self.0[first..].iter().copied().take_while(move |&taken| overlap(taken, range))
    }

    pub fn is_free(&self, range: IpNet) -> bool {
        self.within(range).next().is_none()
    }

    /// The first free block of `range` after `last`, or else from its start.
    pub fn next_free(&self, range: IpNet, prefix: u8, last: Option<IpNet>) -> Option<IpNet> {
        let block = |address| Some(IpNet::new(address, prefix).ok()?.trunc()).filter(|it| range.contains(it));
        let after = |taken: IpNet| block(step(taken.broadcast(), 1)?);
        let search = |start: Option<IpNet>| {
            let skip = |&candidate: &IpNet| {
                let taken = self.within(candidate).next()?;
                after(if taken.contains(&candidate) { taken } else { candidate })
            };
            iter::successors(start, skip).find(|&candidate| self.is_free(candidate))
        };
        search(last.and_then(after)).or_else(|| search(block(range.network())))
    }

    /// How many blocks of `range` are free.
    pub fn count_free(&self, range: IpNet, prefix: u8) -> u128 {
        let blocks_in = |range: IpNet| 1u128 << prefix.saturating_sub(range.prefix_len());
        let whole_blocks = |taken: IpNet| IpNet::new(taken.addr(), taken.prefix_len().min(prefix)).ok();
        let spoilt: Taken = self.within(range).filter_map(whole_blocks).map(|it| it.trunc()).collect();
        blocks_in(range)
            - spoilt.0.iter().map(|&it| blocks_in(if it.contains(&range) { range } else { it })).sum::<u128>()
    }
}
