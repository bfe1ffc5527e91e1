//! The ports on which one end may connect to another, in one cluster.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use podwire_compile::Compiler;
use podwire_compile::judge::{Attempt, judge};
use podwire_model::dns::{DNS_PORT, dns_service};
use podwire_model::facts::{Facts, Pod};
use podwire_model::gates::{Gate, Id, Outcome, Stage};
use podwire_model::policy::Direction;
use podwire_model::ports::PortRange;
use podwire_model::{Family, Name, Protocol};

use super::gates::{self, Keeper, Marked, PortSets, Ports};
use super::{End, EndSet, Options, Workload, stand_ins};
use crate::Cluster;

/// For a cluster whose own DNS address is not known.
const CUSTOMARY_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 10));
/// What a domain name is taken to lead to: a public address that no policy has a reason to name.
const PUBLIC: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 88, 99, 1));

pub struct Matrix {
    compiler: Compiler,
    keepers: Vec<Keeper>,
    /// For each end. One that this cluster lacks has no samples.
    parties: Vec<Party>,
    dns: Option<usize>,
}

#[derive(Default)]
struct Party {
    /// One address for each way in which policy treats this end.
    samples: Vec<Sample>,
    /// A node or a workload, as opposed to something outside.
    inside: bool,
    /// What a client looked up to get here.
    names: Vec<Name>,
    /// The ports on which it reaches cluster DNS.
    lookups: BTreeSet<PortRange>,
    nodes: BTreeSet<Name>,
    on_every_node: bool,
}

struct Sample {
    marked: Marked,
    /// Among the keepers, unless the way is open.
    egress: Option<usize>,
    ingress: Option<usize>,
    host_network: bool,
}

impl Matrix {
    pub fn new(mut facts: Facts, options: Options, ends: &[End]) -> Matrix {
        let pods = stand_ins::addressed(&facts, options.grouping);
        let reserved: HashSet<IpAddr> = stand_ins::reserved(&facts).collect();
        facts.pods = pods;
        let (cluster, compiler) = compile(facts, options);
        let tables = &compiler.tables().policy;

        let mut members: Vec<Vec<(IpAddr, Option<&Pod>)>> = vec![Vec::new(); ends.len()];
        for pod in &cluster.pods {
            if let Ok(at) = ends.binary_search(&End::Workload(Workload::of(pod, options.grouping))) {
                members[at].extend(pod.addresses.iter().map(|&address| (address, Some(pod))));
            }
        }
        for (end, members) in ends.iter().zip(&mut members) {
            let addresses = match end {
                End::Node(name) => cluster.node(name).map(|node| node.addresses.clone()).unwrap_or_default(),
                // A range may hold nothing but a node, as the one for an API server does.
                End::Outside(span) => {
                    let of_no_pod = || span.addresses().filter(|&it| cluster.pods_at(it).next().is_none());
                    Vec::from_iter(
                        of_no_pod().find(|it| !reserved.contains(it)).or_else(|| of_no_pod().next()),
                    )
                }
                End::Domain(_) => vec![PUBLIC],
                End::Workload(_) | End::Dns => Vec::new(),
            };
            members.extend(addresses.into_iter().map(|address| (address, None)));
        }
        let marks = gates::mark(tables, members.iter().flatten().map(|&(address, _)| address));

        let (mut keepers, mut numbers) = (Vec::new(), HashMap::<Vec<Id>, usize>::default());
        let mut keeper = |address, direction| {
            let gate = tables.subjects.get(&address)?.gate(direction);
            let enforced =
                |stage: &Option<Arc<Stage>>| stage.clone().filter(|it| options.as_enforced || !it.audit);
            let gate = Gate { admin: enforced(&gate.admin), last: enforced(&gate.last) };
            let stages: Vec<Id> = gate.stages().map(|stage| stage.id).collect();
            (!stages.is_empty()).then(|| {
                *numbers.entry(stages).or_insert_with(|| {
                    keepers.push(Keeper::new(gate));
                    keepers.len() - 1
                })
            })
        };
        let looks_up = |client, protocol| {
            tables.dns_addresses.iter().any(|&server| {
                let attempt = Attempt { client, server, port: Some((protocol, DNS_PORT)), names: &[] };
                match judge(tables, Direction::Egress, &attempt).outcome {
                    Outcome::Allowed => true,
                    Outcome::Audited => !options.as_enforced,
                    Outcome::Denied => false,
                }
            })
        };
        let mut parties = Vec::new();
        for (end, members) in ends.iter().zip(members) {
            let mut party =
                Party { inside: matches!(end, End::Workload(_) | End::Node(_)), ..Party::default() };
            if let End::Domain(pattern) = end {
                party.names.push(pattern.as_str().into());
            }
            let mut seen = HashSet::default();
            for (address, pod) in members {
                let [egress, ingress] = Direction::BOTH.map(|direction| keeper(address, direction));
                let host_network = pod.is_some_and(|pod| pod.host_network);
                if let Some(pod) = pod {
                    party.place(pod);
                }
                if seen.insert((Family::of(address), egress, ingress, host_network, &marks[&address])) {
                    let marked = Marked { address, marks: marks[&address].clone() };
                    party.samples.push(Sample { marked, egress, ingress, host_network });
                    let allowed =
                        [Protocol::Udp, Protocol::Tcp].into_iter().filter(|&it| looks_up(address, it));
                    party.lookups.extend(allowed.map(|protocol| PortRange::one(protocol, DNS_PORT)));
                }
            }
            parties.push(party);
        }
        Matrix { compiler, keepers, parties, dns: ends.binary_search(&End::Dns).ok() }
    }

