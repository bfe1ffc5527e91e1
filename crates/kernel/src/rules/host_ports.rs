//! Ports of the node that lead to one of its pods. A node without any has none of these rules.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::dns::DNS_PORT;
use podwire_model::host::Attachment;
use podwire_model::tables::FrontendKey;

use super::MASQUERADE_MARK;
use super::skeleton::TRANSLATION;
use crate::nft::Field::*;
use crate::nft::{Chain, Contents, Point, Rule, Set, Tuple, Type, Value};

const ON_ALL: &str = "host_ports";
const ON_ONE: &str = "host_address_ports";
/// The keys of those two maps. Older kernels, 6.1 among them, cannot ask a map whether it has a key.
const KEYS_ON_ALL: &str = "host_port_keys";
const KEYS_ON_ONE: &str = "host_address_port_keys";
const CHAIN: &str = "to_host_port";

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct HostPorts {
    /// The unspecified address stands for all local ones of its family.
    pub targets: BTreeMap<FrontendKey, SocketAddr>,
    /// Local addresses whose port 53 is the agent's, whatever a pod asks for.
    pub dns_addresses: Vec<IpAddr>,
}

impl HostPorts {
    /// Of two pods with one port, the later has it: the earlier is on its way out.
    pub fn of(pods: &[Attachment], dns_addresses: impl IntoIterator<Item = IpAddr>) -> HostPorts {
        let mut pods: Vec<_> = pods.iter().filter(|pod| !pod.host_ports.is_empty()).collect();
        pods.sort_by_key(|pod| pod.link_index);
        let mut targets = BTreeMap::new();
        for pod in pods {
            for (port, &own) in
                pod.host_ports.iter().flat_map(|it| pod.addresses.iter().map(move |own| (it, own)))
            {
                let address = port.host_ip.unwrap_or(Family::of(own).unspecified());
                if Family::of(address) == Family::of(own) {
                    let key = FrontendKey { address, protocol: port.protocol, port: port.host_port };
                    targets.insert(key, SocketAddr::new(own, port.container_port));
                }
            }
        }
        let dns_addresses = if targets.is_empty() { Vec::new() } else { Vec::from_iter(dns_addresses) };
        HostPorts { targets, dns_addresses }
    }

    pub(super) fn add(&self, contents: &mut Contents, family: Family) {
        let mut targets = self.targets.iter().filter(|(key, _)| key.family() == family).peekable();
        if targets.peek().is_none() {
            return;
        }
        let address = Type::Address(family);
        let (key, target) = ([address, Type::Protocol, Type::Port], [address, Type::Port]);
        contents.sets.insert(ON_ONE.into(), Set::map(&key, &target));
        contents.sets.insert(ON_ALL.into(), Set::map(&key[1..], &target));
        if family == Family::V4 {
            contents.sets.insert(KEYS_ON_ONE.into(), Set::of(&key));
            contents.sets.insert(KEYS_ON_ALL.into(), Set::of(&key[1..]));
        }
        for (key, target) in targets {
            let (map, keys, start) = match key.address.is_unspecified() {
                true => (ON_ALL, KEYS_ON_ALL, Tuple::default()),
                false => (ON_ONE, KEYS_ON_ONE, Tuple::default().address(key.address)),
            };
            let key = start.protocol(key.protocol.number()).port(key.port);
            if family == Family::V4 {
                contents.insert(keys, key.clone(), Value::None);
            }
            let value = Tuple::default().address(target.ip()).port(target.port()).into_value();
            contents.insert(map, key, value);
        }
        contents.chains.extend(self.chains(family).map(|(name, chain)| (name.into(), chain)));
    }

    fn chains(&self, family: Family) -> [(&'static str, Chain); 3] {
        let rule = || Rule::new(family);
        let (on_one, on_all) = (&[Daddr, L4proto, Dport][..], &[L4proto, Dport][..]);
        let dns = self.dns_addresses.iter().filter(|&&address| Family::of(address) == family);
        let mut rules: Vec<_> =
            dns.map(|&it| rule().equals(Daddr, it).is(Dport, DNS_PORT.into()).accept()).collect();
        match family {
            Family::V4 => rules.extend([(on_one, KEYS_ON_ONE), (on_all, KEYS_ON_ALL)].map(|(key, keys)| {
                let from_localhost =
                    rule().within(Saddr, IpNet::new_assert(Ipv4Addr::new(127, 0, 0, 0).into(), 8));
                from_localhost.in_set(key, keys).set_ct_mark(MASQUERADE_MARK, MASQUERADE_MARK)
            })),
            Family::V6 => rules.push(
                rule().equals(Daddr, Ipv6Addr::LOCALHOST.into()).accept().comment("cannot leave the node"),
            ),
        }
        rules.extend([rule().dnat_by(on_one, ON_ONE), rule().dnat_by(on_all, ON_ALL)]);
        // A hostIP that is not the node's must capture nothing. Services come first.
        let hook = |point| {
            Chain::nat(point, TRANSLATION + 1, [rule().is(DaddrType, libc::RTN_LOCAL.into()).goto(CHAIN)])
        };
        [
            ("host_ports_prerouting", hook(Point::Prerouting)),
            ("host_ports_output", hook(Point::Output)),
            (CHAIN, Chain::regular(rules)),
        ]
    }
}
