//! Host ports and bandwidth limits, as `doctor`, `why`, `status` and `show` see them.

use std::fs;

use serde_json::{Value, json};

use crate::dumps::{dump, pod};
use crate::support::Machine;

const DOOR: &str = "
apiVersion: v1
kind: Pod
metadata: {name: door, annotations: {kubernetes.io/egress-bandwidth: 10M}}
spec:
  nodeName: node-0
  containers:
  - ports: [{containerPort: 80, hostPort: 8000}, {containerPort: 81, hostPort: 8001, hostIP: 192.168.77.10}]
";
const CLIENT: &str = "{apiVersion: v1, kind: Pod, metadata: {name: client}, spec: {nodeName: node-1}}";

#[test]
fn rt_9_a_host_port_is_followed_to_its_pod_from_everywhere_and_a_limit_is_told() {
    let lab = Machine::with_lab("--families dual", &format!("{DOOR}---\n{CLIENT}"));
    lab.finds(&[]);
    let cells = "8000/TCP to 80, 192.168.77.10:8001/TCP to 81 10 Mbit/s out";
    lab.prints("status", 0, &[&format!("node-0 default/door {cells}")]);
    lab.prints("show pods", 0, &["HOST PORTS BANDWIDTH", cells]);

    let way = ["hostPort 8000/TCP on node-0 leads to port 80 of default/door", "limited: 10 Mbit/s out"];
    for question in [
        "client node/node-0:8000",
        "client [fd00:77::a]:8000",
        "door 192.168.77.10:8000",
        "node/node-0 localhost:8000",
        "node/node-1 192.168.77.10:8000",
    ] {
        let told = lab.why_tells(question, 0, &[way[0], way[1], "node-0 translates", "was answered"]);
        assert!(!told.contains(['!', '✗']), "{told}");
    }
    lab.why_tells("192.168.77.1 192.168.77.10:8001", 0, &["leads to port 81", "the way from the client"]);
    lab.why_tells("client [fd00:77::a]:8001", 1, &["only on the hostIP 192.168.77.10", "192.168.77.10:8001"]);
    lab.why_tells("client node/node-1:8000", 1, &["default/door has it on node-0", "192.168.77.10:8000"]);

    lab.says("lab apply -f -", "{kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}}}");
    lab.why_tells(
        "client node/node-0:8000",
        1,
        &["blocked at ingress-policy", "80/TCP from the node node-1"],
    );
    lab.says("lab delete networkpolicy deny", "");
    lab.shell_on("node-0", "iptables -t raw -A PREROUTING -p tcp --dport 8000 -j DROP");
    lab.why_tells("client node/node-0:8000", 1, &["chain PREROUTING of table ip raw"]);
}

#[test]
fn a_pod_that_was_started_without_its_host_port_and_limit_must_be_created_anew() {
    let lab = Machine::with_lab("--nodes 1", "");
    // As the release before had it.
    let file = lab.node_dir(0).join("cni-conf/00-podwire.conflist");
    let mut chain: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    chain["plugins"][0]["capabilities"] = json!({"portMappings": false, "bandwidth": false});
    fs::write(file.with_extension("new"), chain.to_string()).unwrap();
    fs::rename(file.with_extension("new"), &file).unwrap();
    lab.says("lab apply -f -", DOOR);

    let both = ["pod/host-port-unserved", "pod/bandwidth-unserved"];
    lab.shell(
        &lab.finds(&both).tells(&["default/door asks for hostPort 8000", "no plugin in the chain"]).script(),
    );
    let report = lab.finds(&both).tells(&["started without it", "egress-bandwidth=10M"]);
    assert_eq!(report.script(), ["kubectl -n default delete pod door"; 2].join("\n"));
    let phrases =
        ["nothing on node-0 serves hostPort 8000/TCP", "10M, and was started without it", "delete pod door"];
    lab.why_tells("192.168.77.1 node/node-0:8000", 1, &phrases);

    lab.says("lab delete pod door", "");
    lab.says("lab apply -f -", DOOR);
    lab.finds(&[]);
    lab.why_tells("192.168.77.1 node/node-0:8000", 0, &[]);
}

#[test]
fn another_plugins_chain_gets_the_plugin_that_it_lacks() {
    let machine = crate::bare_node::node();
    let mut door = pod("door-0", "n10", "10.244.10.2");
    door["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8000}]);
    machine.write("dump.yaml", &dump(&[crate::dumps::node(10, "True", ""), door]));
    let examine = || machine.doctor("--node --root root -f dump.yaml");
    examine().tells(&["install the reference plugin portmap"]);
    machine.write_program("root/opt/cni/bin/portmap", "");
    machine.shell(&examine().is(&["pod/host-port-unserved"]).script().replace(" /etc/", " root/etc/"));
    examine().is(&[]);
    machine.why_tells("shop/web-0 192.0.2.10:8000 -f dump.yaml", 0, &["leads to port 80 of shop/door-0"]);
}
