//! Changes that the kernel makes all at once, or not at all.

use netlink_bindings::nftables::{
    PushChainAttrs, PushDataAttrs, PushRuleAttrs, PushSetAttrs, PushSetelemListAttrs, PushTableAttrs,
};
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::{finalize_nested_header, push_nested_header};
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE};
use podwire_model::Name;

use super::expression::push_verdict;
use super::rule::Encoded;
use super::{Bound, Chain, Contents, Elements, Key, Nft, Set, Table, Value, header, message_type};
use crate::error::Refusal;
use crate::netlink::Batch;
use crate::{Error, Result};

/// One attribute holds at most 64 KiB, and an element of ours takes less than 400 bytes.
const ELEMENTS_PER_MESSAGE: usize = 160;
/// Types of user data. `nft` prints the first, and passes over the second.
pub(super) const COMMENT: u8 = 0;
pub(super) const FINGERPRINT: u8 = 0x70;
/// An element's attribute, which the bindings number one too low.
pub(super) const KEY_END: u16 = 10;

pub(crate) struct Transaction {
    batch: Batch,
    /// What each message is for, to name the one that the kernel refuses.
    purposes: Vec<(&'static str, Name, Table)>,
}

impl Nft {
    /// Whether there was anything to change.
    pub fn commit(&mut self, mut transaction: Transaction) -> Result<bool> {
        if transaction.purposes.is_empty() {
            return Ok(false);
        }
        frame(&mut transaction.batch, libc::NFNL_MSG_BATCH_END);
        self.socket.send(&transaction.batch, |_, _| {}).map(|()| true).map_err(|cause| {
            let refusal = cause.get_ref().and_then(|inner| inner.downcast_ref::<Refusal>());
            match refusal.and_then(|refusal| transaction.purposes.get(refusal.index.checked_sub(1)?)) {
                Some((verb, name, table)) => Error::new(
                    format_args!("{verb} {name} in the {} nftables table {}", table.family, table.name),
                    cause,
                ),
                None => Error::new("change nftables", cause),
            }
        })
    }
}

impl Transaction {
    pub fn new() -> Transaction {
        let mut transaction = Transaction { batch: Batch::default(), purposes: Vec::new() };
        frame(&mut transaction.batch, libc::NFNL_MSG_BATCH_BEGIN);
        transaction
    }

    /// Creates the table, or claims it if its owner is gone.
    pub fn add_table(&mut self, table: Table, flags: u32, comment: &str) {
        self.push(table, libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, "set", "the flags", |out| {
            let comment = user_data(COMMENT, &[comment.as_bytes(), b"\0"].concat());
            PushTableAttrs::new(out)
                .push_name_bytes(table.name.as_bytes())
                .push_flags(flags)
                .push_userdata(&comment);
        });
    }

    pub fn delete_table(&mut self, table: Table) {
        self.push(table, libc::NFT_MSG_DELTABLE, 0, "delete", "everything", |out| {
            PushTableAttrs::new(out).push_name_bytes(table.name.as_bytes());
        });
    }

    /// Writes the difference. What neither side names is left alone, so both may be parts of a table.
    /// They must be [`Contents::convertible_to`] each other.
    pub fn change(&mut self, table: Table, before: &Contents, after: &Contents) {
        let none = Elements::new();
        let rules_differ =
            |name, chain: &Chain, other: &Contents| other.chains.get::<Name>(name) != Some(chain);

        // References go before what they refer to, and come after it.
        for (name, _) in before.chains.iter().filter(|(name, chain)| rules_differ(name, chain, after)) {
            self.flush_chain(table, name);
        }
        for name in before.sets.keys().filter(|name| !after.sets.contains_key(*name)) {
            self.delete_set(table, name);
        }
        for (name, chain) in after.chains.iter().filter(|(name, _)| !before.chains.contains_key(*name)) {
            self.add_chain(table, name, chain);
        }
        for (name, set) in after.sets.iter().filter(|(name, _)| !before.sets.contains_key(*name)) {
            self.add_set(table, name, set);
        }
        let only_before = before.elements.keys().filter(|name| !after.elements.contains_key(*name));
        for name in after.elements.keys().chain(only_before) {
            if after.sets.contains_key(name) || !before.sets.contains_key(name) {
                let [old, new] = [before, after].map(|side| side.elements.get(name).unwrap_or(&none));
                self.change_elements(table, name, after.sets.get(name), old, new);
            }
        }
        for (name, chain) in after.chains.iter().filter(|(name, chain)| rules_differ(name, chain, before)) {
            chain.rules.iter().for_each(|rule| self.add_rule(table, name, rule));
        }
        for name in before.chains.keys().filter(|name| !after.chains.contains_key(*name)) {
            self.push(table, libc::NFT_MSG_DELCHAIN, 0, "delete the chain", name, |out| {
                PushChainAttrs::new(out)
                    .push_table_bytes(table.name.as_bytes())
                    .push_name_bytes(name.as_bytes());
            });
        }
    }

