//! Picks one field out of a protobuf message, even one that is damaged or cut short.

use super::Encoded;

pub struct Field<'a> {
    pub bytes: &'a [u8],
    whole: bool,
}

impl<'a> Field<'a> {
    /// The first field of this number, in a message whose fields up to that one all have a length.
    pub fn find(mut message: &'a [u8], number: usize) -> Option<Field<'a>> {
        loop {
            let key = prost::decode_length_delimiter(&mut message).ok().filter(|key| key & 7 == 2)?;
            let length = prost::decode_length_delimiter(&mut message).ok()?;
            let (bytes, rest) = message.split_at(length.min(message.len()));
            if key >> 3 == number {
                return Some(Field { bytes, whole: bytes.len() == length });
            }
            message = rest;
        }
    }

    pub fn encoded(&self) -> Encoded<'a> {
        if self.whole { Encoded::Protobuf(self.bytes) } else { Encoded::CutShort(self.bytes) }
    }
}
