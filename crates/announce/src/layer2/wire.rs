//! A packet socket for one family, on all links. The host's firewall has no say over it.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::sys::socket::{LinkAddr, MsgFlags, SockaddrLike, recvfrom, sendto};
use podwire_model::{Family, Mac};
use socket2::{Domain, SockFilter, Socket, Type};

use super::contest::Heard;
use super::frames::{self, Frame};

const LONGEST_FRAME: usize = 128;
/// So that a flood cannot put off the asking.
const FRAMES_PER_TURN: usize = 1024;

const LOAD_WORD: u16 = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16;
const LOAD_BYTE: u16 = (libc::BPF_LD | libc::BPF_B | libc::BPF_ABS) as u16;
const KEEP: u16 = (libc::BPF_MISC | libc::BPF_TAX) as u16;
const IF_EQUAL: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16;
const IF_AS_KEPT: u16 = (libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_X) as u16;
const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

const REPLIES_AND_GRATUITOUS_ARP: [SockFilter; 8] = [
    SockFilter::new(LOAD_BYTE, 0, 0, 7), // operation
    SockFilter::new(IF_EQUAL, 4, 0, 2),
    SockFilter::new(LOAD_WORD, 0, 0, 14), // sender's address
    SockFilter::new(KEEP, 0, 0, 0),
    SockFilter::new(LOAD_WORD, 0, 0, 24), // target's address
    SockFilter::new(IF_AS_KEPT, 0, 1, 0),
    SockFilter::new(RETURN, 0, 0, LONGEST_FRAME as u32),
    SockFilter::new(RETURN, 0, 0, 0),
];
const NEIGHBOUR_ADVERTISEMENTS: [SockFilter; 6] = [
    SockFilter::new(LOAD_BYTE, 0, 0, 6), // next header
    SockFilter::new(IF_EQUAL, 0, 3, 58),
    SockFilter::new(LOAD_BYTE, 0, 0, 40), // type
    SockFilter::new(IF_EQUAL, 0, 1, 136),
    SockFilter::new(RETURN, 0, 0, LONGEST_FRAME as u32),
    SockFilter::new(RETURN, 0, 0, 0),
];

pub struct Wire {
    pub family: Family,
    socket: Socket,
}

impl Wire {
    pub fn open(family: Family) -> io::Result<Wire> {
        let protocol = i32::from(ether_type(family));
        let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol.into()))?;
        socket.attach_filter(match family {
            Family::V4 => &REPLIES_AND_GRATUITOUS_ARP,
            Family::V6 => &NEIGHBOUR_ADVERTISEMENTS,
        })?;
        socket.set_recv_buffer_size(1 << 20)?;
        Ok(Wire { family, socket })
    }

    /// A frame that cannot be sent is one that got lost, and the contest allows for that.
    pub fn send(&self, link: u32, frame: &Frame) {
        if let Some(to) = link_address(self.family, link, frame.to) {
            let _ = sendto(self.socket.as_raw_fd(), &frame.bytes, &to, MsgFlags::empty());
        }
    }

    /// What has arrived, with the link that it came by.
    pub fn receive(&self) -> impl Iterator<Item = (u32, IpAddr, Heard)> {
        let mut bytes = [0; LONGEST_FRAME];
        let next = move || {
            let (length, from) = recvfrom::<LinkAddr>(self.socket.as_raw_fd(), &mut bytes).ok()?;
            let heard = from.filter(|from| from.pkttype() != libc::PACKET_OTHERHOST).and_then(|from| {
                let (address, heard) = frames::read(self.family, bytes.get(..length)?, Mac(from.addr()?))?;
                Some((from.ifindex() as u32, address, heard))
            });
            Some(heard)
        };
        std::iter::from_fn(next).take(FRAMES_PER_TURN).flatten()
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// In network byte order.
fn ether_type(family: Family) -> u16 {
    (if family == Family::V4 { libc::ETH_P_ARP } else { libc::ETH_P_IPV6 } as u16).to_be()
}

#[allow(unsafe_code)]
fn link_address(family: Family, link: u32, Mac([a, b, c, d, e, f]): Mac) -> Option<LinkAddr> {
    let raw = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ether_type(family),
        sll_ifindex: link as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [a, b, c, d, e, f, 0, 0],
    };
    // SAFETY: the pointer is to a whole `sockaddr_ll`, which is copied.
    unsafe { LinkAddr::from_raw((&raw const raw).cast(), Some(size_of_val(&raw) as u32)) }
}
