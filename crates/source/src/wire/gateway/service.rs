//! Services as Gateways see them: a backend's protocols, and the Service that gives a Gateway its address.

use std::collections::BTreeMap;

use podwire_model::http::BackendProtocol;
use podwire_model::http::gateway::{Entrance, LOCAL_PORTS, ServiceNotes, service_name};
use podwire_model::{Name, ObjectName};
use prost::Message;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::wire::check::is_name;
use crate::wire::{BalancerStatus, Encoded, Meta, NumberOrName, decode, parse_address};

/// The label of a Gateway's Service, with the version of what is written here.
pub const FORMAT: (&str, &str) = ("podwire.io/gateway-service", "1");
/// Annotations: the Gateway, and the keys that came from the template.
const SERVES: &str = "podwire.io/gateway";
pub const COPIED: &str = "podwire.io/copied-annotations";

/// Parts of the keys of annotations that belong to one Service alone, such as those that name its address.
const NOT_COPIED: [&str; 17] = [
    "podwire.io/",
    "helm.sh/",
    "kubectl.kubernetes.io/",
    "argoproj.io/",
    "external-dns.",
    "cloud.google.com/neg",
    "loadBalancerIPs",
    "allow-shared-ip",
    "ip-allocated-from-pool",
    "eip-allocations",
    "-addresses",
    "balancer-ipv",
    "balancer-name",
    "balancer-id",
    "balancer-hostname",
    "pip-name",
    "dns-label-name",
];

/// A Service with the label. Only those are decoded a second time for this.
#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Marked {
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: BalancerStatus,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Spec {
    #[prost(message, repeated, tag = "1")]
    ports: Vec<Port>,
    #[prost(string, tag = "4")]
    r#type: String,
    #[prost(string, repeated, tag = "18")]
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    #[prost(uint32, tag = "3")]
    port: u32,
    #[prost(message, required, tag = "4")]
    target_port: NumberOrName,
}

impl Marked {
    pub fn decode(meta: &Meta, encoded: Encoded<'_>) -> Option<Marked> {
        meta.labels.get(FORMAT.0).filter(|&version| version == FORMAT.1)?;
        decode(encoded).ok()
    }

    fn read(self, meta: &Meta) -> Option<Entrance> {
        let (namespace, name) = meta.annotation(SERVES)?.split_once('/')?;
        let gateway = Some(ObjectName::new(namespace, name)).filter(|it| service_name(it) == meta.name)?;
        let ports = self.spec.ports.iter().filter_map(|it| {
            let local =
                u16::try_from(it.target_port.number).ok().filter(|local| LOCAL_PORTS.contains(local))?;
            Some((u16::try_from(it.port).ok()?, local))
        });
        let assigned = self.status.load_balancer.ingress.iter().flat_map(|it| [&it.ip, &it.hostname]);
        let addresses: Vec<&String> = match self.spec.r#type.as_str() {
            "LoadBalancer" => assigned.collect(),
            _ => self.spec.cluster_ips.iter().collect(),
        };
        let addresses = addresses.into_iter().filter(|it| parse_address(it).is_some() || is_name(it));
        Some(Entrance {
            gateway,
            version: meta.resource_version.as_str().into(),
            ports: ports.collect(),
            addresses: addresses.map(Name::from).collect(),
        })
    }
}

/// `ports` are the TCP ports, each with its `appProtocol`.
pub fn notes<'a>(
    meta: &Meta,
    ports: impl Iterator<Item = (i32, &'a str)>,
    marked: Option<Marked>,
) -> Option<Box<ServiceNotes>> {
    let protocols = ports.filter_map(|(port, text)| {
        let protocol = match text {
            "" | "http" | "HTTP" | "tcp" | "TCP" | "kubernetes.io/ws" => return None,
            "kubernetes.io/h2c" | "grpc" | "http2" => Ok(BackendProtocol { http2: true, tls: false }),
            "kubernetes.io/wss" | "https" | "HTTPS" => Ok(BackendProtocol { http2: false, tls: true }),
            other => Err(other.into()),
        };
        Some((u16::try_from(port).ok()?, protocol))
    });
    let notes =
        ServiceNotes { protocols: protocols.collect(), entrance: marked.and_then(|it| it.read(meta)) };
    (notes != ServiceNotes::default()).then(|| Box::new(notes))
}

/// A Gateway's Service, exposed in the same way as `template`, which is the Ingresses' and becomes its owner.
/// What the template lacks is null, so this is also a merge patch.
pub fn service_for(template: &Value, gateway: &ObjectName, ports: &BTreeMap<u16, u16>) -> Value {
    let (metadata, like) = (&template["metadata"], &template["spec"]);
    let written = metadata["annotations"].as_object().cloned().unwrap_or_default().into_iter();
    let mut annotations: Map<_, _> =
        written.filter(|(key, _)| !NOT_COPIED.iter().any(|part| key.contains(part))).collect();
    let copied = Vec::from_iter(annotations.keys().map(String::as_str)).join(",");
    annotations.insert(COPIED.into(), copied.into());
    annotations.insert(SERVES.into(), gateway.to_string().into());
    // A port keeps its node port for as long as it keeps its name.
    let port = |(port, local)| json!({"name": format!("port-{port}"), "port": port, "targetPort": local});
    let exposed = like["type"] == "LoadBalancer" || like["type"] == "NodePort";
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": service_name(gateway),
            "namespace": metadata["namespace"],
            "labels": {FORMAT.0: FORMAT.1},
            "annotations": annotations,
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Service", "name": metadata["name"], "uid": metadata["uid"]},
            ],
        },
        "spec": {
            "type": like["type"],
            "selector": like["selector"],
            "ipFamilyPolicy": like["ipFamilyPolicy"],
            "externalTrafficPolicy": exposed.then(|| &like["externalTrafficPolicy"]),
            "loadBalancerClass": like["loadBalancerClass"],
            "loadBalancerSourceRanges": like["loadBalancerSourceRanges"],
            "ports": Vec::from_iter(ports.iter().map(port)),
        },
    })
}
