//! PodPool and PodBlock. Whether a range is of any use is for the compiler to say.

use podwire_model::blocks::{self, BlockSize, block_name};
use podwire_model::cluster::Object;
use podwire_model::labels::Selector;
use serde::Deserialize;

use super::check::{Quoted, Unknown};
use super::policy::LabelSelector;
use super::{Check, Meta, Wire};

const MAX_RANGES: usize = 64;
/// Names and selectors together.
const MAX_NAMESPACES: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodPool {
    spec: PoolSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PoolSpec {
    ranges: Vec<String>,
    block_size: BlockSize,
    namespaces: Vec<String>,
    namespace_selectors: Vec<LabelSelector>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Wire for PodPool {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let PoolSpec { ranges, block_size, namespaces, namespace_selectors, unknown } = self.spec;
        let choices = namespaces.len() + namespace_selectors.len();
        if ranges.is_empty() {
            check.refuse("InvalidRange", "spec.ranges is empty".into(), "give one such as 10.32.0.0/16");
            return None;
        } else if ranges.len() > MAX_RANGES || choices > MAX_NAMESPACES {
            let cause =
                format!("it has over {MAX_RANGES} ranges, or over {MAX_NAMESPACES} namespaces and selectors");
            check.refuse("TooLarge", cause, "split it into several pools; until then it is left out");
            return None;
        }
        check.unknown_fields("spec", &unknown);
        let mut selectors = check.selectors("spec.namespaceSelectors", &namespace_selectors);
        selectors.extend(
            namespaces.iter().filter_map(|it| check.label("spec.namespaces", it)).map(Selector::namespace),
        );
        Some(Object::PodPool(Box::new(blocks::PodPool {
            name: meta.name.as_str().into(),
            created: meta.created(),
            ranges: ranges.iter().filter_map(|text| check.range("spec.ranges", text)).collect(),
            block_size,
            // A misspelt name must not open the pool to all.
            namespaces: (choices > 0).then_some(selectors),
        })))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodBlock {
    spec: BlockSpec,
}

/// Its `pool` is only for people to read: a block is of whichever pool has its range.
#[derive(Default, Deserialize)]
#[serde(default)]
struct BlockSpec {
    node: String,
    range: String,
}

impl Wire for PodBlock {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let range = check.range("spec.range", &self.spec.range)?;
        let (name, node) = (block_name(range), self.spec.node);
        let cause = if name != meta.name {
            format!("the block {range} must have the name {name}")
        } else if node.is_empty() || node.len() > 253 {
            format!("spec.node {} is not the name of a Node", Quoted(&node))
        } else {
            return Some(Object::PodBlock(Box::new(blocks::PodBlock {
                name,
                uid: meta.uid.as_str().into(),
                created: meta.created(),
                terminating: meta.deletion_timestamp.is_some(),
                node: node.into(),
                range,
            })));
        };
        check.refuse(
            "InvalidName",
            cause,
            "delete it, as the controller makes PodBlocks; until then it is left out",
        );
        None
    }
}

#[cfg(test)]
mod tests {
    use podwire_model::Kind;
    use podwire_model::cluster::Change;
    use podwire_model::labels::{Labels, NAMESPACE_NAME};
    use serde_json::{Value, json};

    use super::*;

    /// What is left of the object, and the reasons of its problems.
    fn read(kind: Kind, name: &str, spec: Value) -> (Option<Object>, String) {
        let (mut object, mut reasons) = (None, Vec::new());
        for change in crate::wire::convert(kind, &json!({"metadata": {"name": name}, "spec": spec})) {
            match change {
                Change::Put(put) => object = Some(put),
                Change::Problems(_, problems) => reasons.extend(problems.into_iter().map(|it| it.reason)),
                Change::Remove(_) => {}
            }
        }
        (object, reasons.join(" "))
    }

    #[test]
    fn a_fault_in_a_pools_namespaces_does_not_open_it_to_all() {
        let bad_selector = json!([{"matchExpressions": [{"key": "a", "operator": "Near"}]}]);
        for (field, value, reason) in [
            ("namespaces", json!(["Blue"]), "InvalidName"),
            ("namespaceSelectors", bad_selector, "InvalidSelector"),
        ] {
            let (object, reasons) =
                read(Kind::PodPool, "a", json!({"ranges": ["10.32.0.9/16"], field: value}));
            let Some(Object::PodPool(pool)) = object else { panic!("{reasons}") };
            assert!(
                pool.namespaces.is_some() && !pool.selects(&Labels::from_iter([(NAMESPACE_NAME, "blue")]))
            );
            assert_eq!((pool.ranges[0].to_string().as_str(), reasons.as_str()), ("10.32.0.0/16", reason));
        }
    }

    #[test]
    fn what_cannot_be_used_is_left_out_with_its_reason() {
        for (kind, name, spec, reason) in [
            (Kind::PodPool, "a", json!({}), "InvalidRange"),
            (Kind::PodPool, "a", json!({"ranges": vec!["10.0.0.0/8"; 65]}), "TooLarge"),
            (Kind::PodPool, "a", json!({"ranges": ["10.0.0.0/8"], "blockSize": 26}), "Undecodable"),
            (Kind::PodBlock, "10-32-0-0-26", json!({"node": "n", "range": "10.32.0.64/26"}), "InvalidName"),
            (Kind::PodBlock, "10-32-0-0-26", json!({"range": "10.32.0.0/26"}), "InvalidName"),
            (Kind::PodBlock, "10-32-0-0-26", json!({"node": "n", "range": "10.32.0.0"}), "InvalidRange"),
        ] {
            assert_eq!(read(kind, name, spec), (None, reason.into()));
        }
    }
}
