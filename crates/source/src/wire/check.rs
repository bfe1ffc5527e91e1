//! Reads single values, and notes what is wrong with those it refuses.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;
use podwire_model::labels::{Requirement, Selector, Test};
use podwire_model::{Name, ObjectName, ObjectRef, Problem, Protocol};
use serde::Deserialize;
use serde_json::Value;

use super::policy::{Fault, LabelSelector};

/// From the least that IPv4 hosts must accept to the most that a link reports.
pub const MTU_RANGE: RangeInclusive<u32> = 576..=65536;

/// A slice may have a thousand bad addresses; the first few tell the story.
const MAX_PROBLEMS: usize = 8;
const MAX_QUOTED_CHARS: usize = 64;
const MAX_CAUSE_CHARS: usize = 400;

/// Reads an address as Kubernetes does: leading zeros are decimal, and `::ffff:a.b.c.d` is IPv4.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical());
    }
    let octets: Vec<u8> = text.split('.').map(decimal).collect::<Option<_>>()?;
    Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into())
}

/// Reads a range as Kubernetes does: spaces around it and host bits are dropped.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let (written, length) = text.trim().split_once('/')?;
    let address = parse_address(written)?;
    let mapped_prefix = if address.is_ipv4() && written.contains(':') { 96 } else { 0 };
    Some(IpNet::new(address, decimal(length)?.checked_sub(mapped_prefix)?).ok()?.trunc())
}

fn decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// Why no traffic of the cluster may be sent to this address, or captured at it.
pub fn special(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_unspecified() => Some("the unspecified address"),
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_multicast() => Some("a multicast address"),
        IpAddr::V4(address) if address.is_broadcast() => Some("the broadcast address"),
        IpAddr::V4(address) if address.is_link_local() => Some("a link-local address"),
        IpAddr::V6(address) if address.is_unicast_link_local() => Some("a link-local address"),
        _ => None,
    }
}

pub fn is_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_word)
}

pub fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text)
}

pub fn is_word(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Someone's value inside a message, cut to a readable length.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", shortened(self.0, MAX_QUOTED_CHARS))
    }
}

