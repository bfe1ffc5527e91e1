//! Which endpoints a Service has, and whether its slices agree with its pods.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_model::cluster::{Endpoint, TrafficPolicy};
use podwire_model::facts::{Service, Slice};
use podwire_model::tables::Action;
use podwire_model::{Kind, ObjectName, Protocol};
use serde_json::json;

use super::vacancy::rebuild;
use super::{Backend, Door, Layer, Step, Stop, Walk};
use crate::Fix;
use crate::words::some_of;

impl<'a> Walk<'a> {
    pub(super) fn endpoints(&mut self, door: &Door<'a>) -> Result<Vec<Backend<'a>>, Stop> {
        let service = door.service;
        let backends: Vec<_> = match &door.action {
            Action::Forward(backends) => backends
                .iter()
                .map(|it| self.endpoint_at(service, it.ip(), Some((door.key.protocol, it.port()))))
                .collect(),
            Action::Reject => return Err(self.no_endpoints(service, Some(door.index)).into()),
            Action::Drop => return Err(self.no_local_endpoint(door).into()),
        };
        let step = self.count(service, &backends);
        self.steps.push(step);
        self.steps.extend(self.stranded_siblings(door));
        Ok(backends)
    }

    /// Under a Local policy the one pod that is tried does not speak for those on other nodes.
    fn stranded_siblings(&self, door: &Door) -> Option<Step> {
        let service = door.service;
        if service.internal_policy != TrafficPolicy::Local || !service.cluster_ips.contains(&door.address) {
            return None;
        }
        let served: BTreeSet<_> = self
            .listed(service)
            .filter(|(_, it, _)| it.ready)
            .filter_map(|(_, it, _)| it.node.as_ref())
            .collect();
        let running = self.source.among.iter().filter(|pod| !pod.addresses.is_empty() && !pod.is_finished());
        let stranded: Vec<_> =
            running.filter(|pod| pod.node != door.node && !served.contains(&pod.node)).collect();
        let text = format!(
            "it fails from {}: Service {} has internalTrafficPolicy Local, and no endpoint there",
            some_of(stranded.iter().map(|pod| format!("{} on {}", pod.name.name, pod.node))),
            service.name
        );
        let patch = json!({"spec": {"internalTrafficPolicy": "Cluster"}});
        let fix = Fix::patch("let each node use the others' endpoints", "service", &service.name, patch);
        (!stranded.is_empty()).then(|| Step::warning(Layer::Endpoints, text).with_fix(fix))
    }

    /// A headless Service's name gives the endpoints' own addresses, so no port is translated.
    pub(super) fn members(
        &mut self,
        service: &'a Service,
        host: Option<&str>,
    ) -> Result<Vec<Backend<'a>>, Stop> {
        self.choose_service_port(service)?;
        let name = &service.name;
        self.steps.push(Step::ok(
            Layer::Service,
            format_args!("the client dials the endpoints of Service {name} itself, on the same port"),
        ));
        let label = |it: &Endpoint| {
            it.hostname.clone().unwrap_or_else(|| it.address.to_string().replace(['.', ':'], "-").into())
        };
        let all = || self.listed(service).map(|(_, endpoint, _)| endpoint);
        let ready: Vec<_> = all()
            .filter(|it| it.ready && host.is_none_or(|host| label(it) == host))
            .map(|it| it.address)
            .collect();
        let Some(first) = self.source.choose(&ready) else {
            let Some(host) = host.filter(|_| all().any(|it| it.ready)) else {
                return Err(self.no_endpoints(service, None).into());
            };
            let pod = self
                .cluster
                .pod(&ObjectName::new(name.namespace.clone(), host))
                .filter(|pod| service.selects(pod));
            let step = match pod {
                Some(pod) if !pod.ready => {
                    self.unready(service, &[pod], format!("{host} has no name in DNS while it is not ready"))
                }
                _ => Step::broken(
                    Layer::Dns,
                    format_args!(
                        "Service {name} has no endpoint named {host}, only {}",
                        some_of(all().filter(|it| it.ready).map(label))
                    ),
                    Fix::words(format_args!(
                        "dial one of those, or give the pod the hostname {host} and the subdomain {}",
                        name.name
                    )),
                ),
            };
            // The name was taken to resolve because its Service exists.
            self.steps.retain(|step| step.layer == Layer::Pod || step.is_broken());
            return Err(step.into());
        };
        let addresses: BTreeSet<_> =
            ready.into_iter().filter(|address| address.is_ipv4() == first.is_ipv4()).collect();
        let backends: Vec<_> =
            addresses.into_iter().map(|address| self.endpoint_at(service, address, self.port)).collect();
        if host.is_none() {
            let step = self.count(service, &backends);
            self.steps.push(step);
        }
        Ok(backends)
    }

