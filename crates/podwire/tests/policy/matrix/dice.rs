//! Draws pods, labels and policies.

use ipnet::IpNet;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{PODS, PORTS};

const NAMESPACES: [&str; 3] = ["x", "y", "z"];
const LABELS: [&str; 2] = ["role", "tier"];

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    fn below(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }

    fn several(&mut self, counts: &[usize], mut draw: impl FnMut(&mut Dice) -> Value) -> Vec<Value> {
        (0..self.pick(counts)).map(|_| draw(self)).collect()
    }

    pub fn pod(&mut self, index: usize) -> Value {
        let (name, web) = (format!("p{index}"), self.below(PORTS.len()));
        let ports = PORTS.iter().enumerate().map(|(at, (protocol, port))| {
            json!({"containerPort": port, "protocol": protocol, "name": (at == web).then_some("web")})
        });
        json!({"kind": "Pod",
            "metadata": {"name": name, "namespace": self.pick(&NAMESPACES), "labels": {"pod": name}},
            "spec": {"nodeName": format!("node-{}", index % 2), "hostNetwork": index == PODS - 1,
                     "containers": [{"ports": Value::from_iter(ports)}]}})
    }

    pub fn labels(&mut self) -> Value {
        Value::from_iter(
            LABELS.iter().filter_map(|&key| Some((key, self.pick(&[None, Some("a"), Some("b")])?))),
        )
    }

    fn selector(&mut self) -> Value {
        let (key, value) = (self.pick(&LABELS), self.pick(&["a", "b"]));
        match self.pick(&["", "", "=", "=", "In", "NotIn", "Exists", "DoesNotExist"]) {
            "" => json!({}),
            "=" => json!({"matchLabels": {key: value}}),
            operator => {
                let values = operator.ends_with("In").then_some([value, "c"]);
                json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
            }
        }
    }

    /// Always under the same names, so that each draw replaces the last.
    pub fn namespaces_and_policies(&mut self, ranges: &[[IpNet; 2]]) -> Vec<Value> {
        let mut objects = Vec::new();
        for namespace in NAMESPACES {
            objects
                .push(json!({"kind": "Namespace", "metadata": {"name": namespace, "labels": self.labels()}}));
            for name in ["first", "second"] {
                let types = self.pick(&[&[][..], &["Ingress"], &["Egress"], &["Ingress", "Egress"]]);
                let spec = json!({"podSelector": self.selector(), "policyTypes": types,
                    "ingress": self.several(&[0, 1, 2, 3], |dice| dice.rule("from", ranges)),
                    "egress": self.several(&[0, 1, 2, 3], |dice| dice.rule("to", ranges))});
                let metadata = json!({"name": name, "namespace": namespace});
                objects.push(json!({"kind": "NetworkPolicy", "metadata": metadata, "spec": spec}));
            }
        }
        for name in ["first", "second", "third"] {
            let spec = json!({"tier": self.pick(&["Admin", "Baseline"]), "priority": self.below(3),
                "subject": self.cluster_pods(),
                "ingress": self.several(&[0, 1, 2], |dice| dice.cluster_rule("from", ranges)),
                "egress": self.several(&[0, 1, 2], |dice| dice.cluster_rule("to", ranges))});
            objects.push(json!({"apiVersion": "policy.networking.k8s.io/v1alpha2",
                "kind": "ClusterNetworkPolicy", "metadata": {"name": name}, "spec": spec}));
        }
        objects
    }

    fn rule(&mut self, side: &str, ranges: &[[IpNet; 2]]) -> Value {
        let mut peers = Vec::new();
        for _ in 0..self.pick(&[0, 1, 1, 2]) {
            match self.below(4) {
                0 => peers.push(json!({"podSelector": self.selector()})),
                1 => peers.push(json!({"namespaceSelector": self.selector()})),
                2 => {
                    peers.push(json!({"namespaceSelector": self.selector(), "podSelector": self.selector()}))
                }
                _ => {
                    let (whole, hole) = (self.pick(ranges), self.pick(ranges));
                    peers.extend(whole.into_iter().zip(hole).map(|(whole, hole)| {
                        let except = (whole != hole && whole.contains(&hole)).then_some([hole]);
                        json!({"ipBlock": {"cidr": whole, "except": except}})
                    }));
                }
            }
        }
        let ports = self.several(&[0, 1, 2], |dice| {
            let mut port = dice.pick(&[
                json!({}),
                json!({"port": 80}),
                json!({"port": 81}),
                json!({"port": "web"}),
                json!({"port": 70, "endPort": 80}),
                json!({"port": 81, "endPort": 90}),
            ]);
            port["protocol"] = json!(dice.pick(&[None, Some("TCP"), Some("UDP")]));
            port
        });
        json!({side: peers, "ports": ports})
    }

    fn cluster_pods(&mut self) -> Value {
        match self.below(2) {
            0 => json!({"namespaces": self.selector()}),
            _ => json!({"pods": {"namespaceSelector": self.selector(), "podSelector": self.selector()}}),
        }
    }

    fn cluster_rule(&mut self, side: &str, ranges: &[[IpNet; 2]]) -> Value {
        let peers = self.several(&[1, 2], |dice| match dice.below(if side == "to" { 3 } else { 1 }) {
            2 => json!({"networks": dice.pick(ranges)}),
            _ => dice.cluster_pods(),
        });
        let only_pods = peers.iter().all(|peer| peer["networks"].is_null());
        let protocols = self.several(&[0, 1, 2], |dice| match dice.below(if only_pods { 3 } else { 2 }) {
            0 => json!({dice.pick(&["tcp", "udp"]): {"destinationPort": {"number": 80}}}),
            1 => json!({"tcp": {"destinationPort": {"range": {"start": dice.pick(&[79, 81]), "end": 90}}}}),
            _ => json!({"destinationNamedPort": "web"}),
        });
        let protocols = Some(protocols).filter(|protocols| !protocols.is_empty());
        json!({"action": self.pick(&["Accept", "Deny", "Pass"]), side: peers, "protocols": protocols})
    }
}
