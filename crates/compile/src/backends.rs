//! Which endpoints of one Service port, in one family, get this node's new connections.

use std::cmp::Reverse;
use std::net::SocketAddr;

use podwire_model::cluster::{Endpoint, EndpointSlice, Hints, ServicePort, TrafficPolicy};
use podwire_model::tables::{Action, Backends};
use podwire_model::{Family, Name};

pub(crate) struct Candidates<'a> {
    /// Sorted, one per address and port.
    endpoints: Vec<(SocketAddr, &'a Endpoint)>,
    node: &'a Name,
    zone: Option<&'a Name>,
}

impl<'a> Candidates<'a> {
    pub fn new(
        slices: &'a [EndpointSlice],
        port: &ServicePort,
        family: Family,
        node: &'a Name,
        zone: Option<&'a Name>,
    ) -> Candidates<'a> {
        let mut endpoints = Vec::new();
        for slice in slices {
            let target =
                slice.ports.iter().find(|other| other.name == port.name && other.protocol == port.protocol);
            let Some(target) = target else { continue };
            let of_family = slice.endpoints.iter().filter(|endpoint| Family::of(endpoint.address) == family);
            endpoints
                .extend(of_family.map(|endpoint| (SocketAddr::new(endpoint.address, target.port), endpoint)));
        }
        // While an endpoint moves between slices it is in both. The local copy counts, or else the fitter.
        endpoints.sort_by_key(|&(address, endpoint)| {
            (address, Reverse((endpoint.node.as_ref() == Some(node), endpoint.ready, endpoint.serving)))
        });
        endpoints.dedup_by_key(|&mut (address, _)| address);
        Candidates { endpoints, node, zone }
    }

    pub fn action(&self, policy: TrafficPolicy) -> Action {
        let in_scope = |endpoint: &Endpoint| policy == TrafficPolicy::Cluster || self.is_local(endpoint);
        let ready = match policy {
            TrafficPolicy::Cluster => self.nearest_ready(),
            TrafficPolicy::Local => self.select(|endpoint| endpoint.ready && in_scope(endpoint)),
        };
        let backends = if ready.is_empty() {
            self.select(|endpoint| is_draining(endpoint) && in_scope(endpoint))
        } else {
            ready
        };
        if !backends.is_empty() {
            Action::Forward(backends)
        } else if self.endpoints.iter().any(|(_, endpoint)| endpoint.ready || is_draining(endpoint)) {
            Action::Drop
        } else {
            Action::Reject
        }
    }

    pub fn serving(&self) -> Backends {
        // With `publishNotReadyAddresses` an endpoint is ready, and so is picked, without serving.
        self.select(|endpoint| endpoint.serving || endpoint.ready)
    }

    fn nearest_ready(&self) -> Backends {
        self.hinted(Some(self.node), |hints| &hints.nodes)
            .or_else(|| self.hinted(self.zone, |hints| &hints.zones))
            .unwrap_or_else(|| self.select(|endpoint| endpoint.ready))
    }

    /// Hints count only when every ready endpoint has some, and at least one names this place.
    fn hinted(&self, here: Option<&Name>, places: fn(&Hints) -> &Vec<Name>) -> Option<Backends> {
        let here = here?;
        let has = |endpoint: &Endpoint, test: &dyn Fn(&Vec<Name>) -> bool| {
            endpoint.hints.as_deref().map(places).is_some_and(test)
        };
        let complete = self
            .endpoints
            .iter()
            .all(|(_, endpoint)| !endpoint.ready || has(endpoint, &|places| !places.is_empty()));
        complete
            .then(|| self.select(|endpoint| endpoint.ready && has(endpoint, &|places| places.contains(here))))
            .filter(|backends| !backends.is_empty())
    }

    fn is_local(&self, endpoint: &Endpoint) -> bool {
        endpoint.node.as_ref() == Some(self.node)
    }

    fn select(&self, wanted: impl Fn(&Endpoint) -> bool) -> Backends {
        self.endpoints.iter().filter(|(_, endpoint)| wanted(endpoint)).map(|&(address, _)| address).collect()
    }
}

fn is_draining(endpoint: &Endpoint) -> bool {
    endpoint.serving && endpoint.terminating
}
