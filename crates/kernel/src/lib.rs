//! Links, routes, nftables, conntrack and the BPF fast path.
//!
//! Appliers here write the difference between wanted and actual, and know nothing of Kubernetes.

pub mod conntrack;
mod error;
pub mod fabric;
pub mod fastpath;
pub mod foreign;
#[doc(hidden)]
pub mod fuzz;
pub mod needs;
mod netlink;
pub mod netns;
pub mod nflog;
mod nft;
mod outcome;
pub mod packet;
pub mod path_mtu;
pub mod proxies;
pub mod reference;
pub mod route;
pub mod rules;
pub mod shaping;
pub mod sysctl;
pub mod takeover;
pub mod uninstall;

pub use error::{Context, Error, Result};
pub use nft::Trace;
pub use outcome::Outcome;

/// Hands the allocator's free pages back to the kernel, as after a first sync, which needs many once.
#[allow(unsafe_code)]
pub fn return_free_memory() {
    // SAFETY: takes no pointer, and locks each arena itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
