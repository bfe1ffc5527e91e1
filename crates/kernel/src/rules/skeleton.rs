//! The fixed rules of one family, and the sets that describe nodes and pods.
//!
//! `tests/rules/snapshots/` has the result as `nft` prints it, which is the easier way to read it.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::flow::Sighting;
use podwire_model::host::{Attachment, POD_LINK_GROUP, TUNNEL_PORT, TUNNEL_VNI};
use podwire_model::{Family, Protocol, addr};

use super::frontends::Lane;
use super::http_guard::Preludes;
use super::judgement::{self, FROM_NODE, JUDGE, RELATED, TO_NODE};
use super::{EPOCH_MASK, Layout, MASQUERADE_MARK, balancers, epoch_stamp, sightings};
use crate::nft::Field::*;
use crate::nft::{Chain, Contents, DSTNAT, FILTER, Point, RAW, Rule, SRCNAT, Set, Tuple, Type, Value, ct};
use crate::route::LOOPBACK_INDEX;

pub(super) const LOCAL_RANGES: &str = "local_ranges";
const POD_RANGES: &str = "pod_ranges";
const NO_MASQUERADE: &str = "no_masquerade";
const SERVICE_RANGES: &str = "service_ranges";
const NODE_PORT_RANGES: &str = "node_port_ranges";
const GATEWAYS: &str = "gateways";
const NODES: &str = "nodes";
pub(super) const PODS: &str = if cfg!(feature = "variant") { "variant_pods" } else { "pods" };
pub(super) const HAIRPINS: &str = "hairpins";
pub(super) const CLUSTER_IPS: &str = "cluster_ips";
pub(super) const OTHER_CLUSTER_IPS: &str = "other_cluster_ips";
pub(super) const RESTRICTED: &str = "restricted";
pub(super) const ADMITTED: &str = "admitted";

/// Ahead of kube-proxy, whose rules stay behind when it is removed.
pub(super) const TRANSLATION: i32 = DSTNAT - 10;

pub(super) fn skeleton(family: Family, layout: &Layout) -> Contents {
    let skeleton = Skeleton { family, layout };
    let mut contents = Contents::default();
    skeleton.add_sets(&mut contents);
    let preludes = layout.guarded.add(&mut contents, family, skeleton.gateways().first().copied());
    let chains =
        skeleton.guards(preludes).into_iter().chain(skeleton.services()).chain(skeleton.masquerade());
    contents.chains.extend(chains.chain(sightings::chains(family)).map(|(name, chain)| (name.into(), chain)));
    judgement::add(&mut contents, family, layout);
    layout.host_ports.add(&mut contents, family);
    balancers::add(&mut contents, family, &layout.balancer_ranges);
    #[cfg(feature = "variant")]
    contents.vary(family);
    contents
}

pub(super) fn add_pod(contents: &mut Contents, family: Family, pod: &Attachment) {
    if let Some(address) = family.first(&pod.addresses) {
        contents.insert(PODS, Tuple::default().number(pod.link_index).address(address), Value::None);
        contents.insert(HAIRPINS, Tuple::default().address(address).address(address), Value::None);
    }
}

struct Skeleton<'a> {
    family: Family,
    layout: &'a Layout,
}

