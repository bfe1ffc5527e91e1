//! Whether a custom resource is installed. Waiting for one costs the server one idle watch.

use super::Api;
use super::error::{Result, Rule};
use super::list::{Freshness, List};

const LIST: Rule =
    Rule { verb: "list", group: "apiextensions.k8s.io", resource: "customresourcedefinitions" };

fn selector(Rule { group, resource, .. }: Rule) -> String {
    format!("metadata.name={resource}.{group}")
}

impl Api {
    /// The version of the cluster at which the resource has no definition, unless it has one.
    pub(super) async fn undefined_at(&self, resource: Rule) -> Result<Option<String>> {
        let fields = selector(resource);
        let mut list = List::of(self, LIST, ("fieldSelector", &fields), &Freshness::Latest).await?;
        Ok(list.next().await?.is_none().then(|| list.version().into()))
    }

    /// Returns when the resource may have been defined since `version`, and every few minutes.
    pub(super) async fn await_definition(&self, resource: Rule, version: &str) -> Result<()> {
        let mut reader =
            self.open_watch("", Rule { verb: "watch", ..LIST }, &selector(resource), version).await?;
        while reader.event().await?.is_some_and(|event| matches!(event.parts(), Some((b"BOOKMARK", _)))) {}
        Ok(())
    }
}
