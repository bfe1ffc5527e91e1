//! Which rule, or whose silence, denied a connection.

use std::sync::Arc;

use foldhash::HashMap;
use podwire_compile::judge::{Attempt, Cause, judge};
use podwire_model::flow::{Denial, Flow, Sighting};
use podwire_model::gates::{Id, Outcome, PolicyTables};
use podwire_model::policy::Direction;
use podwire_model::{ObjectRef, Protocol};

const MOST_SHARED: usize = 256;

/// The policies of each stage, so that records share the list and hold nothing else of the stage.
#[derive(Default)]
pub(super) struct Denials(HashMap<Id, Arc<[ObjectRef]>>);

pub(super) fn direction(sighting: Sighting) -> Option<Direction> {
    match sighting {
        Sighting::EgressPolicy | Sighting::EgressAudit => Some(Direction::Egress),
        Sighting::IngressPolicy | Sighting::IngressAudit => Some(Direction::Ingress),
        _ => None,
    }
}

impl Denials {
    pub fn explain(
        &mut self,
        tables: &PolicyTables,
        flow: &Flow,
        protocol: Option<Protocol>,
    ) -> Option<Denial> {
        let direction = direction(flow.reason)?;
        let outcome = if flow.reason.passes() { Outcome::Audited } else { Outcome::Denied };
        let (client, server) = (&flow.client, &flow.server);
        let readings = [
            Some((client, server, &flow.names[..])),
            // The kernel forgets a name's addresses sooner than the records do.
            Some((client, server, &[])),
            // A connection that was picked up in mid-stream is judged both ways round.
            (protocol == Some(Protocol::Tcp) && flow.packet.is_some()).then_some((server, client, &[])),
        ];
        for (client, server, names) in readings.into_iter().flatten() {
            let port = protocol.zip(server.port);
            let attempt = Attempt { client: client.address, server: server.address, port, names };
            let ruling = judge(tables, direction, &attempt);
            match ruling.cause {
                _ if ruling.outcome != outcome => {}
                Cause::Rule(_, rule) => return Some(Denial::Rule { rule: rule.clone() }),
                Cause::Isolated(stage) => {
                    if self.0.len() >= MOST_SHARED {
                        self.0.clear();
                    }
                    let policies =
                        self.0.entry(stage.id).or_insert_with(|| stage.policies[..].into()).clone();
                    return Some(Denial::Isolated { policies });
                }
                Cause::Held => return Some(Denial::Held),
                _ => {}
            }
        }
        let pod = if direction == Direction::Egress { client } else { server };
        let stages =
            tables.subjects.get(&pod.address).into_iter().flat_map(|pod| pod.gate(direction).stages());
        Some(Denial::Changed { policies: stages.flat_map(|stage| &stage.policies).cloned().collect() })
    }
}

#[cfg(test)]
mod tests {
    use podwire_model::gates::{Gate, Stage, Subject};
    use podwire_model::{Kind, ObjectName};

    use super::*;
    use crate::flows::journal::tests::flow;

    #[test]
    fn the_clients_policies_are_blamed_only_for_a_connection_that_may_run_the_other_way() {
        let policy = ObjectRef { kind: Kind::NetworkPolicy, name: ObjectName::new("shop", "deny") };
        let stage = Stage { policies: vec![policy.clone()], ..Stage::default() };
        let client =
            Subject { ingress: Gate { admin: None, last: Some(stage.into()) }, ..Subject::default() };
        let mut dropped = flow(Sighting::IngressPolicy, "web", 40_000, 80);
        dropped.server.address = [10, 0, 0, 2].into();
        let mut tables = PolicyTables::default();
        tables.subjects.insert(dropped.client.address, client.into());
        let explain = |tables: &_, flow: &_| Denials::default().explain(tables, flow, Some(Protocol::Tcp));

        assert_eq!(explain(&tables, &dropped), Some(Denial::Changed { policies: [].into() }));
        dropped.packet = Some("ACK".into());
        assert_eq!(explain(&tables, &dropped), Some(Denial::Isolated { policies: [policy].into() }));
        tables.subjects.insert(dropped.server.address, Subject { held: true, ..Subject::default() }.into());
        assert_eq!(explain(&tables, &dropped), Some(Denial::Held));
    }
}
