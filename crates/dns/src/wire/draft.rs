//! Writing an answer of our own.

use std::net::IpAddr;

use super::{CLASS_IN, HEADER, MAX_MESSAGE, Question, Rcode, Section, flag, flags, rtype, write_u16};

/// The name that was asked about, as the owner of a record.
pub(crate) const QUESTION_NAME: &[u8] = &[0xc0, HEADER as u8];

/// Stands for the name at `offset` in the message, if a pointer reaches that far.
pub(crate) fn pointer(offset: usize) -> Option<[u8; 2]> {
    (offset < 0x4000).then(|| (0xc000 | offset as u16).to_be_bytes())
}

/// Appends `labels`, then `rest`, which is a whole name or a pointer.
pub(crate) fn put_name(message: &mut Vec<u8>, labels: &[&str], rest: &[u8]) {
    for label in labels {
        message.push(label.len() as u8);
        message.extend_from_slice(label.as_bytes());
    }
    message.extend_from_slice(rest);
}

/// Records must be added in the order of their sections.
pub(crate) struct Draft<'a> {
    message: &'a mut Vec<u8>,
    pub ttl: u32,
}

impl Draft<'_> {
    pub fn authoritative<'a>(message: &'a mut Vec<u8>, question: &Question, ttl: u32) -> Draft<'a> {
        question.start_message(message, 0, flag::RESPONSE | flag::AUTHORITATIVE);
        Draft { message, ttl }
    }

    pub fn failure(message: &mut Vec<u8>, question: &Question, rcode: Rcode) {
        question.start_message(message, 0, flag::RESPONSE | u16::from(rcode.0) & flag::RCODE);
    }

    pub fn set_rcode(&mut self, rcode: Rcode) {
        self.add_flags(rcode.0.into());
    }

    pub fn has_answers(&self) -> bool {
        super::has_answers(self.message)
    }

    /// Returns where the record's data starts, or nothing if the message is full.
    pub fn record(
        &mut self,
        section: Section,
        owner: &[u8],
        rtype: u16,
        data: impl FnOnce(&mut Vec<u8>),
    ) -> Option<usize> {
        let start = self.message.len();
        self.message.extend_from_slice(owner);
        self.message.extend(rtype.to_be_bytes());
        self.message.extend(CLASS_IN.to_be_bytes());
        self.message.extend(self.ttl.to_be_bytes());
        self.message.extend([0, 0]);
        let data_start = self.message.len();
        data(self.message);
        let end = self.message.len();
        if end > MAX_MESSAGE {
            self.message.truncate(start);
            if section != Section::Additional {
                self.add_flags(flag::TRUNCATED);
            }
            return None;
        }
        write_u16(self.message, data_start - 2, (end - data_start) as u16);
        section.count_one_more(self.message);
        Some(data_start)
    }

    /// An answer whose data is one name.
    pub fn answer_name(&mut self, rtype: u16, name: &[u8]) {
        self.record(Section::Answer, QUESTION_NAME, rtype, |data| data.extend_from_slice(name));
    }

    pub fn address(&mut self, section: Section, owner: &[u8], address: IpAddr) {
        match address {
            IpAddr::V4(address) => {
                self.record(section, owner, rtype::A, |data| data.extend(address.octets()))
            }
            IpAddr::V6(address) => {
                self.record(section, owner, rtype::AAAA, |data| data.extend(address.octets()))
            }
        };
    }

    /// Answers with those of `addresses` that are of the type asked for.
    pub fn answer_addresses(&mut self, asked: u16, addresses: &[IpAddr]) {
        for &address in addresses {
            if asked == if address.is_ipv4() { rtype::A } else { rtype::AAAA } {
                self.address(Section::Answer, QUESTION_NAME, address);
            }
        }
    }

    fn add_flags(&mut self, more: u16) {
        let all = flags(self.message) | more;
        write_u16(self.message, 2, all);
    }
}
