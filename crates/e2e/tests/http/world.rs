//! The cluster, its backends, and short ways to ask both.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, ensure};
use podwire_e2e::{Cluster, Netns, Options, eventually};
use serde_json::{Value, json};

use crate::authority::Authority;
use crate::client::{Connection, Reply};
use crate::echo::Echo;

pub const INGRESS_PODS: &str = "--selector=app.kubernetes.io/name=podwire-ingress";
pub const VALUES: [&str; 2] = [
    "--set=loadBalancer.addresses={192.168.77.200-192.168.77.240,fd00:77::200-fd00:77::240}",
    "--set=ingress.shutdownDelaySeconds=5,httpPolicy.enabled=true",
];

pub struct World {
    pub outside: Netns,
    /// The ingress's IPv4 address.
    pub address: IpAddr,
    /// With its IPv6 address.
    pub addresses: Vec<IpAddr>,
    /// Ten in `default`, labelled `app=crowd`.
    pub pods: Vec<Pod>,
    pub echo: Echo,
    pub authority: Authority,
    next_port: AtomicU16,
    pub cluster: Cluster,
}

pub struct Pod {
    pub name: String,
    pub node: String,
    pub address: IpAddr,
    pub network: Netns,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The addresses in the status of a Service or an Ingress.
pub fn shown_addresses(object: &Value) -> Vec<IpAddr> {
    let entries = items(&object["status"]["loadBalancer"]["ingress"]);
    let mut addresses = Vec::from_iter(entries.filter_map(|entry| entry["ip"].as_str()?.parse().ok()));
    addresses.sort();
    addresses
}

impl Pod {
    /// Fails until it has an address.
    pub fn of(cluster: &Cluster, pod: &Value) -> Result<Pod> {
        let text = |value: &Value| value.as_str().map(String::from).context("the pod does not run yet");
        let (node, address) = (text(&pod["spec"]["nodeName"])?, text(&pod["status"]["podIP"])?.parse()?);
        let network = cluster.network_of_pod(&node, address)?;
        Ok(Pod { name: text(&pod["metadata"]["name"])?, node, address, network })
    }
}

impl World {
    pub fn new() -> Result<World> {
        let cluster = Cluster::up("http", Options { nodes: 2, dual_stack: true, ..Options::default() })?;
        cluster.load_podwire()?;
        let installed = cluster.helm_podwire("install", &VALUES).and_then(|()| {
            let pods = start_pods(&cluster, "default", "crowd", 10)?;
            // Only now are both nodes ready, so that there is something to spread over.
            cluster.helm_podwire("upgrade", &["--reuse-values", "--set=ingress.enabled=true"])?;
            wait_for_ingress(&cluster)?;
            eventually(60, "the ingress's addresses", || {
                let addresses =
                    shown_addresses(&cluster.get(&["-n=kube-system", "service/podwire-ingress"])?);
                ensure!(addresses.len() == 2, "it has {addresses:?}");
                Ok(addresses)
            })
            .map(|addresses| (pods, addresses))
        });
        let (pods, addresses) = installed.with_context(|| state(&cluster))?;
        Ok(World {
            outside: cluster.network_of("outside")?,
            address: addresses[0],
            addresses,
            pods,
            echo: Echo::new()?,
            authority: Authority::new()?,
            next_port: AtomicU16::new(9000),
            cluster,
        })
    }

    /// A Service in `default` with the port 80, named `http`. All ten pods answer behind it, as `name`.
    pub fn service(&self, name: &str) -> Result<()> {
        self.services(&[name])
    }

    pub fn services(&self, names: &[&str]) -> Result<()> {
        let service = |name: &&str| {
            let port = self.next_port.fetch_add(1, Ordering::Relaxed);
            self.pods.iter().try_for_each(|pod| self.echo.serve(pod, port, name))?;
            Ok(json!({
                "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
                "spec": {"selector": {"app": "crowd"}, "ports": [{"name": "http", "port": 80, "targetPort": port}]},
            }))
        };
        self.cluster.apply(&names.iter().map(service).collect::<Result<Vec<_>>>()?)
    }

    /// From `outside` to the ingress.
    pub fn connect(&self, host: &str, tls: bool) -> Result<Connection> {
        let to = (self.address, if tls { 443 } else { 80 }).into();
        Connection::open(&self.outside, to, tls.then_some((&self.authority.trust, host)))
    }

    /// On a new connection.
    pub fn get(&self, url: &str) -> Result<Reply> {
        let (scheme, rest) = url.split_once("://").context("no scheme")?;
        let (host, path) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        self.connect(host, scheme == "https")?.ask("GET", host, path, &[])
    }

    /// Waits until that backend answers, or else that status comes.
    pub fn expect(&self, url: &str, wanted: Result<&str, u16>) -> Result<Reply> {
        eventually(60, &format!("{wanted:?} from {url}"), || {
            let reply = self.get(url)?;
            ensure!(reply.outcome() == wanted, "{reply:?}");
            Ok(reply)
        })
    }

    pub fn expect_status(&self, ingress: &str, wanted: &[IpAddr]) -> Result<()> {
        eventually(60, &format!("{wanted:?} in the status of {ingress}"), || {
            let shown = shown_addresses(&self.cluster.get(&["ingress", ingress])?);
            ensure!(shown == wanted, "it has {shown:?}");
            Ok(())
        })
    }

    /// Waits for a Warning Event on an object in `default`.
    pub fn expect_event(&self, object: &str, words: &str) -> Result<()> {
        let selector = format!("--field-selector=type=Warning,involvedObject.name={object}");
        eventually(60, &format!("an Event on {object} with {words:?}"), || {
            let format = r#"-o=jsonpath={range .items[*]}{.reason}: {.message}{"\n"}{end}"#;
            let said = self.cluster.kubectl(&["get", "events", &selector, format])?;
            ensure!(said.contains(words), "there are only: {said}");
            Ok(())
        })
    }
}

fn start_pods(cluster: &Cluster, namespace: &str, app: &str, count: usize) -> Result<Vec<Pod>> {
    eventually(60, "a service account", || cluster.get(&["-n", namespace, "serviceaccount", "default"]))?;
    let pod = |index| {
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": format!("{app}-{index}"), "namespace": namespace, "labels": {"app": app}},
            "spec": {
                "nodeName": format!("node{}", index % 2 + 1), "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": false, "containers": [{"name": "main", "image": "busybox:test"}],
            },
        })
    };
    let pods = Vec::from_iter((0..count).map(pod));
    cluster.apply(&pods)?;
    cluster.kubectl_on(&pods, &["wait", "--for=condition=Ready", "--timeout=180s"])?;
    let list = cluster.get(&["-n", namespace, "pods", &format!("--selector=app={app}")])?;
    items(&list["items"]).map(|pod| Pod::of(cluster, pod)).collect()
}

pub fn wait_for_ingress(cluster: &Cluster) -> Result<()> {
    let status = ["-n=kube-system", "rollout", "status", "deployment/podwire-ingress", "--timeout=180s"];
    cluster.kubectl(&status).map(drop)
}

/// For a failure's message. The access log is left out.
pub fn state(cluster: &Cluster) -> String {
    let log = cluster.kubectl(&["-n=kube-system", "logs", INGRESS_PODS, "--prefix", "--tail=-1"]);
    let log = log.unwrap_or_else(|error| error.to_string());
    let lines = Vec::from_iter(log.lines().filter(|line| !line.contains("] {")));
    format!("{}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"), cluster.agent_logs())
}
