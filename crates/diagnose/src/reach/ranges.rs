//! Writes a set of addresses as policies do: as ranges with exceptions.

use ipnet::IpNet;

/// A range that is in the set, or one that is cut out of the nearest range around it.
#[derive(Debug, Clone, Copy)]
pub struct Mark {
    pub range: IpNet,
    pub inside: bool,
}

/// The fewest marks that make up `set` within `range`, outer ones first: for a reader who takes `range` to
/// be out of the set, and for one who takes it to be in. `set` is sorted, and no two of it could be joined.
pub fn marks(range: IpNet, set: &[IpNet]) -> [Vec<Mark>; 2] {
    let mark = |inside| vec![Mark { range, inside }];
    let halves = match range.subnets(range.prefix_len() + 1) {
        _ if set.is_empty() => return [Vec::new(), mark(false)],
        Ok(halves) if set != [range] => halves,
        _ => return [mark(true), Vec::new()],
    };
    let (mut from_outside, mut from_inside, mut rest) = (Vec::new(), Vec::new(), set);
    for half in halves {
        let within;
        (within, rest) = rest.split_at(rest.partition_point(|it| half.contains(it)));
        let [outside, inside] = marks(half, within);
        from_outside.extend(outside);
        from_inside.extend(inside);
    }
    if from_inside.len() + 1 < from_outside.len() {
        from_outside = [mark(true), from_inside.clone()].concat();
    } else if from_outside.len() + 1 < from_inside.len() {
        from_inside = [mark(false), from_outside.clone()].concat();
    }
    [from_outside, from_inside]
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn every_subset_of_a_small_range_is_written_exactly() {
        let host = |at: u8| IpNet::new_assert(Ipv4Addr::new(10, 0, 0, at).into(), 32);
        for bits in 0..=u8::MAX {
            let holds = |at: &u8| bits >> at & 1 == 1;
            let set = IpNet::aggregate(&(0..8).filter(holds).map(host).collect());
            for (marks, assumed) in marks("0.0.0.0/0".parse().unwrap(), &set).iter().zip([false, true]) {
                assert!(marks.len() <= set.len() + usize::from(assumed));
                for at in 0..10 {
                    let innermost = marks.iter().rfind(|mark| mark.range.contains(&host(at)));
                    assert_eq!(innermost.map_or(assumed, |mark| mark.inside), at < 8 && holds(&at));
                }
            }
        }
    }
}
