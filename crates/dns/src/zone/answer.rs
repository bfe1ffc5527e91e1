//! The records of the Kubernetes DNS specification, made as they are asked for.

use std::net::IpAddr;

use arrayvec::ArrayVec;
use podwire_model::Name;
use podwire_model::dns::PodRecords;
use podwire_model::names::{NamedEndpoint, NamedPort};
use smallvec::SmallVec;

use super::{Service, Zone, alias_target, dashed, endpoint_label, undashed};
use crate::config::Config;
use crate::wire::{Domain, Draft, HEADER, QUESTION_NAME, Question, Rcode, Section, pointer, put_name, rtype};

pub(super) const SCHEMA_VERSION: &str = "1.1.0";
pub(super) const SCHEMA_VERSION_TTL: u32 = 28_800;
pub(super) const SRV_PRIORITY: u16 = 0;
pub(super) const SRV_WEIGHT: u16 = 100;
/// Refresh, retry and expire.
const SOA_TIMERS: [u32; 3] = [7200, 1800, 86_400];

pub(crate) enum Outcome {
    Exists,
    Missing,
    /// The draft holds a CNAME, and the target's records belong after it.
    Alias(Box<Domain>),
}

impl Zone {
    /// Drafts the answer about a name in which the cluster domain starts at `zone_offset`.
    pub fn answer(
        &self,
        config: &Config,
        question: &Question,
        zone_offset: usize,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let draft = Draft::authoritative(out, question, config.settings.ttl);
        let apex = pointer(HEADER + zone_offset).expect("the question is at the start of the message");
        let mut answer = Answer { zone: self, config, rtype: question.rtype, apex, draft };
        let outcome = match labels_before(&question.name, zone_offset) {
            Some(labels) => answer.name(&labels),
            None => Outcome::Missing,
        };
        if let Outcome::Missing = outcome {
            if !self.synced {
                Draft::failure(out, question, Rcode::SERVFAIL);
                return outcome;
            }
            answer.draft.set_rcode(Rcode::NXDOMAIN);
        }
        if !answer.draft.has_answers() {
            answer.soa(Section::Authority);
        }
        outcome
    }

    /// Drafts the PTR records of an address, and tells whether it has any.
    pub fn answer_reverse(
        &self,
        config: &Config,
        question: &Question,
        address: IpAddr,
        out: &mut Vec<u8>,
    ) -> bool {
        let mut draft = Draft::authoritative(out, question, config.settings.ttl);
        let mut add = |name: Option<Domain>| name.map(|name| draft.answer_name(rtype::PTR, name.as_bytes()));
        if let Some(owner) = self.candidates(address).find(|s| s.names.cluster_ips.contains(&address)) {
            return add(owner.domain(config)).is_some();
        }
        for service in self.candidates(address) {
            let endpoints = service.names.endpoints().filter(|endpoint| endpoint.address == address);
            for label in distinct(endpoints.map(endpoint_label)) {
                add(service.domain(config).and_then(|domain| domain.child(&[&label])));
            }
        }
        draft.has_answers()
    }
}

impl Service {
    pub(super) fn domain(&self, config: &Config) -> Option<Domain> {
        config.domain.child(&[&self.name.name, &self.name.namespace, "svc"])
    }
}

