//! All that a Service's rules depend on besides itself and its slices. It seldom changes.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use podwire_model::settings::ServiceSettings;
use podwire_model::tables::FrontendKey;
use podwire_model::{Family, Name, ObjectName, Protocol};

use crate::cluster::Cluster;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Surroundings {
    pub node: Name,
    pub zone: Option<Name>,
    pub node_addresses: Vec<IpAddr>,
    pub service_ranges: Vec<IpNet>,
    pub api_servers: BTreeSet<SocketAddr>,
}

pub(crate) fn api_service() -> ObjectName {
    ObjectName::new("default", "kubernetes")
}

impl Surroundings {
    pub fn of(node: &Name, cluster: &Cluster, settings: &ServiceSettings, api_server: &[SocketAddr]) -> Self {
        let mut ranges = settings.ranges.clone();
        if ranges.is_empty() {
            ranges.extend(cluster.service_cidrs.values().flatten());
        }
        let mut api_servers = BTreeSet::from_iter(api_server.iter().copied());
        for slice in cluster.slices_of(&api_service()) {
            for endpoint in &slice.endpoints {
                api_servers.extend(slice.ports.iter().map(|it| SocketAddr::new(endpoint.address, it.port)));
            }
        }
        let object = cluster.nodes.get(node);
        Surroundings {
            node: node.clone(),
            zone: object.and_then(|node| node.zone.clone()),
            node_addresses: object.map(|node| node.addresses.clone()).unwrap_or_default(),
            service_ranges: IpNet::aggregate(&ranges),
            api_servers,
        }
    }

    /// A NodePort takes its number on this node's addresses.
    pub fn is_api_server(&self, key: FrontendKey, settings: &ServiceSettings) -> bool {
        let is_own = |address: IpAddr| {
            self.node_addresses.contains(&address) || settings.localhost_node_ports && address.is_loopback()
        };
        let takes = |address: IpAddr| match key.address.is_unspecified() {
            true => Family::of(address) == Family::of(key.address) && is_own(address),
            false => address == key.address,
        };
        key.protocol == Protocol::Tcp
            && self.api_servers.iter().any(|it| it.port() == key.port && takes(it.ip()))
    }
}
