//! What the bytes that a rule compares stand for.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use podwire_model::addr::from_octets;
use podwire_model::inspection::{Condition, Test, Verdict};

use super::attributes::Attributes;
use crate::route::LOOPBACK_INDEX;

/// The first and the last value.
pub type Span = (Vec<u8>, Vec<u8>);

/// The bit of a new connection, in nftables' and in iptables' mask of states.
pub const STATE_NEW: u32 = 1 << 3;
/// The bits of a connection's status that say that its source or its destination was translated.
const STATUS_TRANSLATED: u32 = 0b11 << 4;

#[derive(Clone, Copy)]
pub enum Field {
    Source { ipv6: bool },
    Destination { ipv6: bool },
    Protocol,
    Port,
    SourcePort,
    Family,
    InLink,
    OutLink,
    InIndex,
    State,
    Status,
    DestinationType,
}

impl Field {
    /// That the field, under the mask, is in one of the spans.
    pub fn condition(self, mask: Option<&[u8]>, spans: &[Span]) -> Option<Condition> {
        let holds = |test| Some(Condition { test, negated: false });
        let word = |bytes: &[u8]| bytes.try_into().ok().map(u32::from_ne_bytes);
        let has = |value: u32| spans.iter().any(|(first, _)| word(first) == Some(value));
        let addresses = |ipv6| spans.iter().map(|span| addresses(span, mask, ipv6)).collect::<Option<_>>();
        let numbers =
            || spans.iter().map(|(first, last)| Some(number(first)?..=number(last)?)).collect::<Option<_>>();
        let links = || spans.iter().map(|(first, _)| link(first)).collect();
        match (self, mask) {
            (Field::Source { ipv6 }, _) => holds(Test::Source(addresses(ipv6)?)),
            (Field::Destination { ipv6 }, _) => holds(Test::Destination(addresses(ipv6)?)),
            (Field::State, _) => {
                let of_new = STATE_NEW & mask.map_or(Some(u32::MAX), word)?;
                Some(Condition { test: Test::New, negated: !has(of_new) })
            }
            (Field::Status, Some(mask)) if word(mask)? & !STATUS_TRANSLATED == 0 => {
                Some(Condition { test: Test::Never, negated: has(0) })
            }
            (Field::Status, _) | (_, Some(_)) => None,
            // A client's port is a random one.
            (Field::SourcePort, _) if spans.iter().all(|(first, last)| first == last) => holds(Test::Never),
            (Field::SourcePort, _) => None,
            (Field::Protocol, _) => holds(Test::Protocol(numbers()?)),
            (Field::Port, _) => holds(Test::Port(numbers()?)),
            (Field::InLink, _) => holds(Test::InLink(links())),
            (Field::OutLink, _) => holds(Test::OutLink(links())),
            (Field::InIndex, _) if spans.len() == 1 && has(LOOPBACK_INDEX) => {
                holds(Test::InLink(vec!["lo".into()]))
            }
            (Field::InIndex, _) => None,
            (Field::Family, _) => match spans {
                [(family, _)] => {
                    Some(Condition { test: Test::Ipv4, negated: *family != [libc::NFPROTO_IPV4 as u8] })
                }
                _ => None,
            },
            (Field::DestinationType, _) => Some(destination_type(|kind| has(kind.into()))),
        }
    }
}

/// From the types of address that a rule names.
pub fn destination_type(names: impl Fn(u8) -> bool) -> Condition {
    let (local, elsewhere) = (names(libc::RTN_LOCAL), names(libc::RTN_UNICAST));
    Condition { test: if local == elsewhere { Test::Never } else { Test::ToNode }, negated: elsewhere }
}

/// A prefix is compared either under a mask, or by loading only its first bytes.
fn addresses((first, last): &Span, mask: Option<&[u8]>, ipv6: bool) -> Option<RangeInclusive<IpAddr>> {
    let width = if ipv6 { 16 } else { 4 };
    let padded = |bytes: &[u8], fill| {
        bytes.iter().copied().chain(std::iter::repeat(fill)).take(width).collect::<Vec<_>>()
    };
    let mask = padded(mask.unwrap_or(&vec![255; first.len()]), 0);
    let is_prefix = mask.windows(2).all(|pair| pair[0] == 255 || pair[1] == 0)
        && mask.iter().all(|byte| byte.leading_ones() == byte.count_ones());
    let last: Vec<u8> = padded(last, 0).iter().zip(&mask).map(|(byte, mask)| byte | !mask).collect();
    (is_prefix && first.len() <= width).then_some(from_octets(&padded(first, 0))?..=from_octets(&last)?)
}

fn number(bytes: &[u8]) -> Option<u16> {
    match *bytes {
        [byte] => Some(byte.into()),
        [high, low] => Some(u16::from_be_bytes([high, low])),
        _ => None,
    }
}

/// A name without its final zero matches every name that starts so.
fn link(bytes: &[u8]) -> String {
    let name = String::from_utf8_lossy(bytes);
    name.split_once('\0').map_or_else(|| format!("{name}*"), |(name, _)| name.into())
}

#[derive(Clone)]
pub struct Element {
    key: Vec<u8>,
    /// It is the first value past an interval.
    past: bool,
    verdict: Option<Verdict>,
}

impl Element {
    pub fn parse(element: Attributes) -> Option<Element> {
        let past = element.number(3).unwrap_or(0) & libc::NFT_SET_ELEM_INTERVAL_END as u32 != 0;
        Some(Element { key: element.data(1)?.into(), past, verdict: super::rule::verdict(element.nested(2)) })
    }
}

/// A set's values or intervals, each with its verdict if the set is a map.
pub fn spans(mut elements: Vec<Element>) -> Vec<(Span, Option<Verdict>)> {
    elements.sort_by(|a, b| (&a.key, !a.past).cmp(&(&b.key, !b.past)));
    let intervals = elements.iter().any(|element| element.past);
    let starts = elements.iter().enumerate().filter(|(_, element)| !element.past);
    let span = |(index, element): (usize, &Element)| {
        let last = match elements.get(index + 1) {
            _ if !intervals => element.key.clone(),
            Some(next) => before(next.key.clone()),
            None => vec![255; element.key.len()],
        };
        ((element.key.clone(), last), element.verdict.clone())
    };
    starts.map(span).collect()
}

fn before(mut value: Vec<u8>) -> Vec<u8> {
    for byte in value.iter_mut().rev() {
        *byte = byte.wrapping_sub(1);
        if *byte != 255 {
            break;
        }
    }
    value
}
