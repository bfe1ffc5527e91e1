//! Pools of pod addresses, the blocks that nodes hold of them, and what an agent says about its own.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::cluster::Node;
use crate::labels::{Labels, Selector};
use crate::{Family, Name, addr};

/// The pool that the chart's `podPools.ranges` make.
pub const CHART_POOL: &str = "podwire";
/// On a Node, written by its agent: a [`Claim`].
pub const CLAIM_ANNOTATION: &str = "podwire.io/blocks";
/// Keeps a deleted PodBlock, and so its name, until its node has returned it.
pub const BLOCK_FINALIZER: &str = "podwire.io/in-use";
/// In the agent's state directory: a [`Claim`] with the blocks that it returned last.
pub const RETURNED_FILE: &str = "returned-blocks";
pub const MAX_BLOCKS_PER_NODE: usize = 128;

const NO_PLACE_FOR_PODS: [(IpNet, &str); 8] = [
    (v4([0, 0, 0, 0], 8), "unspecified"),
    (v4([127, 0, 0, 0], 8), "loopback"),
    (v4([169, 254, 0, 0], 16), "link-local"),
    (v4([224, 0, 0, 0], 4), "multicast"),
    (v4([255; 4], 32), "broadcast"),
    (v6(0, 64), "unspecified, loopback or IPv4-mapped"),
    (v6(0xfe80, 10), "link-local"),
    (v6(0xff00, 8), "multicast"),
];

const fn v4([a, b, c, d]: [u8; 4], length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, d)), length)
}

const fn v6(first: u16, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, 0)), length)
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PoolSettings {
    pub enabled: bool,
    /// A pool for every namespace. Any range here stands for `enabled` too.
    pub ranges: Vec<IpNet>,
    pub block_size: BlockSize,
    /// For how long a node keeps a block that it does not need.
    pub idle_seconds: u32,
}

impl Default for PoolSettings {
    fn default() -> PoolSettings {
        PoolSettings {
            enabled: false,
            ranges: Vec::new(),
            block_size: BlockSize::default(),
            idle_seconds: 60,
        }
    }
}

impl PoolSettings {
    pub fn active(&self) -> bool {
        self.enabled || !self.ranges.is_empty()
    }

    pub fn pool(&self) -> Option<PodPool> {
        (!self.ranges.is_empty()).then(|| PodPool {
            name: CHART_POOL.into(),
            created: i64::MIN,
            ranges: self.ranges.iter().map(IpNet::trunc).collect(),
            block_size: self.block_size,
            namespaces: None,
        })
    }
}

/// Prefix lengths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlockSize {
    pub ipv4: u8,
    pub ipv6: u8,
}

impl Default for BlockSize {
    fn default() -> BlockSize {
        BlockSize { ipv4: 26, ipv6: 122 }
    }
}

impl BlockSize {
    pub fn limits(family: Family) -> RangeInclusive<u8> {
        match family {
            Family::V4 => 20..=30,
            Family::V6 => 64..=126,
        }
    }

    pub fn of(self, family: Family) -> u8 {
        match family {
            Family::V4 => self.ipv4,
            Family::V6 => self.ipv6,
        }
    }

