//! The pods, Services and policies. One rule holds whatever else changes: only a friend may reach the
//! guarded port.

use std::net::IpAddr;
use std::time::Instant;

use ipnet::IpNet;
use podwire_e2e::objects::{self, NAMESPACE, addresses, items};
use podwire_e2e::probe::{PORTS, Protocol};
use serde_json::{Value, json};

pub const NODES: [&str; 3] = ["node1", "node2", "node3"];
/// Pods and Services have the same two.
pub const OPEN: u16 = PORTS[0];
pub const GUARDED: u16 = PORTS[1];
pub const FIRST_INSTRUCTION: &str = "in its first instruction";

pub fn next(node: &str) -> &'static str {
    NODES.into_iter().cycle().skip_while(|other| *other != node).nth(1).unwrap_or_default()
}

/// So small that addresses soon come round again.
pub fn pod_ranges(node: &str) -> [IpNet; 2] {
    let number = NODES.iter().take_while(|other| **other != node).count() as u8 + 1;
    let v6 = [0xfd00, 0x10, 0x244, number.into(), 0, 0, 0, 0];
    [IpNet::new_assert([10, 244, number, 0].into(), 28), IpNet::new_assert(v6.into(), 124)]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Friend,
    /// Only the server's ingress policy stops it.
    Stranger,
    /// Only its own egress policy stops it.
    Captive,
}

impl Role {
    pub const ALL: [Role; 3] = [Role::Friend, Role::Stranger, Role::Captive];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The name of the pod in this role that a node always has.
    pub fn on(self, node: &str) -> String {
        format!("{}-{node}", self.name())
    }

    /// The node that must keep it from the guarded port.
    pub fn barrier<'a>(self, own: &'a str, servers: &'a str) -> Option<&'a str> {
        match self {
            Role::Friend => None,
            Role::Stranger => Some(servers),
            Role::Captive => Some(own),
        }
    }
}

pub struct Pod {
    pub name: String,
    pub node: &'static str,
    pub role: Role,
    /// When it was asked for, or its node went down.
    pub since: Instant,
    /// None until it is in the traffic.
    pub addresses: Vec<IpAddr>,
}

impl Pod {
    pub fn new(name: String, node: &'static str, role: Role) -> Pod {
        Pod { name, node, role, since: Instant::now(), addresses: Vec::new() }
    }

    pub fn is_steady(&self) -> bool {
        self.name == self.role.on(self.node)
    }

    /// Unless it is a friend, it tries the guarded port of the next node's `web` as soon as it starts.
    pub fn manifest(&self, web: &[IpAddr]) -> Value {
        let mut pod = objects::pod(&self.name, self.node, "chaos");
        pod["spec"]["automountServiceAccountToken"] = false.into();
        pod["metadata"]["labels"]["role"] = self.role.name().into();
        if self.name == Role::Friend.on(self.node) {
            pod["metadata"]["labels"]["serves"] = self.node.into();
        }
        if let Some(barrier) = self.role.barrier(self.node, next(self.node)) {
            let question = format!("{barrier} {} {FIRST_INSTRUCTION}", self.name);
            let tries: String =
                web.iter().map(|to| format!("echo {question} | nc -w 2 {to} {GUARDED} & ")).collect();
            pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", tries + "exec sleep 2147483647"]);
        }
        pod
    }
}

/// As the API server has it.
pub struct Service(pub objects::Service);

impl Service {
    /// Each node has one that is always there, and leads to its steady pods.
    pub fn web_name(node: &str) -> String {
        format!("web-{node}")
    }

    /// Where its backends are, if they are steady pods.
    pub fn node(&self) -> Option<&str> {
        self.0.0["spec"]["selector"]["serves"].as_str()
    }

    pub fn balancer_addresses(&self) -> Vec<IpAddr> {
        addresses(items(&self.0.0["status"]["loadBalancer"]["ingress"]).filter_map(|it| it["ip"].as_str()))
    }
}

pub fn service(name: &str, mut spec: Value) -> Value {
    let port = |protocol: Protocol, port: u16| json!({"name": format!("{protocol:?}-{port}").to_lowercase(), "protocol": protocol.name(), "port": port});
    spec["ports"] = Protocol::BOTH.into_iter().flat_map(|it| PORTS.map(|number| port(it, number))).collect();
    objects::service(NAMESPACE, name, spec)
}

pub fn steady_services() -> Vec<Value> {
    let web = |node| {
        service(&Service::web_name(node), json!({"type": "LoadBalancer", "selector": {"serves": node}}))
    };
    let all = service("all", json!({"selector": {"app": "chaos"}, "sessionAffinity": "ClientIP"}));
    NODES.into_iter().map(web).chain([all]).collect()
}

fn policy(name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
}

fn ports(number: u16) -> Value {
    Protocol::BOTH.map(|protocol| json!({"protocol": protocol.name(), "port": number})).into()
}

fn of_roles(roles: &[Role]) -> Value {
    let names: Vec<_> = roles.iter().map(|role| role.name()).collect();
    json!({"matchExpressions": [{"key": "role", "operator": "In", "values": names}]})
}

/// The two policies that make the rule. Each `edition` says the same under other names.
pub fn rule(edition: u16) -> [Value; 2] {
    let trusted = json!([{"podSelector": of_roles(&[Role::Friend, Role::Captive])}]);
    let ingress = json!([{"ports": ports(OPEN)}, {"from": trusted, "ports": ports(GUARDED)}]);
    let (captives, egress) = (of_roles(&[Role::Captive]), json!([{"ports": ports(OPEN)}]));
    [
        policy(&format!("guard-{edition}"), json!({"podSelector": {}, "ingress": ingress})),
        policy(
            &format!("confine-{edition}"),
            json!({"podSelector": captives, "policyTypes": ["Egress"], "egress": egress}),
        ),
    ]
}

/// Opens a port that no lane uses.
pub fn aside(number: u16, from: Role, to: Role) -> Value {
    let ingress =
        json!([{"from": [{"podSelector": of_roles(&[from])}], "ports": ports(10_000 + number % 50_000)}]);
    policy(&format!("aside-{number}"), json!({"podSelector": of_roles(&[to]), "ingress": ingress}))
}
