//! Finds and removes the rules of flannel, of its CNI plugins and of kube-proxy, in nftables and iptables-nft.

use std::collections::BTreeSet;

use netlink_bindings::nftables::{ChainAttrs, PushChainAttrs, PushRuleAttrs, PushTableAttrs, RuleAttrs};
use netlink_packet_core::NlasIterator;
use podwire_model::{Family, Printable};

use crate::netlink::{Batch, Socket};
use crate::nft::header;
use crate::{Context, Result};

const SHARED_TABLES: [&str; 3] = ["nat", "filter", "mangle"];
const FLANNEL_TABLES: [&str; 2] = ["flannel-ipv4", "flannel-ipv6"];
const FLANNEL_CHAINS: [&str; 2] = ["FLANNEL-POSTRTG", "FLANNEL-FWD"];
/// Early releases have no chains of their own.
const FLANNEL_COMMENTS: [&str; 2] = ["flanneld masq", "flanneld forward"];
/// What follows `KUBE-`. The kubelet and kube-router have chains that start that way too.
const KUBE_PROXY_CHAINS: [&str; 8] = [
    "SERVICES",
    "EXTERNAL-SERVICES",
    "NODEPORTS",
    "POSTROUTING",
    "FORWARD",
    "MARK-MASQ",
    "PROXY-FIREWALL",
    "PROXY-CANARY",
];
const KUBE_PROXY_PREFIXES: [&str; 6] = ["SVC-", "SVL-", "EXT-", "XLB-", "FW-", "SEP-"];
/// Other programs have kube-proxy masquerade for them by this chain, as portmap's `externalSetMarkChain` does.
pub const MARK_CHAIN: &str = "KUBE-MARK-MASQ";
/// Masquerades what has the mark.
const MASQUERADE_CHAIN: &str = "KUBE-POSTROUTING";
/// portmap has these once for all networks.
const HOST_PORT_CHAINS: [&str; 3] = ["CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-SETMARK", "CNI-HOSTPORT-MASQ"];

/// Whose rules are to go.
#[derive(Debug, Default, Clone, Copy)]
pub struct Owners<'a> {
    pub flannel: bool,
    pub kube_proxy: bool,
    /// The names of CNI configurations, by which `portmap` and `bridge` mark their rules.
    pub networks: &'a [String],
    /// A CNI configuration that stays, and names [`MARK_CHAIN`].
    pub marking: Option<&'a str>,
}

pub struct OldRules {
    socket: Socket,
    shares: Vec<Share>,
    /// What stays though it is an owner's, in words.
    spared: Vec<String>,
}

/// What goes of one table.
struct Share {
    family: Family,
    table: &'static str,
    whole: bool,
    chains: BTreeSet<String>,
    /// Of chains that stay.
    rules: Vec<Rule>,
}

struct Rule {
    chain: String,
    handle: u64,
    target: Option<String>,
    /// Its comment names one of the owners.
    signed: bool,
}

impl OldRules {
    pub fn find(owners: Owners) -> Result<OldRules> {
        let socket =
            Socket::open(netlink_sys::protocols::NETLINK_NETFILTER).trying_to("open a netfilter socket")?;
        let mut old = OldRules { socket, shares: Vec::new(), spared: Vec::new() };
        let own_tables = FLANNEL_TABLES.iter().filter(|_| owners.flannel);
        let own_tables: Vec<_> = own_tables.chain(owners.kube_proxy.then_some(&"kube-proxy")).collect();
        for family in Family::BOTH {
            let all = old.list(family, libc::NFT_MSG_GETCHAIN, None, |reply| {
                let chain = ChainAttrs::new(reply);
                Some((text(chain.get_table().ok()?), text(chain.get_name().ok()?)))
            })?;
            for &table in own_tables.iter().copied().chain(&SHARED_TABLES) {
                let chains = all.iter().filter(|(other, _)| other == table).map(|(_, name)| name.clone());
                let whole = own_tables.contains(&&table);
                let mut share = Share { family, table, whole, chains: chains.collect(), rules: Vec::new() };
                if !whole && !share.chains.is_empty() {
                    let user = share.narrow(owners, old.rules(family, table, owners)?);
                    old.spared.extend(user.map(|user| {
                        let (table, user) = (share.title(), Printable(&user));
                        format!("neither {MARK_CHAIN} nor {MASQUERADE_CHAIN} of {table}: {user} needs them")
                    }));
                }
                old.shares.extend((!share.chains.is_empty() || !share.rules.is_empty()).then_some(share));
            }
        }
        Ok(old)
    }