    /// Replaces podwire's rules in another program's chain, at its end, if they differ.
    pub fn change_guest_rules(&mut self, table: Table, chain: &str, before: &Chain, after: &Chain) {
        if before == after {
            return;
        }
        for rule in &before.rules {
            self.push(table, libc::NFT_MSG_DELRULE, 0, "delete a rule from", chain, |out| {
                rule_of(out, table, chain).push_handle(rule.handle);
            });
        }
        after.rules.iter().for_each(|rule| self.add_rule(table, chain, rule));
    }

    fn change_elements(
        &mut self,
        table: Table,
        name: &str,
        set: Option<&Set>,
        old: &Elements,
        new: &Elements,
    ) {
        if set.is_some_and(Set::holds_range_ends) {
            if old != new {
                self.push(table, libc::NFT_MSG_DELSETELEM, 0, "empty the set", name, |out| {
                    drop(element_list(out, table, name))
                });
                self.push_elements(table, libc::NFT_MSG_NEWSETELEM, name, new.iter().collect());
            }
            return;
        }
        let stale = old
            .iter()
            .filter(|&(key, value)| new.get(key) != Some(value))
            .map(|(key, _)| (key, &Value::None));
        self.push_elements(table, libc::NFT_MSG_DELSETELEM, name, stale.collect());
        let fresh = new.iter().filter(|&(key, value)| old.get(key) != Some(value));
        self.push_elements(table, libc::NFT_MSG_NEWSETELEM, name, fresh.collect());
    }

    fn push_elements(&mut self, table: Table, message: i32, set: &str, elements: Vec<(&Key, &Value)>) {
        let (verb, flags) =
            if message == libc::NFT_MSG_NEWSETELEM { ("add to", NLM_F_CREATE) } else { ("delete from", 0) };
        for chunk in elements.chunks(ELEMENTS_PER_MESSAGE) {
            self.push(table, message, flags, verb, set, |out| {
                let mut list = element_list(out, table, set).nested_elements();
                for (key, value) in chunk {
                    let element = list.nested_elem().nested_key().push_value(&key.bytes).end_nested();
                    let element = match &key.bound {
                        Bound::At => element,
                        Bound::Past => element.push_flags(&libc::NFT_SET_ELEM_INTERVAL_END.to_be_bytes()),
                        Bound::Through(last) => push_key_end(element, last),
                    };
                    let element = match value {
                        Value::None => element,
                        // The bindings take this number, like the time that is left, for the host's order.
                        Value::Expiring(time) => element.push_timeout((time.as_millis() as u64).to_be()),
                        Value::Data(data) => element.nested_data().push_value(data).end_nested(),
                        Value::Verdict(verdict) => push_verdict(element.nested_data(), verdict).end_nested(),
                    };
                    list = element.end_nested();
                }
            });
        }
    }

    fn add_set(&mut self, table: Table, name: &str, set: &Set) {
        let id = self.purposes.len() as u32;
        self.push(table, libc::NFT_MSG_NEWSET, NLM_F_CREATE, "add the set", name, |out| {
            let mut attributes = named_set(out, table, name).push_id(id).push_flags(set.flags);
            attributes = attributes.push_key_type(set.key.0).push_key_len(set.key.1);
            if let Some((kind, len)) = set.data {
                attributes = attributes.push_data_type(kind).push_data_len(len);
            }
            if !set.fields.is_empty() {
                let fields = attributes.nested_desc().nested_concat();
                set.fields
                    .iter()
                    .fold(fields, |fields, &len| fields.nested_elem().push_len(len).end_nested());
            }
        });
    }

