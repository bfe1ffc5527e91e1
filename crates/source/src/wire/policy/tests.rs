use podwire_model::cluster::Change;
use podwire_model::policy::Direction;
use serde_json::json;

use super::*;
use crate::wire::convert;

/// The policy and its problems, for a `spec` in YAML.
fn read(kind: Kind, spec: &str) -> (Policy, Vec<String>) {
    read_json(kind, serde_saphyr::from_str(spec).unwrap())
}

fn read_json(kind: Kind, spec: Value) -> (Policy, Vec<String>) {
    match &convert(kind, &json!({"metadata": {"name": "p", "namespace": "shop"}, "spec": spec}))[..] {
        [Change::Put(Object::Policy(policy)), Change::Problems(_, problems)] => {
            (*policy.clone(), problems.iter().map(|it| format!("{}; {}", it.cause, it.fix)).collect())
        }
        other => panic!("a policy was left out: {other:?}"),
    }
}

/// As in `Admin 3 [ns=x|app=web] ingress: Deny [|] 80/TCP`.
fn short(policy: &Policy) -> String {
    let peer = |peer: &Peer| match peer {
        Peer::Pods(it) => format!("[{}|{}]", it.namespaces, it.pods),
        Peer::Block { range, except } => {
            except.iter().fold(range.to_string(), |all, it| format!("{all}-{it}"))
        }
        Peer::Nodes(selector) => format!("nodes[{selector}]"),
        Peer::Domain(pattern) => pattern.as_str().into(),
    };
    let port = |port: &Port| match port {
        Port::Range(range) => range.to_string(),
        Port::Named(named) => {
            named.protocol.map_or(named.name.to_string(), |it| format!("{}/{it}", named.name))
        }
    };
    let mut words =
        vec![format!("{:?} {}", policy.tier, policy.priority), peer(&Peer::Pods(policy.subject.clone()))];
    for direction in [Direction::Ingress, Direction::Egress] {
        let Some(rules) = policy.rules(direction) else { continue };
        words.push(format!("{direction}:"));
        for rule in rules {
            words.push(format!("{}.{:?}", rule.index, rule.effect));
            words.extend(rule.peers.iter().map(peer).chain(rule.ports.iter().map(port)));
        }
    }
    words.join(" ").replace("kubernetes.io/metadata.name=", "")
}

fn transcript(kind: Kind, specs: &[impl AsRef<str>]) -> String {
    let tell = |spec: &str| {
        let (policy, problems) = read(kind, spec);
        assert!(!problems.is_empty(), "{spec}");
        format!("{spec}\n  {}\n  {}\n", short(&policy), problems.join("\n  "))
    };
    specs.iter().map(AsRef::as_ref).map(tell).collect()
}

#[test]
fn pol_3_to_10_defaults_are_filled_in() {
    for (spec, meaning) in [
        ("{}", "ingress:"),
        ("{egress: []}", "ingress:"),
        ("{policyTypes: [], egress: [{}]}", "ingress: egress: 0.Accept"),
        ("{policyTypes: [Egress], ingress: [{from: [{}]}]}", "egress:"),
        ("{ingress: [{from: [], ports: null}]}", "ingress: 0.Accept"),
        (
            "{ingress: [{from: [{podSelector: {}}, {namespaceSelector: {}}]}]}",
            "ingress: 0.Accept [shop|] [|]",
        ),
        (
            "{ingress: [{ports: [{}, {port: web}, {port: 1, endPort: 9}]}]}",
            "ingress: 0.Accept TCP web/TCP 1-9/TCP",
        ),
        (
            "{ingress: [{from: [{ipBlock: {cidr: 10.1.2.3/8, except: [10.0.0.1/9]}}]}]}",
            "ingress: 0.Accept 10.0.0.0/8-10.0.0.0/9",
        ),
    ] {
        let (policy, problems) = read(Kind::NetworkPolicy, spec);
        assert_eq!((short(&policy), problems), (format!("Namespace 0 [shop|] {meaning}"), vec![]), "{spec}");
    }
}

#[test]
fn pol_8_10_11_what_is_invalid_in_a_network_policy_allows_nothing() {
    insta::assert_snapshot!(transcript(
        Kind::NetworkPolicy,
        &[
            "{ingress: [{from: [{}]}, {from: [{}, {podSelector: {}}]}]}",
            "{ingress: [{from: [{podSelector: {}, ipBlock: {cidr: 10.0.0.0/8}}]}]}",
            "{ingress: [{from: [{ipBlock: {cidr: 10.0.0.0}}]}]}",
            "{ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/8]}}]}]}",
            "{ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: ['::/1']}}]}]}",
            "{ingress: [{from: [{podSelector: {matchExpressions: [{key: a, operator: NotIn}]}}]}]}",
            "{ingress: [{from: [{namespaceSelector: {matchLabels: {a: '*'}}}]}]}",
            "{ingress: [{ports: [{port: 0}, {port: '80'}, {protocol: ICMP}]}]}",
            "{ingress: [{ports: [{port: 9, endPort: 8}, {port: web, endPort: 8}, {endPort: 8}, {port: 7}]}]}",
            "{podSelector: {matchLabels: {a: b}, matchExpressions: [{key: c, operator: Near}]}, ingress: [{}]}",
            "{policyTypes: [ingress]}",
            "{podSelector: {matchLabels: {a: b}}, ingress: [{}], egress: 7}",
            "{podSelector: web}",
        ]
    ));
}

