//! nftables' part of [`crate::fuzz::read_back`].

use podwire_model::Family;

use super::trace::{Event, NFT_MSG_TRACE};
use super::{HEADER_BYTES, Table, counters, read};

pub(crate) fn message(kind: i32, payload: &[u8]) -> bool {
    // The kernel sends no message without its header.
    let Some(attributes) = payload.get(HEADER_BYTES..) else { return false };
    match kind {
        libc::NFT_MSG_NEWCHAIN => read::chain(attributes, Table { family: Family::V4, name: "t" }).is_some(),
        libc::NFT_MSG_NEWRULE => read::rule(attributes).zip(counters::packets(attributes)).is_some(),
        libc::NFT_MSG_NEWSET => read::set(attributes).is_some(),
        libc::NFT_MSG_NEWSETELEM => read::elements(payload).count() > 0,
        NFT_MSG_TRACE => Event::parse(payload).is_some(),
        _ => false,
    }
}
