//! Tells other programs' transactions that leave podwire's tables alone from those that do not.
//!
//! Only for a large table without an owner. A small one is compared faster than the kernel writes the
//! notices, which it does for every element and every program as soon as anybody listens.

use std::io;

use netlink_packet_core::NlasIterator;
use nix::sys::socket::{setsockopt, sockopt};

use super::MAIN;
use crate::netlink::{DATAGRAM_BYTES, messages};

/// From here on, a table is large.
pub(super) const MANY_ELEMENTS: usize = 10_000;
const GROUP: u32 = libc::NFNLGRP_NFTABLES as u32;
const QUEUE_BYTES: usize = 1024 * 1024;

pub(super) struct Listener(netlink_sys::Socket);

impl Listener {
    pub fn open() -> io::Result<Listener> {
        let mut socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_NETFILTER)?;
        socket.bind_auto()?;
        // A small queue costs only an overrun, and that a comparison.
        _ = setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES);
        socket.add_membership(GROUP)?;
        Ok(Listener(socket))
    }

    pub fn set_listening(&self, on: bool) -> bool {
        (if on { self.0.add_membership(GROUP) } else { self.0.drop_membership(GROUP) }).is_ok()
    }

    /// Moves `generation` past the harmless transactions. False after one that is not, or was not heard whole.
    pub fn excuse(&self, generation: &mut u32) -> bool {
        let mut datagram = Vec::with_capacity(DATAGRAM_BYTES);
        loop {
            datagram.clear();
            if let Err(error) = self.0.recv(&mut datagram, libc::MSG_DONTWAIT) {
                return error.kind() == io::ErrorKind::WouldBlock;
            }
            for message in messages(&datagram) {
                // Attribute 1 is the generation in the notice that ends a transaction, and the table in all others.
                let attributes = NlasIterator::new(message.payload().get(4..).unwrap_or_default());
                let Some(subject) = attributes.map_while(Result::ok).find(|it| it.kind() == 1) else {
                    return false;
                };
                if i32::from(message.message_type() & 0xff) != libc::NFT_MSG_NEWGEN {
                    if subject.value().strip_suffix(b"\0") == Some(MAIN.as_bytes()) {
                        return false;
                    }
                } else if subject.value() == generation.wrapping_add(1).to_be_bytes() {
                    *generation = generation.wrapping_add(1);
                } else {
                    return false;
                }
            }
        }
    }
}
