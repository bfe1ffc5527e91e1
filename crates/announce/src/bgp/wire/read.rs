//! The only code that looks at a peer's bytes. A panic would end the agent, so it may not index or compute.
#![deny(clippy::indexing_slicing, clippy::arithmetic_side_effects, clippy::expect_used, clippy::panic)]

use std::net::Ipv4Addr;

use podwire_model::Family;

use super::{
    CAPABILITIES, Code, HEADER, MARKER, MAX_MESSAGE, Message, Notification, Open, Restart, UNICAST, VERSION,
    afi, attribute, capability, kind,
};

type Result<T> = std::result::Result<T, Notification>;

/// The first message of `bytes` and its length, once all of it is there. An error is the reply to send.
pub fn read(bytes: &[u8]) -> Result<Option<(Message, usize)>> {
    if bytes.iter().zip(MARKER).any(|(&byte, marker)| byte != marker) {
        return Err(Code::BAD_MARKER.into());
    }
    let Some(&[.., high, low, kind]) = bytes.first_chunk::<HEADER>() else { return Ok(None) };
    let lengths = match kind {
        kind::OPEN => 29..=MAX_MESSAGE,
        kind::UPDATE | kind::ROUTE_REFRESH => 23..=MAX_MESSAGE,
        kind::NOTIFICATION => 21..=MAX_MESSAGE,
        kind::KEEPALIVE => HEADER..=HEADER,
        _ => return Err(Code::BAD_TYPE.with(&[kind])),
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    if !lengths.contains(&length) {
        return Err(Code::BAD_LENGTH.with(&[high, low]));
    }
    let Some(rest) = bytes.get(HEADER..length) else { return Ok(None) };
    let mut body = Fields { rest, fault: Code::BAD_LENGTH };
    let message = match kind {
        kind::OPEN => Message::Open(open(body.or(Code::MALFORMED_OPEN))?),
        kind::UPDATE => update(body.or(Code::BAD_ATTRIBUTE_LIST)).map(|()| Message::Update)?,
        kind::NOTIFICATION => Message::Notification(Code(body.u8()?, body.u8()?).with(body.rest)),
        kind::ROUTE_REFRESH => {
            let (afi, subtype, safi) = (body.u16()?, body.u8()?, body.u8()?);
            Message::RouteRefresh(family(afi, safi).filter(|_| subtype == 0))
        }
        _ => Message::Keepalive,
    };
    Ok(Some((message, length)))
}

/// A part of a message, and what is wrong if it ends too soon.
#[derive(Clone, Copy)]
struct Fields<'a> {
    rest: &'a [u8],
    fault: Code,
}

impl<'a> Fields<'a> {
    fn or(self, fault: Code) -> Fields<'a> {
        Fields { fault, ..self }
    }

    fn take(&mut self, length: impl Into<usize>) -> Result<Fields<'a>> {
        let rest = self.rest.split_off(..length.into()).ok_or(self.fault)?;
        Ok(Fields { rest, fault: self.fault })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(*self.take(N)?.rest.first_chunk().ok_or(self.fault)?)
    }

    fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    /// A length of one byte, or of two if it is `wide`, and that many bytes.
    fn counted(&mut self, wide: bool) -> Result<Fields<'a>> {
        let length = if wide { self.u16()? } else { self.u8()?.into() };
        self.take(length)
    }

    fn remain(&self) -> bool {
        !self.rest.is_empty()
    }

    fn require(&self, sound: bool) -> Result<()> {
        if sound { Ok(()) } else { Err(self.fault.into()) }
    }
}

fn family(number: u16, safi: u8) -> Option<Family> {
    Family::BOTH.into_iter().find(|&family| afi(family) == number && safi == UNICAST)
}

fn open(mut body: Fields) -> Result<Open> {
    if body.u8()? != VERSION {
        return Err(Code::BAD_VERSION.with(&[0, VERSION]));
    }
    let (asn, hold_seconds, router_id) = (body.u16()?.into(), body.u16()?, Ipv4Addr::from(body.array()?));
    let mut open =
        Open { asn, wide_asn: false, hold_seconds, router_id, families: Vec::new(), restart: None };

    // Parameters of more than 255 bytes have wider lengths (RFC 9072).
    let wide = matches!(body.rest, [1..=255, 255, ..]);
    if wide {
        body.u16()?;
    }
    let mut parameters = body.counted(wide)?;
    body.require(!body.remain())?;

    let mut offered = Vec::new();
    while parameters.remain() {
        if parameters.u8()? != CAPABILITIES {
            return Err(Code::BAD_PARAMETER.into());
        }
        let mut capabilities = parameters.counted(wide)?;
        while capabilities.remain() {
            let (code, mut value) = (capabilities.u8()?, capabilities.counted(false)?);
            match code {
                capability::MULTIPROTOCOL => {
                    let (afi, [_reserved, safi]) = (value.u16()?, value.array()?);
                    offered.push(family(afi, safi));
                }
                capability::WIDE_ASN => {
                    (open.asn, open.wide_asn) = (u32::from_be_bytes(value.array()?), true)
                }
                capability::GRACEFUL_RESTART => {
                    let word = value.u16()?;
                    let restarted = word & capability::RESTARTED != 0;
                    open.restart = Some(Restart { restarted, seconds: word & capability::RESTART_TIME });
                }
                _ => {}
            }
        }
    }
    if offered.is_empty() {
        offered.push(Some(Family::V4));
    }
    open.families.extend(Family::BOTH.into_iter().filter(|&family| offered.contains(&Some(family))));
    Ok(open)
}

/// Checks the frame and the prefixes. A bad value in another attribute may come from anywhere on the
/// Internet, and must cost only its route (RFC 7606), which is dropped anyway.
fn update(mut body: Fields) -> Result<()> {
    let (withdrawn, mut attributes) = (body.counted(true)?, body.counted(true)?);
    let (mut reach, mut unreach) = (None, None);
    while attributes.remain() {
        let [flags, code] = attributes.array()?;
        let value = attributes.counted(flags & attribute::EXTENDED_LENGTH != 0)?;
        let slot = match code {
            attribute::MP_REACH => &mut reach,
            attribute::MP_UNREACH => &mut unreach,
            _ => continue,
        };
        attributes.require(slot.replace(value.or(Code::BAD_OPTIONAL_ATTRIBUTE)).is_none())?;
    }
    for (value, has_next_hop) in [(reach, true), (unreach, false)] {
        let Some(mut value) = value else { continue };
        let Some(family) = family(value.u16()?, value.u8()?) else { continue };
        if has_next_hop {
            let (next_hop, _reserved) = (value.counted(false)?, value.u8()?);
            value.require(matches!((family, next_hop.rest.len()), (Family::V4, 4) | (_, 16 | 32)))?;
        }
        prefixes(value, family)?;
    }
    [withdrawn, body].into_iter().try_for_each(|list| prefixes(list.or(Code::BAD_PREFIX), Family::V4))
}

fn prefixes(mut list: Fields, family: Family) -> Result<()> {
    while list.remain() {
        let bits = list.u8()?;
        list.require(bits <= if family == Family::V4 { 32 } else { 128 })?;
        list.take(bits.div_ceil(8))?;
    }
    Ok(())
}
