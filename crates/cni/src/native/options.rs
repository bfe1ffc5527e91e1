//! What the configuration and `CNI_ARGS` may say to the `podwire` plugin.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use podwire_model::ObjectName;
use podwire_model::control::{DEFAULT_RUN_DIR, DEFAULT_STATE_DIR};

use super::capabilities::{self, CHAINED_BANDWIDTH};
use super::label::MAX_CONTAINER_ID_BYTES;
use crate::protocol::{Arguments, Code, Config, Error, Result, Target};
use crate::records::Lease;

/// Its own, then those that any plugin's object may have.
pub const KEYS: [&str; 14] = [
    "runDir",
    "stateDir",
    "agentTimeoutSeconds",
    "statusGraceSeconds",
    CHAINED_BANDWIDTH,
    "type",
    "name",
    "cniVersion",
    "cniVersions",
    "capabilities",
    "runtimeConfig",
    "args",
    "prevResult",
    "ipam",
];
const KNOWN_ARGUMENTS: [&str; 6] =
    ["K8S_POD_NAMESPACE", "K8S_POD_NAME", "K8S_POD_UID", "K8S_POD_INFRA_CONTAINER_ID", "IP", "MAC"];
/// The longest name that Kubernetes gives an object.
const MAX_NAME_BYTES: usize = 253;
const OWN_ADDRESSES: &str = "podwire takes addresses from the Node's podCIDRs";
const OWN_MAC: &str = "podwire derives a pod's MAC address from its IP address";

// Each key is read by the verbs that need it, so that a mistake in one cannot stop DEL.

pub fn run_dir(config: &Config) -> Result<PathBuf> {
    directory(config, "runDir", DEFAULT_RUN_DIR)
}

pub fn state_dir(config: &Config) -> Result<PathBuf> {
    directory(config, "stateDir", DEFAULT_STATE_DIR)
}

/// How long ADD waits for the agent.
pub fn agent_timeout(config: &Config) -> Result<Duration> {
    seconds(config, "agentTimeoutSeconds", 30)
}

/// How long the agent may be away before STATUS fails.
pub fn status_grace(config: &Config) -> Result<Duration> {
    seconds(config, "statusGraceSeconds", 120)
}

fn directory(config: &Config, key: &str, default: &str) -> Result<PathBuf> {
    match config.get::<PathBuf>(&[key])? {
        Some(dir) if dir.is_relative() => {
            Err(config.root().child(key).invalid(format_args!("{dir:?} must be an absolute path")))
        }
        dir => Ok(dir.unwrap_or_else(|| default.into())),
    }
}

fn seconds(config: &Config, key: &str, default: u16) -> Result<Duration> {
    Ok(Duration::from_secs(config.get(&[key])?.unwrap_or(default).into()))
}

fn refusals(config: &Config) -> [Result<()>; 3] {
    [
        config.refuse(&["ipam"], OWN_ADDRESSES),
        config.refuse(&["runtimeConfig", "ipRanges"], OWN_ADDRESSES),
        config.refuse(&["runtimeConfig", "mac"], OWN_MAC),
    ]
}

/// All that some verb would find wrong with the plugin's object.
pub fn faults(config: &Config) -> impl Iterator<Item = Error> {
    let readings = [
        run_dir(config).map(drop),
        state_dir(config).map(drop),
        agent_timeout(config).map(drop),
        status_grace(config).map(drop),
        capabilities::wishes(config).map(drop),
    ];
    readings.into_iter().chain(refusals(config)).filter_map(Result::err)
}

/// The lease that an ADD asks for. Its addresses are those that were requested, mostly none.
pub fn application(config: &Config, target: &Target) -> Result<Lease> {
    refusals(config).into_iter().collect::<Result<()>>()?;
    let arguments = Arguments::from_environment(&KNOWN_ARGUMENTS)?;
    if let Some(mac) = arguments.get("MAC") {
        return Code::UnsupportedField
            .fail(format_args!("MAC={mac} in CNI_ARGS is not supported; {OWN_MAC}"));
    }
    if target.container_id.len() > MAX_CONTAINER_ID_BYTES {
        return Code::Environment
            .fail(format_args!("CNI_CONTAINERID is longer than {MAX_CONTAINER_ID_BYTES} bytes"));
    }
    let name = |key| match arguments.get(key) {
        Some(name) if name.len() > MAX_NAME_BYTES => {
            Code::Environment.fail(format_args!("{key} in CNI_ARGS is longer than {MAX_NAME_BYTES} bytes"))
        }
        name => Ok(name),
    };
    Ok(Lease {
        container_id: target.container_id.clone(),
        interface: target.interface.clone(),
        network: Some(config.network()?),
        pod: name("K8S_POD_NAMESPACE")?
            .zip(name("K8S_POD_NAME")?)
            .map(|(namespace, name)| ObjectName::new(namespace, name)),
        pod_uid: name("K8S_POD_UID")?.map(str::to_owned),
        addresses: requested_addresses(config, &arguments)?,
    })
}

fn requested_addresses(config: &Config, arguments: &Arguments) -> Result<Vec<IpAddr>> {
    let sources: [Option<Vec<String>>; 3] = [
        config.get(&["runtimeConfig", "ips"])?,
        config.get(&["args", "cni", "ips"])?,
        arguments.get("IP").map(|list| list.split(',').map(str::to_owned).collect()),
    ];
    let texts = sources.into_iter().flatten().find(|texts| !texts.is_empty()).unwrap_or_default();
    let parse = |text: &String| {
        let address = text.parse().or_else(|_| text.parse::<IpNet>().map(|address| address.addr()));
        address.map_err(|_| {
            Error::new(
                Code::Configuration,
                format_args!("the requested address {text:?} is not an IP address"),
            )
        })
    };
    texts.iter().map(parse).collect()
}
