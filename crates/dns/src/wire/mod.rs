//! DNS messages, read and written in place.
//!
//! Most queries are answered without an allocation, which a general message type cannot do. Replies
//! that must be taken apart and put together again go through `hickory-proto` instead.
//!
//! A reply is first made as a *draft*: a whole message that answers a [`Question`] and knows nothing
//! of who asked. The zone writes drafts and the cache stores them; [`finish`] fits one to a [`Query`].

mod chain;
mod draft;
mod finish;
mod name;
mod query;
mod records;

pub(crate) use chain::{MAX_LINKS, trace_addresses};
pub(crate) use draft::{Draft, QUESTION_NAME, pointer, put_name};
pub(crate) use finish::finish;
pub(crate) use name::{Domain, suffixes};
pub(crate) use query::{Edns, Query, Question, Transport, Unusable};
pub(crate) use records::{Section, draft_from_reply, lifetime, set_ttls};

pub(crate) const HEADER: usize = 12;
pub(crate) const MAX_MESSAGE: usize = 65_535;
/// The EDNS size that we offer. It crosses any IPv6 path unfragmented, and no query needs more.
pub(crate) const EDNS_SIZE: usize = 1232;
/// What every client can take over UDP.
pub(crate) const PLAIN_UDP_SIZE: usize = 512;
const CLASS_IN: u16 = 1;

pub(crate) mod rtype {
    pub const A: u16 = 1;
    pub const NS: u16 = 2;
    pub const CNAME: u16 = 5;
    pub const SOA: u16 = 6;
    pub const PTR: u16 = 12;
    pub const HINFO: u16 = 13;
    pub const TXT: u16 = 16;
    pub const AAAA: u16 = 28;
    pub const SRV: u16 = 33;
    pub const OPT: u16 = 41;
    pub const IXFR: u16 = 251;
    pub const AXFR: u16 = 252;
}

mod flag {
    pub const RESPONSE: u16 = 0x8000;
    pub const OPCODE: u16 = 0x7800;
    pub const AUTHORITATIVE: u16 = 0x0400;
    pub const TRUNCATED: u16 = 0x0200;
    pub const RECURSION_DESIRED: u16 = 0x0100;
    pub const RECURSION_AVAILABLE: u16 = 0x0080;
    pub const AUTHENTIC: u16 = 0x0020;
    pub const CHECKING_DISABLED: u16 = 0x0010;
    pub const RCODE: u16 = 0x000f;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rcode(pub u8);

impl Rcode {
    pub const NOERROR: Rcode = Rcode(0);
    pub const FORMERR: Rcode = Rcode(1);
    pub const SERVFAIL: Rcode = Rcode(2);
    pub const NXDOMAIN: Rcode = Rcode(3);
    pub const NOTIMP: Rcode = Rcode(4);
    pub const REFUSED: Rcode = Rcode(5);
    pub const BADVERS: Rcode = Rcode(16);

    pub fn of(message: &[u8]) -> Rcode {
        Rcode((flags(message) & flag::RCODE) as u8)
    }

    /// It says something about the name, rather than about the server or the query.
    pub fn is_answer(self) -> bool {
        matches!(self, Rcode::NOERROR | Rcode::NXDOMAIN)
    }
}

pub(crate) fn is_truncated(message: &[u8]) -> bool {
    flags(message) & flag::TRUNCATED != 0
}

pub(crate) fn has_answers(message: &[u8]) -> bool {
    Section::Answer.count(message) > 0
}

fn flags(message: &[u8]) -> u16 {
    read_u16(message, 2).unwrap_or(0)
}

fn read_u16(message: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*message.get(at..)?.first_chunk()?))
}

fn read_u32(message: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*message.get(at..)?.first_chunk()?))
}

fn write_u16(message: &mut [u8], at: usize, value: u16) {
    message[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

const OPT_LENGTH: usize = 11;

/// Appends an EDNS record without options.
fn put_opt(message: &mut Vec<u8>, rcode: Rcode, dnssec_ok: bool) {
    message.push(0);
    message.extend(rtype::OPT.to_be_bytes());
    message.extend((EDNS_SIZE as u16).to_be_bytes());
    message.extend([rcode.0 >> 4, 0, u8::from(dnssec_ok) << 7, 0, 0, 0]);
    Section::Additional.count_one_more(message);
}
