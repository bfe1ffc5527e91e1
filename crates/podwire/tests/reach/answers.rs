//! What counts as a workload, and what it may reach.

use crate::{allowed, entries, pod, policy, reach};

const FROM_CLIENT: &str = "ingress: [{from: [{podSelector: {matchLabels: {app: client}}}]}]";

fn running(address: &str) -> String {
    format!("status: {{phase: Running, podIP: {address}}}")
}

fn cluster_policy(tier: &str, priority: u16, rules: &str) -> String {
    let spec = format!("tier: {tier}, priority: {priority}, subject: {{namespaces: {{}}}}, {rules}");
    format!("---\n{{kind: ClusterNetworkPolicy, metadata: {{name: p{priority}}}, spec: {{{spec}}}}}\n")
}

#[test]
fn every_kind_is_a_workload_even_with_no_pod_to_run() {
    let template = "template: {metadata: {labels: {app: client}}}";
    let kinds =
        ["CronJob", "DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"];
    for extra in ["", "replicas: 0, suspend: true,"] {
        let mut manifests = Vec::from(kinds.map(|kind| {
            let inner = if kind == "CronJob" {
                format!("jobTemplate: {{spec: {{{template}}}}}")
            } else {
                template.into()
            };
            format!("---\n{{kind: {kind}, metadata: {{name: c}}, spec: {{{extra} {inner}}}}}\n")
        }));
        manifests.extend([pod("db", ""), pod("c", ""), policy("db", FROM_CLIENT)]);
        assert_eq!(allowed(&manifests, "> db"), kinds.map(|kind| format!("c[{kind}] > db[Pod] all")));
    }
}

#[test]
fn pods_of_one_controller_are_one_workload_that_may_do_what_any_of_them_may() {
    let owned = |name: &str, kind: &str, owner: &str, port: u16| {
        let owners = format!("[{{kind: {kind}, name: {owner}, controller: true}}]");
        let metadata =
            format!("name: {name}, labels: {{app: web, pod-template-hash: 5c9}}, ownerReferences: {owners}");
        let spec = format!("containers: [{{ports: [{{name: http, containerPort: {port}}}]}}]");
        format!("---\n{{kind: Pod, metadata: {{uid: u, {metadata}}}, spec: {{{spec}}}}}\n")
    };
    let manifests = [
        owned("a", "ReplicaSet", "web-5c9", 80),
        owned("b", "ReplicaSet", "web-5c9", 81),
        owned("static", "Node", "node1", 90),
        pod("client", ""),
        policy("web", "ingress: [{ports: [{port: http}]}]"),
    ];
    assert_eq!(
        allowed(&manifests, "client[Pod] > ")[2..],
        ["client[Pod] > static[Pod] TCP 90-90", "client[Pod] > web-5c9[ReplicaSet] TCP 80-81"]
    );
    let table = reach(&[("-", &manifests.concat())], "-f - deploy/web").out;
    assert!(table.contains(" web ") && !table.contains("5c9"), "{table}");
}

#[test]
fn pol_8_ranges_are_merged_and_both_ends_must_agree() {
    let ports =
        "[{port: 80, endPort: 90}, {port: 91}, {port: 100}, {protocol: UDP}, {protocol: SCTP, port: 9}]";
    let manifests = [
        pod("client", ""),
        pod("db", ""),
        policy("db", &format!("ingress: [{{ports: {ports}}}]")),
        policy("client", "egress: [{ports: [{port: 85, endPort: 99}, {port: 5, protocol: UDP}]}]"),
    ];
    assert_eq!(allowed(&manifests, "client[Pod] > db"), ["client[Pod] > db[Pod] TCP 85-91 UDP 5-5"]);
}

#[test]
fn pol_10_11_a_block_matches_pods_and_outside_addresses_but_not_its_exceptions() {
    let blocks = "[{ipBlock: {cidr: 10.1.0.0/16, except: [10.1.2.0/24]}}, {ipBlock: {cidr: 'fd00::/8'}}]";
    let manifests = [
        pod("inside", &running("10.1.1.5")),
        pod("excepted", &running("10.1.2.5")),
        pod("db", &running("10.9.0.5")),
        policy("db", &format!("ingress: [{{from: {blocks}}}]")),
    ];
    let admitted = ["10.1.0.0/23", "10.1.3.0-10.1.255.255", "fd00::/8", "inside[Pod]"];
    assert_eq!(allowed(&manifests, "> db"), admitted.map(|client| format!("{client} > db[Pod] all")));
}

#[test]
fn an_answer_that_hangs_on_invented_addresses_says_so() {
    let warning = |range| {
        let rules = format!("ingress: [{{from: [{{ipBlock: {{cidr: {range}}}}}]}}]");
        reach(&[("-", &(pod("db", "") + &policy("db", &rules)))], "-f -").errors
    };
    assert!(
        warning("10.0.0.0/8").contains("10.0.0.0/8 in NetworkPolicy default/db holds invented pod addresses")
    );
    assert_eq!(warning("0.0.0.0/0") + &warning("192.0.2.0/24"), "");
}

