//! From a target to the backends behind it.

use std::net::IpAddr;

use podwire_model::facts::{Pod, Service, Source};
use podwire_model::tables::FrontendKey;
use podwire_model::{Family, Kind, Name, Protocol};

use super::Path;
use super::objects::node_at;
use super::{Backend, Layer, Step, Stop, Target, Walk, ends};
use crate::Fix;

const NODE_PORTS: std::ops::RangeInclusive<u16> = 30000..=32767;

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

    fn at_address(&mut self, address: IpAddr) -> Result<Path<'a>, Stop> {
        if address.is_loopback() {
            self.choose_port("localhost", [])?;
            let on_node =
                self.source.node.clone().filter(|_| self.source.own_pod().is_none() && address.is_ipv4());
            if let Some(backend) = on_node.map_or(Ok(None), |node| self.host_port(&node, address))? {
                return Ok((None, vec![backend]));
            }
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
        let whose =
            |layer| Step::unknown(layer, format_args!("manifests do not say whose address {address} is"));
        if let Some(pod) = self.cluster.pods_at(address).next() {
            if pod.invented {
                return Err(whose(Layer::Pod).into());
            }
            self.choose_pod_port(pod)?;
            return Ok((None, vec![self.backend_at(address, self.port)]));
        }
        let node = node_at(self.cluster, address);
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
        if let Some(backend) = node.map_or(Ok(None), |node| self.host_port(&node.name, address))? {
            return Ok((None, vec![backend]));
        }
        let in_pool = tables.announcements.pool_ranges.iter().any(|range| range.contains(&address));
        if in_pool && node.is_none() && self.source.node.is_none() {
            return self.unassigned(address);
        }
        let known =
            |kind| self.cluster.gap(kind, "").is_none() && !tables.network.dns_addresses.contains(&address);
        let in_pod_range = self.cluster.pod_range_of(address).map(|(_, node)| node);
        let by_name = || Fix::words("dial a Service's name, which outlasts its pods and their addresses");
        let step = match (node, in_pod_range, self.port) {
            (Some(node), _, Some((protocol, port))) if NODE_PORTS.contains(&port) && known(Kind::Service) => {
                self.no_node_port(&node.name, Family::of(address), protocol, port)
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
            // Their ranges are made up, so the address may as well be an outside host's.
            Some(step) if node.is_none() && self.cluster.source == Source::Manifests => {
                Err(whose(step.layer).into())
            }
            Some(step) => Err(step.into()),
            None if node.is_none() && self.source.node.is_none() => {
                Err(Stop::WrongCall("neither end is in the cluster".into()))
            }
            None => Ok((None, vec![self.backend_at(address, self.port)])),
        }
    }

    /// For an outside client that dials an address of a pool which no Service has.
    fn unassigned(&mut self, address: IpAddr) -> Result<Path<'a>, Stop> {
        let asks =
            |it: &&Service| it.core.balancer.as_ref().is_some_and(|it| it.addresses.contains(&address));
        if let Some(service) = self.cluster.services.iter().filter(|it| it.balancer.is_empty()).find(asks) {
            return self.enter_from_outside(service);
        }
        let cause = format!("no Service has the balancer address {address}");
        Err(match self.cluster.gap(Kind::Service, "") {
            Some(gap) => {
                Step::unknown(Layer::Service, format_args!("{cause}, of those in view")).because([&gap.cause])
            }
            None if self.cluster.source == Source::Manifests => {
                Step::unknown(Layer::Service, format_args!("manifests do not say who gets {address}"))
            }
            None => {
                let list = ["kubectl", "get", "services", "-A", "--field-selector=spec.type=LoadBalancer"];
                Step::broken(
                    Layer::Service,
                    cause,
                    Fix::command("dial the address that the Service has now", list),
                )
            }
        }
        .into())
    }

    /// Absent if a program on the node has that port.
    fn no_node_port(&self, node: &Name, family: Family, protocol: Protocol, port: u16) -> Option<Step> {
        if self.listens(node, protocol, port) {
            return None;
        }
        let ports = self
            .cluster
            .services
            .iter()
            .flat_map(|service| service.ports.iter().map(move |port| (service, port)));
        let near = ports
            .filter_map(|(service, it)| Some((service, it.protocol, it.node_port?)))
            .min_by_key(|it| (it.2.abs_diff(port), it.1 != protocol));
        if let Some((service, ..)) = near.filter(|it| (it.1, it.2) == (protocol, port))
            && family.first(&service.cluster_ips).is_none()
        {
            return Some(
                self.other_family(service).because([format!("so its NodePort is closed to {family}")]),
            );
        }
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
            .or_else(|| node_at(self.cluster, address).map(|it| it.name.clone()));
        let local_dns = || {
            self.source
                .node
                .clone()
                .filter(|_| self.compiled().tables().network.dns_addresses.contains(&address))
        };
        Backend { address, port, pod, node: node.or_else(local_dns) }
    }
}
