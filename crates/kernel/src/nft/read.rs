//! What the kernel holds.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::time::Duration;

use netlink_bindings::nftables::{
    ChainAttrs, DataAttrs, GenAttrs, IterableDataAttrs, PushChainAttrs, PushRuleAttrs, PushTableAttrs,
    RuleAttrs, SetAttrs, SetDescConcatAttrs, SetelemListAttrs, TableAttrs,
};
use netlink_bindings::utils::find_attr;
use podwire_model::{Family, Name};

use super::rule::Encoded;
use super::transaction::{FINGERPRINT, KEY_END, element_list};
use super::{
    Bound, Chain, Contents, Elements, Hook, Key, Nft, SET_ANONYMOUS, SET_TIMEOUT, Set, Table, Value, Verdict,
};
use super::{HEADER_BYTES, header, message_type};
use crate::{Context, Result};

/// How the comment of each rule starts that podwire puts into another program's chain.
const GUEST: &str = "podwire: ";

impl Nft {
    /// Rises by one with every transaction of any program.
    pub fn generation(&mut self) -> Result<u32> {
        let mut generation = 0;
        let read =
            |_, reply: &[u8]| generation = GenAttrs::new(&reply[HEADER_BYTES..]).get_id().unwrap_or_default();
        let ask = |out: &mut Vec<u8>| out.extend(header(Family::V4));
        self.socket
            .request(message_type(libc::NFT_MSG_GETGEN), 0, ask, read)
            .trying_to("ask nftables for its generation")?;
        Ok(generation)
    }

    /// Absent if the table is.
    pub fn table_flags(&mut self, table: Table) -> Result<Option<u32>> {
        let mut flags = None;
        let read = |_, reply: &[u8]| flags = TableAttrs::new(&reply[HEADER_BYTES..]).get_flags().ok();
        let outcome =
            self.socket.request(message_type(libc::NFT_MSG_GETTABLE), 0, |out| name_table(out, table), read);
        absent_is_fine(outcome.trying_to(format_args!("read the nftables table {}", table.name)))?;
        Ok(flags)
    }

    /// Without its rules. Absent if it or its table is.
    pub fn chain(&mut self, table: Table, name: &str) -> Result<Option<Chain>> {
        let mut found = None;
        let ask = |out: &mut Vec<u8>| {
            name_table(out, table);
            PushChainAttrs::new(out).push_name_bytes(name.as_bytes());
        };
        let read = |_, reply: &[u8]| found = chain(&reply[HEADER_BYTES..], table).map(|(_, chain)| chain);
        let outcome = self.socket.request(message_type(libc::NFT_MSG_GETCHAIN), 0, ask, read);
        absent_is_fine(outcome.trying_to(format_args!("read the nftables table {}", table.name)))?;
        Ok(found)
    }

    /// podwire's own rules in another program's chain.
    pub fn guest_rules(&mut self, table: Table, chain: &str) -> Result<Chain> {
        let ask = |out: &mut Vec<u8>| {
            name_table(out, table);
            PushRuleAttrs::new(out).push_chain_bytes(chain.as_bytes());
        };
        let collect = |found: &mut Vec<Encoded>, reply: &[u8]| {
            found.extend(
                rule(&reply[HEADER_BYTES..]).map(|(_, rule)| rule).filter(|rule| rule.fingerprint != 0),
            );
        };
        let rules = self.socket.dump(message_type(libc::NFT_MSG_GETRULE), ask, collect);
        Ok(Chain {
            hook: None,
            rules: rules.trying_to(format_args!("read the chain {chain} of table {}", table.name))?,
        })
    }

    pub fn contents(&mut self, table: Table) -> Result<Contents> {
        let mut chains: BTreeMap<Name, Chain> =
            self.list(table, libc::NFT_MSG_GETCHAIN, |reply| chain(reply, table))?;
        let rules: Vec<(Name, Encoded)> = self.list(table, libc::NFT_MSG_GETRULE, rule)?;
        for (chain, rule) in rules {
            chains.entry(chain).or_default().rules.push(rule);
        }
        let sets: BTreeMap<Name, Set> = self.list(table, libc::NFT_MSG_GETSET, set)?;
        let mut elements = BTreeMap::new();
        for (name, _) in sets.iter().filter(|(_, set)| set.flags & SET_TIMEOUT == 0) {
            elements.insert(name.clone(), self.elements(table, name)?);
        }
        elements.retain(|_, elements| !elements.is_empty());
        Ok(Contents { sets, chains, elements })
    }

    pub fn elements(&mut self, table: Table, set: &str) -> Result<Elements> {
        let ask = |out: &mut Vec<u8>| {
            out.extend(header(table.family));
            element_list(out, table, set);
        };
        (self.socket.dump(message_type(libc::NFT_MSG_GETSETELEM), ask, |found: &mut Elements, reply| {
            found.extend(elements(reply))
        }))
        .trying_to(format_args!("read the nftables set {set}"))
    }

    /// Absent if the element, its set or its table is.
    pub fn element(&mut self, table: Table, set: &str, key: &Key) -> Result<Option<Value>> {
        let mut value = None;
        let ask = |out: &mut Vec<u8>| {
            out.extend(header(table.family));
            element_list(out, table, set).nested_elements().nested_elem().nested_key().push_value(&key.bytes);
        };
        let read = |_, reply: &[u8]| value = elements(reply).next().map(|(_, value)| value);
        let outcome = self.socket.request(message_type(libc::NFT_MSG_GETSETELEM), 0, ask, read);
        absent_is_fine(outcome.trying_to(format_args!("read the nftables set {set}")))?;
        Ok(value)
    }

