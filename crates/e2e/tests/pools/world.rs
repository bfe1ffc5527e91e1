//! The cluster, and short ways to ask it.

use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use podwire_e2e::objects::items;
use podwire_e2e::{Cluster, Options, eventually};
use podwire_model::control::{Reply, Request};
use podwire_model::facts::CONTROLLER_LABEL;
use podwire_model::host::Attachment;
use serde_json::{Value, json};

pub struct World {
    pub cluster: Cluster,
}

#[derive(Debug)]
pub struct Pod {
    pub name: String,
    pub node: String,
    pub addresses: Vec<IpAddr>,
}

impl Pod {
    /// One range for each family.
    pub fn is_in(&self, ranges: [&str; 2]) -> bool {
        let holds = |(range, address): (&&str, _)| range.parse().is_ok_and(|it: IpNet| it.contains(address));
        ranges.iter().zip(&self.addresses).filter(|&pair| holds(pair)).count() == 2
    }
}

pub fn pod(namespace: &str, name: &str, node: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "nodeName": node, "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false,
            "containers": [{"name": "main", "image": "busybox:test"}],
        },
    })
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "podwire.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl World {
    pub fn new() -> Result<World> {
        let options = Options { nodes: 2, dual_stack: true, no_pod_cidrs: true, ..Options::default() };
        let cluster = Cluster::up("pools", options)?;
        let spec =
            json!({"spec": {"podCIDR": "10.244.0.0/28", "podCIDRs": ["10.244.0.0/28", "fd00:10:244::/124"]}});
        cluster.kubectl(&["patch", "node", "node1", "--patch", &spec.to_string()])?;
        cluster.load_podwire()?;
        cluster.helm_podwire(
            "install",
            &[
                "--set=podPools.ranges={10.32.0.0/16,fd00:32::/64}",
                "--set=podPools.blockSize.ipv4=28,podPools.blockSize.ipv6=124,podPools.idleSeconds=2",
                r"--set=controller.nodeSelector.kubernetes\.io/hostname=node2",
            ],
        )?;
        Ok(World { cluster })
    }

    pub fn blocks_of(&self, node: &str) -> Result<Vec<IpNet>> {
        let blocks = self.cluster.get(&["podblocks"])?;
        let own = items(&blocks["items"]).filter(|block| block["spec"]["node"] == node);
        own.map(|block| Ok(text(&block["spec"]["range"]).parse()?)).collect()
    }

    /// By name, once so many run.
    pub fn running(&self, namespace: &str, count: usize) -> Result<Vec<Pod>> {
        let selection = ["-n", namespace, "pods", "--field-selector=status.phase=Running"];
        eventually(300, "the pods", || {
            let list = self.cluster.get(&selection)?;
            let pod = |pod: &Value| Pod {
                name: text(&pod["metadata"]["name"]).into(),
                node: text(&pod["spec"]["nodeName"]).into(),
                addresses: items(&pod["status"]["podIPs"])
                    .filter_map(|it| text(&it["ip"]).parse().ok())
                    .collect(),
            };
            let pods: Vec<_> =
                items(&list["items"]).map(pod).filter(|pod| pod.addresses.len() == 2).collect();
            ensure!(pods.len() == count, "{} of {count} run", pods.len());
            Ok(pods)
        })
    }

    /// The first pod, while it is the only one.
    pub fn client(&self) -> Result<Pod> {
        Ok(self.running("default", 1)?.remove(0))
    }

    /// In both families, and the server must see the client's own address.
    pub fn connect(&self, client: &Pod, server: &Pod) -> Result<()> {
        let from = self.cluster.network_of_pod(&client.node, client.addresses[0])?;
        let to = self.cluster.network_of_pod(&server.node, server.addresses[0])?;
        for (&source, &address) in client.addresses.iter().zip(&server.addresses) {
            let listener = to.run(|| Ok(TcpListener::bind((address, 0))?))?;
            let target = listener.local_addr()?;
            let _open = from
                .run(|| Ok(TcpStream::connect_timeout(&target, Duration::from_secs(20))?))
                .with_context(|| format!("from {} to {} at {address}", client.name, server.name))?;
            let seen = listener.accept()?.1.ip();
            ensure!(seen == source, "{} sees {seen} for {source}", server.name);
        }
        Ok(())
    }

    /// As a plugin would that chose the address a while ago.
    pub fn admit(&self, node: &str, address: IpAddr) -> Result<Reply> {
        let pod = Attachment {
            link: "late".into(),
            link_index: 9999,
            addresses: vec![address],
            ..Attachment::default()
        };
        Ok(serde_json::from_value(self.cluster.ask_agent(node, &json!(Request::Admit(pod)))?)?)
    }

    pub fn kill_controller(&self) -> Result<()> {
        self.cluster.signal("node2", &["podwire", "controller"], "KILL")
    }

    pub fn expect_in(&self, kubectl: &[&str], words: &str) -> Result<()> {
        eventually(120, words, || {
            let said = self.cluster.kubectl(kubectl)?;
            ensure!(said.contains(words), "{kubectl:?} says {said:?}");
            Ok(())
        })
    }

    pub fn expect_event(&self, namespace: &str, reason: &str, words: &str) -> Result<()> {
        let selector = format!("--field-selector=reason={reason}");
        self.expect_in(
            &["-n", namespace, "get", "events", &selector, "-o=jsonpath={.items[*].message}"],
            words,
        )
    }

    /// For a failure's message.
    pub fn state(&self) -> String {
        let questions = [
            &["get", "podpools,podblocks"][..],
            &["get", "nodes", r"-o=jsonpath={.items[*].metadata.annotations.podwire\.io/blocks}"],
            &["get", "events", "--all-namespaces", "--field-selector=type=Warning"],
            &["logs", "-n", "kube-system", "--selector", CONTROLLER_LABEL, "--tail=40"],
        ];
        let answers = questions.map(|it| self.cluster.kubectl(it).unwrap_or_else(|error| error.to_string()));
        format!("{}\n{}", answers.join("\n"), self.cluster.agent_logs())
    }
}
