//! The controller, which hands out balancer addresses and pod blocks.

use podwire_model::facts::{CONTROLLER_LABEL, Phase, Pod};
use podwire_model::{Kind, ObjectName};

use super::Trouble;
use crate::doctor::Fault;
use crate::{Cluster, Fix};

const DEPLOYMENT: &str = "podwire-controller";

/// Nothing where one is ready, or where podwire's pods are not in view.
pub fn controller_is_down(cluster: &Cluster) -> Option<Trouble> {
    let agent = cluster.pods.iter().find(|pod| pod.is_agent())?;
    let namespace = &agent.name.namespace;
    let is_live = |pod: &&Pod| pod.is_controller() && !pod.terminating && !pod.is_finished();
    let cause = "podwire's controller does not run, so it hands out no balancer address and no pod block";
    match cluster.pods_in(namespace).iter().filter(is_live).max_by_key(|pod| pod.ready) {
        Some(pod) if pod.ready => None,
        Some(pod) => {
            let fix = Fix::for_own_pods("read why", pod, CONTROLLER_LABEL);
            let state = match &pod.waiting {
                Some(waiting) => format!("waits in {}", waiting.reason),
                None if pod.phase == Phase::Running => "is not ready".into(),
                None => format!("is {:?}", pod.phase),
            };
            let evidence = format!("its pod {} {state}", pod.name);
            Some(Trouble::new(Fault::ControllerDown, cause, fix).because([evidence]))
        }
        None if cluster.gap(Kind::Pod, namespace).is_some() => None,
        None => {
            let summary = "scale it up; if there is no such Deployment, upgrade the Helm release";
            let name = ObjectName::new(namespace.clone(), DEPLOYMENT);
            let fix = Fix::kubectl(summary, "scale", "deployment", &name, &["--replicas=1"]);
            let evidence = format!("no pod in {namespace} is labelled {CONTROLLER_LABEL}");
            Some(Trouble::new(Fault::ControllerDown, cause, fix).because([evidence]))
        }
    }
}

/// For when something waits that the controller should have handed out.
pub fn controller_is_idle(cluster: &Cluster) -> Trouble {
    controller_is_down(cluster).unwrap_or_else(|| {
        let summary = "read its log: it may lack the Lease, the API server or a right";
        let fix = match cluster.pods.iter().find(|pod| pod.is_controller()) {
            Some(pod) => Fix::for_own_pods(summary, pod, CONTROLLER_LABEL),
            None => Fix::words(format_args!("see that the Deployment {DEPLOYMENT} runs, and {summary}")),
        };
        Trouble::new(Fault::ControllerDown, "podwire's controller does not hand out what is free", fix)
    })
}
