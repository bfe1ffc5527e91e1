//! Plays kubectl's part for a printed fix, on manifests that are held as JSON.

use std::process::Command;

use serde_json::{Value, json};

pub fn parse(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("{error}\n{yaml}"))
}

/// A command line, split by a real shell.
pub fn words(command: &str) -> Vec<String> {
    let output = Command::new("sh").args(["-c", &format!("printf '%s\\0' {command}")]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().split_terminator('\0').map(String::from).collect()
}

/// `words` are those of `kubectl [-n NAMESPACE] patch|scale|label|delete KIND NAME ...`.
pub fn kubectl(objects: &mut Vec<Value>, words: &[String]) {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let (namespace, words) = match &words[1..] {
        ["-n", namespace, rest @ ..] => (Some(*namespace), rest),
        rest => (None, rest),
    };
    let is_it = |object: &Value| {
        let metadata = &object["metadata"];
        object["kind"].as_str().unwrap().eq_ignore_ascii_case(words[1].split('.').next().unwrap())
            && metadata["name"] == words[2]
            && namespace.is_none_or(|it| metadata["namespace"].as_str().unwrap_or("default") == it)
    };
    let at = objects.iter().position(is_it).unwrap_or_else(|| panic!("no object for {words:?}"));
    match (words[0], &words[3..]) {
        ("delete", []) => drop(objects.remove(at)),
        ("scale", ["--replicas=1"]) => merge(&mut objects[at], json!({"spec": {"replicas": 1}})),
        ("label", [label]) if let Some(key) = label.strip_suffix('-') => {
            merge(&mut objects[at], json!({"metadata": {"labels": {key: null}}}))
        }
        ("patch", ["--type=merge", "-p", patch]) => {
            merge(&mut objects[at], serde_json::from_str(patch).unwrap())
        }
        ("patch", ["--type=json", "-p", patch]) => {
            serde_json::from_str::<Vec<Value>>(patch)
                .unwrap()
                .iter()
                .for_each(|step| operate(&mut objects[at], step));
        }
        _ => panic!("this changes nothing: {words:?}"),
    }
}

/// RFC 7386.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    for (key, value) in fields {
        match value {
            Value::Null => drop(target.as_object_mut().unwrap().remove(&key)),
            value => merge(&mut target[key], value),
        }
    }
}

/// The operations `add` and `remove` of RFC 6902.
fn operate(target: &mut Value, step: &Value) {
    let (parent, last) = step["path"].as_str().unwrap().rsplit_once('/').unwrap();
    match (step["op"].as_str().unwrap(), target.pointer_mut(parent).unwrap(), last) {
        ("add", Value::Array(items), "-") => items.push(step["value"].clone()),
        ("add", parent, key) => parent[key] = step["value"].clone(),
        ("remove", Value::Array(items), index) => drop(items.remove(index.parse().unwrap())),
        ("remove", Value::Object(fields), key) => drop(fields.remove(key).unwrap()),
        _ => panic!("no such operation: {step}"),
    }
}
