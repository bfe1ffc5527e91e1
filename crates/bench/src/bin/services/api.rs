//! Writes the Services and their slices.

use std::net::Ipv4Addr;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Request;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use podwire_e2e::{Cluster, Netns};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::wire::{BACKEND_PORT, SERVICE_PORT};

const ENDPOINTS: u32 = 5;
const NAMESPACES: u32 = 100;
const AT_ONCE: usize = 16;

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
    network: Netns,
    pub services: u32,
    /// No endpoint's address is used twice.
    next_address: u32,
}

impl Api {
    pub fn connect(cluster: &Cluster) -> Result<Api> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(cluster.kubeconfig())?;
            let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
            config.proxy_url = None;
            anyhow::Ok(kube::Client::try_from(config)?)
        })?;
        let next_address = Ipv4Addr::new(10, 128, 0, 1).to_bits();
        let api = Api { runtime, client, network: cluster.network_of("control")?, services: 0, next_address };
        api.create(
            (0..NAMESPACES)
                .map(|n| ("/api/v1/namespaces".into(), json!({"metadata": {"name": namespace(n)}}))),
        )?;
        Ok(api)
    }

    fn create(&self, objects: impl Iterator<Item = (String, Value)>) -> Result<()> {
        let requests = stream::iter(objects).map(|(path, object)| async move {
            let request = Request::post(path).header("content-type", "application/json");
            self.client.request_text(request.body(serde_json::to_vec(&object)?)?).await?;
            anyhow::Ok(())
        });
        self.network.enter()?;
        self.runtime.block_on(requests.buffer_unordered(AT_ONCE).try_collect())
    }

    pub fn grow_to(&mut self, services: u32) -> Result<()> {
        let objects = (self.services..services).flat_map(|service| {
            let (name, namespace) = (format!("s{service}"), namespace(service));
            let first = self.next_address + (service - self.services) * ENDPOINTS;
            let endpoints: Vec<Value> = (first..first + ENDPOINTS).map(|address| endpoint(&namespace, address)).collect();
            let spec = json!({
                "clusterIP": cluster_ip(service),
                "ports": [{"name": "http", "port": SERVICE_PORT, "targetPort": BACKEND_PORT}],
            });
            let slice = json!({
                "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
                "addressType": "IPv4", "ports": [{"name": "http", "port": BACKEND_PORT}], "endpoints": endpoints,
            });
            [
                (format!("/api/v1/namespaces/{namespace}/services"), json!({"metadata": {"name": name}, "spec": spec})),
                (slices(&namespace), slice),
            ]
        });
        self.create(objects)?;
        self.next_address += (services - self.services) * ENDPOINTS;
        self.services = services;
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
