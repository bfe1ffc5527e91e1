//! Random histories: few addresses, many Services, watches that lag, writes that are lost or late, restarts.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use podwire_compile::allocate::{GRACE, LONGEST_FLIGHT, Write};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::*;

const HISTORIES: u64 = 400;
const STEPS: usize = 250;
const POOLS: [&str; 2] = ["main", "spare"];
const RANGES: [&str; 4] = [
    "192.0.2.1-192.0.2.5 2001:db8::1-2001:db8::2",
    "192.0.2.4-192.0.2.5 2001:db8::2",
    "192.0.2.6-192.0.2.7",
    "192.0.2.7 2001:db8::3",
];
/// A node's, an external IP, and one of another class.
const TABOO: &str = "192.0.2.1 192.0.2.2 192.0.2.3";
const REQUESTS: [&str; 7] = ["", "", "", "192.0.2.2", "192.0.2.4", "192.0.2.5 2001:db8::2", "192.0.2.7"];

struct History {
    cluster: Cluster,
    random: Xoshiro256PlusPlus,
    /// With the time by which an earlier holder's has landed or is lost.
    under_way: Vec<(Write, Option<Duration>)>,
    /// Users may then make Services clash that share an address.
    edits_sharing: bool,
    given: usize,
}

impl History {
    fn new(seed: u64, edits_sharing: bool) -> History {
        let mut cluster = Cluster::with_pool(RANGES[0]);
        cluster.put(Object::Node(Node {
            name: "node".into(),
            addresses: list("192.0.2.1"),
            ..Node::default()
        }));
        cluster.service("plain", |it| (it.balancer, it.external_ips) = (None, list("192.0.2.2")));
        cluster.service("theirs", |it| {
            let request = request(it);
            (request.class, request.sharing_key) = (Some("cloud".into()), Some("k".into()));
            request.assigned = list("192.0.2.3");
        });
        History {
            cluster,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            under_way: Vec::new(),
            edits_sharing,
            given: 0,
        }
    }

    fn step(&mut self) {
        let History { cluster, random, under_way, .. } = self;
        let (name, pool) = (format!("s{}", random.random_range(0..7)), *POOLS.choose(random).unwrap());
        match random.random_range(0..100) {
            0..12 => self.edit(&name),
            12..17 => cluster.delete(&name),
            17..20 => cluster.pool(pool, RANGES.choose(random).unwrap(), |_| {}),
            20 => cluster.lose_pool(pool, random.random()),
            21..43 => cluster.deliver(usize::from(random.random_ratio(1, 4)), random.random_range(1..6)),
            43..66 => {
                let writes = cluster.round(random.random_range(1..6)).writes;
                under_way.extend(writes.into_iter().map(|write| (write, None)));
            }
            66..92 if !under_way.is_empty() => {
                // Mostly the newest, so that some linger.
                let oldest = if random.random_ratio(1, 4) { 0 } else { under_way.len() - 1 };
                let (write, limit) = under_way.remove(random.random_range(oldest..under_way.len()));
                if random.random_ratio(5, 6) && limit.is_none_or(|limit| cluster.now < limit) {
                    self.land(&write);
                }
            }
            92..95 => {
                cluster.restart();
                under_way
                    .iter_mut()
                    .for_each(|(_, limit)| _ = limit.get_or_insert(cluster.now + LONGEST_FLIGHT));
            }
            _ => {
                cluster.now +=
                    *[Duration::from_secs(1), Duration::from_secs(2), GRACE / 2].choose(random).unwrap()
            }
        }
    }

    fn edit(&mut self, name: &str) {
        let (random, is_new) = (&mut self.random, !self.cluster.services.contains_key(&named(name)));
        self.cluster.service(name, |service| {
            service.cluster_ips = list(if random.random_ratio(1, 3) { DUAL } else { "10.96.0.1" });
            request(service).one_family_suffices = random.random();
            request(service).addresses = list(REQUESTS.choose(random).unwrap());
            request(service).pool =
                POOLS.choose(random).filter(|_| random.random_ratio(1, 5)).map(|&it| it.into());
            if is_new {
                // Creation times have a grain of a second, and come from several servers' clocks.
                service.created = random.random_range(0..4);
            }
            if is_new || self.edits_sharing {
                service.ports = tcp(random.random_range(80..83));
                service.external_policy =
                    if random.random() { TrafficPolicy::Local } else { Default::default() };
                request(service).selector = labelled(["a", "a", "b"].choose(random).unwrap());
                request(service).sharing_key =
                    [None, Some("k"), Some("k")].choose(random).unwrap().map(Into::into);
            }
        });
    }

