//! The routes of one host, indexed so that their number does not slow a request down.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{PathMatch, Request, Route};
use crate::addr::stable_hash;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Site {
    routes: Vec<Arc<Route>>,
    /// Positions in `routes`, by a hash of the exact path or prefix. A collision costs only a comparison.
    by_path: HashMap<u64, SmallVec<[u32; 2]>>,
    patterns: Vec<u32>,
    /// Bounds the work for a request's path.
    longest_prefix: usize,
    /// For requests that no route takes.
    pub fallback: Option<Arc<Route>>,
    /// Such requests go on to a less specific host, as under a Gateway.
    pub falls_through: bool,
}

impl Site {
    /// `routes` are in order of precedence: the first that matches is taken.
    pub fn new(routes: Vec<Arc<Route>>) -> Site {
        let mut site = Site::default();
        site.by_path.reserve(routes.len());
        for (position, route) in (0..).zip(&routes) {
            match &route.matching.path {
                PathMatch::Pattern(_) => site.patterns.push(position),
                PathMatch::Exact(path) | PathMatch::Prefix(path) => {
                    site.longest_prefix = site.longest_prefix.max(path.len());
                    site.by_path.entry(stable_hash(path.as_bytes())).or_default().push(position);
                }
            }
        }
        Site { routes, ..site }
    }

    pub fn routes(&self) -> &[Arc<Route>] {
        &self.routes
    }

    pub fn route(&self, request: &impl Request) -> Option<&Arc<Route>> {
        let path = request.path();
        let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        let prefixes = ends.take_while(|&end| end <= self.longest_prefix).map(|end| &path.as_bytes()[..end]);
        let lists =
            prefixes.filter_map(|prefix| self.by_path.get(&stable_hash(prefix))).map(|list| &list[..]);
        let mut best = u32::MAX;
        for list in lists.chain([&self.patterns[..]]) {
            let mut better = list.iter().take_while(|&&position| position < best);
            let found = better.find(|&&position| self.routes[position as usize].matching.holds_for(request));
            best = found.copied().unwrap_or(best);
        }
        self.routes.get(best as usize).or(self.fallback.as_ref())
    }
}
