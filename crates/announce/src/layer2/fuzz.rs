//! A fuzz target, which `crates/fuzz` runs.

use podwire_model::addr::from_octets;
use podwire_model::{Family, Mac};

use super::contest::{Heard, Say};
use super::frames;

/// An address is heard from where the RFCs put it, and our own announcement of it is heard as one.
pub fn frame(bytes: &[u8]) -> bool {
    let (mac, mut heard) = (Mac::POD_GATEWAY, false);
    for (family, place) in [(Family::V4, 14..18), (Family::V6, 48..64)] {
        let Some((address, _)) = frames::read(family, bytes, mac) else { continue };
        assert_eq!(from_octets(&bytes[place]), Some(address));
        let ours = frames::write(Say::Announce, address, (mac, address));
        let again = ours.iter().filter_map(|frame| frames::read(family, &frame.bytes, mac));
        assert_eq!(Vec::from_iter(again), [(address, Heard::Announcement(mac))]);
        heard = true;
    }
    heard
}
