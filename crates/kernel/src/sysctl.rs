//! Network sysctls. They belong to the namespace of the thread that reads or writes them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use crate::{Context, Result};

/// Keys are paths, such as `ipv4/ip_forward`, because a link's name may hold a dot.
#[derive(Debug, Clone)]
pub struct Sysctls {
    dir: PathBuf,
}

impl Default for Sysctls {
    fn default() -> Sysctls {
        Sysctls::new("/proc/sys/net")
    }
}

impl Sysctls {
    /// `dir` is `/proc/sys/net`, or where a container has it mounted for writing.
    pub fn new(dir: impl Into<PathBuf>) -> Sysctls {
        Sysctls { dir: dir.into() }
    }

    pub fn read(&self, key: &str) -> Result<String> {
        let path = self.dir.join(key);
        let text = fs::read_to_string(&path).trying_to(format_args!("read {}", path.display()))?;
        Ok(text.trim().to_owned())
    }

    /// Says whether it had to write. A value that is right already needs no permission to write.
    pub fn set(&self, key: &str, value: impl Display) -> Result<bool> {
        let value = value.to_string();
        if self.read(key)?.split_whitespace().eq(value.split_whitespace()) {
            return Ok(false);
        }
        let path = self.dir.join(key);
        let file = File::options().write(true).truncate(true).open(&path);
        file.and_then(|mut file| file.write_all(value.as_bytes()))
            .trying_to(format_args!("set {} to {value}", path.display()))?;
        Ok(true)
    }
}
