//! Host ports as nftables rules, each with its container's id as its comment.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use podwire_model::Family;

use super::{Condition, Forwarding, Masquerade, only_address};
use crate::Result;
use crate::nft::Field::{CtStatus, Daddr, DaddrType, Dport, Saddr};
use crate::nft::{DSTNAT, Edit, Listed, Nft, Point, Rule, SRCNAT, SharedTable, ct};
use crate::reference::{Owner, remove_from_nftables};

const TABLE: &str = "cni_hostport";
const HOOKS: [(&str, Point); 2] = [("prerouting", Point::Prerouting), ("output", Point::Output)];
const PORTS: &str = "hostports";
/// Some releases of the original keep the ports that have a `hostIP` here.
const PORTS_BY_ADDRESS: &str = "hostip_hostports";
const MASQUERADE: &str = "masquerading";

pub fn add(forwarding: &Forwarding, owner: Owner, conditions: &[Condition]) -> Result<()> {
    let (family, pod) = (forwarding.family(), forwarding.pod.addr());
    let table = SharedTable::of(family, TABLE);
    let (mut nft, mut edit) = (Nft::open()?, Edit::of(table));
    // Rules that the original put on a hook stay, because they hold the conditions of its pods.
    for (hook, point) in HOOKS {
        if nft.listed(table, hook, |_| true)?.is_empty() {
            let chains = [PORTS_BY_ADDRESS, PORTS];
            chains.iter().for_each(|chain| edit.chain(chain));
            edit.base_chain(hook, c"nat", point, DSTNAT);
            edit.replace_rules(
                hook,
                chains.map(|chain| Rule::new(family).is(DaddrType, libc::RTN_LOCAL.into()).jump(chain)),
            );
        }
    }
    for port in forwarding.served() {
        let rule = conditions.iter().fold(Rule::new(family), meeting);
        let rule = only_address(port).into_iter().fold(rule, |rule, address| rule.equals(Daddr, address));
        let rule =
            rule.port(port.protocol, Dport, port.host_port).dnat(SocketAddr::new(pod, port.container_port));
        edit.append(PORTS, rule.comment(owner.container));
    }
    for rule in masquerades(forwarding) {
        edit.base_chain(MASQUERADE, c"nat", Point::Postrouting, SRCNAT);
        edit.append(MASQUERADE, rule.comment(owner.container));
    }
    nft.edit(edit)
}

pub fn holds(forwarding: &Forwarding, owner: Owner) -> Result<bool> {
    let (mut nft, table) = (Nft::open()?, SharedTable::of(forwarding.family(), TABLE));
    let mut count = |chain| own_rules(&mut nft, table, chain, owner).map(|rules| rules.len());
    Ok(count(PORTS)? + count(PORTS_BY_ADDRESS)? >= forwarding.served().count()
        && count(MASQUERADE)? >= masquerades(forwarding).len())
}

pub fn remove(family: Family, owner: Owner) -> Result<()> {
    let table = SharedTable::of(family, TABLE);
    remove_from_nftables(|nft| {
        let mut edit = Edit::of(table);
        for chain in [PORTS, PORTS_BY_ADDRESS, MASQUERADE] {
            edit.delete_rules(chain, &own_rules(nft, table, chain, owner)?);
        }
        nft.edit(edit)
    })
}

/// Says whether these containers have any rules.
pub fn remove_orphans(
    nft: &mut Nft,
    family: Family,
    containers: &BTreeSet<String>,
    dry_run: bool,
) -> Result<bool> {
    let table = SharedTable::of(family, TABLE);
    let (mut edit, mut found) = (Edit::of(table), false);
    for chain in [PORTS, PORTS_BY_ADDRESS, MASQUERADE] {
        let rules = nft.listed(table, chain, |comment| {
            containers.iter().any(|id| Rule::comment_stands_for(comment, id))
        })?;
        found |= !rules.is_empty();
        edit.delete_rules(chain, &rules);
    }
    if dry_run { Ok(found) } else { nft.edit(edit).map(|()| found) }
}

fn meeting(rule: Rule, &Condition { of_source, negated, range }: &Condition) -> Rule {
    let field = if of_source { Saddr } else { Daddr };
    if negated { rule.not_within(field, range) } else { rule.within(field, range) }
}

fn masquerades(forwarding: &Forwarding) -> Vec<Rule> {
    let (family, pod) = (forwarding.family(), forwarding.pod.addr());
    let sources = match (forwarding.masquerade, family) {
        (Masquerade::Nobody, _) => vec![],
        (Masquerade::Nearby, Family::V4) => vec![Some(pod), Some(Ipv4Addr::LOCALHOST.into())],
        (Masquerade::Nearby, Family::V6) => vec![Some(pod)],
        (Masquerade::Everybody, _) => vec![None],
    };
    let from = |source: Option<_>| {
        let rule = source.into_iter().fold(Rule::new(family), |rule, source| rule.equals(Saddr, source));
        rule.equals(Daddr, pod).has_bits(CtStatus, ct::DNAT).masquerade_keeping_ports()
    };
    sources.into_iter().map(from).collect()
}

fn own_rules(nft: &mut Nft, table: SharedTable, chain: &str, owner: Owner) -> Result<Vec<Listed>> {
    nft.listed(table, chain, |comment| Rule::comment_stands_for(comment, owner.container))
}
