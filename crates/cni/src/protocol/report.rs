//! The result of an ADD. What another plugin put into it passes through, known to us or not.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_kernel::route::Link;
use podwire_model::{Family, Mac};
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
    #[serde(default, deserialize_with = "null_as_empty")]
    pub dns: Dns,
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

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct ReportedRoute {
    pub dst: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gw: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advmss: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<u8>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dns {
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<String>,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "String::is_empty")]
    pub domain: String,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// Before 0.3.0, a result had no interfaces, and one of these for each family.
#[derive(Serialize, Deserialize)]
struct OldIp {
    ip: IpNet,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<IpAddr>,
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Vec::is_empty")]
    routes: Vec<ReportedRoute>,
}

const OLD_KEYS: [(Family, &str); 2] = [(Family::V4, "ip4"), (Family::V6, "ip6")];

impl Report {
    /// Of any version.
    pub fn parse(result: &Value) -> serde_json::Result<Report> {
        let mut report = Report::deserialize(result)?;
        for (_, key) in OLD_KEYS {
            if let Some(old) = Option::<OldIp>::deserialize(report.rest.remove(key).unwrap_or_default())? {
                report.add_loose_ip(old.ip, old.gateway);
                report.routes.extend(old.routes);
            }
        }
        Ok(report)
    }

    /// Returns the interface's index.
    pub fn add_interface(&mut self, name: &str, mac: impl ToString, mtu: u32, sandbox: &str) -> usize {
        let (name, mac, sandbox) = (name.to_owned(), Some(mac.to_string()), sandbox.to_owned());
        self.interfaces.push(Interface { name, mac, mtu: Some(mtu), sandbox, rest: Map::new() });
        self.interfaces.len() - 1
    }

    pub fn add_link(&mut self, link: &Link, sandbox: &str) {
        self.add_interface(&link.name, link.mac.unwrap_or(Mac([0; 6])), link.mtu, sandbox);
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

    /// An address on no interface, as an IPAM plugin reports it.
    pub fn add_loose_ip(&mut self, address: IpNet, gateway: Option<IpAddr>) {
        self.ips.push(Ip { address, gateway, interface: None, version: None, rest: Map::new() });
    }

    pub fn add_route(&mut self, dst: IpNet, gateway: IpAddr) {
        self.routes.push(ReportedRoute { dst, gw: Some(gateway), ..ReportedRoute::default() });
    }

    pub fn render(mut self, version: Version) -> Value {
        if version < Version::V0_3_0 {
            return self.render_old(version);
        }
        for ip in &mut self.ips {
            let family = if ip.address.addr().is_ipv4() { "4" } else { "6" };
            ip.version = (version < Version::V1_0_0).then(|| family.to_owned());
        }
        if version < Version::V1_1_0 {
            self.interfaces.iter_mut().for_each(|interface| interface.mtu = None);
        }
        self.rest.insert("cniVersion".into(), version.as_str().into());
        json!(self)
    }

    fn render_old(self, version: Version) -> Value {
        let mut result = json!({ "cniVersion": version.as_str(), "dns": self.dns });
        for (family, key) in OLD_KEYS {
            if let Some(ip) = self.ips.iter().find(|ip| Family::of_range(ip.address) == family) {
                let routes = self.routes.iter().filter(|route| Family::of_range(route.dst) == family);
                result[key] =
                    json!(OldIp { ip: ip.address, gateway: ip.gateway, routes: routes.cloned().collect() });
            }
        }
        result
    }
}

fn null_as_empty<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}
