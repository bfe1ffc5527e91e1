//! Kubernetes objects, as JSON.

use std::net::IpAddr;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::probe::{PORTS, Protocol};
use crate::{Cluster, eventually};

pub const NAMESPACE: &str = "e2e";

pub fn create_namespace(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})])?;
    eventually(60, "the namespace's service account", || {
        cluster.get(&["-n", name, "serviceaccount", "default"])
    })
    .map(drop)
}

/// It only sleeps. The test process answers in its network, through `probe::Host`.
pub fn pod(name: &str, node: &str, app: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {"app": app}},
        "spec": {
            "nodeName": node, "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": "busybox:test"}],
        },
    })
}

/// Of both families, unless `spec` says otherwise.
pub fn service(namespace: &str, name: &str, mut spec: Value) -> Value {
    if spec["type"] != "ExternalName" && spec.get("ipFamilies").is_none() {
        spec["ipFamilyPolicy"] = "RequireDualStack".into();
    }
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

/// A Service's port, named `tcp` or `udp`, that leads to the pods' first port.
pub fn port(protocol: Protocol, number: u16) -> Value {
    json!({"name": protocol.name().to_lowercase(), "protocol": protocol.name(), "port": number, "targetPort": PORTS[0]})
}

pub fn slice(
    namespace: &str,
    service: &str,
    name: &str,
    family: &str,
    ports: &[Value],
    endpoints: &[Value],
) -> Value {
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": {"name": name, "namespace": namespace, "labels": {"kubernetes.io/service-name": service}},
        "addressType": family, "ports": ports, "endpoints": endpoints,
    })
}

/// A Service as the API server has it.
pub struct Service(pub Value);

impl Service {
    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn cluster_ips(&self) -> Vec<IpAddr> {
        addresses(texts(&self.0["spec"]["clusterIPs"]))
    }

    pub fn node_port(&self, protocol: Protocol) -> Result<u16> {
        let port = items(&self.0["spec"]["ports"]).find(|port| port["protocol"] == protocol.name());
        Ok(port
            .and_then(|port| port["nodePort"].as_u64())
            .context("the Service has no such NodePort")?
            .try_into()?)
    }
}

/// Nothing, if `list` is absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

pub fn addresses<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<IpAddr> {
    texts.filter_map(|text| text.parse().ok()).collect()
}
