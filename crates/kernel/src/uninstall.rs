//! Finds all that is podwire's in a node's kernel, by its names and marks alone, and removes it.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::host::{POD_LINK_GROUP, ROUTE_PROTOCOL, TUNNEL_DEVICE, is_tunnel};
use podwire_model::{Family, addr};

use crate::nft::{Chain, Nft, TABLE_OWNER, Table, Transaction};
use crate::route::qdisc::Side;
use crate::route::{Link, Route, RouteKind, Rtnl};
use crate::{Error, Result, proxies, shaping};

const TABLE: &str = "podwire";
/// There for exactly as long as an agent runs.
const AGENT_TABLE: &str = "podwire-agent";
const HOST_TABLE: &str = "filter";
const HOST_CHAIN: &str = "FORWARD";
const FILTER_PRIORITY: u16 = 0x7077;
const PROTOCOLS: [u8; 2] = [ROUTE_PROTOCOL, proxies::PROTOCOL];
const SIDES: [Side; 2] = [Side::Ingress, Side::Egress];

/// One thing to remove. What the kernel removes with it, such as a link's routes, is not named again.
#[derive(Debug)]
pub enum Trace {
    PodLink(Link),
    Device(Link),
    /// The fast path's, and whether its qdisc holds no other.
    Filter {
        link: Link,
        alone: bool,
    },
    /// On a device that podwire adopted, and that stays.
    Address(IpNet, Link),
    Route(Route),
    Proxy(IpAddr, Link),
    AcceptRules(Family),
    Table(Family),
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by_family = |family, v4, v6| if family == Family::V4 { v4 } else { v6 };
        match self {
            Trace::PodLink(link) => {
                let pod = link
                    .alias
                    .iter()
                    .flat_map(|alias| alias.split(' '))
                    .find_map(|word| word.strip_prefix("pod="));
                write!(
                    f,
                    "the link {} of {}",
                    link.name,
                    pod.map_or("a container".into(), |pod| format!("pod {pod}"))
                )
            }
            Trace::Device(link) => write!(f, "the device {}", link.name),
            Trace::Filter { link, alone: true } => write!(f, "the tc filter of {}, and its qdisc", link.name),
            Trace::Filter { link, alone: false } => write!(f, "podwire's tc filter of {}", link.name),
            Trace::Address(address, link) => write!(f, "the address {address} of {}", link.name),
            Trace::Route(route) => write!(f, "{route}"),
            Trace::Proxy(address, link) => write!(f, "the proxy neighbour {address} of {}", link.name),
            Trace::AcceptRules(family) => {
                write!(
                    f,
                    "podwire's rules in {}' {HOST_CHAIN} chain",
                    by_family(*family, "iptables", "ip6tables")
                )
            }
            Trace::Table(family) => {
                write!(f, "the nftables table {} {TABLE}", by_family(*family, "ip", "ip6"))
            }
        }
    }
}

pub struct Uninstaller {
    rtnl: Rtnl,
    nft: Nft,
}

impl Uninstaller {
    pub fn open() -> Result<Uninstaller> {
        Ok(Uninstaller { rtnl: Rtnl::open()?, nft: Nft::open()? })
    }

