//! What the controller writes on Services, Ingresses and resources.

use std::net::IpAddr;

use podwire_model::{Kind, Name, ObjectName, ObjectRef, Printable, Problem};
use serde_json::{Value, json};

use super::Api;
use super::error::Result;
use super::rule::rule;

const POOL_ANNOTATION: &str = "metallb.io/ip-allocated-from-pool";
const OLD_POOL_ANNOTATION: &str = "metallb.universe.tf/ip-allocated-from-pool";
const TERM_ANNOTATION: &str = "podwire.io/controller-term";
const ACCEPTED: &str = "Accepted";
const MAX_MESSAGE_CHARS: usize = 1024;

/// For one version of a Service, and refused on any other.
#[derive(Debug)]
pub struct BalancerStatus<'a> {
    pub version: &'a str,
    /// Nothing leaves them as they are.
    pub addresses: Option<&'a [IpAddr]>,
    pub pool: Option<&'a str>,
    /// Stored only so that the Service gets a new version.
    pub term: Option<&'a str>,
}

impl Api {
    pub async fn set_balancer_status(&self, service: &ObjectName, status: BalancerStatus<'_>) -> Result<()> {
        let BalancerStatus { version, addresses, pool, term } = status;
        // A Service's status subresource takes annotations too, so all of this is one step.
        let annotations = json!({POOL_ANNOTATION: pool, OLD_POOL_ANNOTATION: null, TERM_ANNOTATION: term});
        let mut patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        if let Some(addresses) = addresses {
            let ingress: Vec<Value> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
            patch["status"] = json!({"loadBalancer": {"ingress": ingress}});
        }
        self.patch(rule("patch", Kind::Service).status(), service, &patch).await.map(drop)
    }

    /// `addresses` are IP addresses or host names.
    pub async fn set_ingress_status(&self, ingress: &ObjectName, addresses: &[Name]) -> Result<()> {
        let entry = |it: &Name| match it.parse::<IpAddr>() {
            Ok(_) => json!({"ip": it}),
            Err(_) => json!({"hostname": it}),
        };
        let patch =
            json!({"status": {"loadBalancer": {"ingress": Value::from_iter(addresses.iter().map(entry))}}});
        self.patch(rule("patch", Kind::Ingress).status(), ingress, &patch).await.map(drop)
    }

    /// Gives one of podwire's own resources its condition, and the keys of `fields`, unless it has them.
    pub async fn set_condition(
        &self,
        object: &ObjectRef,
        problems: &[Problem],
        fields: &Value,
    ) -> Result<()> {
        let Some(current) = self.get(rule("get", object.kind).status(), &object.name).await? else {
            return Ok(());
        };
        let status = status_for(&current, problems, fields);
        if status.as_object().into_iter().flatten().any(|(key, value)| current["status"][key] != *value) {
            let metadata = json!({"resourceVersion": current["metadata"]["resourceVersion"]});
            let patch = json!({"metadata": metadata, "status": status});
            self.patch(rule("patch", object.kind).status(), &object.name, &patch).await?;
        }
        Ok(())
    }
}

fn status_for(current: &Value, problems: &[Problem], fields: &Value) -> Value {
    let existing = current["status"]["conditions"].as_array().cloned().unwrap_or_default();
    let (ours, others): (Vec<Value>, Vec<Value>) =
        existing.into_iter().partition(|it| it["type"] == ACCEPTED);
    let (truth, reason) = problems.first().map_or(("True", ACCEPTED), |problem| ("False", &problem.reason));
    let texts = problems.iter().map(|it| format!("{}; {}", Printable(&it.cause), Printable(&it.fix)));
    let since = ours.iter().find(|it| it["status"] == truth).map(|it| it["lastTransitionTime"].clone());
    let condition = json!({
        "type": ACCEPTED,
        "status": truth,
        "reason": reason,
        "message": texts.collect::<Vec<_>>().join(". Also, ").chars().take(MAX_MESSAGE_CHARS).collect::<String>(),
        "observedGeneration": current["metadata"]["generation"],
        "lastTransitionTime": since.unwrap_or_else(|| format!("{:.0}", jiff::Timestamp::now()).into()),
    });
    let mut status = fields.as_object().cloned().unwrap_or_default();
    status.insert("conditions".into(), [condition].into_iter().chain(others).collect());
    status.into()
}
