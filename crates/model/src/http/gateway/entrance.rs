//! The Service that gives a Gateway its address. All Gateways share the proxy's pods, so each port of such a
//! Service leads to a local port of its own, and that is how the proxy tells them apart.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::addr::stable_hash;
use crate::http::BackendProtocol;
use crate::{Name, ObjectName};

/// Each costs an address, and at a cloud provider money.
pub const MAX_GATEWAYS: usize = 100;
/// Of one Gateway.
pub const MAX_PORTS: usize = 16;
/// Below those that the kernel picks for connections to backends.
pub const LOCAL_PORTS: Range<u16> = 20000..30000;

/// What only Gateways need to know of a Service. Most Services have none of it.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceNotes {
    /// By port, where `appProtocol` is not plain HTTP. One that podwire does not speak stays as written.
    pub protocols: BTreeMap<u16, Result<BackendProtocol, Name>>,
    /// Anyone can write this. It counts only in podwire's namespace.
    pub entrance: Option<Entrance>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entrance {
    pub gateway: ObjectName,
    /// The Service's resourceVersion.
    pub version: Name,
    /// From the port that clients dial to the local one.
    pub ports: BTreeMap<u16, u16>,
    /// IP addresses or host names.
    pub addresses: Vec<Name>,
}

pub fn service_name(gateway: &ObjectName) -> Name {
    let readable = format!("gateway-{}-{}", gateway.namespace, gateway.name).replace('.', "-");
    let readable: String = readable.chars().take(46).collect();
    format!("{readable}-{:016x}", stable_hash(gateway.to_string().as_bytes())).into()
}

/// Spread by a hash, so that a port which one Gateway gave up, and to which a slow node may still send its
/// clients, is hardly ever the next one's.
pub fn local_port(gateway: &ObjectName, port: u16, taken: impl Fn(u16) -> bool) -> Option<u16> {
    let start = stable_hash(format!("{gateway}:{port}").as_bytes()) % LOCAL_PORTS.len() as u64;
    LOCAL_PORTS.skip(start as usize).chain(LOCAL_PORTS).find(|&local| !taken(local))
}
