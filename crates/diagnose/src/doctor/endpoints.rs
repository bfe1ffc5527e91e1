//! Whether a Service has endpoints, and whether they are the ones that its pods call for.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use podwire_model::cluster::TrafficPolicy;
use podwire_model::facts::{Pod, Service, ServiceKind, Slice, Workload};
use podwire_model::{Family, Kind, Name};
use serde_json::json;

use super::casebook::{Casebook, counted, some_of};
use super::services::about;
use super::{Fault, Finding, Layer, Patient};
use crate::{Fix, near};

/// Of selectors with pods, in the search for near misses. Beyond it, findings name none.
const MOST_COMPARISONS: usize = 500_000;

pub struct Search<'a> {
    room: Budget,
    workloads: HashMap<&'a Name, Vec<&'a Workload>>,
    /// The ready nodes.
    nodes: BTreeSet<&'a Name>,
}

impl<'a> Search<'a> {
    pub fn new(patient: &Patient<'a>) -> Search<'a> {
        let mut workloads: HashMap<_, Vec<_>> = HashMap::new();
        for workload in &patient.cluster.workloads {
            workloads.entry(&workload.template.name.namespace).or_default().push(workload);
        }
        let nodes = patient.cluster.nodes.iter().filter(|node| node.ready).map(|node| &node.name).collect();
        Search { room: Budget(MOST_COMPARISONS), workloads, nodes }
    }
}

struct Budget(usize);

impl Budget {
    /// All of the candidates, or none.
    fn afford<'b, T>(&mut self, candidates: &'b [T]) -> &'b [T] {
        let Some(left) = self.0.checked_sub(candidates.len()) else { return &[] };
        self.0 = left;
        candidates
    }
}

/// Says whether pods stand behind the Service.
pub fn check(
    patient: &Patient,
    book: &mut Casebook,
    search: &mut Search,
    service: &Service,
    pods: &[&Pod],
) -> bool {
    let slices: Vec<&Slice> = patient.slices_of(&service.name).collect();
    let knows_slices = patient.knows("EndpointSlice", &service.name.namespace);
    let by_hand =
        || slices.iter().copied().filter(|slice| !slice.from_selector && !slice.endpoints.is_empty());
    let mut findings = Vec::new();
    if by_hand().next().is_some() {
        findings.extend(port_names(service, &slices).filter(|_| pods.is_empty()));
    } else if service.selector.is_empty() {
        let fix = Fix::words(format_args!(
            "give it a selector, or write an EndpointSlice labelled kubernetes.io/service-name={}",
            service.name.name
        ));
        let cause = format!("Service {} has neither a selector nor endpoints", service.name);
        findings.extend(knows_slices.then(|| {
            Finding::warning(Fault::NoEndpoints, cause, fix).seen("no EndpointSlice of it has an address")
        }));
    } else if pods.is_empty() {
        findings.extend(selects_nothing(patient, search, service));
    } else if !service.publishes_unready && !pods.iter().any(|pod| pod.ready && !pod.terminating) {
        match pods.iter().map(|pod| book.cause_for_pod(&pod.name)).collect::<Option<Vec<_>>>() {
            Some(causes) => book.follows(
                causes[0],
                Layer::Endpoints,
                "Services have no ready endpoint",
                "Service",
                &service.name,
            ),
            None => findings.extend(none_ready(patient, service, pods)),
        }
    }
    if knows_slices && !service.selector.is_empty() {
        findings.extend(disagreement(patient, service, pods, &slices));
    }
    findings.extend(local_policy(patient, search, service, &slices));
    findings.into_iter().for_each(|finding| _ = book.add(about(patient, service, finding)));
    !pods.is_empty()
}

fn selects_nothing(patient: &Patient, search: &mut Search, service: &Service) -> Option<Finding> {
    let (name, selector) = (&service.name, &service.selector);
    let workloads = search.workloads.get(&name.namespace).map_or(&[][..], Vec::as_slice);
    // A workload that is scaled to zero, or a CronJob between its runs.
    if search.room.afford(workloads).iter().any(|workload| service.selects(&workload.template))
        || patient.is_recent(service.created)
    {
        return None;
    }
    let cause = format!("the selector of Service {name} matches no pod");
    let selects = format!("it selects {selector}");
    let candidates = search.room.afford(patient.kinds_of_pod(&name.namespace));
    if let Some((pod, misses)) = near::nearest_pod(service, candidates.iter().copied()) {
        let sure = pod.workload.name == name.name || misses.iter().all(near::LabelMiss::is_slip);
        let finding = Finding::error(Fault::SelectsNothing, cause, near::selector_fix(service, pod, &misses));
        return Some(finding.only_if(sure).seen(selects).seen(format_args!(
            "{} has {}",
            pod.workload,
            near::describe(&misses)
        )));
    }
    let matches = |pod: &&&Pod| selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value));
    let elsewhere = (search.room.afford(&patient.namespaces).iter())
        .find_map(|namespace| search.room.afford(patient.kinds_of_pod(&namespace.name)).iter().find(matches));
    Some(match elsewhere {
        Some(pod) => {
            let there = &pod.name.namespace;
            let fix = Fix::words(format_args!(
                "create the Service in {there}, or run the pods in {}",
                name.namespace
            ));
            let finding = Finding::warning(Fault::SelectsNothing, cause, fix).seen(selects);
            finding.seen(format_args!(
                "{} in the namespace {there} has those labels, but a Service selects only in its own",
                pod.workload
            ))
        }
        None => {
            let fix = Fix::kubectl(
                "start its pods, unless they are scaled to zero on purpose; or delete it",
                "delete",
                "service",
                name,
                &[],
            );
            Finding::warning(Fault::SelectsNothing, cause, fix).seen(selects)
        }
    })
}

