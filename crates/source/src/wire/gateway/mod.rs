//! The Gateway API's resources.
//!
//! What podwire cannot do is never passed over: it closes the rule, listener or Gateway that asks for it.
//! Such faults stay inside the object, since only the compiler knows whether that is podwire's.

mod filters;
mod listeners;
mod matches;
mod route;
mod service;

use std::collections::BTreeMap;

use podwire_model::cluster::Object;
use podwire_model::http::gateway::{self, Fault, GROUP, Resource, Stored};
use podwire_model::http::{self, HostPattern};
use podwire_model::{Kind, Name, ObjectName, ObjectRef};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

pub use self::service::service_for;
pub(crate) use self::service::{COPIED, FORMAT};
pub(super) use self::service::{Marked, notes};
use super::check::{Quoted, is_name};
use super::{Check, Encoded, Meta, Reading, Wire, decode_json, validate};

pub(super) fn read(kind: Kind, encoded: Encoded<'_>) -> Reading {
    let mut reading = match kind {
        Kind::GatewayClass => read_as::<ClassSpec>(kind, encoded),
        Kind::Gateway => read_as::<listeners::GatewaySpec>(kind, encoded),
        Kind::HTTPRoute | Kind::GRPCRoute => read_as::<route::RouteSpec>(kind, encoded),
        _ => read_as::<GrantSpec>(kind, encoded),
    };
    if let (Some(Object::Http(resource)), Encoded::Json(json)) = (&mut reading.object, encoded)
        && let http::Resource::Gateway(
            Resource::Class(_, stored) | Resource::Gateway(_, stored) | Resource::Route(_, stored),
        ) = &mut **resource
    {
        *stored = Stored {
            version: reading.meta.resource_version.as_str().into(),
            generation: json["metadata"]["generation"].as_i64().unwrap_or_default(),
            status: json["status"].to_string(),
        };
    }
    reading
}

fn read_as<S: Spec>(kind: Kind, encoded: Encoded<'_>) -> Reading {
    validate(kind, encoded, |_| decode_json(encoded).map(|written: Written<S>| (kind, written)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written<S: Default> {
    spec: S,
}

trait Spec: Default + DeserializeOwned {
    fn read(self, object: ObjectRef, created: i64) -> Resource;
}

impl<S: Spec> Wire for (Kind, Written<S>) {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let (kind, written) = self;
        let resource = written.spec.read(ObjectRef { kind, name: check.name() }, meta.created());
        Some(Object::Http(Box::new(http::Resource::Gateway(resource))))
    }
}

/// The fields that a type does not declare.
#[derive(Default, Deserialize)]
struct Rest(BTreeMap<String, Value>);

impl Rest {
    /// Empty ones ask for nothing.
    fn check(&self, field: &str) -> Result<(), Fault> {
        let is_empty = |value: &Value| {
            value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|it| it.is_empty())
        };
        let Some((key, _)) = self.0.iter().find(|(_, value)| !is_empty(value)) else { return Ok(()) };
        Err(unsupported(format!("{field} has the field {}, which podwire does not support", Quoted(key))))
    }
}

fn unsupported(cause: String) -> Fault {
    Fault::new("UnsupportedValue", cause, "remove it")
}

fn invalid(field: &str, text: &str, fix: &str) -> Fault {
    Fault::new("UnsupportedValue", format!("{field} is {}", Quoted(text)), fix)
}

/// `most` is the API's own limit, which a definition of another's making may lack.
fn at_most<T>(field: &str, items: &[T], most: usize) -> Result<(), Fault> {
    if items.len() <= most {
        return Ok(());
    }
    Err(Fault::new(
        "UnsupportedValue",
        format!("{field} has {} entries", items.len()),
        format!("keep to {most}"),
    ))
}

/// For a part that must not cost the whole object if it is of the wrong shape.
fn decode<T: DeserializeOwned>(field: &str, part: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(part).map_err(|error| {
        let cause = format!("{field} cannot be read at {}", Quoted(&error.to_string()));
        Fault::new("UnsupportedValue", cause, "correct it")
    })
}

fn host(text: &str) -> Option<HostPattern> {
    match text.strip_prefix("*.") {
        Some(parent) => is_name(parent).then(|| HostPattern::Below(parent.into())),
        None => is_name(text).then(|| HostPattern::Exact(text.into())),
    }
}

/// What all references have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<Name>,
    name: Option<Name>,
}

impl Reference {
    /// Whether it is to this kind, where that is also the default.
    fn is(&self, kind: Kind) -> bool {
        let group = if matches!(kind, Kind::Service | Kind::Secret) { "" } else { GROUP };
        self.group.as_ref().is_none_or(|it| it == group)
            && self.kind.as_ref().is_none_or(|it| *it == kind.to_string())
    }

    /// Where there is no default.
    fn among(&self, kinds: &[Kind]) -> Option<Kind> {
        kinds.iter().copied().find(|&kind| self.kind.is_some() && self.is(kind))
    }

    fn seen_from(&self, own: &ObjectName) -> ObjectName {
        let namespace = self.namespace.as_ref().unwrap_or(&own.namespace);
        ObjectName::new(namespace.clone(), self.name.clone().unwrap_or_default())
    }

    fn describe_kind(&self) -> String {
        let [kind, group] = [&self.kind, &self.group].map(|it| Quoted(it.as_deref().unwrap_or_default()));
        format!("the kind {kind} of the group {group}")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    controller_name: Name,
    #[serde(rename = "description")]
    _description: IgnoredAny,
    #[serde(flatten)]
    rest: Rest,
}

impl Spec for ClassSpec {
    fn read(self, ObjectRef { name, .. }: ObjectRef, _: i64) -> Resource {
        let refused =
            self.rest.check("spec").err().map(|it| Fault { reason: "InvalidParameters".into(), ..it });
        let class = gateway::GatewayClass { name: name.name, controller: self.controller_name, refused };
        Resource::Class(class, Stored::default())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GrantSpec {
    from: Vec<Granted>,
    to: Vec<Granted>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
struct Granted {
    #[serde(flatten)]
    reference: Reference,
    #[serde(flatten)]
    rest: Rest,
}

impl Spec for GrantSpec {
    /// An unknown field may narrow a grant, so what has one grants nothing.
    fn read(self, ObjectRef { name, .. }: ObjectRef, _: i64) -> Resource {
        let known = |entries: Vec<Granted>| {
            let is_known = |it: &Granted| self.rest.check("").and(it.rest.check("")).is_ok();
            Vec::from_iter(entries.into_iter().filter(is_known).map(|it| it.reference))
        };
        let referrers = [Kind::Gateway, Kind::HTTPRoute, Kind::GRPCRoute];
        let from = known(self.from).into_iter().filter_map(|it| Some((it.among(&referrers)?, it.namespace?)));
        let targets = [Kind::Service, Kind::Secret];
        let to = known(self.to).into_iter().filter_map(|it| Some((it.among(&targets)?, it.name)));
        Resource::Grant(gateway::Grant { name, from: from.collect(), to: to.collect() })
    }
}
