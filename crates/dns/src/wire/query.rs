//! Queries: those of clients, and ours to upstreams.

use arrayvec::ArrayVec;

use super::records::Cursor;
use super::{CLASS_IN, Domain, HEADER, MAX_MESSAGE, PLAIN_UDP_SIZE, Rcode, flag, put_opt, read_u16, rtype};

const MAX_DATAGRAM: usize = 65_507;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Udp,
    Tcp,
}

/// Whether a query to an upstream has an OPT record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edns {
    Offered,
    Omitted,
}

/// All that an answer depends on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Question {
    pub name: Domain,
    pub rtype: u16,
    pub dnssec_ok: bool,
    pub checking_disabled: bool,
}

impl Question {
    pub fn new(name: Domain, rtype: u16) -> Question {
        Question { name, rtype, dnssec_ok: false, checking_disabled: false }
    }

    /// The same question about another name.
    pub fn about(&self, name: Domain) -> Question {
        Question { name, ..*self }
    }

    /// Equal for equal questions, and no longer than it must be.
    pub fn key(&self) -> ArrayVec<u8, 258> {
        let [high, low] = self.rtype.to_be_bytes();
        let bits = u8::from(self.dnssec_ok) << 1 | u8::from(self.checking_disabled);
        let mut key = ArrayVec::new();
        key.extend([high, low, bits]);
        key.try_extend_from_slice(self.name.as_bytes()).expect("a name has at most 255 bytes");
        key
    }

    /// A recursive query for an upstream.
    pub fn to_query(&self, id: u16, edns: Edns) -> Vec<u8> {
        let checking = if self.checking_disabled { flag::CHECKING_DISABLED } else { 0 };
        let mut query = Vec::with_capacity(128);
        self.start_message(&mut query, id, flag::RECURSION_DESIRED | flag::AUTHENTIC | checking);
        if edns == Edns::Offered {
            put_opt(&mut query, Rcode::NOERROR, self.dnssec_ok);
        }
        query
    }

    pub(super) fn start_message(&self, message: &mut Vec<u8>, id: u16, flags: u16) {
        message.clear();
        message.extend(id.to_be_bytes());
        message.extend(flags.to_be_bytes());
        message.extend([0, 1, 0, 0, 0, 0, 0, 0]);
        message.extend_from_slice(self.name.as_bytes());
        message.extend(self.rtype.to_be_bytes());
        message.extend(CLASS_IN.to_be_bytes());
    }

    /// Where the records start in a message about this question.
    pub(super) fn end(&self) -> usize {
        HEADER + self.name.as_bytes().len() + 4
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Query {
    pub question: Question,
    pub transport: Transport,
    pub length: usize,
    /// Why it gets no answer, although it could be read.
    pub objection: Option<Rcode>,
    pub(super) id: u16,
    pub(super) flags: u16,
    /// The question section, in the client's letter case.
    pub(super) spelling: ArrayVec<u8, 259>,
    pub(super) edns_size: Option<u16>,
}

/// A message with no question that could be repeated in a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unusable {
    /// Too short, or itself a reply: answering could start an endless exchange.
    Ignored,
    Rejected {
        id: u16,
        flags: u16,
        rcode: Rcode,
    },
}

impl Unusable {
    /// Leaves `reply` empty if there is to be none.
    pub fn write_reply(self, reply: &mut Vec<u8>) {
        reply.clear();
        if let Unusable::Rejected { id, flags, rcode } = self {
            let kept = flags & (flag::OPCODE | flag::RECURSION_DESIRED);
            reply.extend(id.to_be_bytes());
            reply.extend((flag::RESPONSE | kept | u16::from(rcode.0)).to_be_bytes());
            reply.resize(HEADER, 0);
        }
    }
}

impl Query {
    pub fn parse(message: &[u8], transport: Transport) -> Result<Query, Unusable> {
        let flags = super::flags(message);
        if message.len() < HEADER || flags & flag::RESPONSE != 0 {
            return Err(Unusable::Ignored);
        }
        let id = u16::from_be_bytes([message[0], message[1]]);
        if flags & flag::OPCODE != 0 {
            return Err(Unusable::Rejected { id, flags, rcode: Rcode::NOTIMP });
        }
        Query::read(message, id, flags, transport).ok_or(Unusable::Rejected {
            id,
            flags,
            rcode: Rcode::FORMERR,
        })
    }

    fn read(message: &[u8], id: u16, flags: u16, transport: Transport) -> Option<Query> {
        if read_u16(message, 4)? != 1 {
            return None;
        }
        let name = Domain::read(&message[HEADER..])?;
        let name_end = HEADER + name.as_bytes().len();
        let mut question = Question::new(name, read_u16(message, name_end)?);
        question.checking_disabled = flags & flag::CHECKING_DISABLED != 0;
        let served = read_u16(message, name_end + 2)? == CLASS_IN
            && !matches!(question.rtype, rtype::AXFR | rtype::IXFR);
        let mut objection = (!served).then_some(Rcode::REFUSED);

        let mut edns_size = None;
        let mut cursor = Cursor::new(message, question.end());
        while let Some(record) = cursor.next(message) {
            if record.rtype == rtype::OPT {
                if edns_size.replace(record.class).is_some() {
                    return None;
                }
                let [_, version, bits, _] = record.ttl.to_be_bytes();
                question.dnssec_ok = bits & 0x80 != 0;
                if version != 0 {
                    objection = Some(Rcode::BADVERS);
                }
            }
        }
        let spelling = ArrayVec::try_from(&message[HEADER..question.end()]).ok()?;
        let length = message.len();
        cursor.is_done().then_some(Query {
            question,
            transport,
            length,
            objection,
            id,
            flags,
            spelling,
            edns_size,
        })
    }

    /// The longest reply that the client can take.
    pub(super) fn room(&self) -> usize {
        match self.transport {
            Transport::Udp => usize::from(self.edns_size.unwrap_or(0)).clamp(PLAIN_UDP_SIZE, MAX_DATAGRAM),
            Transport::Tcp => MAX_MESSAGE,
        }
    }
}
