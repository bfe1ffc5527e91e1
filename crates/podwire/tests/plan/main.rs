//! `podwire plan`, as a person and a script see it.
#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

use podwire_diagnose::plan;
use podwire_lab::Lab;
use podwire_model::Family;
use podwire_model::plan::AddressPlan;
use serde_json::{Value, json};

/// The exit code, and both streams.
fn run(words: &str, input: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podwire"));
    command.arg("plan").args(words.split(' '));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plan/configurations"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may end without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn transcript(calls: &[(&str, &str)]) -> String {
    let told = calls.iter().map(|(words, input)| {
        let (code, text) = run(words, input);
        format!("$ podwire plan {words}\n{text}[exit {code}]\n\n")
    });
    told.collect()
}

fn report(words: &str, input: &str) -> Value {
    let (code, text) = run(&format!("{words} -o json"), input);
    let report: Value = serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}"));
    assert_eq!(report["ok"], code == 0);
    report
}

/// Each as `ROLE RANGE`, with the node prefix behind a pod range.
fn ranges(report: &Value) -> Vec<String> {
    let told = report["ranges"].as_array().unwrap().iter().map(|range| {
        let prefix = range["nodePrefix"]["value"].as_u64().map(|length| format!(" /{length}"));
        format!(
            "{} {}{}",
            range["role"].as_str().unwrap(),
            range["range"].as_str().unwrap(),
            prefix.unwrap_or_default()
        )
    });
    told.collect()
}

/// A cluster whose control plane does not show its flags. Each node is an address and a podCIDR.
fn dump(nodes: impl IntoIterator<Item = (String, String)>) -> String {
    let node = |(index, (address, block))| {
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node-{index}"), "uid": "1"},
            "spec": {"podCIDRs": [block]},
            "status": {"addresses": [{"type": "InternalIP", "address": address}], "allocatable": {"pods": "110"}},
        })
    };
    let mut items: Vec<Value> = nodes.into_iter().enumerate().map(node).collect();
    items.push(json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "kubernetes"},
        "spec": {"cidrs": ["10.43.0.0/16"]},
    }));
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

#[test]
fn plans_from_flags() {
    let told = transcript(&[
        (
            "--pods 10.244.0.0/16,fd00:10:244::/56 --services 10.96.0.0/12,fd00:10:96::/112 --nodes 192.168.1.0/24",
            "",
        ),
        ("--pods 10.0.0.0/8 --services 10.96.0.0/12 --nodes 10.0.17.0/24 --avoid 10.100.0.0/16", ""),
        ("--pods fd00::/40 --services fd01::/64", ""),
        ("--pods 10.244.0.0/20 --node-prefix /26 --nodes 100", ""),
    ]);
    insta::assert_snapshot!(told);
}

#[test]
fn plans_from_installers_configurations() {
    let told = transcript(&[("-f kubeadm.yaml", ""), ("-f kind.yaml", ""), ("-f install-config.yaml", "")]);
    insta::assert_snapshot!(told);
}

#[test]
fn plans_with_pools() {
    let resource = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "podwire.io/v1alpha1", "kind": kind, "metadata": {"name": name, "uid": "1"}, "spec": spec});
    let mut cluster: Value =
        serde_json::from_str(&dump([("192.168.1.10".into(), "10.42.0.0/28".into())])).unwrap();
    cluster["items"].as_array_mut().unwrap().extend([
        resource("PodPool", "more", json!({"ranges": ["10.32.0.0/22"]})),
        resource("PodPool", "blue", json!({"ranges": ["10.40.0.0/28"], "namespaces": ["blue"]})),
        resource("PodPool", "twin", json!({"ranges": ["10.32.3.0/24"], "namespaces": ["red"]})),
        resource("PodBlock", "10-40-0-0-28", json!({"range": "10.40.0.0/28", "node": "node-0"})),
        resource("IPAddressPool", "public", json!({"addresses": ["192.168.1.8-192.168.1.19"]})),
    ]);
    let told = transcript(&[
        (
            "--pod-pool 10.32.0.0/16,fd00:32::/64 --services 10.96.0.0/12 --nodes 192.168.1.0/24 --load-balancers 192.168.1.192/27",
            "",
        ),
        ("--pods 10.244.0.0/20 --node-prefix 28 --pod-pool 10.32.0.0/20 --pods 10000", ""),
        ("--pods 10.0.0.0/12 --pod-pool 10.8.0.0/16 --block-size 31 --load-balancers 10.1.0.0/30", ""),
        ("--pod-pool 10.32.0.0/16 --block-size 122", ""),
        ("-f - --pods 10.42.0.0/20", &cluster.to_string()),
    ]);
    insta::assert_snapshot!(told);
}

