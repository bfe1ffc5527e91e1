//! Whether a Service keeps the addresses that it has. In doubt it does.

use std::net::IpAddr;

use foldhash::HashMap;
use podwire_model::Family;
use podwire_model::balancer::AddressPool;

use super::pools::Pools;
use super::reason::{Clash, Loss, Reason};
use super::register::{Register, first_clash};
use super::spans::is_buggy;
use super::{Applicant, Outcome};

enum Verdict {
    Keep(Option<Reason>),
    /// The cause may be one step of several, such as a range on its way from one pool to another.
    Lapse(Loss),
    Release(Loss),
}

/// Reviews the Services, oldest first.
pub(super) struct Keepers<'a> {
    pools: &'a Pools<'a>,
    kept: HashMap<IpAddr, Vec<Applicant<'a>>>,
}

impl<'a> Keepers<'a> {
    pub fn new(pools: &'a Pools<'a>) -> Keepers<'a> {
        Keepers { pools, kept: HashMap::default() }
    }

    pub fn review(
        &mut self,
        applicant: Applicant<'a>,
        register: &Register,
        has_lapsed: impl Fn(IpAddr) -> bool,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let (mut loss, mut warning) = (None, None);
        for &address in &applicant.request.assigned {
            match self.judge(applicant, address, register) {
                Verdict::Keep(reason) => {
                    self.kept.entry(address).or_default().push(applicant);
                    outcome.addresses.push(address);
                    warning = warning.or(reason);
                }
                Verdict::Lapse(why) if !has_lapsed(address) => {
                    outcome.addresses.push(address);
                    outcome.lapsing.push(address);
                    warning = warning.or(Some(Reason::Lapsing(address, why)));
                }
                Verdict::Lapse(why) | Verdict::Release(why) => {
                    loss = loss.or(Some(Reason::Released(address, why)));
                }
            }
        }
        outcome.problem = loss.or(warning).map(|reason| reason.problem(applicant.name()));
        // The record of a pool that no longer holds an address says how the address got there.
        let homes: Option<Vec<_>> = outcome.addresses.iter().map(|&it| self.pools.holding(it)).collect();
        outcome.pool = match homes {
            Some(pools) => pools.first().map(|pool| pool.name.name.clone()),
            None => applicant.request.allocated_from.clone(),
        };
        outcome
    }

    fn judge(&self, applicant: Applicant, address: IpAddr, register: &Register) -> Verdict {
        if let Some(loss) = self.unwanted(applicant, address) {
            return Verdict::Release(loss);
        }
        match self.kept.get(&address).and_then(|older| first_clash(applicant, older)) {
            Some(clash @ (_, Clash::NoKeys)) => return Verdict::Release(Loss::Holder(clash)),
            Some(clash) => return Verdict::Lapse(Loss::Holder(clash)),
            None => {}
        }
        let Some(pool) = self.pools.holding(address) else { return self.stranded(applicant, address) };
        let sound = self.pools.is_sound(pool);
        if sound && matches!(self.pools.admits(pool, applicant), Ok(false)) {
            Verdict::Lapse(Loss::NotAdmitted(pool.name.name.clone()))
        } else if sound && pool.avoid_buggy_ips && is_buggy(address) {
            Verdict::Lapse(Loss::Buggy(pool.name.name.clone()))
        } else {
            Verdict::Keep(register.node_at(address).map(|node| Reason::OnNode(address, node.clone())))
        }
    }

    /// Why the Service itself no longer asks for the address.
    fn unwanted(&self, applicant: Applicant, address: IpAddr) -> Option<Loss> {
        let request = applicant.request;
        if !applicant.has_family_of(address) {
            return Some(Loss::Family);
        }
        if request.unreadable.is_some() {
            return None;
        }
        if let Some(requested) = Family::of(address).first(&request.addresses) {
            return (requested != address).then_some(Loss::OtherAddress(requested));
        }
        let wanted: &AddressPool = match &request.pool {
            Some(name) => self.pools.named(name).ok()?,
            None => self.pools.holding(*request.addresses.first()?)?,
        };
        let is_elsewhere = match self.pools.holding(address) {
            Some(pool) => pool.name != wanted.name,
            None => request.allocated_from.as_ref() != Some(&wanted.name.name),
        };
        (is_elsewhere && self.pools.is_sound(wanted)).then(|| Loss::OtherPool(wanted.name.name.clone()))
    }

    /// Only an edit of its pool takes an address away. A pool that is absent may be back in a moment, or
    /// be one of MetalLB's that is not read, and a refused one may have been meant to hold the address.
    fn stranded(&self, applicant: Applicant, address: IpAddr) -> Verdict {
        let origin = applicant.request.allocated_from.as_ref().and_then(|name| self.pools.named(name).ok());
        match (origin, self.pools.first_faulty()) {
            (Some(pool), None) => Verdict::Lapse(Loss::LeftPool(pool.name.name.clone())),
            (_, refused) => Verdict::Keep(Some(Reason::Stranded(address, refused.cloned()))),
        }
    }
}
