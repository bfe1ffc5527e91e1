//! Many datagrams in one system call, since those calls are most of what a query costs.
#![allow(unsafe_code)]

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use arrayvec::ArrayVec;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::wire::EDNS_SIZE;

pub(super) const CAPACITY: usize = 32;

/// For reading only, unlike tokio's own socket, which is woken each time that a reply has left.
pub(super) fn watch(socket: UdpSocket) -> io::Result<AsyncFd<UdpSocket>> {
    // SAFETY: the socket owns its descriptor, and is never replaced.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}

pub(super) struct Batch {
    slots: Vec<Slot>,
    received: usize,
}

pub(super) struct Slot {
    buffer: [u8; EDNS_SIZE],
    length: usize,
    /// Large enough for an address of either family.
    sender: libc::sockaddr_in6,
    sender_length: libc::socklen_t,
    reply: Vec<u8>,
}

impl Slot {
    /// The sender, what it sent, and the place for the reply. An empty reply is not sent.
    pub fn parts(&mut self) -> Option<(SocketAddr, &[u8], &mut Vec<u8>)> {
        self.reply.clear();
        // SAFETY: the kernel wrote an address of this length, and the field is large enough for it.
        let sender =
            unsafe { SockaddrStorage::from_raw((&raw const self.sender).cast(), Some(self.sender_length)) }?;
        let v4 = sender.as_sockaddr_in().map(|&address| SocketAddr::from(address));
        let sender = v4.or_else(|| sender.as_sockaddr_in6().map(|&address| address.into()))?;
        Some((sender, &self.buffer[..self.length], &mut self.reply))
    }
}

impl Batch {
    pub fn new() -> Batch {
        // SAFETY: all zeroes are a valid socket address.
        let sender = unsafe { mem::zeroed() };
        let slot =
            |_| Slot { buffer: [0; EDNS_SIZE], length: 0, sender, sender_length: 0, reply: Vec::new() };
        Batch { slots: (0..CAPACITY).map(slot).collect(), received: 0 }
    }

    /// The datagrams that are waiting on a non-blocking socket.
    pub fn receive(&mut self, socket: &UdpSocket) -> io::Result<&mut [Slot]> {
        self.received = 0;
        let mut parts: ArrayVec<Parts, CAPACITY> = ArrayVec::new();
        for Slot { buffer, sender, .. } in &mut self.slots {
            parts.push(Parts::new(buffer, sender, size_of::<libc::sockaddr_in6>() as _));
        }
        let mut headers: ArrayVec<_, CAPACITY> = parts.iter_mut().map(Parts::header).collect();
        // SAFETY: each header points at `parts` and at one slot's fields, with their true sizes, and
        // neither is moved or used until the call returns.
        let count = unsafe {
            libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), headers.len() as _, 0, ptr::null_mut())
        };
        self.received = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for (slot, header) in self.slots.iter_mut().zip(&headers[..self.received]) {
            slot.length = header.msg_len as usize;
            slot.sender_length = header.msg_hdr.msg_namelen;
        }
        Ok(&mut self.slots[..self.received])
    }

    /// Sends each reply to the sender of its datagram. One that cannot be sent is dropped.
    pub fn send(&mut self, socket: &UdpSocket) {
        let slots = &mut self.slots[..self.received];
        let replies = slots.iter_mut().filter(|slot| !slot.reply.is_empty());
        let mut parts: ArrayVec<Parts, CAPACITY> =
            replies.map(|slot| Parts::new(&mut slot.reply, &mut slot.sender, slot.sender_length)).collect();
        let mut headers: ArrayVec<_, CAPACITY> = parts.iter_mut().map(Parts::header).collect();
        let mut rest = headers.as_mut_slice();
        while !rest.is_empty() {
            // SAFETY: as in `receive`.
            let sent = unsafe { libc::sendmmsg(socket.as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0) };
            rest = &mut rest[sent.max(1) as usize..];
        }
        // A rare large answer should not keep its memory.
        slots.iter_mut().filter(|slot| slot.reply.capacity() > 4096).for_each(|slot| slot.reply = Vec::new());
    }
}

/// What one message header points at.
struct Parts {
    data: libc::iovec,
    address: *mut libc::sockaddr_in6,
    address_length: libc::socklen_t,
}

impl Parts {
    fn new(data: &mut [u8], address: &mut libc::sockaddr_in6, address_length: libc::socklen_t) -> Parts {
        Parts {
            data: libc::iovec { iov_base: data.as_mut_ptr().cast(), iov_len: data.len() },
            address,
            address_length,
        }
    }

    fn header(&mut self) -> libc::mmsghdr {
        // SAFETY: all zeroes are a valid header that points at nothing.
        let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
        header.msg_hdr.msg_name = self.address.cast();
        header.msg_hdr.msg_namelen = self.address_length;
        header.msg_hdr.msg_iov = &raw mut self.data;
        header.msg_hdr.msg_iovlen = 1;
        header
    }
}
