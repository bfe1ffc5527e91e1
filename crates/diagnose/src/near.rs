//! Near misses: what was probably meant.

use std::fmt;

use podwire_model::Name;
use podwire_model::facts::{Pod, Service};
use podwire_model::labels::{Labels, NAMESPACE_NAME, Requirement, Selector, Test};
use podwire_model::policy::{Peer, PodSelection, Rule};
use serde_json::{Map, Value, json};

use crate::Fix;

/// Whether one could be a slip of the finger for the other.
pub fn resembles(a: &str, b: &str) -> bool {
    // No name in Kubernetes is longer, and the comparison is quadratic.
    let (shorter, longer) = (a.len().min(b.len()), a.len().max(b.len()));
    let allowed = (longer / 4).clamp(1, 3);
    longer <= 320
        && longer - shorter <= allowed
        && (a.eq_ignore_ascii_case(b) || shorter > 2 && strsim::osa_distance(a, b) <= allowed)
}

/// The candidate that `word` most resembles.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let near = candidates.into_iter().filter(|candidate| resembles(word, candidate));
    near.min_by_key(|candidate| strsim::osa_distance(word, candidate))
}

/// A requirement that some labels do not meet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LabelMiss {
    pub wanted: Requirement,
    /// The label with that key, or else one that looks as if it was meant.
    pub found: Option<(Name, Name)>,
}

impl LabelMiss {
    /// Whether it looks like a typing error, or the right value under the wrong key.
    pub fn is_slip(&self) -> bool {
        let (Test::In(values), Some((_, found))) = (&self.wanted.test, &self.found) else { return false };
        values.iter().any(|value| {
            resembles(value, found) || found.starts_with(&**value) || value.starts_with(&**found)
        })
    }
}

/// Completes "the pod has ...".
impl fmt::Display for LabelMiss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.found {
            Some((key, value)) => {
                write!(f, "{}, not {}", Requirement::equals(key.clone(), value.clone()), self.wanted)
            }
            None => write!(f, "no label {}", self.wanted),
        }
    }
}

pub fn selector_miss(selector: &Selector, labels: &Labels) -> Vec<LabelMiss> {
    let miss = |wanted: &Requirement| {
        let has_value = |value| matches!(&wanted.test, Test::In(values) if values.contains(value));
        let free = |key: &Name| selector.requirements().iter().all(|other| other.key != *key);
        let found = (labels.iter().find(|(key, _)| **key == wanted.key)).or_else(|| {
            labels.iter().find(|&(key, value)| free(key) && (has_value(value) || resembles(key, &wanted.key)))
        });
        LabelMiss { wanted: wanted.clone(), found: found.map(|(key, value)| (key.clone(), value.clone())) }
    };
    selector.requirements().iter().filter(|wanted| !wanted.matches(labels)).map(miss).collect()
}

/// "a=1, not a=2; and no label b=3".
pub fn describe(misses: &[LabelMiss]) -> String {
    misses.iter().map(ToString::to_string).collect::<Vec<_>>().join("; and ")
}

pub fn selector_of(labels: &Labels) -> Selector {
    labels.iter().map(|(key, value)| Requirement::equals(key.clone(), value.clone())).collect()
}

/// Among `pods`, the one that a Service whose selector matches none was most likely meant for.
pub fn nearest_pod<'a>(
    service: &Service,
    pods: impl IntoIterator<Item = &'a Pod>,
) -> Option<(&'a Pod, Vec<LabelMiss>)> {
    let selector = selector_of(&service.selector);
    let rate = |pod: &'a Pod| {
        let misses = selector_miss(&selector, &pod.labels);
        let namesake = pod.workload.name == service.name.name;
        let wrong = misses.iter().filter(|miss| !miss.is_slip()).count();
        let near = namesake || wrong <= 1 && wrong < selector.requirements().len();
        (near && !misses.is_empty()).then_some(((wrong, !namesake, misses.len()), (pod, misses)))
    };
    let rated = pods.into_iter().filter(|pod| !pod.is_finished()).filter_map(rate);
    rated.min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
}

