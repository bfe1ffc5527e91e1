//! The records as text, for people.

use std::fmt::Display;
use std::net::IpAddr;

use podwire_model::names::NamedPort;
use podwire_model::report::NameRecord;

use super::answer::{SCHEMA_VERSION, SCHEMA_VERSION_TTL, SRV_PRIORITY, SRV_WEIGHT};
use super::{Service, Zone, alias_target, endpoint_label};
use crate::config::Config;

impl Zone {
    /// The records of static hosts and Services, unsorted and with repeats. Names that only spell an
    /// address are left out unless a headless Service leads to them: they would be most of the list.
    pub fn list(&self, config: &Config) -> Vec<NameRecord> {
        let mut list = List { records: Vec::new(), ttl: SCHEMA_VERSION_TTL };
        list.add(format_args!("dns-version.{}", config.domain), "TXT", format_args!("{SCHEMA_VERSION:?}"));
        list.ttl = config.settings.ttl;
        for (name, address) in config.hosts.iter() {
            list.host(&name.to_string(), address);
        }
        for (_, service) in &self.services {
            if let Some(domain) = service.domain(config) {
                list.service(&domain.to_string(), service);
            }
        }
        list.records
    }
}

struct List {
    records: Vec<NameRecord>,
    ttl: u32,
}

impl List {
    fn service(&mut self, name: &str, Service { names, .. }: &Service) {
        if let Some(target) = names.external_name.as_deref().and_then(alias_target) {
            self.add(name, "CNAME", target);
        }
        let headless = names.cluster_ips.is_empty();
        if !headless {
            names.cluster_ips.iter().for_each(|&address| self.host(name, address));
            self.ports(name, &names.ports, name);
        }
        for group in &names.groups {
            for endpoint in group.endpoints.iter().filter(|endpoint| headless || endpoint.hostname.is_some())
            {
                let own_name = format!("{}.{name}", endpoint_label(endpoint));
                self.host(&own_name, endpoint.address);
                if headless {
                    self.address(name, endpoint.address);
                    self.ports(name, &group.ports, &own_name);
                }
            }
        }
    }

    fn ports(&mut self, service: &str, ports: &[NamedPort], target: &str) {
        for NamedPort { name, protocol, port } in ports.iter().filter(|port| !port.name.is_empty()) {
            let protocol = protocol.lowercase();
            self.add(
                format_args!("_{name}._{protocol}.{service}"),
                "SRV",
                format_args!("{SRV_PRIORITY} {SRV_WEIGHT} {port} {target}"),
            );
        }
    }

    fn host(&mut self, name: &str, address: IpAddr) {
        self.address(name, address);
        self.add(hickory_proto::rr::Name::from(address), "PTR", name);
    }

    fn address(&mut self, name: &str, address: IpAddr) {
        self.add(name, if address.is_ipv4() { "A" } else { "AAAA" }, address);
    }

    fn add(&mut self, name: impl Display, record_type: &str, data: impl Display) {
        let (name, data) = (name.to_string(), data.to_string());
        self.records.push(NameRecord { name, record_type: record_type.into(), ttl: self.ttl, data });
    }
}
