//! Finds the IPAM plugin. Starting a process is much of an ADD, so a `host-local` that is this very program
//! runs within this one.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::options;
use crate::protocol::{Config, Delegate, Plugin, Result};
use crate::reference::PodCidrs;
use crate::reference::host_local::{self, HostLocal};

/// A program's first page holds its layout and its build id.
const HEAD_BYTES: usize = 4096;

/// `None` if the configuration names none.
pub fn find(config: &Config, pod_cidrs: PodCidrs) -> Result<Option<Box<dyn Plugin>>> {
    let Some(name) = options::ipam(config)? else { return Ok(None) };
    let delegate = Delegate::find(&name)?;
    let is_this_build =
        || Ok::<_, io::Error>(identity(delegate.program())? == identity("/proc/self/exe".as_ref())?);
    Ok(Some(if name == host_local::TYPE && is_this_build().unwrap_or(false) {
        Box::new(HostLocal { pod_cidrs })
    } else {
        Box::new(delegate)
    }))
}

fn identity(program: &Path) -> io::Result<(u64, [u8; HEAD_BYTES])> {
    let (mut file, mut head) = (File::open(program)?, [0; HEAD_BYTES]);
    file.read_exact(&mut head)?;
    Ok((file.metadata()?.len(), head))
}
