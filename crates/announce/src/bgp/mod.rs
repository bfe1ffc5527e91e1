//! A BGP speaker that only announces.
//!
//! One thread serves all peers, each in a task of its own. A `peer` opens a `socket` again and again, and
//! runs a `session` over it: the OPENs settle the `terms`, and the `table` sends what the peer lacks.
//! Whatever the peer sends is checked by `wire` and dropped. A `failure` says why a session ended.
//!
//! A session that ends without a NOTIFICATION is a graceful restart to the peer, which keeps the routes.
//! So the end of the process needs no code: however it ends, the kernel closes the sockets.

mod failure;
#[doc(hidden)]
pub mod fuzz;
mod peer;
mod session;
mod socket;
mod speaker;
mod stream;
mod table;
mod terms;
mod wire;

pub use speaker::Speaker;
