//! What an agent writes on its own Node.

use std::collections::BTreeMap;

use podwire_model::Name;
use podwire_model::host::MTU_ANNOTATION;
use serde_json::json;

use super::Api;
use super::error::{Result, Rule};
use super::request::escaped;

impl Api {
    /// An annotation without a value is removed.
    pub async fn annotate_node(
        &self,
        name: &str,
        annotations: &BTreeMap<Name, Option<String>>,
    ) -> Result<()> {
        let patch = json!({"metadata": {"annotations": annotations}});
        let rule = Rule { verb: "patch", group: "", resource: "nodes/status" };
        self.write(rule, &format!("/api/v1/nodes/{}/status", escaped(name)), &patch).await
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
        let rule = Rule { verb: "patch", group: "", resource: "nodes/status" };
        self.write(rule, &format!("/api/v1/nodes/{}/status", escaped(name)), &patch).await
    }
}
