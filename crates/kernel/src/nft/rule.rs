//! Builds a rule from left to right, as `nft` prints it.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use netlink_bindings::nftables::{CtKeys, MetaKeys};
use podwire_model::{Family, Mac, Protocol, addr};

use super::expression::{REGISTER, VERDICT_REGISTER, number};
use super::{Verdict, protocol_family};

/// Something known about a packet.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Field {
    Saddr,
    Daddr,
    L4proto,
    Sport,
    Dport,
    /// Where a VXLAN header has it, if the packet is one.
    Vni,
    Iif,
    Oif,
    IifGroup,
    OifGroup,
    CtState,
    CtStatus,
    CtMark,
    CtProtocol,
    CtDirection,
    CtZone,
    /// `ct original saddr` and `proto-src`
    CtClient,
    CtClientPort,
    /// `ct original daddr` and `proto-dst`
    CtDialled,
    CtDialledPort,
    /// `ct reply saddr` and `proto-src`: where the connection leads after translation.
    CtServer,
    CtServerPort,
    TcpFlags,
    /// `fib daddr type`
    DaddrType,
    SaddrType,
    /// `numgen random mod N`
    Random(u32),
}

#[derive(Debug, Clone)]
pub(crate) struct Rule {
    pub(super) family: Family,
    pub(super) expressions: Vec<u8>,
    comment: Option<Box<str>>,
}

/// A rule as the kernel takes it. One read back has neither expressions nor comment.
#[derive(Debug, Default, Clone, Eq)]
pub(super) struct Encoded {
    pub expressions: Vec<u8>,
    pub comment: Option<Box<str>>,
    pub fingerprint: u64,
    /// Known only for one read back.
    pub handle: u64,
}

impl PartialEq for Encoded {
    fn eq(&self, other: &Encoded) -> bool {
        self.fingerprint == other.fingerprint
    }
}

const FULLY_RANDOM: u32 = 1 << 4;
/// What `nft` can read back from its own listing.
const LONGEST_COMMENT: usize = 128;

impl Rule {
    // Inlined, rustc 1.95's optimiser merges a function's empty rules into one value, and then lets each
    // method chain change that value in place: a double free, in release builds only.
    #[inline(never)]
    pub fn new(family: Family) -> Rule {
        Rule { family, expressions: Vec::new(), comment: None }
    }

    /// `meta nfproto FAMILY`, with which a rule starts in a table of both families.
    pub fn inet(family: Family) -> Rule {
        Rule::new(family)
            .typed(|e| drop(e.nested_data_meta().push_dreg(REGISTER).push_key(MetaKeys::Nfproto as u32)))
            .compare(libc::NFT_CMP_EQ, &[protocol_family(family)])
    }

    /// Takes any text, and keeps what cannot break out of the quotes that `nft` prints it in.
    pub fn comment(self, comment: &str) -> Rule {
        Rule { comment: Some(printable(comment).collect()), ..self }
    }

    /// Whether a comment in the kernel is `text`, or what [`Rule::comment`] makes of it.
    pub fn comment_stands_for(comment: &str, text: &str) -> bool {
        comment == text || comment.chars().eq(printable(text))
    }

    /// `ether saddr != MAC`, in a table of the bridge family.
    pub fn not_from_mac(self, mac: Mac) -> Rule {
        self.typed(|e| {
            let payload = e.nested_data_payload().push_dreg(REGISTER);
            payload.push_base(libc::NFT_PAYLOAD_LL_HEADER as u32).push_offset(6).push_len(6);
        })
        .compare(libc::NFT_CMP_NEQ, &mac.0)
    }

    pub fn is(self, field: Field, value: u32) -> Rule {
        self.load(&[field]).compare(libc::NFT_CMP_EQ, &number(field, value))
    }

    pub fn differs(self, field: Field, value: u32) -> Rule {
        self.load(&[field]).compare(libc::NFT_CMP_NEQ, &number(field, value))
    }

    /// Both ends are included. For a field in network byte order.
    pub fn between(self, field: Field, first: u32, last: u32) -> Rule {
        if first == last {
            return self.is(field, first);
        }
        let rule = self.load(&[field]).compare(libc::NFT_CMP_GTE, &number(field, first));
        rule.compare(libc::NFT_CMP_LTE, &number(field, last))
    }

