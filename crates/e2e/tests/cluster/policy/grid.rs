//! The pods `a`, `b` and `c` in each of the namespaces `x`, `y` and `z`, each behind a Service of its own.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use super::sctp::Sctp;
use crate::objects::{self, Service, items};
use crate::probe::{Host, PORTS};
use crate::world::{World, start_pods};

/// Each with the numbers of its pods' nodes. Some pairs share a node, within a namespace and across.
const NAMESPACES: [(&str, [u8; 3]); 3] = [("x", [1, 1, 2]), ("y", [1, 2, 3]), ("z", [3, 2, 3])];
const PODS: [&str; 3] = ["a", "b", "c"];
pub const PROTOCOLS: [&str; 3] = ["tcp", "udp", "sctp"];

/// Further labels, by `namespace` or `namespace/pod`.
pub type Labels = BTreeMap<String, BTreeMap<String, String>>;

pub struct Grid {
    /// The pods, then `node2` and `outside`, which only serve.
    pub members: Vec<Member>,
    pods: Vec<Host>,
}

pub struct Member {
    /// As in `x/a`.
    pub name: String,
    /// IPv4, then IPv6.
    pub addresses: Vec<IpAddr>,
    pub cluster_ips: Vec<IpAddr>,
    pub sctp: Vec<Sctp>,
}

impl Grid {
    pub fn of(world: &World) -> Result<&Grid> {
        world.grid.get_or_init(|| Grid::start(world)).as_ref().map_err(|error| anyhow!("no grid: {error:#}"))
    }

    fn start(world: &World) -> Result<Grid> {
        let cluster = &world.cluster;
        NAMESPACES.iter().try_for_each(|(name, _)| objects::create_namespace(cluster, name))?;
        let (namespaces, pods) = manifests(&Labels::new());
        cluster.apply(
            &[namespaces, places().map(|(namespace, pod, _)| service(namespace, pod)).collect()].concat(),
        )?;
        let pods = start_pods(cluster, &pods)?;
        let services = cluster.get(&["services", "--all-namespaces"])?;
        let mut members = Vec::new();
        for ((namespace, pod, _), host) in places().zip(&pods) {
            let is_own =
                |it: &&Value| it["metadata"]["namespace"] == namespace && it["metadata"]["name"] == pod;
            let service = items(&services["items"]).find(is_own).context("a Service is missing")?;
            members.push(Member::new(
                format!("{namespace}/{pod}"),
                host,
                Service(service.clone()).cluster_ips(),
            )?);
        }
        for host in [&world.nodes[1], &world.outside] {
            members.push(Member::new(host.name.clone(), host, Vec::new())?);
        }
        Ok(Grid { members, pods })
    }

    pub fn clients(&self) -> impl Iterator<Item = (&Member, &Host)> {
        self.members.iter().zip(&self.pods)
    }

    pub fn pod(&self, name: &str) -> Result<&Host> {
        self.clients().find(|(member, _)| member.name == name).map(|(_, host)| host).context("no such pod")
    }

    /// Gives every namespace and pod its usual labels, and these.
    pub fn relabel(&self, world: &World, labels: &Labels) -> Result<()> {
        world.cluster.apply(&<[_; 2]>::from(manifests(labels)).concat())
    }
}

impl Member {
    fn new(name: String, host: &Host, cluster_ips: Vec<IpAddr>) -> Result<Member> {
        let sctp = host.network.run(|| host.addresses.iter().map(|&it| Ok(Sctp::bind(it)?)).collect())?;
        Ok(Member { name, addresses: host.addresses.clone(), cluster_ips, sctp })
    }
}

fn places() -> impl Iterator<Item = (&'static str, &'static str, u8)> {
    (NAMESPACES.into_iter()).flat_map(|(namespace, nodes)| {
        PODS.into_iter().zip(nodes).map(move |(pod, node)| (namespace, pod, node))
    })
}

/// Every protocol on both ports, named as in `tcp-8080`.
fn ports(number_field: &str) -> Vec<Value> {
    let port = |protocol: &str, port| json!({"name": format!("{protocol}-{port}"), "protocol": protocol.to_uppercase(), number_field: port});
    PROTOCOLS.into_iter().flat_map(|protocol| PORTS.map(|number| port(protocol, number))).collect()
}

/// A Service's ports differ from its pod's, because policy must judge the pod's.
pub fn service_port(port: u16) -> u16 {
    port - 8000
}

fn service(namespace: &str, pod: &str) -> Value {
    let mut ports = ports("targetPort");
    for (port, number) in ports.iter_mut().zip(PORTS.into_iter().cycle()) {
        port["port"] = service_port(number).into();
    }
    objects::service(namespace, pod, json!({"selector": {"pod": pod}, "ports": ports}))
}

/// Of the namespaces, and of the pods.
fn manifests(more: &Labels) -> (Vec<Value>, Vec<Value>) {
    let labels = |object: &str, key: &str, value: &str| {
        let mut labels = json!(more.get(object).unwrap_or(&BTreeMap::new()));
        labels[key] = value.into();
        labels
    };
    let namespace = |(name, _)| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels(name, "ns", name)}});
    let pod = |(namespace, name, node)| {
        let mut pod = objects::pod(name, &format!("node{node}"), "");
        pod["metadata"]["namespace"] = json!(namespace);
        pod["metadata"]["labels"] = labels(&format!("{namespace}/{name}"), "pod", name);
        pod["spec"]["containers"][0]["ports"] = ports("containerPort").into();
        pod
    };
    (NAMESPACES.map(namespace).into(), places().map(pod).collect())
}
