//! Walking over the records of a message without decoding them.

use std::ops::Range;

use super::{Domain, Draft, HEADER, Question, Rcode, flag, flags, read_u16, read_u32, rtype, write_u16};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Answer,
    Authority,
    Additional,
}

impl Section {
    const ALL: [Section; 3] = [Section::Answer, Section::Authority, Section::Additional];

    fn count_offset(self) -> usize {
        6 + 2 * self as usize
    }

    pub(super) fn count(self, message: &[u8]) -> u16 {
        read_u16(message, self.count_offset()).unwrap_or(0)
    }

    pub(super) fn count_one_more(self, message: &mut [u8]) {
        let count = self.count(message) + 1;
        write_u16(message, self.count_offset(), count);
    }
}

pub(super) struct Record {
    pub section: Section,
    /// Where its name starts.
    pub owner: usize,
    pub rtype: u16,
    pub class: u16,
    pub ttl: u32,
    pub data: Range<usize>,
}

/// Does not borrow the message, so that records can be edited on the way.
pub(super) struct Cursor {
    at: usize,
    left: [u16; 3],
}

impl Cursor {
    pub fn new(message: &[u8], question_end: usize) -> Cursor {
        Cursor { at: question_end, left: Section::ALL.map(|section| section.count(message)) }
    }

    /// Nothing at the end, or at a record that is cut short.
    pub fn next(&mut self, message: &[u8]) -> Option<Record> {
        let section = Section::ALL.into_iter().find(|&section| self.left[section as usize] > 0)?;
        let fields = skip_name(message, self.at)?;
        let data = fields + 10..fields + 10 + usize::from(read_u16(message, fields + 8)?);
        message.get(data.clone())?;
        let owner = std::mem::replace(&mut self.at, data.end);
        self.left[section as usize] -= 1;
        Some(Record {
            section,
            owner,
            rtype: read_u16(message, fields)?,
            class: read_u16(message, fields + 2)?,
            ttl: read_u32(message, fields + 4)?,
            data,
        })
    }

    /// Every record that the header promises has been read.
    pub fn is_done(&self) -> bool {
        self.left == [0; 3]
    }
}

fn skip_name(message: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *message.get(at)? {
            0 => return Some(at + 1),
            length @ 1..64 => at += 1 + usize::from(length),
            0xc0.. => return Some(at + 2),
            _ => return None,
        }
    }
}

/// Cuts the message before the first record that `keep` turns down, and tells that record's section.
/// Compression points only backwards, so what remains is whole.
pub(super) fn keep_while(
    message: &mut Vec<u8>,
    question: &Question,
    keep: impl Fn(&Record) -> bool,
) -> Option<Section> {
    let mut cursor = Cursor::new(message, question.end());
    let (mut end, mut counts) = (question.end(), [0; 3]);
    let cut = loop {
        match cursor.next(message) {
            Some(record) if keep(&record) => {
                end = record.data.end;
                counts[record.section as usize] += 1;
            }
            other => break other.map(|record| record.section),
        }
    };
    message.truncate(end);
    for section in Section::ALL {
        write_u16(message, section.count_offset(), counts[section as usize]);
    }
    cut
}

/// An upstream's message as a draft, if it is a sound reply to the query with this id and question.
pub(crate) fn draft_from_reply(reply: &[u8], id: u16, question: &Question) -> Option<Vec<u8>> {
    if read_u16(reply, 0)? != id || flags(reply) & (flag::RESPONSE | flag::OPCODE) != flag::RESPONSE {
        return None;
    }
    let mut draft = Vec::new();
    Draft::failure(&mut draft, question, Rcode::of(reply));
    match read_u16(reply, 4)? {
        // Some servers leave the question out of an error.
        0 if !Rcode::of(reply).is_answer() => return Some(draft),
        1 => {}
        _ => return None,
    }
    let type_and_class = question.end() - 4..question.end();
    if Domain::read(reply.get(HEADER..)?)? != question.name
        || reply.get(type_and_class.clone())? != &draft[type_and_class]
    {
        return None;
    }

    let mut cursor = Cursor::new(reply, question.end());
    while let Some(record) = cursor.next(reply) {
        // An extended error is about our EDNS, not the client's.
        if record.rtype == rtype::OPT && record.ttl >> 24 != 0 {
            Draft::failure(&mut draft, question, Rcode::SERVFAIL);
            return Some(draft);
        }
    }
    let mut draft = reply.to_vec();
    let cut = keep_while(&mut draft, question, |record| record.rtype != rtype::OPT);
    // A datagram that ends in mid-record was truncated, whether it says so or not.
    if !cursor.is_done() || cut.is_some_and(|section| section != Section::Additional) {
        write_u16(&mut draft, 2, flags(reply) | flag::TRUNCATED);
    }
    Some(draft)
}

/// For how many seconds all of a draft holds; nothing if it has no records.
pub(crate) fn lifetime(draft: &[u8], question: &Question) -> Option<u32> {
    let mut cursor = Cursor::new(draft, question.end());
    let ttl = |record: Record| match (record.section, record.rtype) {
        // An SOA's last field bounds the life of a negative answer.
        (Section::Authority, rtype::SOA) => record.ttl.min(read_u32(draft, record.data.end - 4).unwrap_or(0)),
        _ => record.ttl,
    };
    std::iter::from_fn(|| cursor.next(draft)).map(ttl).min()
}

pub(crate) fn set_ttls(draft: &mut [u8], question: &Question, ttl: u32) {
    let mut cursor = Cursor::new(draft, question.end());
    while let Some(record) = cursor.next(draft) {
        draft[record.data.start - 6..record.data.start - 2].copy_from_slice(&ttl.to_be_bytes());
    }
}
