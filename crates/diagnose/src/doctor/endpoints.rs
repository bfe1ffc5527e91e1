//! Whether a Service has endpoints that its clients can use.

use std::collections::{BTreeSet, HashMap};

use podwire_model::Name;
use podwire_model::cluster::TrafficPolicy;
use podwire_model::facts::{Pod, Service, ServiceKind, Slice, Workload};
use serde_json::json;

use super::casebook::Casebook;
use super::services::about;
use super::slices::{disagreement, port_names};
use super::{Fault, Finding, Layer, Patient};
use crate::words::{counted, some_of};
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
        Search { room: Budget { left: MOST_COMPARISONS, exceeded: false }, workloads, nodes }
    }
}

struct Budget {
    left: usize,
    exceeded: bool,
}

impl Budget {
    /// All of the candidates, or none.
    fn afford<'b, T>(&mut self, candidates: &'b [T]) -> &'b [T] {
        let Some(left) = self.left.checked_sub(candidates.len()) else {
            self.exceeded = true;
            return &[];
        };
        self.left = left;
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
        if search.room.exceeded {
            let why = "too many select nothing; `podwire why` looks at one";
            book.unchecked(&[Layer::Endpoints], "near misses of some Services' selectors", why);
        }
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
    if patient.is_recent(service.created) {
        return None;
    }
    let mut owners =
        search.room.afford(workloads).iter().filter(|it| service.selects(&it.template)).peekable();
    if owners.peek().is_some() {
        return owners.find_map(|workload| without_pods(patient, service, workload));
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
            let fix = Fix::words(
                "start its pods, unless they are scaled to zero on purpose; or delete the Service",
            );
            Finding::warning(Fault::SelectsNothing, cause, fix).seen(selects)
        }
    })
}

/// Nothing for a workload that is scaled to zero, or that runs only at times.
fn without_pods(patient: &Patient, service: &Service, workload: &Workload) -> Option<Finding> {
    let owner = &workload.template.workload;
    let lasting = ["Deployment", "StatefulSet"].contains(&owner.kind.as_str());
    let wanted = workload.replicas.filter(|&wanted| wanted > 0 && lasting && patient.ran())?;
    let fix = Fix::command(
        "see why its controller makes none; a quota or an admission rule is the usual cause",
        ["kubectl", "-n", &service.name.namespace, "events", "--types=Warning"],
    );
    let cause = format!("Service {} has no endpoint, because {owner} has no pod", service.name);
    let finding = Finding::error(Fault::SelectsNothing, cause, fix);
    Some(finding.seen(format_args!("it asks for {}", counted(wanted as usize, "pod"))))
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
