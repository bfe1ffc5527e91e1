//! Which Service gets which load-balancer address.
//!
//! The Services' status is the only record, so a restart has nothing to recover. The [`Allocator`] says what
//! each status should hold next, for the controller and for diagnosis alike. The [`Clerk`] turns that into
//! writes that are safe however late they land.

mod clerk;
mod give;
mod keep;
mod pools;
mod reason;
mod register;
mod spans;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::balancer::{BalancerRequest, Resource};
use podwire_model::cluster::{Change, Object, Service};
use podwire_model::labels::Labels;
use podwire_model::settings::{BalancerSettings, Settings};
use podwire_model::{Family, Kind, Name, ObjectName, ObjectRef, Problem};

pub use self::clerk::{Clerk, GRACE, LONGEST_FLIGHT, Round, Write};
use self::pools::Pools;
use self::register::Register;
pub use self::register::Usage;
use crate::{Resources, update};

#[derive(Debug)]
pub struct Allocator {
    settings: BalancerSettings,
    /// Whether anything serves external IPs.
    heeds_external_ips: bool,
    resources: Resources,
    /// Pools of which the source refused a part, or all.
    faulty_pools: BTreeSet<ObjectName>,
    namespaces: BTreeMap<Name, Labels>,
    /// The addresses and pod ranges of each.
    nodes: BTreeMap<Name, (Vec<IpAddr>, Vec<IpNet>)>,
    service_ranges: BTreeMap<Name, Vec<IpNet>>,
    /// Those of type LoadBalancer, and those with external IPs.
    services: BTreeMap<ObjectName, Box<Service>>,
}

/// What becomes of one Service. It either loses addresses or gains some, never both at once.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Outcome {
    /// What its status should hold next.
    pub addresses: Vec<IpAddr>,
    /// The pool to be recorded on it.
    pub pool: Option<Name>,
    /// Why it waits or loses an address, or what is wrong with one that it keeps.
    pub problem: Option<Problem>,
    /// Those of `addresses` that it loses if nothing changes for [`GRACE`].
    pub lapsing: Vec<IpAddr>,
}

struct Plan {
    outcomes: BTreeMap<ObjectName, Outcome>,
    usage: BTreeMap<ObjectName, Usage>,
}

/// A Service of type LoadBalancer.
#[derive(Clone, Copy)]
struct Applicant<'a> {
    service: &'a Service,
    request: &'a BalancerRequest,
}

impl<'a> Applicant<'a> {
    fn name(self) -> &'a ObjectName {
        &self.service.name
    }

    /// The primary one first.
    fn families(self) -> impl Iterator<Item = Family> {
        self.service.cluster_ips.iter().map(|&address| Family::of(address))
    }

    fn has_family_of(self, address: IpAddr) -> bool {
        Family::of(address).first(&self.service.cluster_ips).is_some()
    }

    fn lacks_a_family(self) -> bool {
        self.families().any(|family| family.first(&self.request.assigned).is_none())
    }
}

impl Allocator {
    pub fn new(settings: BalancerSettings) -> Allocator {
        Allocator {
            settings,
            heeds_external_ips: true,
            resources: Resources::default(),
            faulty_pools: BTreeSet::new(),
            namespaces: BTreeMap::new(),
            nodes: BTreeMap::new(),
            service_ranges: BTreeMap::new(),
            services: BTreeMap::new(),
        }
    }

    /// As `new`, and knowing whether external IPs are switched off. kube-proxy always serves them.
    pub fn of(settings: &Settings) -> Allocator {
        let heeds_external_ips = settings.services.external_ips || !settings.services.enabled;
        Allocator { heeds_external_ips, ..Allocator::new(settings.load_balancer.clone()) }
    }

