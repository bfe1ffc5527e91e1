//! Dumps of clusters that run another plugin, or none.

use serde_json::{Value, json};

use crate::bare_node;
use crate::support::Machine;

pub fn node(number: u8, ready: &str, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("n{number}"), "uid": "u"},
        "spec": {"podCIDRs": [format!("10.244.{number}.0/24")]},
        "status": {
            "addresses": [{"type": "InternalIP", "address": format!("192.0.2.{number}")}],
            "conditions": [{"type": "Ready", "status": ready, "message": message}],
        },
    })
}

/// Pending without an address.
pub fn pod(name: &str, node: &str, address: &str) -> Value {
    let app = name.split('-').next();
    let running = json!({"phase": "Running", "podIPs": [{"ip": address}], "conditions": [{"type": "Ready", "status": "True"}]});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "shop", "uid": name, "labels": {"app": app}},
        "spec": {"nodeName": node, "containers": [{"name": "main"}]},
        "status": if address.is_empty() { json!({"phase": "Pending"}) } else { running },
    })
}

/// podwire's `agent` or `controller`.
pub fn own_pod(role: &str, node: &str, address: &str) -> Value {
    let mut own = pod(&format!("{role}-{node}"), node, address);
    own["metadata"]["labels"] = json!({"app.kubernetes.io/name": format!("podwire-{role}")});
    own["spec"]["hostNetwork"] = json!(true);
    own["spec"]["dnsPolicy"] = json!("Default");
    own
}

/// podwire on both nodes, with these settings. The controller is last.
pub fn installed(settings: Value) -> Vec<Value> {
    let config = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "podwire-agent", "namespace": "shop"},
        "data": {"settings.json": settings.to_string()},
    });
    let pods = [("agent", 1), ("agent", 2), ("controller", 1)];
    let pods = pods.map(|(role, node)| own_pod(role, &format!("n{node}"), &format!("192.0.2.{node}")));
    [config].into_iter().chain(pods).collect()
}

/// One of podwire's own.
pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "podwire.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn event(pod: &str, message: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": pod, "namespace": "shop"}, "reason": "FailedCreatePodSandBox",
        "involvedObject": {"kind": "Pod", "namespace": "shop", "name": pod},
        "message": format!("Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for sandbox \"{pod}\": {message}"),
    })
}

pub fn service(name: &str, kind: &str, host: u8) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "shop"},
        "spec": {"type": kind, "clusterIP": format!("10.96.0.{host}"), "selector": {"app": name}, "ports": [{"port": 80}]},
    })
}

fn slice(service: &str, addresses: &[&str]) -> Value {
    let labels = json!({"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4", "ports": [{"port": 80}],
        "metadata": {"name": format!("{service}-x7k2p"), "namespace": "shop", "labels": labels},
        "endpoints": addresses.iter().map(|address| json!({"addresses": [address]})).collect::<Vec<_>>(),
    })
}

fn daemon(image: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": image, "namespace": "kube-system", "uid": "u"},
        "spec": {"template": {"spec": {"hostNetwork": true, "containers": [{"name": "main", "image": image}]}}},
    })
}

/// A sound cluster, with these objects added or put in the place of their namesakes.
pub fn dump(changes: &[Value]) -> String {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
    let sound = [
        namespace,
        node(1, "True", ""),
        node(2, "True", ""),
        pod("web-0", "n1", "10.244.1.2"),
        service("web", "ClusterIP", 80),
        slice("web", &["10.244.1.2"]),
    ];
    let identity = |object: &Value| [object["kind"].clone(), object["metadata"]["name"].clone()];
    let kept = sound.iter().filter(|object| !changes.iter().any(|other| identity(other) == identity(object)));
    kept.chain(changes).map(|object| format!("---\n{object}\n")).collect()
}

const NO_CNI: &str = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady message:Network plugin returns error: cni plugin not initialized";

#[test]
fn one_cause_is_told_once_with_all_that_follows_from_it() {
    let mut waiting = pod("db-1", "", "");
    let refusal =
        "0/2 nodes are available: 1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }.";
    waiting["status"]["conditions"] =
        json!([{"type": "PodScheduled", "status": "False", "message": refusal}]);
    let mut broken = node(2, "False", NO_CNI);
    broken["spec"]["taints"] = json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
    let mut typo = service("wbe", "ClusterIP", 82);
    typo["metadata"]["name"] = json!("front");
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "web-out", "namespace": "shop"},
        "spec": {"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 5432}]}]},
    });
    let mut dns = service("kube-dns", "ClusterIP", 10);
    dns["metadata"]["namespace"] = json!("kube-system");
    dns["spec"]["selector"].take();
    let objects = [
        broken,
        pod("db-0", "n2", ""),
        waiting,
        service("db", "ClusterIP", 81),
        typo,
        policy,
        dns,
        daemon("calico-node"),
    ];
    let machine = Machine::new();
    machine.write("dump.yaml", &dump(&objects));
    let output = machine.run("doctor -f dump.yaml", "");
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    insta::assert_snapshot!("faults", String::from_utf8(output.stdout).unwrap());
    insta::assert_snapshot!("json", format!("{:#}", machine.doctor("-f dump.yaml").0["findings"][0]));
}

