//! The reference plugins, as drop-ins: they need no agent, and share the originals' files and rules.
//!
//! ADD and CHECK refuse a key that they do not know. DEL reads only what it needs, so that it also ends a pod
//! that an original set up from such a configuration.

mod bandwidth;
mod bridge;
pub(crate) mod host_local;
pub mod install;
mod keys;
mod portmap;

use podwire_kernel::reference::Owner;
use serde_json::Value;

pub use self::host_local::{NodeQuery, PodCidrs};
pub use self::install::is_podwire;
pub(crate) use self::keys::refuse_others;
use crate::loopback;
use crate::protocol::{Code, Config, Error, Plugin, Result, Target};

pub const TYPES: [&str; 5] = [bridge::TYPE, host_local::TYPE, portmap::TYPE, bandwidth::TYPE, loopback::TYPE];
/// Bounds the work for an object of nothing but unknown keys.
const MOST_FAULTS: usize = 50;

pub(crate) fn plugin(name: &str, pod_cidrs: PodCidrs) -> Option<Box<dyn Plugin>> {
    Some(match name {
        bridge::TYPE => Box::new(bridge::Bridge { pod_cidrs }),
        host_local::TYPE => Box::new(host_local::HostLocal { pod_cidrs }),
        portmap::TYPE => Box::new(portmap::Portmap),
        bandwidth::TYPE => Box::new(bandwidth::Bandwidth),
        loopback::TYPE => Box::new(loopback::Loopback),
        _ => return None,
    })
}

/// What an ADD would refuse in one plugin's object, as far as the object alone shows it: every key that is not
/// supported, and the first other fault of the plugin and of its `host-local`. Other types have none.
pub fn faults(object: &Value) -> Vec<Error> {
    let mut faults = Vec::new();
    for validate in [validate_plugin, validate_ipam] {
        let mut object = object.clone();
        while faults.len() < MOST_FAULTS
            && let Err(fault) = validate(&Config::from(object.clone()))
        {
            let goes_on = fault.code == Code::UnsupportedField && remove(&mut object, &fault.key).is_some();
            faults.push(fault);
            if !goes_on {
                break;
            }
        }
    }
    // Both trip over an `ipam` that is no object.
    faults.dedup_by(|a, b| a.key == b.key);
    faults
}

fn validate_plugin(config: &Config) -> Result<()> {
    match config.root().text("type")?.as_deref() {
        Some(bridge::TYPE) => bridge::Options::read(config).map(drop),
        Some(portmap::TYPE) => portmap::Options::read(config).map(drop),
        Some(bandwidth::TYPE) => bandwidth::limits(config).map(drop),
        Some(loopback::TYPE) => loopback::validate(config),
        _ => Ok(()),
    }
}

fn validate_ipam(config: &Config) -> Result<()> {
    match config.root().child("ipam").text("type") {
        Ok(Some(name)) if name == host_local::TYPE => host_local::validate(config),
        _ => Ok(()),
    }
}

fn remove(object: &mut Value, path: &[String]) -> Option<Value> {
    let found = path.iter().try_fold(object, |value, key| match value {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        Value::Object(members) => {
            members.iter_mut().find_map(|(name, value)| name.eq_ignore_ascii_case(key).then_some(value))
        }
        _ => None,
    });
    found.map(Value::take).filter(|value| !value.is_null())
}

fn owner<'a>(network: &'a str, target: &'a Target) -> Owner<'a> {
    Owner { network, container: &target.container_id, interface: &target.interface }
}
