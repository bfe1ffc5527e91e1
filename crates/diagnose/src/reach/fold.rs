//! Folds the answers for all pairs of ends into a few rows.

use std::collections::BTreeMap;
use std::ops::Range;

use super::gates::Ports;
use super::{End, Focus};

/// Places among the ends, as runs that are sorted and do not touch.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndSet(Vec<(usize, usize)>);

impl EndSet {
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        self.0.iter().map(|&(start, end)| start..end)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.runs().flatten()
    }

    pub fn contains(&self, at: usize) -> bool {
        self.0[..self.0.partition_point(|&(start, _)| start <= at)].last().is_some_and(|&(_, end)| at < end)
    }

    fn push(&mut self, at: usize) {
        match self.0.last_mut() {
            Some((_, end)) if *end == at => *end += 1,
            _ => self.0.push((at, at + 1)),
        }
    }
}

/// From places in rising order.
impl FromIterator<usize> for EndSet {
    fn from_iter<Places: IntoIterator<Item = usize>>(places: Places) -> EndSet {
        let mut set = EndSet::default();
        places.into_iter().for_each(|at| set.push(at));
        set
    }
}

/// Rows of clients, servers and ports. Policies are written from the side of a workload, so sets are too:
/// each workload's clients, and each workload's servers that are no workload.
pub fn fold(
    ends: &[End],
    focus: Focus,
    mut ports: impl FnMut(usize, usize) -> Ports,
) -> Vec<(EndSet, EndSet, Ports)> {
    let wanted: Vec<bool> = ends.iter().map_while(End::workload).map(focus).collect();
    let workloads = wanted.len();
    let in_focus: Vec<usize> = (0..workloads).filter(|&at| wanted[at]).collect();
    let outside = (workloads..ends.len()).filter(|&at| matches!(ends[at], End::Outside(_)));
    let outside: Vec<usize> = outside.collect();
    let (everyone, beyond): (Vec<usize>, Vec<usize>) =
        ((0..workloads).collect(), (workloads..ends.len()).collect());

    let clients = |server: usize| if wanted[server] { &everyone[..] } else { &in_focus };
    let mut among_workloads = gather(&everyone, clients, |server, client| ports(client, server));
    // A lone pod has no second one. Within a larger set it may stay, which often makes the set whole.
    let is_lone = |at: usize| ends[at].workload().is_some_and(|workload| workload.kind == "Pod");
    among_workloads
        .retain(|(from, _), to| from != to || from.iter().count() > 1 || !from.iter().all(is_lone));
    let mut rows = Vec::new();
    let from_outside = gather(&in_focus, |_| &outside, |server, client| ports(client, server));
    rows.extend(among_workloads.into_iter().chain(from_outside).map(|((from, ports), to)| (from, to, ports)));
    let outwards = gather(&in_focus, |_| &beyond, ports);
    rows.extend(outwards.into_iter().map(|((to, ports), from)| (from, to, ports)));
    rows
}

/// For each set of peers and its ports, the subjects that have just those.
fn gather<'a>(
    subjects: &[usize],
    peers: impl Fn(usize) -> &'a [usize],
    mut ports: impl FnMut(usize, usize) -> Ports,
) -> BTreeMap<(EndSet, Ports), EndSet> {
    let mut rows: BTreeMap<(EndSet, Ports), EndSet> = BTreeMap::new();
    for &subject in subjects {
        let mut by_ports: BTreeMap<Ports, EndSet> = BTreeMap::new();
        for &peer in peers(subject) {
            match ports(subject, peer) {
                Ports::NONE => {}
                open => by_ports.entry(open).or_default().push(peer),
            }
        }
        by_ports.into_iter().for_each(|(open, peers)| rows.entry((peers, open)).or_default().push(subject));
    }
    rows
}
