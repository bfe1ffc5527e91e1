//! What the ingress writes for the Gateway API: status, the class, and each Gateway's Service.

use std::collections::BTreeMap;
use std::net::IpAddr;

use podwire_model::http::gateway::{
    CONTROLLER, Condition, GROUP, ParentStatus, Status, Stored, service_name,
};
use podwire_model::{Kind, Name, ObjectName, ObjectRef};
use serde_json::{Value, json};

use super::Api;
use super::error::Result;
use super::rule::rule;
use crate::wire::gateway::{COPIED, FORMAT, service_for};
use crate::wire::without_nulls;

const MAX_MESSAGE_CHARS: usize = 1024;

/// A new status for one version of an object, and refused on any other.
#[derive(Debug)]
pub struct StatusPatch(Value);

impl StatusPatch {
    /// Nothing if the object says all this already.
    pub fn between(stored: &Stored, wanted: &Status) -> Option<StatusPatch> {
        let current: Value = serde_json::from_str(&stored.status).unwrap_or_default();
        let status = status_for(&current, wanted, stored.generation);
        let differs = |(key, value): (&String, &Value)| items(&current[key]) != items(value);
        let outdated = status.as_object()?.iter().any(differs);
        outdated
            .then(|| StatusPatch(json!({"metadata": {"resourceVersion": stored.version}, "status": status})))
    }
}

impl Api {
    pub async fn set_gateway_status(&self, object: &ObjectRef, patch: &StatusPatch) -> Result<()> {
        self.patch(rule("patch", object.kind).status(), &object.name, &patch.0).await.map(drop)
    }

    /// Waits for the definition first, however long that takes. The IngressClass of the same name becomes
    /// its owner, so that it goes with the chart.
    pub async fn create_gateway_class(&self, name: &str) -> Result<()> {
        let create = rule("create", Kind::GatewayClass);
        while let Some(version) = self.undefined_at(create).await? {
            self.await_definition(create, &version).await?;
        }
        let get = rule("get", Kind::IngressClass);
        let owner = self.get(get, &ObjectName::global(name)).await?.map(|it| {
            let uid = &it["metadata"]["uid"];
            json!({"apiVersion": get.api_version(), "kind": Kind::IngressClass, "name": name, "uid": uid})
        });
        let class = json!({
            "apiVersion": create.api_version(),
            "kind": Kind::GatewayClass,
            "metadata": {"name": name, "ownerReferences": Vec::from_iter(owner)},
            "spec": {"controllerName": CONTROLLER},
        });
        self.create(create, "", &class).await.map(drop)
    }

    /// The Service that those of Gateways are modelled on.
    pub async fn gateway_template(&self, service: &ObjectName) -> Result<Option<Value>> {
        self.get(rule("get", Kind::Service), service).await
    }