#[test]
fn pol_12_13_a_host_network_pod_is_its_node() {
    let on = |node| format!("spec: {{hostNetwork: true, nodeName: {node}}}");
    let manifests = [
        pod("client", &on("far")),
        pod("neighbour", &on("near")),
        pod("unplaced", "spec: {hostNetwork: true}"),
        "---\n{kind: DaemonSet, metadata: {name: d}, spec: {template: {spec: {hostNetwork: true}}}}\n".into(),
        pod("db", "spec: {nodeName: near}"),
        policy("db", FROM_CLIENT),
        policy("client", "policyTypes: [Ingress, Egress]"),
    ];
    assert_eq!(allowed(&manifests, "> db"), ["d[DaemonSet] > db[Pod] all", "neighbour[Pod] > db[Pod] all"]);
    assert_eq!(allowed(&manifests, "db[Pod] > client"), ["db[Pod] > client[Pod] all"]);
}

#[test]
fn pol_19_a_finished_pod_is_no_workload_and_lends_its_address_nothing() {
    let manifests = [
        pod("client", "status: {phase: Succeeded, podIP: 10.1.0.5}"),
        pod("heir", &running("10.1.0.5")),
        pod("db", &running("10.1.0.6")),
        policy("db", FROM_CLIENT),
    ];
    assert_eq!([allowed(&manifests, "> db"), allowed(&manifests, "client")].concat(), [""; 0]);
    assert_eq!(allowed(&manifests, "> heir[Pod]").len(), 2);
}

#[test]
fn pol_20_21_tiers_are_asked_in_order() {
    let rule = |action, start, end| {
        let ports = format!("{{tcp: {{destinationPort: {{range: {{start: {start}, end: {end}}}}}}}}}");
        format!("{{action: {action}, from: [{{namespaces: {{}}}}], protocols: [{ports}]}}")
    };
    let admin = [rule("Pass", 1, 9), rule("Deny", 5, 19), rule("Accept", 15, 29)].join(", ");
    let manifests = [
        pod("client", ""),
        pod("db", ""),
        policy("db", "ingress: [{ports: [{port: 8, endPort: 12}]}]"),
        cluster_policy("Admin", 1, &format!("ingress: [{admin}]")),
        cluster_policy("Baseline", 2, &format!("ingress: [{}]", rule("Deny", 3, 65535))),
    ];
    assert_eq!(allowed(&manifests, "client[Pod] > db"), ["client[Pod] > db[Pod] TCP 8-9 TCP 20-29"]);
    assert_eq!(
        allowed(&manifests, "db[Pod] > client"),
        ["db[Pod] > client[Pod] TCP 1-2 TCP 20-29 UDP 1-65535"]
    );
}

#[test]
fn pol_22_nodes_and_domain_names_are_servers() {
    let https = "protocols: [{tcp: {destinationPort: {number: 443}}}]";
    let rules = format!(
        "egress: [{{action: Accept, to: [{{domainNames: ['*.example.org']}}], {https}}},
                  {{action: Accept, to: [{{nodes: {{matchLabels: {{kubernetes.io/hostname: node-1}}}}}}]}},
                  {{action: Deny, to: [{{networks: [0.0.0.0/0]}}]}}]"
    );
    assert_eq!(
        allowed(&[pod("a", ""), cluster_policy("Admin", 1, &rules)], "a[Pod] > "),
        ["a[Pod] > *.example.org[Domain] TCP 443-443", "a[Pod] > node-1[Node] all"]
    );
}

#[test]
fn audit_mode_lets_through_unless_asked_to_be_taken_as_enforced() {
    let namespace = "---\n{kind: Namespace, metadata: {name: default, labels: {podwire.io/policy: audit}}}\n";
    let settings = |policy| {
        format!(
            "---\n{{kind: ConfigMap, metadata: {{name: podwire-agent}}, data: {{settings.json: 'policy: {policy}'}}}}\n"
        )
    };
    for lenient in [namespace.into(), settings("{audit: true}"), settings("{enabled: false}")] {
        let manifests = [lenient, pod("a", ""), pod("db", ""), policy("db", "")].concat();
        let [usual, strict] =
            ["", "--as-enforced"].map(|flag| reach(&[("-", &manifests)], &format!("-f - -o json {flag}")));
        assert!(entries(&usual).contains("a[Pod] > db[Pod] all") && usual.errors.contains("--as-enforced"));
        assert!(!entries(&strict).contains("a[Pod] > db[Pod] all") && strict.errors.is_empty());
    }
}
