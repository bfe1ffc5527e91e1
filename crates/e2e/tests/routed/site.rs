//! The cluster, its router and its client.

use std::net::{IpAddr, UdpSocket};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use podwire_e2e::{Cluster, Make, Netns, Options, Router, eventually, output, output_with_input};
use serde_json::{Value, json};

use crate::objects::{self, NAMESPACE, Service, addresses, items, texts};
use crate::probe::{Host, Protocol};

pub const SERVICE_RANGES: [&str; 2] = ["10.96.0.0/12", "fd00:10:96::/112"];

/// The code block of docs/reference/bgp.md that begins with `# NAME`.
fn documented(name: &str) -> Result<&'static str> {
    let page = include_str!("../../../../docs/reference/bgp.md");
    let block = page.split_once(&format!("\n# {name}\n")).and_then(|(_, rest)| rest.split_once("```"));
    Ok(block.with_context(|| format!("docs/reference/bgp.md has no {name}"))?.0)
}

pub struct Site {
    /// `node3` is on the second subnet.
    pub nodes: Vec<Host>,
    /// `web-1` to `web-3`, one per node.
    pub web: Vec<Host>,
    /// Beyond the router.
    pub client: Host,
    /// The host that the router runs on.
    pub gateway: Host,
    /// In front of all of `web`, with policy Cluster.
    pub service: Balancer,
    router: Mutex<Option<Router>>,
    pub cluster: Cluster,
}

/// A Service of type LoadBalancer on port 80. Its addresses are IPv4, then IPv6.
pub struct Balancer {
    pub addresses: Vec<IpAddr>,
    pub cluster_ips: Vec<IpAddr>,
}

impl Site {
    pub fn new() -> Result<Site> {
        let options = Options { nodes: 3, far_nodes: 1, dual_stack: true, ..Options::default() };
        let cluster = Cluster::up("bgp", options)?;
        let host =
            |name: &str| Host::new(name, name, cluster.addresses_of(name).into(), cluster.network_of(name)?);
        let nodes = cluster.nodes().iter().map(|name| host(name)).collect::<Result<_>>()?;
        let (client, gateway) = (host("client")?, host("outside")?);
        serve_empty_answers(&gateway)?;
        let web =
            install(&cluster).and_then(|()| start_pods(&cluster)).with_context(|| cluster.agent_logs())?;
        let service = expose(&cluster, "web", json!({"selector": {"app": "web"}}))?;
        Ok(Site { nodes, web, client, gateway, service, router: Mutex::new(None), cluster })
    }

    /// Returns once the router has all that the nodes announce.
    pub fn switch_to(&self, make: Make) -> Result<()> {
        let mut router = self.router.lock();
        if router.as_ref().is_some_and(|router| router.make == make) {
            return Ok(());
        }
        *router = None;
        let network = &self.gateway.network;
        network.ip("-4 route flush proto bird\n-6 route flush proto bird")?;
        let config = documented(if make == Make::Bird { "bird.conf" } else { "frr.conf" })?;
        let router = router.insert(Router::start(make, network, config)?);
        let learned = (0..2).try_for_each(|family| {
            for (index, node) in self.nodes.iter().enumerate() {
                self.expect_route(&self.pod_ranges(&node.name)?[family], &[index])?;
            }
            self.expect_route(&self.service.addresses[family].to_string(), &[0, 1, 2])?;
            self.expect_route(SERVICE_RANGES[family], &[0, 1, 2])
        });
        learned.with_context(|| router.log())
    }

    /// Waits until the router's kernel sends `prefix` to the nodes with these indices, and to no other.
    pub fn expect_route(&self, prefix: &str, nodes: &[usize]) -> Result<()> {
        let family = usize::from(prefix.contains(':'));
        let gateways: Vec<IpAddr> = nodes.iter().map(|&node| self.nodes[node].addresses[family]).collect();
        self.gateway.network.expect_next_hops(prefix, &gateways)
    }

    pub fn expect_of_router(&self, question: impl Fn(Make) -> String, answer: &str) -> Result<()> {
        let router = self.router.lock();
        let router = router.as_ref().context("there is no router")?;
        router.expect(&question(router.make), &[answer])
    }

    pub fn pod_ranges(&self, node: &str) -> Result<Vec<String>> {
        Ok(texts(&self.cluster.get(&["node", node])?["spec"]["podCIDRs"]).map(Into::into).collect())
    }

    /// What `podwire status` prints, whatever its verdict.
    pub fn status(&self, flags: &[&str]) -> Result<String> {
        Ok(String::from_utf8(self.cluster.podwire(&["status"])?.args(flags).output()?.stdout)?)
    }

