//! Why a Service has no endpoint for this client.

use std::collections::BTreeSet;

use podwire_model::Kind;
use podwire_model::facts::{Pod, Service, Slice, TargetPort};
use serde_json::json;

use super::ports::named_port;
use super::{Door, Layer, Step, Walk, ends};
use crate::words::some_of;
use crate::{Fix, near};

impl<'a> Walk<'a> {
    pub(super) fn no_local_endpoint(&self, door: &Door) -> Step {
        let (service, node) = (door.service, &door.node);
        let field = if door.outside { "externalTrafficPolicy" } else { "internalTrafficPolicy" };
        let nodes: BTreeSet<_> = self
            .listed(service)
            .filter(|(_, it, _)| it.ready)
            .filter_map(|(_, it, _)| it.node.as_ref())
            .collect();
        let summary = format_args!("let {node} use the other nodes' endpoints, or run one there");
        let fix = Fix::patch(summary, "service", &service.name, json!({"spec": {field: "Cluster"}}));
        let guessed =
            self.cluster.selected_by(service).into_iter().chain(self.source.pod).any(|pod| pod.invented_node);
        self.fault(
            service,
            format!("Service {} has {field} Local, and no endpoint on {node}", service.name),
            fix,
        )
        .because([format!("its endpoints are on {}", some_of(nodes))])
        .because(
            guessed
                .then_some("the manifests do not place the pods; nothing in them keeps the two on one node"),
        )
    }

    /// `port` is the index of the one that was dialled.
    pub(super) fn no_endpoints(&self, service: &Service, port: Option<usize>) -> Step {
        let name = &service.name;
        let gap = [Kind::Pod, Kind::EndpointSlice]
            .into_iter()
            .find_map(|kind| self.cluster.gap(kind, &name.namespace));
        if let Some(gap) = gap.filter(|_| self.cluster.slices_of(name).next().is_none()) {
            return Step::unknown(
                Layer::Endpoints,
                format_args!("the endpoints of Service {name} are not known"),
            )
            .because([&gap.cause]);
        }
        let selected = self.cluster.selected_by(service);
        let ready: Vec<_> = selected
            .iter()
            .copied()
            .filter(|pod| pod.ready && !pod.terminating && !pod.addresses.is_empty())
            .collect();
        match (&selected[..], &ready[..]) {
            _ if service.selector.is_empty() => self.by_hand(service, port),
            ([], _) => self.selects_nothing(service),
            (_, []) => {
                let state =
                    if selected.iter().all(|pod| pod.terminating) { "terminating" } else { "not ready" };
                let which = if let [pod] = selected[..] {
                    format!("its pod {} is", pod.name.name)
                } else {
                    format!("its {} pods are", selected.len())
                };
                self.unready(
                    service,
                    &selected,
                    format!("Service {name} has no ready endpoint: {which} {state}"),
                )
            }
            (_, [pod, ..]) => {
                port.and_then(|index| self.no_named_port(service, index, &ready)).unwrap_or_else(|| {
                    let slice = self.cluster.slices_of(name).next();
                    let fix = slice.map_or(
                        Fix::words("check that kube-controller-manager runs, which writes the slices"),
                        rebuild,
                    );
                    self.fault(
                        service,
                        format!(
                            "the slices of Service {name} disagree with its pods: they have no ready endpoint"
                        ),
                        fix,
                    )
                    .because([format!(
                        "{} matches its selector and is ready, at {}",
                        pod.name,
                        some_of(&pod.addresses)
                    )])
                })
            }
        }
    }

    pub(super) fn unready(&self, service: &Service, pods: &[&Pod], cause: String) -> Step {
        let state = |pod: &&Pod| match (
            ends::trouble(self.cluster, pod),
            pod.unmet.iter().find(|it| !it.message.is_empty()),
        ) {
            _ if pod.terminating => format!("{} is terminating", pod.name),
            (Some(trouble), _) => trouble.text,
            (_, Some(unmet)) => format!("{}: {}", pod.name, unmet.message),
            _ => format!("{} runs, and its condition Ready is false", pod.name),
        };
        let fix = match pods.iter().find(|pod| !pod.terminating) {
            Some(pod) => (ends::trouble(self.cluster, pod).and_then(|step| step.fix)).unwrap_or_else(|| {
                Fix::kubectl(
                    "get its readiness probe to pass; the pod's events say why it fails",
                    "describe",
                    "pod",
                    &pod.name,
                    &[],
                )
            }),
            None => Fix::words(format_args!("start a pod in its place: {} has no other", pods[0].workload)),
        };
        self.fault(service, cause, fix).because(pods.iter().take(3).map(state))
    }