    /// `tcp flags & mask != value`
    pub fn tcp_flags_differ(self, mask: u8, value: u8) -> Rule {
        self.load(&[Field::TcpFlags]).bitwise(&[mask], &[0]).compare(libc::NFT_CMP_NEQ, &[value])
    }

    pub fn equals(self, field: Field, address: IpAddr) -> Rule {
        self.load(&[field]).compare(libc::NFT_CMP_EQ, &addr::octets(address))
    }

    pub fn within(self, field: Field, range: IpNet) -> Rule {
        self.load(&[field]).prefix(libc::NFT_CMP_EQ, range)
    }

    pub fn not_within(self, field: Field, range: IpNet) -> Rule {
        self.load(&[field]).prefix(libc::NFT_CMP_NEQ, range)
    }

    pub fn protocol(self, protocol: Protocol) -> Rule {
        self.is(Field::L4proto, protocol.number().into())
    }

    /// `udp dport 53`
    pub fn port(self, protocol: Protocol, field: Field, port: u16) -> Rule {
        self.protocol(protocol).is(field, port.into())
    }

    /// `field & mask == value`
    pub fn bits_are(self, field: Field, mask: u32, value: u32) -> Rule {
        self.load(&[field])
            .bitwise(&mask.to_ne_bytes(), &[0; 4])
            .compare(libc::NFT_CMP_EQ, &value.to_ne_bytes())
    }

    /// `field & mask != 0`
    pub fn has_bits(self, field: Field, mask: u32) -> Rule {
        self.load(&[field]).bitwise(&mask.to_ne_bytes(), &[0; 4]).compare(libc::NFT_CMP_NEQ, &[0; 4])
    }

    pub fn in_set(self, key: &[Field], set: &str) -> Rule {
        self.load(key).lookup(set, None, 0)
    }

    pub fn not_in_set(self, key: &[Field], set: &str) -> Rule {
        self.load(key).lookup(set, None, libc::NFT_LOOKUP_F_INV as u32)
    }

    pub fn vmap(self, key: &[Field], map: &str) -> Rule {
        self.load(key).lookup(map, Some(VERDICT_REGISTER), 0)
    }

    /// `-m connmark --mark BITS/BITS`, in the only form that `iptables` reads.
    pub fn iptables_connmark(self, bits: u32) -> Rule {
        let [name, revision, info] = [1, 2, 3];
        let mark_mask_invert = [bits, bits, 0, 0].map(u32::to_ne_bytes).concat();
        self.untyped(
            c"match",
            &[(name, b"connmark\0"), (revision, &1u32.to_be_bytes()), (info, &mark_mask_invert)],
        )
    }

    pub fn accept(self) -> Rule {
        self.verdict(&Verdict::Accept)
    }

    pub fn drop(self) -> Rule {
        self.verdict(&Verdict::Drop)
    }

    /// `return`
    pub fn back(self) -> Rule {
        self.verdict(&Verdict::Return)
    }

    pub fn jump(self, chain: &str) -> Rule {
        self.verdict(&Verdict::Jump(chain.into()))
    }

    pub fn goto(self, chain: &str) -> Rule {
        self.verdict(&Verdict::Goto(chain.into()))
    }

    pub fn counter(self) -> Rule {
        self.untyped(c"counter", &[])
    }

    /// Matches this many packets a second, which may all come at once.
    pub fn limit(self, packets: u32) -> Rule {
        let [rate, seconds, burst] = [1, 2, 3];
        let attributes: [(u16, &[u8]); 3] = [
            (rate, &u64::from(packets).to_be_bytes()),
            (seconds, &1u64.to_be_bytes()),
            (burst, &packets.to_be_bytes()),
        ];
        self.untyped(c"limit", &attributes)
    }

    pub fn log(self, nflog_group: u16, text: &str) -> Rule {
        let [group, prefix] = [1, 2];
        self.untyped(
            c"log",
            &[(group, &nflog_group.to_be_bytes()), (prefix, &[text.as_bytes(), b"\0"].concat())],
        )
    }

    pub fn notrack(self) -> Rule {
        self.untyped(c"notrack", &[])
    }

    pub fn reject_with_reset(self) -> Rule {
        self.typed(|e| drop(e.nested_data_reject().push_type(libc::NFT_REJECT_TCP_RST as u32)))
    }

    /// With ICMP "port unreachable".
    pub fn reject(self) -> Rule {
        let code = if self.family == Family::V4 { 3 } else { 4 };
        self.typed(|e| {
            drop(e.nested_data_reject().push_type(libc::NFT_REJECT_ICMP_UNREACH as u32).push_icmp_code(code))
        })
    }

