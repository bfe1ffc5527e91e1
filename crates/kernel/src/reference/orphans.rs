//! What the plugins made for pods that the runtime has since deleted through another network.

use std::collections::BTreeSet;

use podwire_model::Family;

use super::{Owner, masquerade, ports, remove_from_nftables};
use crate::Result;
use crate::route::Rtnl;

/// Removes these containers' IFB devices and host ports, and the network's masquerading, but nothing from
/// iptables. Returns what goes.
pub fn remove(
    rtnl: &mut Rtnl,
    network: &str,
    containers: &BTreeSet<String>,
    dry_run: bool,
) -> Result<Vec<String>> {
    let mut gone = Vec::new();
    remove_from_nftables(|nft| {
        for (family, name) in [(Family::V4, "ip"), (Family::V6, "ip6")] {
            if ports::remove_orphans(nft, family, containers, dry_run)? {
                gone.push(format!("the old pods' host ports in the table {name} cni_hostport"));
            }
        }
        if masquerade::remove_orphans(nft, network, dry_run)? {
            gone.push("the old pods' rules in the table inet cni_plugins_masquerade".into());
        }
        Ok(())
    })?;
    let ifbs: BTreeSet<_> =
        containers.iter().map(|container| Owner { network, container, interface: "" }.ifb()).collect();
    for link in rtnl.links()?.into_iter().filter(|link| ifbs.contains(&link.name)) {
        if !dry_run {
            rtnl.delete_link(link.index)?;
        }
        gone.push(format!("an old pod's IFB device {}", link.name));
    }
    Ok(gone)
}
