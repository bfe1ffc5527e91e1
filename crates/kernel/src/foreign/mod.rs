//! Reads other programs' nftables rules, iptables-nft's among them, to tell what they drop.

mod attributes;
pub(crate) mod fuzz;
mod rule;
mod values;
mod xtables;

use std::collections::BTreeMap;
use std::fs;

use podwire_model::inspection::{Chain, ChainName, Firewall, Hook, Rule, Table, TableFamily, Verdict};

use self::attributes::Attributes;
use self::values::Element;
use crate::netlink::Socket;
use crate::{Context, Result};

/// Of all tables together. A chain that finds no room is left out, so that nothing is concluded from it.
const MOST_RULES: usize = 10_000;
/// A test against a larger set counts as not understood.
const MOST_ELEMENTS: usize = 1024;
const TABLE_DORMANT: u32 = 1;

pub fn firewall() -> Result<Firewall> {
    let socket =
        Socket::open(netlink_sys::protocols::NETLINK_NETFILTER).trying_to("open a netfilter socket")?;
    let mut reader = Reader { socket, room: MOST_RULES };
    let mut firewall = Firewall { legacy_tables: legacy_tables(), ..Firewall::default() };
    for family in [TableFamily::Ip, TableFamily::Ip6, TableFamily::Inet] {
        let chains = reader.list(family, libc::NFT_MSG_GETCHAIN, &[], usize::MAX, Heading::parse)?;
        let awake =
            |table: Attributes| table.text(1).filter(|_| table.number(2).unwrap_or(0) & TABLE_DORMANT == 0);
        for name in reader.list(family, libc::NFT_MSG_GETTABLE, &[], usize::MAX, awake)? {
            if name == "podwire" || name.starts_with("podwire-") {
                firewall.has_podwire |= name == "podwire";
                continue;
            }
            let own = || chains.iter().filter(|chain| chain.table == name);
            let of_proxy = |chain: &&Heading| {
                matches!((&*name, &*chain.name), ("kube-proxy", "services") | ("nat", "KUBE-SERVICES"))
            };
            let named =
                |chain: &Heading| ChainName { family, table: name.clone(), chain: chain.name.clone() };
            firewall.kube_proxy.extend(own().filter(of_proxy).map(named));
            if name != "kube-proxy" {
                let bases = own().filter(|chain| chain.hook.is_some()).cloned().collect();
                firewall.tables.push(reader.table(family, name.clone(), bases)?);
            }
        }
    }
    firewall.tables.retain(|table| !table.chains.is_empty());
    Ok(firewall)
}

fn legacy_tables() -> Vec<String> {
    let loaded = |family| {
        let names = fs::read_to_string(format!("/proc/thread-self/net/{family}_tables_names"));
        names.unwrap_or_default().lines().map(|name| format!("{family} {name}")).collect::<Vec<_>>()
    };
    ["ip", "ip6"].into_iter().flat_map(loaded).collect()
}

/// A chain without its rules.
#[derive(Clone, Default)]
struct Heading {
    table: String,
    name: String,
    /// Only of a filter chain.
    hook: Option<Hook>,
    drops: bool,
}

impl Heading {
    fn parse(chain: Attributes) -> Option<Heading> {
        let [table, name, hook, policy, kind] = [1, 3, 4, 5, 7];
        let hooks = [Hook::Prerouting, Hook::Input, Hook::Forward, Hook::Output, Hook::Postrouting];
        let number = chain.nested(hook).number(1).filter(|_| chain.text(kind).as_deref() == Some("filter"));
        Some(Heading {
            table: chain.text(table)?,
            name: chain.text(name)?,
            hook: number.and_then(|number| hooks.get(number as usize).copied()),
            drops: chain.number(policy) == Some(libc::NF_DROP as u32),
        })
    }
}

struct Reader {
    socket: Socket,
    room: usize,
}

impl Reader {
    fn table(&mut self, family: TableFamily, name: String, mut wanted: Vec<Heading>) -> Result<Table> {
        let mut chains = BTreeMap::new();
        while let Some(heading) = wanted.pop() {
            if chains.contains_key(&heading.name) {
                continue;
            }
            let rules = self.rules(family, &name, &heading.name)?;
            wanted.extend(rules.iter().filter_map(|rule| match &rule.verdict {
                Verdict::Jump(name) | Verdict::Goto(name) => {
                    Some(Heading { name: name.clone(), ..Heading::default() })
                }
                _ => None,
            }));
            chains.insert(heading.name, Chain { hook: heading.hook, drops_by_default: heading.drops, rules });
        }
        Ok(Table { family, name, chains })
    }

    fn rules(&mut self, family: TableFamily, table: &str, chain: &str) -> Result<Vec<Rule>> {
        let unread =
            || vec![Rule { handle: 0, conditions: Vec::new(), verdict: Verdict::Other, packets: None }];
        if self.room == 0 {
            return Ok(unread());
        }
        let copy = |rule: Attributes| Some(rule.0.to_vec());
        let raw = self.list(family, libc::NFT_MSG_GETRULE, &[table, chain], self.room + 1, copy)?;
        let mut set = |name: &str| self.elements(family, table, name);
        let rules: Vec<_> =
            raw.iter().flat_map(|bytes| rule::decode(Attributes(bytes), family, &mut set)).collect();
        let Some(left) = self.room.checked_sub(rules.len().max(raw.len())) else { return Ok(unread()) };
        self.room = left;
        Ok(rules)
    }

    fn elements(&mut self, family: TableFamily, table: &str, set: &str) -> Option<Vec<Element>> {
        let parse =
            |list: Attributes| Some(list.nested(3).each().filter_map(Element::parse).collect::<Vec<_>>());
        let parts = self.list(family, libc::NFT_MSG_GETSETELEM, &[table, set], MOST_ELEMENTS, parse).ok()?;
        Some(parts.concat()).filter(|elements| elements.len() <= MOST_ELEMENTS)
    }

    /// `names` are the request's first attributes: a table's name, then a chain's or a set's.
    fn list<T>(
        &mut self,
        family: TableFamily,
        message: i32,
        names: &[&str],
        most: usize,
        parse: impl Fn(Attributes) -> Option<T>,
    ) -> Result<Vec<T>> {
        let number = match family {
            TableFamily::Ip => libc::NFPROTO_IPV4,
            TableFamily::Ip6 => libc::NFPROTO_IPV6,
            TableFamily::Inet => libc::NFPROTO_INET,
        };
        let ask = |out: &mut Vec<u8>| {
            out.extend([number as u8, 0, 0, 0]);
            names.iter().zip(1..).for_each(|(name, kind)| attributes::push_text(out, kind, name));
        };
        let collect = |found: &mut Vec<T>, reply: &[u8]| {
            if found.len() < most {
                found.extend(reply.get(4..).map(Attributes).and_then(&parse));
            }
        };
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
        self.socket.dump(kind, ask, collect).trying_to("read the nftables rules")
    }
}
