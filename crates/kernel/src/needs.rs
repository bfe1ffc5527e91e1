//! What podwire needs of the kernel, so that a bare "not supported" can be told as what is missing.
//!
//! The kernel loads a module by itself when it is first asked for it. Nothing here loads one by name.

use std::ffi::CStr;
use std::fmt;
use std::io;
use std::path::Path;

use netlink_bindings::nftables::{PushChainAttrs, PushExprListAttrs, PushRuleAttrs, PushTableAttrs};
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::{finalize_nested_header, push_header, push_nested_header};
use netlink_packet_core::NLM_F_CREATE;
use netlink_sys::protocols::NETLINK_NETFILTER;
use podwire_model::Family;

use crate::netlink::{Batch, Socket};
use crate::nft::{frame, header};
use crate::{Context, Error, Result};

/// A feature, its module, and the option that builds it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Need(&'static str, &'static str, &'static str);

pub(crate) const VETH: Need = Need("veth devices", "veth", "VETH");
pub(crate) const VXLAN: Need = Need("VXLAN", "vxlan", "VXLAN");
pub(crate) const BRIDGE: Need = Need("bridges", "bridge", "BRIDGE");
pub(crate) const IFB: Need = Need("IFB devices", "ifb", "IFB");
pub(crate) const TOKEN_BUCKET: Need = Need("token buckets", "sch_tbf", "NET_SCH_TBF");
pub(crate) const FILTER_QDISC: Need = Need("the qdisc for tc filters", "sch_ingress", "NET_SCH_INGRESS");
pub(crate) const BPF_FILTER: Need = Need("BPF filters", "cls_bpf", "NET_CLS_BPF");
pub(crate) const U32_FILTER: Need = Need("u32 filters", "cls_u32", "NET_CLS_U32");
pub(crate) const REDIRECT: Need = Need("tc's redirect", "act_mirred", "NET_ACT_MIRRED");
const NFNETLINK: Need = Need("netfilter's netlink", "nfnetlink", "NETFILTER_NETLINK");
const NFTABLES: Need = Need("nftables", "nf_tables", "NF_TABLES");
const CONNTRACK: Need = Need("conntrack", "nf_conntrack", "NF_CONNTRACK");
const CTNETLINK: Need = Need("conntrack's netlink", "nf_conntrack_netlink", "NF_CT_NETLINK");
const NFLOG: Need = Need("nflog", "nfnetlink_log", "NETFILTER_NETLINK_LOG");
const NAT_CHAINS: Need = Need("NAT chains", "nft_chain_nat", "NF_NAT");

/// The expressions of podwire's rules that are not part of nftables itself, and the family if only one has it.
const EXPRESSIONS: [(&CStr, Option<Family>, Need); 10] = [
    (c"ct", None, Need("nft's ct", "nft_ct", "NFT_CT")),
    (c"nat", None, Need("nft's nat", "nft_nat", "NFT_NAT")),
    (c"masq", None, Need("nft's masquerade", "nft_masq", "NFT_MASQ")),
    (c"numgen", None, Need("nft's numgen", "nft_numgen", "NFT_NUMGEN")),
    (c"limit", None, Need("nft's limit", "nft_limit", "NFT_LIMIT")),
    (c"log", None, Need("nft's log", "nft_log", "NFT_LOG")),
    (c"fib", Some(Family::V4), Need("nft's IPv4 fib", "nft_fib_ipv4", "NFT_FIB_IPV4")),
    (c"fib", Some(Family::V6), Need("nft's IPv6 fib", "nft_fib_ipv6", "NFT_FIB_IPV6")),
    (c"reject", Some(Family::V4), Need("nft's IPv4 reject", "nft_reject_ipv4", "NFT_REJECT")),
    (c"reject", Some(Family::V6), Need("nft's IPv6 reject", "nft_reject_ipv6", "NFT_REJECT")),
];

/// Needs that are not met, and the fix.
pub(crate) struct Lack<'a>(pub &'a [Need]);

impl fmt::Display for Lack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let features: Vec<_> =
            self.0.iter().map(|Need(what, _, option)| format!("{what} (CONFIG_{option})")).collect();
        let modules: Vec<_> = self.0.iter().map(|Need(_, module, _)| *module).collect();
        write!(
            f,
            "the kernel lacks {}; run `modprobe -a {}` on the node, and if that fails, install the kernel's \
             further modules or another kernel",
            features.join(", "),
            modules.join(" ")
        )
    }
}

pub(crate) trait Needing {
    /// The error `errno` means that the kernel lacks this.
    fn needing(self, errno: i32, need: Need) -> Self;
}

impl<T> Needing for Result<T> {
    fn needing(self, errno: i32, need: Need) -> Self {
        self.map_err(|error| if error.is(errno) { error.because(Lack(&[need])) } else { error })
    }
}

