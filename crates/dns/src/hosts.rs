//! Names with fixed addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashMap;

use crate::config::parse_name;
use crate::error::{Error, Result};
use crate::wire::{Domain, Draft, Question, rtype};

/// Names are kept as their bytes, since a [`Domain`] always has room for the longest.
#[derive(Default)]
pub(crate) struct Hosts {
    addresses: HashMap<Box<[u8]>, Vec<IpAddr>>,
    names: HashMap<IpAddr, Vec<Box<[u8]>>>,
}

impl Hosts {
    pub fn new(entries: &BTreeMap<String, Vec<IpAddr>>) -> Result<Hosts> {
        let mut hosts = Hosts::default();
        for (text, addresses) in entries {
            let name: Box<[u8]> = parse_name("hosts", text)?.as_bytes().into();
            if addresses.is_empty() {
                return Err(Error::setting(format!("hosts.{text}"), "has no addresses; list at least one"));
            }
            let known = hosts.addresses.entry(name.clone()).or_default();
            for &address in addresses {
                if !known.contains(&address) {
                    known.push(address);
                    hosts.names.entry(address).or_default().push(name.clone());
                }
            }
        }
        Ok(hosts)
    }

    /// Drafts the answer, if the question is about one of these names or addresses.
    pub fn answer(&self, question: &Question, ttl: u32, out: &mut Vec<u8>) -> bool {
        if let Some(addresses) = self.addresses.get(question.name.as_bytes()) {
            Draft::authoritative(out, question, ttl).answer_addresses(question.rtype, addresses);
            return true;
        }
        if question.rtype == rtype::PTR
            && let Some(names) = question.name.reverse_address().and_then(|address| self.names.get(&address))
        {
            let mut draft = Draft::authoritative(out, question, ttl);
            names.iter().for_each(|name| draft.answer_name(rtype::PTR, name));
            return true;
        }
        false
    }

    pub fn iter(&self) -> impl Iterator<Item = (Domain, IpAddr)> {
        let pairs =
            self.addresses.iter().flat_map(|(name, list)| list.iter().map(move |&address| (name, address)));
        pairs.filter_map(|(name, address)| Some((Domain::read(name)?, address)))
    }
}
