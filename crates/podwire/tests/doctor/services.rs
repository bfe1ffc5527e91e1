//! Faults of Services, DNS and policy, planted in a lab.

use std::net::TcpListener;
use std::os::fd::AsRawFd;

use podwire_kernel::netns::Netns;
use serde_json::{Value, json};

use crate::fixes;
use crate::support::{Machine, Report, WEB};

const CLIENT: &str = "{apiVersion: v1, kind: Pod, metadata: {name: client, namespace: shop, labels: {app: client}}, spec: {nodeName: node-0}}";

fn yaml(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// The objects, after kubectl has done what the report says.
fn fixed(report: &Report, mut objects: Vec<Value>) -> Vec<Value> {
    for fix in report.fixes() {
        for command in fix["commands"].as_array().unwrap() {
            fixes::kubectl(&mut objects, &fixes::words(command.as_str().unwrap()));
        }
        objects.extend(fix["manifest"].as_str().map(fixes::parse).unwrap_or_default());
    }
    objects
}

fn shop() -> Machine {
    Machine::with_lab("", &format!("{WEB}---\n{CLIENT}"))
}

/// Plants objects, expects one finding, applies its fix, and removes all that was added.
#[track_caller]
fn cure(lab: &Machine, planted: &str, id: &str, phrase: &str) {
    lab.says("lab apply -f -", planted);
    let objects = fixes::parse(planted);
    let after = fixed(&lab.finds(&[id]).tells(&[phrase]), objects.clone());
    let name = |object: &Value| {
        format!("{} shop/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
    };
    let delete = |object: &Value| drop(lab.says(&format!("lab delete {}", name(object)), ""));
    objects.iter().filter(|object| !after.iter().any(|kept| name(kept) == name(object))).for_each(delete);
    if !after.is_empty() {
        lab.says("lab apply -f -", &yaml(&after));
    }
    lab.finds(&[]);
    assert!(lab.shell_on("shop/client", "curl -sm 30 web").contains("pod=shop/"), "{id}");
    after.iter().filter(|object| object["metadata"]["name"] != "web").for_each(delete);
    lab.says("lab apply -f -", WEB);
}

fn web(spec: &str) -> String {
    format!("{{apiVersion: v1, kind: Service, metadata: {{name: web, namespace: shop}}, spec: {{{spec}}}}}\n")
}

fn policy(app: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: guard, namespace: shop}},
          spec: {{podSelector: {{matchLabels: {{app: {app}}}}}, {spec}}}}}\n"
    )
}

fn slice(port_name: &str, address: &str) -> String {
    format!(
        "---\n{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
          metadata: {{name: by-hand, namespace: shop, labels: {{kubernetes.io/service-name: web}}}},
          ports: [{{name: '{port_name}', port: 8080}}], endpoints: [{{addresses: [{address}]}}]}}\n"
    )
}

/// The lab listens on every numeric targetPort, unless told not to.
fn deaf_on_9090() -> String {
    let deployment = WEB.split("---").next().unwrap();
    deployment
        .replace("labels: {app: web}", "labels: {app: web}, annotations: {lab.podwire.io/silent: '9090'}")
}

#[test]
fn a_service_that_leads_nowhere() {
    let lab = shop();
    let server = lab.says("lab exec shop/web-0 -- hostname -I", "");
    let aimed = |port: &str| web(&format!("selector: {{app: web}}, ports: [{{port: 80, {port}}}]"));
    for (planted, id, phrase) in [
        (
            web("selector: {app: wbe}, ports: [{port: 80, targetPort: http}]"),
            "endpoints/selects-nothing",
            "has app=web, not app=wbe",
        ),
        (aimed("targetPort: htpp"), "listener/target-port-name", "has ports named http"),
        (
            aimed("targetPort: http, protocol: UDP"),
            "listener/wrong-protocol",
            "is UDP, and its pods speak TCP",
        ),
        (slice("", "10.244.1.99"), "endpoints/slice-disagrees", "lists 10.244.1.99, which no pod has"),
        (
            web("ports: [{name: http, port: 80}]") + &slice("www", server.trim()),
            "endpoints/slice-port-name",
            "www",
        ),
        (
            deaf_on_9090() + "---\n" + &aimed("targetPort: 9090"),
            "listener/target-port",
            "port 9090, on which nothing listens",
        ),
    ] {
        cure(&lab, &planted, id, phrase);
    }
    lab.says(
        "lab apply -f -",
        &web("selector: {app: web}, externalIPs: [127.0.0.1], ports: [{port: 80, targetPort: http}]"),
    );
    lab.finds(&["service/object-refused"]).tells(&["127.0.0.1"]);
}

#[test]
fn endpoints_that_are_unready_terminating_or_elsewhere() {
    let lab = shop();
    let one = |metadata: Value, status: Value, policy: &str| {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status,
                             "spec": {"nodeName": "node-1", "containers": [{"ports": [{"containerPort": 80}]}]}});
        (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (json!("only"), json!("shop"));
        pod["metadata"]["labels"] = json!({"app": "only"});
        format!(
            "{pod}\n---\n{}",
            web(&format!("selector: {{app: only}}, ports: [{{port: 80}}], internalTrafficPolicy: {policy}"))
        )
    };
    lab.says(
        "lab apply -f -",
        &one(json!({}), json!({"conditions": [{"type": "Ready", "status": "False"}]}), "Cluster"),
    );
    lab.finds(&["endpoints/endpoints-unready"]).tells(&["shop/only is not ready"]);
    lab.says(
        "lab apply -f -",
        &one(json!({"deletionTimestamp": "2025-01-01T00:00:00Z"}), json!({}), "Cluster"),
    );
    lab.finds(&["endpoints/endpoints-terminating"]).tells(&["shop/only is being deleted"]);
    cure(
        &lab,
        &one(json!({}), json!({}), "Local"),
        "endpoints/no-local-endpoint",
        "endpoints on node-1, and none on node-0",
    );
}

