//! Nodes.

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::cluster::{self, Object};
use podwire_model::host::MTU_ANNOTATION;
use prost::Message;
use serde::Deserialize;

use super::check::{MTU_RANGE, Quoted, plural_or_singular, special};
use super::{Check, Meta, Wire};

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const ANNOTATION_PREFIXES: [&str; 2] = ["podwire.io/", "flannel.alpha.coreos.com/"];
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Node {
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Spec {
    #[prost(string, tag = "1")]
    #[serde(rename = "podCIDR")]
    pod_cidr: String,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<Taint>,
    #[prost(string, repeated, tag = "7")]
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Taint {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "5")]
    addresses: Vec<Address>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Condition {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(string, tag = "2")]
    status: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Address {
    #[prost(string, tag = "1")]
    r#type: String,
    #[prost(string, tag = "2")]
    address: String,
}

impl Status {
    fn has(&self, condition: &str, status: &str) -> bool {
        self.conditions.iter().any(|known| known.r#type == condition && known.status == status)
    }

    fn addresses(&self, wanted: &'static str) -> impl Iterator<Item = &String> {
        self.addresses.iter().filter(move |entry| entry.r#type == wanted).map(|entry| &entry.address)
    }
}

impl Wire for Node {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let Node { spec, status } = self;
        let addresses = status.addresses("InternalIP").chain(status.addresses("ExternalIP"));
        Some(Object::Node(cluster::Node {
            name: meta.name.as_str().into(),
            created: meta.created(),
            addresses: check.addresses("status.addresses", addresses),
            pod_ranges: pod_ranges(&spec, check),
            zone: meta.labels.get(ZONE_LABEL).filter(|zone| !zone.is_empty()).map(Into::into),
            ready: status.has("Ready", "True"),
            leaving: meta.deletion_timestamp.is_some()
                || spec.taints.iter().any(|taint| taint.key == AUTOSCALER_TAINT),
            mtu: meta.annotation(MTU_ANNOTATION).and_then(|text| mtu(text, check)),
            network_available: status.has("NetworkUnavailable", "False"),
            network_unavailable: status.has("NetworkUnavailable", "True"),
            annotations: ANNOTATION_PREFIXES
                .iter()
                .flat_map(|prefix| meta.annotations_under(prefix))
                .collect(),
            labels: meta.labels.iter().collect(),
        }))
    }
}

fn pod_ranges(spec: &Spec, check: &mut Check) -> Vec<IpNet> {
    let mut ranges: Vec<IpNet> = Vec::new();
    for text in plural_or_singular(&spec.pod_cidrs, &spec.pod_cidr) {
        let Some(range) = check.range("spec.podCIDRs", text) else { continue };
        let family = Family::of_range(range);
        let fault = if let Some(what) = special(range.network()) {
            format!("starts at {what}")
        } else if range.max_prefix_len() - range.prefix_len() < 2 {
            "has no room for a gateway and a pod".into()
        } else if ranges.iter().any(|&earlier| Family::of_range(earlier) == family) {
            format!("is a second {family} range")
        } else {
            ranges.push(range);
            continue;
        };
        let fix = "register the Node again, with one range of each family from the cluster's pod network";
        check.refuse("InvalidRange", format!("{range} in spec.podCIDRs {fault}"), fix);
    }
    ranges
}

fn mtu(text: &str, check: &mut Check) -> Option<u32> {
    let mtu = text.parse().ok().filter(|mtu| MTU_RANGE.contains(mtu));
    if mtu.is_none() {
        let cause = format!("the annotation {MTU_ANNOTATION} is {}, which is no MTU", Quoted(text));
        check.refuse("InvalidMTU", cause, "remove it; the node's agent writes it");
    }
    mtu
}
