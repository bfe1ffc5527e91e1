//! The host ports and bandwidth limits that a runtime passes on from a pod's spec.

use std::collections::BTreeMap;

use podwire_model::capabilities::{
    Bandwidth, EGRESS_BANDWIDTH_ANNOTATION, HostPort, INGRESS_BANDWIDTH_ANNOTATION, Limit,
};
use serde::{Deserialize, Serialize};

use crate::protocol::{Config, Result, Section, host_port};
use crate::records::Wishes;

pub const PORT_MAPPINGS: &str = "portMappings";
pub const BANDWIDTH: &str = "bandwidth";
pub const POD_ANNOTATIONS: &str = "io.kubernetes.cri.pod-annotations";
/// The key whose value is a [`Shaped`].
pub const CHAINED_BANDWIDTH: &str = "chainedBandwidth";

/// So many fit into one request to the agent.
const MOST_HOST_PORTS: usize = 1024;
/// The least that runtimes allow.
const LEAST_BITS_PER_SECOND: u64 = 1000;

/// The pods that a later plugin of the chain shapes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Shaped {
    AnnotatedPods,
    AllPods,
}

pub fn wishes(config: &Config) -> Result<Wishes> {
    let given = config.root().child("runtimeConfig");
    let bandwidth = match config.get(&[CHAINED_BANDWIDTH])? {
        Some(Shaped::AllPods) => Bandwidth { chained: true, ..Bandwidth::default() },
        Some(Shaped::AnnotatedPods) => {
            Bandwidth { chained: may_have_limit(&given.child(POD_ANNOTATIONS)), ..Bandwidth::default() }
        }
        None => Bandwidth {
            ingress: limit(&given.child(BANDWIDTH), "ingressRate", "ingressBurst")?,
            egress: limit(&given.child(BANDWIDTH), "egressRate", "egressBurst")?,
            chained: false,
        },
    };
    Ok(Wishes { host_ports: host_ports(&given.child(PORT_MAPPINGS))?, bandwidth })
}

fn host_ports(list: &Section) -> Result<Vec<HostPort>> {
    let entries = list.items()?;
    if entries.len() > MOST_HOST_PORTS {
        return Err(list.invalid(format_args!(
            "the pod has {} host ports, and {MOST_HOST_PORTS} is the most; give it hostNetwork instead",
            entries.len()
        )));
    }
    let mut ports = BTreeMap::new();
    for entry in entries {
        let port = host_port(&entry)?;
        let other = ports.insert((port.host_port, port.protocol, port.host_ip), port);
        if let Some(other) = other.filter(|&other| other != port) {
            return Err(entry.invalid(format_args!("{port} clashes with {other}; remove one from the pod")));
        }
    }
    Ok(ports.into_values().collect())
}

fn limit(bandwidth: &Section, rate: &str, burst: &str) -> Result<Option<Limit>> {
    // Refuses what is not an object.
    bandwidth.others(&[])?;
    let burst_bits = bandwidth.get(burst)?.unwrap_or(0);
    match bandwidth.get(rate)?.unwrap_or(0) {
        0 => Ok(None),
        bits_per_second @ LEAST_BITS_PER_SECOND.. => Ok(Some(Limit { bits_per_second, burst_bits })),
        _ => Err(bandwidth.child(rate).invalid("must be at least 1000 bits per second, or 0 for no limit")),
    }
}

/// Where the runtime does not pass annotations on, any pod may.
fn may_have_limit(annotations: &Section) -> bool {
    let keys = [INGRESS_BANDWIDTH_ANNOTATION, EGRESS_BANDWIDTH_ANNOTATION];
    !annotations.is_present() || keys.iter().any(|key| annotations.child(key).is_present())
}
