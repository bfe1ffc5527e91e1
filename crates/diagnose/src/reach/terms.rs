//! Says in few words which ends a set holds.

use ipnet::IpNet;
use podwire_model::addr::AddressRange;
use podwire_model::policy::{Direction, DomainPattern};
use podwire_model::{Family, Name};

use super::ranges::{self, Mark};
use super::{End, EndSet, Reach, Workload};

/// More than this, and a reader is better served by the list of what is in a set.
const MOST_EXCEPTIONS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term<'a> {
    EveryWorkload,
    /// Every workload that no policy selects in this direction.
    Unselected(Direction),
    Namespace(&'a Name),
    Workload(&'a Workload),
    Dns,
    EveryNode,
    Node(&'a Name),
    /// Every address of no pod.
    Outside,
    Range(IpNet),
    Domain(&'a DomainPattern),
    /// The first, without the others.
    Except(Box<Term<'a>>, Vec<Term<'a>>),
}

impl Term<'_> {
    /// Without its exceptions.
    pub fn whole(&self) -> &Self {
        if let Term::Except(whole, _) = self { whole } else { self }
    }
}

impl Reach {
    /// `direction` is egress for a row's clients, and ingress for its servers.
    pub fn terms(&self, set: &EndSet, direction: Direction) -> Vec<Term<'_>> {
        let mut terms = self.workload_terms(set, direction);
        let nodes = self.ends.iter().filter(|end| matches!(end, End::Node(_))).count();
        let mut named = Vec::new();
        for end in set.iter().map(|at| &self.ends[at]) {
            match end {
                End::Dns => terms.push(Term::Dns),
                End::Node(name) => named.push(Term::Node(name)),
                End::Domain(pattern) => terms.push(Term::Domain(pattern)),
                End::Workload(_) | End::Outside(_) => {}
            }
        }
        terms.extend(if nodes > 1 && named.len() == nodes { vec![Term::EveryNode] } else { named });
        terms.extend(self.outside_terms(set));
        terms
    }

    fn outside_terms(&self, set: &EndSet) -> Vec<Term<'_>> {
        let spans = self.spans(set);
        if spans.is_empty() {
            return Vec::new();
        }
        let (mut from_none, mut from_all) = (Vec::new(), Vec::new());
        // Each family that counts at all is one span.
        for whole in self.spans(&(0..self.ends.len()).collect()).into_iter().flat_map(AddressRange::networks)
        {
            let own = spans.iter().filter(|span| span.family() == Family::of_range(whole));
            let [none, all] =
                ranges::marks(whole, &Vec::from_iter(own.copied().flat_map(AddressRange::networks)));
            from_none.extend(none);
            from_all.extend(all);
        }
        let (mut terms, marks) = match from_all.len() < from_none.len() {
            true => (vec![(Term::Outside, Vec::new())], from_all),
            false => (Vec::new(), from_none),
        };
        for Mark { range, inside } in marks {
            let around = |term: &Term| !matches!(term, Term::Range(other) if !other.contains(&range));
            if inside {
                terms.push((Term::Range(range), Vec::new()));
            } else if let Some((_, missing)) = terms.iter_mut().rfind(|(term, _)| around(term)) {
                missing.push(Term::Range(range));
            }
        }
        terms.into_iter().map(|(whole, missing)| except(whole, missing)).collect()
    }

    /// The outside addresses of a set, joined where they touch.
    pub fn spans(&self, set: &EndSet) -> Vec<AddressRange> {
        let mut spans = Vec::new();
        for run in set.runs() {
            let of_run = self.ends[run].iter().filter_map(|end| match end {
                End::Outside(span) => Some(*span),
                _ => None,
            });
            let of_run: Vec<AddressRange> = of_run.collect();
            let families = of_run.chunk_by(|a, b| a.family() == b.family());
            spans.extend(families.map(|all| AddressRange::new(all[0].first(), all[all.len() - 1].last())));
        }
        spans
    }

    fn workload_terms(&self, set: &EndSet, direction: Direction) -> Vec<Term<'_>> {
        let plain = self.by_namespace(|at| set.contains(at));
        let count = set.iter().take_while(|&at| self.ends[at].workload().is_some()).count();
        if count < 2 {
            return plain;
        }
        let missing = self.by_namespace(|at| !set.contains(at));
        let few = missing.len() <= MOST_EXCEPTIONS && weight(&missing) == missing.len();
        if missing.is_empty() || (few && weight(&missing) + 1 < weight(&plain)) {
            return vec![except(Term::EveryWorkload, missing)];
        }
        let unselected = &self.unselected[usize::from(direction == Direction::Ingress)];
        if unselected.iter().all(|at| set.contains(at)) {
            let rest = self.by_namespace(|at| set.contains(at) && !unselected.contains(at));
            if weight(&rest) + MOST_EXCEPTIONS < weight(&plain) {
                return [vec![Term::Unselected(direction)], rest].concat();
            }
        }
        plain
    }

    fn by_namespace(&self, holds: impl Fn(usize) -> bool) -> Vec<Term<'_>> {
        let workloads: Vec<(bool, &Workload)> =
            self.workloads().enumerate().map(|(at, it)| (holds(at), it)).collect();
        let mut terms = Vec::new();
        for neighbours in workloads.chunk_by(|(_, a), (_, b)| a.namespace == b.namespace) {
            let named = |wanted| {
                neighbours.iter().filter(move |(held, _)| *held == wanted).map(|(_, it)| Term::Workload(it))
            };
            let (present, missing) = (named(true).count(), named(false).count());
            if present > 1 && (missing == 0 || (missing <= MOST_EXCEPTIONS && missing + 1 < present)) {
                terms.push(except(Term::Namespace(&neighbours[0].1.namespace), named(false).collect()));
            } else {
                terms.extend(named(true));
            }
        }
        terms
    }
}

fn except<'a>(whole: Term<'a>, missing: Vec<Term<'a>>) -> Term<'a> {
    if missing.is_empty() { whole } else { Term::Except(whole.into(), missing) }
}

/// How many names a reader has to take in.
fn weight(terms: &[Term]) -> usize {
    let one = |term: &Term| if let Term::Except(_, missing) = term { 1 + missing.len() } else { 1 };
    terms.iter().map(one).sum()
}
