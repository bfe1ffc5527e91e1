//! The duty of load balancers and BGP: Services get addresses, and resources a verdict.

use std::collections::BTreeMap;
use std::time::Duration;

use podwire_compile::Resources;
use podwire_compile::allocate::Usage;
use podwire_model::cluster::{Change, Object};
use podwire_model::settings::Settings;
use podwire_model::{Kind, ObjectRef, Problem};
use podwire_source::api::{Balancing, Scope};
use serde_json::{Value, json};

use super::addresses::Addresses;
use super::conditions::Conditions;
use super::duty::Duty;
use super::term::Term;

pub struct Balancers {
    settings: Settings,
    addresses: Addresses,
    resources: Resources,
    /// Every resource, usable or not, with what the source refused in it.
    readings: BTreeMap<ObjectRef, Vec<Problem>>,
    conditions: Conditions,
}

impl Balancers {
    pub fn new(settings: &Settings) -> Balancers {
        Balancers {
            settings: settings.clone(),
            addresses: Addresses::new(settings),
            resources: Resources::default(),
            readings: BTreeMap::new(),
            conditions: Conditions::default(),
        }
    }

    /// Says whether the change is to a resource.
    fn read(&mut self, change: &Change) -> bool {
        let object = match change {
            Change::Put(Object::Balancing(resource)) => {
                let object = resource.reference();
                self.resources.set(object.clone(), Some((**resource).clone()));
                self.readings.entry(object.clone()).or_default();
                object
            }
            Change::Remove(object) if is_resource(object.kind) => {
                self.resources.set(object.clone(), None);
                self.readings.remove(object);
                object.clone()
            }
            Change::Problems(object, problems) if is_resource(object.kind) => {
                self.readings.insert(object.clone(), problems.clone());
                object.clone()
            }
            _ => return false,
        };
        self.conditions.touch(&object);
        true
    }

    fn judge(&mut self, term: &Term) {
        let mut verdicts = self.readings.clone();
        for problem in self.resources.problems(&self.settings) {
            verdicts.entry(problem.object.clone()).or_default().push(problem);
        }
        self.conditions.retain(|object| verdicts.contains_key(object));
        // MetalLB's have a namespace, and their status is not ours to write.
        for (object, problems) in verdicts.iter().filter(|(object, _)| object.name.namespace.is_empty()) {
            let usage = (object.kind == Kind::IPAddressPool).then(|| self.addresses.usage(&object.name));
            self.conditions.set(object.clone(), problems, usage.map_or(Value::Null, counts));
        }
        term.warn("resources", verdicts.into_values().flatten().collect());
    }
}

impl Duty for Balancers {
    fn scope(&self) -> Scope {
        let allocates = self.settings.load_balancer.active();
        Scope {
            services: allocates,
            without_slices: true,
            namespaces: allocates,
            balancing: Balancing { secrets: false, ..Balancing::of(&self.settings) },
            ..Scope::default()
        }
    }

    fn apply(&mut self, change: Change) -> bool {
        self.read(&change) | self.addresses.apply(change)
    }

    async fn act(&mut self, term: &Term, stale: bool) -> Option<Duration> {
        let next = self.addresses.act(term, stale);
        self.judge(term);
        self.conditions.write(term).await.into_iter().chain(next).min()
    }
}

fn is_resource(kind: Kind) -> bool {
    use Kind::{BGPAdvertisement, BGPPeer, Community, IPAddressPool, L2Advertisement};
    matches!(kind, IPAddressPool | L2Advertisement | BGPAdvertisement | BGPPeer | Community)
}

/// A pool that is refused has none.
fn counts(usage: Option<Usage>) -> Value {
    json!({
        "assignedIPv4": usage.map(|usage| usage.assigned[0]),
        "assignedIPv6": usage.map(|usage| usage.assigned[1]),
        "availableIPv4": usage.map(|usage| usage.available[0]),
        "availableIPv6": usage.map(|usage| usage.available[1]),
    })
}
