//! From a rule's expressions to its conditions and its verdict.

use podwire_model::inspection::{Condition, Rule, TableFamily, Test, Verdict};

use super::attributes::Attributes;
use super::values::{Element, Field, Span, spans};
use super::xtables;

pub type Sets<'a> = dyn FnMut(&str) -> Option<Vec<Element>> + 'a;

/// Nothing for a rule without a verdict, and one rule for each element of a verdict map.
pub fn decode(rule: Attributes, family: TableFamily, sets: &mut Sets) -> Vec<Rule> {
    let mut decoder = Decoder { ipv6: family == TableFamily::Ip6, ..Decoder::default() };
    for expression in rule.nested(4).each() {
        decoder.take(&expression.text(1).unwrap_or_default(), expression.nested(2), sets);
    }
    let Decoder { conditions, verdicts, packets, .. } = decoder;
    let handle = rule.large_number(3).unwrap_or_default();
    let whole = |(last, verdict): (Option<Condition>, Verdict)| Rule {
        handle,
        conditions: conditions.iter().cloned().chain(last).collect(),
        verdict,
        packets,
    };
    verdicts.into_iter().map(whole).collect()
}

#[derive(Default)]
struct Decoder {
    ipv6: bool,
    /// What was loaded for the next comparison. More than one field is a concatenation.
    loaded: Vec<Result<Field, String>>,
    mask: Option<Vec<u8>>,
    /// The next load starts afresh. Until then the value may be compared again, as for a range.
    compared: bool,
    conditions: Vec<Condition>,
    verdicts: Vec<(Option<Condition>, Verdict)>,
    packets: Option<u64>,
}

impl Decoder {
    fn take(&mut self, name: &str, data: Attributes, sets: &mut Sets) {
        if !matches!(name, "cmp" | "range" | "lookup") && std::mem::take(&mut self.compared) {
            (self.loaded, self.mask) = Default::default();
        }
        match name {
            // Without a register to load into, these write to the packet.
            "payload" | "meta" | "ct" | "fib" if data.number(1).is_none() => self.loaded.clear(),
            "payload" | "meta" | "ct" | "fib" => self.loaded.push(self.field(name, data).ok_or(name.into())),
            "bitwise" => match (data.data(4), data.data(5)) {
                (Some(mask), Some(xor)) if xor.iter().all(|&byte| byte == 0) => self.mask = Some(mask.into()),
                _ => self.loaded.push(Err(name.into())),
            },
            "cmp" => {
                self.compare(data.number(2).unwrap_or_default() as i32, data.data(3).unwrap_or_default())
            }
            "range" => {
                let span = data.data(3).zip(data.data(4)).map(|(first, last)| (first.into(), last.into()));
                self.require(span.map(|span| vec![span]), data.number(2) == Some(libc::NFT_RANGE_NEQ as u32));
            }
            "lookup" => self.look_up(data, sets),
            "immediate" => self.verdicts.extend(verdict(data.nested(2)).map(|verdict| (None, verdict))),
            "reject" => self.verdicts.push((None, Verdict::Reject)),
            "queue" | "synproxy" | "tproxy" => self.verdicts.push((None, Verdict::Other)),
            "match" => self.conditions.extend(xtables::conditions(data)),
            "target" => self.verdicts.extend(xtables::verdict(data).map(|verdict| (None, verdict))),
            "counter" => self.packets = data.large_number(2),
            "log" | "notrack" => {}
            _ => {
                self.loaded.push(Err(name.into()));
                self.conditions.push(Condition { test: Test::Other(name.into()), negated: false });
                // A limit or a quota is a whole test, and is compared with nothing.
                self.compared = matches!(name, "limit" | "quota" | "connlimit" | "dynset" | "objref");
            }
        }
    }

