//! What the controller writes on PodBlocks. Each write names the one object that it is meant for, so a late
//! one cannot touch a later block of the same range.

use ipnet::IpNet;
use podwire_model::blocks::{BLOCK_FINALIZER, PodBlock, block_name};
use podwire_model::{Kind, ObjectName};
use serde_json::json;

use super::Api;
use super::error::Result;
use super::rule::rule;

impl Api {
    /// False if the range has a PodBlock already.
    pub async fn create_block(&self, node: &str, pool: &str, range: IpNet) -> Result<bool> {
        let rule = rule("create", Kind::PodBlock);
        // No owner: the garbage collector would only delete it, and leave the finalizer.
        let block = json!({
            "apiVersion": rule.api_version(),
            "kind": Kind::PodBlock,
            "metadata": {"name": block_name(range), "finalizers": [BLOCK_FINALIZER]},
            "spec": {"node": node, "pool": pool, "range": range},
        });
        match self.create(rule, "", &block).await {
            Err(error) if error.code() == Some(409) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Frees the range for another node.
    pub async fn release_block(&self, block: &PodBlock) -> Result<()> {
        let name = ObjectName::global(block.name.clone());
        match self.delete(rule("delete", Kind::PodBlock), &name, &json!({"uid": block.uid})).await {
            Err(error) if error.code() == Some(409) => return Ok(()),
            outcome => outcome?,
        }
        let Some(found) = self.get(rule("get", Kind::PodBlock), &name).await? else { return Ok(()) };
        let metadata = &found["metadata"];
        if metadata["uid"] != block.uid.as_str() {
            return Ok(());
        }
        let others =
            metadata["finalizers"].as_array().into_iter().flatten().filter(|&it| it != BLOCK_FINALIZER);
        let patch = json!({
            "metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": Vec::from_iter(others)},
        });
        match self.patch(rule("patch", Kind::PodBlock), &name, &patch).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Asks the store itself, and no cache.
    pub async fn has_node(&self, name: &str) -> Result<bool> {
        Ok(self.get(rule("get", Kind::Node), &ObjectName::global(name)).await?.is_some())
    }
}
