//! The rules of the drop-in reference plugins.
//!
//! They go where the originals put theirs, under the same names, so that either removes what the other added.

mod iptables;
pub mod masquerade;
pub mod orphans;
pub mod ports;
pub mod spoofing;

use podwire_model::Family;
use sha2::{Digest, Sha512};

use crate::Result;
use crate::nft::Nft;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// Through the host's own `iptables` programs, be they of the legacy or the nftables kind.
    Iptables,
    /// Over netlink.
    Nftables,
}

impl Backend {
    pub fn is_available(self, family: Family) -> bool {
        self == Backend::Nftables || iptables::Nat::find(family).is_some()
    }

    /// For a configuration that names none.
    pub fn usual(family: Family) -> Backend {
        if Backend::Iptables.is_available(family) { Backend::Iptables } else { Backend::Nftables }
    }
}

/// The attachment that a rule or a device is for.
#[derive(Debug, Clone, Copy)]
pub struct Owner<'a> {
    pub network: &'a str,
    pub container: &'a str,
    pub interface: &'a str,
}

impl Owner<'_> {
    pub fn ifb(&self) -> String {
        self.name("bwp", 15)
    }

    /// For the host's end of the pair. The originals draw theirs by lot.
    pub fn veth(&self) -> String {
        hashed("veth", &[self.network, "/", self.container, "/", self.interface], 15)
    }

    fn chain(&self, prefix: &str) -> String {
        self.name(prefix, 28)
    }

    fn name(&self, prefix: &str, length: usize) -> String {
        hashed(prefix, &[self.network, self.container], length)
    }

    /// For the comment of an iptables rule.
    fn description(&self) -> String {
        format!("name: {:?} id: {:?}", self.network, self.container)
    }
}

fn hashed(prefix: &str, parts: &[&str], length: usize) -> String {
    let digits = Sha512::digest(parts.concat()).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    prefix.chars().chain(digits.filter_map(|digit| char::from_digit(digit.into(), 16))).take(length).collect()
}

/// For a removal, which looks into both backends. A kernel without nftables has no such rules.
fn remove_from_nftables(remove: impl FnOnce(&mut Nft) -> Result<()>) -> Result<()> {
    let mut nft = match Nft::open() {
        Err(error) if error.is(libc::EPROTONOSUPPORT) => return Ok(()),
        nft => nft?,
    };
    if nft.generation().is_err_and(|error| error.is(libc::EINVAL)) { Ok(()) } else { remove(&mut nft) }
}
