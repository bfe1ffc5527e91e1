//! `podwire reach`, offline. `policy/matrix.rs` holds its answers against real packets.
#![cfg(test)]

mod answers;
mod changes;
mod input;
mod output;

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::process::Command;

use serde_json::Value;

const SHOP: &str = include_str!("shop.yaml");

struct Ended {
    code: i32,
    out: String,
    errors: String,
}

/// In a folder that holds these files. The one named `-` is standard input.
fn reach(files: &[(&str, &str)], arguments: &str) -> Ended {
    let (folder, mut input) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
    for &(name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        match name {
            "-" => input.write_all(text.as_bytes()).and_then(|()| input.rewind()).unwrap(),
            _ => std::fs::write(path, text).unwrap(),
        }
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_podwire"));
    command.arg("reach").args(arguments.split_whitespace()).current_dir(folder.path()).stdin(input);
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ended { code: output.status.code().unwrap(), out, errors }
}

/// The JSON's entries, as `a[Pod] > b[Pod] TCP 80-80`, without the namespace `default`.
#[track_caller]
fn entries(ended: &Ended) -> BTreeSet<String> {
    assert!(ended.code < 2, "{}", ended.errors);
    let line = |entry: Value| {
        let [from, to] = ["from", "to"].map(|end| entry[end].as_str().unwrap().replace("default/", ""));
        let ranges = entry["ports"].as_object().unwrap().iter().flat_map(|(protocol, ranges)| {
            ranges
                .as_array()
                .unwrap()
                .iter()
                .map(move |range| format!(" {protocol} {}-{}", range[0], range[1]))
        });
        let ports = ranges
            .collect::<String>()
            .replace(" SCTP 1-65535", "")
            .replace(" TCP 1-65535 UDP 1-65535", " all");
        format!(
            "{}{from} > {to}{ports}",
            entry["change"].as_str().map_or(String::new(), |it| format!("{it} "))
        )
    };
    serde_json::from_str::<Vec<Value>>(&ended.out).unwrap().into_iter().map(line).collect()
}

/// The entries that contain `part`.
#[track_caller]
fn allowed(manifests: &[String], part: &str) -> Vec<String> {
    let all = entries(&reach(&[("-", &manifests.concat())], "-f - -o json"));
    all.into_iter().filter(|entry| entry.contains(part)).collect()
}

/// Labelled `app: NAME`. `rest` adds fields.
fn pod(name: &str, rest: &str) -> String {
    format!("---\n{{kind: Pod, metadata: {{name: {name}, labels: {{app: {name}}}}}, {rest}}}\n")
}

/// For the pods `app: APP`.
fn policy(app: &str, rules: &str) -> String {
    let spec = format!("podSelector: {{matchLabels: {{app: {app}}}}}, {rules}");
    format!("---\n{{kind: NetworkPolicy, metadata: {{name: {app}}}, spec: {{{spec}}}}}\n")
}
