//! With `-f`: manifests and dumps, where no packet can be sent.

use serde_json::{Value, json};

use crate::cases::{APP, CASES, app_with, yaml};
use crate::fixes;
use crate::world::{World, warnings};

const DUMP: &str = "
{kind: Node, metadata: {name: one, uid: a}, spec: {podCIDRs: [10.0.0.0/24]},
 status: {addresses: [{type: InternalIP, address: 192.0.2.1}], conditions: [{type: Ready, status: 'True'}]}}
---
{kind: Pod, metadata: {name: client}, spec: {nodeName: one}, status: {phase: Running, podIPs: [{ip: 10.0.0.2}]}}
---
{kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {nodeName: one},
 status: {phase: Running, podIPs: [{ip: 10.0.0.3}], conditions: [{type: Ready, status: 'True'}]}}
---
{kind: Pod, metadata: {name: stuck}, spec: {nodeName: one},
 status: {phase: Pending, containerStatuses: [{name: a, state: {waiting: {reason: ContainerCreating}}}]}}
---
{kind: Pod, metadata: {name: homeless}, status: {phase: Pending,
 conditions: [{type: PodScheduled, status: 'False', message: \"0/1 nodes are available\\e[2J\"}]}}
---
{kind: Pod, metadata: {name: crashing}, spec: {nodeName: one},
 status: {phase: Running, podIPs: [{ip: 10.0.0.4}], containerStatuses: [{name: a, state: {waiting: {reason: CrashLoopBackOff}}}]}}
---
{kind: Pod, metadata: {name: done}, spec: {nodeName: one}, status: {phase: Succeeded, podIPs: [{ip: 10.0.0.5}]}}
---
{kind: Service, metadata: {name: web}, spec: {clusterIP: 10.96.0.7, selector: {app: web}, ports: [{port: 80}]}}
---
{kind: EndpointSlice, addressType: IPv4, ports: [{port: 80}],
 metadata: {name: web-x, labels: {kubernetes.io/service-name: web, endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}},
 endpoints: [{addresses: [10.0.0.9], targetRef: {kind: Pod, name: web, namespace: default}}]}
";

#[test]
fn each_fault_is_named_and_its_fix_cures_it() {
    for case in CASES {
        let mut world = World::offline(&yaml(case.objects()));
        let report = world.finds(&case.question(), case.verdict, case.layer, case.words[0]);
        case.assert_evidence(&report);
        world.cure(&case.question(), &report);
    }
}

#[test]
fn what_was_not_checked_is_never_called_fine() {
    let world = World::offline(APP);
    let report = world.works("client web");
    let unchecked = |step: &&Value| step["status"] == "unchecked";
    let mut layers: Vec<_> =
        report["steps"].as_array().unwrap().iter().filter(unchecked).map(|step| &step["layer"]).collect();
    layers.dedup();
    assert_eq!(json!(layers), json!(["dataplane", "route", "listener"]));
    assert_eq!(
        report["probe"],
        json!({"status": "unchecked", "text": "no real probe: this is offline", "agrees": null})
    );
    world.finds("client https://example.org", "unknown", "dns", "was not looked up");
    world.finds("client kubernetes.default:443", "unknown", "dns", "in no manifest");
}

#[test]
fn an_outside_name_is_judged_where_its_address_does_not_matter() {
    let mut world = World::offline(&app_with(&[
        "NetworkPolicy dns {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}",
    ]));
    let report = world.finds(
        "client https://api.example.org",
        "blocked",
        "egress-policy",
        "443/TCP to api.example.org",
    );
    world.follow("", &report);
    world.apply();
    world.finds("client https://api.example.org", "unknown", "dns", "was not looked up");
}

#[test]
fn an_address_that_manifests_do_not_give_is_not_taken_for_a_fault() {
    let world = World::offline(APP);
    world.finds("client 10.100.3.4:5432", "unknown", "service", "do not say whose address 10.100.3.4 is");
    for address in ["10.244.1.2", "10.244.1.99"] {
        world.finds(&format!("client {address}:80"), "unknown", "pod", "do not say whose address");
    }
}

#[test]
fn a_url_names_its_protocol_and_a_host_that_is_looked_up() {
    let world = World::offline(APP);
    world.finds("client udp://web:80", "blocked", "service", "has no port 80/UDP");
    world.finds("client http://web-a:8080", "blocked", "dns", "there is no Service default/web-a");
}

#[test]
fn the_fix_for_a_pod_without_labels_leaves_its_neighbours_as_they_were() {
    let bare = "---\n{kind: Pod, metadata: {name: bare}}\n";
    let mut world =
        World::offline(&(app_with(&["NetworkPolicy web {podSelector: {matchLabels: {app: web}}}"]) + bare));
    let report = world.finds("bare web", "blocked", "ingress-policy", "from pod/bare");
    world.cure("bare web", &report);
    world.finds("client web", "blocked", "ingress-policy", "from deployment/client");

    let unlabelled =
        "NetworkPolicy bare {podSelector: {matchExpressions: [{key: app, operator: DoesNotExist}]}}";
    let mut world = World::offline(&(app_with(&[unlabelled]) + bare));
    let report = world.finds("client bare:80", "blocked", "ingress-policy", "pod/bare is isolated");
    world.cure("client bare:80", &report);
    world.works("bare web");
}

#[test]
fn the_fix_for_an_outside_client_holds_by_whichever_node_it_comes() {
    let mut world = World::offline(&app_with(&[
        "Service door {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: http, nodePort: 30080}]}",
        "NetworkPolicy deny {podSelector: {}}",
    ]));
    let report = world.finds("203.0.113.9 door", "blocked", "ingress-policy", "from the node node-0");
    assert!(report["fix"]["summary"].as_str().unwrap().contains("admits every outside client"));
    world.cure("203.0.113.9 door", &report);
    world.works("203.0.113.9 node-1:30080");
}

#[test]
fn a_workload_is_warned_of_its_pods_that_a_local_service_leaves_out() {
    let world = World::offline(&app_with(&[
        "Deployment many {replicas: 2, template: {metadata: {labels: {app: many}}}}",
        "Service near {internalTrafficPolicy: Local, selector: {app: near}, ports: [{port: 80}]}",
        "Pod near {nodeName: node-0}",
    ]));
    let text = world.text("many near");
    assert!(text.contains("it fails from many-1 on node-1"), "{text}");
}

#[test]
fn a_dump_shows_pods_that_do_not_run_and_a_slice_that_disagrees() {
    let mut world = World::offline(DUMP);
    for (question, cause) in [
        ("stuck web", "default/stuck has no address: it is in ContainerCreating"),
        ("homeless web", "default/homeless is Pending"),
        ("done web", "its phase is Succeeded"),
        ("10.0.0.77 web", "no pod has the address 10.0.0.77"),
        ("client stuck:80", "default/stuck has no address"),
        ("client crashing:80", "a container is in CrashLoopBackOff"),
    ] {
        world.finds(question, "blocked", "pod", cause);
    }
    assert!(world.text("done web").contains("kubectl -n default logs done\n"));
    assert!(world.text("homeless web").contains(r"0/1 nodes are available\u{1b}[2J"));
    let report = world.finds(
        "client web",
        "blocked",
        "endpoints",
        "it lists 10.0.0.9, but its pod default/web has 10.0.0.3",
    );
    world.cure("client web", &report);
    World::offline(&DUMP.replace("[10.0.0.9],", "[10.0.0.3], conditions: {ready: false, serving: false},"))
        .finds("client web", "blocked", "endpoints", "disagree with its pods");
}

#[test]
fn a_policy_does_not_block_where_the_plugin_ignores_it() {
    let flannel = "
---
{kind: Pod, metadata: {name: flannel}, spec: {nodeName: one, hostNetwork: true, containers: [{image: 'flannel:v1'}]}}
---
{kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}";
    let report = World::offline(&format!("{DUMP}{flannel}"))
        .until("client default/web:80", |it| it["verdict"] == "ok");
    assert_eq!(
        warnings(&report),
        ["nothing enforces policy, since the network plugin is flannel, which ignores them"]
    );
}

#[test]
fn the_printed_fix_can_be_pasted_into_a_shell() {
    let world =
        World::offline(&app_with(&["NetworkPolicy deny {podSelector: {}, policyTypes: [Egress, Ingress]}"]));
    let text = world.text("client web");
    let (_, pasted) = text.split_once("\nfix: ").unwrap().1.split_once('\n').unwrap();
    let script = format!("kubectl() {{ echo ---; cat; }}\n{pasted}");
    let applied = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
    let manifest = &world.finds("client web", "blocked", "dns", "blocked by policy")["fix"]["manifest"];
    let policies = fixes::parse(manifest.as_str().unwrap());
    assert_eq!(fixes::parse(&String::from_utf8(applied).unwrap()), policies);
    assert_eq!(policies.len(), 3);
}

#[test]
fn a_wrong_call_has_status_2_and_says_what_was_meant() {
    let world = World::offline(&app_with(&[
        "Service two {selector: {app: web}, ports: [{name: a, port: 1}, {name: b, port: 2}]}",
    ]));
    for (question, complaint) in [
        ("cleint web", "there is no pod or workload default/cleint; did you mean default/client?"),
        ("shop/web-a web", "did you mean default/web-a?"),
        ("client default/web-c:80", "there is no pod, Service or workload default/web-c"),
        ("node/nine web", "there is no node nine, only node-0"),
        ("svc/web web", "opens no connections"),
        ("client two", "say which port of Service default/two: 1/TCP (a), 2/TCP (b)"),
        ("client 192.0.2.1", "give a port's number"),
        ("client web:99999", "is no port"),
        ("client web:80 --icmp", "ICMP has no ports"),
        ("client we\x1bb", r"\u{1b}"),
        ("client web -f missing.yaml", "missing.yaml"),
        ("client", "give FROM and TO[:PORT], or a URL alone"),
    ] {
        let output = world.why(question);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &[][..]), "{question}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{question}: {output:?}");
    }
}

#[test]
fn the_main_cases_as_a_person_reads_them() {
    let shown = |namespace| {
        let case = CASES.iter().find(|case| case.namespace == namespace).unwrap();
        World::offline(&yaml(case.objects())).text(&case.question())
    };
    let texts = ["short-name", "selector", "port", "anded", "canary", "deny-all", "target-port"].map(shown);
    insta::assert_snapshot!(
        "offline",
        [&[World::offline(APP).text("client web")][..], &texts].concat().join("\n\n")
    );
}