fn none_ready(patient: &Patient, service: &Service, pods: &[&Pod]) -> Option<Finding> {
    let name = &service.name;
    let Some(pod) = pods.iter().find(|pod| !pod.terminating) else {
        let fix = Fix::words(format_args!(
            "start new pods for {}, or see why its controller makes none",
            pods[0].workload
        ));
        let finding = Finding::error(
            Fault::EndpointsTerminating,
            format_args!("every pod of Service {name} is terminating"),
            fix,
        );
        return Some(finding.seen_all(pods.iter().map(|pod| format!("{} is being deleted", pod.name))));
    };
    if pods.iter().all(|pod| patient.is_recent(pod.created)) {
        return None;
    }
    let state =
        |pod: &&Pod| match (&pod.waiting, pod.unmet.iter().find(|condition| !condition.message.is_empty())) {
            _ if pod.terminating => format!("{} is being deleted", pod.name),
            (Some(waiting), _) => format!("{} waits in {}", pod.name, waiting.reason),
            (_, Some(condition)) => format!("{} is not ready: {}", pod.name, condition.message),
            _ => format!("{} is not ready", pod.name),
        };
    let fix = Fix::kubectl(
        "see which container or readiness probe fails, and repair it",
        "describe",
        "pod",
        &pod.name,
        &[],
    );
    let finding =
        Finding::error(Fault::EndpointsUnready, format_args!("no pod of Service {name} is ready"), fix);
    Some(finding.seen_all(pods.iter().take(3).map(state)))
}

/// A port of a Service leads to the slices' port of the same name.
fn port_names(service: &Service, slices: &[&Slice]) -> Option<Finding> {
    let offered = || slices.iter().flat_map(|slice| &slice.ports);
    let lacking = service
        .ports
        .iter()
        .find(|port| !offered().any(|other| (&other.name, other.protocol) == (&port.name, port.protocol)))?;
    let is_spare = |name: &Name, protocol| {
        !service.ports.iter().any(|port| port.name == *name && port.protocol == protocol)
    };
    let spare = slices.iter().find_map(|slice| {
        Some((slice, slice.ports.iter().position(|port| is_spare(&port.name, port.protocol))?))
    });
    let fix = match spare {
        Some((slice, at)) => {
            let set = |field: &str, value: String| json!({"op": "add", "path": format!("/ports/{at}/{field}"), "value": value});
            let patch =
                json!([set("name", lacking.name.to_string()), set("protocol", lacking.protocol.to_string())]);
            Fix::patch(
                "give the slice's port the name and protocol of the Service's",
                "endpointslice",
                &slice.name,
                patch,
            )
        }
        None => Fix::words(format_args!(
            "add a {} port named {:?} to its EndpointSlice",
            lacking.protocol, lacking.name
        )),
    };
    let cause = format!(
        "port {} of Service {} has no endpoint port of its name and protocol",
        lacking.port, service.name
    );
    let has = some_of(offered().map(|port| format!("{:?} over {}", port.name, port.protocol)));
    let evidence = format!(
        "it is {:?} over {}, and the endpoints have {}",
        lacking.name,
        lacking.protocol,
        if has.is_empty() { "no port" } else { &has }
    );
    Some(Finding::error(Fault::SlicePortName, cause, fix).seen(evidence))
}