    /// Says whether the change may alter an outcome.
    pub fn apply(&mut self, change: Change) -> bool {
        let (reference, object) = match change {
            Change::Put(object) => (object.reference(), Some(object)),
            Change::Remove(reference) => (reference, None),
            Change::Problems(ObjectRef { kind: Kind::IPAddressPool, name }, problems) => {
                let faulty = &mut self.faulty_pools;
                return if problems.is_empty() { faulty.remove(&name) } else { faulty.insert(name) };
            }
            Change::Problems(..) => return false,
        };
        let name = reference.name.clone();
        match (object, reference.kind) {
            (Some(Object::Service(service)), _) => {
                let matters = service.balancer.is_some() || !service.external_ips.is_empty();
                update(&mut self.services, name, matters.then_some(service))
            }
            (None, Kind::Service) => update(&mut self.services, name, None),
            (Some(Object::Node(node)), _) => {
                update(&mut self.nodes, name.name, Some((node.addresses, node.pod_ranges)))
            }
            (None, Kind::Node) => update(&mut self.nodes, name.name, None),
            (Some(Object::Namespace(it)), _) => update(&mut self.namespaces, name.name, Some(it.labels)),
            (None, Kind::Namespace) => update(&mut self.namespaces, name.name, None),
            (Some(Object::ServiceCidr(it)), _) => {
                update(&mut self.service_ranges, name.name, Some(it.ranges))
            }
            (None, Kind::ServiceCIDR) => update(&mut self.service_ranges, name.name, None),
            (Some(Object::Balancing(resource)), _) if matches!(*resource, Resource::Pool(_)) => {
                self.resources.set(reference, Some(*resource));
                true
            }
            (None, Kind::IPAddressPool) => {
                self.faulty_pools.remove(&name);
                self.resources.set(reference, None);
                true
            }
            _ => false,
        }
    }

    /// For each Service of the class that is served.
    pub fn outcomes(&self) -> BTreeMap<ObjectName, Outcome> {
        self.plan([], |_, _| false).outcomes
    }

    fn balancers(&self) -> impl Iterator<Item = Applicant<'_>> {
        self.services.keys().filter_map(|name| self.balancer(name))
    }

    fn balancer(&self, name: &ObjectName) -> Option<Applicant<'_>> {
        let service = self.services.get(name)?;
        Some(Applicant { service, request: service.balancer.as_deref()? })
    }

    fn serves(&self, applicant: Applicant) -> bool {
        self.settings.serves(applicant.request.class.as_ref())
    }

    /// `promised` are addresses that a write may yet bring. `has_lapsed` says whose grace is over.
    fn plan<'a>(
        &'a self,
        promised: impl IntoIterator<Item = (&'a ObjectName, IpAddr)>,
        has_lapsed: impl Fn(&ObjectName, IpAddr) -> bool,
    ) -> Plan {
        let pools = Pools::new(self);
        let mut applicants: Vec<Applicant> = self.balancers().filter(|&it| self.serves(it)).collect();
        applicants.sort_by_key(|applicant| applicant.service.created);
        let mut register = Register::new(self, &pools, &applicants);
        let usage = pools.iter().map(|pool| (pool.name.clone(), register.usage(pool))).collect();
        for (name, address) in promised {
            self.balancer(name).into_iter().for_each(|applicant| register.promise(applicant, address));
        }

        let mut keepers = keep::Keepers::new(&pools);
        let mut outcomes: Vec<(Applicant, Outcome)> = (applicants.iter())
            .map(|&it| (it, keepers.review(it, &register, |address| has_lapsed(it.name(), address))))
            .collect();
        // Those that name their addresses go first, so that others can join them there.
        outcomes.sort_by_key(|(applicant, _)| applicant.request.addresses.is_empty());
        for (applicant, outcome) in outcomes.iter_mut().filter(|(_, outcome)| outcome.problem.is_none()) {
            give::complete(*applicant, outcome, &pools, &mut register);
        }
        let outcomes = outcomes.into_iter().map(|(applicant, outcome)| (applicant.name().clone(), outcome));
        Plan { outcomes: outcomes.collect(), usage }
    }
}
