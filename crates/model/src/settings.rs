//! The agent's configuration file. Its keys are the chart's values of the same names.

use std::net::{Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::balancer::AddressRange;
use crate::blocks::PoolSettings;
use crate::dns::DnsSettings;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub routing: Routing,
    pub fast_path: bool,
    /// The MTU of the network between nodes. Without one, the uplink's.
    pub mtu: Option<u32>,
    /// Destinations that see pods' own addresses, besides the nodes' pod ranges.
    pub no_masquerade: Vec<IpNet>,
    pub services: ServiceSettings,
    pub dns: DnsSettings,
    pub policy: PolicySettings,
    pub load_balancer: BalancerSettings,
    pub bgp: BgpSettings,
    pub pod_pools: PoolSettings,
    pub ingress: IngressSettings,
    pub http_policy: HttpPolicySettings,
    pub conntrack: ConntrackSettings,
    /// Serves `/healthz` and `/livez`. Without one, kube-proxy's 10256, or 10456 beside kube-proxy.
    pub health_port: Option<u16>,
    /// Serves `/metrics`. Without one, kube-proxy's 127.0.0.1:10249, or port 10449 beside kube-proxy.
    pub metrics_address: Option<SocketAddr>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            routing: Routing::Vxlan,
            fast_path: true,
            mtu: None,
            no_masquerade: Vec::new(),
            services: ServiceSettings::default(),
            dns: DnsSettings::default(),
            policy: PolicySettings::default(),
            load_balancer: BalancerSettings::default(),
            bgp: BgpSettings::default(),
            pod_pools: PoolSettings::default(),
            ingress: IngressSettings::default(),
            http_policy: HttpPolicySettings::default(),
            conntrack: ConntrackSettings::default(),
            health_port: None,
            metrics_address: None,
        }
    }
}

impl Settings {
    pub fn announces_pod_ranges(&self) -> bool {
        self.routing == Routing::Bgp || self.bgp.pod_ranges
    }

    /// Whether there may be anything to tell a BGPPeer.
    pub fn speaks_bgp(&self) -> bool {
        self.load_balancer.active() || self.announces_pod_ranges() || self.bgp.service_ranges
    }

    pub fn health_port(&self) -> u16 {
        self.health_port.unwrap_or(if self.services.enabled { 10256 } else { 10456 })
    }

