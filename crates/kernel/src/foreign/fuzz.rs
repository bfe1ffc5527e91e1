//! One of the targets in [`crate::fuzz`].

use podwire_model::inspection::TableFamily;

use super::attributes::Attributes;
use super::rule;
use super::values::Element;
use crate::{conntrack, netlink, nflog};

/// Netfilter's messages: reported packets, conntrack entries, and other programs' rules and sets.
pub fn datagram(bytes: &[u8]) -> bool {
    let mut understood = nflog::packets(bytes).filter_map(nflog::report).count() > 0;
    let mut elements = Vec::new();
    _ = netlink::read_datagram(bytes, &mut |kind, payload| {
        let attributes = payload.get(4..).unwrap_or_default();
        match (i32::from(kind >> 8), i32::from(kind & 0xff)) {
            (libc::NFNL_SUBSYS_CTNETLINK, _) => {
                understood |= conntrack::flow(attributes, None).is_some();
                // A request to delete that names no tuple would empty the whole table.
                let named = conntrack::identity(attributes);
                assert!(named.is_none_or(|it| Attributes(&it).bytes(conntrack::CTA_TUPLE_ORIG).is_some()));
            }
            (_, libc::NFT_MSG_NEWSETELEM) => {
                elements.extend(Attributes(attributes).nested(3).each().filter_map(Element::parse));
            }
            _ => {
                let mut sets = |_: &str| Some(elements.clone());
                understood |= !rule::decode(Attributes(attributes), TableFamily::Inet, &mut sets).is_empty();
            }
        }
    });
    understood
}
