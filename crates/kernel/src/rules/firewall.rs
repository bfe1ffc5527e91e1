//! Accept rules in iptables' FORWARD chain, where Docker or ufw has set its policy to DROP.
//!
//! An accept in podwire's own table cannot undo a drop in another. These go last in the chain, so that
//! every rule of the host's own still counts, and use only what `iptables` can list.

use podwire_model::Family;

use super::{Layout, MASQUERADE_MARK};
use crate::Result;
use crate::nft::Field::*;
use crate::nft::{Chain, Nft, Rule, Table, Transaction};

const CHAIN: &str = "FORWARD";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passage {
    Unchanged,
    /// The chain's policy or the node's ranges are not what they were.
    Updated,
    /// Another program had removed or changed the rules.
    Restored,
}

/// Returns the fingerprint of the rules that the chain is to have.
pub(super) fn plan(
    nft: &mut Nft,
    transaction: &mut Transaction,
    family: Family,
    layout: &Layout,
) -> Result<u64> {
    let table = Table { family, name: "filter" };
    let Some(chain) = nft.chain(table, CHAIN)? else { return Ok(0) };
    let mut wanted = Vec::new();
    if chain.drops_by_default() {
        let accept = |rule: Rule, comment| rule.counter().accept().comment(comment);
        for &range in layout.local_ranges.iter().filter(|&&range| Family::of_range(range) == family) {
            wanted.push(accept(Rule::new(family).within(Saddr, range), "podwire: from this node's pods"));
            wanted.push(accept(Rule::new(family).within(Daddr, range), "podwire: to this node's pods"));
        }
        wanted
            .push(accept(Rule::new(family).iptables_connmark(MASQUERADE_MARK), "podwire: through a Service"));
    }
    let wanted = Chain::regular(wanted);
    transaction.change_guest_rules(table, CHAIN, &nft.guest_rules(table, CHAIN)?, &wanted);
    Ok(wanted.fingerprint())
}
