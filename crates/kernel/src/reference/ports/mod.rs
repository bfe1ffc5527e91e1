//! `portmap`: ports of the host that lead to a pod.

mod in_iptables;
mod in_nftables;

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::capabilities::HostPort;
use podwire_model::probe::Way;
use podwire_model::{Family, Protocol};

pub(super) use self::in_nftables::remove_orphans;
use super::Owner;
use crate::Result;
use crate::conntrack::{Conntrack, Flow};
use crate::route::Rtnl;
use crate::sysctl::Sysctls;

/// What a pod's host ports mean for one of its addresses.
#[derive(Debug, Clone)]
pub struct Forwarding {
    /// With its subnet's prefix length.
    pub pod: IpNet,
    pub ports: Vec<HostPort>,
    pub masquerade: Masquerade,
    pub means: Means,
}

/// Which clients the pod sees as the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Masquerade {
    Nobody,
    /// Those whose replies would otherwise not pass the host: the pod itself, and 127.0.0.1.
    Nearby,
    Everybody,
}

/// The backend, with what only it understands. A packet must meet all conditions.
#[derive(Debug, Clone)]
pub enum Means {
    Iptables { conditions: Vec<String>, mark: Mark },
    Nftables { conditions: Vec<Condition> },
}

/// How iptables notes that a packet is to be masqueraded.
#[derive(Debug, Clone)]
pub enum Mark {
    Bit(u8),
    /// Another program's, which also masquerades.
    Chain(String),
}

/// `ip daddr != 192.0.2.0/24`, and the like.
#[derive(Debug, Clone, Copy)]
pub struct Condition {
    pub of_source: bool,
    pub negated: bool,
    pub range: IpNet,
}

impl Forwarding {
    pub fn add(&self, owner: Owner) -> Result<()> {
        match &self.means {
            Means::Iptables { conditions, mark } => in_iptables::add(self, owner, conditions, mark)?,
            Means::Nftables { conditions } => in_nftables::add(self, owner, conditions)?,
        }
        if self.family() == Family::V4
            && self.masquerade != Masquerade::Nobody
            && let Way::Out { device, .. } = Rtnl::open()?.next_hop(self.pod.addr())?.way
        {
            // Lets a packet from 127.0.0.1 get as far as its masquerade.
            Sysctls::default().set(&format!("ipv4/conf/{device}/route_localnet"), 1)?;
        }
        Ok(())
    }

    pub fn holds(&self, owner: Owner) -> Result<bool> {
        match &self.means {
            Means::Iptables { conditions, mark } => in_iptables::holds(self, owner, conditions, mark),
            Means::Nftables { .. } => in_nftables::holds(self, owner),
        }
    }

    /// A UDP client that keeps sending would never meet the new rules, which see only a flow's first packet.
    pub fn forget_udp_flows(&self) -> Result<()> {
        let ports: Vec<_> = self.served().filter(|port| port.protocol == Protocol::Udp).collect();
        if ports.is_empty() {
            return Ok(());
        }
        let held = Rtnl::open()?.addresses()?;
        let is_local =
            |address: IpAddr| address.is_loopback() || held.iter().any(|own| own.address.addr() == address);
        let stale = |Flow { dialled, .. }: &Flow| {
            let answers_at =
                |port| only_address(port).map_or_else(|| is_local(dialled.ip()), |only| only == dialled.ip());
            ports.iter().any(|port| port.host_port == dialled.port() && answers_at(port))
        };
        Conntrack::open()?.delete(self.family(), Some(Protocol::Udp), stale).map(drop)
    }

    /// Without those whose `hostIP` is of the other family.
    fn served(&self) -> impl Iterator<Item = &HostPort> {
        self.ports
            .iter()
            .filter(|port| port.host_ip.is_none_or(|address| Family::of(address) == self.family()))
    }

    fn family(&self) -> Family {
        Family::of_range(self.pod)
    }
}

/// From both families and both backends. Goes on past an error.
pub fn remove(owner: Owner) -> Result<()> {
    let [v4, v6] =
        Family::BOTH.map(|family| in_iptables::remove(family, owner).and(in_nftables::remove(family, owner)));
    v4.and(v6)
}

fn only_address(port: &HostPort) -> Option<IpAddr> {
    port.host_ip.filter(|address| !address.is_unspecified())
}
