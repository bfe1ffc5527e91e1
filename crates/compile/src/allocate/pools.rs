//! The pools, and which Services may use them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use podwire_model::Name;
use podwire_model::balancer::{AddressPool, selects};
use podwire_model::labels::Labels;

use super::reason::Reason;
use super::{Allocator, Applicant};

pub(super) struct Pools<'a> {
    /// In the order in which they are tried.
    usable: Vec<AddressPool>,
    /// Those that were refused, in part or whole.
    faulty: BTreeSet<Name>,
    namespaces: &'a BTreeMap<Name, Labels>,
}

impl<'a> Pools<'a> {
    pub fn new(allocator: &'a Allocator) -> Pools<'a> {
        let (mut usable, problems) = allocator.resources.pools(&allocator.settings);
        usable.sort_by_cached_key(|pool| {
            let priority = pool.allocation.as_ref().and_then(|it| it.priority).filter(|&it| it > 0);
            (pool.allocation.is_none(), priority.is_none(), priority, pool.name.name.clone())
        });
        let faulty = problems.iter().map(|problem| &problem.object.name).chain(&allocator.faulty_pools);
        let faulty = faulty.map(|pool| pool.name.clone()).collect();
        Pools { usable, faulty, namespaces: &allocator.namespaces }
    }

    pub fn iter(&self) -> impl Iterator<Item = &AddressPool> {
        self.usable.iter()
    }

    pub fn named(&self, name: &Name) -> Result<&AddressPool, Reason> {
        self.iter().find(|pool| pool.name.name == *name).ok_or_else(|| match self.faulty.contains(name) {
            true => Reason::PoolRefused(name.clone()),
            false => Reason::NoSuchPool(name.clone()),
        })
    }

    pub fn holding(&self, address: IpAddr) -> Option<&AddressPool> {
        self.iter().find(|pool| pool.contains(address))
    }

    /// Whether all of it was understood, so that what it lacks is known to be lacking.
    pub fn is_sound(&self, pool: &AddressPool) -> bool {
        !self.faulty.contains(&pool.name.name)
    }

    pub fn first_faulty(&self) -> Option<&Name> {
        self.faulty.first()
    }

    /// Fails if that depends on the labels of a namespace that has not been seen.
    pub fn admits(&self, pool: &AddressPool, applicant: Applicant) -> Result<bool, Reason> {
        let labels = &applicant.request.labels;
        let is_selected = pool.allocation.as_ref().is_none_or(|it| selects(&it.service_selectors, labels));
        Ok(is_selected && self.admits_namespace(pool, &applicant.name().namespace)?)
    }

    pub fn admits_namespace(&self, pool: &AddressPool, namespace: &Name) -> Result<bool, Reason> {
        let Some(allocation) = &pool.allocation else { return Ok(true) };
        if allocation.namespaces.contains(namespace) {
            Ok(true)
        } else if allocation.namespace_selectors.is_empty() {
            Ok(allocation.namespaces.is_empty())
        } else {
            let labels = self.namespaces.get(namespace).ok_or(Reason::NamespaceUnknown)?;
            Ok(selects(&allocation.namespace_selectors, labels))
        }
    }
}
