//! Receives the packets that the rules report.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use netlink_bindings::utils::{align, find_attr, push_header};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use podwire_model::flow::{LOG_GROUP, Sighting};

use crate::netlink::{Socket, messages};
use crate::packet::Packet;
use crate::{Context, Result};

const PACKET: u16 = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_PACKET) as u16;
const CONFIG: u16 = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
const HEADER_BYTES: usize = 4;
/// Holds an ICMPv6 error with the headers that it quotes, and some extension headers.
const COPIED_BYTES: u32 = 192;
/// The kernel gathers reports for so many hundredths of a second, or until they fill a page.
const GATHERING: u32 = 5;
const DATAGRAM_BYTES: usize = 8192;
/// The kernel doubles it. That holds some thousands of reports, and takes no memory while empty.
const QUEUE_BYTES: usize = 512 * 1024;
/// More than the queue holds, so that reading ends even if the rules have lost their limit.
const MOST_REPORTS: usize = 16_384;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Report {
    pub sighting: Sighting,
    pub packet: Packet,
    /// The link by which it came, unless the node itself sent it.
    pub link: Option<u32>,
}

/// A network namespace has room for one.
pub struct Log {
    socket: Socket,
}

impl Log {
    pub fn open() -> Result<Log> {
        let mut socket =
            Socket::open(netlink_sys::protocols::NETLINK_NETFILTER).trying_to("open a netfilter socket")?;
        // In a user namespace this is refused, and the usual size will do.
        let _ = setsockopt(&socket, sockopt::RcvBufForce, &QUEUE_BYTES);
        let mode = [&COPIED_BYTES.to_be_bytes()[..], &[libc::NFULNL_COPY_PACKET as u8, 0]].concat();
        let configure = |out: &mut Vec<u8>| {
            out.extend([0, 0].into_iter().chain(LOG_GROUP.to_be_bytes()));
            for (kind, value) in [
                (libc::NFULA_CFG_CMD, &[libc::NFULNL_CFG_CMD_BIND as u8][..]),
                (libc::NFULA_CFG_MODE, &mode),
                (libc::NFULA_CFG_TIMEOUT, &GATHERING.to_be_bytes()),
            ] {
                push_header(out, kind as u16, value.len() as u16);
                out.extend(value);
                align(out);
            }
        };
        (socket.request(CONFIG, 0, configure, |_, _| {}))
            .trying_to(format_args!("listen to the nflog group {LOG_GROUP}"))?;
        Ok(Log { socket })
    }

    /// Until there is something to read, or the time is over.
    pub fn wait(&self, at_most: Option<Duration>) {
        let millis = at_most.map(|time| u16::try_from(time.as_millis() + 1).unwrap_or(u16::MAX));
        let _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], PollTimeout::from(millis));
    }

    /// All that is waiting. What did not fit into the queue shows only in the rules' counters.
    pub fn read(&mut self) -> Result<Vec<Report>> {
        let (mut reports, mut datagram) = (Vec::new(), [0; DATAGRAM_BYTES]);
        while reports.len() < MOST_REPORTS {
            match recv(self.socket.as_fd().as_raw_fd(), &mut datagram, MsgFlags::MSG_DONTWAIT) {
                Ok(length) => reports.extend(packets(&datagram[..length]).filter_map(report)),
                Err(Errno::ENOBUFS | Errno::EINTR) => {}
                Err(Errno::EAGAIN) => break,
                Err(error) => return Err(error).trying_to("read the reports of dropped packets"),
            }
        }
        Ok(reports)
    }
}

/// The attributes of each message that reports a packet.
pub(crate) fn packets(datagram: &[u8]) -> impl Iterator<Item = &[u8]> {
    let reports = messages(datagram).filter(|message| message.message_type() == PACKET);
    reports.filter_map(|message| message.payload().get(HEADER_BYTES..))
}

pub(crate) fn report(attributes: &[u8]) -> Option<Report> {
    let attribute = |kind: libc::c_int| find_attr(attributes, kind as u16);
    let prefix = attribute(libc::NFULA_PREFIX)?.strip_suffix(b"\0")?;
    Some(Report {
        sighting: Sighting::counted().find(|sighting| sighting.label().as_bytes() == prefix)?,
        packet: Packet::parse(attribute(libc::NFULA_PAYLOAD)?)?,
        link: attribute(libc::NFULA_IFINDEX_INDEV)
            .and_then(|index| index.try_into().ok())
            .map(u32::from_be_bytes),
    })
}
