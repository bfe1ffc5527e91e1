//! The four real nodes: their agents, their pods, and the traffic between those.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use podwire_bench::load::{self, Store};
use podwire_bench::work::{self, Ends, PORT, Work};
use podwire_e2e::{Cluster, DNS_ADDRESS, eventually, host_addresses};
use podwire_kernel::netns::Netns;
use serde_json::{Value, json};

use crate::scenario::{PROBED, Size, VISITOR};

const AGENT: &str = "agent";
const ENFORCING: [&str; 2] = ["node1", "node2"];
pub const PATHS: [&str; 2] = ["one node", "two nodes"];
/// Client and server: for each of the paths, under policy and then without.
const PAIRS: [(&str, &str); 4] =
    [("client", "near"), ("free-client", "free-near"), ("client", "far"), ("free-client", "free-far")];

pub struct Nodes<'a> {
    pub cluster: &'a Cluster,
    podwire: PathBuf,
    /// Whether the agents that run have the fast path.
    fast_path: Option<bool>,
    probed: BTreeMap<String, (Netns, Ipv4Addr)>,
}

impl<'a> Nodes<'a> {
    pub fn new(cluster: &'a Cluster, podwire: PathBuf) -> Nodes<'a> {
        Nodes { cluster, podwire, fast_path: None, probed: BTreeMap::new() }
    }

    pub fn pod(&self, name: &str) -> Result<&(Netns, Ipv4Addr)> {
        self.probed.get(name).with_context(|| format!("there is no pod {name}"))
    }

    /// In place of those that run.
    pub fn start_agents(&mut self, fast_path: bool) -> Result<()> {
        let (cluster, podwire) = (self.cluster, self.podwire.display().to_string());
        for node in cluster.nodes() {
            if self.fast_path.is_some() {
                cluster.stop(&node, AGENT, "TERM")?;
            }
            let path = cluster.directory().join(format!("{node}.json"));
            let policy = json!({"enabled": ENFORCING.contains(&&*node)});
            fs::write(
                &path,
                json!({"fastPath": fast_path, "policy": policy, "dns": {"address": DNS_ADDRESS}}).to_string(),
            )?;
            let [kubeconfig, settings] = [cluster.kubeconfig(), path].map(|path| path.display().to_string());
            let program =
                [&podwire, "agent", "--node", &node, "--kubeconfig", &kubeconfig, "--config", &settings];
            cluster.start(&node, AGENT, &program)?;
        }
        self.fast_path = Some(fast_path);
        for node in cluster.nodes() {
            let ready = || {
                let status = self.status(&node)?;
                ensure!(status["ready"] == true && status["fastPath"]["active"] == fast_path, "{status}");
                cluster.exec(&node, &["sh", "-c", "ls /etc/cni/net.d/*.conflist"])
            };
            eventually(120, "the agent", ready)
                .with_context(|| cluster.log(&node, AGENT).unwrap_or_default())?;
        }
        Ok(())
    }

    fn status(&self, node: &str) -> Result<Value> {
        let script = r#""$0" status -o json || true"#;
        let report = self.cluster.exec(node, &["sh", "-c", script, &self.podwire.display().to_string()])?;
        Ok(serde_json::from_str::<Value>(&report)?["nodes"][0]["status"].take())
    }

    /// Does a kubelet's part: CNI ADD, and then the pod's address in the API.
    pub fn add_pods(&mut self, store: &Store, size: Size) -> Result<()> {
        let mut running = Vec::new();
        for node in self.cluster.nodes() {
            let pods = Vec::from_iter(size.local().filter(|pod| pod.node == node));
            let script: String = (pods.iter().map(|pod| (&pod.namespace, &pod.name)))
                .map(|(namespace, name)| {
                    format!(
                        "ip netns add {name}; CNI_PATH=/opt/cni/bin \
                         CNI_ARGS='K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name}' cnitool add podwire /run/netns/{name}\n"
                    )
                })
                .collect();
            let results = self.cluster.exec(&node, &["sh", "-ec", &script])?;
            for (pod, result) in
                pods.iter().zip(serde_json::Deserializer::from_str(&results).into_iter::<Value>())
            {
                let address =
                    result?["ips"][0]["address"].as_str().context("no address")?.parse::<Ipv4Net>()?.addr();
                running.push(pod.object(Some(address)));
                if pod.namespace == PROBED {
                    let network =
                        Netns::open(self.cluster.path_on(&node, &format!("/run/netns/{}", pod.name))?)?;
                    self.probed.insert(pod.name.clone(), (network, address));
                }
            }
        }
        store.put(running)?;
        let (target, node) = (self.pod("target")?.1, host_addresses("node1")[0]);
        let script = format!("ip address add {VISITOR}/32 dev lo; ip route add {target} via {node}");
        self.cluster.exec("outside", &["sh", "-ec", &script]).map(drop)
    }

    /// The larger of the two agents that enforce policy.
    pub fn peak_mib(&self) -> Result<f64> {
        ENFORCING
            .iter()
            .try_fold(0.0_f64, |most, node| Ok(most.max(load::peak_mib(self.cluster, node, AGENT)?)))
    }

    /// For each of the [`PATHS`] and each kind of work: its cost as a multiple of that with no policy.
    pub fn costs(&self, rounds: usize) -> Result<[[f64; Work::ALL.len()]; PATHS.len()]> {
        let mut ends = Vec::new();
        for (client, server) in PAIRS {
            let (name, (client, _), (server, address)) =
                (format!("{client} to {server}"), self.pod(client)?, self.pod(server)?);
            let _unlisted = server.run(|| TcpListener::bind((*address, PORT + 1)))??;
            let dial =
                || TcpStream::connect_timeout(&(*address, PORT + 1).into(), Duration::from_millis(300));
            let policed = client.run(dial)?.is_err();
            ensure!(
                policed == (ends.len() % 2 == 0),
                "{name}: a port that no rule lists is closed: {policed}"
            );
            ends.push(eventually(60, &name, || {
                Ends::connect(&name, client, server, (*address, PORT).into())
            })?);
        }
        let carried = || {
            let counters = self.status("node1")?["fastPath"]["packets"].take();
            anyhow::Ok(
                counters
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter_map(|(_, count)| count.as_u64())
                    .sum::<u64>(),
            )
        };
        let (before, costs) = (carried()?, work::take_turns(&mut ends, rounds)?);
        ensure!(
            Some(carried()? > before) == self.fast_path,
            "the fast path's counters say that it measured something else"
        );
        Ok([0, 2].map(|policed| Work::ALL.map(|work| costs.ratio(work, policed, policed + 1))))
    }
}
