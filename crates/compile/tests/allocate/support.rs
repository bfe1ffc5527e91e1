//! Short ways to write objects, and a cluster whose watches lag and whose writes go astray.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use podwire_compile::allocate::{Allocator, Clerk, Round, Write};
pub use podwire_model::balancer::*;
pub use podwire_model::cluster::*;
use podwire_model::labels::{Labels, Requirement, Selector};
use podwire_model::settings::{BalancerSettings, Settings};
use podwire_model::{Kind, ObjectName, ObjectRef, Problem, Protocol};

pub const IPV6: &str = "fd00:96::1";
pub const DUAL: &str = "10.96.0.1 fd00:96::1";

pub fn list<T: FromStr<Err: Debug>>(words: &str) -> Vec<T> {
    words.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

pub fn labelled(value: &str) -> Labels {
    [("team", value)].into_iter().collect()
}

pub fn selecting(value: &str) -> Vec<Selector> {
    vec![[Requirement::equals("team", value)].into_iter().collect()]
}

pub fn tcp(port: u16) -> Vec<ServicePort> {
    vec![ServicePort { protocol: Protocol::Tcp, port, ..ServicePort::default() }]
}

pub fn request(service: &mut Service) -> &mut BalancerRequest {
    service.balancer.as_mut().unwrap()
}

/// `NAME` or `NAMESPACE/NAME`.
pub fn named(name: &str) -> ObjectName {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectName::new(namespace, name)
}

#[derive(Default)]
pub struct Cluster {
    pub settings: BalancerSettings,
    pub services: BTreeMap<ObjectName, Service>,
    pub now: Duration,
    pub stale: bool,
    pub without_external_ips: bool,
    /// Every event so far: of Services, and of all else.
    history: [Vec<Vec<Change>>; 2],
    controller: Option<Controller>,
}

struct Controller {
    allocator: Allocator,
    clerk: Clerk,
    unseen: [VecDeque<Vec<Change>>; 2],
}

impl Cluster {
    pub fn new() -> Cluster {
        Cluster { settings: BalancerSettings { enabled: true, ..Default::default() }, ..Cluster::default() }
    }

    /// With one pool, `main`.
    pub fn with_pool(ranges: &str) -> Cluster {
        let mut cluster = Cluster::new();
        cluster.pool("main", ranges, |_| {});
        cluster
    }

    fn announce(&mut self, kind: Kind, changes: Vec<Change>) {
        let feed = usize::from(kind != Kind::Service);
        self.controller.iter_mut().for_each(|it| it.unseen[feed].push_back(changes.clone()));
        self.history[feed].push(changes);
    }

    pub fn put(&mut self, object: Object) {
        self.announce(object.reference().kind, vec![Change::Put(object)]);
    }

    pub fn pool(&mut self, name: &str, ranges: &str, change: impl FnOnce(&mut AddressPool)) {
        let name = ObjectName::global(name);
        let mut pool = AddressPool { name, ranges: list(ranges), auto_assign: true, ..Default::default() };
        change(&mut pool);
        let object = Object::Balancing(Box::new(Resource::Pool(pool)));
        let clear = Change::Problems(object.reference(), Vec::new());
        self.announce(Kind::IPAddressPool, vec![Change::Put(object), clear]);
    }

    /// As the source tells of one that is deleted, or `refused`.
    pub fn lose_pool(&mut self, name: &str, refused: bool) {
        let object = ObjectRef { kind: Kind::IPAddressPool, name: ObjectName::global(name) };
        let (cause, fix) = Default::default();
        let problem = Problem { object: object.clone(), reason: "Undecodable".into(), cause, fix };
        let problems = refused.then(|| Change::Problems(object.clone(), vec![problem]));
        self.announce(object.kind, [Change::Remove(object)].into_iter().chain(problems).collect());
    }

    /// Changes a Service. A new one is the youngest, and has IPv4 and port 80.
    pub fn service(&mut self, name: &str, change: impl FnOnce(&mut Service)) {
        let version = self.history[0].len();
        let service = self.services.entry(named(name)).or_insert_with(|| Service {
            name: named(name),
            created: version as i64,
            cluster_ips: list("10.96.0.1"),
            ports: tcp(80),
            balancer: Some(Box::default()),
            ..Service::default()
        });
        change(service);
        service.balancer.iter_mut().for_each(|request| request.version = version.to_string().into());
        let object = Object::Service(Box::new(service.clone()));
        self.put(object);
    }

    pub fn delete(&mut self, name: &str) {
        self.services.remove(&named(name));
        self.announce(
            Kind::Service,
            vec![Change::Remove(ObjectRef { kind: Kind::Service, name: named(name) })],
        );
    }

    /// The next round is that of a new holder of the Lease.
    pub fn restart(&mut self) {
        self.controller = None;
    }

    /// One of the two watches delivers up to `count` events.
    pub fn deliver(&mut self, feed: usize, count: usize) {
        let Some(Controller { allocator, unseen, .. }) = &mut self.controller else { return };
        for change in unseen[feed].drain(..count.min(unseen[feed].len())).flatten() {
            allocator.apply(change);
        }
    }

    pub fn fresh_allocator(&self) -> Allocator {
        let mut settings = Settings { load_balancer: self.settings.clone(), ..Settings::default() };
        settings.services.external_ips = !self.without_external_ips;
        let mut allocator = Allocator::of(&settings);
        self.history.iter().flatten().flatten().for_each(|change| _ = allocator.apply(change.clone()));
        allocator
    }

    pub fn round(&mut self, room: usize) -> Round {
        let mut controller = self.controller.take().unwrap_or_else(|| Controller {
            allocator: self.fresh_allocator(),
            clerk: Clerk::default(),
            unseen: Default::default(),
        });
        let round = controller.clerk.round(&controller.allocator, self.now, self.stale, room);
        self.controller = Some(controller);
        round
    }

    /// Says whether the Service was still at the write's version.
    pub fn land(&mut self, write: &Write) -> bool {
        let current = self.services.get(&write.service).and_then(|service| service.balancer.as_ref());
        let lands = current.is_some_and(|request| request.version == write.version);
        if lands {
            self.service(&write.service.to_string(), |service| {
                let request = request(service);
                request.assigned = write.addresses.clone().unwrap_or(request.assigned.clone());
                request.allocated_from = write.pool.clone();
            });
        }
        lands
    }

    /// With prompt watches and writes, until the clerk has none to make at this time. Returns its last round.
    pub fn settle(&mut self) -> Round {
        for _ in 0..20 {
            (0..2).for_each(|feed| self.deliver(feed, usize::MAX));
            let round = self.round(usize::MAX);
            if round.writes.is_empty() {
                return round;
            }
            round.writes.iter().for_each(|write| assert!(self.land(write), "{write:?} is out of date"));
        }
        panic!("the writes never end");
    }

    pub fn after(&mut self, time: Duration) -> &mut Cluster {
        self.settle();
        self.now += time;
        self
    }

    /// Once settled: the Service's addresses, then what it is told.
    pub fn of(&mut self, name: &str) -> String {
        let problem = self.settle().problems.into_iter().find(|problem| problem.object.name == named(name));
        let addresses = &request(self.services.get_mut(&named(name)).unwrap()).assigned;
        let addresses = addresses.iter().map(ToString::to_string);
        addresses.chain(problem.map(|problem| format!("[{}]", problem.cause))).collect::<Vec<_>>().join(" ")
    }

    /// Creates or changes a Service, and says what becomes of it.
    pub fn ask(&mut self, name: &str, change: impl FnOnce(&mut Service)) -> String {
        self.service(name, change);
        self.of(name)
    }
}
