//! Manifests in, objects out. Each file in `scenarios/` is a series of steps:
//!
//! - `#> cluster NODES FAMILIES` starts a cluster,
//! - `#> apply` applies the manifests above it, and `#> delete KIND NAME` deletes,
//! - the `#=` lines after a step are what it changed, or its errors.
//!
//! `BLESS=1 cargo test -p podwire-source --test simulate` rewrites those lines.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fmt::{Display, Write};
use std::path::Path;

use podwire_model::cluster::{Change, Endpoint, Object, Service};
use podwire_model::{Family, Kind};
use podwire_source::manifests::{self, Input};
use podwire_source::simulate::{Layout, Simulation};

macro_rules! scenarios {
    ($($name:ident)*) => {
        $(#[test] fn $name() { play(stringify!($name)) })*

        #[test]
        fn every_scenario_file_is_played() {
            let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios")).unwrap();
            assert_eq!(files.count(), [$(stringify!($name)),*].len());
        }
    };
}

scenarios! {
    def_1_2_service_defaults_and_checks
    def_3_addresses_and_families
    def_4_node_ports
    def_5_6_workloads
    def_7_odd_objects
    eps_1_2_3_selection_and_conditions
    eps_4_5_6_ports_and_hostnames
    eps_8_hints
    eps_9_hand_written_endpoints
    kubectl_dump
    lb_2_12_pools_peers_and_secrets
    nodes_and_ranges
    pol_3_11_23_policies
}

fn play(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/scenarios/{name}.yaml"));
    let script = std::fs::read_to_string(&path).unwrap();
    let mut cluster = new_cluster(2, "ipv4");
    let (mut played, mut pending) = (String::new(), String::new());
    for line in script.lines().filter(|line| !line.starts_with("#=")) {
        writeln!(played, "{line}").unwrap();
        let Some(step) = line.strip_prefix("#> ") else {
            writeln!(pending, "{line}").unwrap();
            continue;
        };
        let before = render(&cluster);
        let outcome = match step.split(' ').collect::<Vec<_>>()[..] {
            ["cluster", nodes, families] => {
                cluster = new_cluster(nodes.parse().unwrap(), families);
                continue;
            }
            ["apply"] => {
                let input = Input::new("step", std::mem::take(&mut pending).trim_start());
                manifests::parse(&[input]).and_then(|read| cluster.apply(&read)).map(|applied| {
                    let skipped =
                        applied.skipped.iter().map(|(kind, count)| format!("skipped {count} {kind}"));
                    skipped.chain(applied.warnings.iter().map(|it| format!("warning {it}"))).collect()
                })
            }
            ["delete", kind, name] => cluster.delete(kind, name).map(|found| {
                assert!(found, "{step}");
                Vec::new()
            }),
            _ => panic!("unknown step: {step}"),
        };
        cluster.invent_addresses();
        let after = render(&cluster);
        let notes =
            outcome.unwrap_or_else(|errors| errors.0.iter().map(|it| format!("error {it}")).collect());
        let gone = before.difference(&after).map(|line| format!("- {line}"));
        let new = after.difference(&before).map(|line| format!("+ {line}"));
        notes.into_iter().chain(gone).chain(new).for_each(|line| writeln!(played, "#= {line}").unwrap());
    }
    if std::env::var_os("BLESS").is_some() {
        return std::fs::write(path, played).unwrap();
    }
    for (number, (got, expected)) in played.lines().zip(script.lines()).enumerate() {
        assert_eq!(got, expected, "{}:{}", path.display(), number + 1);
    }
    assert_eq!(played, script);
}

fn new_cluster(nodes: usize, families: &str) -> Simulation {
    let families = match families {
        "ipv4" => &[Family::V4][..],
        "ipv6" => &[Family::V6],
        _ => &Family::BOTH,
    };
    Simulation::new(Layout::new(nodes, families)).unwrap()
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// Leaves out what is empty or false.
fn facts(head: String, facts: &[(&str, String)]) -> String {
    facts.iter().fold(head, |line, (key, value)| match value.as_str() {
        "" | "false" | "Cluster" => line,
        "true" => format!("{line} {key}"),
        _ => format!("{line} {key}={value}"),
    })
}

fn render(cluster: &Simulation) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for change in cluster.changes() {
        match change {
            Change::Put(
                it @ (Object::Balancing(_) | Object::PodPool(_) | Object::PodBlock(_) | Object::Http(_)),
            ) => {
                lines.insert(it.reference().to_string());
            }
            Change::Put(Object::Node(node)) => lines.extend([facts(
                format!("Node {} {}", node.name, list(node.addresses)),
                &[
                    ("pods", list(node.pod_ranges)),
                    ("zone", list(node.zone)),
                    ("mtu", list(node.mtu)),
                    ("ready", node.ready.to_string()),
                    ("leaving", node.leaving.to_string()),
                ],
            )]),
            Change::Put(Object::Namespace(it)) => lines.extend([format!("Namespace {}", it.name)]),
            Change::Put(Object::Policy(it)) => lines.extend([it.reference().to_string()]),
            Change::Put(Object::Pod(pod)) => {
                let node = &cluster.pods()[&pod.name].node;
                lines.insert(format!("Pod {} {} on {node}", pod.name, list(pod.addresses)));
            }
            Change::Put(Object::Service(it)) => lines.extend([service(*it)]),
            Change::Put(Object::EndpointSlice(slice)) => {
                let ports =
                    list(slice.ports.iter().map(|it| format!("{}:{}/{}", it.name, it.port, it.protocol)));
                let head = format!("Endpoint {}/{} [{ports}]", slice.name.namespace, slice.service);
                lines.extend(slice.endpoints.iter().map(|it| endpoint(&head, it.clone())));
            }
            Change::Put(Object::ServiceCidr(it)) => {
                lines.extend([format!("ServiceCIDR {}", list(it.ranges))])
            }
            Change::Problems(_, problems) => {
                lines.extend(problems.iter().map(|it| format!("Problem {} {}", it.object, it.reason)));
            }
            Change::Remove(_) => {}
        }
    }
    lines
}

fn service(service: Service) -> String {
    let ports = service.ports.iter().map(|it| {
        let node_port = it.node_port.map(|port| format!("@{port}")).unwrap_or_default();
        format!("{}:{}/{}{node_port}", it.name, it.port, it.protocol)
    });
    facts(
        format!("Service {} [{}]", service.name, list(ports)),
        &[
            ("ips", list(service.cluster_ips)),
            ("alias", list(service.external_name)),
            ("external", list(service.external_ips)),
            ("balancer", list(service.balancer_ips)),
            ("sources", list(service.source_ranges)),
            ("internal-policy", format!("{:?}", service.internal_policy)),
            ("external-policy", format!("{:?}", service.external_policy)),
            ("health", list(service.health_check_port)),
            ("affinity", list(service.affinity)),
        ],
    )
}

fn endpoint(head: &str, endpoint: Endpoint) -> String {
    let hints = endpoint.hints.unwrap_or_default();
    facts(
        format!("{head} {}", endpoint.address),
        &[
            ("ready", endpoint.ready.to_string()),
            ("serving", endpoint.serving.to_string()),
            ("terminating", endpoint.terminating.to_string()),
            ("node", list(endpoint.node)),
            ("hostname", list(endpoint.hostname)),
            ("for-zones", list(hints.zones)),
            ("for-nodes", list(hints.nodes)),
        ],
    )
}

fn applied(yaml: &str) -> Simulation {
    let mut cluster = new_cluster(2, "ipv4");
    cluster.apply(&manifests::parse(&[Input::new("test", yaml)]).unwrap()).unwrap();
    cluster.invent_addresses();
    cluster
}

#[test]
fn eps_5_7_slices_hold_a_hundred_endpoints_and_carry_the_labels() {
    let cluster = applied(
        "{kind: Deployment, metadata: {name: web}, spec: {replicas: 250, template: {metadata: {labels: {a: b}}}}}
---
{kind: Service, metadata: {name: web, labels: {team: x}}, spec: {clusterIP: None, selector: {a: b}}}
---
{kind: Service, metadata: {name: wrong}, spec: {ports: [{port: 1}], selector: {a: c}}}",
    );
    let slices: Vec<_> =
        cluster.objects().into_iter().filter(|(kind, _)| *kind == Kind::EndpointSlice).collect();
    let sizes: Vec<_> =
        slices.iter().map(|(_, slice)| slice["endpoints"].as_array().unwrap().len()).collect();
    assert_eq!(sizes, [100, 100, 50, 0]);
    let labels = serde_json::json!({
        "team": "x",
        "kubernetes.io/service-name": "web",
        "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io",
        "service.kubernetes.io/headless": "",
    });
    assert_eq!(slices[0].1["metadata"]["labels"], labels);
}

#[test]
fn def_4_low_addresses_are_given_last_and_a_full_range_is_an_error() {
    let service =
        |n| format!("---\n{{kind: Service, metadata: {{name: s{n}}}, spec: {{ports: [{{port: 1}}]}}}}\n");
    let mut cluster =
        applied("{kind: ServiceCIDR, metadata: {name: kubernetes}, spec: {cidrs: [10.0.0.0/27]}}");
    let mut apply = |numbers: std::ops::Range<u32>| {
        let read = manifests::parse(&[Input::new("test", numbers.map(service).collect::<String>())]).unwrap();
        cluster.apply(&read).map(|_| {
            let given = cluster.services().values().map(|given| given.cluster_ips[0].to_string());
            given.map(|address| address["10.0.0.".len()..].parse().unwrap()).collect::<BTreeSet<u8>>()
        })
    };
    assert_eq!(apply(0..14).unwrap(), (17..=30).chain([10]).collect());
    assert_eq!(apply(14..29).unwrap(), (1..=30).collect());
    assert!(apply(29..30).unwrap_err().to_string().contains("no IPv4 ClusterIP is free"));
}

#[test]
fn a_relabelled_pod_is_the_same_pod_and_a_deleted_one_comes_back_as_another() {
    let web = |app| {
        let template = format!("{{metadata: {{labels: {{app: {app}}}}}}}");
        format!("{{kind: Deployment, metadata: {{name: web}}, spec: {{template: {template}}}}}")
    };
    let pod = |cluster: &Simulation| {
        let pods = cluster.changes().into_iter().find_map(|change| match change {
            Change::Put(Object::Pod(pod)) => Some(pod),
            _ => None,
        });
        pods.unwrap()
    };
    let mut cluster = applied(&web("old"));
    let first = pod(&cluster);
    cluster.apply(&manifests::parse(&[Input::new("test", web("new"))]).unwrap()).unwrap();
    let same = pod(&cluster);
    assert_eq!(
        (&same.uid, &same.addresses, same.labels.get("app")),
        (&first.uid, &first.addresses, Some("new"))
    );
    cluster.delete("pod", "web-0").unwrap();
    let next = pod(&cluster);
    assert!(next.uid != first.uid && next.addresses.is_empty());
}

#[test]
fn def_5_every_namespace_is_labelled_with_its_name() {
    let objects = applied("{kind: Pod, metadata: {name: a, namespace: shop}}").objects();
    let labels = (objects.iter().filter(|(kind, _)| *kind == Kind::Namespace))
        .map(|(_, it)| it["metadata"]["labels"]["kubernetes.io/metadata.name"].as_str().unwrap());
    assert_eq!(labels.collect::<Vec<_>>(), ["default", "kube-system", "shop"]);
}
