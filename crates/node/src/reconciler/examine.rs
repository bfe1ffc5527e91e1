//! The checks of diagnosis that need the Tables.

use podwire_compile::judge::{Attempt, judge};
use podwire_model::host::Attachment;
use podwire_model::policy::Direction;
use podwire_model::probe::{Check, Finding};
use podwire_model::report::{Handling, Status};

use super::Reconciler;

impl Reconciler {
    /// The prober makes all other checks itself.
    pub(super) fn examine(&mut self, check: &Check) -> Finding {
        let tables = self.compiler.tables();
        match check {
            Check::Agent => Finding::Agent(Box::new(Status { problems: Vec::new(), ..self.status() })),
            _ if !self.source.synced => {
                Finding::Unchecked("the agent has not yet seen the whole cluster".into())
            }
            Check::Frontend(key) => {
                let wanted = tables.frontends.get(key).map(|frontend| Handling::from(&**frontend));
                match self.rules.read_back(*key) {
                    Ok(kernel) => Finding::Frontend { wanted: wanted.unwrap_or_default(), kernel },
                    Err(error) => Finding::Unchecked(error.to_string()),
                }
            }
            Check::Gate(direction, passage) => {
                let (client, server, port) = (passage.client, passage.server, passage.port);
                let ruling = judge(
                    &tables.policy,
                    *direction,
                    &Attempt { client, server, port, names: &passage.names },
                );
                let pod = if *direction == Direction::Egress { client } else { server };
                let subject = tables.policy.subjects.get(&pod);
                let guarded = subject.is_some_and(|it| it.gate(*direction).stages().next().is_some());
                let missing = guarded && self.rules.guards(pod, *direction).is_ok_and(|held| !held);
                Finding::Gate { outcome: ruling.outcome, missing }
            }
            Check::Capabilities => {
                let has_any = |pod: &&Attachment| !pod.host_ports.is_empty() || !pod.bandwidth.is_unlimited();
                let pods = self.pods.iter().filter(has_any).cloned().collect();
                Finding::Capabilities { pods, host_ports: self.host_ports().targets.into_iter().collect() }
            }
            _ => Finding::Unchecked("the agent did not make this check".into()),
        }
    }
}