    /// Makes the Service, or brings it in line. Says whether it is new.
    pub async fn keep_gateway_service(
        &self,
        template: &Value,
        gateway: &ObjectName,
        ports: &BTreeMap<u16, u16>,
    ) -> Result<bool> {
        let mut wanted = service_for(template, gateway, ports);
        let name = ObjectName::new(text(&template["metadata"]["namespace"]), service_name(gateway));
        let Some(current) = self.get(rule("get", Kind::Service), &name).await? else {
            self.create(rule("create", Kind::Service), &name.namespace, &without_nulls(&wanted)).await?;
            return Ok(true);
        };
        // Annotations that the template has lost become null, and those that others have added stay.
        for key in text(&current["metadata"]["annotations"][COPIED]).split_terminator(',') {
            wanted["metadata"]["annotations"][key] = wanted["metadata"]["annotations"][key].clone();
        }
        if !includes(&current, &wanted) {
            wanted["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
            self.patch(rule("patch", Kind::Service), &name, &wanted).await?;
        }
        Ok(false)
    }

    /// Deletes the Service of a Gateway that the caller knows with `class`, or not at all. A watch may lag,
    /// and an address does not come back, so the store is asked first. Says whether it agreed.
    pub async fn remove_gateway_service(
        &self,
        namespace: &str,
        gateway: &ObjectName,
        class: Option<&Name>,
    ) -> Result<bool> {
        let found = self.get(rule("get", Kind::Gateway), gateway).await?;
        if found.is_some_and(|it| class.is_none_or(|class| *class != text(&it["spec"]["gatewayClassName"]))) {
            return Ok(false);
        }
        let name = ObjectName::new(namespace, service_name(gateway));
        let service = self.get(rule("get", Kind::Service), &name).await?;
        if let Some(service) = service.filter(|it| it["metadata"]["labels"][FORMAT.0] == FORMAT.1) {
            self.delete(rule("delete", Kind::Service), &name, &json!({"uid": service["metadata"]["uid"]}))
                .await?;
        }
        Ok(true)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The server adds defaults, also within lists.
fn includes(current: &Value, wanted: &Value) -> bool {
    match (current, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| includes(&current[key], value)),
        (Value::Array(have), Value::Array(want)) => {
            have.len() == want.len() && have.iter().zip(want).all(|(have, want)| includes(have, want))
        }
        _ => current == wanted,
    }
}

/// Every field of it is a list.
fn status_for(current: &Value, wanted: &Status, generation: i64) -> Value {
    // Other controllers may add conditions of their own, under a domain.
    let conditions = |holder: Option<&Value>, wanted: &[Condition]| {
        let existing = holder.map_or(&[][..], |it| items(&it["conditions"]));
        let others = existing.iter().filter(|it| text(&it["type"]).contains('/')).cloned();
        Vec::from_iter(wanted.iter().map(|it| condition(existing, it, generation)).chain(others))
    };
    match wanted {
        Status::Class(wanted) => json!({"conditions": conditions(Some(current), wanted)}),
        Status::Gateway(gateway) => {
            let addresses = gateway.addresses.iter().map(|it| {
                json!({"type": if it.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" }, "value": it})
            });
            let listeners = gateway.listeners.iter().map(|listener| {
                let existing = items(&current["listeners"]).iter().find(|it| it["name"] == *listener.name);
                let kinds = listener.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind}));
                json!({
                    "name": listener.name,
                    "supportedKinds": Vec::from_iter(kinds),
                    "attachedRoutes": listener.attached_routes,
                    "conditions": conditions(existing, &listener.conditions),
                })
            });
            json!({
                "conditions": conditions(Some(current), &gateway.conditions),
                "addresses": Vec::from_iter(addresses),
                "listeners": Vec::from_iter(listeners),
            })
        }
        Status::Route(parents) => {
            let is_ours = |entry: &Value| entry["controllerName"] == CONTROLLER;
            let existing = items(&current["parents"]);
            let mut ours = parents.iter().map(|parent| {
                let reference = parent_reference(parent);
                let before = existing.iter().find(|it| is_ours(it) && it["parentRef"] == reference);
                let conditions = conditions(before, &parent.conditions);
                json!({"parentRef": reference, "controllerName": CONTROLLER, "conditions": conditions})
            });
            // Each keeps its place, or two controllers would reorder the list for ever.
            let keep = |entry: &Value| if is_ours(entry) { ours.next() } else { Some(entry.clone()) };
            let mut entries = Vec::from_iter(existing.iter().filter_map(keep));
            entries.extend(ours);
            json!({"parents": entries})
        }
    }
}

fn parent_reference(ParentStatus { parent, .. }: &ParentStatus) -> Value {
    without_nulls(&json!({
        "group": GROUP,
        "kind": Kind::Gateway,
        "namespace": parent.names_namespace.then_some(&parent.gateway.namespace),
        "name": parent.gateway.name,
        "sectionName": parent.section,
        "port": parent.port,
    }))
}

fn condition(existing: &[Value], wanted: &Condition, generation: i64) -> Value {
    let truth = if wanted.holds { "True" } else { "False" };
    let same = existing.iter().find(|it| it["type"] == wanted.kind && it["status"] == truth);
    let since = same.map(|it| it["lastTransitionTime"].clone());
    json!({
        "type": wanted.kind,
        "status": truth,
        "reason": wanted.reason,
        "message": wanted.message.chars().take(MAX_MESSAGE_CHARS).collect::<String>(),
        "observedGeneration": generation,
        "lastTransitionTime": since.unwrap_or_else(|| format!("{:.0}", jiff::Timestamp::now()).into()),
    })
}
