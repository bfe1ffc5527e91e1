//! The frontend of a Service at which a connection is translated, for clients inside and outside.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use podwire_model::cluster::TrafficPolicy;
use podwire_model::dns::DNS_PORT;
use podwire_model::facts::{Service, ServiceKind};
use podwire_model::tables::{FrontendKey, FrontendKind};
use podwire_model::{Family, Kind, Name, ObjectRef};
use serde_json::json;

use super::Path;
use super::objects::node_at;
use super::{Door, Layer, Step, Stop, Turn, Walk};
use crate::Fix;
use crate::words::some_of;

impl<'a> Walk<'a> {
    pub(super) fn enter_from_outside(&mut self, service: &'a Service) -> Result<Path<'a>, Stop> {
        let name = &service.name;
        if let Some(address) =
            self.source.choose(&[&service.balancer_ips[..], &service.external_ips].concat())
        {
            return self.through(service, address);
        }
        self.choose_service_port(service)?;
        let port = &service.ports[self.port_index(service, false)?];
        let door = self
            .entry_node(service, &[])
            .and_then(|node| self.source.choose(&self.cluster.node(&node)?.addresses));
        if service.kind == ServiceKind::LoadBalancer && service.balancer.is_empty() {
            let redial = |(address, number): (IpAddr, _)| {
                self.question.redial(&address.to_string(), port.protocol, number)
            };
            self.pending(service, door.zip(port.node_port).map(redial))?;
        }
        let Some((address, node_port)) = door.zip(port.node_port) else {
            let fix = Fix::patch(
                "open it on every node's address",
                "service",
                name,
                json!({"spec": {"type": "NodePort"}}),
            );
            return Err(self
                .service_fault(
                    service,
                    format!("Service {name} can be reached only from inside the cluster"),
                    fix,
                )
                .into());
        };
        self.port = Some((port.protocol, node_port));
        self.translate(service, address)
    }

    /// Where a balancer may send an outside client. Of the nodes that it may pick, one with the longer way,
    /// because a pod's own node passes its ingress policy unasked. An empty `among` restricts nothing.
    fn entry_node(&self, service: &Service, among: &[Name]) -> Option<Name> {
        let endpoints = self.cluster.slices_of(&service.name).flat_map(|slice| &slice.endpoints);
        let hosts: BTreeSet<_> = endpoints.filter(|it| it.ready).filter_map(|it| it.node.as_ref()).collect();
        let local = service.external_policy == TrafficPolicy::Local;
        let nodes = self.cluster.nodes.iter().filter(|node| !node.addresses.is_empty());
        nodes
            .filter(|node| among.is_empty() || among.contains(&node.name))
            .min_by_key(|node| (!node.ready, hosts.contains(&node.name) != local))
            .map(|node| node.name.clone())
    }

    pub(super) fn through(&mut self, service: &'a Service, address: IpAddr) -> Result<Path<'a>, Stop> {
        self.choose_service_port(service)?;
        if self.source.node.is_none() && service.cluster_ips.contains(&address) {
            let cause = format!("{address} is a ClusterIP, which outside hosts have no route to");
            return Err(self
                .service_fault(
                    service,
                    cause,
                    self.question
                        .redial_host(&format!("{}/svc/{}", service.name.namespace, service.name.name)),
                )
                .into());
        }
        self.translate(service, address)
    }

    fn translate(&mut self, service: &'a Service, address: IpAddr) -> Result<Path<'a>, Stop> {
        let name = &service.name;
        let holder = node_at(self.cluster, address).map(|node| node.name.clone());
        let is_node_port = holder.is_some()
            && service.ports.iter().any(|it| it.node_port.map(|port| (it.protocol, port)) == self.port);
        let node = match holder.or(self.source.node.clone()) {
            Some(node) => node,
            None => {
                let announcers = self.announcers(service, address)?;
                self.entry_node(service, &announcers).unwrap_or_default()
            }
        };
        let compiled = self.inquiry.compiled_for(&node);
        let tables = compiled.tables();
        if tables.network.dns_addresses.contains(&address)
            && self.port.is_some_and(|(_, port)| port == DNS_PORT)
        {
            self.steps.push(Step::ok(
                Layer::Service,
                format_args!("each node's own agent answers DNS at {address}"),
            ));
            return Ok((None, vec![self.backend_at(address, self.port)]));
        }
        self.dialled = Some(address);
        self.knock_at_door();
        let index = self.port_index(service, is_node_port)?;
        let (protocol, port) = self.port.unwrap_or_default();
        let key = FrontendKey {
            address: if is_node_port { Family::of(address).unspecified() } else { address },
            protocol,
            port,
        };
        if service.other_proxy {
            return Err(Step::unknown(
                Layer::Service,
                format_args!("Service {name} is left to another proxy, by its label service-proxy-name"),
            )
            .into());
        }
        let Some(frontend) =
            tables.frontends.get(&key).filter(|it| it.service == *name && it.kind != FrontendKind::Dns)
        else {
            let problem = tables
                .problems
                .get(&ObjectRef { kind: Kind::Service, name: name.clone() })
                .and_then(|all| all.first());
            let cause = problem.map_or(format!("Service {name} is not served at {key}"), |it| {
                format!("Service {name}: {}", it.cause)
            });
            let fix =
                problem.map_or("dial an address of one of the Service's ipFamilies", |problem| &problem.fix);
            return Err(self.service_fault(service, cause, Fix::words(fix)).into());
        };
        let client = self.source.address_towards(address);
        if !frontend.sources.is_empty() && client.is_unspecified() {
            let text = format!(
                "Service {name} admits only {}; give the client's address as FROM",
                some_of(&frontend.sources)
            );
            self.steps.push(Step::unknown(Layer::Service, text));
        } else if !frontend.sources.is_empty()
            && !frontend.sources.iter().any(|range| range.contains(&client))
        {
            let range = ipnet::IpNet::from(client);
            let patch = json!([{"op": "add", "path": "/spec/loadBalancerSourceRanges/-", "value": range}]);
            let cause = format!(
                "the loadBalancerSourceRanges of Service {name} admit only {}, not {client}",
                some_of(&frontend.sources)
            );
            return Err(self
                .service_fault(service, cause, Fix::patch("admit the client", "service", name, patch))
                .into());
        }
        let at_home = self.source.node.as_ref() == Some(&node);
        let outside = frontend.outside.as_ref().filter(|_| !at_home);
        let keeps_source =
            outside.is_some() || at_home && self.source.own_pod().is_some() && !frontend.masquerade_pods;
        let action = outside.unwrap_or(&frontend.action).clone();
        let (masquerades, what) = (!keeps_source, format!("Service {name}"));
        self.turn = Some(Turn { node: node.clone(), address, masquerades, what });
        let door =
            Door { service, index, key, address, node, action, outside: outside.is_some(), masquerades };
        let at = match frontend.kind {
            FrontendKind::NodePort => format!("NodePort {port}/{protocol} on {}", door.node),
            FrontendKind::ClusterIp | FrontendKind::Dns => format!("port {port}/{protocol}"),
            FrontendKind::LoadBalancer | FrontendKind::ExternalIp => {
                format!("{} on {}", SocketAddr::new(address, port), door.node)
            }
        };
        let onward = service.targets.get(index).filter(|_| !service.selector.is_empty());
        let onward = onward.map_or("its endpoints' port".into(), |target| format!("targetPort {target}"));
        self.steps.push(Step::ok(Layer::Service, format_args!("Service {name} leads {at} to {onward}")));
        let backends = self.endpoints(&door)?;
        Ok((Some(door), backends))
    }

    pub(super) fn other_family(&self, service: &Service) -> Step {
        let cause = format!("Service {} has no address of the client's family", service.name);
        let patch = json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}});
        self.service_fault(
            service,
            cause,
            Fix::patch("give it both families", "service", &service.name, patch),
        )
    }

    pub(super) fn service_fault(&self, service: &Service, cause: String, fix: Fix) -> Step {
        Step::broken(Layer::Service, cause, fix).at(self.cluster.origin(Kind::Service, &service.name))
    }
}
