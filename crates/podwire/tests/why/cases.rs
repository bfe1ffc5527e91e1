//! Faults that the objects alone show. Each has a namespace of its own, so that one lab holds them all.

use serde_json::{Value, json};

use crate::fixes;

/// A client on node-0, and two servers on the other nodes. They listen on 8080 and on nothing else.
pub const APP: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: client}
spec:
  template:
    metadata: {labels: {app: client}}
    spec: {nodeName: node-0, containers: [{name: client}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web-a, labels: {app: web}, annotations: {lab.podwire.io/silent: "80"}}
spec: {nodeName: node-1, containers: [{name: web, ports: [{name: http, containerPort: 8080}]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web-b, labels: {app: web}, annotations: {lab.podwire.io/silent: "80"}}
spec: {nodeName: node-2, containers: [{name: web, ports: [{name: http, containerPort: 8080}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{name: http, port: 80, targetPort: http}]}
"#;

pub struct Case {
    pub namespace: &'static str,
    /// Replacements in [`APP`].
    edits: &'static [(&'static str, &'static str)],
    /// `KIND NAME SPEC`, where `NS` stands for the namespace.
    added: &'static [&'static str],
    question: &'static str,
    pub verdict: &'static str,
    pub layer: &'static str,
    /// In the cause, or in the evidence for it.
    pub words: &'static [&'static str],
}

const fn case(namespace: &'static str, layer: &'static str, words: &'static [&'static str]) -> Case {
    Case { namespace, edits: &[], added: &[], question: "NS/client web:80", verdict: "blocked", layer, words }
}

const DENY_EGRESS: &str = "NetworkPolicy no-egress {podSelector: {}, policyTypes: [Egress]}";
const ALLOW_DNS: &str = "NetworkPolicy dns {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}";
const ALLOW_8080: &str =
    "NetworkPolicy web {podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: 8080}]}]}";

pub const CASES: &[Case] = &[
    Case {
        edits: &[("spec:\n  template", "spec:\n  replicas: 0\n  template")],
        ..case("idle", "pod", &["idle/deployment/client has no pod"])
    },
    Case {
        added: &[
            "Service elsewhere/pay {selector: {app: pay}, ports: [{port: 80}]}",
            "Pod elsewhere/pay {containers: [{name: pay}]}",
        ],
        question: "NS/client http://pay/charge",
        ..case(
            "short-name",
            "dns",
            &["no Service pay in the namespace short-name; that name exists in elsewhere"],
        )
    },
    Case {
        question: "NS/client wbe:80",
        ..case("typo", "dns", &["there is no Service typo/wbe, but there is typo/web"])
    },
    Case {
        question: "NS/client web.domain.svc.other.local:80",
        ..case("domain", "dns", &["full name is web.domain.svc.cluster.local"])
    },
    Case {
        edits: &[("nodeName: node-0,", "nodeName: node-0, hostNetwork: true,")],
        ..case("host-network", "dns", &["dnsPolicy ClusterFirst means the node's resolver"])
    },
    Case {
        added: &[
            "NetworkPolicy only-web {podSelector: {}, policyTypes: [Egress], egress: [{to: [{podSelector: {matchLabels: {app: web}}}]}]}",
        ],
        ..case("no-lookups", "dns", &["lookups are blocked by policy", "only-web"])
    },
    Case {
        added: &["NetworkPolicy deny-all {podSelector: {}, policyTypes: [Egress, Ingress]}"],
        ..case("deny-all", "dns", &["lookups are blocked by policy"])
    },
    Case {
        question: "NS/client web:8080",
        ..case("port", "service", &["has no port 8080/TCP, only 80/TCP", "8080 is its targetPort"])
    },
    Case {
        question: "NS/client web:htp",
        ..case("port-name", "service", &["has no port named htp, only 80/TCP (http)"])
    },
    Case {
        question: "NS/client web:80 --udp",
        ..case("dials-udp", "service", &["has no port 80/UDP", "the protocol differs"])
    },
    Case {
        edits: &[("targetPort: http", "targetPort: 8080, protocol: UDP")],
        ..case("protocol", "service", &["has no port 80/TCP, only 80/UDP", "its pods declare TCP"])
    },
    Case { question: "NS/client web --icmp", ..case("ping-service", "service", &["answers no ping"]) },
    Case {
        question: "192.168.77.1 NS/web:80",
        ..case("inside-only", "service", &["only from inside the cluster"])
    },
    Case {
        edits: &[("selector: {app: web}", "selector: {app: wbe}")],
        ..case("selector", "endpoints", &["selects no pod", "has app=web, not app=wbe"])
    },
    Case {
        edits: &[("selector: {app: web}", "selector: {app: web, tier: front}")],
        ..case("extra-label", "endpoints", &["selects no pod", "no label tier=front"])
    },
    Case {
        edits: &[("selector: {app: web},", "selector: {app: web}, internalTrafficPolicy: Local,")],
        ..case(
            "local",
            "endpoints",
            &["internalTrafficPolicy Local, and no endpoint on node-0", "node-1, node-2"],
        )
    },
    Case {
        edits: &[
            ("selector: {app: web},", "selector: {app: web}, type: NodePort, externalTrafficPolicy: Local,"),
            ("port: 80,", "port: 80, nodePort: 30099,"),
        ],
        question: "NS/web-a 192.168.77.10:30099",
        ..case("local-outside", "endpoints", &["externalTrafficPolicy Local, and no endpoint on node-0"])
    },
    Case {
        added: &[DENY_EGRESS, ALLOW_DNS],
        ..case("egress", "egress-policy", &["no rule allows 8080/TCP to pod/web-a"])
    },
    Case {
        added: &[
            "NetworkPolicy web {podSelector: {matchLabels: {app: web}}, ingress: [{from: [{podSelector: {matchLabels: {app: cleint}}}]}]}",
        ],
        ..case(
            "ingress",
            "ingress-policy",
            &["isolated by NetworkPolicy ingress/web", "has app=client, not app=cleint"],
        )
    },
    Case {
        added: &[
            "NetworkPolicy web {podSelector: {}, ingress: [{from: [{podSelector: {}}], ports: [{port: 80}]}]}",
        ],
        ..case(
            "policy-port",
            "ingress-policy",
            &["no rule allows 8080/TCP", "that is the Service's port, and policy sees the pod's"],
        )
    },
    Case {
        added: &[
            "NetworkPolicy web {podSelector: {}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: ops}}, podSelector: {matchLabels: {app: client}}}]}]}",
        ],
        ..case(
            "anded",
            "ingress-policy",
            &["are ANDed where OR may be meant", "namespace team=ops AND the pod app=client"],
        )
    },
    Case {
        added: &[ALLOW_8080],
        question: "NS/client NS/web-a --icmp",
        ..case("ping", "ingress-policy", &["ping fails, but 8080/TCP is allowed"])
    },
    Case {
        added: &[
            "ClusterNetworkPolicy fence {tier: Admin, priority: 7, subject: {namespaces: {matchLabels: {kubernetes.io/metadata.name: NS}}}, ingress: [{name: all, action: Deny, from: [{namespaces: {}}]}]}",
        ],
        ..case("admin", "ingress-policy", &["ClusterNetworkPolicy fence ingress[0] (all) denies 8080/TCP"])
    },
    Case {
        edits: &[("selector: {app: web},", "selector: {app: web}, type: NodePort,")],
        added: &[
            "NetworkPolicy web {podSelector: {}, ingress: [{from: [{ipBlock: {cidr: 192.168.77.1/32}}]}]}",
        ],
        question: "192.168.77.1 NS/web:80",
        ..case("masqueraded", "ingress-policy", &["from the node node-0", "externalTrafficPolicy: Local"])
    },
    Case {
        edits: &[("name: web-b, labels: {app: web}", "name: web-b, labels: {app: web, track: canary}")],
        added: &["NetworkPolicy canary {podSelector: {matchLabels: {track: canary}}}"],
        verdict: "partial",
        ..case("canary", "ingress-policy", &["pod/web-b is isolated by NetworkPolicy canary/canary"])
    },
    Case {
        edits: &[("targetPort: http", "targetPort: 80")],
        ..case("target-port", "listener", &["the targetPort is wrong", "8080/TCP"])
    },
    Case {
        edits: &[("targetPort: http", "targetPort: 80")],
        added: &[ALLOW_8080],
        ..case("target-port-behind-policy", "listener", &["the targetPort is wrong"])
    },
    Case {
        edits: &[("targetPort: http", "targetPort: htp")],
        ..case("target-name", "listener", &["targetPort htp names no TCP port", "8080/TCP (http)"])
    },
    Case {
        edits: &[("selector: {app: web},", "selector: {app: web}, clusterIP: None,")],
        ..case("headless", "listener", &["80/TCP", "8080/TCP"])
    },
];

impl Case {
    pub fn question(&self) -> String {
        self.question.replace("NS", self.namespace)
    }

    pub fn objects(&self) -> Vec<Value> {
        let edit = |text: String, (old, new): &(&str, &str)| {
            assert!(text.contains(old), "{}: {old}", self.namespace);
            text.replace(old, new)
        };
        let mut objects = fixes::parse(&self.edits.iter().fold(APP.into(), edit));
        objects.extend(self.added.iter().map(|line| object(&line.replace("NS", self.namespace))));
        for object in objects
            .iter_mut()
            .filter(|it| it["kind"] != "ClusterNetworkPolicy" && it["metadata"]["namespace"].is_null())
        {
            object["metadata"]["namespace"] = json!(self.namespace);
        }
        objects
    }

    #[track_caller]
    pub fn assert_evidence(&self, report: &Value) {
        let step =
            report["steps"].as_array().unwrap().iter().find(|step| step["text"] == report["cause"]).unwrap();
        let said = format!("{} {}", step["text"], step["evidence"]);
        assert!(self.words.iter().all(|words| said.contains(words)), "{}: {said}", self.namespace);
    }
}

/// From `KIND [NAMESPACE/]NAME SPEC`. A pod has the label `app: NAME`.
pub fn object(line: &str) -> Value {
    let [kind, name, spec] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let (namespace, name) =
        name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"app": name}});
    json!({"kind": kind, "metadata": metadata, "spec": fixes::parse(spec)[0]})
}

/// [`APP`] and more.
pub fn app_with(lines: &[&str]) -> String {
    lines.iter().fold(APP.into(), |text, line| format!("{text}---\n{}\n", object(line)))
}

pub fn yaml(objects: impl IntoIterator<Item = Value>) -> String {
    objects.into_iter().map(|object| format!("---\n{object}\n")).collect()
}
