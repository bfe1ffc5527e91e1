//! The made-up cluster that manifests are applied to: its machines and its address plan.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use podwire_model::addr::offset;
use podwire_model::{Family, Name};

/// Machines and added Nodes together, which is what the address plan has room for.
pub const MAX_NODES: usize = 200;
pub const DEFAULT_MTU: u32 = 1500;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    /// The MTU of each machine's uplink. Pods are placed on these nodes only.
    pub machines: Vec<u32>,
    /// The primary one first.
    pub families: Vec<Family>,
}

impl Layout {
    pub fn new(machines: usize, families: &[Family]) -> Layout {
        Layout { machines: vec![DEFAULT_MTU; machines], families: families.to_vec() }
    }

    pub fn node_name(index: usize) -> Name {
        format!("node-{index}").into()
    }

    /// The index of the machine that has this name.
    pub fn machine(&self, name: &str) -> Option<usize> {
        let index = name.strip_prefix("node-")?.parse().ok()?;
        (index < self.machines.len() && Layout::node_name(index) == name).then_some(index)
    }

    /// The network between the nodes.
    pub fn lan(&self) -> Vec<IpNet> {
        self.ranges((Ipv4Addr::new(192, 168, 77, 0), 24), (Ipv6Addr::new(0xfd00, 0x77, 0, 0, 0, 0, 0, 0), 64))
    }

    /// The addresses `steps` into that network.
    pub fn lan_addresses(&self, steps: usize) -> Vec<IpAddr> {
        self.lan().iter().map(|range| offset(range.network(), steps as u32)).collect()
    }

    pub fn node_addresses(&self, index: usize) -> Vec<IpAddr> {
        self.lan_addresses(10 + index)
    }

    pub fn pod_ranges(&self, index: usize) -> Vec<IpNet> {
        self.ranges(
            (Ipv4Addr::new(10, 244, index as u8, 0), 24),
            (Ipv6Addr::new(0xfd00, 0x10, 0x244, index as u16, 0, 0, 0, 0), 64),
        )
    }

    pub fn service_ranges(&self) -> Vec<IpNet> {
        self.ranges(
            (Ipv4Addr::new(10, 96, 0, 0), 12),
            (Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, 0), 112),
        )
    }

    pub(super) fn ranges(&self, v4: (Ipv4Addr, u8), v6: (Ipv6Addr, u8)) -> Vec<IpNet> {
        let range = |family: &Family| match family {
            Family::V4 => IpNet::new_assert(v4.0.into(), v4.1),
            Family::V6 => IpNet::new_assert(v6.0.into(), v6.1),
        };
        self.families.iter().map(range).collect()
    }
}
