//! A Secret that a route names. No problem quotes any of its content.

use std::collections::BTreeMap;

use podwire_model::cluster::Object;
use podwire_model::http::{Resource, ingress};
use prost::Message;
use serde::Deserialize;

use crate::wire::common::base64;
use crate::wire::{Check, Meta, Wire};

#[derive(Message, Deserialize)]
#[prost(skip_debug)]
#[serde(default)]
pub struct Secret {
    #[prost(btree_map = "string, bytes", tag = "2")]
    #[serde(deserialize_with = "base64")]
    data: BTreeMap<String, Vec<u8>>,
}

impl Wire for Secret {
    fn validate(mut self, _: &Meta, check: &mut Check) -> Option<Object> {
        let used =
            ingress::Secret::KEYS.into_iter().filter_map(|key| Some((key.into(), self.data.remove(key)?)));
        let secret = ingress::Secret { name: check.name(), data: used.collect() };
        Some(Object::Http(Box::new(Resource::Secret(secret))))
    }
}
