//! Hands out ClusterIPs and NodePorts.
//!
//! A Service keeps what it has. A new one gets a value picked by its name, so the same manifests give
//! the same addresses on every run.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::ops::{Range, RangeInclusive};

use ipnet::IpNet;
use podwire_model::addr::{offset, stable_hash};
use podwire_model::{Family, ObjectName, Protocol};

use super::service::Service;
use super::values::Meta;
use crate::manifests::Errors;

const NODE_PORTS: RangeInclusive<u16> = 30_000..=32_767;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Allocation {
    /// The primary one first. A headless Service has families too.
    pub families: Vec<Family>,
    pub cluster_ips: Vec<IpAddr>,
    /// By the Service's port.
    pub node_ports: BTreeMap<(u16, Protocol), u16>,
    pub health_port: Option<u16>,
}

pub(super) fn dns_service() -> ObjectName {
    ObjectName::new("kube-system", "kube-dns")
}

/// `services` are in the order of their creation, and `ranges` start with the default ones.
pub(super) fn allocate(
    services: &[(&Meta, &Service)],
    before: &BTreeMap<ObjectName, Allocation>,
    families: &[Family],
    ranges: &[IpNet],
) -> Result<BTreeMap<ObjectName, Allocation>, Errors> {
    let mut pool = Pool { families, ranges, addresses: HashMap::new(), ports: HashMap::new() };
    let mut given = vec![Ok(Allocation::default()); services.len()];
    // What is held goes first, then what is asked for, so that no automatic choice takes either away.
    for step in [Pool::keep, Pool::grant, Pool::fill] {
        for (&(meta, service), given) in services.iter().zip(&mut given) {
            let claim = Claim { meta, service, before: before.get(&meta.name) };
            if let Ok(allocation) = given
                && !service.external_name
                && let Err(cause) = step(&mut pool, &claim, allocation)
            {
                *given = Err(meta.origin.error(format_args!("Service {}: {cause}", meta.name)));
            }
        }
    }
    let mut errors = Errors::default();
    let names = services.iter().map(|(meta, _)| meta.name.clone());
    let given = names.zip(given).filter_map(|(name, given)| Some((name, errors.keep(given)?))).collect();
    errors.or(given)
}

struct Claim<'a> {
    meta: &'a Meta,
    service: &'a Service,
    before: Option<&'a Allocation>,
}

struct Pool<'a> {
    families: &'a [Family],
    ranges: &'a [IpNet],
    addresses: HashMap<IpAddr, &'a ObjectName>,
    ports: HashMap<u16, &'a ObjectName>,
}

type Outcome = Result<(), String>;

impl<'a> Pool<'a> {
    fn keep(&mut self, &Claim { meta, service, before }: &Claim<'a>, given: &mut Allocation) -> Outcome {
        given.families = self.families_of(service)?;
        let Some(before) = before else { return Ok(()) };
        for &address in &before.cluster_ips {
            if !service.headless && given.families.contains(&Family::of(address)) && self.covers(address) {
                given.cluster_ips.push(address);
                self.addresses.insert(address, &meta.name);
            }
        }
        for port in &service.ports {
            let held = before.node_ports.get(&(port.port, port.protocol));
            if let Some(&held) =
                held.filter(|&&held| port.node_port.map_or(service.wants_node_ports, |it| it == held))
            {
                given.node_ports.insert((port.port, port.protocol), held);
            }
        }
        given.health_port = (before.health_port)
            .filter(|&held| service.wants_health_port && service.health_port.is_none_or(|it| it == held));
        self.ports
            .extend(given.node_ports.values().chain(&given.health_port).map(|&port| (port, &meta.name)));
        Ok(())
    }

    fn grant(&mut self, &Claim { meta, service, .. }: &Claim<'a>, given: &mut Allocation) -> Outcome {
        for &address in &service.cluster_ips {
            match (Family::of(address).first(&given.cluster_ips), self.addresses.get(&address)) {
                (Some(held), _) if held == address => {}
                _ if meta.dumped && !self.covers(address) => {}
                (Some(held), _) => {
                    return Err(format!(
                        "its clusterIP is {held} and cannot change; delete the Service first"
                    ));
                }
                (None, Some(owner)) => {
                    return Err(format!(
                        "clusterIP {address} belongs to {owner}; choose another or leave it out"
                    ));
                }
                (None, None) if !self.covers(address) => {
                    let ranges: Vec<String> = self.ranges.iter().map(IpNet::to_string).collect();
                    return Err(format!(
                        "clusterIP {address} is outside the Service ranges ({}); leave it out or add a ServiceCIDR",
                        ranges.join(", ")
                    ));
                }
                (None, None) => {
                    given.cluster_ips.push(address);
                    self.addresses.insert(address, &meta.name);
                }
            }
        }
        for port in &service.ports {
            if let Some(asked) = port.node_port {
                self.take_port(asked, &meta.name)?;
                let mut others = given.node_ports.iter().filter(|(key, _)| key.0 != port.port);
                if others.any(|(key, &other)| (key.1, other) == (port.protocol, asked)) {
                    return Err(format!("two of its ports have nodePort {asked}; change one"));
                }
                given.node_ports.insert((port.port, port.protocol), asked);
            }
        }
        if let Some(asked) = service.health_port.filter(|_| service.wants_health_port) {
            self.take_port(asked, &meta.name)?;
            given.health_port = Some(asked);
        }
        Ok(())
    }

