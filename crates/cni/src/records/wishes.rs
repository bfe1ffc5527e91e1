//! Each pod's host ports and bandwidth limits, in a file of its own.
//!
//! They are not in `addresses.json`, because a release that does not know them would drop them when it
//! writes that file, and because they could not be rebuilt from the kernel when it is lost.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::PathBuf;

use podwire_model::capabilities::{Bandwidth, HostPort};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::protocol::{Error, Result};

pub const DIR: &str = "capabilities";

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wishes {
    pub host_ports: Vec<HostPort>,
    pub bandwidth: Bandwidth,
}

impl Store {
    /// Most pods have none, and then no file.
    pub fn set_wishes(&self, key: &str, wishes: &Wishes) -> Result<()> {
        let (dir, path) = (self.dir.join(DIR), self.wishes_file(key));
        if *wishes != Wishes::default() {
            fs::create_dir_all(&dir).map_err(Error::file("create", &dir))?;
            return super::store::save(&path, wishes);
        }
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(Error::file("remove", &path)),
        }
    }

    pub fn wishes(&self, key: &str) -> Result<Wishes> {
        Ok(super::store::load(&self.wishes_file(key))?.unwrap_or_default())
    }

    /// Those of the keys that are `alive`. Removes the files of all others.
    pub fn sift_wishes(&self, alive: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Wishes>> {
        let dir = self.dir.join(DIR);
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        let mut kept = BTreeMap::new();
        for entry in entries.map_err(Error::file("list", &dir))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            let key = name.split('.').next().unwrap_or_default();
            if alive(key) {
                kept.insert(key.to_owned(), self.wishes(key)?);
            } else {
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(kept)
    }

    fn wishes_file(&self, key: &str) -> PathBuf {
        self.dir.join(DIR).join(format!("{key}.json"))
    }
}
