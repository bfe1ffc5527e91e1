//! A running cluster as it would be after `kubectl apply`.

use std::collections::BTreeMap;

use podwire_model::facts::{Facts, Pod};
use podwire_model::{Kind, Name, ObjectName};

use super::{Grouping, Workload, ends};

/// Labels that controllers put on pods, and that a template therefore lacks.
const GENERATED: [&str; 7] = [
    "pod-template-",
    "controller-",
    "job-name",
    "batch.kubernetes.io/",
    "statefulset.kubernetes.io/",
    "apps.kubernetes.io/",
    "topology.kubernetes.io/",
];

/// Takes the policies, namespaces and workloads of `manifests`. Pods keep their nodes and addresses.
pub fn apply_on_top(mut cluster: Facts, manifests: &Facts) -> Facts {
    cluster.policies.retain(|old| manifests.policies.iter().all(|new| new.name != old.name));
    cluster.policies.extend(manifests.policies.iter().cloned());
    cluster.policies.sort_by(|a, b| a.name.cmp(&b.name));

    for new in &manifests.namespaces {
        let written = manifests.origin(Kind::Namespace, &ObjectName::global(new.name.clone())).is_some();
        match cluster.namespaces.binary_search_by(|old| old.name.cmp(&new.name)) {
            Ok(at) if written => {
                let old = &mut cluster.namespaces[at];
                old.labels = old.labels.iter().chain(new.labels.iter()).map(owned).collect();
            }
            Ok(_) => {}
            Err(at) => cluster.namespaces.insert(at, new.clone()),
        }
    }

    let workload = |pod: &Pod| Workload::of(pod, Grouping::Topmost);
    let members = ends::members(manifests, Grouping::Topmost).into_iter();
    let mut models: BTreeMap<Workload, (&Pod, bool)> =
        members.map(|pod| (workload(pod), (pod, false))).collect();
    for pod in cluster.pods.iter_mut().filter(|pod| !pod.is_finished()) {
        let Some((model, runs)) = models.get_mut(&workload(pod)) else { continue };
        let is_generated = |(key, _): &(&Name, &Name)| GENERATED.iter().any(|start| key.starts_with(start));
        pod.core.labels =
            pod.labels.iter().filter(is_generated).chain(model.labels.iter()).map(owned).collect();
        pod.core.ports = model.ports.clone();
        if std::mem::replace(&mut pod.core.host_network, model.host_network) != model.host_network {
            pod.core.addresses.clear();
        }
        *runs = true;
    }
    for (model, _) in models.into_values().filter(|(_, runs)| !runs) {
        let mut pod = model.clone();
        pod.core.addresses.clear();
        cluster.pods.push(pod);
    }
    cluster
}

fn owned((key, value): (&Name, &Name)) -> (Name, Name) {
    (key.clone(), value.clone())
}