    pub fn metrics_address(&self) -> SocketAddr {
        let port = if self.services.enabled { 10249 } else { 10449 };
        self.metrics_address.unwrap_or((Ipv4Addr::LOCALHOST, port).into())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Routing {
    /// Every peer through the tunnel.
    Vxlan,
    /// Plain routes to peers on the same link, and the tunnel to the rest.
    Direct,
    /// No tunnel: routers learn the pod ranges by BGP.
    Bgp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct BalancerSettings {
    pub enabled: bool,
    /// A pool that is announced on layer 2. Any address here stands for `enabled` too.
    pub addresses: Vec<AddressRange>,
    /// The `loadBalancerClass` that is served. Without one, the Services that have none.
    pub class: Option<Name>,
    /// The only namespace whose MetalLB resources are read. Empty reads none.
    pub metallb_namespace: Name,
    pub ignore_exclude_label: bool,
}

impl Default for BalancerSettings {
    fn default() -> BalancerSettings {
        BalancerSettings {
            enabled: false,
            addresses: Vec::new(),
            class: None,
            metallb_namespace: "metallb-system".into(),
            ignore_exclude_label: false,
        }
    }
}

impl BalancerSettings {
    pub fn active(&self) -> bool {
        self.enabled || !self.addresses.is_empty()
    }

    pub fn serves(&self, class: Option<&Name>) -> bool {
        self.active() && class == self.class.as_ref().filter(|class| !class.is_empty())
    }
}

/// What is announced besides load-balancer addresses.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct BgpSettings {
    /// With `routing: bgp` they are announced anyway.
    pub pod_ranges: bool,
    pub service_ranges: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServiceSettings {
    pub enabled: bool,
    /// The Service ranges. Without any, those of the cluster's ServiceCIDR objects.
    pub ranges: Vec<IpNet>,
    /// Which of the node's addresses have NodePorts. Empty means all but loopback.
    pub node_port_addresses: Vec<NodePortAddresses>,
    /// NodePorts also answer on 127.0.0.1.
    pub localhost_node_ports: bool,
    #[serde(rename = "externalIPs")]
    pub external_ips: bool,
    /// Pods are masqueraded towards ClusterIPs too.
    pub masquerade_all: bool,
}

impl Default for ServiceSettings {
    fn default() -> ServiceSettings {
        ServiceSettings {
            enabled: true,
            ranges: Vec::new(),
            node_port_addresses: Vec::new(),
            localhost_node_ports: false,
            external_ips: true,
            masquerade_all: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum NodePortAddresses {
    /// The Node's primary address of each family.
    Primary,
    Range(IpNet),
}

impl TryFrom<String> for NodePortAddresses {
    type Error = String;

    fn try_from(text: String) -> Result<NodePortAddresses, String> {
        match text.parse::<IpNet>() {
            Ok(range) => Ok(NodePortAddresses::Range(range.trunc())),
            Err(_) if text == "primary" => Ok(NodePortAddresses::Primary),
            Err(_) => Err(format!("{text:?} is neither a range such as 192.168.0.0/16 nor the word primary")),
        }
    }
}

impl From<NodePortAddresses> for String {
    fn from(addresses: NodePortAddresses) -> String {
        match addresses {
            NodePortAddresses::Primary => "primary".into(),
            NodePortAddresses::Range(range) => range.to_string(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PolicySettings {
    pub enabled: bool,
    /// In the whole cluster, what policy denies is reported and let through.
    pub audit: bool,
    /// Seconds for which a `domainNames` rule admits an address at least, whatever the answer's TTL.
    pub min_domain_ttl: u32,
}

impl Default for PolicySettings {
    fn default() -> PolicySettings {
        PolicySettings { enabled: true, audit: false, min_domain_ttl: 60 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct IngressSettings {
    pub enabled: bool,
    /// Of the IngressClass and the GatewayClass.
    pub class_name: Name,
    /// Other controllers' class names, whose Ingresses are served too.
    pub take_over: Vec<Name>,
    pub access_log: bool,
    /// `NAMESPACE/NAME` of the Secret for hosts that have none. Without one, a self-signed certificate.
    pub default_certificate: Option<Name>,
    /// Those of `podwire ingress --secret-namespace`, for `why` and `doctor`. Without any, all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secret_namespaces: Vec<Name>,
    /// Responses over TLS get `Strict-Transport-Security`.
    pub hsts: bool,
    /// Ingresses get the addresses that serve them. Off while another controller still does that.
    pub update_status: bool,
    /// The addresses or host names for that. Without any, those of the Service.
    pub publish_addresses: Vec<Name>,
}

impl Default for IngressSettings {
    fn default() -> IngressSettings {
        IngressSettings {
            enabled: false,
            class_name: "podwire".into(),
            take_over: Vec::new(),
            access_log: true,
            default_certificate: None,
            secret_namespaces: Vec::new(),
            hsts: true,
            update_status: true,
            publish_addresses: Vec::new(),
        }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpPolicySettings {
    pub enabled: bool,
}

/// kube-proxy's settings and defaults. Zero leaves the kernel's value alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ConntrackSettings {
    pub max_per_core: u32,
    pub min: u32,
    pub tcp_established_seconds: u32,
    pub tcp_close_wait_seconds: u32,
}

impl Default for ConntrackSettings {
    fn default() -> ConntrackSettings {
        ConntrackSettings {
            max_per_core: 32768,
            min: 131_072,
            tcp_established_seconds: 86400,
            tcp_close_wait_seconds: 3600,
        }
    }
}