/// Nothing if no cluster name could have these labels.
fn labels_before(name: &Domain, zone_offset: usize) -> Option<ArrayVec<&str, 5>> {
    // Lengths are ASCII too, so one check serves all labels.
    let mut rest = str::from_utf8(&name.as_bytes()[..zone_offset]).ok()?;
    let mut labels = ArrayVec::new();
    while let Some(length) = rest.bytes().next() {
        let (label, after) = rest.get(1..)?.split_at_checked(length.into())?;
        labels.try_push(label).ok()?;
        rest = after;
    }
    Some(labels)
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> SmallVec<[T; 8]> {
    let mut items: SmallVec<[T; 8]> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

fn exists_if(exists: bool) -> Outcome {
    if exists { Outcome::Exists } else { Outcome::Missing }
}

/// The part of a Service that the labels before its name select.
#[derive(Clone, Copy)]
enum Part<'a> {
    Whole,
    /// With the address that the label spells, if it does.
    Endpoint(&'a str, Option<IpAddr>),
    Port {
        name: &'a str,
        protocol: &'a str,
    },
}

impl<'a> Part<'a> {
    fn parse(labels: &[&'a str]) -> Option<Part<'a>> {
        match *labels {
            [] => Some(Part::Whole),
            [label] => {
                Some(Part::Endpoint(label, undashed(label).filter(|&address| dashed(address) == label)))
            }
            [port, protocol] => Some(Part::Port {
                name: port.strip_prefix('_').filter(|name| !name.is_empty())?,
                protocol: protocol.strip_prefix('_')?,
            }),
            _ => None,
        }
    }

    fn has_port(self, port: &NamedPort) -> bool {
        match self {
            Part::Port { name, protocol } => port.name == name && port.protocol.lowercase() == protocol,
            _ => true,
        }
    }

    /// A Service without ports still has addresses.
    fn has_any(self, ports: &[NamedPort]) -> bool {
        !matches!(self, Part::Port { .. }) || ports.iter().any(|port| self.has_port(port))
    }

    fn has_endpoint(self, endpoint: &NamedEndpoint) -> bool {
        match (self, endpoint.hostname.as_deref()) {
            (Part::Endpoint(label, _), Some(hostname)) => hostname == label,
            (Part::Endpoint(_, address), None) => address == Some(endpoint.address),
            _ => true,
        }
    }
}

struct Answer<'a> {
    zone: &'a Zone,
    config: &'a Config,
    rtype: u16,
    /// Points at the cluster domain in the question.
    apex: [u8; 2],
    draft: Draft<'a>,
}

impl Answer<'_> {
    fn name(&mut self, labels: &[&str]) -> Outcome {
        match *labels {
            [ref part @ .., service, namespace, "svc"] => {
                match (self.zone.service(namespace, service), Part::parse(part)) {
                    (Some(service), Some(part)) => return self.service(service, part),
                    _ => return Outcome::Missing,
                }
            }
            [label, namespace, "pod"] => return self.pod(label, namespace),
            [namespace, "svc" | "pod"] => return exists_if(self.zone.namespaces.contains_key(namespace)),
            ["svc" | "pod"] => {}
            [] if self.rtype == rtype::SOA => self.soa(Section::Answer),
            [] if self.rtype == rtype::NS => self.name_server(),
            [] => {}
            ["ns", "dns"] => self.draft.answer_addresses(self.rtype, &self.server_addresses()),
            ["dns-version"] if self.rtype == rtype::TXT => {
                self.draft.ttl = SCHEMA_VERSION_TTL;
                // A string is written as a label is.
                self.draft.record(Section::Answer, QUESTION_NAME, rtype::TXT, |d| {
                    put_name(d, &[SCHEMA_VERSION], &[])
                });
            }
            ["dns-version"] => {}
            _ => return Outcome::Missing,
        }
        Outcome::Exists
    }

    fn service(&mut self, service: &Service, part: Part) -> Outcome {
        let names = &service.names;
        if let Some(external_name) = &names.external_name {
            return match (alias_target(external_name), part) {
                (Some(target), Part::Whole) => self.alias(target),
                _ => Outcome::Missing,
            };
        }
        if names.cluster_ips.is_empty() || matches!(part, Part::Endpoint(..)) {
            return self.endpoints(service, part);
        }
        if !part.has_any(&names.ports) {
            return Outcome::Missing;
        }
        if self.rtype == rtype::SRV {
            let ports = names.ports.iter().filter(|port| part.has_port(port));
            let addresses = names.cluster_ips.iter().map(|&address| (None, address));
            self.srv(service, &distinct(ports.map(|port| (None, port.port))), &distinct(addresses));
        } else {
            self.draft.answer_addresses(self.rtype, &names.cluster_ips);
        }
        Outcome::Exists
    }

    fn alias(&mut self, target: Domain) -> Outcome {
        self.draft.answer_name(rtype::CNAME, target.as_bytes());
        if self.rtype == rtype::CNAME { Outcome::Exists } else { Outcome::Alias(Box::new(target)) }
    }

    fn endpoints(&mut self, service: &Service, part: Part) -> Outcome {
        let selected = || {
            let groups = service.names.groups.iter().filter(|group| part.has_any(&group.ports));
            let endpoints =
                groups.flat_map(|group| group.endpoints.iter().map(move |endpoint| (group, endpoint)));
            endpoints.filter(|(_, endpoint)| part.has_endpoint(endpoint))
        };
        match self.rtype {
            rtype::A | rtype::AAAA => {
                self.draft.answer_addresses(self.rtype, &distinct(selected().map(|(_, e)| e.address)));
            }
            rtype::SRV => {
                let targets = selected().flat_map(|(group, endpoint)| {
                    let ports = group.ports.iter().filter(|port| part.has_port(port));
                    ports.map(|port| (Some(endpoint_label(endpoint)), port.port))
                });
                let addresses =
                    selected().map(|(_, endpoint)| (Some(endpoint_label(endpoint)), endpoint.address));
                self.srv(service, &distinct(targets), &distinct(addresses));
            }
            _ => {}
        }
        exists_if(selected().next().is_some())
    }

    /// Both lists are sorted by an endpoint's label, or by nothing for the Service itself.
    fn srv(
        &mut self,
        service: &Service,
        targets: &[(Option<Name>, u16)],
        addresses: &[(Option<Name>, IpAddr)],
    ) {
        let Some(domain) = service.domain(self.config) else { return };
        let mut written: SmallVec<[_; 8]> = SmallVec::new();
        for (label, port) in targets {
            let Some(target) = domain.child(label.as_deref().as_slice()) else { continue };
            // The target of an SRV record may not be compressed, but others may point at it.
            let data = self.draft.record(Section::Answer, QUESTION_NAME, rtype::SRV, |data| {
                data.extend([SRV_PRIORITY, SRV_WEIGHT, *port].into_iter().flat_map(u16::to_be_bytes));
                data.extend_from_slice(target.as_bytes());
            });
            let Some(data) = data else { return };
            written.extend(pointer(data + 6).map(|owner| (label, owner)));
        }
        for (label, address) in addresses {
            if let Ok(index) = written.binary_search_by_key(&label, |&(label, _)| label) {
                self.draft.address(Section::Additional, &written[index].1, *address);
            }
        }
    }

    fn pod(&mut self, label: &str, namespace: &str) -> Outcome {
        let (Some(address), Some(namespace)) = (undashed(label), self.zone.namespaces.get(namespace)) else {
            return Outcome::Missing;
        };
        let exists = match self.config.settings.pod_records {
            PodRecords::Insecure => true,
            PodRecords::Verified => namespace.pod_addresses.contains_key(&address),
            PodRecords::Disabled => false,
        };
        if exists {
            self.draft.answer_addresses(self.rtype, &[address]);
        }
        exists_if(exists)
    }

    fn soa(&mut self, section: Section) {
        let [refresh, retry, expire] = SOA_TIMERS;
        let numbers = [self.zone.serial, refresh, retry, expire, self.draft.ttl];
        let apex = &self.apex;
        self.draft.record(section, apex, rtype::SOA, |data| {
            put_name(data, &["ns", "dns"], apex);
            put_name(data, &["hostmaster"], apex);
            numbers.into_iter().for_each(|number| data.extend(number.to_be_bytes()));
        });
    }

    fn name_server(&mut self) {
        let apex = &self.apex;
        let data =
            self.draft.record(Section::Answer, apex, rtype::NS, |data| put_name(data, &["ns", "dns"], apex));
        if let Some(owner) = data.and_then(pointer) {
            for address in self.server_addresses() {
                self.draft.address(Section::Additional, &owner, address);
            }
        }
    }

    fn server_addresses(&self) -> Vec<IpAddr> {
        match (self.config.settings.address, self.zone.service("kube-system", "kube-dns")) {
            (Some(address), _) => vec![address],
            (None, Some(service)) => service.names.cluster_ips.clone(),
            (None, None) => Vec::new(),
        }
    }
}
