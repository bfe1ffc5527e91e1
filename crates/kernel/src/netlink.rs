//! Blocking request and reply over a netlink socket. What the payloads mean is the caller's business.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use netlink_packet_core::{NetlinkBuffer, NlasIterator};
use nix::sys::socket::{setsockopt, sockopt};

use crate::error::Refusal;

const HEADER_BYTES: usize = 16;
/// The most that the kernel puts into one datagram of a dump.
pub(crate) const DATAGRAM_BYTES: usize = 32 * 1024;
/// Below the smallest default send buffer.
const SMALL_BATCH_BYTES: usize = 100 * 1024;
const DUMP_ATTEMPTS: usize = 10;
const NLMSGERR_ATTR_MSG: u16 = 1;

/// Messages that go to the kernel in one call.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    count: u32,
}

impl Batch {
    /// Adds a message, whose payload `write` appends, and returns its index.
    pub fn push(&mut self, kind: u16, flags: u16, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        self.bytes.resize(start + HEADER_BYTES, 0);
        write(&mut self.bytes);
        let length = self.bytes.len() - start;
        let mut header = NetlinkBuffer::new(&mut self.bytes[start..]);
        header.set_length(length as u32);
        header.set_message_type(kind);
        header.set_flags(flags | NLM_F_REQUEST);
        header.set_sequence_number(self.count);
        self.bytes.resize(start + length.next_multiple_of(4), 0);
        self.count += 1;
        self.count as usize - 1
    }
}

/// Bound to the network namespace of the thread that opened it.
#[derive(Debug)]
pub(crate) struct Socket {
    socket: netlink_sys::Socket,
    buffer: Vec<u8>,
}

impl Socket {
    pub fn open(protocol: isize) -> io::Result<Socket> {
        let mut socket = netlink_sys::Socket::new(protocol)?;
        socket.bind_auto()?;
        socket.set_cap_ack(true)?;
        socket.set_ext_ack(true)?;
        Ok(Socket { socket, buffer: Vec::with_capacity(DATAGRAM_BYTES) })
    }

    /// Has the kernel honour the filters in a request for a dump, which it can from Linux 4.20.
    pub fn filter_dumps(&self) {
        _ = self.socket.set_netlink_get_strict_chk(true);
    }

    /// Sends a batch that holds no dump, and passes each reply's type and payload to `reply`.
    /// Fails with the first refusal.
    pub fn send(&mut self, batch: &Batch, mut reply: impl FnMut(u16, &[u8])) -> io::Result<()> {
        if batch.bytes.len() > SMALL_BATCH_BYTES {
            setsockopt(&self.socket, sockopt::SndBufForce, &batch.bytes.len())?;
        }
        self.socket.send(&batch.bytes, 0)?;
        // The kernel works inside `send`, and makes each part of a dump inside the `recv` before it.
        // An empty queue therefore means that all is said, and no reply is left for the next request.
        let mut outcome = Ok(());
        let mut overrun = false;
        loop {
            self.buffer.clear();
            match self.socket.recv(&mut self.buffer, libc::MSG_DONTWAIT) {
                Ok(_) => outcome = outcome.and(read_datagram(&self.buffer, &mut reply)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => overrun = true,
                Err(error) => return Err(error),
            }
        }
        // An overrun is mostly a flood of refusals, of which the first says more.
        outcome.and(if overrun { Err(io::Error::from_raw_os_error(libc::ENOBUFS)) } else { Ok(()) })
    }

    /// Sends one message; see [`Socket::send`].
    pub fn request(
        &mut self,
        kind: u16,
        flags: u16,
        write: impl FnOnce(&mut Vec<u8>),
        reply: impl FnMut(u16, &[u8]),
    ) -> io::Result<()> {
        let mut batch = Batch::default();
        batch.push(kind, flags | NLM_F_ACK, write);
        self.send(&batch, reply)
    }

    /// Lists objects, which `collect` adds to the result one reply at a time.
    /// Starts again when the kernel says that they changed meanwhile.
    pub fn dump<T: Default>(
        &mut self,
        kind: u16,
        write: impl FnOnce(&mut Vec<u8>),
        mut collect: impl FnMut(&mut T, &[u8]),
    ) -> io::Result<T> {
        let mut batch = Batch::default();
        batch.push(kind, NLM_F_DUMP, write);
        for _ in 0..DUMP_ATTEMPTS {
            let mut found = T::default();
            match self.send(&batch, |_, payload| collect(&mut found, payload)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map(|()| found),
            }
        }
        Err(io::Error::new(io::ErrorKind::Interrupted, "another program kept changing the list"))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Ends at the first that is cut short.
pub(crate) fn messages(mut datagram: &[u8]) -> impl Iterator<Item = NetlinkBuffer<&[u8]>> {
    std::iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(datagram).ok()?;
        datagram = datagram.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

pub(crate) fn read_datagram(mut datagram: &[u8], reply: &mut impl FnMut(u16, &[u8])) -> io::Result<()> {
    let mut outcome = Ok(());
    while !datagram.is_empty() {
        let message = NetlinkBuffer::new_checked(datagram).map_err(io::Error::other)?;
        if message.flags() & NLM_F_DUMP_INTR != 0 {
            outcome = outcome.and(Err(io::ErrorKind::Interrupted.into()));
        }
        match message.message_type() {
            NLMSG_ERROR | NLMSG_DONE => outcome = outcome.and(verdict(&message)),
            kind => reply(kind, message.payload()),
        }
        datagram = datagram.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
    }
    outcome
}

/// Both an error message and the end of a dump start with a negated errno, or zero.
fn verdict(message: &NetlinkBuffer<&[u8]>) -> io::Result<()> {
    let payload = message.payload();
    let errno = payload.first_chunk().map_or(0, |&code| -i32::from_ne_bytes(code));
    if errno == 0 {
        return Ok(());
    }
    let echoed = if message.message_type() == NLMSG_ERROR { HEADER_BYTES } else { 0 };
    let words = NlasIterator::new(payload.get(4 + echoed..).unwrap_or_default())
        .map_while(Result::ok)
        .find(|attribute| attribute.kind() == NLMSGERR_ATTR_MSG)
        .map(|attribute| String::from_utf8_lossy(attribute.value()).trim_end_matches('\0').to_owned());
    let refusal = Refusal { errno, words, index: message.sequence_number() as usize };
    Err(io::Error::new(io::Error::from_raw_os_error(errno).kind(), refusal))
}
