//! The routes of one host, indexed so that their number does not slow a request down.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Match, PathMatch, Request, Route};
use crate::Name;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Site {
    routes: Vec<Arc<Route>>,
    /// By the exact path or prefix.
    by_path: HashMap<Name, SmallVec<[Candidate; 1]>>,
    patterns: Vec<Candidate>,
    /// Bounds the work for a request's path.
    longest_prefix: usize,
    /// For requests that no route takes.
    pub fallback: Option<Arc<Route>>,
    /// Such requests go on to a less specific host, as under a Gateway.
    pub falls_through: bool,
}

/// Among thousands of routes, most pointers lead to memory that is in no cache. So the index alone decides
/// on a route that asks only for a path.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Candidate {
    /// In `routes`.
    position: u32,
    test: Test,
    route: Arc<Route>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Test {
    Prefix,
    Exact,
    WholeMatch,
}

impl Site {
    /// `routes` are in order of precedence: the first that matches is taken.
    pub fn new(routes: Vec<Arc<Route>>) -> Site {
        let mut site = Site::default();
        site.by_path.reserve(routes.len());
        for (position, route) in (0..).zip(&routes) {
            let Match { path, method, headers, query } = &route.matching;
            let (test, text) = match path {
                PathMatch::Prefix(text) => (Test::Prefix, Some(text)),
                PathMatch::Exact(text) => (Test::Exact, Some(text)),
                PathMatch::Pattern(_) => (Test::WholeMatch, None),
            };
            let only_path = method.is_none() && headers.is_empty() && query.is_empty();
            let candidate = Candidate {
                position,
                test: if only_path { test } else { Test::WholeMatch },
                route: route.clone(),
            };
            match text {
                Some(text) => {
                    site.longest_prefix = site.longest_prefix.max(text.len());
                    site.by_path.entry(text.into()).or_default().push(candidate);
                }
                None => site.patterns.push(candidate),
            }
        }
        Site { routes, ..site }
    }

    pub fn routes(&self) -> &[Arc<Route>] {
        &self.routes
    }

    /// All routes, if any is a pattern.
    pub(super) fn routes_among_patterns(&self) -> &[Arc<Route>] {
        if self.patterns.is_empty() { &[] } else { &self.routes }
    }

    pub fn route(&self, request: &impl Request) -> Option<&Arc<Route>> {
        let path = request.path();
        let ends = path.match_indices('/').map(|(at, _)| at).chain([path.len()]);
        let prefixes = ends.take_while(|&end| end <= self.longest_prefix);
        let lists =
            prefixes.filter_map(|end| Some((&self.by_path.get(&path[..end])?[..], end == path.len())));
        let mut best: Option<&Candidate> = None;
        for (list, is_whole_path) in lists.chain([(&self.patterns[..], true)]) {
            let mut better = list.iter().take_while(|it| best.is_none_or(|best| it.position < best.position));
            let found = better.find(|it| match it.test {
                Test::Prefix => true,
                Test::Exact => is_whole_path,
                Test::WholeMatch => it.route.matching.holds_for(request),
            });
            best = found.or(best);
        }
        best.map(|it| &it.route).or(self.fallback.as_ref())
    }
}
