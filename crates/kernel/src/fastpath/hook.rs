//! Puts a program on a link's ingress, where it stays after the process is gone.
//!
//! Uses a tc filter. A tcx attachment waits for an RCU grace period with the routing lock held, both
//! when it is made and when its link goes, which would slow every pod's start and end.

use std::os::fd::BorrowedFd;

use libbpf_rs::{ErrorKind, TC_INGRESS, TcHook, TcHookBuilder};

/// Late, so that other programs' filters (mirrors, shapers, monitors) still see every packet.
const PRIORITY: u32 = 0x7077;
const HANDLE: u32 = 1;

fn hook(link: u32, program: BorrowedFd) -> TcHook {
    TcHookBuilder::new(program)
        .ifindex(link as i32)
        .priority(PRIORITY)
        .handle(HANDLE)
        .replace(true)
        .hook(TC_INGRESS)
}

/// Takes the place of an earlier agent's program in one step.
pub(super) fn attach(link: u32, program: BorrowedFd) -> libbpf_rs::Result<()> {
    hook(link, program).create()?.attach().map(drop)
}

/// The id of the program of ours that the link has.
pub(super) fn attached(link: u32, any: BorrowedFd) -> Option<u32> {
    hook(link, any).query().ok()
}

pub(super) fn detach(link: u32, any: BorrowedFd) -> libbpf_rs::Result<()> {
    if attached(link, any).is_none() {
        return Ok(());
    }
    hook(link, any)
        .detach()
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
