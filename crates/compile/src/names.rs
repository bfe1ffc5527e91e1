//! The DNS records of one Service.

use podwire_model::cluster::{EndpointSlice, Service};
use podwire_model::names::ServiceNames;

/// `slices` are the Service's own, in order of name.
pub(crate) fn service_names(service: &Service, _slices: &[&EndpointSlice]) -> ServiceNames {
    ServiceNames { cluster_ips: service.cluster_ips.clone() }
}