    fn list<T, All: Default + Extend<T>>(
        &mut self,
        table: Table,
        message: i32,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<All> {
        let collect = |found: &mut All, reply: &[u8]| found.extend(parse(&reply[HEADER_BYTES..]));
        (self.socket.dump(message_type(message), |out| name_table(out, table), collect))
            .trying_to(format_args!("read the nftables table {}", table.name))
    }
}

/// Requests for tables, chains, rules and sets all have the table's name as their first attribute.
fn name_table(out: &mut Vec<u8>, table: Table) {
    out.extend(header(table.family));
    PushTableAttrs::new(out).push_name_bytes(table.name.as_bytes());
}

fn absent_is_fine(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is(libc::ENOENT) { Ok(()) } else { Err(error) })
}

fn text(name: &CStr) -> Name {
    name.to_string_lossy().into()
}

pub(super) fn chain(reply: &[u8], table: Table) -> Option<(Name, Chain)> {
    let chain = ChainAttrs::new(reply);
    // The kernel lists the chains of every table of the family.
    if chain.get_table().ok()?.to_bytes() != table.name.as_bytes() {
        return None;
    }
    let hook = chain.get_hook().ok().map(|hook| Hook {
        nat: chain.get_type().is_ok_and(|kind| kind == c"nat"),
        point: hook.get_num().unwrap_or_default(),
        priority: hook.get_priority().unwrap_or_default(),
        policy: chain.get_policy().unwrap_or_default(),
    });
    Some((text(chain.get_name().ok()?), Chain { hook, rules: Vec::new() }))
}

pub(super) fn rule(reply: &[u8]) -> Option<(Name, Encoded)> {
    let rule = RuleAttrs::new(reply);
    let data = rule.get_userdata().unwrap_or_default();
    let fingerprint = match data.strip_prefix(&[FINGERPRINT, 8]).and_then(<[u8]>::first_chunk) {
        Some(&bytes) => u64::from_be_bytes(bytes),
        // `iptables-restore` keeps nothing of a rule's user data but the comment.
        None if reply.windows(GUEST.len()).any(|bytes| bytes == GUEST.as_bytes()) => 1,
        // Someone else's rule equals none of ours.
        None => 0,
    };
    let handle = rule.get_handle().ok()?;
    Some((text(rule.get_chain().ok()?), Encoded { fingerprint, handle, ..Encoded::default() }))
}

pub(super) fn set(reply: &[u8]) -> Option<(Name, Set)> {
    let set = SetAttrs::new(reply);
    let flags = set.get_flags().unwrap_or_default();
    let data = set.get_data_type().ok().map(|kind| match kind {
        libc::NFT_DATA_VERDICT => (kind, 0),
        _ => (kind, set.get_data_len().unwrap_or_default()),
    });
    let concat = set.get_desc().into_iter().flat_map(|description| description.get_concat());
    let fields = concat.flatten().filter_map(|field| match field {
        Ok(SetDescConcatAttrs::Elem(field)) => field.get_len().ok(),
        Err(_) => None,
    });
    let fields = fields.collect();
    let key = (set.get_key_type().ok()?, set.get_key_len().ok()?);
    // An anonymous set is part of a rule, and goes with it.
    (flags & SET_ANONYMOUS == 0).then_some((text(set.get_name().ok()?), Set { flags, key, data, fields }))
}

pub(super) fn elements(reply: &[u8]) -> impl Iterator<Item = (Key, Value)> {
    let list = SetelemListAttrs::new(&reply[HEADER_BYTES..]).get_elements();
    list.into_iter().flat_map(|list| list.get_elem()).filter_map(|element| {
        let bound = match find_attr(element.get_buf(), KEY_END).map(|last| DataAttrs::new(last).get_value()) {
            Some(Ok(last)) => Bound::Through(last.into()),
            _ if element
                .get_flags()
                .is_ok_and(|flags| flags == libc::NFT_SET_ELEM_INTERVAL_END.to_be_bytes()) =>
            {
                Bound::Past
            }
            _ => Bound::At,
        };
        let key = Key { bytes: element.get_key().ok()?.get_value().ok()?.into(), bound };
        let left =
            element.get_expiration().map(|left| Value::Expiring(Duration::from_millis(u64::from_be(left))));
        Some((key, element.get_data().ok().and_then(value).or(left.ok()).unwrap_or(Value::None)))
    })
}

fn value(data: IterableDataAttrs<'_>) -> Option<Value> {
    if let Ok(bytes) = data.get_value() {
        return Some(Value::Data(bytes.into()));
    }
    let verdict = data.get_verdict().ok()?;
    Some(Value::Verdict(match verdict.get_code().ok()? as i32 {
        libc::NF_ACCEPT => Verdict::Accept,
        libc::NF_DROP => Verdict::Drop,
        libc::NFT_RETURN => Verdict::Return,
        libc::NFT_JUMP => Verdict::Jump(text(verdict.get_chain().ok()?)),
        libc::NFT_GOTO => Verdict::Goto(text(verdict.get_chain().ok()?)),
        _ => return None,
    }))
}