    /// On which some pod or address of the one may connect to some of the other.
    pub fn ports(&mut self, sets: &mut PortSets, client: usize, server: usize) -> Ports {
        if Some(server) == self.dns {
            return sets.number(self.parties[client].lookups.iter().copied().collect());
        }
        self.between(sets, client, server, true)
    }

    /// Whether the server is a domain name whose addresses are just as open without a lookup.
    pub fn name_adds_nothing(&mut self, sets: &mut PortSets, client: usize, server: usize) -> bool {
        !self.parties[server].names.is_empty()
            && self.between(sets, client, server, true) == self.between(sets, client, server, false)
    }

    fn between(&mut self, sets: &mut PortSets, client: usize, server: usize, looked_up: bool) -> Ports {
        let (clients, servers) = (&self.parties[client], &self.parties[server]);
        let tables = &self.compiler.tables().policy;
        let names = if looked_up { &servers.names[..] } else { &[] };
        let mut open = Ports::NONE;
        for Sample { marked: from, egress, host_network, .. } in &clients.samples {
            for Sample { marked: to, ingress, .. } in &servers.samples {
                // Manifests do not tell their cluster's families, so outside ranges of both count.
                if clients.inside && servers.inside && from.address.is_ipv4() != to.address.is_ipv4() {
                    continue;
                }
                let out = egress.map_or(Ports::ALL, |at| self.keepers[at].ask((tables, sets), to, to, names));
                let asked =
                    ingress.filter(|_| out != Ports::NONE && !(*host_network && clients.meets(servers)));
                let admitted =
                    asked.map_or(Ports::ALL, |at| self.keepers[at].ask((tables, sets), from, to, &[]));
                let through = sets.intersection(out, admitted);
                open = sets.union(open, through);
            }
        }
        open
    }

    pub fn dns_address(&self) -> IpAddr {
        self.compiler.tables().policy.dns_addresses.first().copied().unwrap_or(CUSTOMARY_DNS)
    }

    /// The workloads that no policy selects in this direction.
    pub fn unselected(&self, direction: Direction) -> EndSet {
        let gate =
            |sample: &Sample| if direction == Direction::Egress { sample.egress } else { sample.ingress };
        let workloads = self.parties[..self.dns.unwrap_or(0)].iter().enumerate();
        workloads
            .filter(|(_, party)| party.samples.iter().all(|it| gate(it).is_none()))
            .map(|(at, _)| at)
            .collect()
    }
}

impl Party {
    /// A node that was picked at random must not decide the answer.
    fn place(&mut self, pod: &Pod) {
        if pod.invented_node {
            self.on_every_node |= pod.owner.kind == "DaemonSet";
        } else if !pod.node.is_empty() {
            self.nodes.insert(pod.node.clone());
        }
    }

    /// Whether the two are known to have pods on one node.
    fn meets(&self, other: &Party) -> bool {
        self.on_every_node || other.on_every_node || !self.nodes.is_disjoint(&other.nodes)
    }
}

/// Of the Services, only that of cluster DNS matters to policy.
fn compile(mut facts: Facts, options: Options) -> (Cluster, Compiler) {
    facts.slices.clear();
    facts.services.retain(|service| service.name == dns_service());
    let mut settings = facts.settings.clone().unwrap_or_default();
    settings.policy.enabled |= options.as_enforced;
    settings.dns.enabled = true;
    if facts.services.iter().all(|service| service.cluster_ips.is_empty()) {
        settings.dns.address.get_or_insert(CUSTOMARY_DNS);
    }
    let cluster = Cluster::new(facts);
    let compiler = cluster.compile_with("", settings);
    (cluster, compiler)
}
