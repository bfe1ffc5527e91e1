//! The shared cluster, and the pods and servers that every test may use.

use std::fs;
use std::net::IpAddr;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
pub use podwire_e2e::{AGENTS, built};
use podwire_e2e::{Cluster, Options, eventually, host_addresses};
use serde_json::{Value, json};

use crate::differential::Comparison;
use crate::dns;
use crate::objects::{self, NAMESPACE, addresses, items};
use crate::policy::grid::Grid;
use crate::probe::{Host, Protocol};

const POOL: &str = "--set=loadBalancer.addresses={192.168.77.200-192.168.77.220,fd00:77::200-fd00:77::220}";

/// Who serves Services and DNS. The pod network is always podwire's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stack {
    Alone,
    /// Alone, with a pool of load-balancer addresses.
    Balancing,
    BesideKubeProxy,
    BesideBoth,
}

pub struct World {
    pub nodes: Vec<Host>,
    pub outside: Host,
    /// `web-1` to `web-3`, one per node, labelled `app=web`.
    pub web: Vec<Host>,
    /// On node1, and behind no Service.
    pub client: Host,
    pub comparison: OnceLock<Result<Comparison>>,
    pub grid: OnceLock<Result<Grid>>,
    /// Nothing, after a change that failed half way.
    stack: Mutex<Option<Stack>>,
    pub cluster: Cluster,
}

impl World {
    pub fn new() -> Result<World> {
        let cluster = Cluster::up("e2e", Options { nodes: 3, dual_stack: true, ..Options::default() })?;
        let host = |name: &str| Host::new(name, name, host_addresses(name).into(), cluster.network_of(name)?);
        let nodes = cluster.nodes().iter().map(|name| host(name)).collect::<Result<Vec<_>>>()?;
        let outside = host("outside")?;
        // The nodes' resolver files name `outside`.
        dns::serve_upstream(&outside, 53, dns::UPSTREAM_ANSWER)?;
        for node in &nodes {
            prepare(&cluster, node)?;
        }
        cluster.load_podwire()?;

        let pods = cluster.helm_podwire("install", &[]).and_then(|()| {
            cluster.kubectl(&["wait", "--for=condition=Ready", "nodes", "--all", "--timeout=90s"])?;
            objects::create_namespace(&cluster, NAMESPACE)?;
            let web = (1..=3).map(|n| objects::pod(&format!("web-{n}"), &format!("node{n}"), "web"));
            start_pods(&cluster, &web.chain([objects::pod("client", "node1", "client")]).collect::<Vec<_>>())
        });
        let mut web = pods.with_context(|| cluster.agent_logs())?;
        let client = web.remove(3);
        let stack = Mutex::new(Some(Stack::Alone));
        Ok(World {
            nodes,
            outside,
            web,
            client,
            comparison: OnceLock::new(),
            grid: OnceLock::new(),
            stack,
            cluster,
        })
    }

    pub fn switch_to(&self, wanted: Stack) -> Result<()> {
        let mut stack = self.stack.lock();
        let current = stack.take().context("an earlier change of the stack failed")?;
        if current != wanted {
            self.change_stack(current, wanted)
                .with_context(|| format!("going from {current:?} to {wanted:?}"))?;
        }
        *stack = Some(wanted);
        Ok(())
    }

    /// In the order that docs/install.md gives.
    fn change_stack(&self, from: Stack, to: Stack) -> Result<()> {
        let cluster = &self.cluster;
        match (from, to) {
            (Stack::Alone, Stack::Balancing) => return self.upgrade(&[POOL]),
            (Stack::Balancing, Stack::Alone) => return self.upgrade(&[]),
            (Stack::Balancing, _) | (_, Stack::Balancing) => {
                return self
                    .change_stack(from, Stack::Alone)
                    .and_then(|()| self.change_stack(Stack::Alone, to));
            }
            _ => {}
        }
        if to == Stack::Alone {
            self.nodes.iter().try_for_each(|node| cluster.stop(&node.name, "kube-proxy", "KILL"))?;
        }
        self.upgrade(match to {
            Stack::Alone | Stack::Balancing => &[],
            Stack::BesideKubeProxy => &["--set=services.enabled=false"],
            Stack::BesideBoth => &["--set=services.enabled=false", "--set=dns.enabled=false"],
        })?;
        for node in &self.nodes {
            if to == Stack::Alone {
                cluster
                    .exec(&node.name, &["nft", "delete table ip kube-proxy; delete table ip6 kube-proxy"])?;
            } else if from == Stack::Alone {
                // Rules left behind would have podwire compared with itself.
                let api = ([10, 96, 0, 1], 443).into();
                let served = node.network.run(|| Ok(crate::probe::connects_soon(api)))?;
                ensure!(!served, "{} still serves ClusterIPs with services.enabled=false", node.name);
            }
        }
        if from == Stack::Alone {
            cluster.testbed(&["incumbent", "--parts", "proxy", "--proxy", "nftables"])?;
        }
        if from == Stack::BesideBoth {
            let dns_service = ["-n", "kube-system", "set", "selector", "service", "kube-dns"];
            cluster.kubectl(&[&dns_service[..], &["app.kubernetes.io/name=podwire-agent"]].concat())?;
            cluster.kubectl(&[
                "-n",
                "kube-system",
                "delete",
                "deployment/coredns",
                "--cascade=foreground",
            ])?;
        }
        if to == Stack::BesideBoth {
            cluster.testbed(&["incumbent", "--parts", "dns"])?;
            cluster.kubectl(&[
                "-n",
                "kube-system",
                "rollout",
                "status",
                "deployment/coredns",
                "--timeout=120s",
            ])?;
        }
        for pod in &self.web {
            eventually(60, "cluster DNS", || {
                dns::expect(pod, "kubernetes.default.svc.cluster.local", "A", &["10.96.0.1"])
            })?;
        }
        Ok(())
    }

