//! The settings of cluster DNS, under `dns` in the chart's values.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ObjectName;

pub const DNS_PORT: u16 = 53;

/// The Service whose address the kubelets give to pods as their resolver's.
pub fn dns_service() -> ObjectName {
    ObjectName::new("kube-system", "kube-dns")
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DnsSettings {
    pub enabled: bool,
    /// Without one, the ClusterIPs of the Service `kube-system/kube-dns`.
    pub address: Option<IpAddr>,
    pub domain: String,
    pub pod_records: PodRecords,
    /// Seconds, for cluster records and `hosts`.
    pub ttl: u32,
    /// Who is asked about outside names. Without any, the servers in the node's resolver file.
    pub upstreams: Vec<Upstream>,
    pub upstream_order: UpstreamOrder,
    /// Upstreams are asked over TCP, whatever the client used.
    pub force_tcp: bool,
    /// How many queries may wait for upstreams at once.
    pub max_concurrent: u32,
    /// Domains that have upstreams of their own. The longest match wins.
    pub stub_domains: BTreeMap<String, Vec<Upstream>>,
    /// Names with fixed addresses.
    pub hosts: BTreeMap<String, Vec<IpAddr>>,
    /// The first that matches a question applies.
    pub rewrites: Vec<Rewrite>,
    pub cache: CacheSettings,
    /// The server walks a pod's search path for it, so that a lookup takes one round trip.
    pub autopath: bool,
}

impl DnsSettings {
    /// Whether the server must know all pods of the cluster.
    pub fn needs_pods(&self) -> bool {
        self.enabled && self.pod_records == PodRecords::Verified
    }

    /// Keeps the four values that only a restart can change, and takes all others from `other`.
    pub fn with_live_values_of(&self, other: DnsSettings) -> DnsSettings {
        let DnsSettings { enabled, address, domain, pod_records, .. } = self.clone();
        DnsSettings { enabled, address, domain, pod_records, ..other }
    }
}

impl Default for DnsSettings {
    fn default() -> DnsSettings {
        DnsSettings {
            enabled: true,
            address: None,
            domain: "cluster.local".into(),
            pod_records: PodRecords::Insecure,
            ttl: 30,
            upstreams: Vec::new(),
            upstream_order: UpstreamOrder::Random,
            force_tcp: false,
            max_concurrent: 1000,
            stub_domains: BTreeMap::new(),
            hosts: BTreeMap::new(),
            rewrites: Vec::new(),
            cache: CacheSettings::default(),
            autopath: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PodRecords {
    Insecure,
    Verified,
    Disabled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UpstreamOrder {
    Random,
    Sequential,
}

/// The cache of upstreams' answers. Either value at zero turns it off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct CacheSettings {
    /// In answers.
    pub size: u32,
    /// The longest that an answer is kept, in seconds.
    pub ttl: u32,
}

impl Default for CacheSettings {
    fn default() -> CacheSettings {
        CacheSettings { size: 10_000, ttl: 30 }
    }
}

/// Answers a question about one name with the records of another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewrite {
    #[serde(default, rename = "match")]
    pub kind: RewriteKind,
    pub from: String,
    /// After a regular expression, `{1}` stands for its first group.
    pub to: String,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RewriteKind {
    #[default]
    Exact,
    Prefix,
    Suffix,
    Substring,
    Regex,
}

/// A DNS server, written as an address with an optional port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Upstream(pub SocketAddr);

impl FromStr for Upstream {
    type Err = String;

    fn from_str(text: &str) -> Result<Upstream, String> {
        match text
            .parse::<IpAddr>()
            .map(|address| (address, DNS_PORT).into())
            .or_else(|_| text.parse::<SocketAddr>())
        {
            Ok(server) if server.port() != 0 => Ok(Upstream(server)),
            _ => Err(format!(
                "{text:?} is not a server address such as 10.0.0.2, 10.0.0.2:5353 or [fd00::2]:5353"
            )),
        }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            SocketAddr::V6(server) if server.scope_id() != 0 => server.fmt(f),
            server if server.port() == DNS_PORT => server.ip().fmt(f),
            server => server.fmt(f),
        }
    }
}

serialized_as_text!(Upstream);
