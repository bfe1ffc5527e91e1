//! The capability `portMappings`.

use std::net::IpAddr;

use podwire_model::Protocol;
use podwire_model::capabilities::HostPort;

use super::{Result, Section};

/// One entry of the list.
pub fn host_port(entry: &Section) -> Result<HostPort> {
    let port = |key| match entry.get(key) {
        Ok(Some(port @ 1_u16..)) => Ok(port),
        _ => Err(entry.child(key).invalid("must be a port from 1 to 65535")),
    };
    let protocol = |name: &str| {
        let all = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];
        all.into_iter().find(|protocol| name.eq_ignore_ascii_case(protocol.lowercase()))
    };
    let address = |text: &str| Some(text.parse::<IpAddr>().ok()?.to_canonical());
    Ok(HostPort {
        protocol: entry.child("protocol").parsed("tcp, udp or sctp", protocol)?.unwrap_or_default(),
        host_port: port("hostPort")?,
        container_port: port("containerPort")?,
        host_ip: entry.child("hostIP").parsed("an IP address", address)?,
    })
}
