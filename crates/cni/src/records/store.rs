//! The records on disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Records;
use crate::files;
use crate::protocol::{Error, Result, warn};

const FILE: &str = "addresses.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    version: u32,
    records: R,
}

/// Keeps every other process away from the records for as long as it lives.
#[derive(Debug)]
pub struct Store {
    path: PathBuf,
    _lock: File,
}

impl Store {
    pub fn lock(dir: &Path) -> Result<Store> {
        Ok(Store { path: dir.join(FILE), _lock: files::lock_directory(dir)? })
    }

    /// `None` if the records are lost. A file that is damaged, or of a later release, is set aside.
    pub fn load(&self) -> Result<Option<Records>> {
        let Some(bytes) = files::read(&self.path)? else { return Ok(None) };
        let cause = match parse(&bytes) {
            Ok(records) => return Ok(Some(records)),
            Err(cause) => cause,
        };
        let aside = self.path.with_added_extension("unreadable");
        fs::rename(&self.path, &aside).map_err(Error::file("set aside", &self.path))?;
        warn(format_args!("cannot use {}: {cause}; kept it as {}", self.path.display(), aside.display()));
        Ok(None)
    }

    /// For one who only looks: takes no lock and sets nothing aside.
    pub fn peek(dir: &Path) -> Result<Records> {
        let path = dir.join(FILE);
        let Some(bytes) = files::read(&path)? else { return Ok(Records::default()) };
        parse(&bytes).map_err(io::Error::other).map_err(Error::file("use", &path))
    }

    /// Does not wait for the disk: what loses unwritten data also ends every pod.
    pub fn save(&self, records: &Records) -> Result<()> {
        let bytes = serde_json::to_vec(&Stored { version: FORMAT, records }).map_err(io::Error::from);
        files::replace_quickly(&self.path, &bytes.map_err(Error::file("write", &self.path))?)
    }
}

fn parse(bytes: &[u8]) -> std::result::Result<Records, String> {
    match serde_json::from_slice(bytes).map_err(|cause| cause.to_string())? {
        Stored { version: FORMAT, records } => Ok(records),
        Stored { version, .. } => Err(format!("it has format {version}, not {FORMAT}")),
    }
}
