//! A manifest in few lines, and in the order in which people write one. YAML libraries do neither.

use serde_json::{Map, Value};

/// These come first, and all other keys after them.
const ORDER: [&str; 14] = [
    "apiVersion",
    "kind",
    "metadata",
    "tier",
    "priority",
    "subject",
    "namespaceSelector",
    "podSelector",
    "policyTypes",
    "selector",
    "name",
    "action",
    "from",
    "to",
];

pub fn document(manifest: &Value) -> String {
    let mut text = String::new();
    for (key, value) in manifest.as_object().into_iter().flat_map(ordered) {
        let Some(spec) = value.as_object().filter(|spec| key == "spec" && !spec.is_empty()) else {
            text += &format!("{}\n", field((key, value)));
            continue;
        };
        text += "spec:\n";
        for (key, value) in ordered(spec) {
            let items = value.as_array().into_iter().flatten();
            let rules: Option<Vec<_>> = items.map(|it| it.as_object().filter(|it| !it.is_empty())).collect();
            let Some(rules) = rules.filter(|rules| !rules.is_empty()) else {
                text += &format!("  {}\n", field((key, value)));
                continue;
            };
            text += &format!("  {}:\n", scalar(key));
            for rule in rules {
                text += &format!("  - {}\n", ordered(rule).map(field).collect::<Vec<_>>().join("\n    "));
            }
        }
    }
    text
}

fn ordered(fields: &Map<String, Value>) -> impl Iterator<Item = (&String, &Value)> {
    let mut fields: Vec<_> = fields.iter().collect();
    fields.sort_by_key(|(key, _)| ORDER.iter().position(|first| first == key).unwrap_or(ORDER.len()));
    fields.into_iter()
}

fn field((key, value): (&String, &Value)) -> String {
    format!("{}: {}", scalar(key), flow(value))
}

fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => format!("{{{}}}", ordered(fields).map(field).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

/// Bare only where no version of YAML could take it for anything else. JSON's quoting is YAML's too.
fn scalar(text: &str) -> String {
    const WORDS: [&str; 12] =
        ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if plain { text.into() } else { Value::from(text).to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_parser_reads_back_what_was_written() {
        let labels = json!({"a/b": "yes", "no": "1.0", "empty": "", "odd": "a: b, {c} #\n'\""});
        let spec = json!({"none": [], "rules": [{"to": [{}], "ports": [80]}, {"a": null}], "open": [{}], "labels": labels});
        let manifest = json!({"kind": "Thing", "metadata": {"name": "0-a"}, "spec": spec});
        assert_eq!(serde_saphyr::from_str::<Value>(&document(&manifest)).unwrap(), manifest);
    }
}
