//! The form of a `spec`, as an API server checks it: types are enforced, and unknown fields dropped.

use serde_json::{Map, Value, json};

use self::Shape::{Fields, Flag, Labels, LargeNumber, List, Number, NumberOrText, Text, Unchecked};
use crate::manifests::{Error, Field, Result};

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    Number,
    LargeNumber,
    NumberOrText,
    Flag,
    /// An error would quote the value.
    Unchecked,
    Labels,
    List(&'static Shape),
    Fields(&'static [(&'static str, Shape)]),
}

pub(super) const TEXTS: Shape = List(&Text);
const EXPRESSION: Shape = Fields(&[("key", Text), ("operator", Text), ("values", TEXTS)]);
pub(super) const SELECTOR: Shape =
    Fields(&[("matchLabels", Labels), ("matchExpressions", List(&EXPRESSION))]);

impl Shape {
    /// An item of a list that is null is an empty one, as it is to Kubernetes.
    pub fn read(self, field: &Field, misspellings: &mut Vec<Error>) -> Result<Value> {
        Ok(match self {
            NumberOrText if field.json().is_string() => field.json(),
            Text => json!(field.text("")?.unwrap_or_default()),
            Number | NumberOrText => {
                json!(field.number("", i32::MIN..=i32::MAX).map_err(|_| field.expected("a whole number"))?)
            }
            LargeNumber => {
                json!(field.number("", i64::MIN..=i64::MAX).map_err(|_| field.expected("a whole number"))?)
            }
            Flag => json!(field.flag("")?),
            Unchecked => field.json(),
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
