//! Services: what is refused of them, and whether each leads anywhere.

use std::collections::BTreeSet;

use podwire_model::dns::dns_service;
use podwire_model::facts::{BALANCING_KINDS, Service, ServiceKind};
use podwire_model::{Kind, ObjectName};

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient, agents, closed_ports, endpoints, ports, ranges};
use crate::Fix;

pub fn check(patient: &Patient, book: &mut Casebook) {
    refused(patient, book);
    book.counted(Layer::Service, "", patient.services.len(), "Service");
    let (mut search, mut with_endpoints, mut listening) = (endpoints::Search::new(patient), 0, 0);
    for service in patient.services.iter().filter(|service| has_backends(patient, service)) {
        if !patient.knows("Pod", &service.name.namespace) {
            continue;
        }
        with_endpoints += 1;
        let pods = patient.selected_by(service);
        if endpoints::check(patient, book, &mut search, service, &pods) {
            listening += usize::from(ports::check(patient, book, service, &pods));
            if patient.may_enforce() {
                closed_ports::check(patient, book, service, &pods);
            }
        }
    }
    if with_endpoints == 0 && patient.knows("Service", "") && patient.knows("Pod", "") {
        [Layer::Endpoints, Layer::Listener]
            .into_iter()
            .for_each(|layer| book.checked(layer, "no Service has pods"));
    }
    book.counted(Layer::Endpoints, "endpoints of", with_endpoints, "Service");
    book.counted(Layer::Listener, "target ports of", with_endpoints, "Service");
    book.counted(Layer::Listener, "sockets behind", listening, "Service");
}

fn has_backends(patient: &Patient, service: &Service) -> bool {
    let is_dns = service.name == dns_service();
    // Agents answer on this one's address themselves, and a simulation has only invented these two.
    let answered = is_dns && patient.has_podwire && patient.settings_or_default().dns.enabled;
    let stand_in = (is_dns || service.name == ObjectName::new("default", "kubernetes"))
        && (service.invented && patient.origin(Kind::Service, &service.name).is_none()
            || service.selector.is_empty());
    service.kind != ServiceKind::ExternalName && !answered && !stand_in
}

/// Adds the Service and its manifest to a finding.
pub fn about(patient: &Patient, service: &Service, finding: Finding) -> Finding {
    finding.at("Service", &service.name).seen_all(patient.written_at(Kind::Service, &service.name))
}

fn refused(patient: &Patient, book: &mut Casebook) {
    let speaks_bgp = patient.settings_or_default().speaks_bgp();
    let problems: BTreeSet<_> =
        patient.tables.problems.values().flatten().chain(agents::problems(patient)).collect();
    for problem in problems.into_iter().filter(|problem| !ranges::tells_of(problem)) {
        let object = &problem.object;
        // MetalLB's resources are MetalLB's business until podwire reads them.
        if BALANCING_KINDS.contains(&object.kind) && !object.name.namespace.is_empty() && !speaks_bgp {
            continue;
        }
        let layer = match object.kind {
            Kind::Node | Kind::ServiceCIDR => Layer::Node,
            Kind::Pod | Kind::PodPool | Kind::PodBlock => Layer::Pod,
            Kind::BGPPeer | Kind::Secret => Layer::Route,
            Kind::EndpointSlice => Layer::Endpoints,
            Kind::Namespace | Kind::NetworkPolicy | Kind::ClusterNetworkPolicy => Layer::IngressPolicy,
            Kind::Service
            | Kind::IPAddressPool
            | Kind::L2Advertisement
            | Kind::BGPAdvertisement
            | Kind::Community => Layer::Service,
            Kind::HTTPPolicy
            | Kind::Ingress
            | Kind::IngressClass
            | Kind::GatewayClass
            | Kind::Gateway
            | Kind::HTTPRoute
            | Kind::GRPCRoute
            | Kind::ReferenceGrant => Layer::Http,
        };
        let verb = if patient.has_podwire { "refuses" } else { "would refuse" };
        let finding = Finding::error(
            Fault::ObjectRefused,
            format_args!("in {object}, {}", problem.cause),
            Fix::words(&problem.fix),
        )
        .only_if(patient.has_podwire)
        .at(object.kind, &object.name)
        .seen(format_args!("podwire {verb} that, for the reason {}", problem.reason))
        .seen_all(patient.written_at(object.kind, &object.name));
        book.add(Finding { layer, ..finding });
    }
}
