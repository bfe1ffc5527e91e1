//! Fitting a draft to the client that asked.

use smallvec::SmallVec;

use super::records::{Cursor, keep_while};
use super::{
    Domain, HEADER, OPT_LENGTH, Query, Question, Rcode, Section, flag, flags, put_opt, rtype, write_u16,
};

/// Turns a draft about the query's question into its reply.
pub(crate) fn finish(message: &mut Vec<u8>, query: &Query) {
    let question = &query.question;
    let mut kept = flag::AUTHORITATIVE | flag::TRUNCATED | flag::RCODE;
    if question.dnssec_ok || query.flags & flag::AUTHENTIC != 0 {
        kept |= flag::AUTHENTIC;
    }
    let mut flags = flags(message) & kept | flag::RESPONSE | flag::RECURSION_AVAILABLE;
    flags |= query.flags & (flag::RECURSION_DESIRED | flag::CHECKING_DISABLED);

    // Before the cut, so that each client of a large Service sees another part of it.
    shuffle_addresses(message, question);
    let room = query.room() - if query.edns_size.is_some() { OPT_LENGTH } else { 0 };
    if message.len() > room {
        // Additional records are a courtesy, but some of them could be taken for all.
        let cut = keep_while(message, question, |r| r.data.end <= room && r.section != Section::Additional);
        if cut != Some(Section::Additional) {
            flags |= flag::TRUNCATED;
        }
    }

    write_u16(message, 0, query.id);
    write_u16(message, 2, flags);
    message[HEADER..question.end()].copy_from_slice(&query.spelling);
    if query.edns_size.is_some() {
        put_opt(message, query.objection.unwrap_or(Rcode::NOERROR), question.dnssec_ok);
    }
}

/// The data of one name's addresses can change places while the rest of each record stays.
fn shuffle_addresses(message: &mut [u8], question: &Question) {
    let length = match question.rtype {
        _ if Section::Answer.count(message) < 2 => return,
        rtype::A => 4,
        rtype::AAAA => 16,
        _ => return,
    };
    let mut places: SmallVec<[usize; 32]> = SmallVec::new();
    let (mut cursor, mut last_owner) = (Cursor::new(message, question.end()), None);
    while let Some(record) = cursor.next(message).filter(|record| record.section == Section::Answer) {
        if record.rtype == question.rtype && record.data.len() == length {
            if last_owner.replace(record.owner).is_some_and(|last| !same_name(message, last, record.owner)) {
                places.clear();
            }
            if let Some(&other) = places.get(rand::random_range(0..=places.len())) {
                let (earlier, this) = message.split_at_mut(record.data.start);
                earlier[other..other + length].swap_with_slice(&mut this[..length]);
            }
            places.push(record.data.start);
        }
    }
}

fn same_name(message: &[u8], a: usize, b: usize) -> bool {
    let same_pointer = message[a] >= 0xc0 && message[a..a + 2] == message[b..b + 2];
    same_pointer || Domain::expand(message, a) == Domain::expand(message, b)
}
