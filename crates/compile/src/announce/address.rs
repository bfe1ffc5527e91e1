//! Whether and how this node announces one balancer address.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use podwire_model::announce::{Announcement, Attributes, Candidacy, Offer, Silence};
use podwire_model::balancer::{AddressPool, BgpAdvertisement, BgpPeer, Coverage, L2Advertisement, selects};
use podwire_model::cluster::{Endpoint, Node, Service, TrafficPolicy};
use podwire_model::settings::BalancerSettings;
use podwire_model::{Family, Name, ObjectName};
use sha2::{Digest, Sha256};

use super::resources::aggregation_length;
use super::{Resources, is_excluded};
use crate::cluster::Cluster;

/// Counting ends here, which keeps a large cluster cheap. All nodes this far back are alike.
const LAST_RANK: usize = 16;

/// What is the same for all addresses.
pub(super) struct Context<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub settings: &'a BalancerSettings,
    pub resources: &'a Resources,
    pub pools: &'a [AddressPool],
    pub layer2: &'a [L2Advertisement],
    pub peers: &'a [&'a BgpPeer],
}

/// An address that lies in a pool.
struct Subject<'a> {
    address: IpAddr,
    pool: &'a AddressPool,
    services: Vec<&'a Service>,
    has_endpoints: bool,
    /// Some endpoint is in a pod range, and not on the network of a host.
    needs_pod_routes: bool,
    /// Under a Local policy, the nodes that have one for each Service.
    only_on: Option<BTreeSet<&'a Name>>,
}

