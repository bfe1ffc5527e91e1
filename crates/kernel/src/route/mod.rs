//! Links, addresses, routes and neighbours, over blocking rtnetlink.

mod address;
pub mod bridge;
mod link;
mod lookup;
mod monitor;
mod neighbour;
mod proxy;
pub mod qdisc;
mod removal;
mod table;

use std::io;
use std::net::IpAddr;

use netlink_packet_core::Emitable;
use netlink_packet_route::AddressFamily;
use netlink_sys::protocols::NETLINK_ROUTE;

pub use self::address::Address;
pub use self::link::{LOOPBACK_INDEX, Link, LinkSpec, Vxlan};
pub use self::monitor::{Monitor, Notice};
pub use self::neighbour::Neighbour;
pub use self::table::{Route, RouteKind};
use crate::netlink::Socket;
use crate::netns::Netns;
use crate::{Context, Result};

/// Acts on the namespace in which it was opened, from any thread.
#[derive(Debug)]
pub struct Rtnl {
    socket: Socket,
}

impl Rtnl {
    pub fn open() -> Result<Rtnl> {
        let socket = Socket::open(NETLINK_ROUTE).trying_to("open a routing socket")?;
        socket.filter_dumps();
        Ok(Rtnl { socket })
    }

    pub fn open_in(netns: &Netns) -> Result<Rtnl> {
        netns.run(Rtnl::open)?
    }

    fn change(&mut self, kind: u16, flags: u16, message: &impl Emitable) -> io::Result<()> {
        self.socket.request(kind, flags, |bytes| emit(message, bytes), |_, _| {})
    }

    /// Like [`Rtnl::change`] for a removal, where the error `absent` means that there was nothing to do.
    fn remove(
        &mut self,
        kind: u16,
        message: &impl Emitable,
        absent: i32,
        what: impl std::fmt::Display,
    ) -> Result<()> {
        match self.change(kind, 0, message).trying_to(format_args!("remove {what}")) {
            Err(error) if error.is(absent) || error.is(libc::ENODEV) => Ok(()),
            outcome => outcome,
        }
    }

    fn list<T>(
        &mut self,
        kind: u16,
        filter: &impl Emitable,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        self.socket.dump(
            kind,
            |bytes| emit(filter, bytes),
            |found: &mut Vec<T>, reply| found.extend(parse(reply)),
        )
    }
}

fn emit(message: &impl Emitable, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.resize(start + message.buffer_len(), 0);
    message.emit(&mut bytes[start..]);
}

fn family_of(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}
