//! The CNI protocol, address records and pod wiring.
//!
//! `protocol` and `records` know no plugin and no link; each plugin is a module that joins them.

mod backoff;
pub mod explain;
mod files;
#[doc(hidden)]
pub mod fuzz;
pub mod install;
mod json;
mod loopback;
mod native;
mod protocol;
mod records;
pub mod reference;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

pub use native::recover;
pub use protocol::{Code, Error, Result};
pub use records::recorded;

/// Serves the call if this process was started as a CNI plugin: under the name of a reference plugin, or with
/// `CNI_COMMAND` set and no arguments.
pub fn run_if_plugin(pod_cidrs: reference::PodCidrs) -> Option<ExitCode> {
    let mut arguments = env::args_os();
    let program = PathBuf::from(arguments.next()?);
    let name = program.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if let Some(plugin) = reference::plugin(name, pod_cidrs) {
        return Some(protocol::serve(name, &*plugin));
    }
    let called = arguments.next().is_none() && env::var_os("CNI_COMMAND").is_some();
    called.then(|| protocol::serve(native::TYPE, &native::Native))
}
