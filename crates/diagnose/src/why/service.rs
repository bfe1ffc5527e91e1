//! From a target to its port, the Service that translates it, and the backends behind that.

use std::net::{IpAddr, SocketAddr};

use podwire_model::dns::DNS_PORT;
use podwire_model::facts::{Pod, Service, ServiceKind, TargetPort};
use podwire_model::tables::{FrontendKey, FrontendKind};
use podwire_model::{Family, Kind, Name, ObjectRef, Protocol};
use serde_json::json;

use super::question::{Port, Transport};
use super::report::{port_words, some_of};
use super::{Backend, Door, Layer, Step, Stop, Target, Walk, ends};
use crate::Fix;

const NODE_PORTS: std::ops::RangeInclusive<u16> = 30000..=32767;

type Path<'a> = (Option<Door<'a>>, Vec<Backend<'a>>);

impl<'a> Walk<'a> {
    pub(super) fn backends(&mut self, target: Target<'a>) -> Result<Path<'a>, Stop> {
        match target {
            Target::Service(service) if service.cluster_ips.is_empty() => {
                Ok((None, self.members(service, None)?))
            }
            Target::Member(service, host) => Ok((None, self.members(service, Some(&host))?)),
            Target::Service(service) if self.source.node.is_none() => self.enter_from_outside(service),
            Target::Service(service) => {
                let address =
                    self.source.choose(&service.cluster_ips).ok_or_else(|| self.other_family(service))?;
                self.through(service, address)
            }
            Target::Pods(pods) => self.straight_to(&pods),
            Target::Address(address) => self.at_address(address),
            Target::Outside => {
                self.choose_port(&self.question.typed[1], [])?;
                let address =
                    self.source.addresses.first().map_or(Family::V4, |&it| Family::of(it)).unspecified();
                Ok((None, vec![Backend { address, port: self.port, pod: None, node: None }]))
            }
        }
    }

    /// Settles the port that the client dials. `offered` are the target's, with their names.
    pub(super) fn choose_port(
        &mut self,
        of: &str,
        offered: impl IntoIterator<Item = (&'a Name, Protocol, u16)>,
    ) -> Result<(), Stop> {
        let (offered, protocol): (Vec<_>, _) = (offered.into_iter().collect(), self.question.protocol());
        let usual = self.question.transport == Transport::Usual;
        let list = || some_of(offered.iter().map(|&(name, protocol, port)| named_port(name, protocol, port)));
        self.port = match (&self.question.port, &offered[..]) {
            _ if self.question.transport == Transport::Icmp => None,
            (Some(Port::Number(number)), _) => Some((protocol, *number)),
            (None, &[(_, own, port)]) => Some((if usual { own } else { protocol }, port)),
            (Some(Port::Named(_)) | None, []) => {
                return Err(Stop::WrongCall(format!("give a port's number, as in {of}:80, or --icmp")));
            }
            (None, _) => return Err(Stop::WrongCall(format!("say which port of {of}: {}", list()))),
            (Some(Port::Named(wanted)), _) => match offered.iter().find(|(name, ..)| *name == wanted) {
                Some(&(_, own, port)) => Some((if usual { own } else { protocol }, port)),
                None => {
                    let near = offered.iter().find(|(name, ..)| crate::near::resembles(name, wanted));
                    let &(_, protocol, port) = near.unwrap_or(&offered[0]);
                    let layer = if of.starts_with("Service ") { Layer::Service } else { Layer::Listener };
                    let cause = format!("{of} has no port named {wanted}, only {}", list());
                    return Err(Step::broken(layer, cause, self.question.redial_port(protocol, port)).into());
                }
            },
        };
        Ok(())
    }

    pub(super) fn choose_service_port(&mut self, service: &'a Service) -> Result<(), Stop> {
        let offered = service.ports.iter().map(|port| (&port.name, port.protocol, port.port));
        self.choose_port(&format!("Service {}", service.name), offered)
    }

    fn straight_to(&mut self, pods: &[&'a Pod]) -> Result<Path<'a>, Stop> {
        let reachable: Vec<_> =
            pods.iter().filter_map(|&pod| Some((pod, self.source.choose(&pod.addresses)?))).collect();
        let Some(&(first, _)) = reachable.first() else {
            let cause =
                format!("{} and {} have no address family in common", self.source.label, pods[0].name);
            let other_family =
                || Step::broken(Layer::Pod, cause, Fix::words("give both an address of the same family"));
            return Err(ends::trouble(self.cluster, pods[0]).unwrap_or_else(other_family).into());
        };
        self.choose_pod_port(first)?;
        let backend = |(pod, address): (&'a Pod, _)| Backend {
            address,
            port: self.port,
            pod: Some(pod),
            node: Some(pod.node.clone()),
        };
        Ok((None, reachable.into_iter().map(backend).collect()))
    }

    fn choose_pod_port(&mut self, pod: &'a Pod) -> Result<(), Stop> {
        self.choose_port(
            &pod.name.to_string(),
            pod.container_ports.iter().map(|it| (&it.name, it.protocol, it.port)),
        )
    }

    fn at_address(&mut self, address: IpAddr) -> Result<Path<'a>, Stop> {
        if address.is_loopback() {
            self.choose_port("localhost", [])?;
            return Ok((
                None,
                vec![Backend {
                    address,
                    port: self.port,
                    pod: self.source.pod,
                    node: self.source.node.clone(),
                }],
            ));
        }
        if self.source.choose(&[address]).is_none() {
            let cause = format!(
                "{} has no {} address, so it cannot reach {address}",
                self.source.label,
                Family::of(address)
            );
            return Err(Step::broken(
                Layer::Pod,
                cause,
                Fix::words("dial an address of the client's family"),
            )
            .into());
        }
        if let Some(service) =
            self.cluster.services.iter().find(|service| service.cluster_ips.contains(&address))
        {
            return self.through(service, address);
        }
        if let Some(pod) = self.cluster.pods_at(address).next() {
            self.choose_pod_port(pod)?;
            return Ok((None, vec![self.backend_at(address, self.port)]));
        }
        let node = ends::node_at(self.cluster, address);
        let outward = |service: &&Service| {
            service.balancer_ips.contains(&address) || service.external_ips.contains(&address)
        };
        let sharing: Vec<_> = self.cluster.services.iter().filter(outward).collect();
        let offered =
            sharing.iter().flat_map(|service| &service.ports).map(|it| (&it.name, it.protocol, it.port));
        self.choose_port(&address.to_string(), offered)?;
        let compiled = self.compiled();
        let tables = compiled.tables();
        let frontend = |address| {
            self.port
                .and_then(|(protocol, port)| tables.frontends.get(&FrontendKey { address, protocol, port }))
        };
        let frontend =
            frontend(address).or(frontend(Family::of(address).unspecified()).filter(|_| node.is_some()));
        let owner = frontend.and_then(|frontend| self.cluster.service(&frontend.service));
        if let Some(service) = owner.or(sharing.first().copied().filter(|_| node.is_none())) {
            return self.through(service, address);
        }
        let known =
            |kind| self.cluster.gap(kind, "").is_none() && !tables.network.dns_addresses.contains(&address);
        let in_pod_range =
            self.cluster.nodes.iter().find(|node| node.pod_ranges.iter().any(|it| it.contains(&address)));
        let by_name = || Fix::words("dial a Service's name, which outlasts its pods and their addresses");
        let step = match (node, in_pod_range, self.port) {
            (Some(node), _, Some((protocol, port))) if NODE_PORTS.contains(&port) && known(Kind::Service) => {
                self.no_node_port(&node.name, protocol, port)
            }
            (None, Some(node), _) if known(Kind::Pod) => Some(Step::broken(
                Layer::Pod,
                format_args!("no pod has the address {address}, of {}'s range", node.name),
                by_name(),
            )),
            (None, ..)
                if known(Kind::Service)
                    && tables.network.service_ranges.iter().any(|it| it.contains(&address)) =>
            {
                Some(Step::broken(
                    Layer::Service,
                    format_args!("no Service has the ClusterIP {address}"),
                    by_name(),
                ))
            }
            _ => None,
        };
        match step {
            Some(step) => Err(step.into()),
            None if node.is_none() && self.source.node.is_none() => {
                Err(Stop::WrongCall("neither end is in the cluster".into()))
            }
            None => Ok((None, vec![self.backend_at(address, self.port)])),
        }
    }

    /// Absent if a program on the node has that port.
    fn no_node_port(&self, node: &Name, protocol: Protocol, port: u16) -> Option<Step> {
        let listeners = self.listeners_in(node, podwire_model::probe::Place::Node);
        if listeners
            .is_ok_and(|all| all.iter().any(|it| it.protocol == protocol && it.address.port() == port))
        {
            return None;
        }
        let ports = self
            .cluster
            .services
            .iter()
            .flat_map(|service| service.ports.iter().map(move |port| (service, port)));
        let near = ports
            .filter_map(|(service, it)| Some((service, it.protocol, it.node_port?)))
            .min_by_key(|it| it.2.abs_diff(port));
        let fix = near.map_or(Fix::words("give a Service the type NodePort"), |(_, protocol, port)| {
            self.question.redial_port(protocol, port)
        });
        let step =
            Step::broken(Layer::Service, format_args!("no Service has the NodePort {port}/{protocol}"), fix);
        Some(step.because(near.map(|(service, protocol, port)| {
            format!("the nearest is {port}/{protocol}, of Service {}", service.name)
        })))
    }

    pub(super) fn backend_at(&self, address: IpAddr, port: Option<(Protocol, u16)>) -> Backend<'a> {
        let pod = self.cluster.pods_at(address).min_by_key(|pod| pod.terminating);
        let node = pod
            .map(|pod| pod.node.clone())
            .or_else(|| ends::node_at(self.cluster, address).map(|it| it.name.clone()));
        let local_dns = || {
            self.source
                .node
                .clone()
                .filter(|_| self.compiled().tables().network.dns_addresses.contains(&address))
        };
        Backend { address, port, pod, node: node.or_else(local_dns) }
    }

    fn enter_from_outside(&mut self, service: &'a Service) -> Result<Path<'a>, Stop> {
        let name = &service.name;
        if let Some(address) =
            self.source.choose(&[&service.balancer_ips[..], &service.external_ips].concat())
        {
            return self.through(service, address);
        }
        self.choose_service_port(service)?;
        let port = &service.ports[self.port_index(service, false)?];
        let door = self
            .entry_node(service)
            .and_then(|node| self.source.choose(&self.cluster.node(&node)?.addresses));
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
        if service.kind == ServiceKind::LoadBalancer && service.balancer.is_empty() {
            let class = service.balancer_class.as_ref().map_or("no load-balancer controller".into(), |it| {
                format!("no controller of the class {it}")
            });
            let pending =
                format!("the balancer address of Service {name} is pending: {class} has given it one");
            if self.cluster.source == podwire_model::facts::Source::Manifests {
                self.steps.push(Step::unchecked(
                    Layer::Service,
                    "manifests show no balancer address, so the NodePort is followed",
                ));
            } else {
                let mut fix = self.question.redial(&address.to_string(), port.protocol, node_port);
                fix.summary = format!("install a load-balancer controller, or {}", fix.summary);
                return Err(self.service_fault(service, pending, fix).into());
            }
        }
        self.port = Some((port.protocol, node_port));
        self.translate(service, address)
    }

    /// Where a balancer would send an outside client.
    fn entry_node(&self, service: &Service) -> Option<Name> {
        let endpoints = self.cluster.slices_of(&service.name).flat_map(|slice| &slice.endpoints);
        let with_endpoint =
            endpoints.filter(|endpoint| endpoint.ready).filter_map(|endpoint| endpoint.node.clone()).min();
        with_endpoint.or_else(|| {
            self.cluster.nodes.iter().min_by_key(|node| !node.ready).map(|node| node.name.clone())
        })
    }

    fn through(&mut self, service: &'a Service, address: IpAddr) -> Result<Path<'a>, Stop> {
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
        let holder = ends::node_at(self.cluster, address).map(|node| node.name.clone());
        let is_node_port = holder.is_some()
            && service.ports.iter().any(|it| it.node_port.map(|port| (it.protocol, port)) == self.port);
        let node =
            holder.or(self.source.node.clone()).or_else(|| self.entry_node(service)).unwrap_or_default();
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
        if !frontend.sources.is_empty() && !frontend.sources.iter().any(|range| range.contains(&client)) {
            let patch = json!([{"op": "add", "path": "/spec/loadBalancerSourceRanges/-", "value": ipnet::IpNet::from(client)}]);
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
        let door = Door {
            service,
            index,
            key,
            address,
            node,
            action,
            outside: outside.is_some(),
            masquerades: !keeps_source,
        };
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

    fn port_index(&self, service: &Service, is_node_port: bool) -> Result<usize, Stop> {
        let (name, ports) = (&service.name, &service.ports);
        let number =
            |index: usize| if is_node_port { ports[index].node_port } else { Some(ports[index].port) };
        if let Some(index) = (0..ports.len())
            .find(|&it| number(it).map(|port| (ports[it].protocol, port)) == self.port && self.port.is_some())
        {
            return Ok(index);
        }
        let offered = some_of(ports.iter().map(|it| named_port(&it.name, it.protocol, it.port)));
        let redial = |index: usize| {
            ports.get(index).map_or(Fix::words("give the Service a port"), |it| {
                self.question.redial_port(it.protocol, it.port)
            })
        };
        let Some((protocol, port)) = self.port else {
            let cause = format!(
                "Service {name} answers no ping: only its ports are translated, and no host has its address"
            );
            return Err(self
                .service_fault(service, cause, redial(0))
                .because([format!("its ports are {offered}")])
                .into());
        };
        let cause = format!("Service {name} has no port {}, only {offered}", port_words(self.port));
        let pods = self.cluster.selected_by(service);
        let leads_to = |index: usize, protocol| {
            let target = service.targets.get(index)?;
            pods.iter()
                .find_map(|pod| target.resolve(protocol, pod))
                .or(if let TargetPort::Number(it) = target { Some(*it) } else { None })
        };
        let step = if let Some(index) = ports.iter().position(|it| it.port == port) {
            let declared = |protocol| {
                pods.iter()
                    .flat_map(|pod| &pod.container_ports)
                    .any(|it| it.protocol == protocol && Some(it.port) == leads_to(index, protocol))
            };
            let patch =
                json!([{"op": "add", "path": format!("/spec/ports/{index}/protocol"), "value": protocol}]);
            match declared(protocol) && !declared(ports[index].protocol) {
                true => self
                    .service_fault(
                        service,
                        cause,
                        Fix::patch(format_args!("make the port {protocol}"), "service", name, patch),
                    )
                    .because([format!("the protocol differs; its pods declare {protocol}")]),
                false => self.service_fault(service, cause, redial(index)).because(["the protocol differs"]),
            }
        } else if let Some(index) =
            (0..ports.len()).find(|&it| leads_to(it, ports[it].protocol) == Some(port))
        {
            self.service_fault(service, cause, redial(index))
                .because([format!("{port} is its targetPort, which only the pods themselves have")])
        } else {
            let nearest = (0..ports.len())
                .min_by_key(|&it| (ports[it].protocol != protocol, ports[it].port.abs_diff(port)));
            self.service_fault(service, cause, redial(nearest.unwrap_or_default()))
        };
        Err(step.into())
    }

    fn other_family(&self, service: &Service) -> Step {
        let cause = format!("Service {} has no address of the client's family", service.name);
        let patch = json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}});
        self.service_fault(
            service,
            cause,
            Fix::patch("give it both families", "service", &service.name, patch),
        )
    }

    fn service_fault(&self, service: &Service, cause: String, fix: Fix) -> Step {
        Step::broken(Layer::Service, cause, fix).at(self.cluster.origin(Kind::Service, &service.name))
    }
}

/// "80/TCP (http)".
pub(super) fn named_port(name: &str, protocol: Protocol, port: u16) -> String {
    if name.is_empty() { format!("{port}/{protocol}") } else { format!("{port}/{protocol} ({name})") }
}
