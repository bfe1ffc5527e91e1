//! Writes the Services and their slices.

use std::net::Ipv4Addr;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Request;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use podwire_e2e::{Cluster, Netns, eventually};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::wire::{BACKEND_PORT, SERVICE_PORT};

const ENDPOINTS: u32 = 5;
const NAMESPACES: u32 = 100;
const AT_ONCE: usize = 16;
/// On the testbed's control host.
const ETCD: &str = "http://127.0.0.1:2379";
/// etcd takes 128 operations at once.
const SERVICES_PER_TRANSACTION: usize = 40;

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
    runtime: Runtime,
    client: kube::Client,
    etcd: kube::Client,
    network: Netns,
    pub services: u32,
    /// No endpoint's address is used twice.
    next_address: u32,
}

impl Api {
    pub fn connect(cluster: &Cluster) -> Result<Api> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (client, etcd) = runtime.block_on(async {
            let file = Kubeconfig::read_from(cluster.kubeconfig())?;
            let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
            config.proxy_url = None;
            anyhow::Ok((kube::Client::try_from(config)?, kube::Client::try_from(Config::new(ETCD.parse()?))?))
        })?;
        let next_address = Ipv4Addr::new(10, 128, 0, 1).to_bits();
        let api =
            Api { runtime, client, etcd, network: cluster.network_of("control")?, services: 0, next_address };
        api.post(
            &api.client,
            AT_ONCE,
            (0..NAMESPACES)
                .map(|n| ("/api/v1/namespaces".into(), json!({"metadata": {"name": namespace(n)}}))),
        )?;
        Ok(api)
    }

    fn post(
        &self,
        to: &kube::Client,
        at_once: usize,
        bodies: impl Iterator<Item = (String, Value)>,
    ) -> Result<()> {
        let requests = stream::iter(bodies).map(|(path, body)| async move {
            let request = Request::post(path).header("content-type", "application/json");
            to.request_text(request.body(serde_json::to_vec(&body)?)?).await?;
            anyhow::Ok(())
        });
        self.network.enter()?;
        self.runtime.block_on(requests.buffer_unordered(at_once).try_collect())
    }

    /// Writes straight into etcd, because the API server's address allocator takes time in proportion
    /// to the Services that it has, for each new one. Returns once the server has them all.
    pub fn grow_to(&mut self, services: u32) -> Result<()> {
        let new: Vec<u32> = (self.services..services).collect();
        let transactions = new.chunks(SERVICES_PER_TRANSACTION).map(|chunk| {
            let first_address = |service| self.next_address + (service - self.services) * ENDPOINTS;
            let objects = chunk.iter().flat_map(|&service| stored_objects(service, first_address(service)));
            let puts = objects.map(|(key, object)| {
                json!({"requestPut": {"key": STANDARD.encode(key), "value": STANDARD.encode(object.to_string())}})
            });
            ("/v3/kv/txn".into(), json!({"success": puts.collect::<Vec<_>>()}))
        });
        self.post(&self.etcd, 1, transactions)?;
        self.next_address += (services - self.services) * ENDPOINTS;
        self.services = services;

        let (last, namespace) = (services - 1, namespace(services - 1));
        for collection in [format!("/api/v1/namespaces/{namespace}/services"), slices(&namespace)] {
            // Version 0 asks the server's cache, which proxies are served from.
            let ask = || Request::get(format!("{collection}/s{last}?resourceVersion=0")).body(Vec::new());
            eventually(600, "the API server's cache", || {
                Ok(self.runtime.block_on(self.client.request_text(ask()?))?)
            })?;
        }
        Ok(())
    }

    /// Replaces one endpoint of a Service. Returns the new address, as soon as the API server has answered.
    pub fn replace_endpoint(&mut self, service: u32) -> Result<Ipv4Addr> {
        let (namespace, address) = (namespace(service), self.next_address);
        self.next_address += 1;
        let patch =
            json!([{"op": "replace", "path": "/endpoints/0", "value": endpoint(&namespace, address)}]);
        let request = Request::patch(format!("{}/s{service}", slices(&namespace)))
            .header("content-type", "application/json-patch+json")
            .body(serde_json::to_vec(&patch)?)?;
        self.network.enter()?;
        self.runtime.block_on(self.client.request_text(request))?;
        Ok(address.into())
    }
}

/// A Service, its address and its slice, under their keys, as the API server would have stored them.
fn stored_objects(service: u32, first_address: u32) -> [(String, Value); 3] {
    let (name, namespace, ip) = (format!("s{service}"), namespace(service), cluster_ip(service));
    let metadata = |kind: u8, name: &str, namespace: Option<&str>, labels: Value| {
        let uid = format!("{service:08x}-{kind:04x}-4000-8000-000000000000");
        let created = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        json!({"name": name, "namespace": namespace, "uid": uid, "creationTimestamp": created, "labels": labels})
    };
    let allocated = json!({"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io", "ipaddress.kubernetes.io/ip-family": "IPv4"});
    let address = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "IPAddress", "metadata": metadata(1, &ip.to_string(), None, allocated),
        "spec": {"parentRef": {"group": "", "resource": "services", "namespace": namespace, "name": name}},
    });
    let object = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": metadata(2, &name, Some(&namespace), json!({})),
        "spec": {
            "clusterIP": ip, "clusterIPs": [ip], "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack",
            "ports": [{"name": "http", "port": SERVICE_PORT, "targetPort": BACKEND_PORT}],
        },
    });
    let endpoints: Vec<Value> =
        (first_address..first_address + ENDPOINTS).map(|address| endpoint(&namespace, address)).collect();
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": metadata(3, &name, Some(&namespace), json!({"kubernetes.io/service-name": name})),
        "addressType": "IPv4", "ports": [{"name": "http", "port": BACKEND_PORT}], "endpoints": endpoints,
    });
    [
        (format!("/registry/ipaddresses/{ip}"), address),
        (format!("/registry/services/specs/{namespace}/{name}"), object),
        (format!("/registry/endpointslices/{namespace}/{name}"), slice),
    ]
}

fn slices(namespace: &str) -> String {
    format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices")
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
