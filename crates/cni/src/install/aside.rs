//! Another network's CNI configuration, under a name that no runtime reads.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::protocol::{Error, Result};

pub const ASIDE: &str = "before-podwire";

/// An earlier copy that says something else gets a number.
pub fn set_aside(path: &Path) -> io::Result<()> {
    let aside = path.with_added_extension(ASIDE);
    if is_there(&aside) && !super::have_same_content(path, &aside).unwrap_or(false) {
        let mut numbered = (1..u16::MAX).map(|number| aside.with_added_extension(number.to_string()));
        fs::rename(&aside, numbered.find(|name| !is_there(name)).ok_or(io::ErrorKind::AlreadyExists)?)?;
    }
    fs::rename(path, aside)
}

/// The name that this file had, if it was set aside and no other has taken that name since.
pub(super) fn vacant_name(aside: &Path) -> Option<PathBuf> {
    aside.extension().filter(|end| *end == ASIDE)?;
    Some(aside.with_extension("")).filter(|path| !is_there(path))
}

/// `path` is the name that the file had.
pub fn put_back(path: &Path) -> Result<()> {
    let aside = path.with_added_extension(ASIDE);
    fs::rename(&aside, path).map_err(Error::file("rename", &aside))
}

fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
