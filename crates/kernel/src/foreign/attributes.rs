//! Netlink attributes by number, for the many expressions that have no typed binding.

use netlink_bindings::utils::{align, push_header};
use netlink_packet_core::NlasIterator;

#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    fn all(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        NlasIterator::new(self.0).map_while(Result::ok).filter_map(|attribute| {
            let (kind, length) = (attribute.kind(), usize::from(attribute.length()));
            Some((kind, attribute.into_inner().get(4..length)?))
        })
    }

    /// The items of a list.
    pub fn each(self) -> impl Iterator<Item = Attributes<'a>> {
        self.all().map(|(_, value)| Attributes(value))
    }

    pub fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        self.all().find(|&(other, _)| other == kind).map(|(_, value)| value)
    }

    /// Empty if absent.
    pub fn nested(self, kind: u16) -> Attributes<'a> {
        Attributes(self.bytes(kind).unwrap_or_default())
    }

    /// The value inside an `nft_data`.
    pub fn data(self, kind: u16) -> Option<&'a [u8]> {
        self.nested(kind).bytes(1)
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        self.bytes(kind)?.try_into().ok().map(u32::from_be_bytes)
    }

    pub fn large_number(self, kind: u16) -> Option<u64> {
        self.bytes(kind)?.try_into().ok().map(u64::from_be_bytes)
    }

    pub fn text(self, kind: u16) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes(kind)?).trim_end_matches('\0').to_owned())
    }
}

pub fn push_text(out: &mut Vec<u8>, kind: u16, text: &str) {
    push_header(out, kind, text.len() as u16 + 1);
    out.extend(text.bytes().chain([0]));
    align(out);
}
