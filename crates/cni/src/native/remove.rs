//! DEL and GC. Neither needs the agent or the pod's namespace.

use std::collections::HashSet;

use podwire_kernel::route::Rtnl;
use podwire_kernel::shaping;

use super::ledger::Ledger;
use super::{label, options};
use crate::protocol::{Code, Config, Result, Target, warn};

pub fn delete(config: &Config, target: &Target) -> Result<()> {
    let mut host = Rtnl::open()?;
    let name = label::link_name(&target.container_id, &target.interface);
    // In this order, or the agent would take the IFB device's absence for damage.
    for device in [&name, &shaping::own_ifb(&name)] {
        if let Some(link) = host.find_link(device)? {
            host.delete_link_before_exit(link.index)?;
        }
    }
    // With its link gone the lease will be reclaimed anyway, so a full disk keeps no pod from ending.
    release(config, &mut host, &name).unwrap_or_else(warn);
    Ok(())
}

fn release(config: &Config, host: &mut Rtnl, link: &str) -> Result<()> {
    let mut ledger = Ledger::open(host, &options::state_dir(config)?)?;
    if ledger.records.leases.contains_key(link) {
        ledger.release(link)?;
        ledger.save()?;
    }
    Ok(())
}

pub fn collect_garbage(config: &Config) -> Result<()> {
    let network = Some(config.network()?);
    let valid: Option<HashSet<_>> = config.valid_attachments()?.map(|list| {
        list.iter().map(|(container, interface)| label::link_name(container, interface)).collect()
    });
    let mut host = Rtnl::open()?;
    let mut ledger = Ledger::open(&mut host, &options::state_dir(config)?)?;
    let mut failures = Vec::new();
    for (name, (link, _)) in ledger.reconcile(&mut host)? {
        // With no list at all, nothing says that a living pod is garbage.
        let unlisted = valid.as_ref().is_some_and(|valid| !valid.contains(&name));
        if unlisted && ledger.records.leases.get(&name).is_some_and(|lease| lease.network == network) {
            let mut remove = || {
                host.delete_link(link.index)?;
                shaping::remove(&mut host, &shaping::own_ifb(&name))?;
                ledger.release(&name)
            };
            failures.extend(remove().err().map(|error| error.to_string()));
        }
    }
    failures.extend(ledger.save().err().map(|error| error.to_string()));
    if failures.is_empty() { Ok(()) } else { Code::Internal.fail(failures.join("; ")) }
}
