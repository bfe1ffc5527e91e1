//! The values that several kinds share: metadata, names, ports and addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::{Name, ObjectName, Protocol};
use serde_json::{Value, json};

use crate::manifests::{Field, Origin, Result};
use crate::wire::{parse_address, parse_range};

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Clone)]
pub(super) struct Meta {
    pub origin: Origin,
    pub name: ObjectName,
    pub labels: Labels,
    pub annotations: Labels,
    pub created: Option<jiff::Timestamp>,
    pub deleted: Option<jiff::Timestamp>,
    /// The kind and name of the controller that made it.
    pub owner: Option<(String, Name)>,
    /// Read from another cluster, whose nodes and addresses mean nothing here.
    pub dumped: bool,
}

impl Meta {
    pub fn read(root: &Field, namespaced: bool) -> Result<Meta> {
        let meta = root.get("metadata")?;
        let generated = meta.text("generateName")?.map(|prefix| Name::from(prefix.trim_end_matches('-')));
        let name = subdomain(&meta, "name")?.or(generated.filter(|name| is_subdomain(name)));
        let name = required(&meta, "name", name, "a name")?;
        let namespace = label(&meta, "namespace")?.unwrap_or("default".into());
        let time = |path| meta.parsed(path, "a time such as 2025-01-31T12:00:00Z", |text| text.parse().ok());
        let mut owner = None;
        for reference in meta.items("ownerReferences")? {
            if reference.flag("controller")? == Some(true) {
                owner = reference.text("kind")?.zip(reference.text("name")?.map(Name::from));
            }
        }
        Ok(Meta {
            origin: root.origin(),
            name: if namespaced { ObjectName::new(namespace, name) } else { ObjectName::global(name) },
            labels: meta.labels("labels")?,
            annotations: annotations(&meta)?,
            created: time("creationTimestamp")?,
            deleted: time("deletionTimestamp")?,
            owner,
            dumped: meta.has("uid") || meta.has("resourceVersion"),
        })
    }

    pub fn json(&self) -> Value {
        let mut json = metadata(&self.name, &self.labels);
        json["annotations"] = json!(self.annotations);
        for (key, time) in [("creationTimestamp", self.created), ("deletionTimestamp", self.deleted)] {
            json[key] = json!(time.map(|time| time.to_string()));
        }
        json
    }
}

pub(super) fn metadata(name: &ObjectName, labels: &Labels) -> Value {
    let namespace = Some(&name.namespace).filter(|namespace| !namespace.is_empty());
    json!({"name": name.name, "namespace": namespace, "labels": labels})
}

/// Most are meant for other programs, so one that is not text is left out and not refused.
pub(super) fn annotations(meta: &Field) -> Result<Labels> {
    let entries = meta.entries("annotations")?.into_iter();
    Ok(entries
        .filter_map(|(key, value)| Some((key.into(), value.text("").ok()?.unwrap_or_default())))
        .collect())
}

pub(super) fn required<T>(parent: &Field, path: &str, value: Option<T>, wanted: &str) -> Result<T> {
    value.ok_or(()).or_else(|()| Err(parent.get(path)?.expected(wanted)))
}

fn is_subdomain(text: &str) -> bool {
    let part = |part: &str| {
        part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !part.is_empty()
            && part.trim_matches('-') == part
    };
    text.len() <= 253 && text.split('.').all(part)
}

pub(super) fn label(parent: &Field, path: &str) -> Result<Option<Name>> {
    let wanted = "at most 63 lower-case letters, digits and inner dashes";
    parent.parsed(path, wanted, |text| {
        (text.len() <= 63 && !text.contains('.') && is_subdomain(text)).then(|| text.into())
    })
}

pub(super) fn subdomain(parent: &Field, path: &str) -> Result<Option<Name>> {
    let wanted = "at most 253 lower-case letters, digits and inner dashes and dots";
    parent.parsed(path, wanted, |text| is_subdomain(text).then(|| text.into()))
}

pub(super) fn port(parent: &Field, path: &str) -> Result<u16> {
    required(parent, path, parent.number(path, 1..=u16::MAX)?, "a port number")
}

pub(super) fn protocol(port: &Field) -> Result<Protocol> {
    Ok(match port.one_of("protocol", &["TCP", "UDP", "SCTP"])? {
        Some("UDP") => Protocol::Udp,
        Some("SCTP") => Protocol::Sctp,
        _ => Protocol::Tcp,
    })
}

pub(super) fn address(parent: &Field, path: &str) -> Result<IpAddr> {
    let wanted = "an IP address";
    required(parent, path, parent.parsed(path, wanted, parse_address)?, wanted)
}

pub(super) fn range(field: &Field) -> Result<IpNet> {
    let wanted = "a range such as 10.96.0.0/16";
    required(field, "", field.parsed("", wanted, parse_range)?, wanted)
}

pub(super) fn ready(root: &Field) -> Result<Option<bool>> {
    condition(root, "Ready")
}

/// Whether the condition of this type is true; absent when the manifest lists no conditions.
pub(super) fn condition(root: &Field, name: &str) -> Result<Option<bool>> {
    let mut found = None;
    for condition in root.items("status.conditions")? {
        let holds = condition.text("status")?.is_some_and(|status| status.eq_ignore_ascii_case("true"));
        let is_named = condition.text("type")?.as_deref() == Some(name);
        found = Some(found == Some(true) || (is_named && holds));
    }
    Ok(found)
}

/// Lays `over` on `base`, map by map. Nulls leave `base` as it is.
pub(super) fn overlay(base: &mut Value, over: Value) {
    match over {
        Value::Null => {}
        Value::Object(members) => {
            if !base.is_object() {
                *base = json!({});
            }
            for (key, value) in members.into_iter().filter(|(_, value)| !value.is_null()) {
                overlay(&mut base[key], value);
            }
        }
        other => *base = other,
    }
}

/// The API leaves out what is not set.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member);
            !member.is_null()
        }),
        _ => {}
    }
}