    fn delete_set(&mut self, table: Table, name: &str) {
        self.push(table, libc::NFT_MSG_DELSET, 0, "delete the set", name, |out| {
            drop(named_set(out, table, name))
        });
    }

    fn add_chain(&mut self, table: Table, name: &str, chain: &Chain) {
        self.push(table, libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, "add the chain", name, |out| {
            let attributes = PushChainAttrs::new(out)
                .push_table_bytes(table.name.as_bytes())
                .push_name_bytes(name.as_bytes());
            if let Some(hook) = &chain.hook {
                let attributes =
                    attributes.push_type(if hook.nat { c"nat" } else { c"filter" }).push_policy(hook.policy);
                attributes.nested_hook().push_num(hook.point).push_priority(hook.priority);
            }
        });
    }

    fn flush_chain(&mut self, table: Table, name: &str) {
        self.push(table, libc::NFT_MSG_DELRULE, 0, "empty the chain", name, |out| {
            drop(rule_of(out, table, name))
        });
    }

    fn add_rule(&mut self, table: Table, chain: &str, rule: &Encoded) {
        self.push(table, libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, "add a rule to", chain, |out| {
            let mut data = user_data(FINGERPRINT, &rule.fingerprint.to_be_bytes());
            if let Some(comment) = &rule.comment {
                data.extend(user_data(COMMENT, &[comment.as_bytes(), b"\0"].concat()));
            }
            let mut expressions = rule_of(out, table, chain).push_userdata(&data).nested_expressions();
            expressions.as_vec_mut().extend_from_slice(&rule.expressions);
        });
    }

    fn push(
        &mut self,
        table: Table,
        message: i32,
        flags: u16,
        verb: &'static str,
        name: &str,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        self.purposes.push((verb, name.into(), table));
        self.batch.push(message_type(message), flags, |out| {
            out.extend(header(table.family));
            write(out);
        });
    }
}

impl Contents {
    /// The kernel changes neither a set's type nor a chain's hook in place.
    pub fn convertible_to(&self, other: &Contents) -> bool {
        self.sets.iter().all(|(name, set)| other.sets.get(name).is_none_or(|other| other == set))
            && self
                .chains
                .iter()
                .all(|(name, chain)| other.chains.get(name).is_none_or(|other| other.hook == chain.hook))
    }
}

pub(super) fn element_list<'a>(
    out: &'a mut Vec<u8>,
    table: Table,
    set: &str,
) -> PushSetelemListAttrs<&'a mut Vec<u8>> {
    PushSetelemListAttrs::new(out).push_table_bytes(table.name.as_bytes()).push_set_bytes(set.as_bytes())
}

fn push_key_end<P: Pusher>(mut element: P, last: &[u8]) -> P {
    let out = element.as_vec_mut();
    let start = push_nested_header(out, KEY_END);
    PushDataAttrs::new(&mut *out).push_value(last);
    finalize_nested_header(out, start);
    element
}

fn named_set<'a>(out: &'a mut Vec<u8>, table: Table, name: &str) -> PushSetAttrs<&'a mut Vec<u8>> {
    PushSetAttrs::new(out).push_table_bytes(table.name.as_bytes()).push_name_bytes(name.as_bytes())
}

fn rule_of<'a>(out: &'a mut Vec<u8>, table: Table, chain: &str) -> PushRuleAttrs<&'a mut Vec<u8>> {
    PushRuleAttrs::new(out).push_table_bytes(table.name.as_bytes()).push_chain_bytes(chain.as_bytes())
}

/// Begins or ends a transaction.
pub(crate) fn frame(batch: &mut Batch, message: i32) {
    batch.push(message as u16, 0, |out| out.extend([0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]));
}

pub(super) fn user_data(kind: u8, value: &[u8]) -> Vec<u8> {
    [&[kind, value.len() as u8], value].concat()
}
