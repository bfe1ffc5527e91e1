//! The pools, advertisements and peers that count, out of podwire's, MetalLB's and the chart's.

use std::collections::{BTreeMap, BTreeSet};

use podwire_model::balancer::{
    AddressPool, BgpAdvertisement, BgpPeer, CHART_POOL, Community, Coverage, L2Advertisement, Password,
    Resource,
};
use podwire_model::settings::{BalancerSettings, Settings};
use podwire_model::{Family, Kind, Name, ObjectName, ObjectRef, Problem};

use crate::update;

#[derive(Debug, Default, Clone)]
pub struct Resources(BTreeMap<ObjectRef, Resource>);

macro_rules! of_kind {
    ($resources:expr, $variant:ident) => {
        $resources.in_force().filter_map(|it| if let Resource::$variant(it) = it { Some(it) } else { None })
    };
}

impl Resources {
    /// Says whether that changed anything.
    pub fn set(&mut self, reference: ObjectRef, resource: Option<Resource>) -> bool {
        update(&mut self.0, reference, resource)
    }

    /// All but those of MetalLB's that one of podwire's replaces. Of each kind, podwire's come first.
    pub fn in_force(&self) -> impl Iterator<Item = &Resource> {
        let is_replaced = |ObjectRef { kind, name }: &ObjectRef| {
            let ours = ObjectRef { kind: *kind, name: ObjectName::global(name.name.clone()) };
            !name.namespace.is_empty() && self.0.contains_key(&ours)
        };
        self.0.iter().filter(move |(reference, _)| !is_replaced(reference)).map(|(_, resource)| resource)
    }

    /// Those that may be used, the chart's first and then by age, and why each other one may not.
    pub fn pools(&self, settings: &BalancerSettings) -> (Vec<AddressPool>, Vec<Problem>) {
        let mut written: Vec<_> = of_kind!(self, Pool).collect();
        written.sort_by_key(|pool| (pool.created, &pool.name));
        let mut pools = Vec::from_iter(chart_pool(settings));
        let mut problems = Vec::new();
        for pool in written {
            match unusable(pool).or_else(|| pools.iter().find_map(|older| clash(pool, older))) {
                Some(problem) => problems.push(problem),
                None => pools.push(pool.clone()),
            }
        }
        (pools, problems)
    }

    /// With the one that goes with the chart's pool.
    pub fn layer2_advertisements(&self, settings: &BalancerSettings) -> Vec<L2Advertisement> {
        let of_chart = (!settings.addresses.is_empty()).then(|| L2Advertisement {
            name: ObjectName::global(CHART_POOL),
            coverage: Coverage { pools: vec![CHART_POOL.into()], ..Coverage::default() },
            interfaces: Vec::new(),
        });
        of_chart.into_iter().chain(of_kind!(self, Layer2).cloned()).collect()
    }

    pub fn bgp_advertisements(&self) -> impl Iterator<Item = &BgpAdvertisement> {
        of_kind!(self, Bgp)
    }

    pub fn peers(&self) -> impl Iterator<Item = &BgpPeer> {
        of_kind!(self, Peer)
    }

    pub(crate) fn password_in(&self, secret: &ObjectName) -> Option<&Password> {
        match self.0.get(&ObjectRef { kind: Kind::Secret, name: secret.clone() })? {
            Resource::Secret(secret) => Some(&secret.password),
            _ => None,
        }
    }

    /// Or the alias that nothing defines. Without that community, the route might go where it must not.
    pub(crate) fn communities<'a>(&self, of: &'a BgpAdvertisement) -> Result<BTreeSet<Community>, &'a Name> {
        let look_up = |alias: &'a Name| {
            let mut known = of_kind!(self, Communities).flat_map(|list| &list.aliases);
            known.find(|(name, _)| name == alias).map(|&(_, community)| community).ok_or(alias)
        };
        of.communities.iter().copied().map(Ok).chain(of.community_aliases.iter().map(look_up)).collect()
    }

    /// What is wrong between resources that are each in order. The same on every node.
    pub fn problems(&self, settings: &Settings) -> Vec<Problem> {
        let (pools, mut problems) = self.pools(&settings.load_balancer);
        for advertisement in self.bgp_advertisements() {
            let mut refuse = |reason: &str, cause: String, fix: &str| {
                problems.push(problem(Kind::BGPAdvertisement, &advertisement.name, reason, cause, fix));
            };
            if let Err(alias) = self.communities(advertisement) {
                let cause =
                    format!("no Community resource defines {alias:?}, so nothing is announced for it");
                refuse("UnknownCommunity", cause, "write the community in numbers, such as 65535:65282");
            }
            for pool in pools.iter().filter(|pool| advertisement.coverage.has_pool(pool)) {
                if let Some((length, widest)) = overreach(advertisement, pool) {
                    let cause = format!(
                        "an aggregate of length {length} reaches beyond the pool {}, so narrower routes are announced",
                        pool.name
                    );
                    refuse("AggregateTooWide", cause, &format!("use a length of {widest} or more"));
                }
            }
        }
        problems
    }
}

fn chart_pool(settings: &BalancerSettings) -> Option<AddressPool> {
    (!settings.addresses.is_empty()).then(|| AddressPool {
        name: ObjectName::global(CHART_POOL),
        created: i64::MIN,
        ranges: settings.addresses.clone(),
        auto_assign: true,
        ..AddressPool::default()
    })
}

fn unusable(pool: &AddressPool) -> Option<Problem> {
    let (range, special) = pool.ranges.iter().find_map(|range| Some((range, range.special_part()?)))?;
    let cause =
        format!("{range} reaches into {special}, where no client can connect, so the pool is not used");
    Some(problem(Kind::IPAddressPool, &pool.name, "InvalidRange", cause, "use ordinary unicast addresses"))
}

fn clash(pool: &AddressPool, older: &AddressPool) -> Option<Problem> {
    let rival = match older.created {
        i64::MIN => "the chart's loadBalancer.addresses".into(),
        _ => format!("the older pool {}", older.name),
    };
    let (reason, cause, fix) = if pool.name.name == older.name.name {
        ("PoolNameTaken", format!("its name stands for {rival}"), "give it another name")
    } else {
        let range =
            pool.ranges.iter().find(|range| older.ranges.iter().any(|other| range.overlaps(*other)))?;
        ("PoolOverlap", format!("{range} overlaps {rival}"), "leave each address in one pool")
    };
    Some(problem(Kind::IPAddressPool, &pool.name, reason, format!("{cause}, so the pool is not used"), fix))
}

pub(crate) fn aggregation_length(advertisement: &BgpAdvertisement, family: Family) -> u8 {
    match family {
        Family::V4 => advertisement.aggregation_length,
        Family::V6 => advertisement.aggregation_length_v6,
    }
}

/// The length that is asked for, and the least that fits, where no part of the pool is that wide.
fn overreach(advertisement: &BgpAdvertisement, pool: &AddressPool) -> Option<(u8, u8)> {
    Family::BOTH.into_iter().find_map(|family| {
        let networks =
            pool.ranges.iter().filter(|range| range.family() == family).flat_map(|it| it.networks());
        let widest = networks.map(|network| network.prefix_len()).min()?;
        let length = aggregation_length(advertisement, family);
        (length < widest).then_some((length, widest))
    })
}

fn problem(kind: Kind, name: &ObjectName, reason: &str, cause: String, fix: &str) -> Problem {
    ObjectRef::new(kind, name).problem(reason, cause, fix)
}
