//! Who has which address, and which are free.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use podwire_model::balancer::{AddressPool, AddressRange};
use podwire_model::cluster::TrafficPolicy;
use podwire_model::{Family, Name, ObjectName, addr};

use super::pools::Pools;
use super::reason::{Clash, Obstacle};
use super::spans::{self, is_buggy};
use super::{Allocator, Applicant};
use crate::spans::Span;

/// A pool's addresses, of IPv4 and then of IPv6. Counts stop at the largest that Kubernetes can store.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    pub assigned: [i64; 2],
    pub available: [i64; 2],
}

pub(super) struct Register<'a> {
    /// Services of any class that have the address, or may be about to.
    holders: BTreeMap<IpAddr, Vec<Applicant<'a>>>,
    by_sharing_key: HashMap<&'a Name, BTreeSet<IpAddr>>,
    promised: HashMap<&'a ObjectName, Vec<IpAddr>>,
    /// Kept for the Services that ask for them.
    requested: HashSet<IpAddr>,
    nodes: BTreeMap<IpAddr, &'a Name>,
    external: BTreeMap<IpAddr, Vec<&'a ObjectName>>,
    /// The pod and Service ranges that reach into a pool.
    inner_ranges: Vec<IpNet>,
    /// What may still be free of each pool, the lowest span last. A search goes on where the last one ended.
    unsearched: HashMap<(Name, Family), Vec<Span>>,
}

