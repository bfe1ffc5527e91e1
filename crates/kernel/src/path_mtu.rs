//! The socket options of path MTU discovery.

use std::io;
use std::os::fd::AsFd;

use nix::sys::socket::{getsockopt, setsockopt};
use podwire_model::Family;

#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
mod options {
    use nix::{getsockopt_impl, setsockopt_impl, sockopt_impl};

    sockopt_impl!(Discover4, SetOnly, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, i32);
    sockopt_impl!(Discover6, SetOnly, libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, i32);
    sockopt_impl!(Mtu4, GetOnly, libc::IPPROTO_IP, libc::IP_MTU, i32);
    sockopt_impl!(Mtu6, GetOnly, libc::IPPROTO_IPV6, libc::IPV6_MTU, i32);
}

/// From now on a packet that is too large fails with `EMSGSIZE`, and no router may cut one up.
pub fn forbid_fragments(socket: &impl AsFd, family: Family) -> io::Result<()> {
    Ok(match family {
        Family::V4 => setsockopt(socket, options::Discover4, &libc::IP_PMTUDISC_DO),
        Family::V6 => setsockopt(socket, options::Discover6, &libc::IPV6_PMTUDISC_DO),
    }?)
}

/// Of the path to a connected socket's peer.
pub fn of(socket: &impl AsFd, family: Family) -> io::Result<u32> {
    Ok(match family {
        Family::V4 => getsockopt(socket, options::Mtu4),
        Family::V6 => getsockopt(socket, options::Mtu6),
    }? as u32)
}
