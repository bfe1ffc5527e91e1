//! BGP peers, and what is advertised to them.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Coverage;
use crate::labels::Selector;
use crate::{Name, ObjectName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpAdvertisement {
    pub name: ObjectName,
    pub coverage: Coverage,
    pub aggregation_length: u8,
    pub aggregation_length_v6: u8,
    pub local_pref: Option<u32>,
    pub communities: Vec<Community>,
    /// Communities that are given by a name from [`CommunityAliases`].
    pub community_aliases: Vec<Name>,
    /// Empty means all.
    pub peers: Vec<Name>,
}

/// Written as `65535:65282`, or as `large:1:2:3`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Community {
    Standard(u16, u16),
    Large(u32, u32, u32),
}

impl FromStr for Community {
    type Err = String;

    fn from_str(text: &str) -> Result<Community, String> {
        let parsed = || match text.split(':').collect::<Vec<_>>()[..] {
            [asn, value] => Some(Community::Standard(asn.parse().ok()?, value.parse().ok()?)),
            ["large", asn, a, b] => {
                Some(Community::Large(asn.parse().ok()?, a.parse().ok()?, b.parse().ok()?))
            }
            _ => None,
        };
        parsed().ok_or_else(|| format!("{text:?} is not a community such as 65000:100 or large:65000:1:2"))
    }
}

impl fmt::Display for Community {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Community::Standard(asn, value) => write!(f, "{asn}:{value}"),
            Community::Large(asn, a, b) => write!(f, "large:{asn}:{a}:{b}"),
        }
    }
}

serialized_as_text!(Community);

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommunityAliases {
    pub name: ObjectName,
    pub aliases: Vec<(Name, Community)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpPeer {
    pub name: ObjectName,
    pub node_selectors: Vec<Selector>,
    pub session: SessionSettings,
    /// Holds the password, which `session` then lacks.
    pub password_secret: Option<ObjectName>,
}

/// All that a session is opened with. A change to it ends the session.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionSettings {
    pub address: SocketAddr,
    pub my_asn: u32,
    pub peer_asn: PeerAsn,
    pub source_address: Option<IpAddr>,
    pub router_id: Option<std::net::Ipv4Addr>,
    /// Zero, or at least 3.
    pub hold_seconds: u16,
    /// Without one, a third of the hold time that is agreed on.
    pub keepalive_seconds: Option<u16>,
    /// The longest wait between two attempts to connect.
    pub connect_seconds: Option<u16>,
    pub password: Option<Password>,
    pub ebgp_multihop: bool,
    pub graceful_restart: bool,
    /// Only routes of the session's own family are announced.
    pub own_family_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerAsn {
    Exactly(u32),
    /// Any but the node's own.
    External,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// A Secret that some peer names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerSecret {
    pub name: ObjectName,
    pub password: Password,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communities_are_standard_or_large() {
        assert_eq!("65535:65282".parse(), Ok(Community::Standard(65535, 65282)));
        assert_eq!("large:4200000000:1:2".parse(), Ok(Community::Large(4_200_000_000, 1, 2)));
        assert!(["65536:1", "1:2:3", "no-export"].iter().all(|bad| bad.parse::<Community>().is_err()));
    }
}
