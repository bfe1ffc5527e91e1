//! Tables that several programs write to rule by rule, and in which a rule is known by its comment.

use netlink_bindings::nftables::{PushChainAttrs, PushRuleAttrs, PushTableAttrs, RuleAttrs};
use netlink_bindings::traits::Pusher;
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE};
use podwire_model::Family;

use super::transaction::{COMMENT, frame, user_data};
use super::{HEADER_BYTES, Nft, Point, Rule, message_type, protocol_family};
use crate::netlink::Batch;
use crate::{Context, Result};

#[derive(Debug, Clone, Copy)]
pub(crate) struct SharedTable {
    protocol_family: u8,
    name: &'static str,
}

impl SharedTable {
    pub fn of(family: Family, name: &'static str) -> SharedTable {
        SharedTable { protocol_family: protocol_family(family), name }
    }

    pub const fn inet(name: &'static str) -> SharedTable {
        SharedTable { protocol_family: libc::NFPROTO_INET as u8, name }
    }

    pub const fn bridge(name: &'static str) -> SharedTable {
        SharedTable { protocol_family: libc::NFPROTO_BRIDGE as u8, name }
    }

    fn header(self) -> [u8; 4] {
        [self.protocol_family, 0, 0, 0]
    }

    fn rule<'a>(self, out: &'a mut Vec<u8>, chain: &str) -> PushRuleAttrs<&'a mut Vec<u8>> {
        out.extend(self.header());
        PushRuleAttrs::new(out).push_table_bytes(self.name.as_bytes()).push_chain_bytes(chain.as_bytes())
    }

    fn chain<'a>(self, out: &'a mut Vec<u8>, name: &str) -> PushChainAttrs<&'a mut Vec<u8>> {
        out.extend(self.header());
        PushChainAttrs::new(out).push_table_bytes(self.name.as_bytes()).push_name_bytes(name.as_bytes())
    }
}

pub(crate) struct Listed {
    pub handle: u64,
    pub comment: String,
}

/// Changes to one table, which the kernel makes all at once or not at all.
pub(crate) struct Edit {
    table: SharedTable,
    batch: Batch,
    empty: bool,
}

impl Edit {
    pub fn of(table: SharedTable) -> Edit {
        let mut batch = Batch::default();
        frame(&mut batch, libc::NFNL_MSG_BATCH_BEGIN);
        Edit { table, batch, empty: true }
    }

    /// Creates the chain and its table, unless they are there.
    pub fn chain(&mut self, name: &str) {
        self.add_chain(name, |_| {});
    }

    /// The same for a chain on a hook. `kind` is `nat` or `filter`.
    pub fn base_chain(&mut self, name: &str, kind: &std::ffi::CStr, point: Point, priority: i32) {
        self.add_chain(name, |chain| {
            drop(chain.push_type(kind).nested_hook().push_num(point as u32).push_priority(priority))
        });
    }

    fn add_chain(&mut self, name: &str, describe: impl FnOnce(PushChainAttrs<&mut Vec<u8>>)) {
        self.push(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE, |table, out| {
            out.extend(table.header());
            PushTableAttrs::new(out).push_name_bytes(table.name.as_bytes());
        });
        self.push(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, |table, out| describe(table.chain(out, name)));
    }

    pub fn replace_rules(&mut self, chain: &str, rules: impl IntoIterator<Item = Rule>) {
        self.push(libc::NFT_MSG_DELRULE, 0, |table, out| drop(table.rule(out, chain)));
        rules.into_iter().for_each(|rule| self.append(chain, rule));
    }

    pub fn append(&mut self, chain: &str, rule: Rule) {
        let rule = rule.finish();
        self.push(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, |table, out| {
            let mut attributes = table.rule(out, chain);
            if let Some(comment) = &rule.comment {
                attributes =
                    attributes.push_userdata(&user_data(COMMENT, &[comment.as_bytes(), b"\0"].concat()));
            }
            attributes.nested_expressions().as_vec_mut().extend_from_slice(&rule.expressions);
        });
    }

    pub fn delete_rules(&mut self, chain: &str, rules: &[Listed]) {
        for rule in rules {
            self.push(libc::NFT_MSG_DELRULE, 0, |table, out| {
                drop(table.rule(out, chain).push_handle(rule.handle))
            });
        }
    }

    /// With its rules.
    pub fn delete_chain(&mut self, name: &str) {
        self.replace_rules(name, []);
        self.push(libc::NFT_MSG_DELCHAIN, 0, |table, out| drop(table.chain(out, name)));
    }

    fn push(&mut self, message: i32, flags: u16, write: impl FnOnce(SharedTable, &mut Vec<u8>)) {
        self.empty = false;
        self.batch.push(message_type(message), flags, |out| write(self.table, out));
    }
}

impl Nft {
    /// The rules whose comments `keep` picks. None if the chain or its table is absent.
    pub fn listed(
        &mut self,
        table: SharedTable,
        chain: &str,
        keep: impl Fn(&str) -> bool,
    ) -> Result<Vec<Listed>> {
        let collect = |found: &mut Vec<Listed>, reply: &[u8]| {
            found.extend(reply.get(HEADER_BYTES..).and_then(listed).filter(|rule| keep(&rule.comment)));
        };
        (self.socket.dump(message_type(libc::NFT_MSG_GETRULE), |out| drop(table.rule(out, chain)), collect))
            .trying_to(format_args!("read the chain {chain} of the nftables table {}", table.name))
    }

    pub fn edit(&mut self, mut edit: Edit) -> Result<()> {
        if edit.empty {
            return Ok(());
        }
        frame(&mut edit.batch, libc::NFNL_MSG_BATCH_END);
        (self.socket.send(&edit.batch, |_, _| {}))
            .trying_to(format_args!("change the nftables table {}", edit.table.name))
    }
}

fn listed(reply: &[u8]) -> Option<Listed> {
    let rule = RuleAttrs::new(reply);
    let comment = match rule.get_userdata().unwrap_or_default() {
        [COMMENT, length, text @ ..] => text.get(..usize::from(*length))?,
        _ => &[],
    };
    let comment = String::from_utf8_lossy(comment).trim_end_matches('\0').to_owned();
    Some(Listed { handle: rule.get_handle().ok()?, comment })
}
