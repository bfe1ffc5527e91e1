//! Domain names in the form that they have on the wire.

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use arrayvec::{ArrayString, ArrayVec};

const MAX_NAME: usize = 255;
const MAX_LABEL: usize = 63;
/// Labels and pointers together. The longest name has 128 labels, and each may lie behind a pointer.
const MAX_STEPS: usize = 256;

/// A whole name in lower case: each label after its length, then a zero.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Domain(ArrayVec<u8, MAX_NAME>);

impl Domain {
    pub fn root() -> Domain {
        Domain([0].into_iter().collect())
    }

    /// The uncompressed name that `bytes` start with.
    pub fn read(bytes: &[u8]) -> Option<Domain> {
        let mut end = 0;
        loop {
            match usize::from(*bytes.get(end)?) {
                0 => break,
                length @ ..=MAX_LABEL => end += 1 + length,
                _ => return None,
            }
        }
        let mut name = ArrayVec::try_from(&bytes[..=end]).ok()?;
        // No length is as large as a letter.
        name.make_ascii_lowercase();
        Some(Domain(name))
    }

    /// The name at `at` in a message, which may be compressed.
    pub fn expand(message: &[u8], mut at: usize) -> Option<Domain> {
        let mut name = ArrayVec::<u8, MAX_NAME>::new();
        for _ in 0..MAX_STEPS {
            match *message.get(at..)? {
                [length @ 0..64, ..] => {
                    let label = message.get(at..=at + usize::from(length))?;
                    name.try_extend_from_slice(label).ok()?;
                    if length == 0 {
                        return Domain::read(&name);
                    }
                    at += label.len();
                }
                [high @ 0xc0..=0xff, low, ..] => {
                    at = Some(usize::from(u16::from_be_bytes([high & 0x3f, low]))).filter(|&to| to < at)?;
                }
                _ => return None,
            }
        }
        None
    }

    /// Without the final dot, unless something in it would have to be escaped.
    pub fn plain_text(&self) -> Option<ArrayString<MAX_NAME>> {
        let mut text = ArrayVec::<u8, MAX_NAME>::new();
        for label in self.labels() {
            if !label.iter().copied().all(is_plain) {
                return None;
            }
            text.try_extend_from_slice(label).ok()?;
            text.push(b'.');
        }
        text.pop();
        ArrayString::from(str::from_utf8(&text).ok()?).ok()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn labels(&self) -> impl Iterator<Item = &[u8]> {
        suffixes(&self.0).filter(|rest| rest[0] != 0).map(|rest| &rest[1..=usize::from(rest[0])])
    }

    /// The length of what comes before `zone`, if the name is that zone or lies in it.
    pub fn offset_of(&self, zone: &Domain) -> Option<usize> {
        let rest = suffixes(&self.0).find(|rest| rest.len() <= zone.0.len())?;
        (rest == zone.as_bytes()).then(|| self.0.len() - rest.len())
    }

    /// The name with everything from `offset` on replaced, unless that is too long.
    pub fn with_suffix(&self, offset: usize, suffix: &Domain) -> Option<Domain> {
        let mut name = ArrayVec::try_from(&self.0[..offset]).ok()?;
        name.try_extend_from_slice(&suffix.0).ok()?;
        Some(Domain(name))
    }

    /// The name with `labels` in front, if that is a valid name.
    pub fn child(&self, labels: &[&str]) -> Option<Domain> {
        let mut name = ArrayVec::new();
        for label in labels {
            if !(1..=MAX_LABEL).contains(&label.len()) {
                return None;
            }
            name.try_push(label.len() as u8).ok()?;
            name.try_extend_from_slice(label.as_bytes()).ok()?;
        }
        name.try_extend_from_slice(&self.0).ok()?;
        name.make_ascii_lowercase();
        Some(Domain(name))
    }

    /// The address that a name under `in-addr.arpa` or `ip6.arpa` stands for.
    pub fn reverse_address(&self) -> Option<IpAddr> {
        let labels: ArrayVec<&[u8], 35> = self.labels().take(35).collect();
        match labels.as_slice() {
            [d, c, b, a, b"in-addr", b"arpa"] => {
                let octet = |label: &[u8]| match label {
                    [b'0', _, ..] | [b'+', ..] => None,
                    _ => str::from_utf8(label).ok()?.parse().ok(),
                };
                Some(Ipv4Addr::new(octet(a)?, octet(b)?, octet(c)?, octet(d)?).into())
            }
            [nibbles @ .., b"ip6", b"arpa"] if nibbles.len() == 32 => {
                let bits = nibbles.iter().rev().try_fold(0, |bits: u128, label| match label {
                    [digit] => Some(bits << 4 | u128::from(char::from(*digit).to_digit(16)?)),
                    _ => None,
                })?;
                Some(Ipv6Addr::from_bits(bits).into())
            }
            _ => None,
        }
    }
}

/// A valid name, its parent, and so on to the root.
pub(crate) fn suffixes(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(name), |rest| (rest[0] != 0).then(|| &rest[1 + usize::from(rest[0])..]))
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

impl FromStr for Domain {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Domain, &'static str> {
        let labels: Vec<&str> = text.strip_suffix('.').unwrap_or(text).split('.').collect();
        if !labels.iter().all(|label| label.bytes().all(is_plain)) {
            return Err("a name has only letters, digits, '-', '_' and dots");
        }
        Domain::root().child(&labels).ok_or("a name has at most 253 characters, and 1 to 63 between dots")
    }
}

/// With a final dot, and anything unusual escaped as in a zone file.
impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.len() == 1 {
            return f.write_char('.');
        }
        for label in self.labels() {
            for &byte in label {
                if is_plain(byte) { f.write_char(byte.into()) } else { write!(f, "\\{byte:03}") }?;
            }
            f.write_char('.')?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_matches_only_at_the_start_of_a_label() {
        let zone: Domain = "local".parse().unwrap();
        assert_eq!(Domain::read(b"\x01a\x05LOCAL\0").unwrap().offset_of(&zone), Some(2));
        assert_eq!(Domain::read(b"\x07a\x05local\0").unwrap().offset_of(&zone), None);
    }

    #[test]
    fn compressed_names_are_expanded_and_loops_are_refused() {
        let message = b"\x03Org\0\x01a\xc0\x00\x01b\xc0\x09\xc0\x0d";
        assert_eq!(Domain::expand(message, 5), "a.org".parse().ok());
        assert_eq!([9, 13, 15].map(|at| Domain::expand(message, at)), [None, None, None]);
    }

    #[test]
    fn a_chain_of_pointers_ends_where_no_name_could_need_more() {
        let pointers = (0..8000_u16).flat_map(|index| (0xc000 + 2 * index).to_be_bytes());
        let message = Vec::from_iter([0, 0].into_iter().chain(pointers));
        assert_eq!(Domain::expand(&message, 2 * 255), Some(Domain::root()));
        assert_eq!([256, 8000].map(|hops| Domain::expand(&message, 2 * hops)), [None, None]);
    }

    #[test]
    fn only_whole_canonical_reverse_names_are_addresses() {
        let address = |name: &str| name.parse::<Domain>().unwrap().reverse_address();
        assert_eq!(address("4.0.2.10.in-addr.arpa"), Some([10, 2, 0, 4].into()));
        assert_eq!(address("04.0.2.10.in-addr.arpa"), None);
        assert_eq!(address("0.2.10.in-addr.arpa"), None);
        assert_eq!(address(&format!("a.{}d.f.ip6.arpa", "0.".repeat(29))), "fd00::a".parse().ok());
    }
}
