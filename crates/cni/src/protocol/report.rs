//! The result of an ADD. What another plugin put into it passes through, known to us or not.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use super::Version;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<Interface>,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub ips: Vec<Ip>,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<ReportedRoute>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu: Option<u32>,
    /// Empty for an interface of the host.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "String::is_empty")]
    pub sandbox: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ip {
    pub address: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
    /// An index into `interfaces`. Some plugins write -1 for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReportedRoute {
    pub dst: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gw: Option<IpAddr>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Report {
    /// Returns the interface's index.
    pub fn add_interface(&mut self, name: &str, mac: impl ToString, mtu: u32, sandbox: &str) -> usize {
        let (name, mac, sandbox) = (name.to_owned(), Some(mac.to_string()), sandbox.to_owned());
        self.interfaces.push(Interface { name, mac, mtu: Some(mtu), sandbox, rest: Map::new() });
        self.interfaces.len() - 1
    }

    pub fn add_ip(&mut self, interface: usize, address: IpNet, gateway: Option<IpAddr>) {
        self.ips.push(Ip {
            address,
            gateway,
            interface: Some(interface as i64),
            version: None,
            rest: Map::new(),
        });
    }

    pub fn add_route(&mut self, dst: IpNet, gateway: IpAddr) {
        self.routes.push(ReportedRoute { dst, gw: Some(gateway), rest: Map::new() });
    }

    pub(super) fn render(mut self, version: Version) -> Value {
        for ip in &mut self.ips {
            let family = if ip.address.addr().is_ipv4() { "4" } else { "6" };
            ip.version = (version < Version::V1_0_0).then(|| family.to_owned());
        }
        if version < Version::V1_1_0 {
            self.interfaces.iter_mut().for_each(|interface| interface.mtu = None);
        }
        self.rest.insert("cniVersion".into(), version.as_str().into());
        self.rest.entry("dns").or_insert(json!({}));
        json!(self)
    }
}

fn null_as_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}
