//! Looks into iptables-legacy, which podwire cannot edit, and for which the agent's image has no program.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{fs, io};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use podwire_model::Family;

use super::rules::{contains, signature};
use crate::{Context, Result};

const TABLE: &str = "nat";
/// The socket options, and the sizes of `ipt_getinfo` and `ipt_get_entries`. IPv6 has the same.
const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
const NAME_BYTES: usize = 32;
const INFO_BYTES: usize = 84;
const HEADING_BYTES: usize = (NAME_BYTES + 4).next_multiple_of(align_of::<u64>());

/// Whether the `nat` table has a rule that `portmap` or `bridge` made for a pod of this network.
pub fn has_rules_of(family: Family, network: &str) -> Result<bool> {
    let rules = nat_table(family).trying_to("read the nat table of iptables-legacy")?;
    Ok(contains(&rules, &signature(network)))
}

fn nat_table(family: Family) -> io::Result<Vec<u8>> {
    let (prefix, domain, level) = match family {
        Family::V4 => ("ip", AddressFamily::Inet, libc::SOL_IP),
        Family::V6 => ("ip6", AddressFamily::Inet6, libc::SOL_IPV6),
    };
    // Asking for a table would create it.
    let loaded = fs::read_to_string(format!("/proc/thread-self/net/{prefix}_tables_names"));
    if !loaded.unwrap_or_default().lines().any(|name| name == TABLE) {
        return Ok(Vec::new());
    }
    let socket = socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let question = |length| {
        let mut bytes = TABLE.as_bytes().to_vec();
        bytes.resize(length, 0);
        bytes
    };
    let mut info = question(INFO_BYTES);
    ask(&socket, level, GET_INFO, &mut info)?;
    let size = info.last_chunk().copied().unwrap_or_default();
    let mut entries = question(HEADING_BYTES + u32::from_ne_bytes(size) as usize);
    entries[NAME_BYTES..][..size.len()].copy_from_slice(&size);
    ask(&socket, level, GET_ENTRIES, &mut entries)?;
    Ok(entries)
}

#[allow(unsafe_code)]
fn ask(socket: &OwnedFd, level: i32, option: i32, bytes: &mut [u8]) -> io::Result<()> {
    let mut length = bytes.len() as libc::socklen_t;
    // SAFETY: the kernel reads and writes no more than `length` bytes, which `bytes` has.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, bytes.as_mut_ptr().cast(), &mut length)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
