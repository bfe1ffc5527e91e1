//! The records, held against the kernel.
//!
//! ADD keeps the lock from writing a lease until its link exists. So whoever has the lock knows that a
//! lease without a link is a leak, whatever was killed or rebooted, and needs no clock to tell.

use std::collections::BTreeMap;
use std::path::Path;

use podwire_kernel::route::{Link, Rtnl};
use podwire_kernel::shaping;
use podwire_model::host::{Attachment, POD_LINK_GROUP};

use super::label;
use crate::protocol::{Result, warn};
use crate::records::{Lease, Records, Store, Wishes};

/// Locked while it lives. Leases are keyed by the name of their link.
pub struct Ledger {
    pub store: Store,
    pub records: Records,
}

impl Ledger {
    pub fn open(rtnl: &mut Rtnl, state_dir: &Path) -> Result<Ledger> {
        let store = Store::lock(state_dir)?;
        let stored = store.load()?;
        let lost = stored.is_none();
        let mut ledger = Ledger { store, records: stored.unwrap_or_default() };
        if lost {
            ledger.reconcile(rtnl)?;
        }
        Ok(ledger)
    }

    pub fn save(&self) -> Result<()> {
        self.store.save(&self.records)
    }

    /// Frees a lease whose link is gone. The records are yet to be saved.
    pub fn release(&mut self, link: &str) -> Result<()> {
        self.records.release(link);
        self.store.set_wishes(link, &Wishes::default())
    }

    /// Frees all that has no link, and restores the leases of links that have none. Returns the links.
    pub fn reconcile(&mut self, rtnl: &mut Rtnl) -> Result<BTreeMap<String, (Link, Wishes)>> {
        let mut live = BTreeMap::new();
        let (ifbs, links): (Vec<_>, Vec<_>) =
            rtnl.links()?.into_iter().partition(|link| shaping::is_own_ifb(&link.name));
        for link in links {
            let recorded = self.records.leases.get(&link.name);
            let lease = match link.alias.as_deref().and_then(label::parse_alias) {
                // The record says more than an alias has room for.
                Some(lease) if recorded.is_some_and(|recorded| recorded.addresses == lease.addresses) => None,
                Some(lease) => Some(lease),
                None if recorded.is_some() => None,
                None if link.group == POD_LINK_GROUP => Some(lease_from_routes(rtnl, &link)?),
                None => continue,
            };
            if let Some(lease) = lease {
                self.records.insert(link.name.clone(), lease);
            }
            live.insert(link.name.clone(), link);
        }
        let leaks: Vec<_> =
            self.records.leases.keys().filter(|&link| !live.contains_key(link)).cloned().collect();
        leaks.iter().for_each(|link| self.records.release(link));
        for ifb in ifbs.iter().filter(|ifb| !live.keys().any(|link| shaping::own_ifb(link) == ifb.name)) {
            rtnl.delete_link(ifb.index).unwrap_or_else(warn);
        }
        let mut wishes = self.store.sift_wishes(|link| live.contains_key(link))?;
        let with_wishes = |(name, link): (String, Link)| {
            let wishes = wishes.remove(&name).unwrap_or_default();
            (name, (link, wishes))
        };
        Ok(live.into_iter().map(with_wishes).collect())
    }
}

/// For a link that lost both its record and its alias: whose it is stays unknown, but its addresses are safe.
fn lease_from_routes(rtnl: &mut Rtnl, link: &Link) -> Result<Lease> {
    let routes = match rtnl.routes_of(link.index) {
        Err(error) if error.is(nix::libc::ENODEV) => Vec::new(),
        routes => routes?,
    };
    let addresses = routes.iter().filter(|route| route.is_ours()).map(|route| route.destination.addr());
    Ok(Lease { addresses: addresses.collect(), ..Lease::default() })
}

pub fn attachment(lease: Lease, wishes: Wishes, link: &Link) -> Attachment {
    Attachment {
        container_id: lease.container_id,
        interface: lease.interface,
        pod: lease.pod,
        pod_uid: lease.pod_uid,
        link: link.name.clone(),
        link_index: link.index,
        mtu: link.mtu,
        addresses: lease.addresses,
        host_ports: wishes.host_ports,
        bandwidth: wishes.bandwidth,
    }
}

/// The pods that are alive on this node. Reclaims leaked addresses and rebuilds lost records on the way,
/// and is safe beside running ADDs and DELs.
pub fn recover(rtnl: &mut Rtnl, state_dir: impl AsRef<Path>) -> Result<Vec<Attachment>> {
    let store = Store::lock(state_dir.as_ref())?;
    let stored = store.load()?;
    let mut ledger = Ledger { store, records: stored.clone().unwrap_or_default() };
    let mut links = ledger.reconcile(rtnl)?;
    // A full disk must not keep the agent from serving the pods that run.
    if stored.as_ref() != Some(&ledger.records)
        && let Err(error) = ledger.save()
    {
        warn(error);
    }
    let leases = ledger.records.leases.into_iter().filter(|(_, lease)| !lease.addresses.is_empty());
    let attach = |(name, lease)| links.remove(&name).map(|(link, wishes)| attachment(lease, wishes, &link));
    Ok(leases.filter_map(attach).collect())
}
