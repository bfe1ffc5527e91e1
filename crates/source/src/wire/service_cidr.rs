//! The ranges that ClusterIPs come from.

use podwire_model::cluster::{self, Object};
use prost::Message;
use serde::Deserialize;

use super::{Check, Meta, Wire};

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct ServiceCidr {
    #[prost(message, required, tag = "2")]
    spec: Spec,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Spec {
    #[prost(string, repeated, tag = "1")]
    cidrs: Vec<String>,
}

impl Wire for ServiceCidr {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let ranges = self.spec.cidrs.iter().filter_map(|text| check.range("spec.cidrs", text)).collect();
        Some(Object::ServiceCidr(cluster::ServiceCidr { name: meta.name.as_str().into(), ranges }))
    }
}