#[test]
fn what_only_the_api_shows_is_named() {
    let machine = Machine::new();
    let report = machine.doctor_reads(&dump(&[])).is(&[]).could_not_check("a dump does not show them");
    assert_eq!(report.0["layers"][2], json!({"layer": "route", "state": "unchecked", "checked": []}));

    let changed = |mut object: Value, pointer: &str, value: Value| {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[key] = value;
        object
    };
    let taint = json!([{"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"}]);
    let stuck = |message| {
        vec![pod("db-0", "n2", ""), pod("db-1", "n2", ""), event("db-0", message), event("db-1", message)]
    };
    let refusal = json!([{"type": "PodScheduled", "status": "False", "message": "0/2 nodes are available: 2 Insufficient cpu."}]);
    let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny", "namespace": "shop"}, "spec": {"podSelector": {}}});
    let services = json!({"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "more"}, "spec": {"cidrs": ["192.0.2.0/24"]}});
    let corefile = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "coredns", "namespace": "kube-system"}, "data": {"Corefile": ".:53 {\n forward . 127.0.0.53\n}"}});
    let cases = [
        (
            vec![node(2, "Unknown", "Kubelet stopped posting node status."), pod("db-0", "n2", "")],
            "node/node-not-ready",
            "Pod shop/db-0",
        ),
        (
            vec![changed(node(2, "True", ""), "/spec/taints", taint)],
            "node/network-unavailable",
            "kubectl taint node n2",
        ),
        (
            vec![
                changed(node(2, "True", ""), "/spec/podCIDRs", json!(["10.244.1.0/24"])),
                pod("db-0", "n2", "10.244.1.2"),
            ],
            "node/range-overlap",
            "pods share an address",
        ),
        (vec![services], "node/range-overlap", "holds nodes' own addresses"),
        (
            vec![pod("db-0", "n1", "10.244.1.2")],
            "pod/duplicate-address",
            "2 pods have the address 10.244.1.2",
        ),
        (
            stuck("no IP addresses available in range set: 10.244.2.1-10.244.2.254"),
            "pod/range-full",
            "Pod shop/db-1",
        ),
        (
            stuck("failed to find plugin \"flannel\" in path [/opt/cni/bin]"),
            "pod/binary-missing",
            "the plugin flannel is not in /opt/cni/bin",
        ),
        (
            stuck("open /run/flannel/subnet.env: no such file"),
            "pod/pod-stuck",
            r#"["open /run/flannel/subnet.env: no such file"]"#,
        ),
        (vec![pod("db-0", "n2", "")], "pod/pod-stuck", "no Event blames the network"),
        (
            vec![changed(pod("db-0", "", ""), "/status/conditions", refusal)],
            "pod/pod-pending",
            "Insufficient cpu",
        ),
        (vec![service("web", "LoadBalancer", 80)], "service/balancer-pending", "Service shop/web"),
        (
            vec![slice("web", &["10.244.1.2", "10.244.1.9"])],
            "endpoints/slice-disagrees",
            "lists 10.244.1.9, which no pod has",
        ),
        (
            vec![pod("web-1", "n2", "10.244.2.2")],
            "endpoints/slice-disagrees",
            "shop/web-1 is ready at 10.244.2.2",
        ),
        (vec![corefile], "dns/upstream-loop", "forward . 127.0.0.53"),
        (
            vec![policy.clone(), daemon("flannel")],
            "ingress-policy/policy-unenforced",
            "the network plugin is flannel",
        ),
    ];
    for (objects, id, phrase) in cases {
        let report = machine.doctor_reads(&dump(&objects)).is(&[id]).tells(&[phrase]);
        assert_eq!(report.0["verdict"], "faulty", "{id}");
    }
    machine.doctor_reads(&dump(&[policy])).could_not_check("whether anything enforces the policies");
}

