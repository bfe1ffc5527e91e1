//! A dual-stack cluster that runs flannel's stand-in, kube-proxy and CoreDNS, and the pods on it.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use podwire_e2e::{Cluster, Options, eventually, host_addresses, in_repository, output};
use serde_json::{Value, json};

use crate::traffic::{Host, PORT, Traffic};

const NODE_PORT: u16 = 30080;

pub struct World {
    pub cluster: Cluster,
    pub traffic: Arc<Traffic>,
    /// Of the Service `web`.
    cluster_ips: Vec<SocketAddr>,
}

impl World {
    pub fn on_flannel() -> Result<World> {
        let cluster = Cluster::up("move", Options { nodes: 3, dual_stack: true, ..Options::default() })?;
        cluster.deny_outside_names()?;
        let stand_in = in_repository("testbed/flannel").display().to_string();
        let kubeconfig = format!("KUBECONFIG={}", cluster.kubeconfig().display());
        for node in cluster.nodes() {
            cluster.start(&node, "flanneld", &["env", &kubeconfig, &stand_in, "run", "vxlan", &node])?;
        }
        std::thread::scope(|scope| {
            let loading = scope.spawn(|| cluster.load_podwire());
            cluster.testbed(&["incumbent", "--backend", "flanneld"])?;
            loading.join().ok().context("loading the image panicked")?
        })?;
        let port = json!({"port": 80, "targetPort": PORT, "nodePort": NODE_PORT});
        cluster.apply(&[json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
            "spec": {"type": "NodePort", "ipFamilyPolicy": "RequireDualStack", "selector": {"app": "web"}, "ports": [port]},
        })])?;
        let addresses =
            addresses(&cluster.kubectl(&["get", "service/web", "-o=jsonpath={.spec.clusterIPs[*]}"])?);
        let cluster_ips = addresses.into_iter().map(|address| (address, 80).into()).collect();
        Ok(World { cluster, traffic: Arc::default(), cluster_ips })
    }

    /// Each name ends in the number of its node. The pods answer, and are behind no Service yet.
    pub fn start_pods(&self, names: &[&str]) -> Result<Vec<Arc<Host>>> {
        let node = |name: &str| format!("node{}", &name[name.len() - 1..]);
        let pod = |name: &&str| {
            let containers = json!([{"name": "main", "image": "busybox:test"}]);
            json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"name": name}},
                "spec": {"nodeName": node(name), "terminationGracePeriodSeconds": 0, "containers": containers},
            })
        };
        let pods: Vec<Value> = names.iter().map(pod).collect();
        self.cluster.apply(&pods)?;
        self.cluster.kubectl_on(&pods, &["wait", "--for=condition=Ready", "--timeout=120s"])?;
        let host = |name: &&str| {
            let ips = self.cluster.kubectl(&["get", "pod", name, "-o=jsonpath={.status.podIPs[*].ip}"])?;
            let ips = addresses(&ips);
            ensure!(ips.len() == 2, "{name} should have an address of each family, and has {ips:?}");
            Host::new(name, ips.clone(), self.cluster.network_of_pod(&node(name), ips[0])?)
        };
        names.iter().map(host).collect()
    }

    /// Puts the pods behind the Service, and into the traffic.
    pub fn serve(&self, pods: &[Arc<Host>], first: bool) -> Result<()> {
        let names = pods.iter().map(|pod| pod.name.as_str());
        self.cluster
            .kubectl(&["label", "pod"].into_iter().chain(names).chain(["app=web"]).collect::<Vec<_>>())?;
        let nodes = self.cluster.nodes();
        let node_ports: Vec<_> =
            nodes.iter().flat_map(|node| host_addresses(node)).map(|it| (it, NODE_PORT).into()).collect();
        for pod in pods.iter().filter(|_| first) {
            Traffic::await_readiness(pod, &[&self.cluster_ips[..], &node_ports].concat())?;
        }
        pods.iter().for_each(|pod| self.traffic.add_pod(pod.clone(), self.cluster_ips.clone()));
        if first {
            let client = |name: &str| Host::new(name, Vec::new(), self.cluster.network_of(name)?);
            self.traffic.add_client(client("outside")?, node_ports, |_, _| {});
            for node in &nodes {
                self.traffic.add_client(client(node)?, self.cluster_ips.clone(), |_, _| {});
            }
        }
        Ok(())
    }

    /// As a rolling update would: out of the Service first, and deleted once no node sends to them.
    pub fn retire(&self, pods: Vec<Arc<Host>>) -> Result<()> {
        let names: Vec<String> = pods.iter().map(|pod| format!("pod/{}", pod.name)).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        self.cluster.kubectl(&[&["label"], &names[..], &["app-"]].concat())?;
        let backends = "nft list map ip podwire backends && nft list map ip6 podwire backends || { iptables-save; ip6tables-save; }";
        for node in self.cluster.nodes() {
            eventually(60, &format!("{node} to send no more to {names:?}"), || {
                let rules = self.on(&node, backends)?;
                let mut words = rules.split([' ', '[', ']']).map(|word| word.trim_end_matches(":8080"));
                let has =
                    |word: &str| pods.iter().flat_map(|pod| &pod.addresses).any(|it| it.to_string() == word);
                ensure!(!words.any(has), "it does");
                Ok(())
            })?;
        }
        pods.into_iter().try_for_each(|pod| self.traffic.remove(&pod.name))?;
        self.cluster.kubectl(&[&["delete"], &names[..]].concat()).map(drop)
    }

    /// Runs a script in a node's network.
    pub fn on(&self, node: &str, script: &str) -> Result<String> {
        output(self.cluster.network_of(node)?.command("sh").args(["-c", script]))
    }

    /// Whether the command succeeds, and all that it prints.
    pub fn podwire(&self, arguments: &[&str]) -> Result<(bool, String)> {
        let ended = self.cluster.podwire(arguments)?.arg("--timeout=60").output()?;
        Ok((ended.status.success(), String::from_utf8([ended.stdout, ended.stderr].concat())?))
    }
}

fn addresses(words: &str) -> Vec<IpAddr> {
    words.split(' ').filter_map(|word| word.parse().ok()).collect()
}