fn disagreement(patient: &Patient, service: &Service, pods: &[&Pod], slices: &[&Slice]) -> Option<Finding> {
    // Pods and slices are listed at slightly different times.
    let changing =
        slices.iter().any(|slice| slice.triggered.is_some_and(|millis| patient.is_recent(millis / 1000)))
            || pods.iter().any(|pod| {
                patient.is_recent(pod.created) || pod.unmet.iter().any(|it| patient.is_recent(it.since))
            });
    if changing || patient.is_recent(service.created) {
        return None;
    }
    let by_address: HashMap<IpAddr, &Pod> =
        pods.iter().flat_map(|pod| pod.addresses.iter().map(move |&address| (address, *pod))).collect();
    let (mut listed, mut evidence, mut wrong) = (HashSet::new(), Vec::new(), None);
    for &slice in slices {
        for endpoint in slice.endpoints.iter().filter(|endpoint| endpoint.ready) {
            let address = endpoint.address;
            listed.insert(address);
            // A slice that a person wrote may name what is outside the cluster.
            let in_cluster = || {
                slice.from_selector
                    || patient
                        .nodes
                        .iter()
                        .flat_map(|node| &node.pod_ranges)
                        .any(|range| range.contains(&address))
            };
            let flaw = match by_address.get(&address) {
                _ if slice.invented || !patient.ran() => continue,
                Some(pod) if !pod.ready && !pod.terminating && !service.publishes_unready => {
                    format!("as ready, and {} is not", pod.name)
                }
                None if in_cluster() => match patient.pods_at(address).next() {
                    Some(_) if !slice.from_selector => continue,
                    Some(pod) => {
                        format!("which belongs to {}, a pod that the Service does not select", pod.name)
                    }
                    None => "which no pod has".into(),
                },
                _ => continue,
            };
            evidence.push(format!("EndpointSlice {} lists {address}, {flaw}", slice.name.name));
            wrong.get_or_insert(slice);
        }
    }
    let served = |address: &&IpAddr| {
        service.cluster_ips.is_empty() || Family::of(**address).first(&service.cluster_ips).is_some()
    };
    for pod in pods.iter().filter(|pod| pod.ready && !pod.terminating && !pod.invented) {
        let addresses: Vec<_> = pod.addresses.iter().filter(served).collect();
        if !addresses.is_empty() && !addresses.iter().any(|address| listed.contains(address)) {
            evidence.push(format!("{} is ready at {}, and no slice lists it so", pod.name, addresses[0]));
        }
    }
    let fix = match wrong {
        _ if evidence.is_empty() => return None,
        Some(slice) if !slice.from_selector => Fix::kubectl(
            "delete the slice that was written by hand, or correct it",
            "delete",
            "endpointslice",
            &slice.name,
            &[],
        ),
        Some(slice) => Fix::kubectl(
            "see that kube-controller-manager runs; it then makes a deleted slice anew",
            "delete",
            "endpointslice",
            &slice.name,
            &[],
        ),
        None => Fix::words("see that kube-controller-manager runs, and read its log"),
    };
    let finding = Finding::error(
        Fault::SliceDisagrees,
        format_args!("the endpoints of Service {} disagree with its pods", service.name),
        fix,
    );
    Some(
        finding
            .seen_all(evidence)
            .seen_all(wrong.and_then(|slice| patient.written_at(Kind::EndpointSlice, &slice.name))),
    )
}

fn local_policy(patient: &Patient, search: &Search, service: &Service, slices: &[&Slice]) -> Option<Finding> {
    // A balancer asks each node's health port, and so avoids those without an endpoint.
    let blind = service.kind == ServiceKind::NodePort
        || service.kind == ServiceKind::ClusterIp && !service.external_ips.is_empty();
    let (field, clients) = match (service.internal_policy, service.external_policy) {
        _ if !patient.ran() || service.cluster_ips.is_empty() => return None,
        (TrafficPolicy::Local, _) => ("internalTrafficPolicy", "clients on"),
        (_, TrafficPolicy::Local) if blind => ("externalTrafficPolicy", "outside clients that come to"),
        _ => return None,
    };
    let endpoints = slices.iter().flat_map(|slice| &slice.endpoints).filter(|endpoint| endpoint.serving);
    let with: BTreeSet<&Name> = endpoints.filter_map(|endpoint| endpoint.node.as_ref()).collect();
    let without = search.nodes.len() - with.iter().filter(|node| search.nodes.contains(*node)).count();
    if with.is_empty() || without == 0 {
        return None;
    }
    let cause =
        format!("Service {} drops {clients} {} without an endpoint", service.name, counted(without, "node"));
    let fix = Fix::patch(
        "run a pod of it on every node, or let it use all endpoints",
        "service",
        &service.name,
        json!({"spec": {field: "Cluster"}}),
    );
    let lacking = some_of(search.nodes.iter().filter(|node| !with.contains(*node)));
    Some(
        Finding::warning(Fault::NoLocalEndpoint, cause, fix)
            .seen(format_args!("{field} is Local"))
            .seen(format_args!("it has endpoints on {}, and none on {lacking}", some_of(&with))),
    )
}
