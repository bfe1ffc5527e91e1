//! Policies of both kinds. Their fields are read here, where lines are known, and judged by [`crate::wire`].

use podwire_model::Kind;
use serde_json::Value;

use super::shape::Shape::{self, Fields, List, Number, NumberOrText, Text};
use super::shape::{SELECTOR, TEXTS};
use crate::manifests::{Error, Field, Result};
use crate::wire;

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