impl Context<'_> {
    pub fn announcement(&self, address: IpAddr, names: &BTreeSet<ObjectName>) -> Announcement {
        let subject = self.subject(address, names).ok_or(Silence::NoPool);
        let subject = subject.as_ref().map_err(|&silence| silence);
        Announcement {
            services: names.iter().cloned().collect(),
            pool: subject.ok().map(|subject| subject.pool.name.clone()),
            layer2: subject.and_then(|subject| self.candidacy(subject)),
            bgp: subject.and_then(|subject| self.offers(subject)),
        }
    }

    fn subject<'a>(&'a self, address: IpAddr, names: &BTreeSet<ObjectName>) -> Option<Subject<'a>> {
        let pool = self.pools.iter().find(|pool| pool.contains(address))?;
        // Announcing it would take that node off the network.
        if self.cluster.nodes.values().any(|node| node.addresses.contains(&address)) {
            return None;
        }
        let services: Vec<&Service> =
            names.iter().filter_map(|it| self.cluster.services.get(it)).map(|it| &**it).collect();
        let endpoints = |name| {
            let all = self.cluster.slices_of(name).iter().flat_map(|slice| &slice.endpoints);
            all.filter(|it| (it.ready || it.serving) && Family::of(it.address) == Family::of(address))
        };
        let is_local = |service: &&&Service| service.external_policy == TrafficPolicy::Local;
        let nodes_of = |service: &&'a Service| {
            BTreeSet::from_iter(endpoints(&service.name).filter_map(|it| it.node.as_ref()))
        };
        let mut needs: Vec<_> = services.iter().filter(is_local).map(nodes_of).collect();
        // A sharer that has no endpoint anywhere must not silence the others.
        if needs.iter().any(|nodes| !nodes.is_empty()) {
            needs.retain(|nodes| !nodes.is_empty());
        }
        let only_on = needs.into_iter().reduce(|some, others| &some & &others);
        let has_endpoints = services.iter().any(|service| endpoints(&service.name).next().is_some());
        let is_routed = |endpoint: &Endpoint| {
            let node = endpoint.node.as_ref().and_then(|name| self.cluster.nodes.get(name));
            node.is_some_and(|node| node.pod_ranges.iter().any(|range| range.contains(&endpoint.address)))
        };
        let needs_pod_routes = services.iter().any(|service| endpoints(&service.name).any(is_routed));
        Some(Subject { address, pool, services, has_endpoints, needs_pod_routes, only_on })
    }

    /// Those of `advertisements` under which `node` announces the subject.
    fn applying<'a, A>(
        &self,
        subject: &Subject,
        node: &Node,
        advertisements: &[(&'a A, &Coverage)],
    ) -> Result<Vec<&'a A>, Silence> {
        let selecting = advertisements.iter().filter(|(_, it)| selects(&it.node_selectors, &node.labels));
        let selecting: Vec<_> = selecting.map(|&(advertisement, _)| advertisement).collect();
        let elsewhere = subject.only_on.as_ref().is_some_and(|nodes| !nodes.contains(&node.name));
        let has_range =
            node.pod_ranges.iter().any(|&range| Family::of_range(range) == Family::of(subject.address));
        let silences = [
            (advertisements.is_empty(), Silence::NoAdvertisement),
            (!subject.has_endpoints, Silence::NoEndpoint),
            (selecting.is_empty(), Silence::NotSelected),
            (is_excluded(node, self.settings), Silence::Excluded),
            (node.network_unavailable, Silence::NetworkUnavailable),
            (subject.needs_pod_routes && !has_range, Silence::NoPodRange),
            (elsewhere, Silence::NoLocalEndpoint),
        ];
        silences.into_iter().find(|&(holds, _)| holds).map_or(Ok(selecting), |(_, silence)| Err(silence))
    }

    fn candidacy(&self, subject: &Subject) -> Result<Candidacy, Silence> {
        let covering = subject.covering(self.layer2.iter().map(|it| (it, &it.coverage)));
        let own = self.applying(subject, self.node, &covering)?;
        // By the Service's first address, so that one node answers for both families.
        let first =
            subject.services.first().and_then(|it| it.balancer_ips.first()).unwrap_or(&subject.address);
        let suffix = format!("#{first}");
        let lot = |node: &Node| Sha256::new().chain_update(&node.name).chain_update(&suffix).finalize();
        let own_lot = lot(self.node);
        let ahead = (self.cluster.nodes.values())
            .filter(|node| lot(node)[..] < own_lot[..] && self.applying(subject, node, &covering).is_ok());
        let interfaces: BTreeSet<_> = match own.iter().any(|it| it.interfaces.is_empty()) {
            true => BTreeSet::new(),
            false => own.iter().flat_map(|it| it.interfaces.iter().cloned()).collect(),
        };
        Ok(Candidacy { rank: ahead.take(LAST_RANK).count(), interfaces: Vec::from_iter(interfaces) })
    }

    fn offers(&self, subject: &Subject) -> Result<Vec<Offer>, Silence> {
        let complete =
            self.resources.bgp_advertisements().filter(|it| self.resources.communities(it).is_ok());
        let covering = subject.covering(complete.map(|it| (it, &it.coverage)));
        let mut offers = BTreeSet::new();
        for advertisement in self.applying(subject, self.node, &covering)? {
            let prefix = subject.aggregate(advertisement);
            let communities = self.resources.communities(advertisement).unwrap_or_default();
            let attributes = Arc::new(Attributes { local_pref: advertisement.local_pref, communities });
            let named = &advertisement.peers;
            let peers = self.peers.iter().filter(|peer| named.is_empty() || named.contains(&peer.name.name));
            offers.extend(peers.map(|peer| Offer {
                peer: peer.name.clone(),
                prefix,
                attributes: attributes.clone(),
            }));
        }
        if offers.is_empty() { Err(Silence::NoPeer) } else { Ok(Vec::from_iter(offers)) }
    }
}

impl Subject<'_> {
    fn covering<'a, A>(
        &self,
        all: impl Iterator<Item = (&'a A, &'a Coverage)>,
    ) -> Vec<(&'a A, &'a Coverage)> {
        let has_service = |coverage: &Coverage| {
            let mut requests = self.services.iter().filter_map(|service| service.balancer.as_ref());
            requests.any(|request| selects(&coverage.service_selectors, &request.labels))
        };
        all.filter(|(_, coverage)| coverage.has_pool(self.pool) && has_service(coverage)).collect()
    }

    /// Never wider than the pool, or it would draw traffic that is meant for others.
    fn aggregate(&self, advertisement: &BgpAdvertisement) -> IpNet {
        let mut networks = self.pool.ranges.iter().flat_map(|range| range.networks());
        let host = IpNet::from(self.address);
        let widest = networks.find(|network| network.contains(&self.address)).unwrap_or(host).prefix_len();
        let length = aggregation_length(advertisement, Family::of(self.address)).max(widest);
        IpNet::new(self.address, length).unwrap_or(host).trunc()
    }
}