#[test]
fn a_listener_on_loopback_only() {
    let lab = Machine::with_lab(
        "--nodes 1",
        &(deaf_on_9090().replace("replicas: 2", "replicas: 1")
            + "---\n"
            + &web("selector: {app: web}, ports: [{port: 80, targetPort: 9090}]")),
    );
    let place = lab
        .netns
        .run(|| podwire_lab::supervisor::Supervised::find(None)?.place("shop/web-0"))
        .unwrap()
        .unwrap();
    let pod = Netns::open(serde_json::to_value(&place).unwrap()["network"].as_str().unwrap()).unwrap();
    let listen = |address| pod.run(|| TcpListener::bind((address, 9090))).unwrap().unwrap();
    let local = listen("127.0.0.1");
    lab.finds(&["listener/loopback-only"])
        .tells(&["listens on 127.0.0.1:9090/TCP", "listen on 0.0.0.0:9090"]);
    // A process that another test is starting may hold a copy, which closing would leave listening.
    nix::sys::socket::shutdown(local.as_raw_fd(), nix::sys::socket::Shutdown::Both).unwrap();
    let _everywhere = listen("0.0.0.0");
    lab.finds(&[]);
}

#[test]
fn f25_policies_that_cannot_mean_what_they_say() {
    let lab = shop();
    let anded = "ingress: [{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}, podSelector: {matchLabels: {app: client}}}]}]";
    for (planted, id, phrase) in [
        (
            policy("client", "policyTypes: [Egress], egress: [{ports: [{port: 8080}]}]"),
            "dns/lookups-blocked",
            "Pod shop/client",
        ),
        (
            policy("web", "ingress: [{ports: [{port: 80}]}]"),
            "ingress-policy/port-denied",
            "and not its target port 8080",
        ),
        (policy("web", anded), "ingress-policy/selectors-anded", "pod/client has app=client"),
    ] {
        cure(&lab, &planted, id, phrase);
    }
}

#[test]
fn policies_that_nothing_enforces() {
    let deny = policy("client", "policyTypes: [Ingress]");
    for (enabled, findings) in [(false, &["ingress-policy/policy-unenforced"][..]), (true, &[])] {
        let lab = Machine::new();
        lab.write("settings.yaml", &format!("policy: {{enabled: {enabled}}}"));
        lab.says("lab up --nodes 1 --config settings.yaml -f -", &deny);
        let report = lab.finds(findings);
        assert!(enabled || report.script().ends_with("--set policy.enabled=true"));
    }
}

#[test]
fn a_namespace_in_audit_mode_is_a_warning() {
    let audited = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {podwire.io/policy: audit}}}\n---\n";
    let lab =
        Machine::with_lab("--nodes 1", &(audited.to_owned() + &policy("client", "policyTypes: [Ingress]")));
    let report = lab.finds(&["ingress-policy/policy-unenforced"]);
    assert_eq!(report.script(), "kubectl label namespace shop podwire.io/policy-");
    assert_eq!(report.0["verdict"], "ok");
}

#[test]
fn manifests_show_what_needs_no_cluster() {
    let machine = Machine::new();
    let sleeping = WEB.replace("replicas: 2", "replicas: 0");
    let balanced = WEB.replace("spec: {selector", "spec: {type: LoadBalancer, selector");
    for sound in [WEB, &sleeping, &balanced] {
        machine.doctor_reads(sound).is(&[]).could_not_check("manifests do not show them");
    }
    for (text, id, phrase) in [
        (
            WEB.replace("spec: {containers", "spec: {hostNetwork: true, containers"),
            "dns/host-network-dns",
            "deployment/web in shop",
        ),
        (WEB.replace("targetPort: http", "targetPort: 80"), "listener/target-port", "declares 8080"),
        (
            WEB.replace("selector: {app: web}", "selector: {name: web}"),
            "endpoints/selects-nothing",
            "standard input:9",
        ),
    ] {
        let report = machine.doctor_reads(&text).is(&[id]).tells(&[phrase]);
        machine.doctor_reads(&yaml(&fixed(&report, fixes::parse(&text)))).is(&[]);
    }
    let strayed =
        WEB.replace("Service, metadata: {name: web, namespace: shop}", "Service, metadata: {name: web}");
    machine.doctor_reads(&strayed).is(&["endpoints/selects-nothing"]).tells(&["create the Service in shop"]);
    machine.doctor_reads(&web("ports: [{port: 80}]")).is(&["endpoints/no-endpoints"]);
}

#[test]
fn the_manual_lists_every_fault() {
    let manual = include_str!("../../../../docs/reference/doctor.md");
    for fault in podwire_diagnose::doctor::Fault::ALL {
        assert!(manual.contains(&format!("| `{}` |", fault.id())), "{fault:?}");
    }
}
