//! The routes of each host, kept in order of precedence.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use podwire_model::Name;
use podwire_model::http::gateway::Rank;
use podwire_model::http::{Door, HostPattern, Route, Site};

use super::super::Shared;

pub type Place = (Door, HostPattern);

/// The least goes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    /// Of the route's own hostname, which a listener may have narrowed to that of the site.
    pub host: Reverse<usize>,
    pub rank: Reverse<Rank>,
    pub created: i64,
    /// As `namespace/name`, which does not sort as its two parts do.
    pub name: Name,
    pub grpc: bool,
    /// Among all matches of the route.
    pub position: usize,
}

#[derive(Debug, Default)]
pub struct Sites {
    routes: BTreeMap<Place, BTreeMap<Precedence, Arc<Route>>>,
    /// Listeners' own hosts, past which no request goes on to a wider one.
    held: BTreeSet<Place>,
    stale: BTreeSet<Place>,
}

impl Sites {
    pub fn hold(&mut self, place: Place, held: bool) {
        match held {
            true => self.held.insert(place.clone()),
            false => self.held.remove(&place),
        };
        self.stale.insert(place);
    }

    pub fn set(&mut self, place: &Place, precedence: Precedence, route: Option<Arc<Route>>) {
        let routes = self.routes.entry(place.clone()).or_default();
        match route {
            Some(route) => routes.insert(precedence, route),
            None => routes.remove(&precedence),
        };
        self.stale.insert(place.clone());
    }

    pub fn flush(&mut self, shared: &mut Shared) {
        for place in take(&mut self.stale) {
            let routes =
                Vec::from_iter(self.routes.get(&place).into_iter().flat_map(|it| it.values().cloned()));
            if routes.is_empty() {
                self.routes.remove(&place);
            }
            let held = self.held.contains(&place);
            let site = (held || !routes.is_empty()).then(|| {
                let mut site = Site::new(routes);
                site.falls_through = !held;
                Arc::new(site)
            });
            let ((door, host), sites) = (place, &mut shared.tables_mut().sites);
            let hosts = sites.entry(door.clone()).or_default();
            hosts.set(host, site);
            if hosts.is_empty() {
                sites.remove(&door);
            }
        }
    }
}
