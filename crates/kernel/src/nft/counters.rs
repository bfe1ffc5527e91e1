//! What a chain's counter has counted.

use netlink_bindings::nftables::PushRuleAttrs;
use netlink_bindings::utils::find_attr;

use super::{HEADER_BYTES, Nft, Table, header, message_type};
use crate::{Context, Result};

/// From a rule to its expressions, and to the first of those.
const FIRST_EXPRESSION: [u16; 2] = [4, 1];
const EXPRESSION_NAME: u16 = 1;
/// From an expression to its data, and to the packets in a counter's.
const COUNTED_PACKETS: [u16; 2] = [2, 2];

impl Nft {
    /// The packets of the first rule that begins with a counter. Zero without one, or without the chain.
    pub fn counted(&mut self, table: Table, chain: &str) -> Result<u64> {
        let ask = |out: &mut Vec<u8>| {
            out.extend(header(table.family));
            PushRuleAttrs::new(out)
                .push_table_bytes(table.name.as_bytes())
                .push_chain_bytes(chain.as_bytes());
        };
        let collect =
            |found: &mut Option<u64>, reply: &[u8]| *found = found.or(packets(&reply[HEADER_BYTES..]));
        let found = self.socket.dump(message_type(libc::NFT_MSG_GETRULE), ask, collect);
        Ok(found.trying_to(format_args!("read the counter of the chain {chain}"))?.unwrap_or(0))
    }
}

pub(super) fn packets(rule: &[u8]) -> Option<u64> {
    let expression = FIRST_EXPRESSION.into_iter().try_fold(rule, find_attr)?;
    find_attr(expression, EXPRESSION_NAME).filter(|name| *name == b"counter\0")?;
    Some(u64::from_be_bytes(COUNTED_PACKETS.into_iter().try_fold(expression, find_attr)?.try_into().ok()?))
}
