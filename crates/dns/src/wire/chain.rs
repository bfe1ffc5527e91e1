//! From the name that was asked about, along its aliases, to its addresses.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::records::Cursor;
use super::{CLASS_IN, Domain, QUESTION_NAME, Question, Rcode, Section, rtype};

/// More than any resolver follows.
pub(crate) const MAX_LINKS: usize = 32;

/// Collects the aliases' targets and the addresses at their end, and returns the addresses' longest TTL.
/// A record that is not on that path counts for nothing, as it does for a client.
pub(crate) fn trace_addresses(
    reply: &[u8],
    question: &Question,
    aliases: &mut Vec<Domain>,
    addresses: &mut SmallVec<[IpAddr; 8]>,
) -> Option<u32> {
    if Rcode::of(reply) != Rcode::NOERROR {
        return None;
    }
    // Each round follows one alias, so the order of the records does not matter.
    for _ in 0..MAX_LINKS {
        let is_wanted = |owner: usize| match aliases.last() {
            None if reply[owner..].starts_with(QUESTION_NAME) => true,
            last => Domain::expand(reply, owner).as_ref() == Some(last.unwrap_or(&question.name)),
        };
        let (mut target, mut ttl) = (None, None);
        let mut cursor = Cursor::new(reply, question.end());
        while let Some(record) = cursor.next(reply).filter(|record| record.section == Section::Answer) {
            if record.class != CLASS_IN || !is_wanted(record.owner) {
                continue;
            }
            let data = &reply[record.data.clone()];
            let address = match record.rtype {
                rtype::A => <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
                rtype::AAAA => <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
                rtype::CNAME => {
                    target = Some(record.data.start);
                    None
                }
                _ => None,
            };
            if let Some(address) = address {
                addresses.push(address);
                ttl = ttl.max(Some(record.ttl));
            }
        }
        if ttl.is_some() {
            return ttl;
        }
        aliases.push(Domain::expand(reply, target?)?);
    }
    None
}