    /// Whether a living process holds one of podwire's tables.
    pub fn sees_an_agent(&mut self) -> Result<bool> {
        for table in Family::BOTH
            .into_iter()
            .flat_map(|family| [TABLE, AGENT_TABLE].map(|name| Table { family, name }))
        {
            if self.nft.table_flags(table)?.is_some_and(|flags| flags & TABLE_OWNER != 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// In the order in which to remove them: pods go before the rules that guard them. Goes on past errors.
    pub fn survey(&mut self) -> (Vec<Trace>, Vec<Error>) {
        let mut errors = Vec::new();
        let links = or_note(self.rtnl.links(), &mut errors);
        let mut routes = or_note(self.rtnl.routes(), &mut errors);
        routes.retain(|route| PROTOCOLS.contains(&route.protocol));
        let (own, others): (Vec<_>, Vec<_>) =
            links.into_iter().partition(|link| is_pod_link(link) || is_own_device(link));
        let mut traces: Vec<_> =
            own.iter().filter(|link| is_pod_link(link)).cloned().map(Trace::PodLink).collect();
        traces.extend(own.iter().filter(|link| is_own_device(link)).cloned().map(Trace::Device));
        for link in &others {
            traces.extend(or_note(self.filter_of(link), &mut errors));
            traces.extend(or_note(self.gateways_of(link, &routes), &mut errors));
        }
        routes.retain(|route| !own.iter().any(|link| route.link == Some(link.index)));
        traces.extend(routes.into_iter().map(Trace::Route));
        for (address, index) in
            PROTOCOLS.into_iter().flat_map(|it| or_note(self.rtnl.proxies(it), &mut errors))
        {
            traces.extend(
                others
                    .iter()
                    .find(|link| link.index == index)
                    .map(|link| Trace::Proxy(address, link.clone())),
            );
        }
        for family in Family::BOTH {
            let guests = or_note(self.accept_rules(family), &mut errors);
            traces.extend(guests.map(|_| Trace::AcceptRules(family)));
            let flags = or_note(self.nft.table_flags(Table { family, name: TABLE }), &mut errors);
            traces.extend(flags.map(|_| Trace::Table(family)));
        }
        (traces, errors)
    }

    pub fn remove(&mut self, trace: &Trace) -> Result<()> {
        let mut transaction = Transaction::new();
        match *trace {
            Trace::PodLink(ref link) | Trace::Device(ref link) => return self.rtnl.delete_link(link.index),
            Trace::Filter { ref link, alone: true } => return self.rtnl.delete_filter_qdisc(link),
            Trace::Filter { ref link, alone: false } => {
                return SIDES
                    .into_iter()
                    .try_for_each(|side| self.rtnl.delete_filters(link, side, FILTER_PRIORITY));
            }
            Trace::Address(address, ref link) => return self.rtnl.delete_address(link.index, address),
            Trace::Route(ref route) => return self.rtnl.delete_route(route),
            Trace::Proxy(address, ref link) => return self.rtnl.delete_proxy(address, link.index),
            Trace::AcceptRules(family) => {
                let Some(rules) = self.accept_rules(family)? else { return Ok(()) };
                transaction.change_guest_rules(
                    Table { family, name: HOST_TABLE },
                    HOST_CHAIN,
                    &rules,
                    &Chain::regular([]),
                );
            }
            Trace::Table(family) => transaction.delete_table(Table { family, name: TABLE }),
        }
        self.nft.commit(transaction).map(drop)
    }

    fn filter_of(&mut self, link: &Link) -> Result<Option<Trace>> {
        let filters =
            [self.rtnl.filters(link, Side::Ingress)?, self.rtnl.filters(link, Side::Egress)?].concat();
        let own = filters.iter().filter(|filter| filter.priority == FILTER_PRIORITY).count();
        Ok((own > 0).then(|| Trace::Filter { link: link.clone(), alone: own == filters.len() }))
    }

    /// A node has an `unreachable` route for each of its own ranges.
    fn gateways_of(&mut self, link: &Link, routes: &[Route]) -> Result<Vec<Trace>> {
        let held = if is_tunnel(&link.name) { self.rtnl.addresses_of(link.index)? } else { Vec::new() };
        let ranges =
            routes.iter().filter(|route| route.kind == RouteKind::Unreachable).map(|route| route.destination);
        let gateways = ranges.map(|range| IpNet::from(addr::gateway(range))).filter(|it| held.contains(it));
        Ok(gateways.map(|gateway| Trace::Address(gateway, link.clone())).collect())
    }

    fn accept_rules(&mut self, family: Family) -> Result<Option<Chain>> {
        let table = Table { family, name: HOST_TABLE };
        if self.nft.chain(table, HOST_CHAIN)?.is_none() {
            return Ok(None);
        }
        Ok(Some(self.nft.guest_rules(table, HOST_CHAIN)?).filter(|rules| *rules != Chain::regular([])))
    }
}

/// Somebody may have taken its group or its alias away, and another's link may be in that group.
fn is_pod_link(link: &Link) -> bool {
    let marked =
        link.group == POD_LINK_GROUP || link.alias.as_ref().is_some_and(|it| it.starts_with("podwire/"));
    let digits = link.name.strip_prefix("pw").filter(|digits| digits.len() == 13);
    marked && digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn is_own_device(link: &Link) -> bool {
    link.name == TUNNEL_DEVICE || shaping::is_own_ifb(&link.name)
}

fn or_note<T: Default>(result: Result<T>, errors: &mut Vec<Error>) -> T {
    result.map_err(|error| errors.push(error)).unwrap_or_default()
}