impl<'a> Register<'a> {
    pub fn new(allocator: &'a Allocator, pools: &Pools, applicants: &[Applicant]) -> Register<'a> {
        let mut external: BTreeMap<IpAddr, Vec<&ObjectName>> = BTreeMap::new();
        for (name, service) in allocator.services.iter().filter(|_| allocator.heeds_external_ips) {
            // A namespace cannot use up a pool that is closed to it.
            let is_open = |pool| pools.admits_namespace(pool, &name.namespace).unwrap_or(true);
            for &address in service.external_ips.iter().filter(|&&it| pools.holding(it).is_some_and(is_open))
            {
                external.entry(address).or_default().push(name);
            }
        }
        let requested = applicants.iter().flat_map(|&applicant| {
            let admits = move |pool| matches!(pools.admits(pool, applicant), Ok(true));
            applicant.request.addresses.iter().filter(move |&&it| pools.holding(it).is_some_and(admits))
        });
        let nodes = allocator.nodes.iter();
        let pod_ranges = nodes.clone().flat_map(|(_, (_, ranges))| ranges);
        let inner_ranges = pod_ranges.chain(allocator.service_ranges.values().flatten()).filter(|&&inner| {
            pools.iter().flat_map(|pool| &pool.ranges).any(|range| range.overlaps(inner.into()))
        });
        let mut register = Register {
            holders: BTreeMap::new(),
            by_sharing_key: HashMap::default(),
            promised: HashMap::default(),
            requested: requested.copied().collect(),
            nodes: nodes.flat_map(|(name, (own, _))| own.iter().map(move |&it| (it, name))).collect(),
            external,
            inner_ranges: inner_ranges.copied().collect(),
            unsearched: HashMap::default(),
        };
        for holder in allocator.balancers() {
            holder.request.assigned.iter().for_each(|&address| register.enter(holder, address));
        }
        register
    }

    pub fn enter(&mut self, holder: Applicant<'a>, address: IpAddr) {
        self.holders.entry(address).or_default().push(holder);
        if let Some(key) = &holder.request.sharing_key {
            self.by_sharing_key.entry(key).or_default().insert(address);
        }
    }

    pub fn promise(&mut self, holder: Applicant<'a>, address: IpAddr) {
        self.enter(holder, address);
        self.promised.entry(holder.name()).or_default().push(address);
    }

    pub fn node_at(&self, address: IpAddr) -> Option<&Name> {
        self.nodes.get(&address).copied()
    }

    /// Why this address of the pool cannot be given to the applicant.
    pub fn obstacle(&self, pool: &AddressPool, applicant: Applicant, address: IpAddr) -> Option<Obstacle> {
        let mut externals = self.external.get(&address).into_iter().flatten();
        if pool.avoid_buggy_ips && is_buggy(address) {
            Some(Obstacle::Buggy(pool.name.name.clone()))
        } else if let Some(node) = self.node_at(address) {
            Some(Obstacle::Node(node.clone()))
        } else if let Some(&range) = self.inner_ranges.iter().find(|range| range.contains(&address)) {
            Some(Obstacle::InnerRange(range))
        } else if let Some(&other) = externals.find(|&&other| other != applicant.name()) {
            Some(Obstacle::ExternalIp(other.clone()))
        } else {
            let refusal = |holder| clash(applicant, holder).or_else(|| distrust(pool, applicant, holder));
            first_refusal(applicant, self.holders.get(&address)?, refusal).map(Obstacle::Holder)
        }
    }

    /// The one that was promised, or else one that can be shared, or else the lowest that is free.
    pub fn choose(&mut self, pool: &AddressPool, applicant: Applicant, family: Family) -> Option<IpAddr> {
        let promised = self.promised.get(applicant.name()).into_iter().flatten();
        let shared = applicant.request.sharing_key.iter().filter_map(|key| self.by_sharing_key.get(key));
        let suits = |&it: &IpAddr| {
            Family::of(it) == family && pool.contains(it) && self.obstacle(pool, applicant, it).is_none()
        };
        let known = promised.chain(shared.flatten()).copied().find(suits);
        known.or_else(|| self.lowest_free(pool, family))
    }

    fn lowest_free(&mut self, pool: &AddressPool, family: Family) -> Option<IpAddr> {
        let key = (pool.name.name.clone(), family);
        let rest = self.unsearched.remove(&key);
        let mut rest = rest.unwrap_or_else(|| self.spans(pool, family).into_iter().rev().collect());
        let mut found = None;
        while let Some((first, last)) = rest.last_mut() {
            if self.is_free(pool, *first) {
                found = Some(*first);
                break;
            } else if first < last {
                *first = addr::offset(*first, 1);
            } else {
                rest.pop();
            }
        }
        self.unsearched.insert(key, rest);
        found
    }

    fn is_free(&self, pool: &AddressPool, address: IpAddr) -> bool {
        !(self.holders.contains_key(&address)
            || self.requested.contains(&address)
            || self.nodes.contains_key(&address)
            || self.external.contains_key(&address)
            || (pool.avoid_buggy_ips && is_buggy(address)))
    }

    fn spans(&self, pool: &AddressPool, family: Family) -> Vec<Span> {
        let barred: Vec<AddressRange> = self.inner_ranges.iter().map(|&range| range.into()).collect();
        spans::difference(family, &pool.ranges, &barred)
    }

    pub fn usage(&self, pool: &AddressPool) -> Usage {
        let assigned = Family::BOTH.map(|family| {
            let spans = spans::difference(family, &pool.ranges, &[]);
            spans.iter().map(|&span| within(&self.holders, span).count() as i64).sum()
        });
        let available = Family::BOTH.map(|family| {
            let avoids = pool.avoid_buggy_ips && family == Family::V4;
            let free = self.spans(pool, family).into_iter().map(|span| {
                let taken: BTreeSet<IpAddr> = within(&self.holders, span)
                    .chain(within(&self.nodes, span))
                    .chain(within(&self.external, span))
                    .filter(|&address| !(avoids && is_buggy(address)))
                    .collect();
                spans::size(span) - taken.len() as u128 - if avoids { spans::buggy(span) } else { 0 }
            });
            i64::try_from(free.fold(0, u128::saturating_add)).unwrap_or(i64::MAX)
        });
        Usage { assigned, available }
    }
}

fn within<V>(map: &BTreeMap<IpAddr, V>, (first, last): Span) -> impl Iterator<Item = IpAddr> {
    map.range(first..=last).map(|(&address, _)| address)
}

/// The first of `holders` with which the applicant cannot go on sharing an address, and why.
pub(super) fn first_clash(applicant: Applicant, holders: &[Applicant]) -> Option<(ObjectName, Clash)> {
    first_refusal(applicant, holders, |holder| clash(applicant, holder))
}

fn first_refusal<'a>(
    applicant: Applicant,
    holders: &[Applicant<'a>],
    refusal: impl Fn(Applicant<'a>) -> Option<Clash>,
) -> Option<(ObjectName, Clash)> {
    let mut others = holders.iter().filter(|holder| holder.name() != applicant.name());
    others.find_map(|&holder| Some((holder.name().clone(), refusal(holder)?)))
}

/// What bars a newcomer, but parts no Services that MetalLB let share. A key is no secret, and whoever shares
/// an address can take its ports.
fn distrust(pool: &AddressPool, one: Applicant, other: Applicant) -> Option<Clash> {
    let namespaces = [one, other].map(|it| &it.name().namespace);
    let are_apart = namespaces[0] != namespaces[1];
    let is_named = |name: &&Name| pool.allocation.as_ref().is_some_and(|it| it.namespaces.contains(name));
    if one.service.external_policy == TrafficPolicy::Local && (are_apart || one.request.selector.is_empty()) {
        Some(Clash::Selectors)
    } else {
        (are_apart && !namespaces.iter().all(is_named)).then_some(Clash::Namespaces)
    }
}

fn clash(one: Applicant, other: Applicant) -> Option<Clash> {
    let policy = one.service.external_policy;
    if one.request.class != other.request.class {
        Some(Clash::Class)
    } else if one.request.sharing_key.is_none() && other.request.sharing_key.is_none() {
        Some(Clash::NoKeys)
    } else if one.request.sharing_key != other.request.sharing_key {
        Some(Clash::Keys)
    } else if policy != other.service.external_policy {
        Some(Clash::Policies)
    } else if policy == TrafficPolicy::Local && one.request.selector != other.request.selector {
        Some(Clash::Selectors)
    } else {
        let mut ports = one.service.ports.iter().map(|it| (it.protocol, it.port));
        let both = ports.find(|&port| other.service.ports.iter().any(|it| (it.protocol, it.port) == port));
        both.map(|(protocol, port)| Clash::Port(protocol, port))
    }
}
