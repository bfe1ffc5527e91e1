//! `podwire ingress check`, as a person and a script see it.
#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// The exit code, and both streams.
fn run(words: &str, input: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podwire"));
    command.args(["ingress", "check"]).args(words.split(' '));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ingress_check"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may end without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Each as `NAME OUTCOME REASON...`.
fn outcomes(words: &str, input: &str) -> Vec<String> {
    let (code, text) = run(&format!("{words} -o json"), input);
    let report: Value = serde_json::from_str(&text).unwrap_or_else(|_| panic!("{text}"));
    assert_eq!(code, i32::from(report["ok"] != true));
    let told = report["ingresses"].as_array().unwrap().iter().map(|it| {
        let reasons = it["problems"].as_array().unwrap().iter().map(|problem| &problem["reason"]);
        let words = [&it["name"], &it["outcome"]].into_iter().chain(reasons);
        Vec::from_iter(words.map(|word| word.as_str().unwrap())).join(" ")
    });
    told.collect()
}

fn ingress(name: &str, host: &str, annotations: &[(&str, &str)]) -> Value {
    let annotations = annotations.iter().map(|(key, it)| (format!("nginx.ingress.kubernetes.io/{key}"), *it));
    let backend = json!({"service": {"name": name, "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"name": name, "annotations": Value::from_iter(annotations)},
        "spec": {"ingressClassName": "nginx", "rules": [{"host": host, "http": {"paths": paths}}]},
    })
}

#[test]
fn each_ingress_and_annotation_gets_a_verdict_with_its_fix() {
    let calls = ["-f shop.yaml", "-f shop.yaml -n shop --all", "-f shop.yaml --class internal -o json"];
    let told = calls.map(|words| {
        let (code, text) = run(words, "");
        format!("$ podwire ingress check {words}\n{text}[exit {code}]\n")
    });
    insta::assert_snapshot!(told.join("\n"));
}

#[test]
fn what_only_the_compiler_can_see_is_told_too() {
    let manifests = json!([
        ingress("a", "one.test", &[]),
        ingress("b", "one.test", &[]),
        ingress("c", "one.test", &[("canary", "true"), ("canary-weight", "5")]),
        ingress("d", "two.test", &[("canary", "true")]),
        ingress("e", "three.test", &[("auth-type", "basic"), ("auth-secret", "old")]),
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "old"}, "stringData": {"auth": "ann:ab/G8gtZdMwak"}},
    ]);
    let found = outcomes("-f -", &manifests.to_string());
    let expected =
        ["a carries-over", "b differs Shadowed", "c carries-over", "d differs CanaryAlone", "e closed"];
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(&format!("default/{expected}")), "{found}");
    }
}

#[test]
fn a_host_that_only_its_certificate_names_is_told() {
    let mut shop = ingress("a", "www.one.test", &[]);
    for (listed, outcome) in [("one.test", "differs HostWithoutTls"), ("*.one.test", "carries-over")] {
        shop["spec"]["tls"] = json!([{"hosts": [listed], "secretName": "both"}]);
        assert_eq!(outcomes("-f -", &shop.to_string()), [format!("default/a {outcome}")]);
    }
}

#[test]
fn the_exit_code_tells_sound_from_different_from_unreadable() {
    let sound = ingress("a", "one.test", &[("proxy-body-size", "8m")]).to_string();
    assert_eq!(outcomes("-f -", &sound), ["default/a carries-over"]);
    assert_eq!(run("-f - --class other", &sound).0, 2);
    assert_eq!(run("-f -", "kind: [").0, 2);
    assert_eq!(run("-f absent.yaml", "").0, 2);
}

#[test]
fn f32_a_value_cannot_steer_the_terminal() {
    let (code, text) = run("-f -", &ingress("a", "one.test", &[("limit-rps", "\x1b[2J\nfine")]).to_string());
    assert!(code == 1 && text.contains(r"\u{1b}[2J\nfine") && !text.contains('\x1b'), "{text}");
}

#[test]
fn a_guard_that_would_cover_fewer_paths_is_named() {
    let mut admin = ingress("a", "one.test", &[("whitelist-source-range", "10.0.0.0/8")]);
    let path = &mut admin["spec"]["rules"][0]["http"]["paths"][0];
    path["path"] = "/admin".into();
    path["pathType"] = "ImplementationSpecific".into();
    assert_eq!(outcomes("-f -", &admin.to_string()), ["default/a differs NarrowerGuard"]);
}

#[test]
fn a_neighbour_that_would_lose_the_guard_of_its_host_is_named() {
    let mut neighbour = ingress("b", "one.test", &[]);
    neighbour["spec"]["rules"][0]["http"]["paths"][0]["path"] = "/b".into();
    let manifests = json!([ingress("a", "one.test", &[("auth-tls-secret", "default/ca")]), neighbour]);
    let expected = ["default/a closed", "default/b differs GuardedByAnother"];
    assert_eq!(outcomes("-f -", &manifests.to_string()), expected);
}
