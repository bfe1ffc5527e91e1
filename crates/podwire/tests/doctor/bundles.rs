//! `--bundle`, and wrong calls.

use std::fs;

use crate::bare_node::{BRIDGE, node};
use crate::support::{Machine, WEB};

#[test]
fn a_bundle_gives_the_same_report_when_the_cluster_is_gone() {
    let lab = Machine::with_lab("", &WEB.replace("selector: {app: web}", "selector: {app: wbe}"));
    lab.shell_on("node-0", "iptables -A FORWARD -j DROP");
    let live = lab.run("doctor --bundle saved", "");
    lab.says("lab down", "");
    let saved = fs::read_to_string(lab.path("saved")).unwrap();
    // As an editor on Windows would save it.
    let resaved = format!("\u{feff}{:#}", serde_json::from_str::<serde_json::Value>(&saved).unwrap())
        .replace('\n', "\r\n");
    for again in [lab.run("doctor -f saved", ""), lab.run("doctor -f -", &resaved)] {
        assert_eq!((again.status.code(), &again.stdout), (Some(1), &live.stdout), "{again:?}");
    }
    lab.doctor("-f saved").is(&["dataplane/firewall-drop", "endpoints/selects-nothing"]);
}

#[test]
fn a_bundle_of_the_first_release_still_opens() {
    let report = Machine::new().doctor_reads(include_str!("released-bundle.json"));
    report.is(&["pod/host-port-unserved", "endpoints/selects-nothing"]).tells(&["upgrade podwire"]);
}

#[test]
fn a_bundle_cannot_steer_the_terminal() {
    let mut bundle: serde_json::Value = serde_json::from_str(include_str!("released-bundle.json")).unwrap();
    bundle["facts"]["warnings"] = serde_json::json!(["\u{1b}[2J"]);
    bundle["facts"]["gaps"] =
        serde_json::json!([{"kind": "NetworkPolicy", "known_in": [], "cause": "\u{1b}[2J"}]);
    for command in ["doctor -f -", "reach -f -"] {
        let told = String::from_utf8(Machine::new().run(command, &bundle.to_string()).stderr).unwrap();
        assert!(told.contains(r"\u{1b}[2J") && !told.contains('\u{1b}'), "{command}: {told:?}");
    }
}

#[test]
fn a_bundle_holds_no_credential() {
    let node = node();
    let with_token =
        BRIDGE.replace(r#""type": "bridge""#, r#""type": "bridge", "policy": {"k8s_auth_token": "hunter2"}"#);
    node.write("root/etc/cni/net.d/10-pods.conflist", &with_token);
    node.write("root/etc/cni/net.d/20-broken.conf", r#"{"etcd_key": "hunter2" "#);
    node.write("root/etc/cni/net.d/calico-kubeconfig", "token: hunter2");
    node.write(
        "root/etc/containerd/config.toml",
        "[plugins.cri.registry.configs.hub.auth]\npassword = 'hunter2'",
    );
    node.write(
        "dump.yaml",
        r#"
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: hunter2}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns, namespace: kube-system}, data: {Corefile: ". {\n aws_access_key id hunter2\n forward . 192.0.2.53\n}"}}
---
apiVersion: v1
kind: Pod
metadata: {name: web, uid: u, annotations: {note: hunter2}}
spec: {nodeName: worker, containers: [{name: c, args: [--password=hunter2], env: [{name: KEY, value: hunter2}]}]}
status: {phase: Pending}
---
apiVersion: v1
kind: Event
metadata: {name: e}
involvedObject: {kind: Pod, namespace: default, name: web}
reason: FailedCreatePodSandBox
message: 'plugin type="multus" failed (add): refused StdinData: {"token": "hunter2"}'
"#,
    );
    for words in ["--node --root root", "--node --root root -f dump.yaml"] {
        let live = node.doctor(&format!("{words} --bundle saved"));
        let saved = fs::read_to_string(node.path("saved")).unwrap();
        assert!(saved.contains("10-pods.conflist") && !saved.contains("hunter2"), "{saved}");
        assert_eq!(saved.contains("failed (add): refused"), words.contains("dump"));
        assert_eq!(node.doctor("-f saved").0, live.0);
    }
}

#[test]
fn a_wrong_call_says_what_to_do_and_exits_with_2() {
    let machine = Machine::new();
    machine.write("web.yaml", WEB);
    machine.write("later", r#"{"podwireBundle": 2, "all": "different"}"#);
    machine.write("cut", r#"{"podwireBundle": 1, "facts": {"no"#);
    for (words, complaint) in [
        ("", "no -f is given and no lab is up"),
        ("-f absent.yaml", "absent.yaml"),
        ("-f later", "has format 2, and this podwire reads 1"),
        ("-f cut", "the bundle cut is damaged"),
        ("-f later -f web.yaml", "cannot be mixed with other files"),
        ("-f web.yaml --bundle web.yaml", "web.yaml exists and is not a bundle"),
        ("-f web.yaml --bundle absent/saved", "cannot write the bundle absent/saved"),
        ("--node --root absent", "--root absent is not a folder"),
        ("--root .", "--node"),
    ] {
        let output = machine.run(&format!("doctor {words}"), "");
        assert_eq!(output.status.code(), Some(2), "{words}: {output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint), "{words}: {output:?}");
    }
    assert_eq!(fs::read_to_string(machine.path("web.yaml")).unwrap(), WEB);
}

#[test]
fn reach_compares_two_bundles() {
    let (machine, deny) =
        (Machine::new(), "---\n{kind: NetworkPolicy, metadata: {name: deny, namespace: shop}}");
    machine.says("doctor -f - --bundle before.json", WEB);
    machine.says("doctor -f - --bundle after.json", &format!("{WEB}{deny}"));
    machine.says("reach -f before.json --diff before.json", "");
    assert_eq!(machine.run("reach -f before.json --diff after.json", "").status.code(), Some(1));
}
