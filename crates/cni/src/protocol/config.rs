//! The JSON on standard input.

use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Code, Error, Report, Result, Version, is_identifier};

/// Four times what Kubernetes allows a pod's annotations, which a runtime may pass on.
const MAX_BYTES: u64 = 1024 * 1024;

/// Keys match in any case, and `null` counts as absent, as for plugins written in Go.
#[derive(Debug)]
pub struct Config(Value);

impl Config {
    pub fn read(input: impl Read) -> Result<Config> {
        let mut bytes = Vec::new();
        let read = input.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        if read.map_err(Error::file("read", "standard input".as_ref()))? as u64 > MAX_BYTES {
            return Code::Configuration.fail("the network configuration is larger than 1 MiB");
        }
        match serde_json::from_slice::<Map<_, _>>(&bytes) {
            Ok(object) => Ok(Config(object.into())),
            Err(cause) => {
                Code::Decoding.fail(format_args!("the network configuration is not a JSON object: {cause}"))
            }
        }
    }

    pub fn version(&self) -> Result<Version> {
        // Before 0.2.0 there was no such key.
        Version::parse(self.get::<String>(&["cniVersion"])?.as_deref().unwrap_or("0.1.0"))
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
        let previous = self.find(&["prevResult"]).filter(|value| !value.is_null());
        let report = previous.map(Report::deserialize).transpose();
        report.map_err(|cause| {
            Error::new(Code::Decoding, format_args!("prevResult is not a CNI result: {cause}"))
        })
    }

    /// The container id and interface of each attachment that GC must keep. `None` if there is no list.
    pub fn valid_attachments(&self) -> Result<Option<Vec<(String, String)>>> {
        let keys = ["cni.dev/valid-attachments", "cni.dev/attachments"];
        let Some(key) = keys.into_iter().find(|&key| self.find(&[key]).is_some()) else { return Ok(None) };
        let entries = self.get::<Vec<Value>>(&[key])?.unwrap_or_default().into_iter().map(Config);
        let pairs = entries.map(|entry| match (entry.get(&["containerID"])?, entry.get(&["ifname"])?) {
            (Some(container), Some(interface)) => Ok((container, interface)),
            _ => Code::Configuration
                .fail(format_args!("each entry of {key} needs a containerID and an ifname")),
        });
        pairs.collect::<Result<_>>().map(Some)
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>> {
        let value = self.find(path).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().map_err(|cause| {
            Error::new(
                Code::Configuration,
                format_args!("{} in the network configuration: {cause}", path.join(".")),
            )
        })
    }

    /// Fails if the key asks for anything. Runtimes send empty values for what a pod does not use.
    pub fn refuse(&self, path: &[&str], advice: &str) -> Result<()> {
        match self.find(path).filter(|value| !is_empty(value)) {
            Some(value) => Code::UnsupportedField
                .fail(format_args!("{} = {value} is not supported; {advice}", path.join("."))),
            None => Ok(()),
        }
    }

    fn find(&self, path: &[&str]) -> Option<&Value> {
        path.iter().try_fold(&self.0, |value, &key| {
            let object = value.as_object()?;
            object.get(key).or_else(|| {
                object.iter().find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value))
            })
        })
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(set) => !set,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
    }
}
