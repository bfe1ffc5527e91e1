//! What the configuration may say to `portmap`.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_kernel::reference::Backend;
use podwire_kernel::reference::ports::{Condition, Forwarding, Mark, Masquerade, Means};
use podwire_model::Family;
use podwire_model::capabilities::HostPort;

use super::TYPE;
use crate::protocol::{Config, Result, Section, host_port};
use crate::reference::keys;

const KEYS: [&str; 8] = [
    "snat",
    "masqAll",
    "markMasqBit",
    "externalSetMarkChain",
    "conditionsV4",
    "conditionsV6",
    "backend",
    // GKE writes it. It means nothing to the original either.
    "noSnat",
];
const DEFAULT_MARK_BIT: u8 = 13;

pub struct Options<'a> {
    root: Section<'a>,
    ports: Vec<HostPort>,
    masquerade: Masquerade,
    mark: Mark,
    /// With the key that asks for it, by name or by being understood by no other.
    backend: Option<(Backend, Section<'a>)>,
}

impl<'a> Options<'a> {
    pub fn read(config: &'a Config) -> Result<Options<'a>> {
        keys::refuse_others(config, TYPE, &KEYS, &["portMappings"])?;
        let root = config.root();
        let masquerade = match (root.get("snat")?.unwrap_or(true), root.flag("masqAll")?) {
            (false, _) => Masquerade::Nobody,
            (true, false) => Masquerade::Nearby,
            (true, true) => Masquerade::Everybody,
        };
        let ports = root.child("runtimeConfig").child("portMappings").items()?;
        let ports = ports.iter().map(host_port).collect::<Result<_>>()?;
        let options = Options { ports, masquerade, mark: mark(&root)?, backend: backend(&root)?, root };
        if let Some((backend, _)) = options.backend {
            Family::BOTH.into_iter().try_for_each(|family| options.means(backend, family).map(drop))?;
        }
        Ok(options)
    }

    /// `None` if the pod has no host port.
    pub fn forwarding(&self, pod: IpNet) -> Result<Option<Forwarding>> {
        if self.ports.is_empty() {
            return Ok(None);
        }
        let family = Family::of_range(pod);
        let backend = match &self.backend {
            Some((backend, key)) => keys::available(Some(*backend), key, family)?,
            None => Backend::usual(family),
        };
        let means = self.means(backend, family)?;
        Ok(Some(Forwarding { pod, ports: self.ports.clone(), masquerade: self.masquerade, means }))
    }

    fn means(&self, backend: Backend, family: Family) -> Result<Means> {
        let key = conditions_key(&self.root, family);
        let conditions = words(&key)?;
        Ok(match backend {
            Backend::Iptables => Means::Iptables { conditions, mark: self.mark.clone() },
            Backend::Nftables => Means::Nftables {
                conditions: address_conditions(&conditions.join(" "), family).ok_or_else(|| {
                    key.unsupported(
                        "of nftables' conditions only those like \"ip daddr != 192.0.2.0/24\" and \
                         \"ip6 saddr fc00::/7\" are; write any other for iptables",
                    )
                })?,
            },
        })
    }
}

fn mark(root: &Section) -> Result<Mark> {
    let is_chain_name = |name: &str| name.len() <= 28 && name.chars().all(|c| c.is_ascii_graphic());
    let chain = root.child("externalSetMarkChain");
    let chain = chain.parsed("the name of a chain", |name| is_chain_name(name).then(|| name.to_owned()))?;
    let bit = root.child("markMasqBit");
    match (bit.value::<i64>()?, chain) {
        (None, None) => Ok(Mark::Bit(DEFAULT_MARK_BIT)),
        (None, Some(chain)) => Ok(Mark::Chain(chain)),
        (Some(number @ 0..32), None) => Ok(Mark::Bit(number as u8)),
        (Some(_), None) => Err(bit.invalid("must be between 0 and 31")),
        (Some(_), Some(_)) => {
            Err(bit.invalid("cannot specify externalSetMarkChain and markMasqBit; remove one"))
        }
    }
}

fn backend<'a>(root: &Section<'a>) -> Result<Option<(Backend, Section<'a>)>> {
    let (named, chain) = (root.child("backend"), root.child("externalSetMarkChain"));
    let mut wishes = Vec::from_iter(keys::backend(&named)?.map(|backend| (backend, named)));
    wishes.extend((!chain.is_empty()).then_some((Backend::Iptables, chain)));
    for key in Family::BOTH.map(|family| conditions_key(root, family)) {
        // No condition of nftables starts like that, and every one of iptables does.
        let backend = |first: &String| {
            if first.starts_with(['-', '!']) { Backend::Iptables } else { Backend::Nftables }
        };
        wishes.extend(words(&key)?.first().map(|first| (backend(first), key)));
    }
    let Some((first, first_key)) = wishes.first() else { return Ok(None) };
    match wishes.iter().find(|(other, _)| other != first) {
        Some((_, key)) => {
            Err(key.invalid(format_args!("it is for another backend than {}", first_key.key())))
        }
        None => Ok(wishes.into_iter().next()),
    }
}

fn conditions_key<'a>(root: &Section<'a>, family: Family) -> Section<'a> {
    root.child(if family == Family::V4 { "conditionsV4" } else { "conditionsV6" })
}

fn words(key: &Section) -> Result<Vec<String>> {
    let words: Vec<String> = key.value()?.unwrap_or_default();
    if words.iter().any(|word| word.contains(char::is_control)) {
        return Err(key.invalid("must hold no control character"));
    }
    Ok(words)
}

fn address_conditions(text: &str, family: Family) -> Option<Vec<Condition>> {
    let header = if family == Family::V4 { "ip" } else { "ip6" };
    let (mut words, mut conditions) = (text.split_whitespace().peekable(), Vec::new());
    while let Some(first) = words.next() {
        let of_source = match (first == header, words.next()?) {
            (true, "saddr") => true,
            (true, "daddr") => false,
            _ => return None,
        };
        let negated = words.next_if(|word| matches!(*word, "==" | "!=")) == Some("!=");
        let range = words.next()?;
        let range = range.parse().or_else(|_| range.parse::<IpAddr>().map(IpNet::from)).ok();
        conditions.push(Condition {
            of_source,
            negated,
            range: range.filter(|&range| Family::of_range(range) == family)?,
        });
    }
    Some(conditions)
}
