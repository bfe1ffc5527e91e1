//! Puts a program on a link, where it stays after the process is gone.
//!
//! Uses a tc filter, which every kernel has. With tcx, deleting a link takes about 10 ms longer, other
//! programs' filters would not see fast packets, and an agent with `fastPath=false` would need the right
//! to call `bpf` just to take its predecessor's programs off.

use std::os::fd::{AsFd, BorrowedFd};

use libbpf_rs::{ProgramHandle, TC_EGRESS, TC_INGRESS, TcHook, TcHookBuilder};

use crate::route::Rtnl;
use crate::route::qdisc::Side;

/// Late, so that other programs' filters (mirrors, shapers, monitors) still see every packet.
const PRIORITY: u32 = 0x7077;
const HANDLE: u32 = 1;

/// A link, by index, in its role.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hook {
    Uplink(u32),
    Tunnel(u32),
    Pod(u32),
}

impl Hook {
    pub(super) fn link(self) -> u32 {
        let (Hook::Uplink(link) | Hook::Tunnel(link) | Hook::Pod(link)) = self;
        link
    }

    fn filter(self, program: BorrowedFd) -> TcHook {
        let side = if matches!(self, Hook::Tunnel(_)) { TC_EGRESS } else { TC_INGRESS };
        TcHookBuilder::new(program)
            .ifindex(self.link() as i32)
            .priority(PRIORITY)
            .handle(HANDLE)
            .replace(true)
            .hook(side)
    }

    /// Takes the place of an earlier agent's program in one step.
    pub(super) fn attach(self, program: &ProgramHandle) -> libbpf_rs::Result<()> {
        let attach = || self.filter(program.as_fd()).create()?.attach().map(drop);
        attach().or_else(|error| self.evict().map_or(Err(error), |()| attach()))
    }

    /// A priority holds filters of one kind, so another program's there would keep ours out.
    fn evict(self) -> Option<()> {
        let side = if matches!(self, Hook::Tunnel(_)) { Side::Egress } else { Side::Ingress };
        let mut rtnl = Rtnl::open().ok()?;
        let link = rtnl.link_at(self.link()).ok()??;
        rtnl.delete_filters(&link, side, PRIORITY as u16).ok()
    }

    /// Adds the qdisc that holds filters.
    pub(super) fn prepare(self) -> libbpf_rs::Result<()> {
        // libbpf wants a descriptor here, and does not use it.
        self.filter(std::io::stdin().as_fd()).create().map(drop)
    }

    pub(super) fn has(self, program: &ProgramHandle) -> bool {
        self.filter(program.as_fd()).query().is_ok_and(|id| id == program.id())
    }

    /// Takes any agent's program off.
    pub(super) fn detach(self) -> libbpf_rs::Result<()> {
        // libbpf wants a descriptor here, and does not use it.
        let mut filter = self.filter(std::io::stdin().as_fd());
        if filter.query().is_ok() { filter.detach() } else { Ok(()) }
    }
}
