//! Finds the addresses that a Service lacks.

use std::net::IpAddr;

use podwire_model::Family;
use podwire_model::balancer::AddressPool;

use super::pools::Pools;
use super::reason::Reason;
use super::register::Register;
use super::{Applicant, Outcome};

/// Adds them to what it keeps, or says why it waits.
pub(super) fn complete<'a>(
    applicant: Applicant<'a>,
    outcome: &mut Outcome,
    pools: &Pools,
    register: &mut Register<'a>,
) {
    match find(applicant, &outcome.addresses, pools, register) {
        Ok(None) => {}
        Ok(Some((pool, new))) => {
            new.iter().for_each(|&address| register.enter(applicant, address));
            outcome.addresses.extend(new);
            outcome.addresses.sort_by_key(|&it| applicant.families().position(|own| own == Family::of(it)));
            outcome.pool = Some(pool.name.name.clone());
        }
        Err(reason) => outcome.problem = Some(reason.problem(applicant.name())),
    }
}

fn find<'p>(
    applicant: Applicant,
    kept: &[IpAddr],
    pools: &'p Pools,
    register: &mut Register,
) -> Result<Option<(&'p AddressPool, Vec<IpAddr>)>, Reason> {
    let request = applicant.request;
    if let Some(cause) = &request.unreadable {
        return Err(Reason::Unreadable(cause.clone()));
    }
    if let Some(&address) = request.addresses.iter().find(|&&it| !applicant.has_family_of(it)) {
        return Err(Reason::WrongFamily(address));
    }
    let named = request.pool.as_ref().map(|name| pools.named(name)).transpose()?;
    if named.is_none() && !applicant.lacks_a_family() {
        return Ok(None);
    }
    let requested: Vec<IpAddr> = request.addresses.iter().copied().filter(|it| !kept.contains(it)).collect();
    let fixed = [kept, &requested].concat();
    let candidates = match only_pool(named, &fixed, pools)? {
        Some(_) if !applicant.lacks_a_family() => return Ok(None),
        Some(pool) if pools.admits(pool, applicant)? => vec![pool],
        Some(pool) => return Err(Reason::NotAdmitted(pool.name.name.clone())),
        None => automatic(applicant, pools)?,
    };
    for &address in &requested {
        if let Some(obstacle) = candidates.iter().find_map(|pool| register.obstacle(pool, applicant, address))
        {
            return Err(Reason::Unavailable(address, obstacle));
        }
    }

    let open: Vec<Family> = applicant.families().filter(|family| family.first(&fixed).is_none()).collect();
    let mut choices = vec![open.clone()];
    if request.one_family_suffices {
        choices.extend(if fixed.is_empty() {
            open.iter().map(|&it| vec![it]).collect()
        } else {
            vec![vec![]]
        });
    }
    for (families, &pool) in choices.iter().flat_map(|it| candidates.iter().map(move |pool| (it, pool))) {
        let chosen: Option<Vec<IpAddr>> =
            families.iter().map(|&family| register.choose(pool, applicant, family)).collect();
        if let Some(chosen) = chosen {
            return Ok(Some((pool, [requested, chosen].concat())));
        }
    }
    Err(shortage(&candidates, open, request.one_family_suffices))
}

/// The pool that a name, or addresses that are already decided, leave as the only choice.
fn only_pool<'p>(
    mut only: Option<&'p AddressPool>,
    fixed: &[IpAddr],
    pools: &'p Pools,
) -> Result<Option<&'p AddressPool>, Reason> {
    for &address in fixed {
        let pool =
            pools.holding(address).ok_or_else(|| Reason::InNoPool(address, pools.first_faulty().cloned()))?;
        if let Some(other) = only.replace(pool).filter(|other| other.name != pool.name) {
            return Err(Reason::TwoPools(address, pool.name.name.clone(), other.name.name.clone()));
        }
    }
    Ok(only)
}

fn automatic<'p>(applicant: Applicant, pools: &'p Pools) -> Result<Vec<&'p AddressPool>, Reason> {
    let mut candidates = Vec::new();
    for pool in pools.iter().filter(|pool| pool.auto_assign) {
        candidates.extend(pools.admits(pool, applicant)?.then_some(pool));
    }
    match pools.first_faulty() {
        _ if !candidates.is_empty() => Ok(candidates),
        Some(refused) if pools.named(refused).is_err() => Err(Reason::PoolRefused(refused.clone())),
        _ if pools.iter().next().is_none() => Err(Reason::NoPools),
        _ => Err(Reason::NoneAutomatic),
    }
}

fn shortage(candidates: &[&AddressPool], families: Vec<Family>, one_suffices: bool) -> Reason {
    let could_serve = |pool: &&&AddressPool| {
        let has = |&family: &Family| pool.ranges.iter().any(|range| range.family() == family);
        if one_suffices { families.iter().any(has) } else { families.iter().all(has) }
    };
    let name = |pool: &&AddressPool| pool.name.name.clone();
    let full: Vec<_> = candidates.iter().filter(could_serve).map(name).collect();
    match full.is_empty() {
        true => Reason::NoFamily(candidates.iter().map(name).collect(), families),
        false => Reason::Full(full, families),
    }
}
