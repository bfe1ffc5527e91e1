//! Gateways and their routes, to sites and to status.
//!
//! Gateways are few, and all are judged again when anything about one changes. Routes are many, and each is
//! attached again only when something that it depends on has changed.

mod attach;
mod grants;
mod hosts;
mod listeners;
mod rules;
mod services;
mod sites;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use podwire_model::cluster::{Change, Object};
use podwire_model::http::gateway::{
    CONTROLLER, Condition, Fault, Gateway, GatewayClass, Resource, Route, Status, Stored,
};
use podwire_model::labels::Labels;
use podwire_model::settings::Settings;
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem, http};

use self::attach::Attachment;
use self::grants::Grants;
use self::listeners::Served;
use self::services::Services;
use self::sites::Sites;
use super::{HttpCompiler, Shared};

const KINDS: [Kind; 5] =
    [Kind::GatewayClass, Kind::Gateway, Kind::HTTPRoute, Kind::GRPCRoute, Kind::ReferenceGrant];
/// For one object. The first few tell the story.
const MAX_PROBLEMS: usize = 8;

#[derive(Debug, Default)]
pub struct Gateways {
    own_class: Name,
    classes: BTreeMap<Name, GatewayClass>,
    gateways: BTreeMap<ObjectName, Gateway>,
    routes: BTreeMap<ObjectRef, Route>,
    stored: BTreeMap<ObjectRef, Stored>,
    grants: Grants,
    namespaces: BTreeMap<Name, Labels>,
    services: Services,
    /// What the source could not read, and so may be podwire's. Empty once that is over.
    unreadable: BTreeMap<ObjectRef, Vec<Problem>>,

    stale_gateways: bool,
    stale_routes: BTreeSet<ObjectRef>,
    stale: Stale,

    served: BTreeMap<ObjectName, Served>,
    attachments: BTreeMap<ObjectRef, Attachment>,
    /// By Gateway and the listener's name.
    attached_routes: BTreeMap<(ObjectName, Name), usize>,
    sites: Sites,
    statuses: BTreeMap<ObjectRef, Status>,
    revision: u64,
}

/// What has changed, by which routes are found that must be attached again.
#[derive(Debug, Default, PartialEq)]
struct Stale {
    parents: BTreeSet<ObjectName>,
    /// For their labels.
    namespaces: BTreeSet<Name>,
    /// For their grants, or the protocols of their Services.
    backend_namespaces: BTreeSet<Name>,
}

impl HttpCompiler {
    /// Where podwire runs. Until this is known, no Gateway has an address or a port.
    pub fn set_namespace(&mut self, namespace: &str) {
        self.gateways.services.home = namespace.into();
        self.gateways.stale_gateways = true;
    }
}

impl Gateways {
    pub fn new(settings: &Settings) -> Gateways {
        Gateways { own_class: settings.ingress.class_name.clone(), ..Gateways::default() }
    }

    /// Those that are podwire's.
    pub fn gateways(&self) -> impl Iterator<Item = &Gateway> {
        self.served.keys().filter_map(|name| self.gateways.get(name))
    }

    /// Also another controller's.
    pub fn gateway(&self, name: &ObjectName) -> Option<&Gateway> {
        self.gateways.get(name)
    }

