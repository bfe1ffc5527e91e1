//! Pods.

use podwire_model::cluster::{self, Object};
use prost::Message;
use serde::Deserialize;

use super::check::plural_or_singular;
use super::{Check, Meta, Wire};

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Pod {
    #[prost(message, tag = "1")]
    metadata: Option<Meta>,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "1")]
    phase: String,
    #[prost(string, tag = "6")]
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[prost(message, repeated, tag = "12")]
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct PodIp {
    #[prost(string, tag = "1")]
    ip: String,
}

impl Wire for Pod {
    fn take_meta(&mut self) -> Option<Meta> {
        self.metadata.take()
    }

    fn validate(self, _: &Meta, check: &mut Check) -> Option<Object> {
        let Status { phase, pod_ip, pod_ips } = self.status;
        // A finished pod still shows its address, which another pod may have by now.
        if phase == "Succeeded" || phase == "Failed" {
            return None;
        }
        let pod_ips: Vec<String> = pod_ips.into_iter().map(|entry| entry.ip).collect();
        let addresses = check.addresses("status.podIPs", plural_or_singular(&pod_ips, &pod_ip));
        Some(Object::Pod(cluster::Pod { name: check.name(), addresses }))
    }
}
