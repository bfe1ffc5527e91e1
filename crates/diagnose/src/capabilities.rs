//! Holds the host ports and limits that a pod asks for against those that its plugin was given.

use podwire_model::capabilities::{
    EGRESS_BANDWIDTH_ANNOTATION, INGRESS_BANDWIDTH_ANNOTATION, Limit, parse_rate,
};
use podwire_model::facts::Pod;
use podwire_model::host::Attachment;

/// By address, since a StatefulSet's pod has its predecessor's name.
pub fn attachment_of<'a>(pod: &Pod, attachments: &'a [Attachment]) -> Option<&'a Attachment> {
    attachments.iter().find(|it| it.addresses.iter().any(|address| pod.addresses.contains(address)))
}

/// The first that it asks for and does not have, in words.
pub fn lacking_port(pod: &Pod, wired: Option<&Attachment>) -> Option<String> {
    let served = || wired.into_iter().flat_map(|wired| &wired.host_ports);
    let mut asked = pod.container_ports.iter().filter_map(|port| Some((port.protocol, port.host_port?)));
    let (_, port) = asked.find(|&asked| !served().any(|it| (it.protocol, it.host_port) == asked))?;
    Some(format!("hostPort {port}"))
}

/// Likewise. An annotation may have changed since the pod started.
pub fn lacking_limit(pod: &Pod, wired: Option<&Attachment>) -> Option<String> {
    let served = wired.map(|wired| wired.bandwidth).unwrap_or_default();
    let holds = |limit: Option<Limit>, value: &str| {
        // Runtimes round up.
        limit.zip(parse_rate(value)).is_some_and(|(limit, rate)| limit.bits_per_second.abs_diff(rate) <= 1)
    };
    let (key, value) = pod.bandwidth.iter().find(|(key, value)| match key.as_str() {
        _ if served.chained => false,
        INGRESS_BANDWIDTH_ANNOTATION => !holds(served.ingress, value),
        EGRESS_BANDWIDTH_ANNOTATION => !holds(served.egress, value),
        _ => false,
    })?;
    Some(format!("{key}={value}"))
}
