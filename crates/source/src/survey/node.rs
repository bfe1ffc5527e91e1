//! What diagnosis reads of a Node.

use std::collections::BTreeMap;

use podwire_model::{cluster, facts};
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use crate::wire::Time;

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Node {
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Spec {
    #[prost(bool, tag = "4")]
    unschedulable: bool,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<Taint>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Taint {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "3")]
    effect: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[prost(btree_map = "string, message", tag = "2")]
    allocatable: BTreeMap<String, Quantity>,
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
    #[prost(message, required, tag = "7")]
    node_info: Info,
}

#[derive(PartialEq, Message, Deserialize)]
#[serde(from = "Value")]
struct Quantity {
    #[prost(string, tag = "1")]
    text: String,
}

impl From<Value> for Quantity {
    fn from(value: Value) -> Quantity {
        Quantity { text: value.as_str().map_or_else(|| value.to_string(), String::from) }
    }
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    #[prost(string, tag = "4")]
    kernel_version: String,
    #[prost(string, tag = "6")]
    container_runtime_version: String,
}

/// Of a Node or a pod.
#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[prost(string, tag = "1")]
    pub r#type: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(message, tag = "4")]
    last_transition_time: Option<Time>,
    #[prost(string, tag = "5")]
    reason: String,
    #[prost(string, tag = "6")]
    message: String,
}

impl From<Condition> for facts::Condition {
    fn from(condition: Condition) -> facts::Condition {
        facts::Condition {
            kind: condition.r#type.into(),
            holds: condition.status.to_ascii_lowercase().parse().ok(),
            reason: condition.reason.into(),
            message: condition.message,
            since: condition.last_transition_time.map_or(0, |time| time.seconds),
        }
    }
}

impl Node {
    pub fn extend(self, core: cluster::Node) -> facts::Node {
        let Node { spec, status } = self;
        let taint = |taint: Taint| facts::Taint { key: taint.key.into(), effect: taint.effect.into() };
        facts::Node {
            core,
            conditions: status.conditions.into_iter().map(Into::into).collect(),
            taints: spec.taints.into_iter().map(taint).collect(),
            unschedulable: spec.unschedulable,
            max_pods: status.allocatable.get("pods").and_then(|pods| pods.text.parse().ok()),
            kernel: status.node_info.kernel_version.into(),
            runtime: status.node_info.container_runtime_version.into(),
        }
    }
}
