//! The DNS records of one Service.

use std::collections::{BTreeMap, BTreeSet};

use podwire_model::cluster::{EndpointSlice, Service};
use podwire_model::names::{EndpointGroup, NamedEndpoint, NamedPort, ServiceNames};

/// `slices` are the Service's own, in any order.
pub(crate) fn service_names(service: &Service, slices: &[EndpointSlice]) -> ServiceNames {
    if let Some(target) = &service.external_name {
        let target = target.strip_suffix('.').unwrap_or(target).to_ascii_lowercase();
        return ServiceNames { external_name: Some(target.into()), ..ServiceNames::default() };
    }
    let ports = service.ports.iter();
    ServiceNames {
        cluster_ips: service.cluster_ips.clone(),
        external_name: None,
        ports: ports
            .map(|p| NamedPort { name: p.name.clone(), protocol: p.protocol, port: p.port })
            .collect(),
        groups: groups(slices),
    }
}

/// How endpoints are spread over slices is an accident of history, so slices with equal ports merge.
fn groups(slices: &[EndpointSlice]) -> Box<[EndpointGroup]> {
    let mut groups: BTreeMap<BTreeSet<NamedPort>, BTreeSet<NamedEndpoint>> = BTreeMap::new();
    for slice in slices {
        let ready = slice.endpoints.iter().filter(|endpoint| endpoint.ready);
        groups.entry(slice.ports.iter().cloned().collect()).or_default().extend(ready.map(|endpoint| {
            NamedEndpoint { address: endpoint.address, hostname: endpoint.hostname.clone().map(Box::new) }
        }));
    }
    groups.retain(|_, endpoints| !endpoints.is_empty());
    let group = |(ports, endpoints)| EndpointGroup { ports: exact(ports), endpoints: exact(endpoints) };
    let mut merged = Vec::with_capacity(groups.len());
    merged.extend(groups.into_iter().map(group));
    merged.into()
}

/// `collect` allocates room for four and then shrinks, which leaves a hole in the heap per Service.
fn exact<T>(set: BTreeSet<T>) -> Box<[T]> {
    let mut items = Vec::with_capacity(set.len());
    items.extend(set);
    items.into()
}

#[cfg(test)]
mod tests {
    use podwire_model::cluster::{Endpoint, EndpointPort};

    use super::*;

    fn slice(port: u16, hosts: &[u8]) -> EndpointSlice {
        EndpointSlice {
            ports: vec![EndpointPort { port, ..EndpointPort::default() }],
            endpoints: hosts.iter().map(|&host| Endpoint::ready([10, 0, 0, host].into())).collect(),
            ..EndpointSlice::default()
        }
    }

    #[test]
    fn the_order_and_split_of_slices_do_not_matter() {
        let service = Service::default();
        let split = service_names(&service, &[slice(81, &[4]), slice(80, &[3, 1]), slice(80, &[2, 1])]);
        let whole = service_names(&service, &[slice(80, &[1, 2, 3]), slice(81, &[4]), slice(82, &[])]);
        assert_eq!(split, whole);
        assert_eq!(split.endpoints().count(), 4);
    }

    #[test]
    fn dns_4_endpoints_that_are_not_ready_have_no_names() {
        let mut slice = slice(80, &[1]);
        slice.endpoints[0].ready = false;
        assert!(service_names(&Service::default(), &[slice]).groups.is_empty());
    }

    #[test]
    fn dns_7_an_external_name_is_all_that_its_service_has() {
        let service = Service { external_name: Some("DB.example.".into()), ..Service::default() };
        let expected = ServiceNames { external_name: Some("db.example".into()), ..ServiceNames::default() };
        assert_eq!(service_names(&service, &[slice(80, &[1])]), expected);
    }
}
