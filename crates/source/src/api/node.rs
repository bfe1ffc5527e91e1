//! What a node reads and writes on its own Node.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podwire_model::cluster::Object;
use podwire_model::host::MTU_ANNOTATION;
use podwire_model::{Kind, Name, ObjectName};
use serde_json::{Value, json};

use super::Api;
use super::error::{Error, Result};
use super::rule::rule;
use crate::wire::{self, Encoded, without_nulls};

impl Api {
    /// From one `get`, which a kubelet's credentials allow. Empty until the Node is given its ranges.
    pub async fn pod_cidrs_of(&self, node: &str) -> Result<Vec<IpNet>> {
        let rule = rule("get", Kind::Node);
        let absent = || Error::from_status(rule, 404, &format!("there is no Node named {node}"));
        let object = self.get(rule, &ObjectName::global(node)).await?.ok_or_else(absent)?;
        let reading = wire::read(Kind::Node, Encoded::Json(&without_nulls(&object)));
        match reading.object {
            Some(Object::Node(node)) => Ok(node.pod_ranges),
            _ => Err(Error::Malformed(reading.problems.iter().map(ToString::to_string).collect())),
        }
    }

    /// An annotation without a value is removed.
    pub async fn annotate_node(
        &self,
        name: &str,
        annotations: &BTreeMap<Name, Option<String>>,
    ) -> Result<()> {
        let patch = json!({"metadata": {"annotations": annotations}});
        self.patch_node(name, &patch).await
    }

    /// Says that the node's network is up, and tells the other nodes the MTU of its uplink.
    pub async fn announce_node(&self, name: &str, mtu: u32) -> Result<()> {
        let now = jiff::Timestamp::now().to_string();
        // Conditions are merged by type, so the kubelet's own are left alone.
        let patch = json!({
            "metadata": {"annotations": {MTU_ANNOTATION: mtu.to_string()}},
            "status": {"conditions": [{
                "type": "NetworkUnavailable",
                "status": "False",
                "reason": "PodwireIsUp",
                "message": "podwire routes this node's pods",
                "lastHeartbeatTime": now,
                "lastTransitionTime": now,
            }]},
        });
        self.patch_node(name, &patch).await
    }

    /// Through the status, which takes annotations too and leaves spec and taints out of an agent's reach.
    async fn patch_node(&self, name: &str, patch: &Value) -> Result<()> {
        let rule = rule("patch", Kind::Node).status();
        self.write(rule, &rule.path("", name), patch).await
    }
}
