//! Parts that several kinds have.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use prost::Message;
use serde::Deserialize;
use serde::de::Error;

/// The status of a Service or of an Ingress.
#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BalancerStatus {
    #[prost(message, required, tag = "1")]
    pub load_balancer: Balancer,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Balancer {
    #[prost(message, repeated, tag = "1")]
    pub ingress: Vec<BalancerAddress>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BalancerAddress {
    #[prost(string, tag = "1")]
    pub ip: String,
    #[prost(string, tag = "2")]
    pub hostname: String,
    #[prost(string, tag = "3")]
    pub ip_mode: String,
}

/// Kubernetes' `IntOrString`.
#[derive(Message, Deserialize)]
#[serde(from = "Written")]
pub struct NumberOrName {
    #[prost(bool, tag = "1")]
    pub is_name: bool,
    #[prost(int32, tag = "2")]
    pub number: i32,
    #[prost(string, tag = "3")]
    pub name: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a port's number or name")]
pub enum Written {
    Number(i32),
    Name(String),
}

impl From<Written> for NumberOrName {
    fn from(written: Written) -> NumberOrName {
        match written {
            Written::Number(number) => NumberOrName { is_name: false, number, name: String::new() },
            Written::Name(name) => NumberOrName { is_name: true, number: 0, name },
        }
    }
}

/// A Secret's data. The error quotes none of it.
pub fn base64<'de, D: serde::Deserializer<'de>>(input: D) -> Result<BTreeMap<String, Vec<u8>>, D::Error> {
    let data = BTreeMap::<String, ByteString>::deserialize(input).map_err(|_| Error::custom("not base64"))?;
    Ok(data.into_iter().map(|(key, ByteString(bytes))| (key, bytes)).collect())
}
