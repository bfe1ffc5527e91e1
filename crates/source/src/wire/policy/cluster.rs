//! ClusterNetworkPolicy, `v1alpha2`, in both channels. As a custom resource it has no protobuf form.
//!
//! Its definition can be newer or older than podwire, so unknown fields are noticed: one may narrow a rule.

use std::collections::BTreeMap;

use podwire_model::cluster::Object;
use podwire_model::policy::{self, Direction, DomainPattern, Effect, PodSelection, Policy, PortName, Tier};
use podwire_model::ports::PortRange;
use podwire_model::{ObjectName, Protocol};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::selector::LabelSelector;
use super::{Draft, Fault, Faults, Quoted, last_port, numbered, port_name, port_number, range, rules};
use crate::wire::{Check, Encoded, Meta, Wire};

const MAX_PRIORITY: u16 = 1000;
const MAX_RULE_NAME_CHARS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClusterNetworkPolicy {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    tier: String,
    priority: Option<i64>,
    subject: Peer,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    name: String,
    action: String,
    #[serde(rename = "from", alias = "to")]
    peers: Vec<Peer>,
    protocols: Option<Vec<Port>>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Peer {
    namespaces: Option<LabelSelector>,
    pods: Option<Pods>,
    nodes: Option<LabelSelector>,
    networks: Vec<String>,
    domain_names: Vec<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pods {
    namespace_selector: LabelSelector,
    pod_selector: LabelSelector,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    tcp: Option<Transport>,
    udp: Option<Transport>,
    sctp: Option<Transport>,
    destination_named_port: Option<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Transport {
    destination_port: Numbers,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Numbers {
    number: Option<i32>,
    range: Option<Range>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    start: i32,
    end: i32,
}

#[derive(Default, Deserialize)]
pub(super) struct Unknown(BTreeMap<String, IgnoredAny>);

impl Unknown {
    pub(super) fn check(&self, field: &str) -> Result<(), Fault> {
        self.0.keys().next().map_or(Ok(()), |key| {
            let cause = format!("has the field {}, which podwire does not know", Quoted(key));
            Err(Fault::new("Unsupported", field, cause, "remove it, or upgrade podwire"))
        })
    }
}

/// For a choice among fields, of which `count` are set.
fn not_one(field: &str, count: usize, fix: &'static str) -> Fault {
    match count {
        0 => Fault::new("Unsupported", field, "has no field that podwire knows here", fix),
        _ => Fault::new("InvalidChoice", field, format!("has {count} fields"), fix),
    }
}

impl Wire for ClusterNetworkPolicy {
    const MEANWHILE: &str = "the pods that it may select are denied everything";

    fn validate(self, _: &Meta, check: &mut Check) -> Option<Object> {
        let mut faults = Faults::default();
        let policy = self.spec.read(check.name(), &mut faults);
        faults.report(policy, check)
    }

    fn stand_in(name: ObjectName, encoded: Encoded<'_>) -> Option<Object> {
        let subject = match encoded {
            Encoded::Json(object) => Peer::deserialize(&object["spec"]["subject"]).unwrap_or_default(),
            Encoded::Protobuf(_) | Encoded::CutShort(_) => Peer::default(),
        };
        let deny_all = Some(vec![policy::Rule { effect: Effect::Deny, ..policy::Rule::default() }]);
        Some(Object::Policy(Box::new(Policy {
            name,
            tier: Tier::Admin,
            priority: 0,
            subject: subject.as_subject(&mut Vec::new()),
            ingress: deny_all.clone(),
            egress: deny_all,
        })))
    }
}

impl Spec {
    pub(super) fn read(&self, name: ObjectName, faults: &mut Faults) -> Policy {
        let mut unclear = Vec::from_iter(self.unknown.check("spec").err());
        let tier = if self.tier == "Baseline" { Tier::Baseline } else { Tier::Admin };
        if tier == Tier::Admin && self.tier != "Admin" {
            unclear.push(Fault::value("UnknownValue", "spec.tier", &self.tier, "use Admin or Baseline"));
        }
        let priority = self.priority.and_then(|it| u16::try_from(it).ok()).filter(|&it| it <= MAX_PRIORITY);
        if priority.is_none() {
            let cause = self.priority.map_or("is missing".into(), |number| format!("is {number}"));
            unclear.push(Fault::new(
                "InvalidPriority",
                "spec.priority",
                cause,
                "use a number from 0 to 1000",
            ));
        }
        let subject = self.subject.as_subject(&mut unclear);
        let trusted = unclear.is_empty();
        faults
            .add(unclear, "the policy accepts nothing, and its other rules deny for every pod it may select");
        let mut read = |direction, written: &[Rule]| {
            let field = format!("spec.{direction}");
            let mut read = rules(&field, written, faults, |rule, field| rule.read(field, direction));
            if !trusted {
                read.retain(|rule| rule.effect != Effect::Accept);
                read.iter_mut().for_each(|rule| rule.effect = Effect::Deny);
            }
            (!read.is_empty()).then_some(read)
        };
        let (ingress, egress) =
            (read(Direction::Ingress, &self.ingress), read(Direction::Egress, &self.egress));
        Policy { name, tier, priority: priority.unwrap_or(0), subject, ingress, egress }
    }
}

impl Rule {
    fn read(&self, field: &str, direction: Direction) -> Draft {
        let mut broken = Vec::from_iter(self.unknown.check(field).err());
        let effect = match self.action.as_str() {
            "Accept" => Effect::Accept,
            "Deny" => Effect::Deny,
            "Pass" => Effect::Pass,
            other => {
                let field = format!("{field}.action");
                broken.push(Fault::value("UnknownValue", &field, other, "use Accept, Deny or Pass"));
                Effect::Deny
            }
        };
        let peers = format!("{field}.{}", if direction == Direction::Ingress { "from" } else { "to" });
        let (ports, protocols) = (format!("{field}.protocols"), self.protocols.as_deref());
        if self.peers.is_empty() {
            broken.push(Fault::new("InvalidPeer", &peers, "is empty", "name at least one peer"));
        }
        if protocols.is_some_and(<[Port]>::is_empty) {
            broken.push(Fault::new("InvalidPort", &ports, "is empty", "leave it out to mean every port"));
        }
        Draft {
            name: self.name.chars().take(MAX_RULE_NAME_CHARS).collect(),
            effect,
            peers: numbered(&peers, &self.peers)
                .flat_map(|(at, it)| it.read(&at, direction, effect))
                .collect(),
            ports: numbered(&ports, protocols.unwrap_or_default()).map(|(at, it)| it.read(&at)).collect(),
            broken,
        }
    }
}

impl Peer {
    /// At least the pods that are meant.
    fn as_subject(&self, refused: &mut Vec<Fault>) -> PodSelection {
        refused.extend(self.unknown.check("spec.subject").err());
        self.selection("spec.subject", refused).unwrap_or_else(|count| {
            refused.push(Fault {
                reason: "InvalidSubject",
                ..not_one("spec.subject", count, "set namespaces or pods")
            });
            PodSelection::default()
        })
    }

    /// Or else how many of the two fields are set.
    fn selection(&self, field: &str, refused: &mut Vec<Fault>) -> Result<PodSelection, usize> {
        match (&self.namespaces, &self.pods) {
            (Some(namespaces), None) => Ok(PodSelection {
                namespaces: namespaces.widened(&format!("{field}.namespaces"), refused),
                ..PodSelection::default()
            }),
            (None, Some(Pods { namespace_selector, pod_selector, unknown })) => {
                refused.extend(unknown.check(&format!("{field}.pods")).err());
                Ok(PodSelection {
                    namespaces: namespace_selector
                        .widened(&format!("{field}.pods.namespaceSelector"), refused),
                    pods: pod_selector.widened(&format!("{field}.pods.podSelector"), refused),
                })
            }
            (namespaces, _) => Err(if namespaces.is_some() { 2 } else { 0 }),
        }
    }

    fn read(&self, field: &str, direction: Direction, effect: Effect) -> Vec<Result<policy::Peer, Fault>> {
        let Peer { namespaces, pods, nodes, networks, domain_names, unknown } = self;
        let set = [namespaces.is_some(), pods.is_some(), nodes.is_some(), !networks.is_empty()];
        let count = set.into_iter().chain([!domain_names.is_empty()]).filter(|&set| set).count();
        let mut refused = Vec::from_iter(unknown.check(field).err());
        let selection = self.selection(field, &mut refused).ok();
        let choices = match direction {
            Direction::Ingress => "set namespaces or pods",
            Direction::Egress => "set one of namespaces, pods, nodes, networks and domainNames",
        };
        let one = match (refused.into_iter().next(), selection, nodes) {
            (Some(fault), ..) => Err(fault),
            _ if count != 1 => Err(not_one(field, count, choices)),
            (_, Some(selection), _) => Ok(policy::Peer::Pods(selection)),
            _ if direction == Direction::Ingress => Err(not_one(field, 0, choices)),
            (_, _, Some(nodes)) => nodes.exact(&format!("{field}.nodes")).map(policy::Peer::Nodes),
            _ if !domain_names.is_empty() && effect != Effect::Accept => {
                let (field, fix) =
                    (format!("{field}.domainNames"), "accept the names that are allowed instead");
                Err(Fault::new("Unsupported", &field, "is in a rule that does not accept", fix))
            }
            _ => return self.destinations(field),
        };
        vec![one]
    }

    fn destinations(&self, field: &str) -> Vec<Result<policy::Peer, Fault>> {
        let (networks, domains) = (format!("{field}.networks"), format!("{field}.domainNames"));
        let blocks = numbered(&networks, &self.networks)
            .map(|(field, text)| Ok(policy::Peer::Block { range: range(&field, text)?, except: Vec::new() }));
        blocks
            .chain(numbered(&domains, &self.domain_names).map(|(field, text)| domain(&field, text)))
            .collect()
    }
}

fn domain(field: &str, text: &str) -> Result<policy::Peer, Fault> {
    let name = text.strip_prefix("*.").unwrap_or(text);
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    };
    if name.len() > 253 || !name.contains('.') || !name.split('.').all(is_label) {
        return Err(Fault::value(
            "InvalidName",
            field,
            text,
            "write a name such as example.org or *.example.org",
        ));
    }
    Ok(policy::Peer::Domain(DomainPattern::new(text)))
}

impl Port {
    fn read(&self, field: &str) -> Result<policy::Port, Fault> {
        self.unknown.check(field)?;
        let transports = [
            ("tcp", Protocol::Tcp, &self.tcp),
            ("udp", Protocol::Udp, &self.udp),
            ("sctp", Protocol::Sctp, &self.sctp),
        ];
        let numbers = transports.into_iter().filter_map(|(key, protocol, transport)| {
            Some(transport.as_ref()?.read(&format!("{field}.{key}"), protocol).map(policy::Port::Range))
        });
        let named = self.destination_named_port.iter().map(|name| {
            let name = port_name(&format!("{field}.destinationNamedPort"), name)?;
            Ok(policy::Port::Named(PortName { name, protocol: None }))
        });
        match <[_; 1]>::try_from(Vec::from_iter(numbers.chain(named))) {
            Ok([port]) => port,
            Err(set) => Err(not_one(field, set.len(), "set one of tcp, udp, sctp and destinationNamedPort")),
        }
    }
}

impl Transport {
    fn read(&self, field: &str, protocol: Protocol) -> Result<PortRange, Fault> {
        self.unknown.check(field)?;
        let field = format!("{field}.destinationPort");
        match (self.destination_port.number, &self.destination_port.range) {
            (Some(number), None) => {
                Ok(PortRange::one(protocol, port_number(&format!("{field}.number"), number)?))
            }
            (None, Some(Range { start, end })) => {
                let first = port_number(&format!("{field}.range.start"), *start)?;
                Ok(PortRange {
                    protocol,
                    first,
                    last: last_port(&format!("{field}.range.end"), *end, first)?,
                })
            }
            (number, _) => Err(not_one(&field, if number.is_some() { 2 } else { 0 }, "set number or range")),
        }
    }
}
