//! This node's BGP sessions, and the routes of each.

use std::collections::BTreeMap;
use std::sync::Arc;

use podwire_model::ObjectName;
use podwire_model::announce::{Announcements, Attributes, Session};
use podwire_model::balancer::{BgpPeer, selects};
use podwire_model::cluster::Node;
use podwire_model::settings::Settings;
use podwire_model::tables::Network;

use super::{Resources, is_excluded};

pub(super) fn peers_of<'a>(node: &Node, resources: &'a Resources) -> Vec<&'a BgpPeer> {
    resources.peers().filter(|peer| selects(&peer.node_selectors, &node.labels)).collect()
}

pub(super) fn sessions(
    peers: &[&BgpPeer],
    resources: &Resources,
    (settings, network, node): (&Settings, &Network, Option<&Node>),
    announcements: &Announcements,
) -> BTreeMap<ObjectName, Session> {
    let Some(local) = &network.local else { return BTreeMap::new() };
    let pod_ranges = local.pod_ranges.iter().filter(|_| settings.announces_pod_ranges());
    let takes_clients =
        node.is_some_and(|it| !it.network_unavailable && !is_excluded(it, &settings.load_balancer));
    let service_ranges =
        network.service_ranges.iter().filter(|_| settings.bgp.service_ranges && takes_clients);
    let plain = Arc::new(Attributes::default());
    let for_all: BTreeMap<_, _> = pod_ranges.chain(service_ranges).map(|&it| (it, plain.clone())).collect();

    let mut sessions = BTreeMap::new();
    for (index, peer) in peers.iter().enumerate() {
        let mut session = Session {
            settings: peer.session.clone(),
            obstacle: repeats(peer, &peers[..index]),
            node_addresses: local.addresses.clone(),
            routes: for_all.clone(),
        };
        if let Some(secret) = &peer.password_secret {
            session.settings.password = resources.password_in(secret).cloned();
            let missing = || {
                format!(
                    "its Secret {secret} is missing, has no key `password`, or may not be read by the agent"
                )
            };
            session.obstacle = session.obstacle.or(session.settings.password.is_none().then(missing));
        }
        sessions.insert(peer.name.clone(), session);
    }
    for offer in announcements.addresses.values().filter_map(|it| it.bgp.as_ref().ok()).flatten() {
        let Some(session) = sessions.get_mut(&offer.peer) else { continue };
        let known = session.routes.entry(offer.prefix).or_insert_with(|| offer.attributes.clone());
        if *known != offer.attributes {
            let merged = Arc::make_mut(known);
            merged.local_pref = merged.local_pref.max(offer.attributes.local_pref);
            merged.communities.extend(&offer.attributes.communities);
        }
    }
    sessions
}

/// A router keeps one session per pair of addresses, so two would end each other for good.
fn repeats(peer: &BgpPeer, earlier: &[&BgpPeer]) -> Option<String> {
    let ends = |peer: &BgpPeer| (peer.session.address, peer.session.source_address);
    let first = earlier.iter().find(|other| ends(other) == ends(peer))?;
    Some(format!(
        "the BGPPeer {} leads from this node to {} too; delete one, or part them by nodeSelectors",
        first.name, peer.session.address
    ))
}
