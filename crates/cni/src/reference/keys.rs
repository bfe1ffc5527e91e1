//! What all the plugins read alike, and the refusal of what none reads.

use podwire_kernel::reference::Backend;
use podwire_model::Family;

use crate::protocol::{Arguments, Code, Config, Report, Result, Section};

/// The specification's own. `args` is, by convention, for whoever understands it.
const OF_THE_PROTOCOL: [&str; 10] = [
    "cniVersion",
    "cniVersions",
    "name",
    "type",
    "capabilities",
    "runtimeConfig",
    "prevResult",
    "args",
    "disableCheck",
    "disableGC",
];
/// JSON has no comments, so people write these.
const REMARKS: [&str; 3] = ["comment", "description", "//"];
/// Capabilities that tell of a pod and ask for nothing.
const INFORMATION: [&str; 3] = ["io.kubernetes.cri.pod-annotations", "cgroupPath", "aliases"];

/// Refuses a key of the plugin's object that is not among `own`, and a request that is not among `capabilities`.
pub fn refuse_others(config: &Config, plugin: &str, own: &[&str], capabilities: &[&str]) -> Result<()> {
    let root = config.root();
    // A runtime written in Go may add these to any object.
    let empty = ["ipam", "dns"].into_iter().filter(|key| root.child(key).is_empty());
    refuse_beside(&root, own, &Vec::from_iter(empty.chain(OF_THE_PROTOCOL)), plugin)?;
    let requests = root.child("runtimeConfig").others(&[capabilities, &INFORMATION].concat())?;
    match requests.iter().find(|request| !request.is_empty()) {
        Some(request) => Err(request
            .unsupported(format_args!("{plugin} does not serve it, so take it out of its capabilities"))),
        None => Ok(()),
    }
}

/// The same for an object within. `what` is that object, in words.
pub fn refuse_unknown(object: &Section, own: &[&str], what: &str) -> Result<()> {
    refuse_beside(object, own, &[], what)
}

fn refuse_beside(object: &Section, own: &[&str], unlisted: &[&str], what: &str) -> Result<()> {
    let others = object.others(&[own, unlisted, &REMARKS].concat())?;
    match others.iter().find(|other| !other.key().starts_with(['_', '#'])) {
        Some(other) if own.is_empty() => {
            Err(other.unsupported(format_args!("{what} has no keys of its own")))
        }
        Some(other) => Err(other.unsupported(format_args!("the keys of {what} are {}", own.join(", ")))),
        None => Ok(()),
    }
}

/// `bridge` and its IPAM plugin get the same arguments, so each lets the other's pass.
pub fn arguments() -> Result<Arguments> {
    Arguments::from_environment(&["IP", "MAC"])
}

pub fn backend(key: &Section) -> Result<Option<Backend>> {
    key.parsed("a known backend; use \"iptables\" or \"nftables\"", |name| match name {
        "iptables" => Some(Backend::Iptables),
        "nftables" => Some(Backend::Nftables),
        _ => None,
    })
}

/// The backend that `key` asks for, if the host has it, or else the usual one.
pub fn available(wanted: Option<Backend>, key: &Section, family: Family) -> Result<Backend> {
    match wanted {
        Some(backend) if !backend.is_available(family) => {
            Err(key.unsupported(format_args!("it needs iptables for {family}, which is not on PATH")))
        }
        _ => Ok(wanted.unwrap_or_else(|| Backend::usual(family))),
    }
}

/// For a plugin that works on what another has made.
pub fn chained(config: &Config, plugin: &str) -> Result<Report> {
    config.previous_result()?.map_or_else(
        || {
            Code::Configuration.fail(format_args!(
                "{plugin} must be called as chained plugin: list it after the one that makes the interface"
            ))
        },
        Ok,
    )
}