    pub fn describe(&self) -> impl Iterator<Item = String> {
        let going = self.shares.iter().map(|share| {
            let table = share.title();
            let makers =
                share.chains.iter().filter_map(|name| name.split('-').next()).collect::<BTreeSet<_>>();
            let names: Vec<_> = makers.iter().map(|maker| format!("{maker}-*")).collect();
            match share.chains.len() {
                _ if share.whole => table,
                0 => format!("the old network's rules in {table}"),
                1 => format!("the chain {} of {table}", Printable(share.chains.first().map_or("", |it| it))),
                count => format!("{count} chains ({}) of {table}", names.join(", ")),
            }
        });
        going.chain(self.spared.iter().cloned())
    }

    /// In one transaction. Open connections keep their translation, which conntrack holds.
    pub fn remove(mut self) -> Result<()> {
        if self.shares.is_empty() {
            return Ok(());
        }
        let mut batch = Batch::default();
        let frame = |out: &mut Vec<u8>| out.extend([0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
        batch.push(libc::NFNL_MSG_BATCH_BEGIN as u16, 0, frame);
        self.shares.iter().for_each(|share| share.push_removal(&mut batch));
        batch.push(libc::NFNL_MSG_BATCH_END as u16, 0, frame);
        self.socket.send(&batch, |_, _| {}).trying_to("remove the old rules")
    }

    fn rules(&mut self, family: Family, table: &str, owners: Owners) -> Result<Vec<Rule>> {
        let flannels = FLANNEL_COMMENTS.iter().filter(|_| owners.flannel).map(|&it| it.to_owned());
        let plugins = owners.networks.iter().map(|name| signature(name));
        let comments: Vec<String> = flannels.chain(plugins).collect();
        self.list(family, libc::NFT_MSG_GETRULE, Some(table), |reply| {
            let rule = RuleAttrs::new(reply);
            // A comment is user data or a match, as the version of iptables has it.
            let has = |comment: &String| contains(reply, comment);
            let (chain, handle) = (text(rule.get_chain().ok()?), rule.get_handle().ok()?);
            Some(Rule { chain, handle, target: target(reply), signed: comments.iter().any(has) })
        })
    }

    fn list<T>(
        &mut self,
        family: Family,
        message: i32,
        table: Option<&str>,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<T>> {
        let ask = |out: &mut Vec<u8>| {
            out.extend(header(family));
            table.inspect(|name| drop(PushTableAttrs::new(out).push_name_bytes(name.as_bytes())));
        };
        let collect = |found: &mut Vec<T>, reply: &[u8]| found.extend(reply.get(4..).and_then(&parse));
        self.socket.dump(kind(message), ask, collect).trying_to("read the nftables rules")
    }
}

impl Share {
    fn title(&self) -> String {
        format!("the table {} {}", if self.family == Family::V4 { "ip" } else { "ip6" }, self.table)
    }

    /// From all of the table's chains and rules to the owners'. Returns for whom [`MARK_CHAIN`] stays.
    fn narrow(&mut self, owners: Owners, mut rules: Vec<Rule>) -> Option<String> {
        let of_kube_proxy = |name: &str| {
            KUBE_PROXY_CHAINS.contains(&name) || KUBE_PROXY_PREFIXES.iter().any(|it| name.starts_with(it))
        };
        let signed = rules.iter().filter(|rule| rule.signed).filter_map(|rule| rule.target.as_deref());
        let of_pods: BTreeSet<&str> = signed.filter(|name| name.starts_with("CNI-")).collect();
        let others_have_ports = rules.iter().any(|rule| rule.chain == HOST_PORT_CHAINS[0] && !rule.signed);
        self.chains.retain(|name| match name.as_str() {
            name if HOST_PORT_CHAINS.contains(&name) => !owners.networks.is_empty() && !others_have_ports,
            name if FLANNEL_CHAINS.contains(&name) => owners.flannel,
            name => {
                of_pods.contains(name)
                    || owners.kube_proxy && name.strip_prefix("KUBE-").is_some_and(of_kube_proxy)
            }
        });
        let stays = |rule: &&Rule| !rule.signed && !self.chains.contains(&rule.chain);
        let marking = rules.iter().filter(stays).find(|rule| rule.target.as_deref() == Some(MARK_CHAIN));
        let user =
            owners.marking.map(String::from).or(marking.map(|rule| format!("the chain {}", rule.chain)));
        let user = user.filter(|_| self.chains.contains(MARK_CHAIN));
        if user.is_some() {
            self.chains.retain(|name| name != MARK_CHAIN && name != MASQUERADE_CHAIN);
        }
        let goes = |chain: &String| self.chains.contains(chain);
        rules.retain(|rule| !goes(&rule.chain) && (rule.signed || rule.target.as_ref().is_some_and(goes)));
        self.rules = rules;
        user
    }

    /// A chain can go only once it is empty and nothing leads to it.
    fn push_removal(&self, batch: &mut Batch) {
        let table = self.table.as_bytes();
        let mut push = |message, write: &dyn Fn(&mut Vec<u8>)| {
            batch.push(kind(message), 0, |out| {
                out.extend(header(self.family));
                write(out);
            });
        };
        if self.whole {
            return push(libc::NFT_MSG_DELTABLE, &|out| {
                drop(PushTableAttrs::new(out).push_name_bytes(table))
            });
        }
        let single = self.rules.iter().map(|rule| (&rule.chain, Some(rule.handle)));
        for (chain, handle) in single.chain(self.chains.iter().map(|chain| (chain, None))) {
            push(libc::NFT_MSG_DELRULE, &|out| {
                let rules =
                    PushRuleAttrs::new(out).push_table_bytes(table).push_chain_bytes(chain.as_bytes());
                if let Some(handle) = handle {
                    rules.push_handle(handle);
                }
            });
        }
        for chain in &self.chains {
            push(libc::NFT_MSG_DELCHAIN, &|out| {
                PushChainAttrs::new(out).push_table_bytes(table).push_name_bytes(chain.as_bytes());
            });
        }
    }
}

/// What `portmap` and `bridge` put in the comments of a network's rules.
pub(super) fn signature(network: &str) -> String {
    format!("name: \"{network}\" id: ")
}

pub(super) fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

/// The chain that a rule jumps or goes to, which is its last expression's business.
fn target(rule: &[u8]) -> Option<String> {
    fn last(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
        let all = NlasIterator::new(attributes).map_while(|attribute| attribute.ok());
        all.filter(|attribute| attribute.kind() == kind).last().map(|attribute| attribute.value().to_vec())
    }
    let [expressions, element, name, data, immediate, verdict, chain] = [4, 1, 1, 2, 2, 2, 2];
    let expression = last(&last(rule, expressions)?, element)?;
    last(&expression, name).filter(|name| name == b"immediate\0")?;
    let name =
        [data, immediate, verdict, chain].into_iter().try_fold(expression, |it, kind| last(&it, kind))?;
    std::ffi::CStr::from_bytes_until_nul(&name).ok().map(text)
}

fn text(name: &std::ffi::CStr) -> String {
    name.to_string_lossy().into()
}

fn kind(message: i32) -> u16 {
    (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16
}
