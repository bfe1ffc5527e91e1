//! A control plane with two controllers, and short ways to write and read its objects.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use podwire_e2e::{API_SERVER, Cluster, Options, built, eventually, in_repository};
use serde_json::{Value, json};

pub const HOSTS: [&str; 2] = ["node1", "node2"];
pub const DAEMON: &str = "controller";
pub const NAMESPACE: &str = "shop";
pub const PATIENCE: u64 = 90;
/// It begins with the nodes' own addresses, .11 and .12.
const CHART_POOL: &str = "--set=loadBalancer.addresses={192.168.77.11-192.168.77.110,fd00:77::1:0/112}";
/// For its account. Its Service takes no address from the pool.
const INGRESS: &str = "--set=ingress.enabled=true,ingress.service.type=ClusterIP";

pub struct Plane {
    pub cluster: Cluster,
}

impl Plane {
    pub fn new() -> Result<Plane> {
        let binary = built("PODWIRE_BINARY", "dist/podwire")?;
        let options = Options { nodes: 2, dual_stack: true, control_plane_only: true, ..Options::default() };
        let cluster = Cluster::up("controller", options)?;
        let chart = in_repository("charts/podwire").display().to_string();
        let required = format!("--set=image.repository=podwire,image.tag=dev,apiServer={API_SERVER}");
        cluster.helm(&["install", "podwire", &chart, "-n", "kube-system", &required, CHART_POOL, INGRESS])?;
        cluster.kubectl(&["create", "namespace", NAMESPACE])?;

        let settings = cluster.directory().join("settings.json").display().to_string();
        let map = cluster.get(&["-n", "kube-system", "configmap", "podwire-agent"])?;
        fs::write(&settings, map["data"]["settings.json"].as_str().context("the chart has no settings")?)?;
        let kubeconfig = kubeconfig_of(&cluster, "podwire-controller", &[])?;
        for host in HOSTS {
            let files = ["--config", &settings, "--kubeconfig", &kubeconfig];
            let program = [&binary, "controller", "--node", host, "--lease-seconds", "5"];
            cluster.start(host, DAEMON, &[&program[..], &files].concat())?;
        }
        let plane = Plane { cluster };
        plane.roles().with_context(|| plane.logs())?;
        Ok(plane)
    }

    pub fn clear(&self) -> Result<()> {
        let kinds = "services,ipaddresspools.podwire.io,bgppeers.podwire.io,l2advertisements.podwire.io";
        self.cluster.kubectl(&["-n", NAMESPACE, "delete", "--all", "--wait=false", kinds]).map(drop)
    }

    pub fn logs(&self) -> String {
        let log = |host| self.cluster.log(host, DAEMON).unwrap_or_else(|error| error.to_string());
        let end = |log: String| {
            Vec::from_iter(log.lines().rev().take(25)).into_iter().rev().collect::<Vec<_>>().join("\n")
        };
        HOSTS.map(|host| format!("{host}:\n{}\n", end(log(host)))).concat()
    }

    /// The whole answer of a controller's health port.
    pub fn probe(&self, host: &str, path: &str) -> Result<String> {
        let mut stream =
            self.cluster.network_of(host)?.run(|| Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, 10457))?))?;
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    }

    pub fn await_answer(&self, host: &str, path: &str, parts: &[&str]) -> Result<()> {
        eventually(PATIENCE, &format!("{path} on {host} to say {parts:?}"), || {
            let answer = self.probe(host, path)?;
            ensure!(parts.iter().all(|part| answer.contains(part)), "it says {answer}");
            Ok(())
        })
    }

    /// The holder of the Lease, and the one that stands by.
    pub fn roles(&self) -> Result<[&'static str; 2]> {
        eventually(PATIENCE, "one holder and one standby", || {
            let [first, second] = HOSTS;
            let roles =
                if self.probe(first, "/readyz")?.contains("holding") { HOSTS } else { [second, first] };
            let [holder, standby] = roles.map(|host| self.probe(host, "/readyz"));
            let (holder, standby) = (holder?, standby?);
            ensure!(holder.contains("holding") && standby.contains(roles[0]), "{holder}\n{standby}");
            Ok(roles)
        })
    }

    pub fn services(&self) -> Result<BTreeMap<String, Value>> {
        let list = self.cluster.get(&["-n", NAMESPACE, "services"])?;
        Ok(items(&list["items"]).map(|it| (text(&it["metadata"]["name"]).into(), it.clone())).collect())
    }

    /// Each Service's addresses, with spaces between them.
    pub fn addresses(&self) -> Result<BTreeMap<String, String>> {
        let of = |service: &Value| {
            let ingress = items(&service["status"]["loadBalancer"]["ingress"]);
            ingress.map(|entry| text(&entry["ip"])).collect::<Vec<_>>().join(" ")
        };
        Ok(self.services()?.into_iter().map(|(name, service)| (name, of(&service))).collect())
    }

    pub fn await_addresses(&self, wanted: &[(&str, &str)]) -> Result<()> {
        eventually(PATIENCE, &format!("the addresses {wanted:?}"), || {
            let all = self.addresses()?;
            ensure!(wanted.iter().all(|&(name, has)| all.get(name).is_some_and(|it| it == has)), "{all:?}");
            Ok(())
        })
    }

    /// For each object's name, an Event whose type, reason and message hold the text.
    pub fn await_events(&self, wanted: &[(&str, &str)]) -> Result<()> {
        eventually(PATIENCE, "Events", || {
            let events = self.cluster.get(&["events", "--all-namespaces"])?;
            for &(name, part) in wanted {
                // Without the uid, `kubectl describe` would not show it.
                let is_of_it = |event: &&Value| {
                    event["involvedObject"]["name"] == name && event["involvedObject"]["uid"].is_string()
                };
                let line =
                    |event: &Value| ["type", "reason", "message"].map(|key| text(&event[key])).join(" ");
                let lines: Vec<String> = items(&events["items"]).filter(is_of_it).map(line).collect();
                ensure!(lines.iter().any(|line| line.contains(part)), "{name} lacks {part:?} in {lines:?}");
            }
            Ok(())
        })
    }

    /// As another balancer would.
    pub fn assign(&self, service: &str, address: &str) -> Result<()> {
        let patch = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}).to_string();
        let command = ["-n", NAMESPACE, "patch", "service", service, "--subresource=status", "-p", &patch];
        self.cluster.kubectl(&command).map(drop)
    }
}

/// The path of one with a token of that service account. `binding` are flags of `kubectl create token`.
pub fn kubeconfig_of(cluster: &Cluster, account: &str, binding: &[&str]) -> Result<String> {
    let token = cluster.kubectl(&[&["-n", "kube-system", "create", "token", account], binding].concat())?;
    let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(cluster.kubeconfig())?)?;
    config["users"][0]["user"] = json!({"token": token.trim()});
    let path = cluster.directory().join(format!("{account}.conf"));
    fs::write(&path, config.to_string())?;
    Ok(path.display().to_string())
}

/// Of type LoadBalancer and on port 80, unless `spec` says otherwise.
pub fn service(name: &str, annotations: Value, spec: Value) -> Value {
    let mut service = json!({
        "apiVersion": "v1", "kind": "Service",
        "metadata": {"name": name, "namespace": NAMESPACE, "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]},
    });
    for (key, value) in spec.as_object().into_iter().flatten() {
        service["spec"][key] = value.clone();
    }
    service
}

pub fn plain(name: &str) -> Value {
    service(name, json!({}), json!({}))
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "podwire.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
