//! Topology hints, as the EndpointSlice controller gives them.

use std::collections::BTreeMap;

use podwire_model::Name;
use serde_json::{Value, json};

use super::node::Node;
use super::service::Service;
use super::values::Meta;

/// How much more than its share of the traffic an endpoint may get.
const OVERLOAD: f64 = 1.2;

/// `endpoints` are all of one family.
pub(super) fn add(meta: &Meta, service: &Service, nodes: &BTreeMap<Name, Node>, endpoints: &mut [Value]) {
    let mut ready: Vec<&mut Value> =
        endpoints.iter_mut().filter(|it| it["conditions"]["ready"] == true).collect();
    let mode = meta.annotations.get("service.kubernetes.io/topology-mode");
    if mode.is_some_and(|mode| mode.eq_ignore_ascii_case("auto")) {
        let homes: Option<Vec<&str>> = ready.iter().map(|endpoint| endpoint["zone"].as_str()).collect();
        let zones = homes.and_then(|homes| spread(&homes, nodes)).unwrap_or_default();
        for (endpoint, zone) in ready.iter_mut().zip(zones) {
            endpoint["hints"] = json!({"forZones": [{"name": zone}]});
        }
    } else if let Some(distribution) = service.distribution {
        for endpoint in ready {
            if endpoint["zone"].is_string() {
                endpoint["hints"]["forZones"] = json!([{"name": endpoint["zone"]}]);
            }
            if distribution == "PreferSameNode" {
                endpoint["hints"]["forNodes"] = json!([{"name": endpoint["nodeName"]}]);
            }
        }
    }
}

/// The zone that each endpoint serves, so that every zone has endpoints in proportion to its CPU.
fn spread<'a>(homes: &[&str], nodes: &'a BTreeMap<Name, Node>) -> Option<Vec<&'a str>> {
    let mut cpu: BTreeMap<&str, f64> = BTreeMap::new();
    let works =
        |node: &&Node| node.ready && !node.labels.contains_key("node-role.kubernetes.io/control-plane");
    for node in nodes.values().filter(works) {
        *cpu.entry(node.zone()?).or_default() += node.millicores as f64;
    }
    let total: f64 = cpu.values().sum();
    let share = |zone: &str| cpu[zone] / total * homes.len() as f64;
    let mut places: BTreeMap<&str, usize> =
        cpu.keys().map(|&zone| (zone, ((share(zone) / OVERLOAD).ceil() as usize).max(1))).collect();
    let spare = homes.len().checked_sub(places.values().sum()).filter(|_| places.len() > 1)?;
    for _ in 0..spare {
        let lack = |zone: &str, places: usize| share(zone) - places as f64;
        *places.iter_mut().max_by(|a, b| lack(a.0, *a.1).total_cmp(&lack(b.0, *b.1)))?.1 += 1;
    }
    let mut take = |fits: &dyn Fn(&str) -> bool| {
        let (&zone, left) = places.iter_mut().find(|(zone, left)| **left > 0 && fits(zone))?;
        *left -= 1;
        Some(zone)
    };
    let at_home: Vec<Option<&str>> = homes.iter().map(|&home| take(&|zone| zone == home)).collect();
    at_home.into_iter().map(|zone| zone.or_else(|| take(&|_| true))).collect()
}
