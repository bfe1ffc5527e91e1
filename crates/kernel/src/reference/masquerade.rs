//! `ipMasq`: what a pod sends beyond its own subnet, multicast apart, leaves with the host's address.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use podwire_model::Family;

use super::iptables::{self, Nat};
use super::{Backend, Owner, hashed, remove_from_nftables};
use crate::Result;
use crate::nft::Field::{Daddr, Saddr};
use crate::nft::{Edit, Listed, Nft, Point, Rule, SRCNAT, SharedTable};

const IPTABLES_ENTRY: &str = "POSTROUTING";
const TABLE: SharedTable = SharedTable::inet("cni_plugins_masquerade");
const ENTRY: &str = "postrouting";
const PODS: &str = "masq_checks";

/// `address` is the pod's, with its subnet's prefix length.
pub fn add(backend: Backend, owner: Owner, address: IpNet) -> Result<()> {
    let family = Family::of_range(address);
    if backend == Backend::Iptables {
        return Nat::open(family)?.add(&chain(owner, address));
    }
    let (mut nft, mut edit) = (Nft::open()?, Edit::of(TABLE));
    if nft.listed(TABLE, ENTRY, |_| true)?.is_empty() {
        edit.chain(PODS);
        edit.base_chain(ENTRY, c"nat", Point::Postrouting, SRCNAT);
        let spare = Family::BOTH.map(|family| Rule::inet(family).within(Daddr, multicast(family)).back());
        edit.replace_rules(ENTRY, spare.into_iter().chain([Rule::new(family).goto(PODS)]));
    }
    let Owner { network, container, interface } = owner;
    let comment = format!("{}, net: {network}, if: {interface}, id: {container}", tag(owner));
    let rule = Rule::inet(family).equals(Saddr, address.addr()).not_within(Daddr, address);
    edit.append(PODS, rule.masquerade_keeping_ports().comment(&comment));
    nft.edit(edit)
}

pub fn holds(backend: Backend, owner: Owner, address: IpNet) -> Result<bool> {
    match backend {
        Backend::Iptables => Nat::open(Family::of_range(address))?.holds(&chain(owner, address)),
        Backend::Nftables => Ok(!own_rules(&mut Nft::open()?, owner)?.is_empty()),
    }
}

/// Needs no address, and so no namespace. Goes on past an error.
pub fn remove(owner: Owner) -> Result<()> {
    let name = owner.chain("CNI-");
    let [v4, v6] =
        Family::BOTH.map(|family| Nat::find(family).map_or(Ok(()), |nat| nat.remove(&name, IPTABLES_ENTRY)));
    v4.and(v6).and(remove_from_nftables(|nft| remove_own_rules(nft, owner)))
}

/// Undoes [`add`], also one that failed. In iptables, all of a container's interfaces share one chain.
pub fn withdraw(backend: Backend, owner: Owner, address: IpNet) -> Result<()> {
    if backend == Backend::Nftables {
        return remove_from_nftables(|nft| remove_own_rules(nft, owner));
    }
    let nat = Nat::find(Family::of_range(address));
    nat.map_or(Ok(()), |nat| nat.withdraw(&owner.chain("CNI-"), &entry(owner, address)))
}

fn remove_own_rules(nft: &mut Nft, owner: Owner) -> Result<()> {
    let mut edit = Edit::of(TABLE);
    edit.delete_rules(PODS, &own_rules(nft, owner)?);
    nft.edit(edit)
}

/// From nftables alone. Says whether the network has any rules there.
pub(super) fn remove_orphans(nft: &mut Nft, network: &str, dry_run: bool) -> Result<bool> {
    let (tag, mut edit) = (network_tag(network), Edit::of(TABLE));
    let rules = nft.listed(TABLE, PODS, |comment| comment.starts_with(&tag))?;
    if !dry_run {
        edit.delete_rules(PODS, &rules);
        nft.edit(edit)?;
    }
    Ok(!rules.is_empty())
}

fn chain(owner: Owner, address: IpNet) -> iptables::Chain {
    let (name, multicast) = (owner.chain("CNI-"), multicast(Family::of_range(address)));
    let rule = |chain, words: String, target| {
        iptables::Rule::new(chain, &words).comment(&owner.description()).jump(target)
    };
    let rules = vec![
        // First, because the chain may be there already, for another of the pod's subnets.
        rule(&name, format!("-d {}", address.trunc()), "ACCEPT").first(),
        rule(&name, format!("! -d {multicast}"), "MASQUERADE"),
        entry(owner, address),
    ];
    iptables::Chain { name, rules }
}

fn entry(owner: Owner, address: IpNet) -> iptables::Rule {
    let rule = iptables::Rule::new(IPTABLES_ENTRY, &format!("-s {}", address.addr()));
    rule.comment(&owner.description()).jump(&owner.chain("CNI-"))
}

fn own_rules(nft: &mut Nft, owner: Owner) -> Result<Vec<Listed>> {
    let tag = tag(owner);
    nft.listed(TABLE, PODS, |comment| comment.starts_with(&tag))
}

fn tag(Owner { network, container, interface }: Owner) -> String {
    network_tag(network) + &hashed("", &[interface, ":", container], 16)
}

fn network_tag(network: &str) -> String {
    hashed("", &[network], 16) + "-"
}

fn multicast(family: Family) -> IpNet {
    match family {
        Family::V4 => IpNet::new_assert(Ipv4Addr::new(224, 0, 0, 0).into(), 4),
        Family::V6 => IpNet::new_assert(Ipv6Addr::new(0xff00, 0, 0, 0, 0, 0, 0, 0).into(), 8),
    }
}
