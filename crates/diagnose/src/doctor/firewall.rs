//! What another program's rules do to the first packet of a connection, and how to let it through.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::Protocol;
use podwire_model::inspection::{Chain, Condition, Firewall, Hook, Rule, Table, TableFamily, Test, Verdict};

use crate::Fix;

/// The kernel's own limit on jumps.
const MOST_DEPTH: usize = 16;
/// Rules looked at for one packet in one base chain.
const MOST_STEPS: usize = 100_000;

#[derive(Debug, Clone, Copy)]
pub struct Packet<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The number in the IP header.
    pub protocol: u8,
    pub port: Option<u16>,
    /// Empty where it has none.
    pub in_link: &'a str,
    pub out_link: &'a str,
    pub to_node: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Drop<'a> {
    pub table: &'a Table,
    /// The chain with the hook, and the one that drops.
    pub base: &'a str,
    pub chain: &'a str,
    /// Without one, the chain's policy drops.
    pub rule: Option<&'a Rule>,
    /// No rule that is not understood could have let the packet pass first.
    pub certain: bool,
}

/// The drop that a packet meets at a hook, if every condition that is not understood fails.
pub fn judge<'a>(firewall: &'a Firewall, hook: Hook, packet: &Packet) -> Option<Drop<'a>> {
    let other = if packet.source.is_ipv4() { TableFamily::Ip6 } else { TableFamily::Ip };
    let tables = firewall.tables.iter().filter(|table| table.family != other);
    let bases = tables.flat_map(|table| table.chains.iter().map(move |(name, chain)| (table, name, chain)));
    let drops = bases.filter(|(.., chain)| chain.hook == Some(hook)).filter_map(|(table, base, chain)| {
        let mut walk = Walk { table, packet, certain: true, steps: 0 };
        let (chain, rule) = match walk.through(base, chain, 0) {
            End::Dropped(chain, rule) => (chain, Some(rule)),
            End::Returned if chain.drops_by_default => (base.as_str(), None),
            End::Returned | End::Passed => return None,
        };
        Some(Drop { table, base, chain, rule, certain: walk.certain })
    });
    drops.min_by_key(|drop| !drop.certain)
}

enum End<'a> {
    Passed,
    Returned,
    Dropped(&'a str, &'a Rule),
}

struct Walk<'a, 'p> {
    table: &'a Table,
    packet: &'p Packet<'p>,
    certain: bool,
    steps: usize,
}

impl<'a> Walk<'a, '_> {
    fn through(&mut self, name: &'a str, chain: &'a Chain, depth: usize) -> End<'a> {
        for rule in &chain.rules {
            self.steps += 1;
            if self.steps > MOST_STEPS || depth > MOST_DEPTH {
                return End::Passed;
            }
            let answers = || rule.conditions.iter().map(|condition| holds(condition, self.packet));
            if answers().any(|answer| answer == Some(false)) {
                continue;
            }
            match &rule.verdict {
                verdict if answers().any(|answer| answer.is_none()) => {
                    self.certain &= matches!(verdict, Verdict::Drop | Verdict::Reject);
                }
                Verdict::Other => self.certain = false,
                Verdict::Accept => return End::Passed,
                Verdict::Drop | Verdict::Reject => return End::Dropped(name, rule),
                Verdict::Return => return End::Returned,
                Verdict::Jump(next) | Verdict::Goto(next) => {
                    let Some(chain) = self.table.chains.get(next) else { return End::Passed };
                    match self.through(next, chain, depth + 1) {
                        End::Returned if matches!(rule.verdict, Verdict::Jump(_)) => {}
                        end => return end,
                    }
                }
            }
        }
        End::Returned
    }
}

fn holds(condition: &Condition, packet: &Packet) -> Option<bool> {
    let named = |names: &[String], link: &str| {
        names.iter().any(|name| name.strip_suffix('*').map_or(name == link, |start| link.starts_with(start)))
    };
    let met = match &condition.test {
        Test::Source(ranges) => ranges.iter().any(|range| range.contains(&packet.source)),
        Test::Destination(ranges) => ranges.iter().any(|range| range.contains(&packet.destination)),
        Test::Protocol(ranges) => ranges.iter().any(|range| range.contains(&packet.protocol.into())),
        Test::Port(ranges) => {
            ranges.iter().any(|range| packet.port.is_some_and(|port| range.contains(&port)))
        }
        Test::InLink(names) => named(names, packet.in_link),
        Test::OutLink(names) => named(names, packet.out_link),
        Test::New => true,
        Test::Ipv4 => packet.source.is_ipv4(),
        Test::ToNode => packet.to_node,
        Test::Never => false,
        Test::Other(_) => return None,
    };
    Some(met != condition.negated)
}

