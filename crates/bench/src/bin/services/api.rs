//! Writes the Services and their slices.

use std::net::Ipv4Addr;

use anyhow::Result;
use podwire_bench::load::{JSON_PATCH, Store};
use podwire_bench::objects;
use podwire_e2e::Cluster;
use serde_json::{Value, json};

use crate::wire::{BACKEND_PORT, SERVICE_PORT};

const ENDPOINTS: u32 = 5;
const NAMESPACES: u32 = 100;

pub fn cluster_ip(service: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 97, 0, 1).to_bits() + service)
}

pub fn dns_name(service: u32) -> String {
    format!("s{service}.{}.svc.cluster.local", namespace(service))
}

fn namespace(service: u32) -> String {
    format!("team{}", service % NAMESPACES)
}

pub struct Api {
    store: Store,
    pub services: u32,
    /// No endpoint's address is used twice.
    next_address: u32,
}

impl Api {
    pub fn connect(cluster: &Cluster) -> Result<Api> {
        let store = Store::connect(cluster)?;
        store.put((0..NAMESPACES).map(|n| objects::namespace(&namespace(n), json!({}))))?;
        Ok(Api { store, services: 0, next_address: Ipv4Addr::new(10, 128, 0, 1).to_bits() })
    }

    /// Not through the API server, whose address allocator takes time in proportion to the Services
    /// that it has, for each new one.
    pub fn grow_to(&mut self, services: u32) -> Result<()> {
        let first_address = |service| self.next_address + (service - self.services) * ENDPOINTS;
        self.store.put(
            (self.services..services).flat_map(|service| stored_objects(service, first_address(service))),
        )?;
        self.next_address = first_address(services);
        self.services = services;
        Ok(())
    }

    /// Replaces one endpoint of a Service. Returns the new address, as soon as the API server has answered.
    pub fn replace_endpoint(&mut self, service: u32) -> Result<Ipv4Addr> {
        let (namespace, address) = (namespace(service), self.next_address);
        self.next_address += 1;
        let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
                           "metadata": {"name": format!("s{service}"), "namespace": namespace}});
        let patch =
            json!([{"op": "replace", "path": "/endpoints/0", "value": endpoint(&namespace, address)}]);
        self.store.patch(&slice, JSON_PATCH, &patch)?;
        Ok(address.into())
    }
}

/// A Service, its address and its slice, as the API server would have stored them.
fn stored_objects(service: u32, first_address: u32) -> [Value; 3] {
    let (name, namespace, ip) = (format!("s{service}"), namespace(service), cluster_ip(service));
    let metadata = |name: &str, namespace: Option<&str>, labels: Value| json!({"name": name, "namespace": namespace, "labels": labels});
    let allocated = json!({"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io", "ipaddress.kubernetes.io/ip-family": "IPv4"});
    let address = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IPAddress", "metadata": metadata(&ip.to_string(), None, allocated),
        "spec": {"parentRef": {"group": "", "resource": "services", "namespace": namespace, "name": name}},
    });
    let object = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": metadata(&name, Some(&namespace), json!({})),
        "spec": {
            "clusterIP": ip, "clusterIPs": [ip], "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack",
            "ports": [{"name": "http", "port": SERVICE_PORT, "targetPort": BACKEND_PORT}],
        },
    });
    let endpoints: Vec<Value> =
        (first_address..first_address + ENDPOINTS).map(|address| endpoint(&namespace, address)).collect();
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": metadata(&name, Some(&namespace), json!({"kubernetes.io/service-name": name})),
        "addressType": "IPv4", "ports": [{"name": "http", "port": BACKEND_PORT}], "endpoints": endpoints,
    });
    [address, object, slice]
}

/// With the fields that the real controller writes, since every proxy has to read past them.
fn endpoint(namespace: &str, address: u32) -> Value {
    json!({
        "addresses": [Ipv4Addr::from_bits(address)],
        "conditions": {"ready": true, "serving": true, "terminating": false},
        "nodeName": format!("worker{}", address % 500),
        "targetRef": {
            "kind": "Pod", "namespace": namespace, "name": format!("pod-{address:x}"),
            "uid": format!("{address:08x}-0000-4000-8000-000000000000"),
        },
    })
}
