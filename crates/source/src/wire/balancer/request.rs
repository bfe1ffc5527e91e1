//! What a Service of type LoadBalancer asks for. Only those Services are decoded a second time for it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use podwire_model::balancer::BalancerRequest;
use podwire_model::{Family, Name};
use prost::Message;
use serde::Deserialize;

use crate::wire::check::Quoted;
use crate::wire::{Meta, parse_address};

/// The first that a Service has counts.
const PREFIXES: [&str; 2] = ["metallb.io", "metallb.universe.tf"];

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Request {
    #[prost(message, required, tag = "2")]
    spec: Spec,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(btree_map = "string, string", tag = "2")]
    selector: BTreeMap<String, String>,
    #[prost(string, tag = "8")]
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: String,
    #[prost(string, tag = "17")]
    ip_family_policy: String,
    #[prost(string, tag = "21")]
    load_balancer_class: String,
}

impl Request {
    /// Nothing here is a problem yet, since the Service may be another balancer's.
    pub fn read(self, meta: &Meta, assigned: Vec<IpAddr>) -> BalancerRequest {
        let Request { spec } = self;
        let annotated = |name| annotation(meta, name).map(|(_, value)| Name::from(value));
        let requested = requested(&spec.load_balancer_ip, annotation(meta, "loadBalancerIPs"));
        BalancerRequest {
            uid: meta.uid.as_str().into(),
            version: meta.resource_version.as_str().into(),
            assigned,
            hostnames: Vec::new(),
            class: Some(Name::from(spec.load_balancer_class)).filter(|class| !class.is_empty()),
            labels: meta.labels.iter().collect(),
            selector: spec.selector.into_iter().collect(),
            addresses: requested.clone().unwrap_or_default(),
            unreadable: requested.err(),
            pool: annotated("address-pool"),
            sharing_key: annotated("allow-shared-ip"),
            allocated_from: annotated("ip-allocated-from-pool"),
            one_family_suffices: spec.ip_family_policy == "PreferDualStack",
        }
    }
}

/// With its whole key.
fn annotation<'a>(meta: &'a Meta, name: &str) -> Option<(String, &'a str)> {
    PREFIXES.iter().find_map(|prefix| {
        let key = format!("{prefix}/{name}");
        let value = meta.annotation(&key).filter(|value| !value.is_empty())?;
        Some((key, value))
    })
}

fn requested(in_spec: &str, annotated: Option<(String, &str)>) -> Result<Vec<IpAddr>, String> {
    let address = |place: &str, text: &str| {
        parse_address(text.trim()).ok_or_else(|| format!("{} in {place} is not an IP address", Quoted(text)))
    };
    let single = (!in_spec.is_empty()).then(|| address("spec.loadBalancerIP", in_spec)).transpose()?;
    let Some((key, list)) = annotated else { return Ok(Vec::from_iter(single)) };
    let place = format!("the annotation {key}");
    let mut addresses: Vec<IpAddr> = Vec::new();
    for text in list.split(',') {
        let address = address(&place, text)?;
        if addresses.iter().any(|&earlier| Family::of(earlier) == Family::of(address)) {
            return Err(format!("{place} has two {} addresses", Family::of(address)));
        }
        addresses.push(address);
    }
    match single {
        Some(single) if !addresses.contains(&single) => {
            Err(format!("spec.loadBalancerIP asks for {single}, and {place} for other addresses"))
        }
        _ => Ok(addresses),
    }
}
