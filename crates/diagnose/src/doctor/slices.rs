//! Whether a Service's slices say what its ports and its pods call for.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use podwire_model::facts::{Pod, Service, Slice};
use podwire_model::{Family, Kind, Name};

use super::{Fault, Finding, Patient};
use crate::Fix;
use crate::words::some_of;

/// A port of a Service leads to the slices' port of the same name.
pub fn port_names(service: &Service, slices: &[&Slice]) -> Option<Finding> {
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
        Some((slice, at)) => Fix::rename_slice_port(&slice.name, at, lacking),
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

pub fn disagreement(
    patient: &Patient,
    service: &Service,
    pods: &[&Pod],
    slices: &[&Slice],
) -> Option<Finding> {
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
            let in_cluster = || slice.from_selector || patient.pod_range_of(address).is_some();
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
