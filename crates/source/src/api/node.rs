//! What an agent writes on its own Node.

use podwire_model::host::MTU_ANNOTATION;
use serde_json::json;

use super::Api;
use super::error::{Result, Rule};
use super::request::escaped;

impl Api {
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