fn shortened(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The fields of a custom resource that its type does not declare. A definition can be newer than podwire.
#[derive(Default, Deserialize)]
pub struct Unknown(BTreeMap<String, Value>);

pub struct Check {
    object: ObjectRef,
    problems: Vec<Problem>,
}

impl Check {
    pub fn new(object: ObjectRef) -> Check {
        Check { object, problems: Vec::new() }
    }

    pub fn finish(self) -> (ObjectRef, Vec<Problem>) {
        (self.object, self.problems)
    }

    pub fn name(&self) -> ObjectName {
        self.object.name.clone()
    }

    pub fn refuse(&mut self, reason: &str, cause: String, fix: &str) {
        if self.problems.len() < MAX_PROBLEMS {
            let cause = shortened(&cause, MAX_CAUSE_CHARS);
            self.problems.push(self.object.clone().problem(reason, cause, fix));
        }
    }

    /// For the problem that matters most, which the limit must not hide.
    pub fn refuse_first(&mut self, reason: &str, cause: String, fix: &str) {
        self.problems.truncate(MAX_PROBLEMS - 1);
        self.refuse(reason, cause, fix);
        self.problems.rotate_right(1);
    }

    /// Empty ones are passed over, since a definition may fill them in by itself.
    pub fn unknown_fields(&mut self, field: &str, unknown: &Unknown) {
        let is_empty = |value: &Value| match value {
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            _ => *value == false || *value == 0 || *value == "",
        };
        for (key, _) in unknown.0.iter().filter(|(_, value)| !is_empty(value)) {
            let cause = format!("{field} has the field {}, which podwire does not know", Quoted(key));
            self.refuse("Unsupported", cause, "remove it, or upgrade podwire; until then it has no effect");
        }
    }

    /// One that is refused stays, and matches nothing: an empty list would match everything.
    pub fn selectors(&mut self, field: &str, written: &[LabelSelector]) -> Vec<Selector> {
        let read = |(index, selector): (usize, &LabelSelector)| {
            selector.exact(&format!("{field}[{index}]")).unwrap_or_else(
                |Fault { field, cause, fix, .. }| {
                    let fix = format!("{fix}; until then that selector matches nothing");
                    self.refuse("InvalidSelector", format!("{field} {cause}"), &fix);
                    Selector::from_iter([Requirement { key: "invalid".into(), test: Test::In(Vec::new()) }])
                },
            )
        };
        written.iter().enumerate().map(read).collect()
    }

    pub fn own_name(&mut self) -> bool {
        let ObjectName { namespace, name } = &self.object.name;
        let cause = if !is_name(name) {
            format!("metadata.name {} is not a valid name", Quoted(name))
        } else if !namespace.is_empty() && !is_label(namespace) {
            format!("metadata.namespace {} is not a valid name", Quoted(namespace))
        } else {
            return true;
        };
        self.refuse("InvalidName", cause, "use lower-case letters, digits and inner dashes");
        false
    }

    pub fn label(&mut self, field: &str, text: &str) -> Option<Name> {
        if !is_label(text) {
            let cause = format!("{field} {} is not a DNS label", Quoted(text));
            self.refuse("InvalidName", cause, "use up to 63 lower-case letters, digits and inner dashes");
            return None;
        }
        Some(text.into())
    }

    /// Without the final dot.
    pub fn domain(&mut self, field: &str, text: &str) -> Option<Name> {
        let domain = text.strip_suffix('.').unwrap_or(text);
        if domain.len() > 253 || !domain.split('.').all(is_label) {
            let cause = format!("{field} {} is not a DNS name", Quoted(text));
            self.refuse("InvalidName", cause, "write a lower-case name such as db.example.com");
            return None;
        }
        Some(domain.into())
    }

    pub fn address(&mut self, field: &str, text: &str) -> Option<IpAddr> {
        let (what, fix) = match parse_address(text).map(|address| (address, special(address))) {
            Some((address, None)) => return Some(address),
            Some((_, Some(what))) => (what, "use an address that other hosts can reach"),
            None => ("not an IP address", "write one such as 192.0.2.7 or 2001:db8::7"),
        };
        self.refuse("InvalidAddress", format!("{} in {field} is {what}", Quoted(text)), fix);
        None
    }

    /// The valid ones, each once, in their order.
    pub fn addresses<'a>(&mut self, field: &str, texts: impl IntoIterator<Item = &'a String>) -> Vec<IpAddr> {
        let mut addresses = Vec::new();
        for address in texts.into_iter().filter_map(|text| self.address(field, text)) {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses.shrink_to_fit();
        addresses
    }

    pub fn range(&mut self, field: &str, text: &str) -> Option<IpNet> {
        let range = parse_range(text);
        if range.is_none() {
            let cause = format!("{} in {field} is not an address range", Quoted(text));
            self.refuse("InvalidRange", cause, "write one such as 192.0.2.0/24 or 2001:db8::/64");
        }
        range
    }

    pub fn port(&mut self, field: &str, number: i32) -> Option<u16> {
        let port = u16::try_from(number).ok().filter(|&port| port != 0);
        if port.is_none() {
            self.refuse("InvalidPort", format!("{field} is {number}"), "use a port from 1 to 65535");
        }
        port
    }

    /// A lone port may have no name.
    pub fn port_name(&mut self, field: &str, text: &str) -> Option<Name> {
        if text.is_empty() { Some(Name::default()) } else { self.label(field, text) }
    }

    pub fn protocol(&mut self, field: &str, text: &str) -> Option<Protocol> {
        let protocol = Protocol::named(text);
        if protocol.is_none() {
            self.unknown(field, text, "TCP, UDP or SCTP");
        }
        protocol
    }

    pub fn unknown(&mut self, field: &str, text: &str, choices: &str) {
        self.refuse("UnknownValue", format!("{field} is {}", Quoted(text)), &format!("use {choices}"));
    }
}

/// A list such as `clusterIPs`, or else the older field for one value.
pub fn plural_or_singular<'a>(plural: &'a [String], singular: &'a String) -> &'a [String] {
    if plural.is_empty() && !singular.is_empty() { std::slice::from_ref(singular) } else { plural }
}
