//! Kubernetes objects as they arrive, and their validation.
//!
//! Each type declares only the fields that are used, once, with both the JSON name and the protobuf
//! number, so that manifests and the API server's answers pass the same checks.

mod balancer;
mod blocks;
mod check;
mod common;
mod field;
pub mod gateway;
mod ingress;
mod meta;
mod node;
mod pod;
pub(crate) mod policy;
mod service;
mod service_cidr;
mod slice;
#[cfg(test)]
mod tests;

use podwire_model::cluster::{Change, Object};
use podwire_model::{Kind, ObjectName, ObjectRef, Problem};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::balancer::Custom;
pub(crate) use self::check::is_name;
use self::check::{Check, Unknown};
pub use self::check::{MTU_RANGE, parse_address, parse_range};
pub(crate) use self::common::{BalancerStatus, NumberOrName};
pub(crate) use self::field::Field;
pub(crate) use self::meta::{Described, Meta, Time};

/// The API groups of podwire's resources and of MetalLB's.
pub const GROUP: &str = "podwire.io";
pub const METALLB_GROUP: &str = "metallb.io";

/// What one object means for the cluster: a `Put` and its `Problems` (also when there are none), or a
/// `Remove`, with `Problems` if it was refused.
pub fn convert(kind: Kind, object: &Value) -> Vec<Change> {
    read(kind, Encoded::Json(&without_nulls(object))).into_changes(true)
}

