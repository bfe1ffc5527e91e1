//! Removes a link without waiting for the kernel to free it.
//!
//! The kernel takes a link off its lists, drops its routes and announces that in a fraction of the
//! time for which it then holds the caller, waiting for RCU callbacks. A process cannot exit while
//! one of its threads is held there, so a short-lived child makes the call.

use std::io;

use netlink_packet_core::{NLMSG_ERROR, NetlinkMessage};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::LinkMessage;
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::time::TimeVal;
use nix::unistd::{ForkResult, fork};

use super::monitor::subscribe;
use super::{Link, Rtnl};
use crate::Result;
use crate::netlink::{DATAGRAM_BYTES, messages};

const PATIENCE: TimeVal = TimeVal::new(1, 0);

impl Rtnl {
    /// Like [`Rtnl::delete_link`], in the calling thread's namespace: on return the link is gone.
    ///
    /// Only for a process that is about to exit and holds no file lock: the child is never waited for,
    /// and for some milliseconds keeps a copy of every file but the standard streams.
    pub fn delete_link_before_exit(&mut self, index: u32) -> Result<()> {
        match delete_in_child(index) {
            Ok(true) => Ok(()),
            // The plain call either does the job or says what is wrong.
            Ok(false) | Err(_) => self.delete_link(index),
        }
    }
}

/// Says whether the kernel announced the removal.
fn delete_in_child(index: u32) -> io::Result<bool> {
    let socket = subscribe(&[libc::RTNLGRP_LINK])?;
    setsockopt(&socket, sockopt::ReceiveTimeout, &PATIENCE)?;
    send_from_child(&socket, &request(index))?;
    let mut datagram = Vec::with_capacity(DATAGRAM_BYTES);
    loop {
        datagram.clear();
        socket.recv(&mut datagram, 0)?;
        for message in messages(&datagram) {
            match message.message_type() {
                libc::RTM_DELLINK
                    if Link::parse(message.payload()).is_some_and(|link| link.index == index) =>
                {
                    return Ok(true);
                }
                NLMSG_ERROR => return Ok(false),
                _ => {}
            }
        }
    }
}

fn request(index: u32) -> Vec<u8> {
    let mut link = LinkMessage::default();
    link.header.index = index;
    let mut message = NetlinkMessage::from(RouteNetlinkMessage::DelLink(link));
    message.header.flags = netlink_packet_core::NLM_F_REQUEST | netlink_packet_core::NLM_F_ACK;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    bytes
}

#[allow(unsafe_code)]
fn send_from_child(socket: &netlink_sys::Socket, request: &[u8]) -> io::Result<()> {
    // SAFETY: the child calls only close, send and _exit, which are async-signal-safe, and never returns
    // to code that uses the streams that it closed.
    unsafe {
        if let ForkResult::Child = fork()? {
            // Whoever started the parent reads its output to the end.
            for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO] {
                libc::close(stream);
            }
            _ = socket.send(request, 0);
            libc::_exit(0);
        }
    }
    Ok(())
}