    fn land(&mut self, write: &Write) {
        assert!(write.service.name.starts_with('s'), "{write:?} is to a Service that is not served");
        if self.cluster.land(write) {
            let addresses = write.addresses.as_deref().unwrap_or_default();
            assert!(!list(TABOO).iter().any(|taboo| addresses.contains(taboo)), "{write:?}");
            self.given += addresses.len();
        }
    }

    fn balancers(&self) -> impl Iterator<Item = (&Service, &BalancerRequest)> {
        self.cluster.services.values().filter_map(|service| Some((service, service.balancer.as_deref()?)))
    }

    fn assigned(&self) -> Vec<Vec<IpAddr>> {
        self.balancers().map(|(_, request)| request.assigned.clone()).collect()
    }

    /// The rule of LB-5, written again.
    fn double_use(&self) -> Option<String> {
        let mut pairs = self.balancers().flat_map(|one| self.balancers().map(move |other| (one, other)));
        let pair = pairs.find(|((a, of_a), (b, of_b))| {
            let may_share = of_a.sharing_key.is_some()
                && (&of_a.sharing_key, a.external_policy) == (&of_b.sharing_key, b.external_policy)
                && (a.external_policy == TrafficPolicy::Cluster || of_a.selector == of_b.selector)
                && a.ports != b.ports;
            a.name < b.name && !may_share && of_a.assigned.iter().any(|it| of_b.assigned.contains(it))
        });
        pair.map(|((a, _), (b, _))| format!("{a:?}\n{b:?}"))
    }

    /// Lets every pause and grace run out, with nothing lost or late.
    fn calm_down(&mut self) {
        (0..4).for_each(|_| _ = self.cluster.after(GRACE));
        assert_eq!(self.cluster.settle().next, None);
    }
}

#[test]
fn lb_5_api_9_no_address_is_ever_given_twice() {
    let mut given = 0;
    for seed in 0..HISTORIES {
        let mut history = History::new(seed, false);
        for step in 0..STEPS {
            history.step();
            assert_eq!(history.double_use(), None, "seed {seed}, step {step}");
        }
        given += history.given as u64;
    }
    assert!(given > 3 * HISTORIES, "only {given} addresses were given, which shows too little");
}

#[test]
fn lb_3_6_every_history_ends_at_rest_and_a_restart_moves_nothing() {
    for seed in 0..HISTORIES / 2 {
        let mut history = History::new(seed, true);
        (0..STEPS).for_each(|_| history.step());
        history.cluster.pool("main", RANGES[0], |pool| pool.created = -1);
        history.calm_down();
        assert_eq!(history.double_use(), None, "seed {seed}");

        let outcomes = history.cluster.fresh_allocator().outcomes();
        let spoken_for: BTreeSet<&IpAddr> =
            history.balancers().flat_map(|(_, it)| it.assigned.iter().chain(&it.addresses)).collect();
        let has_room =
            list::<IpAddr>("192.0.2.4 192.0.2.5").iter().any(|address| !spoken_for.contains(address));
        for (service, request) in history.balancers().filter(|(_, request)| request.class.is_none()) {
            let outcome = &outcomes[&service.name];
            assert_eq!(outcome.addresses, request.assigned, "seed {seed}: diagnosis sees something else");
            let is_content = !request.assigned.is_empty()
                && request.addresses.iter().all(|it| request.assigned.contains(it));
            assert!(is_content || outcome.problem.is_some(), "seed {seed}: {service:?} is told nothing");
            let takes_any =
                request.addresses.is_empty() && request.pool.is_none() && service.cluster_ips.len() == 1;
            assert!(is_content || !(takes_any && has_room), "seed {seed}: {service:?} waits for nothing");
        }

        let before = history.assigned();
        history.cluster.restart();
        history.calm_down();
        assert_eq!(history.assigned(), before, "seed {seed}");
    }
}
