//! The Services that give Gateways their addresses: those that there are, and those that there should be.

use std::collections::{BTreeMap, BTreeSet};

use podwire_model::http::BackendProtocol;
use podwire_model::http::gateway::{Entrance, MAX_GATEWAYS, ServiceNotes, local_port, service_name};
use podwire_model::{Name, ObjectName};

use super::{Gateways, replace};

/// From the port that clients dial to the local one.
pub type Ports = BTreeMap<u16, u16>;

#[derive(Debug, Default)]
pub struct Services {
    pub home: Name,
    /// By Service, of every namespace.
    entrances: BTreeMap<ObjectName, (i64, Entrance)>,
    protocols: BTreeMap<ObjectName, BTreeMap<u16, Result<BackendProtocol, Name>>>,
}

impl Services {
    pub fn protocol(&self, service: &ObjectName, port: u16) -> Result<BackendProtocol, Name> {
        let written = self.protocols.get(service).and_then(|ports| ports.get(&port));
        written.cloned().unwrap_or(Ok(BackendProtocol::default()))
    }

    pub fn entrance(&self, gateway: &ObjectName) -> Option<&Entrance> {
        self.entrances.get(&ObjectName::new(self.home.clone(), service_name(gateway))).map(|(_, it)| it)
    }

    /// The oldest first.
    fn entrances(&self) -> impl Iterator<Item = &Entrance> {
        let at_home = self.entrances.iter().filter(|(service, _)| service.namespace == self.home);
        let mut entrances = Vec::from_iter(at_home.map(|(_, entry)| entry));
        entrances.sort_by_key(|(created, _)| created);
        entrances.into_iter().map(|(_, entrance)| entrance)
    }

    /// By Gateway. Of two Services that lead to one local port, the older keeps it.
    pub fn ports(&self) -> BTreeMap<ObjectName, Ports> {
        let mut taken = BTreeSet::new();
        let own = |entrance: &Entrance| {
            let ports = entrance.ports.iter().filter(|(_, local)| taken.insert(**local));
            (entrance.gateway.clone(), ports.map(|(&port, &local)| (port, local)).collect())
        };
        self.entrances().map(own).collect()
    }
}

impl Gateways {
    pub(super) fn note(&mut self, service: &ObjectName, created: i64, notes: Option<&ServiceNotes>) {
        let protocols = notes.map(|it| &it.protocols).filter(|protocols| !protocols.is_empty());
        if replace(&mut self.services.protocols, service, protocols) {
            self.stale.backend_namespaces.insert(service.namespace.clone());
        }
        let entrance = notes.and_then(|it| it.entrance.clone()).map(|it| (created, it));
        let changed = replace(&mut self.services.entrances, service, entrance.as_ref());
        self.stale_gateways |= changed && service.namespace == self.services.home;
    }

    pub fn entrance(&self, gateway: &ObjectName) -> Option<&Entrance> {
        self.services.entrance(gateway)
    }

    /// The Gateways that still have a Service, but are gone or another controller's.
    pub fn departed(&self) -> impl Iterator<Item = &ObjectName> {
        self.services.entrances().map(|it| &it.gateway).filter(|name| !self.served.contains_key(name))
    }

    /// The ports that each Gateway's Service should have. One with nothing to serve is left out, and keeps
    /// any Service that it has, so that a slip in an edit does not cost it its address.
    pub fn wanted_services(&self) -> BTreeMap<ObjectName, Ports> {
        let existing = self.services.ports();
        let mut taken = BTreeSet::from_iter(existing.values().flat_map(|ports| ports.values().copied()));
        let mut wanted = BTreeMap::new();
        for (name, served) in self.served.iter().filter(|(_, it)| it.has_room && !it.ports.is_empty()) {
            let lead = |&port: &u16| {
                let kept = existing.get(name).and_then(|ports| ports.get(&port)).copied();
                let local = kept.or_else(|| local_port(name, port, |local| taken.contains(&local)))?;
                taken.insert(local);
                Some((port, local))
            };
            wanted.insert(name.clone(), served.ports.keys().filter_map(lead).collect());
        }
        wanted
    }

    /// Those that have a Service keep it. Then the oldest go first.
    pub(super) fn with_room<'a>(
        &self,
        candidates: impl Iterator<Item = &'a ObjectName>,
    ) -> BTreeSet<ObjectName> {
        let turn = |name: &'a ObjectName| (self.entrance(name).is_none(), self.gateways[name].created, name);
        let queue = BTreeSet::from_iter(candidates.map(turn));
        queue.into_iter().take(MAX_GATEWAYS).map(|(.., name)| name.clone()).collect()
    }
}