    /// A range that is smaller than a block is one block.
    pub fn within(self, range: IpNet) -> u8 {
        self.of(Family::of_range(range)).max(range.prefix_len())
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodPool {
    pub name: Name,
    /// Seconds since 1970. Of two pools that overlap, the older keeps its range.
    pub created: i64,
    /// Without host bits.
    pub ranges: Vec<IpNet>,
    pub block_size: BlockSize,
    /// The pool is for the namespaces that any of these match. Without them it is for all that have no
    /// pool of their own.
    pub namespaces: Option<Vec<Selector>>,
}

impl PodPool {
    pub fn has(&self, family: Family) -> bool {
        self.ranges.iter().any(|&range| Family::of_range(range) == family)
    }

    pub fn selects(&self, namespace: &Labels) -> bool {
        self.namespaces.iter().flatten().any(|selector| selector.matches(namespace))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodBlock {
    /// Always [`block_name`] of the range.
    pub name: Name,
    pub uid: Name,
    /// Seconds since 1970.
    pub created: i64,
    /// Deleted, and kept by its finalizer.
    pub terminating: bool,
    pub node: Name,
    pub range: IpNet,
}

/// The API server takes each name once, so it never holds one range for two nodes.
pub fn block_name(range: IpNet) -> Name {
    let parts: Vec<String> = match range.network() {
        IpAddr::V4(address) => address.octets().iter().map(u8::to_string).collect(),
        IpAddr::V6(address) => address.segments().iter().map(|part| format!("{part:x}")).collect(),
    };
    format!("{}-{}", parts.join("-"), range.prefix_len()).into()
}

/// How many pods a node's range holds: not its first and last address, nor the gateway.
pub fn pod_capacity(range: IpNet) -> u64 {
    let host_bits = u32::from(range.max_prefix_len() - range.prefix_len());
    1u64.checked_shl(host_bits).unwrap_or(u64::MAX).saturating_sub(3)
}

/// Why no pod can have an address of this range. Follows the range in a sentence.
pub fn unfit_for_pods(range: IpNet) -> Option<String> {
    match NO_PLACE_FOR_PODS.iter().find(|(special, _)| addr::overlap(range, *special)) {
        Some((_, what)) => Some(format!("has {what} addresses")),
        None => (pod_capacity(range) == 0).then(|| "has no room for a gateway and a pod".into()),
    }
}

/// What an agent tells the controller, as in `v1 want=IPv4:2:blue,green return=UID lost=10.32.0.0/26`.
/// Words that a reader does not know are passed over.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Claim {
    pub wants: Vec<Want>,
    /// The UIDs of PodBlocks of which no pod has an address, and none ever will.
    pub returns: Vec<Name>,
    /// Blocks in which the node has pods, though their PodBlocks are gone.
    pub lost: Vec<IpNet>,
}

/// A total and not an increment, so that to hear it twice does no harm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Want {
    pub family: Family,
    /// How many of these pools' blocks the node wants to have in use.
    pub blocks: usize,
    /// In the order of preference.
    pub pools: Vec<Name>,
}

impl Claim {
    /// A Node without the annotation claims nothing.
    pub fn of(node: &Node) -> Result<Claim, String> {
        node.annotations.get(CLAIM_ANNOTATION).map_or_else(|| Ok(Claim::default()), str::parse)
    }

    pub fn is_empty(&self) -> bool {
        *self == Claim::default()
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("v1")?;
        for Want { family, blocks, pools } in &self.wants {
            write!(f, " want={family}:{blocks}:{}", pools.join(","))?;
        }
        self.returns.iter().try_for_each(|uid| write!(f, " return={uid}"))?;
        self.lost.iter().try_for_each(|range| write!(f, " lost={range}"))
    }
}

impl FromStr for Claim {
    type Err = String;

    fn from_str(text: &str) -> Result<Claim, String> {
        const MAX_BYTES: usize = 64 * 1024;
        let mut words = text.split_ascii_whitespace();
        if text.len() > MAX_BYTES {
            return Err(format!("is longer than {MAX_BYTES} bytes"));
        } else if words.next() != Some("v1") {
            return Err("does not begin with the version v1".into());
        }
        let mut claim = Claim::default();
        for (key, value) in words.filter_map(|word| word.split_once('=')) {
            let read = match key {
                "want" => want(value).map(|want| claim.wants.push(want)),
                "return" => (!value.is_empty()).then(|| claim.returns.push(value.into())),
                "lost" => value.parse().ok().map(|range: IpNet| claim.lost.push(range.trunc())),
                _ => Some(()),
            };
            read.ok_or_else(|| format!("has a malformed {key}"))?;
        }
        Ok(claim)
    }
}

fn want(text: &str) -> Option<Want> {
    let (family, rest) = text.split_once(':')?;
    let (blocks, pools) = rest.split_once(':')?;
    Some(Want {
        family: Family::BOTH.into_iter().find(|known| known.to_string() == family)?,
        blocks: blocks.parse().ok()?,
        pools: pools.split(',').map(Into::into).collect(),
    })
}
