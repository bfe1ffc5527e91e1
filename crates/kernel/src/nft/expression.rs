//! The kernel's expressions, from which [`Rule`]'s matches and statements are made.

use std::ffi::CStr;

use ipnet::IpNet;
use netlink_bindings::nftables::{CtKeys, MetaKeys, PushDataAttrs, PushExprAttrs, PushExprListAttrs};
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::{finalize_nested_header, push_header, push_nested_header};
use podwire_model::{Family, addr};

use super::{Field, Rule, Verdict, protocol_family};

/// The first of sixteen registers of four bytes. A longer value runs on into the next ones.
pub(super) const REGISTER: u32 = libc::NFT_REG32_00 as u32;
pub(super) const VERDICT_REGISTER: u32 = libc::NFT_REG_VERDICT as u32;
/// Conntrack's keys for a tuple's source and destination address, and its two tuples.
const CT_IPV4: (u32, u32) = (19, 20);
const CT_IPV6: (u32, u32) = (21, 22);
const ORIGINAL: u8 = 0;
const REPLY: u8 = 1;

impl Rule {
    fn address_bytes(&self) -> u32 {
        if self.family == Family::V4 { 4 } else { 16 }
    }

    pub(super) fn port_register(&self) -> u32 {
        REGISTER + self.address_bytes() / 4
    }