    fn fill(&mut self, &Claim { meta, service, .. }: &Claim<'a>, given: &mut Allocation) -> Outcome {
        if !service.headless {
            let held = std::mem::take(&mut given.cluster_ips);
            for &family in &given.families {
                let address =
                    family.first(&held).map_or_else(|| self.pick_address(family, &meta.name), Ok)?;
                given.cluster_ips.push(address);
            }
        }
        for port in service.ports.iter().filter(|_| service.wants_node_ports) {
            if !given.node_ports.contains_key(&(port.port, port.protocol)) {
                // TCP and UDP on one port share a NodePort.
                let twin = given.node_ports.iter().find(|(key, _)| key.0 == port.port).map(|(_, &twin)| twin);
                let number = twin.map_or_else(|| self.pick_port(&meta.name), Ok)?;
                given.node_ports.insert((port.port, port.protocol), number);
            }
        }
        if service.wants_health_port && given.health_port.is_none() {
            given.health_port = Some(self.pick_port(&meta.name)?);
        }
        Ok(())
    }

    fn families_of(&self, service: &Service) -> Result<Vec<Family>, String> {
        // Nothing is allocated or selected for it, so the cluster's families do not bind it.
        if service.headless && !service.has_selector() {
            return Ok(if service.families.is_empty() { self.families } else { &service.families }.to_vec());
        }
        let mut families = service.families.clone();
        let wanted = if service.family_policy == "SingleStack" { 1 } else { 2 };
        families.extend(self.families.iter().filter(|family| !service.families.contains(family)));
        families.truncate(wanted);
        let lacking = Family::BOTH.into_iter().find(|family| !self.families.contains(family));
        match lacking {
            Some(family)
                if service.families.contains(&family) || service.family_policy == "RequireDualStack" =>
            {
                Err(format!("it needs {family}, which the cluster lacks; use --families dual"))
            }
            _ => Ok(families),
        }
    }

    fn covers(&self, address: IpAddr) -> bool {
        let usable =
            |range: &IpNet| address != range.network() && (address.is_ipv6() || address != range.broadcast());
        self.ranges.iter().any(|range| range.contains(&address) && usable(range))
    }

    fn take_port(&mut self, port: u16, service: &'a ObjectName) -> Outcome {
        if !NODE_PORTS.contains(&port) {
            return Err(format!(
                "node port {port} is not from {} to {}",
                NODE_PORTS.start(),
                NODE_PORTS.end()
            ));
        }
        match *self.ports.entry(port).or_insert(service) {
            owner if owner == service => Ok(()),
            owner => Err(format!("node port {port} belongs to {owner}; choose another or leave it out")),
        }
    }

    fn pick_port(&mut self, service: &'a ObjectName) -> Result<u16, String> {
        let size = NODE_PORTS.len() as u32;
        let port = candidates(service, 0..size, (size / 32).clamp(16, 128))
            .map(|step| NODE_PORTS.start() + step as u16)
            .find(|port| !self.ports.contains_key(port))
            .ok_or("every node port is taken")?;
        self.ports.insert(port, service);
        Ok(port)
    }

    fn pick_address(&mut self, family: Family, service: &'a ObjectName) -> Result<IpAddr, String> {
        let customary = (*service == dns_service()).then_some(10);
        let address = (self.ranges.iter().filter(|&&range| Family::of_range(range) == family))
            .flat_map(|range| {
                let size = 1u32 << (range.max_prefix_len() - range.prefix_len()).min(31);
                let steps = candidates(service, 1..size, (size / 16).clamp(16, 256));
                customary.into_iter().chain(steps).map(|step| offset(range.network(), step))
            })
            .find(|&address| self.covers(address) && !self.addresses.contains_key(&address))
            .ok_or_else(|| format!("no {family} ClusterIP is free; add a ServiceCIDR"))?;
        self.addresses.insert(address, service);
        Ok(address)
    }
}

/// All of `steps`, from a point that depends on `service`. The lowest `reserved` come last.
fn candidates(service: &ObjectName, steps: Range<u32>, reserved: u32) -> impl Iterator<Item = u32> + use<> {
    let low_end = (steps.start + reserved).min(steps.end);
    let turn = stable_hash(service.to_string().as_bytes()) % u64::from(steps.end - low_end).max(1);
    let start = low_end + turn as u32;
    (start..steps.end).chain(low_end..start).chain(steps.start..low_end)
}