#[test]
fn suggestions() {
    let told = transcript(&[
        ("--suggest --nodes 500 --max-pods 250 --avoid 10.128.0.0/9 --families dual", ""),
        ("--suggest -f install-config.yaml", ""),
        ("--suggest 100000", ""),
    ]);
    insta::assert_snapshot!(told);
}

#[test]
fn a_wrong_call_or_file_is_told_with_its_fix() {
    let cluster = "kind: ClusterConfiguration\nnetworking:\n  podSubnet: ";
    let told = transcript(&[
        ("--pods 10.244.0.0/33", ""),
        ("--pods 10.244/16", ""),
        ("--pods 10.244.0.0/16 --node-prefix 64", ""),
        ("--suggest --nodes 1,500", ""),
        ("--suggest", ""),
        ("-f missing.yaml", ""),
        ("-f kind.yaml -f kubeadm.yaml", ""),
        ("-f -", &format!("{cluster}\"\\e[2J10.0.0.0\"")),
        ("-f -", "{kind: Pod, metadata: {name: web}, spec: {containers: [{name: c}]}}"),
    ]);
    insta::assert_snapshot!(told);
    let many: Vec<String> = (0..257).map(|number| format!("fd00:{number}::/32")).collect();
    let (code, text) = run(&format!("--pods 10.244.0.0/16 --avoid {}", many.join(",")), "");
    assert!(code == 2 && text.contains("the limit is 256"), "{text}");
}

#[test]
fn json_has_exact_numbers() {
    insta::assert_snapshot!(run("--pods fd00::/56 --avoid fd00::/64 -o json", "").1);
}

#[test]
fn a_printed_suggestion_is_a_configuration_that_means_the_same() {
    for (file, head) in [
        ("kubeadm.yaml", "kind: ClusterConfiguration"),
        ("kind.yaml", "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4"),
        ("install-config.yaml", "baseDomain: example.org"),
    ] {
        let call = format!("--suggest 100 --max-pods 300 --families dual -f {file}");
        let text = run(&call, "").1;
        let yaml = &text[text.find("\nnetworking:").unwrap()..text.find("\nSet maxPods").unwrap()];
        let (suggested, read) = (report(&call, ""), report("--max-pods 300 -f -", &format!("{head}{yaml}")));
        let ours =
            |report| Vec::from_iter(ranges(report).into_iter().filter(|range| range.starts_with(['p', 's'])));
        assert_eq!((ours(&read), &read["ok"]), (ours(&suggested), &json!(true)), "{text}");
        assert_eq!(ours(&read).len(), 4);
    }
}

#[test]
fn flags_go_over_a_file_and_a_stored_configuration_is_read_too() {
    let stored = "\u{feff}kind: ConfigMap\r\ndata:\r\n  ClusterConfiguration: |\r\n    kind: ClusterConfiguration\r\n    \
                  networking: {podSubnet: '10.244.0.0/16, fd00::/56'}\r\n    \
                  controllerManager: {extraArgs: {node-cidr-mask-size-ipv6: 60}}\r\n";
    assert_eq!(
        ranges(&report("-f - --pods 10.32.0.0/12 --node-prefix 22", stored)),
        ["pods 10.32.0.0/12 /22", "services 10.96.0.0/12", "pods fd00::/56 /60"]
    );
}

#[test]
fn a_slip_does_not_pass_for_a_default() {
    let misspelt = run(
        "-f -",
        "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nnetworking: {podsubnet: 10.96.0.0/16}",
    )
    .1;
    assert!(misspelt.contains("standard input:3: networking.podsubnet is not a known field"), "{misspelt}");
    assert_eq!(run("-f -", "networking: {podSubnet: 10.96.0.0/16}").0, 2, "without its kind");
}

#[test]
fn a_cluster_is_judged_by_what_it_uses_where_it_declares_nothing() {
    let node = |address: &str, block: &str| (address.to_owned(), block.to_owned());
    let healthy =
        dump((0..14).map(|index| {
            node(&format!("10.{}.0.{index}", 41 + index % 2 * 3), &format!("10.42.{index}.0/24"))
        }));
    let broken = dump([
        node("10.42.1.9", "10.42.0.0/24"),
        node("10.0.0.2", "10.42.1.0/24"),
        node("10.0.0.3", "10.42.1.0/24"),
    ]);
    let told = transcript(&[("-f - --pods 10.42.0.0/20", &healthy), ("-f -", &broken)]);
    insta::assert_snapshot!(told);
}

#[test]
fn a_healthy_lab_has_no_fault() {
    let lab = Lab::builder(env!("CARGO_BIN_EXE_podwire")).families(&Family::BOTH).start_hosts().unwrap();
    let report = plan::check(&plan::of_cluster(&lab.facts(), AddressPlan::default()));
    assert!(report.findings.iter().all(|finding| finding.severity == plan::Severity::Note), "{report:#?}");
    assert_eq!((report.ranges.len(), report.capacity.nodes.used), (6, Some(2)));
}