    pub(super) fn load(mut self, fields: &[Field]) -> Rule {
        let (network, transport) = (libc::NFT_PAYLOAD_NETWORK_HEADER, libc::NFT_PAYLOAD_TRANSPORT_HEADER);
        let address = self.address_bytes();
        let source_at = if self.family == Family::V4 { 12 } else { 8 };
        let (ct_source, ct_destination) = if self.family == Family::V4 { CT_IPV4 } else { CT_IPV6 };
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
            let tuple = |rule: Rule, key_number: u32, of: u8| {
                let [dreg, key, direction] = [1, 2, 3];
                rule.untyped(
                    c"ct",
                    &[(dreg, &to.to_be_bytes()), (key, &key_number.to_be_bytes()), (direction, &[of])],
                )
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
                Field::CtProtocol => ct(self, CtKeys::Protocol),
                Field::CtDirection => ct(self, CtKeys::Direction),
                Field::CtZone => ct(self, CtKeys::Zone),
                Field::CtClient => tuple(self, ct_source, ORIGINAL),
                Field::CtClientPort => tuple(self, CtKeys::ProtoSrc as u32, ORIGINAL),
                Field::CtDialled => tuple(self, ct_destination, ORIGINAL),
                Field::CtDialledPort => tuple(self, CtKeys::ProtoDst as u32, ORIGINAL),
                Field::CtServer => tuple(self, ct_source, REPLY),
                Field::CtServerPort => tuple(self, CtKeys::ProtoSrc as u32, REPLY),
                Field::TcpFlags => payload(self, transport, 13, 1),
                Field::SaddrType | Field::DaddrType => {
                    let (address_type, of_end) =
                        (3, if matches!(field, Field::SaddrType) { 1 } else { 1 << 1 });
                    self.typed(|e| {
                        drop(e.nested_data_fib().push_dreg(to).push_result(address_type).push_flags(of_end))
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
            to += match field {
                Field::Saddr | Field::Daddr | Field::CtClient | Field::CtDialled | Field::CtServer => {
                    address / 4
                }
                _ => 1,
            };
        }
        self
    }

    pub(super) fn compare(self, operator: i32, value: &[u8]) -> Rule {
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

    pub(super) fn prefix(self, operator: i32, range: IpNet) -> Rule {
        let mask = addr::octets(range.netmask());
        self.bitwise(&mask, &vec![0; mask.len()]).compare(operator, &addr::octets(range.network()))
    }

    pub(super) fn bitwise(self, mask: &[u8], xor: &[u8]) -> Rule {
        self.typed(|e| {
            let bitwise =
                e.nested_data_bitwise().push_sreg(REGISTER).push_dreg(REGISTER).push_len(mask.len() as u32);
            bitwise.nested_mask().push_value(mask).end_nested().nested_xor().push_value(xor);
        })
    }

    pub(super) fn lookup(self, set: &str, into: Option<u32>, flags: u32) -> Rule {
        let [name, sreg, dreg, options] = [1, 2, 3, 5];
        let (set, into) = ([set.as_bytes(), b"\0"].concat(), into.map(u32::to_be_bytes));
        let (from, flags) = (REGISTER.to_be_bytes(), flags.to_be_bytes());
        let attributes = [(name, &set[..]), (sreg, &from), (options, &flags)];
        let into = into.as_ref().map(|register| (dreg, &register[..]));
        self.untyped(c"lookup", &attributes.into_iter().chain(into).collect::<Vec<_>>())
    }

    pub(super) fn immediate(self, register: u32, value: &[u8]) -> Rule {
        self.typed(|e| drop(e.nested_data_immediate().push_dreg(register).nested_data().push_value(value)))
    }

    pub(super) fn verdict(self, verdict: &Verdict) -> Rule {
        self.typed(|e| {
            drop(push_verdict(e.nested_data_immediate().push_dreg(VERDICT_REGISTER).nested_data(), verdict))
        })
    }

    pub(super) fn dnat_to_registers(self) -> Rule {
        let (family, port_register) = (protocol_family(self.family).into(), self.port_register());
        self.typed(|e| {
            let nat = e.nested_data_nat().push_type(libc::NFT_NAT_DNAT as u32).push_family(family);
            nat.push_reg_addr_min(REGISTER).push_reg_proto_min(port_register);
        })
    }

    /// And corrects the checksums.
    pub(super) fn store_daddr(self) -> Rule {
        let [base, offset, len, sreg, checksum_type, checksum_offset, checksum_flags] = [2, 3, 4, 5, 6, 7, 8];
        let (at, has_checksum, checksum_at) =
            if self.family == Family::V4 { (16, 1, 10) } else { (24, 0, 0) };
        let in_pseudo_header = 1;
        let attributes = [
            (base, libc::NFT_PAYLOAD_NETWORK_HEADER as u32),
            (offset, at),
            (len, self.address_bytes()),
            (sreg, REGISTER),
            (checksum_type, has_checksum),
            (checksum_offset, checksum_at),
            (checksum_flags, in_pseudo_header),
        ]
        .map(|(kind, value)| (kind, value.to_be_bytes()));
        self.untyped(c"payload", &attributes.each_ref().map(|(kind, value)| (*kind, &value[..])))
    }

    /// A pusher that is dropped closes every attribute that it opened.
    pub(super) fn typed(
        mut self,
        write: impl FnOnce(PushExprAttrs<PushExprListAttrs<&mut Vec<u8>>>),
    ) -> Rule {
        write(PushExprListAttrs::new(&mut self.expressions).nested_elem());
        self
    }

    /// For the expressions that the bindings lack, or get wrong (`lookup` and `numgen`).
    pub(super) fn untyped(mut self, name: &CStr, attributes: &[(u16, &[u8])]) -> Rule {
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
pub(super) fn number(field: Field, value: u32) -> Vec<u8> {
    match field {
        Field::L4proto | Field::CtProtocol | Field::CtDirection => value.to_be_bytes()[3..].to_vec(),
        Field::CtZone => (value as u16).to_ne_bytes().to_vec(),
        Field::Sport | Field::Dport | Field::CtClientPort | Field::CtDialledPort | Field::CtServerPort => {
            value.to_be_bytes()[2..].to_vec()
        }
        Field::Vni => value.to_be_bytes()[1..].to_vec(),
        _ => value.to_ne_bytes().to_vec(),
    }
}

pub(super) fn push_verdict<P: Pusher>(data: PushDataAttrs<P>, verdict: &Verdict) -> PushDataAttrs<P> {
    let (code, chain) = match verdict {
        Verdict::Accept => (libc::NF_ACCEPT, None),
        Verdict::Drop => (libc::NF_DROP, None),
        Verdict::Return => (libc::NFT_RETURN, None),
        Verdict::Jump(chain) => (libc::NFT_JUMP, Some(chain)),
        Verdict::Goto(chain) => (libc::NFT_GOTO, Some(chain)),
    };
    let verdict = data.nested_verdict().push_code(code as u32);
    chain.into_iter().fold(verdict, |verdict, chain| verdict.push_chain_bytes(chain.as_bytes())).end_nested()
}
