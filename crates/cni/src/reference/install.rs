//! Puts this program into a plugin directory under the reference plugins' names, and takes it out again.
//!
//! A name is never missing or half written, so pods may start meanwhile. Each is a copy of its own: other
//! installers write into the file that is there, which through a link would overwrite them all.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::files;
use crate::install::{CONFIGURATION_FILE, copy_this_program, have_same_content, is_this_program};
use crate::protocol::{Code, Error, Result};

const KEPT: &str = "original";
/// Far more than any build of this program.
const MOST_SEARCHED_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// There was no such file.
    Added,
    /// Another's plugin was there, and now has this path.
    Replaced(PathBuf),
    /// Another build of this program was there.
    Updated,
    AlreadyInstalled,
    Restored,
    /// This program stays, since configurations may need the name.
    NoOriginal,
    NotInstalled,
}

pub fn install(dir: &Path, name: &str) -> Result<Outcome> {
    let _lock = files::lock_directory(dir)?;
    let path = dir.join(name);
    let outcome = match fs::symlink_metadata(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Outcome::Added,
        Err(error) => return Err(Error::file("examine", &path)(error)),
        Ok(file) if file.is_dir() => {
            return Code::Io.fail(format_args!("{} is a directory; move it away", path.display()));
        }
        Ok(file) if file.is_file() && is_this_program(&path).unwrap_or(false) => {
            return Ok(Outcome::AlreadyInstalled);
        }
        Ok(_) if is_podwire(&path) => Outcome::Updated,
        Ok(_) => Outcome::Replaced(keep(&path)?),
    };
    files::replace(&path, copy_this_program).map(|()| outcome)
}

pub fn restore(dir: &Path, name: &str) -> Result<Outcome> {
    fs::read_dir(dir).map_err(Error::file("open the directory", dir))?;
    let _lock = files::lock_directory(dir)?;
    let path = dir.join(name);
    let kept = path.with_added_extension(KEPT);
    match (is_podwire(&path), exists(&kept)) {
        (false, _) if exists(&path) => Ok(Outcome::NotInstalled),
        (false, false) => Ok(Outcome::NotInstalled),
        (true, false) => Ok(Outcome::NoOriginal),
        (_, true) => {
            fs::rename(&kept, &path).map(|()| Outcome::Restored).map_err(Error::file("restore", &path))
        }
    }
}

/// Whether a file is any release of this program, all of which hold the name of its configuration file.
pub fn is_podwire(path: &Path) -> bool {
    let mut bytes = Vec::new();
    path.is_file()
        && File::open(path).and_then(|file| file.take(MOST_SEARCHED_BYTES).read_to_end(&mut bytes)).is_ok()
        && bytes.starts_with(b"\x7fELF")
        && memchr::memmem::find(&bytes, CONFIGURATION_FILE.as_bytes()).is_some()
}

/// Gives the file a second name. What had that name, from before a package put a newer plugin back, gets a number.
fn keep(path: &Path) -> Result<PathBuf> {
    let kept = path.with_added_extension(KEPT);
    if exists(&kept) {
        if have_same_content(path, &kept).unwrap_or(false) {
            return Ok(kept);
        }
        let mut numbered = (1u32..).map(|number| kept.with_added_extension(number.to_string()));
        let free = numbered.find(|path| !exists(path)).unwrap_or_default();
        fs::rename(&kept, free).map_err(Error::file("rename", &kept))?;
    }
    // A symbolic link is kept as one. Some file systems have no hard links.
    files::replace(&kept, |draft| fs::hard_link(path, draft).or_else(|_| fs::copy(path, draft).map(drop)))?;
    Ok(kept)
}

fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}
