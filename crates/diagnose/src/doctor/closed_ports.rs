//! Services whose pods admit nobody on a target port.

use podwire_compile::judge::{Attempt, judge};
use podwire_model::facts::{Pod, Service, TargetPort};
use podwire_model::gates::{Outcome, Ports, Stage};
use podwire_model::policy::{Direction, Effect, Tier};
use podwire_model::{Family, Protocol};
use serde_json::json;

use super::casebook::Casebook;
use super::services::about;
use super::{Fault, Finding, Patient};
use crate::Fix;
use crate::words::some_of;

/// Whether a stage may accept a connection to the port from anyone at all.
fn may_admit(patient: &Patient, stage: &Stage, pod: &Pod, port: (Protocol, u16)) -> bool {
    let groups = &patient.tables.policy.groups;
    stage.clauses.iter().filter(|clause| clause.effect == Effect::Accept).any(|clause| match &clause.ports {
        Ports::Any => true,
        Ports::Numbers(_, ports) => ports.contains(port.0, port.1),
        Ports::Named(id) => groups.get(id).is_some_and(|group| {
            pod.addresses.iter().flat_map(|&it| group.members_at(it)).any(|member| member.port == Some(port))
        }),
    })
}

/// Mostly a policy names the Service's own port.
pub fn check(patient: &Patient, book: &mut Casebook, service: &Service, pods: &[&Pod]) {
    let tables = &patient.tables.policy;
    let gate = |pod: &Pod| Some(&tables.subjects.get(pod.addresses.first()?)?.ingress);
    let Some((pod, stage)) = pods
        .first()
        .and_then(|&pod| Some((pod, gate(pod)?.last.as_ref().filter(|it| it.tier == Tier::Namespace)?)))
    else {
        return;
    };
    let is_closed = |protocol, target: &TargetPort| {
        pods.iter().all(|pod| {
            let (Some(gate), Some(number)) = (gate(pod), target.resolve(protocol, pod)) else { return false };
            // The unspecified address is nobody's, and so shows what the gate does to a stranger, and whether it only audits.
            let (server, port) = (pod.addresses[0], Some((protocol, number)));
            let stranger = Attempt { client: Family::of(server).unspecified(), server, port, names: &[] };
            judge(tables, Direction::Ingress, &stranger).outcome == Outcome::Denied
                && !gate.stages().any(|stage| may_admit(patient, stage, pod, (protocol, number)))
        })
    };
    let closed: Vec<_> = service
        .ports
        .iter()
        .zip(&service.targets)
        .filter(|(port, target)| is_closed(port.protocol, target))
        .collect();
    for &(port, target) in &closed {
        let Some(number) = target.resolve(port.protocol, pod) else { continue };
        let names_own = |ports: &Ports| matches!(ports, Ports::Numbers(_, ports) if ports.contains(port.protocol, port.port));
        // Where the pods have that port too, the rule is about that one.
        let is_theirs =
            pod.container_ports.iter().any(|it| (it.protocol, it.port) == (port.protocol, port.port));
        let confused = stage.clauses.iter().find(|clause| !is_theirs && names_own(&clause.ports));
        let policies = some_of(stage.policies.iter().map(|policy| &policy.name.name));
        let finding = match confused {
            Some(clause) => {
                let rule = &clause.rule;
                let path = format!("/spec/ingress/{}/ports/-", rule.index);
                let patch = json!([{"op": "add", "path": path, "value": {"protocol": port.protocol.to_string(), "port": number}}]);
                let fix = Fix::patch(
                    "allow the pods' port, which is the one that policy sees",
                    "networkpolicy",
                    &rule.policy.name,
                    patch,
                );
                let cause = format!(
                    "{rule} allows port {} of Service {}, and not its target port {number}",
                    port.port, service.name
                );
                Finding::error(Fault::PortDenied, cause, fix)
                    .at(rule.policy.kind, &rule.policy.name)
                    .seen("policy is judged after the Service has translated the port")
            }
            // One closed port among open ones is mostly meant.
            None if closed.len() < service.ports.len() => continue,
            None => {
                let summary = "`podwire why CLIENT SERVICE` prints the smallest policy that admits a client; this shows who may connect now";
                let fix = Fix::command(summary, ["podwire", "reach", "-n", &service.name.namespace]);
                let cause =
                    format!("policy lets nobody reach port {} of Service {}", port.port, service.name);
                Finding::warning(Fault::PortDenied, cause, fix)
            }
        };
        let evidence = format!(
            "{} is isolated by {policies}, and no rule allows {} port {number}",
            pod.workload, port.protocol
        );
        book.add(about(patient, service, finding.seen(evidence)));
    }
}