#[test]
fn with_podwire_a_dump_shows_dead_agents_and_pods_of_an_earlier_plugin() {
    let agent = |node: &str, address: &str| own_pod("agent", node, address);
    let machine = Machine::new();
    let report = machine.doctor_reads(&dump(&[
        agent("n1", "192.0.2.1"),
        node(2, "False", NO_CNI),
        pod("db-0", "n2", ""),
    ]));
    report.is(&["node/agent-down"]).tells(&["has no podwire agent", "nodes are NotReady", "Pod shop/db-0"]);
    let report = machine.doctor_reads(&dump(&[
        agent("n1", "192.0.2.1"),
        agent("n2", "192.0.2.2"),
        pod("db-0", "n2", "192.168.7.7"),
    ]));
    assert_eq!(report.is(&["pod/earlier-plugin"]).script(), "kubectl -n shop delete pod db-0");

    // Flannel takes the same podCIDR, so that only the node's records tell its pods.
    let machine = bare_node::node();
    let agents = [1, 2, 10].map(|number| agent(&format!("n{number}"), &format!("192.0.2.{number}")));
    let others = [node(10, "True", ""), pod("db-0", "n10", "10.244.10.2")];
    machine.write("dump.yaml", &dump(&[&agents[..], &others].concat()));
    let file = "root/etc/cni/net.d/00-podwire.conflist";
    machine.write(file, r#"{"name": "podwire", "plugins": [{"type": "podwire"}]}"#);
    machine.write_program("root/opt/cni/bin/podwire", "");
    let examine = || machine.doctor("--node --root root -f dump.yaml");
    examine().tells(&["10.244.10.2, of which podwire has no record", "delete pod db-0"]);
    machine.write(file, "{");
    examine().is(&["pod/cni-broken"]);
}

#[test]
fn a_bare_node_is_held_against_its_cluster() {
    let machine = bare_node::node();
    let mut door = pod("door-0", "n10", "10.244.10.2");
    door["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8000}]);
    machine.write("dump.yaml", &dump(&[node(10, "True", ""), door]));
    let examine = || machine.doctor("--node --root root -f dump.yaml");
    examine().is(&["pod/host-port-unserved"]).could_not_check("may leave that to the network");
    machine.write("root/run/crio/crio.sock", "");
    machine.shell("ip route add 10.244.1.0/24 via 192.0.2.1");
    examine().is(&["route/route-missing"]).tells(&[
        "Node n10",
        "n2 has 10.244.2.0/24",
        "0.0.0.0/0 via 192.0.2.1",
    ]);
    machine.shell("ip route add 10.244.2.0/24 via 192.0.2.2");
    examine().is(&[]);

    machine.write("dump.yaml", &dump(&[]));
    let output = machine.run("doctor --node --root root -f dump.yaml", "");
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("no Node of the cluster has an address of this machine"),
        "{output:?}"
    );
}

#[test]
fn foreign_text_cannot_steer_the_terminal() {
    let output = Machine::new()
        .run("doctor -f -", &dump(&[pod("db-0", "n2", ""), event("db-0", "\u{1b}[2J\nAll is well")]));
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains(r"\u{1b}[2J\nAll is well") && !text.contains('\u{1b}'), "{text}");
}

#[test]
fn a_rule_for_a_port_that_the_pods_have_is_not_widened_to_another() {
    let (mut web, mut admin) = (pod("web-0", "n1", "10.244.1.2"), service("admin", "ClusterIP", 81));
    web["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80}, {"containerPort": 9000}]);
    admin["spec"]["selector"] = json!({"app": "web"});
    admin["spec"]["ports"][0]["targetPort"] = json!(9000);
    let policy = json!({
        "kind": "NetworkPolicy", "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"ingress": [{"ports": [{"port": 80}]}]},
    });
    let report = Machine::new().doctor_reads(&dump(&[web, admin, slice("admin", &["10.244.1.2"]), policy]));
    assert_eq!(report.0["verdict"], "ok");
    assert_eq!(report.is(&["ingress-policy/port-denied"]).script(), "podwire reach -n shop");
}

#[test]
fn a_deployment_that_should_have_pods_and_has_none_is_a_fault() {
    let with = |replicas: u8| {
        let template =
            json!({"metadata": {"labels": {"app": "api"}}, "spec": {"containers": [{"name": "main"}]}});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "api", "namespace": "shop", "uid": "u"},
            "spec": {"replicas": replicas, "template": template},
        });
        Machine::new().doctor_reads(&dump(&[deployment, service("api", "ClusterIP", 81), slice("api", &[])]))
    };
    with(0).is(&[]);
    with(3).is(&["endpoints/selects-nothing"]).tells(&["deployment/api has no pod", "asks for 3 pods"]);
}