#[test]
fn pol_22_a_cluster_policy_has_every_sort_of_peer_and_port() {
    let (policy, problems) = read(
        Kind::ClusterNetworkPolicy,
        "{tier: Baseline, priority: 1000, subject: {pods: {podSelector: {matchLabels: {a: b}}}}, ingress: [], egress: [
            {action: Pass, to: [{namespaces: {}}, {nodes: {matchLabels: {c: d}}}], protocols: [{destinationNamedPort: web}]},
            {action: Accept, name: out, to: [{networks: [10.0.0.0/8, '::/0']}, {domainNames: ['*.Example.org.']}],
             protocols: [{udp: {destinationPort: {number: 53}}}, {sctp: {destinationPort: {range: {start: 1, end: 9}}}}]}]}",
    );
    let rules = "0.Pass [|] nodes[c=d] web 1.Accept 10.0.0.0/8 ::/0 *.example.org 53/UDP 1-9/SCTP";
    assert_eq!((short(&policy), problems), (format!("Baseline 1000 [|a=b] egress: {rules}"), vec![]));
    assert_eq!((policy.name, policy.egress.unwrap()[1].name.as_str()), (ObjectName::global("p"), "out"));
}

fn with_rules(direction: &str, rules: &str) -> String {
    format!("{{tier: Admin, priority: 1, subject: {{namespaces: {{}}}}, {direction}: [{rules}]}}")
}

#[test]
fn pol_23_a_faulty_rule_accepts_nothing_or_denies_all() {
    let protocols = [
        "[]",
        "[{}]",
        "[{icmp: {}}]",
        "[{tcp: {}}]",
        "[{tcp: {destinationPort: {number: 1}, flags: syn}}]",
        "[{tcp: {destinationPort: {number: 65536}}}]",
        "[{tcp: {destinationPort: {number: 1, range: {start: 1, end: 2}}}}]",
        "[{tcp: {destinationPort: {range: {start: 2, end: 1}}}}]",
        "[{tcp: {destinationPort: {number: 1}}, destinationNamedPort: web}]",
        "[{destinationNamedPort: ''}]",
    ];
    let others = [
        "to: []",
        "to: [{}]",
        "to: [{future: {}}]",
        "to: [{namespaces: {}, future: {}}]",
        "to: [{namespaces: {}, nodes: {}}]",
        "to: [{pods: {podSelector: {}, accountSelector: {}}}]",
        "to: [{nodes: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}}]",
        "to: [{networks: [office]}]",
        "to: [{domainNames: ['a.*.example']}]",
        "to: [{namespaces: {}}], ports: [{portNumber: {port: 80}}]",
    ];
    let faulty = protocols.map(|it| format!("to: [{{namespaces: {{}}}}], protocols: {it}"));
    let egress = faulty.iter().map(String::as_str).chain(others).map(|rule| ("egress", rule));
    for (direction, rule) in egress.chain([("ingress", "from: [{networks: [10.0.0.0/8]}]")]) {
        for action in ["Accept", "Deny", "Pass"] {
            let spec = with_rules(direction, &format!("{{action: {action}, {rule}}}"));
            let (policy, problems) = read(Kind::ClusterNetworkPolicy, &spec);
            let rules = if action == "Accept" { String::new() } else { format!(" {direction}: 0.Deny") };
            assert_eq!((short(&policy), problems.len()), (format!("Admin 1 [|]{rules}"), 1), "{spec}");
        }
    }
}

#[test]
fn pol_23_an_unclear_cluster_policy_only_denies() {
    let rules =
        "ingress: [{action: Accept, from: [{namespaces: {}}]}, {action: Pass, from: [{namespaces: {}}]}]";
    let subject = "subject: {namespaces: {matchLabels: {a: b}}}";
    insta::assert_snapshot!(transcript(
        Kind::ClusterNetworkPolicy,
        &[
            format!("{{tier: Top, priority: 5, {subject}, {rules}}}"),
            format!("{{tier: Baseline, priority: 1001, {subject}, {rules}}}"),
            format!("{{tier: Baseline, priority: 5, {subject}, {rules}, onlyAtNight: true}}"),
            format!("{{tier: Baseline, priority: 5, subject: {{}}, {rules}}}"),
            format!("{{tier: Baseline, priority: high, {subject}}}"),
            with_rules("egress", "{action: Allow, to: [{namespaces: {}}]}"),
            with_rules("egress", "{action: Deny, to: [{domainNames: [example.org]}]}"),
            with_rules("egress", "{action: Accept, to: [{future: 1}, {networks: [office, 10.0.0.0/8]}]}"),
        ]
    ));
}

#[test]
fn what_is_past_a_limit_fails_closed() {
    let kept = |ingress: Value| {
        let (policy, problems) = read_json(Kind::NetworkPolicy, json!({"ingress": ingress}));
        (policy.ingress.unwrap().len(), problems.len())
    };
    let block = |holes| json!([{"from": [{"ipBlock": {"cidr": "::/0", "except": vec!["::/1"; holes]}}]}]);
    let ports = |count| json!([{"ports": vec![json!({}); count]}]);
    assert_eq!([kept(block(MAX_PEERS - 1)), kept(ports(MAX_PORTS))], [(1, 0); 2]);
    assert_eq!([kept(block(MAX_PEERS)), kept(ports(MAX_PORTS + 1))], [(0, 1); 2]);
    assert_eq!(kept(json!(vec![json!({}); MAX_RULES + 1])), (MAX_RULES, 1));

    let rules = vec!["{action: Pass, to: [{namespaces: {}}]}"; MAX_RULES + 5].join(",");
    let (policy, _) = read(Kind::ClusterNetworkPolicy, &with_rules("egress", &rules));
    assert!(short(&policy).ends_with("999.Pass [|] 1000.Deny"));
}
