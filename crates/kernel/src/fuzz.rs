//! Fuzz targets, which `crates/fuzz` runs. Links and routes are decoded by `netlink-packet-route`.

pub use crate::foreign::fuzz::datagram;
use crate::netlink::messages;
use crate::route::bridge::Nature;
use crate::route::qdisc::{Bucket, Filter};

/// What podwire reads back of its own rules, traces and traffic control.
pub fn read_back(bytes: &[u8]) -> bool {
    let understood = messages(bytes).filter(|message| match message.message_type() {
        libc::RTM_NEWLINK => Nature::parse(message.payload()).is_some(),
        libc::RTM_NEWQDISC => Bucket::parse(message.payload()).is_some(),
        libc::RTM_NEWTFILTER => Filter::parse(message.payload()).is_some(),
        kind => crate::nft::fuzz::message(i32::from(kind & 0xff), message.payload()),
    });
    understood.count() > 0
}
