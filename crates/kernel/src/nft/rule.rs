//! Builds a rule from left to right, as `nft` prints it.

use std::ffi::CStr;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use netlink_bindings::nftables::{CtKeys, MetaKeys, PushDataAttrs, PushExprAttrs, PushExprListAttrs};
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::{finalize_nested_header, push_header, push_nested_header};
use podwire_model::{Family, Protocol, addr};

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
    /// `fib daddr type`
    DaddrType,
    /// `numgen random mod N`
    Random(u32),
}

#[derive(Debug, Clone)]
pub(crate) struct Rule {
    family: Family,
    expressions: Vec<u8>,
    comment: Option<&'static str>,
}

/// A rule as the kernel takes it. One read back has neither expressions nor comment.
#[derive(Debug, Default, Clone, Eq)]
pub(super) struct Encoded {
    pub expressions: Vec<u8>,
    pub comment: Option<&'static str>,
    pub fingerprint: u64,
    /// Known only for one read back.
    pub handle: u64,
}

impl PartialEq for Encoded {
    fn eq(&self, other: &Encoded) -> bool {
        self.fingerprint == other.fingerprint
    }
}

/// The first of sixteen registers of four bytes. A longer value runs on into the next ones.
const REGISTER: u32 = libc::NFT_REG32_00 as u32;
const VERDICT_REGISTER: u32 = libc::NFT_REG_VERDICT as u32;
const FULLY_RANDOM: u32 = 1 << 4;

impl Rule {
    // Inlined, rustc 1.95's optimiser merges a function's empty rules into one value, and then lets each
    // method chain change that value in place: a double free, in release builds only.
    #[inline(never)]
    pub fn new(family: Family) -> Rule {
        Rule { family, expressions: Vec::new(), comment: None }
    }

    pub fn comment(self, comment: &'static str) -> Rule {
        Rule { comment: Some(comment), ..self }
    }

    pub fn is(self, field: Field, value: u32) -> Rule {
        self.load(&[field]).compare(libc::NFT_CMP_EQ, &number(field, value))
    }