/// Without it there is nothing that an agent could do.
pub fn nftables() -> Result<()> {
    subsystem(libc::NFNL_SUBSYS_NFTABLES, libc::NFT_MSG_GETGEN, "use nftables", NFTABLES)
}

/// An agent runs without it, and cannot end the flows of backends and pods that are gone.
pub fn conntrack_netlink() -> Result<()> {
    let statistics = 5;
    subsystem(libc::NFNL_SUBSYS_CTNETLINK, statistics, "remove stale conntrack entries", CTNETLINK)
}

/// Asks a harmless question. Any answer but EINVAL shows that someone is there.
fn subsystem(number: i32, question: i32, action: &str, need: Need) -> Result<()> {
    let socket = Socket::open(NETLINK_NETFILTER).trying_to(action);
    let mut socket = socket.needing(libc::EPROTONOSUPPORT, NFNETLINK)?;
    let ask = |out: &mut Vec<u8>| out.extend(header(Family::V4));
    match socket.request((number << 8 | question) as u16, 0, ask, |_, _| {}).trying_to(action) {
        Err(error) if error.is(libc::EINVAL) => Err(error.because(Lack(&[need]))),
        _ => Ok(()),
    }
}

/// nftables says ENOENT for whatever it lacks. This finds all of that, and takes some tenths of a second.
pub(crate) fn explain_refused_rules(error: Error, families: &[Family]) -> Error {
    let Some(&any) = families.first().filter(|_| error.is(libc::ENOENT)) else { return error };
    let mut missing = Vec::from_iter(is_unknown(any, None).then_some(NAT_CHAINS));
    for (name, only, need) in EXPRESSIONS {
        let family = only.unwrap_or(any);
        missing.extend((families.contains(&family) && is_unknown(family, Some(name))).then_some(need));
    }
    let nflog = subsystem(libc::NFNL_SUBSYS_ULOG, libc::NFULNL_MSG_PACKET, "use nflog", NFLOG);
    missing.extend(nflog.is_err().then_some(NFLOG));
    if !Path::new("/proc/sys/net/netfilter/nf_conntrack_max").exists() {
        missing.insert(0, CONNTRACK);
    }
    if missing.is_empty() { error } else { error.because(Lack(&missing)) }
}

/// Offers an expression, or else a NAT chain, in a transaction that has no end and so changes nothing.
fn is_unknown(family: Family, expression: Option<&CStr>) -> bool {
    const NAME: &[u8] = b"podwire-probe";
    let mut batch = Batch::default();
    frame(&mut batch, libc::NFNL_MSG_BATCH_BEGIN);
    let mut add = |message: i32, write: &dyn Fn(&mut Vec<u8>)| {
        batch.push((libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16, NLM_F_CREATE, |out| {
            out.extend(header(family));
            write(out);
        })
    };
    add(libc::NFT_MSG_NEWTABLE, &|out| drop(PushTableAttrs::new(out).push_name_bytes(NAME)));
    add(libc::NFT_MSG_NEWCHAIN, &|out| {
        let chain = PushChainAttrs::new(out).push_table_bytes(NAME).push_name_bytes(NAME);
        if expression.is_none() {
            chain.push_type(c"nat").nested_hook().push_num(0).push_priority(0);
        }
    });
    if let Some(name) = expression {
        add(libc::NFT_MSG_NEWRULE, &|out| {
            let mut list =
                PushRuleAttrs::new(out).push_table_bytes(NAME).push_chain_bytes(NAME).nested_expressions();
            let mut element = PushExprListAttrs::new(list.as_vec_mut()).nested_elem().push_name(name);
            // An empty first attribute, which a known expression refuses before it can miss anything else.
            let (bytes, data, first) = (element.as_vec_mut(), 2, 1);
            let start = push_nested_header(bytes, data);
            push_header(bytes, first, 0);
            finalize_nested_header(bytes, start);
        });
    }
    let answer = Socket::open(NETLINK_NETFILTER).and_then(|mut socket| socket.send(&batch, |_, _| {}));
    answer.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The fast path finds conntrack's functions and fields by the kernel's description of itself.
pub(crate) fn explain_refused_program(error: Error) -> Error {
    let exists = |path| Path::new(path).exists();
    if !exists("/sys/kernel/btf/vmlinux") {
        error.because("there is no BTF in /sys/kernel/btf; boot a kernel with CONFIG_DEBUG_INFO_BTF")
    } else if exists("/sys/module/nf_conntrack/initstate") && !exists("/sys/kernel/btf/nf_conntrack") {
        error.because("the module nf_conntrack has no BTF; boot a kernel with CONFIG_DEBUG_INFO_BTF_MODULES")
    } else {
        error
    }
}