    fn field(&self, name: &str, data: Attributes) -> Option<Field> {
        const NETWORK: u32 = libc::NFT_PAYLOAD_NETWORK_HEADER as u32;
        const TRANSPORT: u32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER as u32;
        const ADDRESS_TYPE: u32 = 3;
        const OF_DESTINATION: u32 = 1 << 1;
        let key = data.number(2)?;
        Some(match name {
            "payload" => match (key, self.ipv6, data.number(3)?) {
                (NETWORK, false, 9) | (NETWORK, true, 6) => Field::Protocol,
                (NETWORK, false, 12) | (NETWORK, true, 8) => Field::Source { ipv6: self.ipv6 },
                (NETWORK, false, 16) | (NETWORK, true, 24) => Field::Destination { ipv6: self.ipv6 },
                (TRANSPORT, _, 0) if data.number(4)? > 1 => Field::SourcePort,
                (TRANSPORT, _, 2) => Field::Port,
                _ => return None,
            },
            "meta" => match key as i32 {
                libc::NFT_META_L4PROTO => Field::Protocol,
                libc::NFT_META_NFPROTO => Field::Family,
                libc::NFT_META_IIFNAME => Field::InLink,
                libc::NFT_META_OIFNAME => Field::OutLink,
                libc::NFT_META_IIF => Field::InIndex,
                _ => return None,
            },
            "ct" if key == libc::NFT_CT_STATE as u32 => Field::State,
            "ct" if key == libc::NFT_CT_STATUS as u32 => Field::Status,
            "fib" if key == ADDRESS_TYPE && data.number(3) == Some(OF_DESTINATION) => Field::DestinationType,
            _ => return None,
        })
    }

    fn compare(&mut self, operator: i32, value: &[u8]) {
        let filled = |byte| vec![byte; value.len()];
        let (span, negated) = match operator {
            libc::NFT_CMP_LTE | libc::NFT_CMP_GT => ((filled(0), value.into()), operator == libc::NFT_CMP_GT),
            libc::NFT_CMP_GTE | libc::NFT_CMP_LT => {
                ((value.into(), filled(255)), operator == libc::NFT_CMP_LT)
            }
            _ => ((value.into(), value.into()), operator == libc::NFT_CMP_NEQ),
        };
        self.require(Some(vec![span]), negated);
    }

    fn look_up(&mut self, data: Attributes, sets: &mut Sets) {
        let elements = data.text(1).and_then(|name| sets(&name));
        match (data.number(3).map(|register| register as i32), elements) {
            (None, elements) => {
                let negated = data.number(5).unwrap_or(0) & libc::NFT_LOOKUP_F_INV as u32 != 0;
                let found = elements.map(|all| spans(all).into_iter().map(|(span, _)| span).collect());
                self.require(found, negated);
            }
            (Some(libc::NFT_REG_VERDICT), Some(elements)) => {
                for (span, verdict) in spans(elements) {
                    let condition = self.condition(Some(&[span]), false);
                    self.verdicts.extend(verdict.map(|verdict| (Some(condition), verdict)));
                }
            }
            (Some(libc::NFT_REG_VERDICT), None) => self.verdicts.push((None, Verdict::Other)),
            (Some(_), _) => {
                self.require(None, false);
                self.loaded = vec![Err("lookup".into())];
            }
        }
    }

    fn require(&mut self, spans: Option<Vec<Span>>, negated: bool) {
        let condition = self.condition(spans.as_deref(), negated);
        // In a table of both families, this says how to read the addresses that follow.
        if condition.test == Test::Ipv4 {
            self.ipv6 = condition.negated;
        }
        self.conditions.push(condition);
        self.compared = true;
    }

    fn condition(&self, spans: Option<&[Span]>, negated: bool) -> Condition {
        let other = |name: &str| Condition { test: Test::Other(name.into()), negated: false };
        match (&self.loaded[..], spans) {
            ([Ok(field)], Some(spans)) => match field.condition(self.mask.as_deref(), spans) {
                Some(found) => Condition { negated: found.negated != negated, ..found },
                None => other("cmp"),
            },
            ([Err(name)], _) => other(name),
            _ => other("lookup"),
        }
    }
}

/// Of an `nft_data`. Nothing for `continue`, and for a plain value.
pub fn verdict(data: Attributes) -> Option<Verdict> {
    let verdict = data.nested(2);
    match verdict.number(1)? as i32 {
        libc::NF_ACCEPT => Some(Verdict::Accept),
        libc::NF_DROP => Some(Verdict::Drop),
        libc::NFT_RETURN => Some(Verdict::Return),
        libc::NFT_JUMP => verdict.text(2).map(Verdict::Jump),
        libc::NFT_GOTO => verdict.text(2).map(Verdict::Goto),
        libc::NFT_CONTINUE => None,
        _ => Some(Verdict::Other),
    }
}
