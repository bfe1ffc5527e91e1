//! An address plan as it is typed.

use std::net::IpAddr;

use anyhow::{Result, bail};
use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::balancer::AddressRange;
use podwire_model::blocks::BlockSize;
use podwire_model::plan::{AddressPlan, Given, Range, Role};

use crate::cli::lab::Families;

#[derive(clap::Args)]
pub struct Flags {
    /// The pod range of each family, or how many pods must fit
    #[arg(long, value_name = "RANGE|COUNT", value_delimiter = ',', value_parser = range_or_count)]
    pods: Vec<Amount>,
    /// The length of each node's block of the pod range; one for each family [default: 24,64]
    #[arg(long, value_name = "LENGTH", value_delimiter = ',', value_parser = length)]
    node_prefix: Vec<u8>,
    /// Ranges from which podwire gives nodes blocks as they need them, as in the chart's podPools.ranges
    #[arg(long, value_name = "RANGE", value_delimiter = ',', value_parser = range)]
    pod_pool: Vec<IpNet>,
    /// The length of those blocks; one for each family [default: 26,122]
    #[arg(long, value_name = "LENGTH", value_delimiter = ',', value_parser = length, requires = "pod_pool")]
    block_size: Vec<u8>,
    /// Addresses for Services of type LoadBalancer, as in the chart's loadBalancer.addresses
    #[arg(long, value_name = "RANGE|FIRST-LAST", value_delimiter = ',')]
    load_balancers: Vec<AddressRange>,
    /// The Service range of each family, or how many Services must fit
    #[arg(long, value_name = "RANGE|COUNT", value_delimiter = ',', value_parser = range_or_count)]
    services: Vec<Amount>,
    /// The networks that the nodes are in, or how many nodes must fit
    #[arg(long, value_name = "RANGE|COUNT", value_delimiter = ',', value_parser = range_or_count)]
    nodes: Vec<Amount>,
    /// Networks that are in use elsewhere, such as a VPN's, an office's or another cluster's
    #[arg(long, value_name = "RANGE", value_delimiter = ',', value_parser = range)]
    avoid: Vec<IpNet>,
    /// The kubelet's limit of pods on a node [default: 110]
    #[arg(long, value_name = "COUNT", value_parser = count)]
    max_pods: Option<u32>,
    /// Propose pod and Service ranges, with room to double, for this many nodes or for the counts above
    #[arg(long, value_name = "NODES", value_parser = count)]
    suggest: Option<Option<u32>>,
    /// What to propose ranges for [default: the families of the other ranges, else ipv4]
    #[arg(long, value_enum, requires = "suggest")]
    families: Option<Families>,
}

#[derive(Clone, Copy)]
enum Amount {
    Range(IpNet),
    Count(u32),
}

impl Flags {
    pub fn suggests(&self) -> bool {
        self.suggest.is_some()
    }

