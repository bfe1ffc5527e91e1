//! Fills a real API server with many objects, quickly.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Request;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use podwire_e2e::{Cluster, Netns, eventually};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

/// On the testbed's control host.
const ETCD: &str = "http://127.0.0.1:2379";
/// etcd takes 128 operations and 1.5 MiB at once.
const OBJECTS_PER_TRANSACTION: usize = 120;

pub const JSON_PATCH: &str = "application/json-patch+json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";

/// Every call moves the calling thread into the network of the control host.
pub struct Store {
    runtime: Runtime,
    api: kube::Client,
    etcd: kube::Client,
    network: Netns,
}

impl Store {
    pub fn connect(cluster: &Cluster) -> Result<Store> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (api, etcd) = runtime.block_on(async {
            let file = Kubeconfig::read_from(cluster.kubeconfig())?;
            let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
            config.proxy_url = None;
            anyhow::Ok((kube::Client::try_from(config)?, kube::Client::try_from(Config::new(ETCD.parse()?))?))
        })?;
        Ok(Store { runtime, api, etcd, network: cluster.network_of("control")? })
    }

    /// Writes straight into etcd, which is many times quicker than the API server. Objects need their
    /// `apiVersion` and `kind`, and get no admission. Returns once the server's cache has them all.
    pub fn put(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let (mut objects, mut last_of_kind) =
            (objects.into_iter().peekable(), std::collections::BTreeMap::new());
        let created = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
        while objects.peek().is_some() {
            let mut puts = Vec::new();
            for mut object in objects.by_ref().take(OBJECTS_PER_TRANSACTION) {
                let (key, path) = places(&object)?;
                if object["metadata"]["creationTimestamp"].is_null() {
                    object["metadata"]["creationTimestamp"] = json!(created);
                }
                object["metadata"]["uid"] = json!(uid(&key));
                last_of_kind.insert(object["kind"].to_string(), path);
                let [key, value] = [key, object.to_string()].map(|text| STANDARD.encode(text));
                puts.push(json!({"requestPut": {"key": key, "value": value}}));
            }
            let body = serde_json::to_vec(&json!({"success": puts}))?;
            self.send(&self.etcd, Request::post("/v3/kv/txn").body(body)?)?;
        }
        for path in last_of_kind.values() {
            // Version 0 asks the server's cache, which agents are served from.
            let ask = || Request::get(format!("{path}?resourceVersion=0")).body(Vec::new());
            eventually(600, "the API server's cache", || self.send(&self.api, ask()?))?;
        }
        Ok(())
    }

    /// Through the API server. Returns as soon as that has answered.
    pub fn patch(&self, object: &Value, format: &str, patch: &Value) -> Result<()> {
        let request = Request::patch(places(object)?.1).header("content-type", format);
        self.send(&self.api, request.body(serde_json::to_vec(patch)?)?)
    }

    fn send(&self, to: &kube::Client, request: Request<Vec<u8>>) -> Result<()> {
        self.network.enter()?;
        Ok(self.runtime.block_on(to.request_text(request)).map(drop)?)
    }
}

/// The uid that [`Store::put`] gives the object under this key in etcd.
fn uid(key: &str) -> String {
    let hash = podwire_model::addr::stable_hash(key.as_bytes());
    format!("{:08x}-0000-4000-8000-0000{:08x}", hash >> 32, hash as u32)
}

/// An object's key in etcd, and its path on the API server.
fn places(object: &Value) -> Result<(String, String)> {
    let text =
        |pointer| object.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer}"));
    let (version, name) = (text("/apiVersion")?, text("/metadata/name")?);
    let resource = match text("/kind")? {
        "NetworkPolicy" => "networkpolicies".into(),
        "IPAddress" => "ipaddresses".into(),
        "Ingress" => "ingresses".into(),
        kind => kind.to_ascii_lowercase() + "s",
    };
    let prefix = match resource.as_str() {
        "services" => "services/specs",
        "nodes" => "minions",
        "ingresses" => "ingress",
        other => other,
    };
    let root = if version == "v1" { "api" } else { "apis" };
    Ok(match text("/metadata/namespace") {
        Ok(namespace) => (
            format!("/registry/{prefix}/{namespace}/{name}"),
            format!("/{root}/{version}/namespaces/{namespace}/{resource}/{name}"),
        ),
        Err(_) => (format!("/registry/{prefix}/{name}"), format!("/{root}/{version}/{resource}/{name}")),
    })
}

/// The API server works through new objects for a while, and must not take a contender's CPU.
pub fn wait_until_idle(cluster: &Cluster) -> Result<()> {
    let stat = cluster.proc_of("control", "kube-apiserver")?.join("stat");
    let ticks = || -> Result<u64> {
        let text = std::fs::read_to_string(&stat)?;
        text.split(' ').skip(13).take(2).map(|field| Ok(field.parse::<u64>()?)).sum()
    };
    eventually(600, "the API server to be idle", || {
        let before = ticks()?;
        std::thread::sleep(Duration::from_secs(2));
        let percent = (ticks()? - before) / 2;
        ensure!(percent < 20, "it uses {percent}% of a core");
        Ok(())
    })
}

/// The most memory that a daemon has held, in MiB.
pub fn peak_mib(cluster: &Cluster, host: &str, daemon: &str) -> Result<f64> {
    crate::memory_mib(cluster.proc_of(host, daemon)?, "VmHWM")
        .with_context(|| format!("{daemon} on {host} has ended"))
}