    /// Each endpoint with its slice, and the pod that it says it is.
    pub(super) fn listed(
        &self,
        service: &Service,
    ) -> impl Iterator<Item = (&'a Slice, &'a Endpoint, Option<&'a ObjectName>)> + use<'a> {
        self.cluster.slices_of(&service.name).flat_map(|slice| {
            let pod = |at: usize| slice.pods.get(at).and_then(Option::as_ref);
            slice.endpoints.iter().enumerate().map(move |(at, endpoint)| (slice, endpoint, pod(at)))
        })
    }

    pub(super) fn endpoint_at(
        &self,
        service: &Service,
        address: IpAddr,
        port: Option<(Protocol, u16)>,
    ) -> Backend<'a> {
        let backend = self.backend_at(address, port);
        if backend.pod.is_some() {
            return backend;
        }
        // Only the slice says which of a node's pods on the host's network is meant.
        let listed = self.listed(service).find(|(_, endpoint, _)| endpoint.address == address);
        let named = listed.and_then(|(.., pod)| self.cluster.pod(pod?));
        let pod = named
            .into_iter()
            .chain(self.cluster.selected_by(service))
            .find(|pod| pod.addresses.contains(&address));
        Backend { pod, node: backend.node.or_else(|| listed?.1.node.clone()), ..backend }
    }

    fn count(&self, service: &Service, backends: &[Backend]) -> Step {
        let place = |backend: &Backend| match (&backend.node, backend.pod) {
            (Some(node), Some(pod)) if !pod.invented_node => format!("{} on {node}", backend.label()),
            _ => backend.label(),
        };
        let used: BTreeSet<_> = backends.iter().filter_map(|backend| Some(&backend.pod?.name)).collect();
        let selected = self.cluster.selected_by(service);
        let unused: Vec<_> = selected
            .iter()
            .filter(|pod| !used.contains(&pod.name) && (!pod.ready || pod.terminating))
            .collect();
        let unused = (!unused.is_empty())
            .then(|| format!("left out, as not ready: {}", some_of(unused.iter().map(|pod| &pod.name.name))));
        let list = some_of(backends.iter().map(place));
        match backends.iter().all(|backend| backend.pod.is_some_and(|pod| pod.terminating)) {
            true => Step::warning(
                Layer::Endpoints,
                format_args!("only terminating endpoints are left, and still serve: {list}"),
            ),
            false => Step::ok(Layer::Endpoints, format_args!("{} ready: {list}", backends.len())),
        }
        .because(unused)
    }

    /// Where a slice that Kubernetes keeps lists an address that none of the Service's pods has.
    pub(super) fn stale_endpoint(&self, service: &Service, backend: &Backend) -> Option<Step> {
        if backend.pod.is_some_and(|pod| service.selects(pod))
            || self.cluster.gap(Kind::Pod, &service.name.namespace).is_some()
        {
            return None;
        }
        let (slice, _, named) = self
            .listed(service)
            .find(|(slice, it, _)| slice.from_selector && it.address == backend.address)?;
        let truth = match (named.map(|name| (name, self.cluster.pod(name))), backend.pod) {
            (_, Some(other)) => {
                format!("that is the address of {}, which the Service does not select", other.name)
            }
            (Some((name, Some(pod))), _) if !pod.addresses.is_empty() => {
                format!("its pod {name} has {}", some_of(&pod.addresses))
            }
            (Some((name, _)), _) => format!("its pod {name} is gone"),
            (None, None) => "no pod has that address".into(),
        };
        let cause = format!(
            "EndpointSlice {} disagrees with its pods: it lists {}, but {truth}",
            slice.name, backend.address
        );
        Some(
            Step::broken(Layer::Endpoints, cause, rebuild(slice))
                .at(self.cluster.origin(Kind::EndpointSlice, &slice.name)),
        )
    }
}
