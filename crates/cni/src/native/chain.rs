//! Who serves host ports and bandwidth limits: podwire, unless another plugin of the chain is there for it.

use serde_json::{Map, Value, json};

use super::capabilities::{BANDWIDTH, CHAINED_BANDWIDTH, POD_ANNOTATIONS, PORT_MAPPINGS, Shaped};

/// Brings podwire's own object in line with the chain's `others`. A capability that is set to false stays so.
pub fn divide_work(own: &mut Map<String, Value>, others: &[Value]) {
    let mut capabilities = own.get("capabilities").and_then(Value::as_object).cloned().unwrap_or_default();
    let shaped = others.iter().filter_map(shaped_by).max();
    let ports_taken = others.iter().any(|other| declares(other, PORT_MAPPINGS));
    for (name, taken) in [(PORT_MAPPINGS, ports_taken), (BANDWIDTH, shaped.is_some())] {
        if !taken {
            capabilities.entry(name).or_insert(true.into());
        } else if capabilities.get(name).is_some_and(|declared| declared == true) {
            capabilities.remove(name);
        }
    }
    // The annotations tell which pods to keep off the fast path. So would the capability `bandwidth`, but
    // after a rollback the plugin would refuse it, in a chain that used to work.
    if let Some(shaped) = shaped {
        own.insert(CHAINED_BANDWIDTH.into(), json!(shaped));
        capabilities.insert(POD_ANNOTATIONS.into(), true.into());
    } else if own.remove(CHAINED_BANDWIDTH).is_some() {
        capabilities.remove(POD_ANNOTATIONS);
    }
    own.insert("capabilities".into(), capabilities.into());
}

/// A runtime finds the key `capabilities` in any case, and the capability's name only as it is.
pub fn declares(plugin: &Value, capability: &str) -> bool {
    field(plugin, "capabilities").is_some_and(|all| all[capability] == true)
}

pub fn shaped_by(plugin: &Value) -> Option<Shaped> {
    let has_rate = |key| field(plugin, key).and_then(Value::as_u64).is_some_and(|rate| rate > 0);
    if has_rate("ingressRate") || has_rate("egressRate") {
        return Some(Shaped::AllPods);
    }
    declares(plugin, BANDWIDTH).then_some(Shaped::AnnotatedPods)
}

pub fn field<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let in_any_case = || object.as_object()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
    object.get(key).or_else(|| in_any_case().map(|(_, value)| value)).filter(|value| !value.is_null())
}
