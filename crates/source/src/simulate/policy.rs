//! Policies of both kinds. Their fields are read here, where lines are known, and judged by [`crate::wire`].

use podwire_model::Kind;
use serde_json::{Map, Value, json};

use self::Shape::{Fields, Labels, List, Number, NumberOrText, Text};
use crate::manifests::{Error, Field, Result};
use crate::wire;

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Number,
    NumberOrText,
    Labels,
    List(&'static Shape),
    Fields(&'static [(&'static str, Shape)]),
}

const TEXTS: Shape = List(&Text);
const EXPRESSION: Shape = Fields(&[("key", Text), ("operator", Text), ("values", TEXTS)]);
const SELECTOR: Shape = Fields(&[("matchLabels", Labels), ("matchExpressions", List(&EXPRESSION))]);

const BLOCK: Shape = Fields(&[("cidr", Text), ("except", TEXTS)]);
const PEER: Shape = Fields(&[("podSelector", SELECTOR), ("namespaceSelector", SELECTOR), ("ipBlock", BLOCK)]);
const PORT: Shape = Fields(&[("protocol", Text), ("port", NumberOrText), ("endPort", Number)]);
const NETWORK_POLICY: Shape = Fields(&[
    ("podSelector", SELECTOR),
    ("policyTypes", TEXTS),
    ("ingress", List(&Fields(&[("from", List(&PEER)), ("ports", List(&PORT))]))),
    ("egress", List(&Fields(&[("to", List(&PEER)), ("ports", List(&PORT))]))),
]);

const PODS: Shape = Fields(&[("namespaceSelector", SELECTOR), ("podSelector", SELECTOR)]);
const SUBJECT: Shape = Fields(&[("namespaces", SELECTOR), ("pods", PODS)]);
const DESTINATION: Shape = Fields(&[
    ("namespaces", SELECTOR),
    ("pods", PODS),
    ("nodes", SELECTOR),
    ("networks", TEXTS),
    ("domainNames", TEXTS),
]);
const NUMBERS: Shape =
    Fields(&[("number", Number), ("range", Fields(&[("start", Number), ("end", Number)]))]);
const TRANSPORT: Shape = Fields(&[("destinationPort", NUMBERS)]);
const PROTOCOLS: Shape = List(&Fields(&[
    ("tcp", TRANSPORT),
    ("udp", TRANSPORT),
    ("sctp", TRANSPORT),
    ("destinationNamedPort", Text),
]));
const CLUSTER_POLICY: Shape = Fields(&[
    ("tier", Text),
    ("priority", Number),
    ("subject", SUBJECT),
    (
        "ingress",
        List(&Fields(&[
            ("name", Text),
            ("action", Text),
            ("from", List(&SUBJECT)),
            ("protocols", PROTOCOLS),
        ])),
    ),
    (
        "egress",
        List(&Fields(&[
            ("name", Text),
            ("action", Text),
            ("to", List(&DESTINATION)),
            ("protocols", PROTOCOLS),
        ])),
    ),
]);

#[derive(Debug, Clone)]
pub(super) struct Policy {
    pub kind: Kind,
    /// Without its unknown fields, as the API server would store it.
    pub spec: Value,
    pub misspellings: Vec<Error>,
}

impl Policy {
    pub fn read(kind: Kind, root: &Field) -> Result<Policy> {
        let shape = if kind == Kind::NetworkPolicy { NETWORK_POLICY } else { CLUSTER_POLICY };
        let (written, mut misspellings) = (root.get("spec")?, Vec::new());
        let spec = shape.read(&written, &mut misspellings)?;
        let faults = wire::policy::faults(kind, &spec).map_err(|error| written.error(error))?;
        let Some(fault) = faults.into_iter().find(|fault| !fault.is_ours()) else {
            return Ok(Policy { kind, spec, misspellings });
        };
        // A field that seems missing is often there, misspelled.
        let hint = misspellings.first().map(|typo| format!(" (and {})", typo.cause)).unwrap_or_default();
        Err(locate(root, &fault.field).error(format_args!("{}; {}{hint}", fault.cause, fault.fix)))
    }
}

impl Shape {
    /// An item of a list that is null is an empty one, as it is to Kubernetes.
    fn read(self, field: &Field, misspellings: &mut Vec<Error>) -> Result<Value> {
        Ok(match self {
            NumberOrText if field.json().is_string() => field.json(),
            Text => json!(field.text("")?.unwrap_or_default()),
            Number | NumberOrText => {
                json!(field.number("", i32::MIN..=i32::MAX).map_err(|_| field.expected("a whole number"))?)
            }
            Labels => json!(field.labels("")?),
            List(shape) => {
                field.slots("")?.iter().map(|item| shape.read(item, misspellings)).collect::<Result<_>>()?
            }
            Fields(known) => {
                let mut read = Map::new();
                for (key, member) in field.entries("")? {
                    match known.iter().find(|(name, _)| *name == key) {
                        Some(_) if member.is_absent() => {}
                        Some((_, shape)) => drop(read.insert(key.into(), shape.read(&member, misspellings)?)),
                        None => misspellings.push(member.unknown()),
                    }
                }
                read.into()
            }
        })
    }
}

/// The field at a path such as `spec.ingress[0].from`, or the nearest above it.
fn locate<'a>(root: &Field<'a>, path: &str) -> Field<'a> {
    path.split(['.', '[']).fold(root.clone(), |field, step| {
        let child = match step.strip_suffix(']').and_then(|index| index.parse::<usize>().ok()) {
            Some(index) => field.slots("").ok().and_then(|items| items.into_iter().nth(index)),
            None => field.get(step).ok(),
        };
        child.unwrap_or(field)
    })
}
