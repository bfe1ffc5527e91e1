//! The JSON on standard input.

use std::fmt;
use std::io::Read;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::section::member;
use super::{Code, Error, Report, Result, Section, Version, is_identifier};
use crate::json::{self, MAX_BYTES};

/// Keys match in any case, and `null` counts as absent, as for plugins written in Go.
#[derive(Debug)]
pub struct Config(Value);

impl Config {
    pub fn read(input: impl Read) -> Result<Config> {
        let mut bytes = Vec::new();
        let read = input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        if read.map_err(Error::file("read", "standard input".as_ref()))? > MAX_BYTES {
            return Code::Configuration.fail("the network configuration is larger than 1 MiB");
        }
        match json::object(&bytes) {
            Ok(object) => Ok(Config(object.into())),
            Err(cause) => {
                Code::Decoding.fail(format_args!("the network configuration is not a JSON object: {cause}"))
            }
        }
    }

    /// For a plugin that speaks `oldest` and all later versions.
    pub fn version(&self, oldest: Version) -> Result<Version> {
        // Before 0.2.0 there was no such key.
        Version::parse(self.root().text("cniVersion")?.as_deref().unwrap_or("0.1.0"), oldest)
    }

    pub fn network(&self) -> Result<String> {
        match self.get::<String>(&["name"])? {
            Some(name) if is_identifier(&name) => Ok(name),
            Some(name) => Code::Configuration.fail(format_args!(
                "the network name {name:?} must start with a letter or digit and go on with those, '_', '.' and '-'"
            )),
            None => Code::Configuration.fail("the network configuration has no \"name\""),
        }
    }

    /// What the plugins before this one reported; for CHECK and DEL, what the whole chain did.
    pub fn previous_result(&self) -> Result<Option<Report>> {
        let previous = member(&self.0, "prevResult").filter(|value| !value.is_null());
        let report = previous.map(Report::parse).transpose();
        report.map_err(|cause| {
            Error::new(Code::Decoding, format_args!("prevResult is not a CNI result: {cause}"))
        })
    }

    /// The container id and interface of each attachment that GC must keep. `None` if there is no list.
    pub fn valid_attachments(&self) -> Result<Option<Vec<(String, String)>>> {
        let keys = ["cni.dev/valid-attachments", "cni.dev/attachments"];
        let Some(key) = keys.into_iter().find(|&key| member(&self.0, key).is_some()) else { return Ok(None) };
        let entries = self.get::<Vec<Value>>(&[key])?.unwrap_or_default().into_iter().map(Config);
        let pairs = entries.map(|entry| match (entry.get(&["containerID"])?, entry.get(&["ifname"])?) {
            (Some(container), Some(interface)) => Ok((container, interface)),
            _ => Code::Configuration
                .fail(format_args!("each entry of {key} needs a containerID and an ifname")),
        });
        pairs.collect::<Result<_>>().map(Some)
    }

    pub fn root(&self) -> Section<'_> {
        Section::root(&self.0)
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>> {
        self.at(path).value()
    }

    /// Fails if the key asks for anything.
    pub fn refuse(&self, path: &[&str], advice: &str) -> Result<()> {
        let section = self.at(path);
        if section.is_empty() { Ok(()) } else { Err(section.unsupported(advice)) }
    }

    fn at(&self, path: &[&str]) -> Section<'_> {
        path.iter().fold(self.root(), |section, key| section.child(key))
    }
}

impl From<Value> for Config {
    fn from(object: Value) -> Config {
        Config(object)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