    /// `helm upgrade`, to the default values and these.
    pub fn upgrade(&self, values: &[&str]) -> Result<()> {
        self.cluster.helm_podwire("upgrade", values)
    }

    /// Each agent's container: its node, its id, and whether it is ready.
    pub fn agents(&self) -> Result<Vec<(String, String, bool)>> {
        let pods = self.cluster.get(&["pods", "-n", "kube-system", AGENTS, "--sort-by=.spec.nodeName"])?;
        let agents = items(&pods["items"]).map(|pod| {
            let container = &pod["status"]["containerStatuses"][0];
            let id = container["containerID"].as_str()?.strip_prefix("containerd://")?;
            Some((pod["spec"]["nodeName"].as_str()?.into(), id.into(), container["ready"] == true))
        });
        Ok(agents.flatten().collect())
    }

    /// The command line, as an administrator would run it: away from the nodes, with a kubeconfig.
    pub fn podwire(&self, arguments: &[&str]) -> Result<std::process::Output> {
        Ok(self.podwire_command(arguments)?.output()?)
    }

    pub fn podwire_command(&self, arguments: &[&str]) -> Result<std::process::Command> {
        self.cluster.podwire(arguments)
    }

    /// Runs a shell script in a pod's own container, and so with its resolver.
    pub fn shell(&self, pod: &str, script: &str) -> Result<String> {
        self.cluster.kubectl(&["-n", NAMESPACE, "exec", pod, "--", "sh", "-c", script])
    }

    /// Connects by name from a pod, and returns the name of the host that answers.
    pub fn call(&self, pod: &str, name: &str, port: u16) -> Result<String> {
        let answer = self.shell(pod, &format!("echo | timeout 5 nc {name} {port}"))?;
        Ok(answer.split_whitespace().next().context("no answer")?.into())
    }

    /// Applies a Service, and returns it with the addresses and ports that it was given.
    pub fn expose(&self, name: &str, spec: Value) -> Result<objects::Service> {
        self.cluster.apply(&[objects::service(NAMESPACE, name, spec)])?;
        Ok(objects::Service(self.cluster.get(&["-n", NAMESPACE, "service", name])?))
    }

    /// A NodePort Service of both families and protocols on port 80, in front of the web pods.
    pub fn web_service(&self) -> Result<objects::Service> {
        let ports = Protocol::BOTH.map(|protocol| objects::port(protocol, 80));
        let service =
            self.expose("web", json!({"type": "NodePort", "selector": {"app": "web"}, "ports": ports}))?;
        for (pod, address) in
            self.web.iter().flat_map(|pod| service.cluster_ips().into_iter().map(move |a| (pod, a)))
        {
            pod.expect(Protocol::Tcp, (address, 80), &["web-1", "web-2", "web-3"])?;
        }
        Ok(service)
    }

    pub fn pod_ranges(&self, node: &str) -> Result<Value> {
        Ok(self.cluster.get(&["node", node])?["spec"]["podCIDRs"].take())
    }
}

/// Creates pods, waits for them, and has each answer probes.
pub fn start_pods(cluster: &Cluster, pods: &[Value]) -> Result<Vec<Host>> {
    cluster.apply(pods)?;
    cluster.kubectl_on(pods, &["wait", "--for=condition=Ready", "--timeout=90s"])?;
    let started = pods.iter().map(|pod| {
        let name = pod["metadata"]["name"].as_str().context("a pod has no name")?;
        let node = pod["spec"]["nodeName"].as_str().context("a pod has no node")?;
        let namespace = pod["metadata"]["namespace"].as_str().context("a pod has no namespace")?;
        let ips =
            cluster.kubectl(&["-n", namespace, "get", "pod", name, "-o=jsonpath={.status.podIPs[*].ip}"])?;
        let ips: Vec<IpAddr> = addresses(ips.split(' '));
        ensure!(ips.len() == 2, "{name} should have an address of each family, and has {ips:?}");
        let network = cluster.network_of_pod(node, ips[0])?;
        Host::new(name, node, ips, network)
    });
    started.collect()
}

fn prepare(cluster: &Cluster, node: &Host) -> Result<()> {
    // Cloud providers register nodes like this, and nothing is scheduled until the network says otherwise.
    let condition = json!({"type": "NetworkUnavailable", "status": "True", "reason": "NoRouteCreated"});
    let patch = json!({"status": {"conditions": [condition]}}).to_string();
    cluster.kubectl(&["patch", "node", &node.name, "--subresource=status", "-p", &patch])?;
    // A refusal that the kernel holds back for being one of many would look like a drop.
    node.network.run(|| {
        fs::write("/proc/sys/net/ipv4/icmp_ratemask", "0")?;
        Ok(fs::write("/proc/sys/net/ipv6/icmp/ratemask", "\n")?)
    })
}

pub fn wait_for_agents(cluster: &Cluster) -> Result<()> {
    cluster.wait_for_agents()
}
