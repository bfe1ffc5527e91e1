//! What all kinds of policy share: how a part that cannot be used fails closed.
//!
//! A fault never lets more through than was written. In a rule that accepts, the faulty peer or port matches
//! nothing; any other rule denies everything. Where it is unclear which pods a policy is for, it covers all
//! that it may be for, and allows them nothing.

mod cluster;
mod http;
mod network;
mod selector;
#[cfg(test)]
mod tests;

use podwire_model::cluster::Object;
use podwire_model::policy::{Effect, Peer, Policy, Port, Rule};
use podwire_model::{Kind, Name, ObjectName};
use serde::Deserialize;
use serde_json::Value;

pub use self::cluster::ClusterNetworkPolicy;
pub use self::http::HttpPolicy;
pub use self::network::NetworkPolicy;
pub use self::selector::LabelSelector;
use super::check::{Check, Quoted, is_word};
use super::parse_range;

/// In each direction.
const MAX_RULES: usize = 1_000;
/// In one rule. Each range, exception and domain counts.
const MAX_PEERS: usize = 10_000;
const MAX_PORTS: usize = 1_000;

/// A part of a policy that cannot be used.
#[derive(Debug)]
pub struct Fault {
    reason: &'static str,
    /// As in `spec.ingress[0].from[1]`.
    pub field: String,
    /// Follows the field's path.
    pub cause: String,
    pub fix: &'static str,
}

impl Fault {
    fn new(reason: &'static str, field: &str, cause: impl Into<String>, fix: &'static str) -> Fault {
        Fault { reason, field: field.into(), cause: cause.into(), fix }
    }

    /// Says what the field is.
    fn value(reason: &'static str, field: &str, text: &str, fix: &'static str) -> Fault {
        Fault::new(reason, field, format!("is {}", Quoted(text)), fix)
    }

    /// Whether it is podwire that cannot use this part. Any other is a mistake in the policy.
    pub fn is_ours(&self) -> bool {
        matches!(self.reason, "Unsupported" | "TooLarge")
    }
}

/// Each with what happens until it is corrected.
#[derive(Default)]
struct Faults(Vec<(Fault, &'static str)>);

impl Faults {
    fn add(&mut self, faults: impl IntoIterator<Item = Fault>, meanwhile: &'static str) {
        self.0.extend(faults.into_iter().map(|fault| (fault, meanwhile)));
    }

    fn tell(self, check: &mut Check) {
        for (Fault { reason, field, cause, fix }, meanwhile) in self.0 {
            check.refuse(reason, format!("{field} {cause}"), &format!("{fix}; until then {meanwhile}"));
        }
    }

    fn report(self, policy: Policy, check: &mut Check) -> Option<Object> {
        self.tell(check);
        Some(Object::Policy(Box::new(policy)))
    }
}

/// The faults in a policy's `spec`, for a caller who knows where its fields are written.
pub fn faults(kind: Kind, spec: &Value) -> Result<Vec<Fault>, serde_json::Error> {
    let (name, mut faults) = (ObjectName::default(), Faults::default());
    match kind {
        Kind::NetworkPolicy => network::Spec::deserialize(spec)?.read(name, &mut faults),
        _ => cluster::Spec::deserialize(spec)?.read(name, &mut faults),
    };
    Ok(faults.0.into_iter().map(|(fault, _)| fault).collect())
}

/// A rule as written, with each of its parts read or refused.
#[derive(Default)]
struct Draft {
    name: Name,
    effect: Effect,
    peers: Vec<Result<Peer, Fault>>,
    ports: Vec<Result<Port, Fault>>,
    /// Faults of the rule as a whole.
    broken: Vec<Fault>,
}

impl Draft {
    fn finish(mut self, index: usize, field: &str, faults: &mut Faults) -> Option<Rule> {
        let size = |peer: &Result<Peer, Fault>| match peer {
            Ok(Peer::Block { except, .. }) => 1 + except.len(),
            _ => 1,
        };
        if self.peers.iter().map(size).sum::<usize>() > MAX_PEERS || self.ports.len() > MAX_PORTS {
            let cause = format!("has over {MAX_PEERS} peers or over {MAX_PORTS} ports");
            self.broken.push(Fault::new("TooLarge", field, cause, "split it into several rules"));
        }
        let Draft { name, effect, peers, ports, broken } = self;
        let mut refused = Vec::new();
        let (peers, ports) = (usable(peers, &mut refused), usable(ports, &mut refused));
        if effect != Effect::Accept && !(broken.is_empty() && refused.is_empty()) {
            faults.add(broken.into_iter().chain(refused), "the rule denies everything");
            return Some(Rule { index, name, effect: Effect::Deny, ..Rule::default() });
        }
        let sound = broken.is_empty();
        faults.add(broken, "the rule allows nothing");
        faults.add(refused, "it matches nothing");
        sound.then_some(Rule { index, name, effect, peers: peers?, ports: ports? })
    }
}

/// Nothing if every part was refused, since an empty list would match all.
fn usable<T>(parts: Vec<Result<T, Fault>>, refused: &mut Vec<Fault>) -> Option<Vec<T>> {
    let matches_all = parts.is_empty();
    let mut kept: Vec<T> =
        parts.into_iter().filter_map(|part| part.map_err(|fault| refused.push(fault)).ok()).collect();
    kept.shrink_to_fit();
    (matches_all || !kept.is_empty()).then_some(kept)
}

/// Each item of a list, with the path of its field.
fn numbered<'a, T>(field: &str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{field}[{index}]"), item))
}

fn rules<T>(field: &str, written: &[T], faults: &mut Faults, read: impl Fn(&T, &str) -> Draft) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (index, (field, rule)) in numbered(field, written).enumerate() {
        let mut draft = read(rule, &field);
        if index >= MAX_RULES {
            let cause = format!("is past the limit of {MAX_RULES} rules");
            draft.broken.push(Fault::new("TooLarge", &field, cause, "move it to another policy"));
        }
        rules.extend(draft.finish(index, &field, faults));
        // That one denies everything.
        if rules.last().is_some_and(|rule: &Rule| rule.index >= MAX_RULES) {
            break;
        }
    }
    rules.shrink_to_fit();
    rules
}

fn range(field: &str, text: &str) -> Result<ipnet::IpNet, Fault> {
    let fix = "write a range such as 192.0.2.0/24 or 2001:db8::/64";
    parse_range(text).ok_or_else(|| Fault::value("InvalidRange", field, text, fix))
}

fn port_number(field: &str, number: i32) -> Result<u16, Fault> {
    let refused = || Fault::new("InvalidPort", field, format!("is {number}"), "use a port from 1 to 65535");
    u16::try_from(number).ok().filter(|&port| port != 0).ok_or_else(refused)
}

fn last_port(field: &str, number: i32, first: u16) -> Result<u16, Fault> {
    let cause = || format!("is {number}, and the range starts at {first}");
    let refused = || Fault::new("InvalidPort", field, cause(), "put the lower port first");
    Some(port_number(field, number)?).filter(|&last| last >= first).ok_or_else(refused)
}

fn port_name(field: &str, text: &str) -> Result<Name, Fault> {
    if is_word(text) && text.len() <= 15 && text.bytes().any(|byte| byte.is_ascii_lowercase()) {
        return Ok(text.into());
    }
    let fix = "write a number without quotes, or a name of up to 15 lower-case letters, digits and dashes";
    Err(Fault::value("InvalidPort", field, text, fix))
}
