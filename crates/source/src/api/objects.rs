//! Single objects, read and written as JSON.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::client::Body;
use podwire_model::ObjectName;
use serde_json::{Value, json};

use super::Api;
use super::error::{Error, Result, Rule};
use super::request::JSON;
use super::stream::{MAX_OBJECT_BYTES, Reader};

const MERGE_PATCH: &str = "application/merge-patch+json";

impl Api {
    /// Nothing if the object, or its whole kind, is absent.
    pub(super) async fn get(&self, rule: Rule, name: &ObjectName) -> Result<Option<Value>> {
        unless_absent(self.exchange(Method::GET, rule, name, None).await)
    }

    /// Fails with the code 409 if the name is taken.
    pub(super) async fn create(&self, rule: Rule, namespace: &str, object: &Value) -> Result<Value> {
        self.exchange(Method::POST, rule, &ObjectName::new(namespace, ""), Some((JSON, object))).await
    }

    /// Lists are replaced whole. With `metadata.resourceVersion`, fails with the code 409 on any other version.
    pub(super) async fn patch(&self, rule: Rule, name: &ObjectName, patch: &Value) -> Result<Value> {
        self.exchange(Method::PATCH, rule, name, Some((MERGE_PATCH, patch))).await
    }

    /// `preconditions` may have `uid` and `resourceVersion`, and fail with the code 409. Absence is no fault.
    pub(super) async fn delete(&self, rule: Rule, name: &ObjectName, preconditions: &Value) -> Result<()> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
        unless_absent(self.exchange(Method::DELETE, rule, name, Some((JSON, &options))).await).map(drop)
    }

    async fn exchange(
        &self,
        method: Method,
        rule: Rule,
        name: &ObjectName,
        content: Option<(&str, &Value)>,
    ) -> Result<Value> {
        let path = rule.path(&name.namespace, &name.name);
        let request = || {
            let head = Request::builder().method(&method).uri(&path).header(ACCEPT, JSON);
            match content {
                Some((format, content)) => {
                    head.header(CONTENT_TYPE, format).body(Body::from(content.to_string().into_bytes()))
                }
                None => head.body(Body::empty()),
            }
        };
        let response = self.send(rule, request).await?;
        let text =
            Reader::new(response.into_body(), self.pace.answer, true).rest(MAX_OBJECT_BYTES as usize).await?;
        let text = text.ok_or_else(|| Error::Malformed("it is too long for one object".into()))?;
        serde_json::from_slice(&text).map_err(|error| Error::Malformed(error.to_string()))
    }
}

fn unless_absent(outcome: Result<Value>) -> Result<Option<Value>> {
    match outcome {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