    /// Sets the bits of `mask` in the conntrack mark to `value`, and keeps the others.
    pub fn set_ct_mark(self, mask: u32, value: u32) -> Rule {
        self.load(&[Field::CtMark])
            .bitwise(&(!mask).to_ne_bytes(), &value.to_ne_bytes())
            .typed(|e| drop(e.nested_data_ct().push_key(CtKeys::Mark as u32).push_sreg(REGISTER)))
    }

    /// Before conntrack has seen the packet.
    pub fn set_zone(self, zone: u16) -> Rule {
        self.immediate(REGISTER, &zone.to_ne_bytes())
            .typed(|e| drop(e.nested_data_ct().push_key(CtKeys::Zone as u32).push_sreg(REGISTER)))
    }

    /// Gives the packet to its connection's transparent socket, or else to the one that listens there.
    /// The rule ends here if there is neither.
    pub fn tproxy(self, to: SocketAddr) -> Rule {
        let [family, address, port] = [1, 2, 3];
        let (number, port_register) = (u32::from(protocol_family(self.family)), self.port_register());
        let attributes: [(u16, &[u8]); 3] = [
            (family, &number.to_be_bytes()),
            (address, &REGISTER.to_be_bytes()),
            (port, &port_register.to_be_bytes()),
        ];
        self.immediate(REGISTER, &addr::octets(to.ip()))
            .immediate(port_register, &to.port().to_be_bytes())
            .untyped(c"tproxy", &attributes)
    }

    /// In this packet alone. Conntrack knows nothing of it.
    pub fn set_daddr(self, to: IpAddr) -> Rule {
        self.immediate(REGISTER, &addr::octets(to)).store_daddr()
    }

    pub fn copy_to_daddr(self, from: Field) -> Rule {
        self.load(&[from]).store_daddr()
    }

    /// `update @set { field timeout SECONDS }`. The rule ends here if the set is full.
    pub fn remember(self, field: Field, set: &str, seconds: u32) -> Rule {
        let [name, operation, key, timeout] = [1, 3, 4, 6];
        let attributes: [(u16, &[u8]); 4] = [
            (name, &[set.as_bytes(), b"\0"].concat()),
            (operation, &libc::NFT_DYNSET_OP_UPDATE.to_be_bytes()),
            (key, &REGISTER.to_be_bytes()),
            (timeout, &(u64::from(seconds) * 1000).to_be_bytes()),
        ];
        self.load(&[field]).untyped(c"dynset", &attributes)
    }

    pub fn dnat(self, to: SocketAddr) -> Rule {
        let port_register = self.port_register();
        self.immediate(REGISTER, &addr::octets(to.ip()))
            .immediate(port_register, &to.port().to_be_bytes())
            .dnat_to_registers()
    }

    /// `dnat to KEY map @map`, where the map gives an address and a port.
    pub fn dnat_by(self, key: &[Field], map: &str) -> Rule {
        self.load(key).lookup(map, Some(REGISTER), 0).dnat_to_registers()
    }

    pub fn snat(self, to: IpAddr) -> Rule {
        let family = protocol_family(self.family).into();
        self.immediate(REGISTER, &addr::octets(to)).typed(|e| {
            let nat = e.nested_data_nat().push_type(libc::NFT_NAT_SNAT as u32).push_family(family);
            nat.push_reg_addr_min(REGISTER).push_flags(FULLY_RANDOM);
        })
    }

    pub fn masquerade(self) -> Rule {
        let flags = 1;
        self.untyped(c"masq", &[(flags, &FULLY_RANDOM.to_be_bytes())])
    }

    /// Changes a source port only if it is taken.
    pub fn masquerade_keeping_ports(self) -> Rule {
        self.untyped(c"masq", &[])
    }

    pub(super) fn finish(self) -> Encoded {
        let fingerprint = addr::stable_hash(
            &[&self.expressions, self.comment.as_deref().unwrap_or_default().as_bytes()].concat(),
        );
        Encoded { expressions: self.expressions, comment: self.comment, fingerprint, handle: 0 }
    }
}

fn printable(comment: &str) -> impl Iterator<Item = char> {
    let harmless = |c: &char| (c.is_ascii_graphic() || *c == ' ') && !matches!(c, '"' | '\\');
    comment.chars().filter(harmless).take(LONGEST_COMMENT)
}
