//! The controller's Lease. Each write fails if the Lease has changed since it was read.

use std::time::Duration;

use podwire_model::ObjectName;
use serde_json::{Value, json};

use super::Api;
use super::error::{Result, Rule};

const GET: Rule = Rule { verb: "get", group: "coordination.k8s.io", resource: "leases" };

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    /// Nobody, once it is released.
    pub holder: Option<String>,
    pub duration: Duration,
    pub version: String,
    transitions: u64,
}

impl Lease {
    fn of(object: &Value) -> Lease {
        let spec = &object["spec"];
        Lease {
            holder: spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).map(Into::into),
            duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default()),
            version: object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into(),
            transitions: spec["leaseTransitions"].as_u64().unwrap_or_default(),
        }
    }
}

impl Api {
    pub async fn lease(&self, name: &ObjectName) -> Result<Option<Lease>> {
        Ok(self.get(GET, name).await?.as_ref().map(Lease::of))
    }

    /// Creates it, takes it over or renews it, according to what was `read`.
    pub async fn hold_lease(
        &self,
        name: &ObjectName,
        read: Option<&Lease>,
        holder: &str,
        duration: Duration,
    ) -> Result<Lease> {
        // The server takes exactly six digits.
        let now = format!("{:.6}", jiff::Timestamp::now());
        let mut spec =
            json!({"holderIdentity": holder, "leaseDurationSeconds": duration.as_secs(), "renewTime": now});
        if read.is_none_or(|read| read.holder.as_deref() != Some(holder)) {
            spec["acquireTime"] = now.into();
            spec["leaseTransitions"] = read.map_or(0, |read| read.transitions + 1).into();
        }
        match read {
            Some(read) => self.change_lease(name, read, spec).await,
            None => {
                let metadata = json!({"name": name.name});
                let lease = json!({"apiVersion": GET.api_version(), "kind": "Lease", "metadata": metadata, "spec": spec});
                Ok(Lease::of(&self.create(Rule { verb: "create", ..GET }, &name.namespace, &lease).await?))
            }
        }
    }

    pub async fn release_lease(&self, name: &ObjectName, read: &Lease) -> Result<()> {
        self.change_lease(name, read, json!({"holderIdentity": null})).await.map(drop)
    }

    async fn change_lease(&self, name: &ObjectName, read: &Lease, spec: Value) -> Result<Lease> {
        let patch = json!({"metadata": {"resourceVersion": read.version}, "spec": spec});
        Ok(Lease::of(&self.patch(Rule { verb: "patch", ..GET }, name, &patch).await?))
    }
}
