//! The Ingresses of one class, each with a host and a Service of its own.

use podwire_e2e::host_addresses;
use serde_json::{Value, json};

pub const NAMESPACE: &str = "default";
/// All endpoints are ports of one server, on the proxy's own node.
pub const BACKEND_PORTS: [u16; 3] = [9001, 9002, 9003];

#[derive(Clone, Copy)]
pub struct Routes {
    pub class: &'static str,
    pub node: &'static str,
    pub hosts: u32,
    /// Of each host.
    pub paths: u32,
}

impl Routes {
    pub fn count(&self) -> u32 {
        self.hosts * self.paths
    }

    pub fn host(&self, number: u32) -> String {
        format!("{}.example.org", self.name(number))
    }

    fn name(&self, number: u32) -> String {
        format!("{}-{number}", self.class)
    }

    pub fn path(number: u32) -> String {
        format!("/api/part{number}")
    }

    pub fn objects(self) -> impl Iterator<Item = Value> {
        (0..self.hosts).flat_map(move |number| self.backend(number).chain([self.ingress(number)]))
    }

    pub fn ingress(&self, number: u32) -> Value {
        let backend = json!({"service": {"name": self.name(number), "port": {"number": 80}}});
        let paths = (0..self.paths)
            .map(|it| json!({"path": Routes::path(it), "pathType": "Prefix", "backend": backend}));
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
            "metadata": {"name": self.name(number), "namespace": NAMESPACE},
            "spec": {"ingressClassName": self.class,
                     "rules": [{"host": self.host(number), "http": {"paths": Value::from_iter(paths)}}]},
        })
    }

    fn backend(self, number: u32) -> impl Iterator<Item = Value> {
        let name = self.name(number);
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": NAMESPACE},
            "spec": {"clusterIP": "None", "clusterIPs": ["None"], "ipFamilies": ["IPv4"],
                     "ports": [{"name": "http", "port": 80}]},
        });
        let slices = BACKEND_PORTS.map(|port| {
            json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": format!("{name}-{port}"), "namespace": NAMESPACE,
                             "labels": {"kubernetes.io/service-name": name}},
                "ports": [{"name": "http", "port": port}],
                "endpoints": [{"addresses": [host_addresses(self.node)[0]], "conditions": {"ready": true}}],
            })
        });
        [service].into_iter().chain(slices)
    }
}
