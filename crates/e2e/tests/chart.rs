//! The chart's values, their schema, the agent's `Settings` and the manual say the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use podwire_e2e::in_repository;
use podwire_model::settings::Settings;
use serde_json::Value;

/// Values that shape the Kubernetes objects, and never reach the agent's file.
const CHART_ONLY: [&str; 11] = [
    "apiServer",
    "cni",
    "confineWrites",
    "controller",
    "createDnsService",
    "image",
    "imagePullSecrets",
    "nodeSelector",
    "podAnnotations",
    "podProbes",
    "resources",
];

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).expect(path)
}

fn values() -> Value {
    serde_saphyr::from_str(&read("charts/podwire/values.yaml")).expect("values.yaml is YAML")
}

fn schema() -> Value {
    let mut schema: Value =
        serde_json::from_str(&read("charts/podwire/values.schema.json")).expect("the schema is JSON");
    // Helm adds this one to a chart that is part of another.
    schema["properties"].as_object_mut().expect("the schema has properties").remove("global");
    schema
}

/// Each value by its dotted name, with its default and its schema. Both must have the same keys.
fn leaves(prefix: &str, values: &Value, schema: &Value, found: &mut BTreeMap<String, (Value, Value)>) {
    let (Some(values), Some(properties)) = (values.as_object(), schema["properties"].as_object()) else {
        found.insert(prefix.trim_end_matches('.').into(), (values.clone(), schema.clone()));
        return;
    };
    assert_eq!(schema["additionalProperties"], false, "a misspelt key under {prefix:?} would pass");
    assert_eq!(values.len(), properties.len(), "values and schema have different keys under {prefix:?}");
    for (key, value) in values {
        let schema = properties.get(key).unwrap_or_else(|| panic!("the schema lacks {prefix}{key}"));
        leaves(&format!("{prefix}{key}."), value, schema, found);
    }
}

fn all_leaves() -> BTreeMap<String, (Value, Value)> {
    let mut found = BTreeMap::new();
    leaves("", &values(), &schema(), &mut found);
    found
}

/// The keys that a template takes with `call`.
fn picked(template: &str, call: &str) -> BTreeSet<String> {
    let text = read(&format!("charts/podwire/templates/{template}"));
    let line = text.lines().find(|line| line.contains(call)).expect(call);
    line.split('"').skip(1).step_by(2).map(Into::into).collect()
}

fn agent_values() -> Value {
    let mut values = values();
    values
        .as_object_mut()
        .expect("values.yaml is a map")
        .retain(|key, _| !CHART_ONLY.contains(&key.as_str()));
    // It shapes only the agents' rights.
    values["bgp"].as_object_mut().expect("bgp is a map").remove("secrets");
    values["httpPolicy"].as_object_mut().expect("httpPolicy is a map").remove("resources");
    let passed_on = picked("_ingress.tpl", "pick $values");
    values["ingress"].as_object_mut().expect("ingress is a map").retain(|key, _| passed_on.contains(key));
    values
}

#[test]
fn the_default_values_are_the_agents_defaults() {
    assert_eq!(agent_values(), serde_json::to_value(Settings::default()).unwrap());
}

#[test]
fn every_setting_is_passed_on() {
    let keys = agent_values().as_object().unwrap().keys().cloned().collect();
    assert_eq!(picked("_helpers.tpl", "pick .Values"), keys);
}

#[test]
fn reused_values_get_the_defaults_of_ingress() {
    let template = read("charts/podwire/templates/_ingress.tpl");
    let (_, rest) = template.split_once("define \"podwire.ingressDefaults\" -}}").unwrap();
    let defaults: Value = serde_saphyr::from_str(rest.split("{{- end").next().unwrap()).unwrap();
    assert_eq!(defaults, values()["ingress"]);
}

#[test]
fn older_agents_are_spared_the_keys_that_have_their_defaults() {
    let (helpers, mut values) = (read("charts/podwire/templates/_helpers.tpl"), agent_values());
    values["loadBalancer"].as_object_mut().unwrap().remove("class");
    for key in ["policy", "loadBalancer", "bgp", "podPools"] {
        let line = helpers.lines().find(|line| line.starts_with(&format!("  \"{key}\" `"))).unwrap();
        let spared: Value = serde_json::from_str(line.split('`').nth(1).unwrap()).unwrap();
        assert_eq!(spared, values[key], "{key}");
    }
}

#[test]
fn the_agent_takes_every_word_that_the_schema_offers() {
    let mut tried = 0;
    for (name, (_, schema)) in all_leaves() {
        for word in schema["enum"].as_array().into_iter().flatten() {
            let mut values = agent_values();
            let Some(slot) = values.pointer_mut(&format!("/{}", name.replace('.', "/"))) else { continue };
            *slot = word.clone();
            serde_json::from_value::<Settings>(values)
                .unwrap_or_else(|error| panic!("{name}={word}: {error}"));
            tried += 1;
        }
    }
    assert!(tried > 0);
}

#[test]
fn the_manual_gives_every_value_and_its_default() {
    let manual = read("docs/configuration.md");
    let rows = manual.lines().filter_map(|line| {
        let mut cells = line.strip_prefix("| `")?.split("` | `");
        let name = cells.next()?;
        let default = cells.next()?.split('`').next()?;
        Some((name.to_owned(), serde_saphyr::from_str::<Value>(default).unwrap()))
    });
    let defaults = all_leaves().into_iter().map(|(name, (default, _))| (name, default));
    assert_eq!(rows.collect::<BTreeMap<_, _>>(), defaults.collect());
}
