//! Objects with the fields that a real cluster's have, since an agent has to read past them.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use podwire_model::addr::stable_hash;
use serde_json::{Value, json};

const SOME_TIME: &str = "2025-01-31T12:00:00Z";

pub fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels},
           "status": {"phase": "Active"}})
}

pub fn node(name: &str, address: Ipv4Addr, pods: Ipv4Net) -> Value {
    let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                        "topology.kubernetes.io/zone": format!("zone-{}", address.to_bits() % 3)});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
           "spec": {"podCIDR": pods.to_string(), "podCIDRs": [pods.to_string()]},
           "status": {"addresses": [{"type": "InternalIP", "address": address}],
                      "conditions": [{"type": "Ready", "status": "True"}]}})
}

/// A pod of the Deployment `app`, about 4 kB long, that listens on the port `http`, 8080. It is Pending
/// without an address.
pub fn pod(namespace: &str, app: &str, name: &str, node: &str, address: Option<Ipv4Addr>) -> Value {
    let hash = format!("{:010x}", stable_hash(format!("{namespace}/{app}").as_bytes()) >> 24);
    let digest = format!("{:016x}", stable_hash(name.as_bytes())).repeat(4);
    let image = format!("registry.example.org/{namespace}/{app}:1.24.3");
    let mount = json!([{"name": "kube-api-access", "readOnly": true,
                        "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]);
    let variables = ["LOG_LEVEL", "DATABASE_URL", "CACHE_URL", "OTEL_EXPORTER_OTLP_ENDPOINT", "FEATURES"];
    let managed =
        Value::from_iter(variables.map(|name| {
            (format!("k:{{\"name\":\"{name}\"}}"), json!({".": {}, "f:name": {}, "f:value": {}}))
        }));
    let manager = |manager| {
        json!({"manager": manager, "operation": "Update", "apiVersion": "v1", "time": SOME_TIME, "fieldsType": "FieldsV1",
               "fieldsV1": {"f:spec": {"f:containers": {"k:{\"name\":\"main\"}": {"f:env": managed}}}}})
    };
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": SOME_TIME}));
    let running = |address| {
        json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": conditions,
            "qosClass": "Burstable", "startTime": SOME_TIME,
            "containerStatuses": [{"name": "main", "ready": true, "started": true, "restartCount": 0,
                "state": {"running": {"startedAt": SOME_TIME}}, "image": image, "volumeMounts": mount,
                "imageID": format!("{image}@sha256:{digest}"), "containerID": format!("containerd://{digest}")}]})
    };
    json!({"apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "generateName": format!("{app}-{hash}-"),
            "labels": {"app": app, "app.kubernetes.io/name": app, "app.kubernetes.io/part-of": namespace,
                       "app.kubernetes.io/version": "1.24.3", "pod-template-hash": hash},
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": digest},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"),
                                 "uid": format!("{hash:.8}-0000-4000-8000-000000000000"), "controller": true}],
            "managedFields": (["kube-controller-manager", "kubelet"].map(manager))},
        "spec": {"nodeName": node, "serviceAccountName": "default",
            "containers": [{"name": "main", "image": image, "volumeMounts": mount,
                "ports": [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
                "env": variables.map(|name| json!({"name": name, "value": format!("http://{app}.{namespace}.svc:8080")})),
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
                "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}}}],
            "volumes": [{"name": "kube-api-access",
                         "projected": {"sources": [{"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}}]}}]},
        "status": address.map_or(json!({"phase": "Pending"}), running)})
}