    fn no_named_port(&self, service: &Service, index: usize, ready: &[&Pod]) -> Option<Step> {
        let (target @ TargetPort::Named(wanted), port) = (service.targets.get(index)?, &service.ports[index])
        else {
            return None;
        };
        if ready.iter().any(|pod| target.resolve(port.protocol, pod).is_some()) {
            return None;
        }
        let (pod, declared) = (ready[0], &ready[0].container_ports);
        let meant = declared.iter().filter(|it| it.protocol == port.protocol);
        let meant = meant.min_by_key(|it| {
            (!near::resembles(&it.name, wanted) && !it.name.contains(&**wanted), it.port != port.port)
        });
        let fix = meant.map_or(Fix::words("set targetPort to the number that the pods listen on"), |it| {
            super::listener::retarget(service, index, pod, it.port)
        });
        let cause = format!("targetPort {wanted} names no {} port of {}", port.protocol, self.who(pod));
        let declares = match declared.is_empty() {
            true => "it declares no ports".into(),
            false => format!(
                "it declares {}",
                some_of(declared.iter().map(|it| named_port(&it.name, it.protocol, it.port)))
            ),
        };
        Some(Step { layer: Layer::Listener, ..self.fault(service, cause, fix).because([declares]) })
    }

    fn selects_nothing(&self, service: &Service) -> Step {
        let (name, selector) = (&service.name, &service.selector);
        let cause = format!("Service {name} selects no pod: none has {selector}");
        let mut templates = self.cluster.workloads.iter().map(|workload| &workload.template);
        let neighbours = self.cluster.pods_in(&name.namespace);
        if let Some(template) = templates.find(|template| service.selects(template)) {
            let idle = ends::idle(Layer::Endpoints, template);
            return self
                .fault(service, cause, idle.fix.unwrap_or_default())
                .because([format!("{}; its pods would match", idle.text)]);
        }
        if let Some((pod, misses)) = near::nearest_pod(service, neighbours) {
            let cause =
                format!("Service {name} selects no pod: {} has {}", pod.workload, near::describe(&misses));
            return self
                .fault(service, cause, near::selector_fix(service, pod, &misses))
                .because([format!("its selector is {selector}")]);
        }
        let matching = near::selector_of(selector);
        match self.cluster.pods.iter().find(|pod| matching.matches(&pod.labels)) {
            Some(pod) if pod.is_finished() && service.selects(pod) => self
                .fault(service, cause, Fix::words("start a pod with those labels"))
                .because([format!("{} has them, and has ended", pod.name)]),
            Some(pod) => self
                .fault(
                    service,
                    cause,
                    Fix::words(format_args!(
                        "create the Service in the namespace {}, and dial it there",
                        pod.name.namespace
                    )),
                )
                .because([format!("{} has them, but a Service selects only in its own namespace", pod.name)]),
            None => self.fault(
                service,
                cause,
                Fix::words("start a pod with those labels, or scale its workload up"),
            ),
        }
    }

    /// A Service without a selector.
    fn by_hand(&self, service: &Service, port: Option<usize>) -> Step {
        let name = &service.name;
        let Some((slice, ..)) = self.listed(service).find(|(_, endpoint, _)| endpoint.ready) else {
            let namesake = self
                .cluster
                .pods_in(&name.namespace)
                .iter()
                .find(|pod| pod.workload.name == name.name && !pod.labels.is_empty());
            let fix =
                namesake.map_or(Fix::words("give it a selector, or write an EndpointSlice for it"), |pod| {
                    let patch = json!({"spec": {"selector": near::lasting(&pod.labels)}});
                    Fix::patch(format_args!("select the pods of {}", pod.workload), "service", name, patch)
                });
            return self.fault(
                service,
                format!("Service {name} has no selector, and no ready endpoint is written for it"),
                fix,
            );
        };
        let Some(port) = port.map(|index| &service.ports[index]).filter(|port| {
            !slice.ports.iter().any(|it| (&it.name, it.protocol) == (&port.name, port.protocol))
        }) else {
            return self.fault(
                service,
                format!("Service {name} has no endpoint of its own address family"),
                Fix::words("write an EndpointSlice of that family"),
            );
        };
        let unclaimed = slice.ports.iter().position(|it| {
            service.ports.iter().all(|own| (&own.name, own.protocol) != (&it.name, it.protocol))
        });
        let fix = unclaimed.map_or(Fix::words("add that port to the slice"), |at| {
            Fix::rename_slice_port(&slice.name, at, port)
        });
        let has = some_of(slice.ports.iter().map(|it| named_port(&it.name, it.protocol, it.port)));
        let cause = format!(
            "EndpointSlice {} has no {} port named {:?}, as the Service's is",
            slice.name,
            port.protocol,
            port.name.as_str()
        );
        self.fault(service, cause, fix)
            .because([format!("it has {has}; ports are paired by name and protocol")])
    }

    fn fault(&self, service: &Service, cause: String, fix: Fix) -> Step {
        Step::broken(Layer::Endpoints, cause, fix).at(self.cluster.origin(Kind::Service, &service.name))
    }
}

pub(super) fn rebuild(slice: &Slice) -> Fix {
    let summary = "have the slice written anew; if none comes, kube-controller-manager is down";
    Fix::kubectl(summary, "delete", "endpointslice", &slice.name, &[])
}