    /// What the flags say. `below` is the plan that they will be laid over.
    pub fn stated(&self, below: &AddressPlan) -> Result<AddressPlan> {
        let mut plan = AddressPlan::default();
        let wanted = &mut plan.wanted;
        wanted.nodes = self.suggest.flatten().map(|nodes| Given::new(nodes, "--suggest"));
        for (role, amounts, wanted) in [
            (Role::Pods, &self.pods, &mut wanted.pods),
            (Role::Services, &self.services, &mut wanted.services),
            (Role::Nodes, &self.nodes, &mut wanted.nodes),
        ] {
            let origin = format!("--{role}");
            for amount in amounts {
                match *amount {
                    Amount::Range(range) => plan.ranges.push(Range::new(role, range, &origin)),
                    Amount::Count(count) if wanted.is_none() => *wanted = Some(Given::new(count, &origin)),
                    Amount::Count(_) => {
                        bail!("there are two counts of {role}; give one, without commas in it")
                    }
                }
            }
        }
        plan.ranges.extend(self.avoid.iter().map(|&range| Range::new(Role::Avoid, range, "--avoid")));
        plan.ranges.extend(self.pools()?);
        let balancers = self.load_balancers.iter().flat_map(|range| range.networks());
        plan.ranges.extend(balancers.map(|range| Range::new(Role::Balancers, range, "--load-balancers")));
        plan.max_pods = self.max_pods.map(|limit| Given::new(limit, "--max-pods"));

        let pods = || plan.of(Role::Pods).chain(below.of(Role::Pods));
        let only_v6 = pods().next().is_some() && pods().all(|range| range.family() == Family::V6);
        let only_v4 = pods().next().is_some() && pods().all(|range| range.family() == Family::V4);
        for &length in &self.node_prefix {
            let family = if only_v6 || length > 32 { Family::V6 } else { Family::V4 };
            if family == Family::V6 && only_v4 && self.node_prefix.len() == 1 && !self.suggests() {
                bail!("--node-prefix {length} is too long for IPv4; use 30 or less, such as 24");
            }
            if plan.node_prefixes.iter().any(|(other, _)| *other == family) {
                bail!("--node-prefix has two lengths for {family}; give one for each family, as in 24,64");
            }
            plan.node_prefixes.push((family, Given::new(length, "--node-prefix")));
        }
        Ok(plan)
    }

    fn pools(&self) -> Result<Vec<Range>> {
        let mut pools =
            Vec::from_iter(self.pod_pool.iter().map(|&it| Range::new(Role::Pool, it, "--pod-pool")));
        for family in Family::BOTH {
            let mut lengths =
                self.block_size.iter().filter(|&&length| (length > 32) == (family == Family::V6));
            let mut of_family = pools.iter_mut().filter(|pool| pool.family() == family).peekable();
            let size = match (lengths.next(), lengths.next(), of_family.peek()) {
                (None, ..) => Given::new(BlockSize::default().of(family), "podwire's default"),
                (Some(&length), None, Some(_)) => Given::new(length, "--block-size"),
                _ => bail!("--block-size takes one length for each family that --pod-pool has, as in 26,122"),
            };
            of_family.for_each(|pool| pool.node_prefix = Some(size.clone()));
        }
        Ok(pools)
    }

    /// Those to propose ranges for.
    pub fn families(&self, plan: &AddressPlan) -> Vec<Family> {
        let of = |roles: &[Role]| {
            let has = |family: &Family| {
                plan.ranges.iter().any(|range| roles.contains(&range.role) && range.family() == *family)
            };
            Some(Vec::from_iter(Family::BOTH.into_iter().filter(has))).filter(|families| !families.is_empty())
        };
        let implied = || of(&[Role::Pods, Role::Pool, Role::Services]).or_else(|| of(&[Role::Nodes]));
        self.families.map(Families::list).or_else(implied).unwrap_or(vec![Family::V4])
    }
}

fn range_or_count(text: &str) -> Result<Amount, String> {
    if text.contains(['.', ':', '/']) {
        range(text).map(Amount::Range)
    } else {
        count(text).map(Amount::Count)
    }
}

/// An address alone is a range of one.
fn range(text: &str) -> Result<IpNet, String> {
    let (address, length) = text.trim().split_once('/').map_or((text.trim(), None), |(a, b)| (a, Some(b)));
    let address: IpAddr =
        address.parse().map_err(|_| "expected a range such as 10.244.0.0/16 or fd00:10:244::/56")?;
    let single = IpNet::from(address);
    let Some(length) = length else { return Ok(single) };
    let given = length.parse().ok().and_then(|length| IpNet::new(address, length).ok());
    given.ok_or_else(|| {
        format!("the length of an {} range is 0 to {}", Family::of(address), single.max_prefix_len())
    })
}

fn count(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("expected a whole number from 1 to {}, without commas", u32::MAX))
}

fn length(text: &str) -> Result<u8, String> {
    let length = text.trim().trim_start_matches('/').parse().ok().filter(|&length| length <= 128);
    length.ok_or_else(|| "expected a prefix length such as 24, or 64 for IPv6".into())
}