/// What a fix lets through.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Port(Protocol, u16),
    From(IpNet),
    To(IpNet),
}

impl Drop<'_> {
    /// What in the chain drops.
    pub fn evidence(&self) -> String {
        let Some(rule) = self.rule else {
            return "no rule accepts them, and the chain's policy is drop".into();
        };
        let verb = if rule.verdict == Verdict::Reject { "rejects" } else { "drops" };
        let counted = rule
            .packets
            .filter(|&packets| packets > 0)
            .map(|_| ", and its counter has run")
            .unwrap_or_default();
        let (family, table) = (self.table.family.keyword(), &self.table.name);
        format!(
            "its rule with handle {} {verb} them{counted}; see `nft -a list chain {family} {table} {}`",
            rule.handle, self.chain
        )
    }

    /// In the words of the program that keeps the table, as far as that can be told.
    pub fn fix(&self, openings: &[Opening]) -> Fix {
        let Table { family, name, chains } = self.table;
        let by_iptables = *family != TableFamily::Inet
            && ["filter", "mangle", "raw", "security"].contains(&name.as_str())
            && self.base.bytes().all(|byte| byte.is_ascii_uppercase());
        let by_ufw = by_iptables && chains.keys().any(|chain| chain.starts_with("ufw"));
        let lasting = by_ufw || name == "firewalld";
        let also =
            if lasting { "" } else { ", and add the same to the file that the firewall is loaded from" };
        let mut fix = Fix::words(format_args!("on the node, accept them{also}"));
        for &opening in openings {
            let (flag, field, range) = match opening {
                Opening::Port(protocol, port) => (protocol.lowercase(), "", port.to_string()),
                Opening::From(range) => ("-s", "saddr", range.to_string()),
                Opening::To(range) => ("-d", "daddr", range.to_string()),
            };
            let (table, base, is_port) = (name.as_str(), self.base, field.is_empty());
            let routed = if base == "FORWARD" { &["ufw", "route", "allow"][..] } else { &["ufw", "allow"] };
            let iptables =
                [if *family == TableFamily::Ip { "iptables" } else { "ip6tables" }, "-t", table, "-I", base];
            let nft = ["nft", "insert", "rule", family.keyword(), table, base];
            let header = if range.contains(':') { "ip6" } else { "ip" };
            match (table, by_ufw, by_iptables, is_port) {
                ("firewalld", .., true) => {
                    fix.then(["firewall-cmd", "--permanent", &format!("--add-port={range}/{flag}")])
                }
                ("firewalld", ..) => fix.then([
                    "firewall-cmd",
                    "--permanent",
                    "--zone=trusted",
                    &format!("--add-source={range}"),
                ]),
                (_, true, _, true) if base == "OUTPUT" => {
                    fix.then(["ufw", "allow", "out", &format!("{range}/{flag}")])
                }
                (_, true, _, true) => fix.then(["ufw", "allow", &format!("{range}/{flag}")]),
                (_, true, ..) => {
                    fix.then([routed, &[if flag == "-s" { "from" } else { "to" }, &range]].concat())
                }
                (_, _, true, true) => {
                    fix.then([&iptables[..], &["-p", flag, "--dport", &range, "-j", "ACCEPT"]].concat())
                }
                (_, _, true, _) => fix.then([&iptables[..], &[flag, &range, "-j", "ACCEPT"]].concat()),
                (.., true) => fix.then([&nft[..], &[flag, "dport", &range, "accept"]].concat()),
                _ => fix.then([&nft[..], &[header, field, &range, "accept"]].concat()),
            }
        }
        fix.commands.dedup();
        if name == "firewalld" {
            fix.then(["firewall-cmd", "--reload"]);
        }
        fix.for_chain(name, self.base)
    }
}

/// `chain INPUT of table ip filter`.
impl fmt::Display for Drop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "chain {} of table {} {}", self.chain, self.table.family.keyword(), self.table.name)
    }
}
