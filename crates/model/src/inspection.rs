//! One node as it is, whichever network plugin it has. Bundles hold these types, so they only ever grow,
//! and they have no room for a file's text, which may hold credentials.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::ObjectName;

/// What was read, or why it could not be.
pub type Seen<T> = Result<T, String>;

/// Paths are as the node has them, not as a container does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub cni: Cni,
    /// Of the network that the runtime uses.
    pub pools: Seen<Vec<Pool>>,
    pub links: Seen<Vec<Link>>,
    /// The main table.
    pub routes: Seen<Vec<Route>>,
    pub firewall: Seen<Firewall>,
    pub conntrack: Seen<Conntrack>,
    /// Whether kube-proxy, or a program that has it built in, runs. An agent sees no other process.
    pub kube_proxy_runs: Option<bool>,
    /// A few, by their path under `/proc/sys/net`.
    pub sysctls: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cni {
    /// An agent does not see the runtime's configuration, and takes its own folders for the runtime's.
    pub runtime: Seen<Runtime>,
    pub configurations: ConfigurationFolder,
    pub binaries: Vec<BinaryFolder>,
    /// Customary folders that the runtime does not read, as far as they hold anything.
    pub stray_configurations: Vec<ConfigurationFolder>,
    pub stray_binaries: Vec<BinaryFolder>,
}

impl Cni {
    /// containerd takes the first file, usable or not. CRI-O takes the first that it can use.
    pub fn chosen(&self) -> Option<&ConfigurationFile> {
        let files = self.configurations.files.as_deref().unwrap_or_default();
        let usable = |file: &&ConfigurationFile| {
            file.network.as_ref().is_ok_and(|network| network.programs().all(|name| self.has_program(name)))
        };
        let skips = self.runtime.as_ref().is_ok_and(|runtime| runtime.kind == RuntimeKind::CriO);
        files.iter().filter(|_| skips).find(usable).or(files.first())
    }

    pub fn network(&self) -> Option<&Network> {
        self.chosen()?.network.as_ref().ok()
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.binaries.iter().any(|folder| folder.has_program(name))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    pub kind: RuntimeKind,
    /// The last file that names a CNI folder, or else the main one.
    pub file: String,
    /// It raises `lo` through a plugin named `loopback`.
    pub needs_loopback: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RuntimeKind {
    #[serde(rename = "containerd")]
    Containerd,
    #[serde(rename = "CRI-O")]
    CriO,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigurationFolder {
    pub path: String,
    /// Those that a runtime looks at, by name. A folder that does not exist has none.
    pub files: Seen<Vec<ConfigurationFile>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigurationFile {
    pub name: String,
    /// Or why a runtime refuses the file.
    pub network: Result<Network, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub name: String,
    /// Never empty. The first wires the pod.
    pub plugins: Vec<Plugin>,
}

impl Network {
    /// The binaries that a pod's start runs.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        self.plugins.iter().flat_map(|plugin| [Some(plugin.kind.as_str()), plugin.ipam.as_deref()]).flatten()
    }

    pub fn has_plugin(&self, kind: &str) -> bool {
        self.plugins.iter().any(|plugin| plugin.kind == kind)
    }

    pub fn has_capability(&self, name: &str) -> bool {
        self.plugins.iter().flat_map(|plugin| &plugin.capabilities).any(|other| other == name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plugin {
    #[serde(rename = "type")]
    pub kind: String,
    pub ipam: Option<String>,
    /// Those that are switched on.
    pub capabilities: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BinaryFolder {
    pub path: String,
    /// By name, whether each file is executable.
    pub files: Seen<BTreeMap<String, bool>>,
}

impl BinaryFolder {
    pub fn has_program(&self, name: &str) -> bool {
        self.files.as_ref().is_ok_and(|files| files.get(name) == Some(&true))
    }
}

/// Ranges of one family, from which each pod gets one address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub keeper: Keeper,
    /// Where the records are.
    pub path: String,
    pub ranges: Vec<IpNet>,
    pub capacity: u64,
    pub leases: Vec<Lease>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Keeper {
    Podwire,
    HostLocal,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub address: IpAddr,
    /// Only podwire records these two.
    pub pod: Option<ObjectName>,
    pub link: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub up: bool,
    pub mtu: u32,
    /// It is tied to another link, as a pod's veth is.
    pub paired: bool,
    /// The UDP port of a VXLAN device.
    pub vxlan: Option<u16>,
    pub addresses: Vec<IpNet>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub destination: IpNet,
    /// False for a blackhole, and for an unreachable or prohibited destination.
    pub delivers: bool,
    pub gateway: Option<IpAddr>,
    pub link: Option<String>,
    pub metric: u32,
    pub mtu: Option<u32>,
    /// It is podwire's.
    pub ours: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conntrack {
    pub entries: u64,
    pub limit: u64,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Firewall {
    /// Other programs' tables that filter.
    pub tables: Vec<Table>,
    pub has_podwire: bool,
    /// The chains from which kube-proxy's Service rules hang.
    pub kube_proxy: Vec<ChainName>,
    /// The tables of iptables-legacy that are loaded. Their rules are not read.
    pub legacy_tables: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChainName {
    pub family: TableFamily,
    pub table: String,
    pub chain: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TableFamily {
    Ip,
    Ip6,
    Inet,
}

impl TableFamily {
    pub fn keyword(self) -> &'static str {
        match self {
            TableFamily::Ip => "ip",
            TableFamily::Ip6 => "ip6",
            TableFamily::Inet => "inet",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub family: TableFamily,
    pub name: String,
    /// The filter chains that have a hook, and those that they lead to, as far as there was room.
    pub chains: BTreeMap<String, Chain>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chain {
    pub hook: Option<Hook>,
    pub drops_by_default: bool,
    /// Those that have a verdict.
    pub rules: Vec<Rule>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub handle: u64,
    /// All must hold.
    pub conditions: Vec<Condition>,
    pub verdict: Verdict,
    /// What its counter says.
    pub packets: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub test: Test,
    pub negated: bool,
}

/// Holds when the packet has one of the values.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Test {
    Source(Vec<RangeInclusive<IpAddr>>),
    Destination(Vec<RangeInclusive<IpAddr>>),
    Protocol(Vec<RangeInclusive<u16>>),
    Port(Vec<RangeInclusive<u16>>),
    /// A name may end in `*`.
    InLink(Vec<String>),
    OutLink(Vec<String>),
    /// It is the first packet of a connection.
    New,
    Ipv4,
    /// Its destination is one of the node's own addresses.
    ToNode,
    /// Holds for no first packet of a plain, untranslated connection, as a test for a broadcast does not.
    Never,
    /// Not understood. The word is the kernel's name for the expression.
    Other(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Accept,
    Drop,
    Reject,
    Return,
    Jump(String),
    Goto(String),
    /// Not understood, so it may be any.
    Other,
}
