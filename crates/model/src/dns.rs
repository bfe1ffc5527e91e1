//! The settings of cluster DNS, under `dns` in the chart's values.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DnsSettings {
    pub enabled: bool,
    /// Without one, the ClusterIPs of the Service `kube-system/kube-dns`.
    pub address: Option<IpAddr>,
    pub domain: String,
    pub pod_records: PodRecords,
}

impl Default for DnsSettings {
    fn default() -> DnsSettings {
        DnsSettings {
            enabled: true,
            address: None,
            domain: "cluster.local".into(),
            pod_records: PodRecords::Insecure,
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