    /// Also other controllers'.
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.values()
    }

    pub fn has_own_class(&self) -> bool {
        self.classes.contains_key(&self.own_class)
    }

    /// Nothing for another controller's object.
    pub fn status(&self, object: &ObjectRef) -> Option<&Status> {
        self.statuses
            .get(object)
            .filter(|status| !matches!(status, Status::Route(parents) if parents.is_empty()))
    }

    /// Every route is among them, since one that has left podwire may have a status to be cleared.
    pub fn statuses(&self) -> impl Iterator<Item = (&ObjectRef, &Stored, &Status)> {
        self.statuses.iter().filter_map(|(object, status)| Some((object, self.stored.get(object)?, status)))
    }

    /// Whether it is among [`Gateways::statuses`].
    pub fn has_status(&self, object: &ObjectRef) -> bool {
        self.statuses.contains_key(object)
    }

    /// Changes whenever a status may differ from its object's, or a Service from what it should be.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn apply(&mut self, change: &Change) {
        match change {
            Change::Put(Object::Http(resource)) => {
                if let http::Resource::Gateway(resource) = &**resource {
                    self.put(resource);
                }
            }
            Change::Put(Object::Namespace(it)) => self.label(&it.name, Some(&it.labels)),
            Change::Put(Object::Service(it)) => self.note(&it.name, it.created, it.http.as_deref()),
            Change::Remove(object) => self.remove(object),
            Change::Problems(object, problems) if KINDS.contains(&object.kind) && !problems.is_empty() => {
                self.unreadable.insert(object.clone(), problems.clone());
            }
            Change::Put(_) | Change::Problems(..) => {}
        }
    }

    fn put(&mut self, resource: &Resource) {
        let object = resource.reference();
        self.unreadable.entry(object.clone()).and_modify(Vec::clear);
        let stored = match resource {
            Resource::Class(class, stored) => {
                self.stale_gateways |= replace(&mut self.classes, &class.name, Some(class));
                stored
            }
            Resource::Gateway(gateway, stored) => {
                self.stale_gateways |= replace(&mut self.gateways, &gateway.name, Some(gateway));
                stored
            }
            Resource::Route(route, stored) => {
                if replace(&mut self.routes, &object, Some(route)) {
                    self.stale_routes.insert(object.clone());
                }
                stored
            }
            Resource::Grant(grant) => return self.grant(&grant.name, Some(grant)),
        };
        self.stored.insert(object, stored.clone());
        self.revision += 1;
    }

    fn remove(&mut self, object: &ObjectRef) {
        let name = &object.name;
        match object.kind {
            Kind::GatewayClass => self.stale_gateways |= self.classes.remove(&name.name).is_some(),
            Kind::Gateway => self.stale_gateways |= self.gateways.remove(name).is_some(),
            Kind::HTTPRoute | Kind::GRPCRoute => {
                self.stale_routes.extend(self.routes.remove(object).map(|route| route.origin));
            }
            Kind::ReferenceGrant => self.grant(name, None),
            Kind::Namespace => self.label(&name.name, None),
            Kind::Service => self.note(name, 0, None),
            _ => {}
        }
        self.stored.remove(object);
        self.unreadable.entry(object.clone()).and_modify(Vec::clear);
    }

    fn label(&mut self, namespace: &Name, labels: Option<&Labels>) {
        if replace(&mut self.namespaces, namespace, labels) {
            self.stale.namespaces.insert(namespace.clone());
        }
    }

    pub(super) fn compile(&mut self, shared: &mut Shared) {
        let mut secrets = self.gateways().flat_map(|it| &it.listeners).flat_map(|it| &it.certificates);
        let renewed =
            !shared.changed_secrets.is_empty() && secrets.any(|it| shared.changed_secrets.contains(it));
        drop(secrets);
        for (object, _) in self.unreadable.extract_if(.., |_, problems| problems.is_empty()) {
            shared.set_problems(&object, Vec::new());
        }
        let mut restated = BTreeSet::new();
        if take(&mut self.stale_gateways) || renewed {
            self.judge_classes(shared);
            restated = self.judge_gateways(shared);
            self.revision += 1;
        }
        for origin in self.take_stale_routes(shared) {
            self.attach_again(&origin, shared, &mut restated);
            self.revision += 1;
        }
        self.sites.flush(shared);
        for name in restated {
            self.restate(name, shared);
        }
        for (object, problems) in &self.unreadable {
            shared.set_problems(object, problems.clone());
        }
    }

    fn take_stale_routes(&mut self, shared: &Shared) -> BTreeSet<ObjectRef> {
        let (stale, mut routes) = (take(&mut self.stale), take(&mut self.stale_routes));
        routes.extend(shared.touched.iter().filter(|it| self.routes.contains_key(it)).cloned());
        if stale != Stale::default() {
            let is_stale = |route: &&Route| {
                route.parents.iter().any(|parent| stale.parents.contains(&parent.gateway))
                    || stale.namespaces.contains(&route.origin.name.namespace)
                    || route.services().any(|service| stale.backend_namespaces.contains(&service.namespace))
            };
            routes.extend(self.routes.values().filter(is_stale).map(|route| route.origin.clone()));
        }
        routes
    }

    fn judge_classes(&mut self, shared: &mut Shared) {
        let before = Vec::from_iter(self.statuses.keys().filter(|it| it.kind == Kind::GatewayClass).cloned());
        let mut classes = BTreeMap::from_iter(before.into_iter().map(|object| (object, None)));
        for class in self.classes.values().filter(|class| class.controller == CONTROLLER) {
            let object = ObjectRef { kind: Kind::GatewayClass, name: ObjectName::global(class.name.clone()) };
            let status = Status::Class(vec![Condition::unless("Accepted", class.refused.as_ref())]);
            classes.insert(object, Some((status, Vec::from_iter(class.refused.clone()))));
        }
        for (object, verdict) in classes {
            self.publish(object, verdict, shared);
        }
    }

    fn publish(&mut self, object: ObjectRef, verdict: Option<(Status, Vec<Fault>)>, shared: &mut Shared) {
        let (status, faults) = verdict.unzip();
        let problems = BTreeSet::from_iter(faults.into_iter().flatten().map(|fault| fault.of(&object)));
        shared.set_problems(&object, problems.into_iter().take(MAX_PROBLEMS).collect());
        match status {
            Some(status) => self.statuses.insert(object, status),
            None => self.statuses.remove(&object),
        };
    }
}

/// Says whether that is a change.
fn replace<K: Ord + Clone, V: PartialEq + Clone>(
    map: &mut BTreeMap<K, V>,
    key: &K,
    value: Option<&V>,
) -> bool {
    if map.get(key) == value {
        return false;
    }
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    };
    true
}