impl Skeleton<'_> {
    fn add_sets(&self, contents: &mut Contents) {
        let (family, layout) = (self.family, self.layout);
        let address = Type::Address(family);
        let pod_ranges = [&layout.local_ranges[..], &layout.peer_ranges].concat();
        for (name, ranges) in [
            (LOCAL_RANGES, &layout.local_ranges),
            (POD_RANGES, &pod_ranges),
            (NO_MASQUERADE, &[&pod_ranges[..], &layout.no_masquerade].concat()),
            (SERVICE_RANGES, &layout.service_ranges),
            (NODE_PORT_RANGES, &layout.node_port_ranges),
        ] {
            contents.sets.insert(name.into(), Set::ranges(family));
            contents.insert_ranges(
                name,
                ranges.iter().copied().filter(|&range| Family::of_range(range) == family),
            );
        }
        let sets = [
            (NODES, Set::of(&[address])),
            (PODS, Set::of(&[Type::Interface, address])),
            (HAIRPINS, Set::of(&[address, address])),
            (CLUSTER_IPS, Set::of(&[address])),
            (OTHER_CLUSTER_IPS, Set::of(&[address])),
            (RESTRICTED, Set::of(&[address, Type::Protocol, Type::Port])),
            (ADMITTED, Set::tuple_ranges(&[address, Type::Protocol, Type::Port, address])),
        ];
        let maps = Lane::ALL.into_iter().flat_map(|lane| lane.maps(family));
        contents.sets.extend(sets.into_iter().chain(maps).map(|(name, set)| (name.into(), set)));
        for &node in layout.peer_addresses.iter().filter(|&&node| Family::of(node) == family) {
            contents.insert(NODES, Tuple::default().address(node), Value::None);
        }
        for &pod in layout.old_pods.iter().filter(|&&pod| Family::of(pod) == family) {
            contents.insert(HAIRPINS, Tuple::default().address(pod).address(pod), Value::None);
        }
        if let gateways @ [_, _, ..] = &self.gateways()[..] {
            contents.sets.insert(GATEWAYS.into(), Set::of(&[address]));
            for &gateway in gateways {
                contents.insert(GATEWAYS, Tuple::default().address(gateway), Value::None);
            }
        }
    }

    /// The chains that see every packet.
    fn guards(&self, preludes: Preludes) -> Vec<(&'static str, Chain)> {
        let rule = || Rule::new(self.family);
        let tunnel = || rule().port(Protocol::Udp, Dport, TUNNEL_PORT).is(Vni, TUNNEL_VNI);
        let from_pod = || rule().is(IifGroup, POD_LINK_GROUP);
        let to_pod = || rule().is(OifGroup, POD_LINK_GROUP);
        let mut chains = Vec::new();

        let forged = from_pod().not_in_set(&[Iif, Saddr], PODS).report(Sighting::ForgedSource);
        let mut prerouting = vec![forged.comment("a pod sends from its own address")];
        if self.family == Family::V6 {
            let nameless = from_pod().equals(Saddr, self.family.unspecified()).drop();
            prerouting
                .insert(0, nameless.comment("every pod announces its multicast groups, and means no harm"));
        }
        if self.layout.uplink != LOOPBACK_INDEX {
            let forged = rule().is(Iif, self.layout.uplink).in_set(&[Saddr], LOCAL_RANGES);
            prerouting
                .push(forged.report(Sighting::ForgedSource).comment("this node's pods are not on the wire"));
        }
        if self.family == Family::V4 {
            let from_wire = rule().within(Daddr, self.loopback()).differs(Iif, LOOPBACK_INDEX);
            prerouting.push(
                from_wire.report(Sighting::ToLoopback).comment("route_localnet must not open localhost"),
            );
        }
        let stamped = rule().bits_are(CtMark, EPOCH_MASK, epoch_stamp(self.layout.epoch));
        let invalid = rule().has_bits(CtState, ct::INVALID).is(IifGroup, POD_LINK_GROUP);
        let untranslated = rule().has_bits(CtState, ct::INVALID).in_set(&[Daddr], SERVICE_RANGES).counter();
        let mut forward = vec![
            stamped.accept().comment("judged in this epoch"),
            invalid.not_in_set(&[Daddr], NO_MASQUERADE).report(Sighting::Unmasqueraded),
            untranslated.drop().comment("it passed no NAT chain, and a router would send it back"),
            from_pod().goto(JUDGE),
            to_pod().goto(JUDGE),
            rule()
                .has_bits(CtMark, MASQUERADE_MARK)
                .goto(JUDGE)
                .comment("on its way to another node's backend"),
        ];
        // After the stamp, which no connection to a guarded port gets.
        forward.splice(1..1, preludes.forward);
        if self.layout.has_gates {
            forward
                .insert(0, rule().has_bits(CtState, ct::RELATED).is(IifGroup, POD_LINK_GROUP).jump(RELATED));
        }
        let translated = rule().has_bits(CtStatus, ct::DNAT).in_set(&[Daddr], LOCAL_RANGES).goto(FROM_NODE);
        let output = [to_pod().goto(FROM_NODE), translated.comment("oif is from before the translation")];
        let mut input = vec![from_pod().jump(TO_NODE)];
        let ends = self.layout.tunnel_address.into_iter().chain(self.layout.ipv6_tunnel_address);
        if let Some(address) = self.family.first(&ends.collect::<Vec<_>>()) {
            prerouting.push(tunnel().equals(Daddr, address).notrack());
            let forged = tunnel().not_in_set(&[Daddr], POD_RANGES).report(Sighting::ForgedTunnel);
            forward.insert(0, forged.comment("masqueraded, it would pass for this node's own tunnel packet"));
            let stranger = tunnel().not_in_set(&[Saddr], NODES).report(Sighting::ForgedTunnel);
            input.insert(0, stranger.comment("only nodes may use the tunnel"));
            let own = tunnel().equals(Saddr, address).notrack().comment("outer packets are never translated");
            chains.push(("raw_output", Chain::filter(Point::Output, RAW, [own])));
        }
        chains.extend([
            ("raw_prerouting", Chain::filter(Point::Prerouting, RAW, prerouting)),
            ("filter_forward", Chain::filter(Point::Forward, FILTER, forward)),
            ("filter_input", Chain::filter(Point::Input, FILTER, [preludes.input, input].concat())),
            (
                "filter_output",
                Chain::filter(Point::Output, FILTER, preludes.output.into_iter().chain(output)),
            ),
        ]);
        chains
    }

    fn services(&self) -> Vec<(&'static str, Chain)> {
        let rule = || Rule::new(self.family);
        let by_lane = |rule: Rule, lane: Lane| rule.vmap(lane.fields(), lane.frontends());
        let to_node_port = |rule: Rule| {
            let rule = rule.is(DaddrType, libc::RTN_LOCAL.into());
            if self.layout.localhost_node_ports && self.family == Family::V4 {
                rule
            } else {
                rule.not_within(Daddr, self.loopback())
            }
            .in_set(&[Daddr], NODE_PORT_RANGES)
        };
        let source_ranges = || {
            let restricted = rule().in_set(&[Daddr, L4proto, Dport], RESTRICTED);
            restricted.not_in_set(&[Daddr, L4proto, Dport, Saddr], ADMITTED).report(Sighting::SourceRange)
        };
        let to_pod = rule().in_set(&[Daddr], LOCAL_RANGES);
        let to_pod = match self.gateways()[..] {
            [] => to_pod,
            [only] => to_pod.not_within(Daddr, only.into()),
            _ => to_pod.not_in_set(&[Daddr], GATEWAYS),
        };
        let prerouting = [
            to_pod.accept().comment("straight to a pod"),
            source_ranges(),
            rule().not_in_set(&[Saddr], LOCAL_RANGES).jump("from_outside"),
            rule().goto("services"),
        ];
        let from_outside = [
            by_lane(rule(), Lane::OUTSIDE).comment("externalTrafficPolicy: Local"),
            by_lane(to_node_port(rule()), Lane::OUTSIDE_NODE_PORT),
        ];
        let services = [
            by_lane(rule(), Lane::ADDRESS),
            rule().in_set(&[Daddr], CLUSTER_IPS).report(Sighting::NoServicePort),
            (rule().in_set(&[Daddr], SERVICE_RANGES).not_in_set(&[Daddr], OTHER_CLUSTER_IPS))
                .report(Sighting::NoService),
            by_lane(to_node_port(rule()), Lane::NODE_PORT),
        ];
        vec![
            ("nat_prerouting", Chain::nat(Point::Prerouting, TRANSLATION, prerouting)),
            (
                "nat_output",
                Chain::nat(Point::Output, TRANSLATION, [source_ranges(), rule().goto("services")]),
            ),
            ("from_outside", Chain::regular(from_outside)),
            ("services", Chain::regular(services)),
        ]
    }

    fn masquerade(&self) -> Vec<(&'static str, Chain)> {
        let rule = || Rule::new(self.family);
        let postrouting = [
            rule().has_bits(CtMark, MASQUERADE_MARK).goto("hide_source"),
            (rule().has_bits(CtStatus, ct::DNAT).in_set(&[Saddr, Daddr], HAIRPINS).goto("hide_source"))
                .comment("a pod reaches itself through a Service"),
            (rule()
                .not_in_set(&[Daddr], NO_MASQUERADE)
                .in_set(&[Saddr], LOCAL_RANGES)
                .differs(Oif, LOOPBACK_INDEX))
            .masquerade()
            .comment("leaves the pod network"),
        ];
        let as_gateway = self.gateways().first().map(|&gateway| {
            let rule = rule().in_set(&[Daddr], POD_RANGES).snat(gateway);
            rule.comment("so that the reply comes back by the same way")
        });
        vec![
            ("nat_postrouting", Chain::nat(Point::Postrouting, SRCNAT - 10, postrouting)),
            ("hide_source", Chain::regular(as_gateway.into_iter().chain([rule().masquerade()]))),
        ]
    }

    /// The first is this node's source.
    fn gateways(&self) -> Vec<IpAddr> {
        let gateways = self.layout.local_ranges.iter().copied().map(addr::gateway);
        gateways.filter(|&gateway| Family::of(gateway) == self.family).collect()
    }

    fn loopback(&self) -> IpNet {
        match self.family {
            Family::V4 => IpNet::new_assert(IpAddr::from([127, 0, 0, 0]), 8),
            Family::V6 => IpAddr::from(std::net::Ipv6Addr::LOCALHOST).into(),
        }
    }
}