/// Makes the Service select the pod that [`nearest_pod`] found.
pub fn selector_fix(service: &Service, pod: &Pod, misses: &[LabelMiss]) -> Fix {
    let mut selector: Map<_, _> =
        misses.iter().map(|miss| (miss.wanted.key.to_string(), Value::Null)).collect();
    let mut found: Vec<_> = misses.iter().filter_map(|miss| miss.found.clone()).collect();
    // A Service without any selector would select nothing.
    if found.is_empty() && misses.len() == service.selector.iter().count() {
        found = lasting(&pod.labels).iter().map(|(key, value)| (key.clone(), value.clone())).collect();
    }
    selector.extend(found.into_iter().map(|(key, value)| (key.to_string(), json!(value))));
    let summary = format_args!("select the labels that {} has", pod.workload);
    Fix::patch(summary, "service", &service.name, json!({"spec": {"selector": selector}}))
}

/// Without those that a controller adds, and that the pod's successor will not have.
pub fn lasting(labels: &Labels) -> Labels {
    const PASSING: [&str; 7] = [
        "pod-template-hash",
        "pod-template-generation",
        "controller-revision-hash",
        "controller-uid",
        "job-name",
        "pod-index",
        "pod-name",
    ];
    let kept = labels.iter().filter(|(key, _)| !PASSING.contains(&key.rsplit('/').next().unwrap_or(key)));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Which half of a peer with both a `namespaceSelector` and a `podSelector` a pod meets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Half {
    Namespace,
    Pod,
}

/// The peer of a rule, by its place, that would admit a pod if its two selectors were two peers.
/// `home` is the policy's namespace, to which a `podSelector` that stands alone applies.
pub fn anded_peer<'a>(
    rule: &'a Rule,
    home: &str,
    namespace: &Labels,
    pod: &Labels,
) -> Option<(usize, &'a PodSelection, Half)> {
    rule.peers.iter().enumerate().find_map(|(at, peer)| {
        let Peer::Pods(both) = peer else { return None };
        let says_nothing =
            [&both.namespaces, &both.pods].iter().any(|selector| selector.requirements().is_empty());
        if says_nothing || both.namespaces == Selector::namespace(home) {
            return None;
        }
        match (both.namespaces.matches(namespace), both.pods.matches(pod)) {
            (true, false) => Some((at, both, Half::Namespace)),
            (false, true) if namespace.get(NAMESPACE_NAME) == Some(home) => Some((at, both, Half::Pod)),
            _ => None,
        }
    })
}

/// As a manifest has it.
pub fn selector_json(selector: &Selector) -> Value {
    let (mut labels, mut expressions) = (Map::new(), Vec::new());
    for Requirement { key, test } in selector.requirements() {
        match test {
            Test::In(values) if values.len() == 1 && !labels.contains_key(key.as_str()) => {
                labels.insert(key.to_string(), json!(values[0]));
            }
            Test::In(values) => expressions.push(json!({"key": key, "operator": "In", "values": values})),
            Test::NotIn(values) => {
                expressions.push(json!({"key": key, "operator": "NotIn", "values": values}))
            }
            Test::Exists => expressions.push(json!({"key": key, "operator": "Exists"})),
            Test::DoesNotExist => expressions.push(json!({"key": key, "operator": "DoesNotExist"})),
        }
    }
    let labels = (!labels.is_empty()).then(|| ("matchLabels".into(), labels.into()));
    let expressions = (!expressions.is_empty()).then(|| ("matchExpressions".into(), expressions.into()));
    Value::Object(labels.into_iter().chain(expressions).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_names_the_label_that_was_meant() {
        let labels = Labels::from_iter([("app.kubernetes.io/name", "web"), ("tier", "frontend")]);
        let miss =
            |key, value| selector_miss(&selector_of(&Labels::from_iter([(key, value)])), &labels).remove(0);
        let told = |miss: LabelMiss| (miss.to_string(), miss.is_slip());
        assert_eq!(told(miss("tier", "fronted")), ("tier=frontend, not tier=fronted".into(), true));
        assert_eq!(told(miss("tier", "cache")), ("tier=frontend, not tier=cache".into(), false));
        assert_eq!(told(miss("app", "web")), ("app.kubernetes.io/name=web, not app=web".into(), true));
        assert_eq!(told(miss("role", "db")), ("no label role=db".into(), false));
        assert_eq!(closest("paymnets", ["db", "payments", "payment-gateway"]), Some("payments"));
        assert_eq!(closest("db", ["lb"]), None);
    }
}
