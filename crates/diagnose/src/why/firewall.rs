//! A chain that was seen to drop the probe, and the rules that would let it pass.

use std::net::IpAddr;

use podwire_model::flow::Sighting;
use podwire_model::host::TUNNEL_PORT;
use podwire_model::probe::{Dropper, Sight};
use podwire_model::{Name, Protocol};

use super::{Layer, Leg, Step, Walk};
use crate::Fix;

impl Walk<'_> {
    pub(super) fn dropped(&self, leg: &Leg, node: &Name, sight: &Sight, dropper: &Dropper) -> Step {
        let Dropper { family, table, chain, rule } = dropper;
        let what = match (sight.wrapped, sight.reply) {
            (true, _) => format!("the tunnel's packets, UDP {TUNNEL_PORT}"),
            (false, true) => "the reply".into(),
            (false, false) => "the packet".into(),
        };
        let by = rule.map_or("by its policy".into(), |handle| format!("by the rule with handle {handle}"));
        let seen = [format!("a real probe was last seen there, dropped {by}")];
        if table == "podwire" {
            let layer = match Sighting::ALL.into_iter().find(|it| it.label() == chain) {
                Some(Sighting::EgressPolicy) => Layer::EgressPolicy,
                Some(Sighting::IngressPolicy) => Layer::IngressPolicy,
                _ => Layer::Dataplane,
            };
            let cause = format!(
                "podwire's chain {chain} on {node} drops {what}, though the cluster's objects allow it"
            );
            return self.blame_agent(layer, node, cause).because(seen);
        }
        let layer = if sight.wrapped { Layer::Route } else { Layer::Dataplane };
        let cause =
            format!("another firewall on {node} drops {what}: chain {chain} of table {family} {table}");
        Step::broken(layer, cause, self.pass_firewall(leg, node, sight, dropper)).because(seen)
    }

    /// By pod range, since a pod's successor has another address.
    fn pass_firewall(
        &self,
        leg: &Leg,
        node: &Name,
        sight: &Sight,
        Dropper { family, table, chain, .. }: &Dropper,
    ) -> Fix {
        let range = |address: IpAddr| {
            self.cluster.pod_range_of(address).map_or(address.to_string(), |(range, _)| range.to_string())
        };
        let hidden = leg.entry.as_ref().filter(|&entry| entry != node && leg.backend.own_pod().is_none());
        let client = hidden.and_then(|entry| {
            podwire_model::Family::of(leg.client).first(&self.cluster.node(entry)?.addresses)
        });
        let client = range(client.unwrap_or(leg.client));
        let server = range(leg.backend.address);
        // Past its translation, a Service's address is no longer on the packet, and only conntrack has it.
        let translated = Some(leg.backend.address) == self.dialled;
        let (port, ipv4) = match sight.wrapped {
            true => (
                Some((Protocol::Udp, TUNNEL_PORT)),
                self.underlay_address(node).is_none_or(|it| it.is_ipv4()),
            ),
            false => (leg.backend.port, leg.client.is_ipv4()),
        };
        // The `nft` program would leave these tables in a form that `iptables` refuses to read.
        let by_iptables = family.starts_with("ip")
            && ["filter", "mangle", "raw", "nat", "security"].contains(&table.as_str());
        let (program, ip) = if ipv4 { ("iptables", "ip") } else { ("ip6tables", "ip6") };
        let mut fix = Fix::words(format_args!(
            "on {node}, let it pass, and make that last in the firewall's own configuration"
        ));
        for reply in [false, true].into_iter().filter(|&reply| !(reply && sight.wrapped)) {
            let ends = [(!reply, &client), (reply, &server)].into_iter().filter(|_| !sight.wrapped);
            let side = if reply { "sport" } else { "dport" };
            let mut rule = String::new();
            for (source, range) in ends {
                let (flag, field) = if source { ("-s", "saddr") } else { ("-d", "daddr") };
                rule +=
                    &if by_iptables { format!("{flag} {range} ") } else { format!("{ip} {field} {range} ") };
            }
            if let Some((protocol, port)) = port.map(|(protocol, port)| (protocol.lowercase(), port)) {
                rule += &if by_iptables {
                    format!("-p {protocol} --{side} {port} ")
                } else {
                    format!("{protocol} {side} {port} ")
                };
            }
            if reply {
                rule +=
                    if by_iptables { "-m conntrack --ctstate ESTABLISHED " } else { "ct state established " };
            }
            if let Some((protocol, port)) = port.filter(|_| reply && translated) {
                let protocol = protocol.lowercase();
                rule = match by_iptables {
                    true => format!(
                        "-p {protocol} -m conntrack --ctorigsrc {client} --ctorigdst {server} --ctorigdstport {port}"
                    ),
                    false => format!(
                        "meta l4proto {protocol} ct original {ip} saddr {client} ct original {ip} daddr {server} \
                         ct original proto-dst {port}"
                    ),
                };
            }
            let (head, tail): (&[&str], _) = match by_iptables {
                true => (&[program, "-t", table, "-I", chain], "-j ACCEPT"),
                false => (&["nft", "insert", "rule", family, table, chain], "accept"),
            };
            fix.then(head.iter().copied().chain(rule.split_whitespace()).chain(tail.split(' ')));
        }
        fix.for_chain(table, chain)
    }
}
