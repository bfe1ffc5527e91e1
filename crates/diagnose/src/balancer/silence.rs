//! Which nodes should announce an address, and if none, why. The reasons are the compiler's.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_model::announce::{Announcement, Offer, Silence};
use podwire_model::balancer::{AddressPool, Coverage, EXCLUDE_LABEL, Resource, selects};
use podwire_model::facts::Service;
use podwire_model::{Name, ObjectName, ObjectRef};
use serde_json::json;

use super::{Balancer, Trouble};
use crate::Fix;
use crate::doctor::Fault;
use crate::words::some_of;

/// A node that should announce an address in one way at least.
pub struct Announcer<'a> {
    pub node: &'a Name,
    /// Among the candidates on layer 2.
    pub rank: Option<usize>,
    pub offers: Vec<Offer>,
}

impl<'a> Balancer<'a> {
    fn announcements(&self, address: IpAddr) -> impl Iterator<Item = (&'a Name, Announcement)> + use<'a> {
        let (nodes, compiler) = (self.cluster.nodes.iter(), self.compiler);
        nodes.filter_map(move |node| Some((&node.name, compiler.announcement(&node.name, address)?)))
    }

    pub fn announcers(&self, address: IpAddr) -> impl Iterator<Item = Announcer<'a>> + use<'a> {
        self.announcements(address).filter(|(_, it)| it.layer2.is_ok() || it.bgp.is_ok()).map(|(node, it)| {
            Announcer { node, rank: it.layer2.ok().map(|it| it.rank), offers: it.bgp.unwrap_or_default() }
        })
    }

    /// For an address without announcers. Nothing if it only lacks endpoints, which others explain.
    pub fn silence(&self, service: &Service, address: IpAddr) -> Option<Trouble> {
        let all: Vec<_> = self.announcements(address).collect();
        let pool = all.first()?.1.pool.clone();
        // The way that was asked furthest is the one that was meant.
        let furthest = |(node, it): (_, Announcement)| Some((it.layer2.err().max(it.bgp.err())?, node));
        let mut silent: Vec<(Silence, &Name)> = all.into_iter().filter_map(furthest).collect();
        let endpoints = self.cluster.slices_of(&service.name).flat_map(|slice| &slice.endpoints);
        let hosts: BTreeSet<_> =
            endpoints.filter(|it| it.serving).filter_map(|it| it.node.as_ref()).collect();
        // Under a Local policy, what matters is what silences the nodes that do have an endpoint.
        let is_local = silent.iter().any(|&(why, _)| why == Silence::NoLocalEndpoint);
        if is_local && silent.iter().any(|(_, node)| hosts.contains(node)) {
            silent.retain(|(_, node)| hosts.contains(node));
        }
        let why = silent.iter().map(|&(why, _)| why).max()?;
        let nodes: Vec<&Name> = silent.iter().filter(|it| it.0 == why).map(|&(_, node)| node).collect();
        let (because, fix) = self.explain(why, service, address, pool.as_ref(), &nodes)?;
        let cause = format!("no node announces {address}, of Service {}: {because}", service.name);
        let local = (is_local && why != Silence::NoLocalEndpoint)
            .then(|| format!("externalTrafficPolicy is Local, and the endpoints are on {}", some_of(&hosts)));
        let trouble = Trouble::new(Fault::Unannounced, cause, fix).because(local);
        Some(match why {
            Silence::NoPool => Trouble { certain: false, ..trouble }
                .because(["whatever gave it that address may announce it"]),
            Silence::Excluded => trouble.because(["kubeadm puts that label on control-plane nodes"]),
            _ => trouble,
        })
    }

    fn explain(
        &self,
        why: Silence,
        service: &Service,
        address: IpAddr,
        pool: Option<&ObjectName>,
        nodes: &[&Name],
    ) -> Option<(String, Fix)> {
        let (pools, _) = self.compiler.resources().pools(&self.settings);
        let pool = pools.iter().find(|it| Some(&it.name) == pool);
        let covering = || self.advertisements().filter(|(_, it)| pool.is_some_and(|pool| it.has_pool(pool)));
        let labels = service.core.balancer.as_ref().map(|request| &request.labels);
        let for_service = || {
            covering().filter(|(_, it)| labels.is_none_or(|labels| selects(&it.service_selectors, labels)))
        };
        Some(match why {
            Silence::NoEndpoint => return None,
            Silence::NoPool => {
                let problem = self.outcome(service).and_then(|outcome| outcome.problem.as_ref());
                let fix = problem.map_or(format!("add {address} to a pool"), |problem| problem.fix.clone());
                ("it is in no pool that podwire uses".into(), Fix::words(fix))
            }
            Silence::NoAdvertisement => match covering().next() {
                Some(_) if let Some((advertisement, _)) = for_service().next() => {
                    let problem = self.compiler.tables().problems.get(&advertisement)?.first()?;
                    (format!("in {advertisement}, {}", problem.cause), Fix::words(&problem.fix))
                }
                Some((advertisement, _)) => (
                    format!("the serviceSelectors of {advertisement} leave the Service out"),
                    Fix::words("give the Service the labels that they select"),
                ),
                None => (format!("no advertisement covers its pool {}", pool?.name), self.advertise(pool?)),
            },
            Silence::NotSelected => {
                let (advertisement, _) = for_service().next()?;
                let summary = "label a node as they ask, or let it select all nodes";
                (
                    format!("the nodeSelectors of {advertisement} leave out {}", some_of(nodes)),
                    patch(summary, &advertisement, json!({"spec": {"nodeSelectors": null}})),
                )
            }
            Silence::Excluded => {
                let summary = "take the label off, or set the chart's loadBalancer.ignoreExcludeLabel";
                let (node, without) = (ObjectName::global(nodes[0].clone()), format!("{EXCLUDE_LABEL}-"));
                (
                    format!("the label {EXCLUDE_LABEL} is on {}", some_of(nodes)),
                    Fix::kubectl(summary, "label", "node", &node, &[&without]),
                )
            }
            Silence::NetworkUnavailable => (
                format!("the condition NetworkUnavailable holds on {}", some_of(nodes)),
                Fix::words("get the agent there ready, and stop whatever else sets the condition"),
            ),
            Silence::NoPodRange => (
                format!("there is no pod range of its family on {}", some_of(nodes)),
                Fix::words("give the nodes a podCIDR of that family, or a PodPool with room"),
            ),
            Silence::NoLocalEndpoint => {
                let patch = json!({"spec": {"externalTrafficPolicy": "Cluster"}});
                (
                    "externalTrafficPolicy is Local, and no node has an endpoint".into(),
                    Fix::patch("let every node use all endpoints", "service", &service.name, patch),
                )
            }
            Silence::NoPeer => (
                format!(
                    "it is advertised by BGP, and none of the peers for that is one of {}",
                    some_of(nodes)
                ),
                Fix::words(
                    "add a BGPPeer that selects those nodes, or correct the advertisement's list of peers",
                ),
            ),
        })
    }

    fn advertisements(&self) -> impl Iterator<Item = (ObjectRef, &'a Coverage)> + use<'a> {
        self.compiler.resources().in_force().filter_map(|resource| match resource {
            Resource::Layer2(it) => Some((resource.reference(), &it.coverage)),
            Resource::Bgp(it) => Some((resource.reference(), &it.coverage)),
            _ => None,
        })
    }

    /// By BGP where there is a peer, under a name that replaces nothing.
    fn advertise(&self, pool: &AddressPool) -> Fix {
        let has_peers = self.compiler.resources().peers().next().is_some();
        let (kind, how) =
            if has_peers { ("BGPAdvertisement", "BGP") } else { ("L2Advertisement", "ARP and NDP") };
        let (pool, mut name) = (&pool.name.name, pool.name.name.to_string());
        while self.advertisements().any(|(other, _)| other.name.name == name) {
            name += "-all";
        }
        Fix::manifest(
            format_args!("announce the pool by {how}"),
            json!({
                "apiVersion": "podwire.io/v1alpha1",
                "kind": kind,
                "metadata": {"name": name},
                "spec": {"ipAddressPools": [pool]},
            }),
        )
    }
}

/// With the group, because a cluster may have both kinds of that name.
fn patch(summary: &str, object: &ObjectRef, patch: serde_json::Value) -> Fix {
    let group = if object.name.namespace.is_empty() { "podwire.io" } else { "metallb.io" };
    let kind = format!("{}.{group}", object.kind).to_ascii_lowercase();
    Fix::patch(summary, &kind, &object.name, patch)
}
