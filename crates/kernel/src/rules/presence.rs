//! A table that the kernel removes when the agent ends, however it ends.
//!
//! While it is there, DNS queries stay on this node. Without it the main table's frontend for the DNS
//! address sends them to other nodes' agents. Its NAT chains also keep translation registered when
//! another program flushes the main table, which saves the open connections, and it holds new ones back
//! until that table is there again.

use std::net::{IpAddr, SocketAddr};

use podwire_model::dns::DNS_PORT;
use podwire_model::host::POD_LINK_GROUP;
use podwire_model::{Family, Protocol};

use super::EPOCH_MASK;
use super::skeleton::TRANSLATION;
use crate::nft::Field::*;
use crate::nft::{Chain, Contents, FILTER, Point, RAW, Rule, ct};

/// A server that is `draining` gets no more queries, and still sends answers. A main table that is
/// `exposed` has no owner, so that any program can take it away.
pub(super) fn contents(family: Family, dns_addresses: &[IpAddr], draining: bool, exposed: bool) -> Contents {
    let rule = || Rule::new(family);
    let served = || dns_addresses.iter().copied().filter(|&address| Family::of(address) == family);
    let addresses = || served().filter(|_| !draining);
    // Untracked, no query can lose a race for a conntrack entry or stay tied to an agent that is gone.
    let queries = || {
        addresses()
            .map(|address| rule().equals(Daddr, address).port(Protocol::Udp, Dport, DNS_PORT).notrack())
    };
    let answers =
        served().map(|address| rule().equals(Saddr, address).port(Protocol::Udp, Sport, DNS_PORT).notrack());
    let connections = || {
        addresses().map(|address| {
            let rule = rule()
                .equals(Daddr, address)
                .port(Protocol::Tcp, Dport, DNS_PORT)
                .dnat(SocketAddr::new(address, DNS_PORT));
            rule.comment("changes nothing, and no later chain may")
        })
    };
    let tracking = rule().has_bits(CtState, ct::NEW).accept().comment("keeps conntrack on");
    let chains = [
        ("raw_prerouting", Chain::filter(Point::Prerouting, RAW + 1, queries())),
        ("raw_output", Chain::filter(Point::Output, RAW + 1, queries().chain(answers))),
        ("nat_prerouting", Chain::nat(Point::Prerouting, TRANSLATION - 10, connections())),
        ("nat_output", Chain::nat(Point::Output, TRANSLATION - 10, connections().chain([tracking]))),
    ];
    let unjudged = [IifGroup, OifGroup].map(|link| {
        let rule = rule().bits_are(CtMark, EPOCH_MASK, 0).is(link, POD_LINK_GROUP).drop();
        rule.comment("the table podwire is gone, or it would have stamped this")
    });
    let backstop = exposed.then(|| ("filter_forward", Chain::filter(Point::Forward, FILTER + 1, unjudged)));
    Contents {
        chains: chains.into_iter().chain(backstop).map(|(name, chain)| (name.into(), chain)).collect(),
        ..Contents::default()
    }
}
