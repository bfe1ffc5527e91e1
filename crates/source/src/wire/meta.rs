//! What every object has.

use std::collections::BTreeMap;

use podwire_model::cluster::{self, Object};
use podwire_model::labels::NAMESPACE_NAME;
use prost::Message;
use serde::Deserialize;

use super::{Check, Encoded, Field, Wire};

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
    #[prost(message, tag = "8")]
    pub creation_timestamp: Option<Time>,
    #[prost(message, tag = "9")]
    pub deletion_timestamp: Option<Time>,
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
    /// Bytes, because an annotation that is not UTF-8 must not cost the object.
    #[prost(btree_map = "string, bytes", tag = "12")]
    #[serde(deserialize_with = "text_as_bytes")]
    annotations: BTreeMap<String, Vec<u8>>,
}

/// Any object, as far as its metadata go.
#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Described {
    #[prost(message, required, tag = "1")]
    pub metadata: Meta,
}

impl Meta {
    /// In seconds since 1970.
    pub fn created(&self) -> i64 {
        self.creation_timestamp.as_ref().map_or(0, |time| time.seconds)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.annotations.get(key)?).ok()
    }

    /// A value that is not text is kept as a bad one, since it may have been meant to guard access.
    pub fn annotations_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let wanted = self.annotations.iter().filter(move |(key, _)| key.starts_with(prefix));
        wanted.map(|(key, value)| (key.as_str(), str::from_utf8(value).unwrap_or("\u{fffd}")))
    }

    /// As much as can be read, whatever the rest of the object is like.
    pub fn salvage(encoded: Encoded<'_>) -> Meta {
        match encoded {
            Encoded::Protobuf(bytes) | Encoded::CutShort(bytes) => {
                // A merge keeps the fields that came before the fault.
                let mut meta = Meta::default();
                let _ = meta.merge(Field::find(bytes, 1).map_or(&[][..], |field| field.bytes));
                meta
            }
            Encoded::Json(value) => {
                let text = |field| value["metadata"][field].as_str().unwrap_or_default().to_owned();
                Meta {
                    name: text("name"),
                    namespace: text("namespace"),
                    uid: text("uid"),
                    resource_version: text("resourceVersion"),
                    ..Meta::default()
                }
            }
        }
    }
}

fn text_as_bytes<'de, D: serde::Deserializer<'de>>(input: D) -> Result<BTreeMap<String, Vec<u8>>, D::Error> {
    let texts = BTreeMap::<String, String>::deserialize(input)?;
    Ok(texts.into_iter().map(|(key, text)| (key, text.into_bytes())).collect())
}

#[derive(Message, Deserialize)]
#[serde(try_from = "String")]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

impl TryFrom<String> for Time {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Time, Self::Error> {
        let time: jiff::Timestamp =
            text.parse().map_err(|_| "expected a time such as 2024-01-31T12:00:00Z")?;
        Ok(Time { seconds: time.as_second() })
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Namespace {}

impl Wire for Namespace {
    fn validate(self, meta: &Meta, _: &mut Check) -> Option<Object> {
        let labels = meta.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        Some(Object::Namespace(cluster::Namespace {
            name: meta.name.as_str().into(),
            labels: labels.chain([(NAMESPACE_NAME, meta.name.as_str())]).collect(),
        }))
    }
}