    pub fn differs(self, field: Field, value: u32) -> Rule {
        self.load(&[field]).compare(libc::NFT_CMP_NEQ, &number(field, value))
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

    pub fn jump(self, chain: &str) -> Rule {
        self.verdict(&Verdict::Jump(chain.into()))
    }

    pub fn goto(self, chain: &str) -> Rule {
        self.verdict(&Verdict::Goto(chain.into()))
    }

    pub fn counter(self) -> Rule {
        self.untyped(c"counter", &[])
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

    pub(super) fn finish(self) -> Encoded {
        let fingerprint =
            addr::stable_hash(&[&self.expressions, self.comment.unwrap_or_default().as_bytes()].concat());
        Encoded { expressions: self.expressions, comment: self.comment, fingerprint, handle: 0 }
    }

    fn address_bytes(&self) -> u32 {
        if self.family == Family::V4 { 4 } else { 16 }
    }

    fn port_register(&self) -> u32 {
        REGISTER + self.address_bytes() / 4
    }

    fn load(mut self, fields: &[Field]) -> Rule {
        let (network, transport) = (libc::NFT_PAYLOAD_NETWORK_HEADER, libc::NFT_PAYLOAD_TRANSPORT_HEADER);
        let address = self.address_bytes();
        let source_at = if self.family == Family::V4 { 12 } else { 8 };
        let mut to = REGISTER;
        for &field in fields {
            let payload = |rule: Rule, base: i32, offset, len| {
                rule.typed(|e| {
                    drop(
                        e.nested_data_payload()
                            .push_dreg(to)
                            .push_base(base as u32)
                            .push_offset(offset)
                            .push_len(len),
                    )
                })
            };
            let meta = |rule: Rule, key: MetaKeys| {
                rule.typed(|e| drop(e.nested_data_meta().push_dreg(to).push_key(key as u32)))
            };
            let ct = |rule: Rule, key: CtKeys| {
                rule.typed(|e| drop(e.nested_data_ct().push_dreg(to).push_key(key as u32)))
            };
            self = match field {
                Field::Saddr => payload(self, network, source_at, address),
                Field::Daddr => payload(self, network, source_at + address, address),
                Field::Sport => payload(self, transport, 0, 2),
                Field::Dport => payload(self, transport, 2, 2),
                Field::Vni => payload(self, transport, 12, 3),
                Field::L4proto => meta(self, MetaKeys::L4Proto),
                Field::Iif => meta(self, MetaKeys::Iif),
                Field::Oif => meta(self, MetaKeys::Oif),
                Field::IifGroup => meta(self, MetaKeys::Iifgroup),
                Field::OifGroup => meta(self, MetaKeys::Oifgroup),
                Field::CtState => ct(self, CtKeys::State),
                Field::CtStatus => ct(self, CtKeys::Status),
                Field::CtMark => ct(self, CtKeys::Mark),
                Field::DaddrType => {
                    let (address_type, of_destination) = (3, 1 << 1);
                    self.typed(|e| {
                        drop(
                            e.nested_data_fib()
                                .push_dreg(to)
                                .push_result(address_type)
                                .push_flags(of_destination),
                        )
                    })
                }
                Field::Random(modulus) => {
                    let [dreg, modulo, kind] = [1, 2, 3];
                    let random = libc::NFT_NG_RANDOM.to_be_bytes();
                    self.untyped(
                        c"numgen",
                        &[(dreg, &to.to_be_bytes()), (modulo, &modulus.to_be_bytes()), (kind, &random)],
                    )
                }
            };
            to += if matches!(field, Field::Saddr | Field::Daddr) { address / 4 } else { 1 };
        }
        self
    }

    fn compare(self, operator: i32, value: &[u8]) -> Rule {
        self.typed(|e| {
            drop(
                e.nested_data_cmp()
                    .push_sreg(REGISTER)
                    .push_op(operator as u32)
                    .nested_data()
                    .push_value(value),
            )
        })
    }

    fn prefix(self, operator: i32, range: IpNet) -> Rule {
        let mask = addr::octets(range.netmask());
        self.bitwise(&mask, &vec![0; mask.len()]).compare(operator, &addr::octets(range.network()))
    }

    fn bitwise(self, mask: &[u8], xor: &[u8]) -> Rule {
        self.typed(|e| {
            let bitwise =
                e.nested_data_bitwise().push_sreg(REGISTER).push_dreg(REGISTER).push_len(mask.len() as u32);
            bitwise.nested_mask().push_value(mask).end_nested().nested_xor().push_value(xor);
        })
    }

    fn lookup(self, set: &str, into: Option<u32>, flags: u32) -> Rule {
        let [name, sreg, dreg, options] = [1, 2, 3, 5];
        let (set, into) = ([set.as_bytes(), b"\0"].concat(), into.map(u32::to_be_bytes));
        let (from, flags) = (REGISTER.to_be_bytes(), flags.to_be_bytes());
        let attributes = [(name, &set[..]), (sreg, &from), (options, &flags)];
        let into = into.as_ref().map(|register| (dreg, &register[..]));
        self.untyped(c"lookup", &attributes.into_iter().chain(into).collect::<Vec<_>>())
    }

    fn immediate(self, register: u32, value: &[u8]) -> Rule {
        self.typed(|e| drop(e.nested_data_immediate().push_dreg(register).nested_data().push_value(value)))
    }

    fn verdict(self, verdict: &Verdict) -> Rule {
        self.typed(|e| {
            drop(push_verdict(e.nested_data_immediate().push_dreg(VERDICT_REGISTER).nested_data(), verdict))
        })
    }

    fn dnat_to_registers(self) -> Rule {
        let (family, port_register) = (protocol_family(self.family).into(), self.port_register());
        self.typed(|e| {
            let nat = e.nested_data_nat().push_type(libc::NFT_NAT_DNAT as u32).push_family(family);
            nat.push_reg_addr_min(REGISTER).push_reg_proto_min(port_register);
        })
    }

    /// A pusher that is dropped closes every attribute that it opened.
    fn typed(mut self, write: impl FnOnce(PushExprAttrs<PushExprListAttrs<&mut Vec<u8>>>)) -> Rule {
        write(PushExprListAttrs::new(&mut self.expressions).nested_elem());
        self
    }

    /// For the expressions that the bindings lack, or get wrong (`lookup` and `numgen`).
    fn untyped(mut self, name: &CStr, attributes: &[(u16, &[u8])]) -> Rule {
        let expression_data = 2;
        let mut expression = PushExprListAttrs::new(&mut self.expressions).nested_elem().push_name(name);
        let bytes = expression.as_vec_mut();
        let start = push_nested_header(bytes, expression_data);
        for &(kind, value) in attributes {
            push_header(bytes, kind, value.len() as u16);
            bytes.extend_from_slice(value);
        }
        finalize_nested_header(bytes, start);
        drop(expression);
        self
    }
}

/// A number in the width and byte order in which the kernel loads that field.
fn number(field: Field, value: u32) -> Vec<u8> {
    match field {
        Field::L4proto => value.to_be_bytes()[3..].to_vec(),
        Field::Sport | Field::Dport => value.to_be_bytes()[2..].to_vec(),
        Field::Vni => value.to_be_bytes()[1..].to_vec(),
        _ => value.to_ne_bytes().to_vec(),
    }
}

pub(super) fn push_verdict<P: Pusher>(data: PushDataAttrs<P>, verdict: &Verdict) -> PushDataAttrs<P> {
    let (code, chain) = match verdict {
        Verdict::Accept => (libc::NF_ACCEPT, None),
        Verdict::Drop => (libc::NF_DROP, None),
        Verdict::Jump(chain) => (libc::NFT_JUMP, Some(chain)),
        Verdict::Goto(chain) => (libc::NFT_GOTO, Some(chain)),
    };
    let verdict = data.nested_verdict().push_code(code as u32);
    chain.into_iter().fold(verdict, |verdict, chain| verdict.push_chain_bytes(chain.as_bytes())).end_nested()
}