/// The Secrets that an Ingress or a Gateway names, whatever its class.
pub fn secrets_named(kind: Kind, object: &Value) -> Vec<ObjectName> {
    match read(kind, Encoded::Json(&without_nulls(object))).object {
        Some(Object::Http(resource)) => resource.secrets(),
        _ => Vec::new(),
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Encoded<'a> {
    Json(&'a Value),
    Protobuf(&'a [u8]),
    /// The start of a protobuf message that is too large or damaged.
    CutShort(&'a [u8]),
}

/// One object, validated.
pub(crate) struct Reading {
    pub reference: ObjectRef,
    pub meta: Meta,
    /// Absent when it was refused, or does not concern the network.
    pub object: Option<Object>,
    pub problems: Vec<Problem>,
}

impl Reading {
    pub fn into_changes(self, had_problems: bool) -> Vec<Change> {
        let clears_problems = had_problems && self.object.is_some();
        let mut changes =
            vec![self.object.map_or_else(|| Change::Remove(self.reference.clone()), Change::Put)];
        if clears_problems || !self.problems.is_empty() {
            changes.push(Change::Problems(self.reference, self.problems));
        }
        changes
    }
}

pub(crate) fn read(kind: Kind, encoded: Encoded<'_>) -> Reading {
    match kind {
        Kind::Node => read_as::<node::Node>(kind, encoded),
        Kind::Namespace => read_as::<meta::Namespace>(kind, encoded),
        Kind::Pod => read_as::<pod::Pod>(kind, encoded),
        Kind::Service => validate(kind, encoded, |meta| service::Service::decode(meta, encoded)),
        Kind::EndpointSlice => read_as::<slice::EndpointSlice>(kind, encoded),
        Kind::ServiceCIDR => read_as::<service_cidr::ServiceCidr>(kind, encoded),
        Kind::NetworkPolicy => read_as::<policy::NetworkPolicy>(kind, encoded),
        Kind::ClusterNetworkPolicy => read_custom::<policy::ClusterNetworkPolicy>(kind, encoded),
        Kind::HTTPPolicy => read_custom::<policy::HttpPolicy>(kind, encoded),
        Kind::IPAddressPool => read_custom::<Custom<balancer::Pool>>(kind, encoded),
        Kind::L2Advertisement => read_custom::<Custom<balancer::L2Advertisement>>(kind, encoded),
        Kind::BGPAdvertisement => read_custom::<Custom<balancer::BgpAdvertisement>>(kind, encoded),
        Kind::BGPPeer => read_custom::<Custom<balancer::Peer>>(kind, encoded),
        Kind::Community => read_custom::<Custom<balancer::Communities>>(kind, encoded),
        Kind::Secret if is_route_secret(encoded) => read_route_secret(encoded),
        Kind::Secret => read_as::<balancer::Secret>(kind, encoded),
        Kind::Ingress => read_as::<ingress::Ingress>(kind, encoded),
        Kind::IngressClass => read_as::<ingress::Class>(kind, encoded),
        Kind::GatewayClass | Kind::Gateway | Kind::HTTPRoute | Kind::GRPCRoute | Kind::ReferenceGrant => {
            gateway::read(kind, encoded)
        }
        Kind::PodPool => read_custom::<blocks::PodPool>(kind, encoded),
        Kind::PodBlock => read_custom::<blocks::PodBlock>(kind, encoded),
    }
}

pub(crate) fn read_route_secret(encoded: Encoded<'_>) -> Reading {
    read_as::<ingress::Secret>(Kind::Secret, encoded)
}

/// A watch knows whom it reads a Secret for. In a manifest, only the keys tell.
fn is_route_secret(encoded: Encoded<'_>) -> bool {
    let Encoded::Json(secret) = encoded else { return false };
    secret["data"].as_object().is_some_and(|data| !data.is_empty() && !data.contains_key("password"))
}

trait Wire {
    /// What holds while an object cannot be read.
    const MEANWHILE: &str = "the object is left out";

    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object>;

    /// Takes the place of an object that cannot be read, where leaving it out would be unsafe.
    fn stand_in(_name: ObjectName, _encoded: Encoded<'_>) -> Option<Object> {
        None
    }
}

fn read_as<T: Wire + prost::Message + DeserializeOwned + Default>(
    kind: Kind,
    encoded: Encoded<'_>,
) -> Reading {
    validate::<T>(kind, encoded, |_| decode(encoded))
}

fn read_custom<T: Wire + DeserializeOwned>(kind: Kind, encoded: Encoded<'_>) -> Reading {
    validate::<T>(kind, encoded, |_| decode_json(encoded))
}

pub(crate) fn decode<T: prost::Message + DeserializeOwned + Default>(
    encoded: Encoded<'_>,
) -> Result<T, String> {
    match encoded {
        Encoded::Protobuf(bytes) => T::decode(bytes).map_err(|error| error.to_string()),
        Encoded::Json(_) | Encoded::CutShort(_) => decode_json(encoded),
    }
}

fn validate<T: Wire>(
    kind: Kind,
    encoded: Encoded<'_>,
    body: impl FnOnce(&Meta) -> Result<T, String>,
) -> Reading {
    let (decoded, meta) = match decode(encoded) {
        Ok(Described { metadata }) => (body(&metadata), metadata),
        Err(cause) => (Err(cause), Meta::salvage(encoded)),
    };
    let mut check = Check::new(ObjectRef { kind, name: object_name(kind, &meta) });
    let object = match decoded {
        Ok(wire) if check.own_name() => wire.validate(&meta, &mut check),
        Ok(_) => T::stand_in(check.name(), encoded),
        Err(cause) => {
            check.refuse("Undecodable", cause, &format!("correct that; until then {}", T::MEANWHILE));
            T::stand_in(check.name(), encoded)
        }
    };
    let (reference, problems) = check.finish();
    Reading { reference, meta, object, problems }
}

fn decode_json<T: DeserializeOwned>(encoded: Encoded<'_>) -> Result<T, String> {
    match encoded {
        Encoded::Json(value) => serde_path_to_error::deserialize(value).map_err(|error| error.to_string()),
        _ => Err("the object is damaged, or larger than the limit of 16 MiB".into()),
    }
}

fn object_name(kind: Kind, meta: &Meta) -> ObjectName {
    let namespace = match kind {
        Kind::Node | Kind::Namespace | Kind::ServiceCIDR | Kind::ClusterNetworkPolicy => "",
        Kind::PodPool | Kind::PodBlock | Kind::IngressClass | Kind::GatewayClass => "",
        Kind::IPAddressPool | Kind::L2Advertisement | Kind::BGPAdvertisement | Kind::BGPPeer => {
            &meta.namespace
        }
        _ if meta.namespace.is_empty() => "default",
        _ => &meta.namespace,
    };
    ObjectName::new(namespace, &meta.name)
}

/// To Kubernetes, a field that is null is a field that is absent.
pub(crate) fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), without_nulls(value)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}