    /// Each node's status, in the order of their names.
    pub fn statuses(&self) -> Result<Vec<Value>> {
        let report: Value = serde_json::from_str(&self.status(&["-o", "json"])?)?;
        let statuses: Vec<Value> = items(&report["nodes"]).map(|node| node["status"].clone()).collect();
        ensure!(statuses.iter().filter(|status| status.is_object()).count() == 3, "the status is {report:#}");
        Ok(statuses)
    }
}

/// `helm install` or `helm upgrade`, with the documented values and these.
pub fn helm(cluster: &Cluster, verb: &str, more: &[&str]) -> Result<()> {
    let values = cluster.directory().join("values.yaml");
    fs::write(&values, documented("values.yaml")?)?;
    cluster.helm_podwire(verb, &[&["--values", &values.to_string_lossy()], more].concat())
}

/// The nodes' resolver files name this host, and `doctor` minds a resolver that is silent.
fn serve_empty_answers(host: &Host) -> Result<()> {
    const RESPONSE: u8 = 0x80;
    let socket = host.network.run(|| Ok(UdpSocket::bind((host.addresses[0], 53))?))?;
    thread::spawn(move || {
        let mut message = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut message) {
            message[2] |= RESPONSE;
            let _ = socket.send_to(&message[..length], client);
        }
    });
    Ok(())
}

fn install(cluster: &Cluster) -> Result<()> {
    cluster.load_podwire()?;
    cluster.kubectl(&["label", "nodes", "node1", "node2", "rack=a"])?;
    cluster.kubectl(&["label", "nodes", "node3", "rack=b"])?;
    helm(cluster, "install", &[])?;
    let objects = [documented("peers.yaml")?, documented("pool.yaml")?].join("---\n");
    output_with_input(&mut cluster.command(&["kubectl", "apply", "-f", "-"]), objects.as_bytes()).map(drop)
}

fn start_pods(cluster: &Cluster) -> Result<Vec<Host>> {
    objects::create_namespace(cluster, NAMESPACE)?;
    let names = [1, 2, 3].map(|n| (format!("web-{n}"), format!("node{n}")));
    let pods = names.each_ref().map(|(name, node)| objects::pod(name, node, "web"));
    cluster.apply(&pods)?;
    cluster.kubectl_on(&pods, &["wait", "--for=condition=Ready", "--timeout=120s"])?;
    let host = |(name, node): &(String, String)| {
        let pod = cluster.get(&["-n", NAMESPACE, "pod", name])?;
        let ips = addresses(items(&pod["status"]["podIPs"]).filter_map(|ip| ip["ip"].as_str()));
        let network = cluster.network_of_pod(node, ips[0])?;
        Host::new(name, node, ips, network)
    };
    names.iter().map(host).collect()
}

/// Applies a Service with `spec`'s selector and policy, and waits for its addresses.
pub fn expose(cluster: &Cluster, name: &str, mut spec: Value) -> Result<Balancer> {
    spec["type"] = "LoadBalancer".into();
    spec["ports"] = json!(Protocol::BOTH.map(|protocol| objects::port(protocol, 80)));
    cluster.apply(&[objects::service(NAMESPACE, name, spec)])?;
    eventually(90, &format!("the addresses of {name}"), || {
        let service = Service(cluster.get(&["-n", NAMESPACE, "service", name])?);
        let ingress = items(&service.0["status"]["loadBalancer"]["ingress"]);
        let mut addresses = addresses(ingress.filter_map(|ingress| ingress["ip"].as_str()));
        addresses.sort();
        ensure!(addresses.len() == 2, "it has {addresses:?}");
        Ok(Balancer { addresses, cluster_ips: service.cluster_ips() })
    })
}

/// How many packets meet each of `matches` at a hook of a network, while `event` goes on.
pub fn count(
    network: &Netns,
    (family, hook): (&str, &str),
    matches: &[String],
    event: impl FnOnce() -> Result<()>,
) -> Result<Vec<u64>> {
    let nft = |arguments: &[&str]| output(network.command("nft").args(arguments));
    let rules: String = matches.iter().map(|matched| format!("{matched} counter; ")).collect();
    nft(&[&format!(
        "table {family} count {{ chain count {{ type filter hook {hook} priority 0; {rules} }}; }}"
    )])?;
    let outcome = event();
    let table: Value = serde_json::from_str(&nft(&["--json", "list", "table", family, "count"])?)?;
    nft(&["delete", "table", family, "count"])?;
    let statements = items(&table["nftables"]).flat_map(|item| items(&item["rule"]["expr"]));
    outcome.map(|()| statements.filter_map(|statement| statement["counter"]["packets"].as_u64()).collect())
}
