//! A Secret that holds a peer's password. No problem quotes any of its content.

use std::collections::BTreeMap;

use podwire_model::balancer::{Password, PeerSecret, Resource};
use podwire_model::cluster::Object;
use prost::Message;
use serde::Deserialize;

use super::leave_out;
use crate::wire::common::base64;
use crate::wire::{Check, Meta, Wire};

const KEY: &str = "password";
/// The kernel's limit for the key of a TCP MD5 signature.
const MAX_BYTES: usize = 80;

#[derive(Message, Deserialize)]
#[prost(skip_debug)]
#[serde(default)]
pub struct Secret {
    #[prost(btree_map = "string, bytes", tag = "2")]
    #[serde(deserialize_with = "base64")]
    data: BTreeMap<String, Vec<u8>>,
}

impl Wire for Secret {
    fn validate(self, _: &Meta, check: &mut Check) -> Option<Object> {
        let Some(bytes) = self.data.get(KEY) else {
            let cause = format!("it has no key {KEY}");
            return leave_out(check, "InvalidPassword", cause, "put the peer's password under that key");
        };
        // `echo | base64` adds one, and no router's password has one.
        let password = password("its password", bytes.strip_suffix(b"\n").unwrap_or(bytes), check)?;
        Some(Object::Balancing(Box::new(Resource::Secret(PeerSecret { name: check.name(), password }))))
    }
}

pub fn password(field: &str, bytes: &[u8], check: &mut Check) -> Option<Password> {
    match str::from_utf8(bytes) {
        Ok(text) if (1..=MAX_BYTES).contains(&text.len()) => Some(Password(text.into())),
        _ => {
            let cause = format!("{field} is not text of 1 to {MAX_BYTES} bytes");
            leave_out(check, "InvalidPassword", cause, "choose another, here and on the router")
        }
    }
}
