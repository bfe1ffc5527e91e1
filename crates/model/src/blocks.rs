//! Pools of pod addresses, and the blocks that nodes hold of them.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PoolSettings {
    pub enabled: bool,
    pub ranges: Vec<IpNet>,
}

impl PoolSettings {
    pub fn active(&self) -> bool {
        self.enabled || !self.ranges.is_empty()
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodPool {
    pub name: Name,
    pub ranges: Vec<IpNet>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodBlock {
    pub name: Name,
    pub node: Name,
    pub range: IpNet,
}
