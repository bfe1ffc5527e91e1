//! The cluster's objects.
//!
//! Each team's namespace has ten Deployments of ten pods, a default deny with DNS, a rule for
//! monitoring, and policies between its apps and towards the next team. A real node's pods are each of
//! another team, which gives it the most policies to hold. The pods that are probed live in `probed`.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use podwire_bench::objects::{namespace, node, pod};
use podwire_bench::work::PORT;
use podwire_model::labels::NAMESPACE_NAME;
use serde_json::{Value, json};

const APPS: u32 = 10;
const PODS_PER_TEAM: u32 = 100;
const PODS_PER_NODE: u32 = 110;
pub const PROBED: &str = "probed";
/// The namespace of the pod `visitor`.
pub const VISITING: &str = "visiting";
/// The pod `visitor` is on no node that exists. The host `outside` sends in its name.
pub const VISITOR: Ipv4Addr = Ipv4Addr::new(10, 250, 0, 2);
/// The real pods that are probed, and their nodes. The last three are on nodes that enforce no policy.
pub const PROBED_PODS: [(&str, &str); 7] = [
    ("target", "node1"),
    ("client", "node1"),
    ("near", "node1"),
    ("far", "node2"),
    ("free-client", "node3"),
    ("free-near", "node3"),
    ("free-far", "node4"),
];

#[derive(Clone, Copy)]
pub struct Size {
    pub pods: u32,
    pub policies: u32,
    pub local_pods: u32,
}

/// A pod that gets a network namespace.
pub struct LocalPod {
    pub namespace: String,
    pub app: String,
    pub name: String,
    pub node: &'static str,
}

impl LocalPod {
    pub fn object(&self, address: Option<Ipv4Addr>) -> Value {
        pod(&self.namespace, &self.app, &self.name, self.node, address)
    }
}

impl Size {
    fn teams(self) -> u32 {
        self.pods / PODS_PER_TEAM
    }

    pub fn objects(self) -> impl Iterator<Item = Value> {
        let range = |worker: u32| Ipv4Net::new_assert(Ipv4Addr::from_bits(0x0a80_0000 + (worker << 8)), 24);
        let workers = self.pods.div_ceil(PODS_PER_NODE);
        let nodes = (0..workers)
            .map(move |at| node(&format!("worker{at}"), Ipv4Addr::from_bits(0xac10_0001 + at), range(at)));
        let teams = (0..self.teams()).map(|at| namespace(&team(at), json!({"division": division(at)})));
        let pods = (0..self.pods).map(move |at| {
            let (worker, app) = (at % workers, app(at));
            let address = Ipv4Addr::from_bits(range(worker).addr().to_bits() + 2 + at / workers);
            let team = team(at / PODS_PER_TEAM % self.teams());
            pod(&team, &app, &format!("{app}-7c9d8f6b54-{at:05x}"), &format!("worker{worker}"), Some(address))
        });
        (nodes.chain(teams).chain([PROBED, VISITING].map(|name| namespace(name, json!({"admitted": "yes"})))))
            .chain((0..self.policies).map(move |at| self.team_policy(at % self.teams(), at / self.teams())))
            .chain(probed_policies())
            .chain(pods)
            .chain([visitor()])
            .chain(self.local().map(|pod| pod.object(None)))
    }

    pub fn local(self) -> impl Iterator<Item = LocalPod> {
        let probed = PROBED_PODS.map(|(name, node)| LocalPod {
            namespace: PROBED.into(),
            app: name.into(),
            name: name.into(),
            node,
        });
        let others = ["node1", "node2"].into_iter().flat_map(move |node| {
            let taken = PROBED_PODS.iter().filter(|(_, its)| *its == node).count() as u32;
            (taken..self.local_pods).map(move |at| LocalPod {
                namespace: team(at % self.teams()),
                app: app(0),
                name: format!("{node}-{at}"),
                node,
            })
        });
        probed.into_iter().chain(others)
    }

    fn team_policy(self, at: u32, nth: u32) -> Value {
        let http = json!([{"port": "http"}]);
        let next_team = json!({"matchLabels": {NAMESPACE_NAME: team((at + 1) % self.teams())}});
        let spec = match nth {
            0 => default_deny(),
            1 => monitoring(),
            _ if nth.is_multiple_of(2) => json!({"podSelector": labelled(&app(nth / 2 - 1)), "ingress": [
                {"from": [{"podSelector": labelled(&app(nth))}, {"podSelector": labelled(&app(nth + 1))}], "ports": http},
                {"from": [{"namespaceSelector": {"matchLabels": {"division": division(at)}}, "podSelector": labelled(&app(9))}]},
            ]}),
            _ => json!({"podSelector": labelled(&app(nth / 2 - 1)), "policyTypes": ["Egress"], "egress": [
                {"to": [{"podSelector": {}}, {"namespaceSelector": next_team}], "ports": http},
                {"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}], "ports": [{"port": 443}]},
            ]}),
        };
        policy(&team(at), &format!("policy-{nth}"), spec)
    }
}

fn team(at: u32) -> String {
    format!("team{at}")
}

fn division(team: u32) -> String {
    format!("division{}", team % 10)
}

fn app(at: u32) -> String {
    format!("app{}", at % APPS)
}

fn labelled(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

fn policy(namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
           "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn default_deny() -> Value {
    let dns = json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}});
    json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"],
           "egress": [{"to": [dns], "ports": [{"port": 53, "protocol": "UDP"}, {"port": 53}]}]})
}

/// Its peers are all pods of the cluster.
fn monitoring() -> Value {
    json!({"podSelector": {}, "ingress": [{"from": [{"namespaceSelector": {}}], "ports": [{"port": "metrics"}]}]})
}

fn probed_policies() -> [Value; 4] {
    let ports = json!([{"port": PORT}]);
    let client = json!({"podSelector": labelled("client")});
    // By its name it comes last, so that a connection is tried against every other rule first.
    let traffic = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": [client], "ports": ports}], "egress": [{"to": [{"podSelector": {}}], "ports": ports}]});
    [
        policy(PROBED, "default-deny", default_deny()),
        policy(PROBED, "monitoring", monitoring()),
        policy(PROBED, "traffic", traffic),
        gate(),
    ]
}

pub fn visitor() -> Value {
    pod(VISITING, "visitor", "visitor", "elsewhere", Some(VISITOR))
}

/// The policy that admits `visitor` to `target`.
pub fn gate() -> Value {
    policy(PROBED, "gate", json!({"podSelector": labelled("target"), "ingress": gate_rules("visitor", 0)}))
}

/// Each `version` is a selector that no agent has seen. It tries every pod, and holds a tenth of them.
pub fn gate_rules(admitted: &str, version: u32) -> Value {
    let apps = json!([admitted, app(version), format!("version{version}")]);
    let pods = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": apps}]});
    let namespaces =
        json!({"matchExpressions": [{"key": "admitted", "operator": "NotIn", "values": ["no"]}]});
    json!([{"from": [{"namespaceSelector": namespaces, "podSelector": pods}],
            "ports": [{"port": PORT, "protocol": "UDP"}]}])
}
