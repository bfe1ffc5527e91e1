//! The records on disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Records;
use crate::files;
use crate::protocol::{Error, Result, warn};

pub const FILE: &str = "addresses.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    version: u32,
    records: R,
}

/// Keeps every other process away from the records for as long as it lives.
#[derive(Debug)]
pub struct Store {
    pub(super) dir: PathBuf,
    _lock: File,
}

impl Store {
    pub fn lock(dir: &Path) -> Result<Store> {
        Ok(Store { dir: dir.into(), _lock: files::lock_directory(dir)? })
    }

    /// `None` if the records are lost.
    pub fn load(&self) -> Result<Option<Records>> {
        load(&self.dir.join(FILE))
    }

    /// For one who only looks: takes no lock and sets nothing aside.
    pub fn peek(dir: &Path) -> Result<Records> {
        let path = dir.join(FILE);
        let Some(bytes) = files::read(&path)? else { return Ok(Records::default()) };
        parse(&bytes).map_err(io::Error::other).map_err(Error::file("use", &path))
    }

    pub fn save(&self, records: &Records) -> Result<()> {
        save(&self.dir.join(FILE), records)
    }
}

/// A file that is damaged, or of a later release, is set aside.
pub(super) fn load<R: DeserializeOwned>(path: &Path) -> Result<Option<R>> {
    let Some(bytes) = files::read(path)? else { return Ok(None) };
    let cause = match parse(&bytes) {
        Ok(records) => return Ok(Some(records)),
        Err(cause) => cause,
    };
    let aside = path.with_added_extension("unreadable");
    fs::rename(path, &aside).map_err(Error::file("set aside", path))?;
    warn(format_args!("cannot use {}: {cause}; kept it as {}", path.display(), aside.display()));
    Ok(None)
}

/// Does not wait for the disk: what loses unwritten data also ends every pod.
pub(super) fn save(path: &Path, records: &impl Serialize) -> Result<()> {
    let bytes = serde_json::to_vec(&Stored { version: FORMAT, records }).map_err(io::Error::from);
    files::replace_quickly(path, &bytes.map_err(Error::file("write", path))?)
}

pub fn parse<R: DeserializeOwned>(bytes: &[u8]) -> std::result::Result<R, String> {
    match serde_json::from_slice(bytes).map_err(|cause| cause.to_string())? {
        Stored { version: FORMAT, records } => Ok(records),
        Stored { version, .. } => Err(format!("it has format {version}, not {FORMAT}")),
    }
}
