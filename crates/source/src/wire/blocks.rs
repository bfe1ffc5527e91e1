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
    metadata: Option<Meta>,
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
    fn take_meta(&mut self) -> Option<Meta> {
        self.metadata.take()
    }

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
    metadata: Option<Meta>,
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
    fn take_meta(&mut self) -> Option<Meta> {
        self.metadata.take()
    }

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
