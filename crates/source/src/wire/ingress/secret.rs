//! A Secret that a route names. No problem quotes any of its content.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use podwire_model::cluster::Object;
use podwire_model::http::{Resource, ingress};
use prost::Message;
use serde::Deserialize;
use serde::de::Error;

use crate::wire::{Check, Meta, Wire};

#[derive(Message, Deserialize)]
#[prost(skip_debug)]
#[serde(default)]
pub struct Secret {
    #[prost(message, tag = "1")]
    metadata: Option<Meta>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    #[serde(deserialize_with = "base64")]
    data: BTreeMap<String, Vec<u8>>,
}

fn base64<'de, D: serde::Deserializer<'de>>(input: D) -> Result<BTreeMap<String, Vec<u8>>, D::Error> {
    let data = BTreeMap::<String, ByteString>::deserialize(input).map_err(|_| Error::custom("not base64"))?;
    Ok(data.into_iter().map(|(key, ByteString(bytes))| (key, bytes)).collect())
}

impl Wire for Secret {
    fn take_meta(&mut self) -> Option<Meta> {
        self.metadata.take()
    }

    fn validate(mut self, _: &Meta, check: &mut Check) -> Option<Object> {
        let used =
            ingress::Secret::KEYS.into_iter().filter_map(|key| Some((key.into(), self.data.remove(key)?)));
        let secret = ingress::Secret { name: check.name(), data: used.collect() };
        Some(Object::Http(Box::new(Resource::Secret(secret))))
    }
}
