//! What one Service asks of this node.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use podwire_model::cluster::{EndpointSlice, Service, ServicePort, TrafficPolicy};
use podwire_model::settings::ServiceSettings;
use podwire_model::tables::{Action, Frontend, FrontendKey, FrontendKind, HealthCheck};
use podwire_model::{Family, Kind, ObjectRef, Problem};

use crate::backends::Candidates;
use crate::surroundings::Surroundings;

#[derive(Debug, Default)]
pub(crate) struct Demands {
    pub frontends: Vec<(FrontendKey, Arc<Frontend>)>,
    pub health_check: Option<(u16, HealthCheck)>,
    pub problems: Vec<Problem>,
}

pub(crate) fn demands(
    service: &Service,
    slices: &[EndpointSlice],
    around: &Surroundings,
    pod_ranges: &[IpNet],
    settings: &ServiceSettings,
) -> Demands {
    let mut builder = Builder { service, slices, around, pod_ranges, settings, demands: Demands::default() };
    if !service.other_proxy && !service.cluster_ips.is_empty() {
        builder.build();
    }
    builder.demands
}

struct Builder<'a> {
    service: &'a Service,
    slices: &'a [EndpointSlice],
    around: &'a Surroundings,
    pod_ranges: &'a [IpNet],
    settings: &'a ServiceSettings,
    demands: Demands,
}

impl Builder<'_> {
    fn build(&mut self) {
        let service = self.service;
        let balancers = service.balancer_ips.iter().map(|&address| (FrontendKind::LoadBalancer, address));
        let externals = service.external_ips.iter().map(|&address| (FrontendKind::ExternalIp, address));
        let outward: Vec<_> =
            balancers.chain(externals).filter(|&(kind, address)| self.accept(kind, address)).collect();
        for &cluster_ip in &service.cluster_ips {
            for port in &service.ports {
                self.add_port(cluster_ip, port, &outward);
            }
        }
        self.demands.health_check = service.health_check_port.map(|port| (port, self.health_check()));
    }

    fn add_port(&mut self, cluster_ip: IpAddr, port: &ServicePort, outward: &[(FrontendKind, IpAddr)]) {
        let (service, around) = (self.service, self.around);
        let family = Family::of(cluster_ip);
        let candidates = Candidates::new(self.slices, port, family, &around.node, around.zone.as_ref());
        let key = |address, number| FrontendKey { address, protocol: port.protocol, port: number };

        let action = candidates.action(service.internal_policy);
        let serving = candidates.serving();
        let internal = Frontend {
            service: service.name.clone(),
            port_name: port.name.clone(),
            kind: FrontendKind::ClusterIp,
            outside: None,
            masquerade_pods: self.settings.masquerade_all,
            sources: Vec::new(),
            affinity: service.affinity,
            // The two lists are nearly always the same, and then are kept once.
            serving: match &action {
                Action::Forward(backends) if *backends == serving => backends.clone(),
                _ => serving,
            },
            action,
        };

        let node_port =
            port.node_port.map(|number| (FrontendKind::NodePort, key(family.unspecified(), number)));
        let addresses = outward.iter().filter(|(_, address)| Family::of(*address) == family);
        for (kind, key) in addresses.map(|&(kind, address)| (kind, key(address, port.port))).chain(node_port)
        {
            if around.is_api_server(key, self.settings) {
                let cause =
                    format!("{key} is the API server's own endpoint, and would cut this node off from it");
                self.refuse("AddressRefused", cause, "use another address or port");
                continue;
            }
            let local = service.external_policy == TrafficPolicy::Local;
            let frontend = Frontend {
                kind,
                action: candidates.action(TrafficPolicy::Cluster),
                outside: local.then(|| candidates.action(TrafficPolicy::Local)),
                masquerade_pods: !local,
                sources: if kind == FrontendKind::LoadBalancer {
                    self.sources(key.address)
                } else {
                    Vec::new()
                },
                ..internal.clone()
            };
            self.demands.frontends.push((key, Arc::new(frontend)));
        }
        self.demands.frontends.push((key(cluster_ip, port.port), Arc::new(internal)));
    }

    /// Whether an external or balancer address may be captured; says why not.
    fn accept(&mut self, kind: FrontendKind, address: IpAddr) -> bool {
        let family = Family::of(address);
        let balancer = kind == FrontendKind::LoadBalancer;
        let what = if balancer { "load-balancer address" } else { "external IP" };
        let (why, fix) = if !balancer && !self.settings.external_ips {
            (
                "external IPs are switched off".into(),
                "use a LoadBalancer Service, or set services.externalIPs=true",
            )
        } else if family.first(&self.service.cluster_ips).is_none() {
            (
                format!("the Service has no {family} ClusterIP"),
                "remove the address, or add its family to ipFamilies",
            )
        } else if address.is_unspecified() || address.is_loopback() || address.is_multicast() {
            ("no client can connect to it".into(), "use an ordinary unicast address")
        } else if let Some(range) = self.around.service_ranges.iter().find(|range| range.contains(&address)) {
            (format!("it lies in the Service range {range}"), "use an address outside that range")
        } else if !balancer && crate::is_within(self.pod_ranges, address) {
            ("it lies in a node's pod range".into(), "use an address outside the pod network")
        } else {
            if balancer && !self.service.source_ranges.is_empty() && self.sources(address).is_empty() {
                let cause = format!(
                    "loadBalancerSourceRanges has no {family} range, so {address} is open to every source"
                );
                self.refuse("SourceRangesIncomplete", cause, &format!("add an {family} range"));
            }
            return true;
        };
        self.refuse("AddressRefused", format!("the {what} {address} is not served, because {why}"), fix);
        false
    }

    fn sources(&self, balancer: IpAddr) -> Vec<IpNet> {
        let of_family = |range: &IpNet| Family::of_range(*range) == Family::of(balancer);
        let mut ranges: Vec<IpNet> = self.service.source_ranges.iter().copied().filter(of_family).collect();
        // A node that holds the balancer address itself also sends from it.
        if ranges.iter().any(|range| self.around.node_addresses.iter().any(|address| range.contains(address)))
        {
            ranges.push(balancer.into());
        }
        IpNet::aggregate(&ranges)
    }

    fn health_check(&self) -> HealthCheck {
        let endpoints = self.slices.iter().flat_map(|slice| &slice.endpoints);
        let local: BTreeSet<IpAddr> = endpoints
            .filter(|endpoint| endpoint.ready && endpoint.node.as_ref() == Some(&self.around.node))
            .map(|endpoint| endpoint.address)
            .collect();
        // A dual-stack pod is one endpoint, not two.
        let ipv4 = local.iter().filter(|address| address.is_ipv4()).count();
        HealthCheck { service: self.service.name.clone(), local_endpoints: ipv4.max(local.len() - ipv4) }
    }

    fn refuse(&mut self, reason: &str, cause: String, fix: &str) {
        let object = ObjectRef::new(Kind::Service, &self.service.name);
        self.demands.problems.push(object.problem(reason, cause, fix));
    }
}
