//! The ingress pods, and the Services that lead to them.

use std::net::IpAddr;

use podwire_model::facts::{Facts, INGRESS_LABEL, Phase, Pod, Service, Source};
use podwire_model::http::{Door, gateway};
use podwire_model::{Kind, Name, ObjectName};

use super::{Unserved, Web};
use crate::balancer::Trouble;
use crate::doctor::Fault;
use crate::{Cluster, Fix};

/// Of the Deployment and its Service.
pub(super) const NAME: &str = "podwire-ingress";

/// A port that clients dial.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entrance {
    pub door: Door,
    pub port: u16,
    pub tls: bool,
}

/// Anyone can put the label on a pod, so only those beside the agents count.
pub(super) fn home(cluster: &Facts) -> Name {
    let templates = cluster.workloads.iter().map(|workload| &workload.template);
    let agent = cluster.pods.iter().chain(templates).find(|pod| pod.is_agent());
    agent.map_or("kube-system".into(), |pod| pod.name.namespace.clone())
}

/// Those that have not finished.
pub(super) fn proxies(cluster: &Cluster) -> Vec<&Pod> {
    cluster.pods_in(&home(cluster)).iter().filter(|pod| pod.is_ingress() && !pod.is_finished()).collect()
}

impl<'a> Web<'a> {
    pub fn proxies(&self) -> Vec<&'a Pod> {
        proxies(self.cluster)
    }

    pub fn entrances(&self) -> Vec<Entrance> {
        let ingress =
            [(80, false), (443, true)].map(|(port, tls)| Entrance { door: Door::Ingress, port, tls });
        let gateways = self.compiler.gateways().gateways().flat_map(|gateway| {
            gateway.listeners.iter().filter_map(|it| {
                Some(Entrance {
                    door: Door::Gateway(gateway.name.clone(), it.port),
                    port: it.port,
                    tls: it.tls?,
                })
            })
        });
        ingress.into_iter().chain(gateways).collect()
    }

    /// By a balancer's address, or by a node's and a NodePort.
    pub fn entrance_at(&self, address: IpAddr, port: u16) -> Option<Entrance> {
        let is_node = self.cluster.nodes.iter().any(|node| node.addresses.contains(&address));
        self.entrances().into_iter().find(|entrance| {
            self.service_of(&entrance.door).is_ok_and(|service| {
                let has_it =
                    service.balancer_ips.contains(&address) || service.external_ips.contains(&address);
                let mut ports = service.ports.iter().filter(|it| it.port == entrance.port);
                ports.any(|it| has_it && it.port == port || is_node && it.node_port == Some(port))
            })
        })
    }

    #[allow(clippy::result_large_err, reason = "it is asked a few times, and its callers match on it")]
    pub fn service_of(&self, door: &Door) -> Result<&'a Service, Unserved> {
        let namespace = home(self.cluster);
        let name = match door {
            Door::Ingress => ObjectName::new(namespace, NAME),
            Door::Gateway(gateway, _) => ObjectName::new(namespace, gateway::service_name(gateway)),
        };
        self.cluster.service(&name).ok_or_else(|| {
            if let Some(gap) = self.cluster.gap(Kind::Service, &name.namespace) {
                return Unserved::Elsewhere(format!("the proxy's Service is not in view: {}", gap.cause));
            }
            let (cause, fix) = match (door, self.proxies().first()) {
                (Door::Gateway(gateway, _), Some(pod)) => (
                    format!("Gateway {gateway} has no address, since its Service has not been made"),
                    Fix::for_own_pods("read why; the Gateway's status may say it too", pod, INGRESS_LABEL),
                ),
                _ => (
                    format!("there is no Service {name}"),
                    Fix::helm("have the chart make it", "ingress.enabled=true"),
                ),
            };
            Unserved::Faulty(Trouble::new(Fault::IngressDown, cause, fix))
        })
    }

    /// Nothing where one is ready, or where they are not in view.
    pub fn proxy_is_down(&self) -> Option<Trouble> {
        let (cluster, namespace) = (self.cluster, home(self.cluster));
        if cluster.source == Source::Manifests || cluster.gap(Kind::Pod, &namespace).is_some() {
            return None;
        }
        let cause = "no ingress pod is ready, so no Ingress and no Gateway is served";
        match self.proxies().into_iter().filter(|pod| !pod.terminating).max_by_key(|pod| pod.ready) {
            Some(pod) if pod.ready => None,
            Some(pod) => {
                let state = match &pod.waiting {
                    Some(waiting) => format!("waits in {}", waiting.reason),
                    None if pod.phase == Phase::Running => "is not ready".into(),
                    None => format!("is {:?}", pod.phase),
                };
                let fix = Fix::for_own_pods("read why", pod, INGRESS_LABEL);
                Some(Trouble::new(Fault::IngressDown, cause, fix).because([format!("{} {state}", pod.name)]))
            }
            None => {
                let summary = "scale it up; if there is no such Deployment, upgrade the Helm release";
                let evidence = format!("no pod in {namespace} is labelled {INGRESS_LABEL}");
                let fix = Fix::kubectl(
                    summary,
                    "scale",
                    "deployment",
                    &ObjectName::new(namespace, NAME),
                    &["--replicas=1"],
                );
                Some(Trouble::new(Fault::IngressDown, cause, fix).because([evidence]))
            }
        }
    }
}
