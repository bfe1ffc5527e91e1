//! `macspoofchk`: a bridge port takes frames from its pod's MAC address only.

use podwire_model::Family::V4;
use podwire_model::Mac;

use super::{Owner, remove_from_nftables};
use crate::Result;
use crate::nft::{Edit, Field, Listed, Nft, Point, RAW, Rule, SharedTable};

const TABLE: SharedTable = SharedTable::bridge("nat");
const ENTRY: &str = "PREROUTING";

pub fn forbid(owner: Owner, port: u32, mac: Mac) -> Result<()> {
    let mut edit = Edit::of(TABLE);
    edit.base_chain(ENTRY, c"filter", Point::Prerouting, RAW);
    edit.append(ENTRY, Rule::new(V4).is(Field::Iif, port).not_from_mac(mac).drop().comment(&comment(owner)));
    Nft::open()?.edit(edit)
}

pub fn is_forbidden(owner: Owner) -> Result<bool> {
    Ok(!own_rules(&mut Nft::open()?, owner)?.is_empty())
}

pub fn remove(owner: Owner) -> Result<()> {
    remove_from_nftables(|nft| {
        let mut edit = Edit::of(TABLE);
        edit.delete_rules(ENTRY, &own_rules(nft, owner)?);
        // The original's rule leads through two chains.
        let first = format!("cni-br-iface-{}-{}", owner.container, owner.interface);
        for chain in [first.clone(), first + "-mac"] {
            if !nft.listed(TABLE, &chain, |_| true)?.is_empty() {
                edit.delete_chain(&chain);
            }
        }
        nft.edit(edit)
    })
}

fn own_rules(nft: &mut Nft, owner: Owner) -> Result<Vec<Listed>> {
    let own = comment(owner);
    nft.listed(TABLE, ENTRY, |comment| Rule::comment_stands_for(comment, &own))
}

fn comment(owner: Owner) -> String {
    format!("macspoofchk-{}-{}", owner.container, owner.interface)
}
