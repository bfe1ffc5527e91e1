//! What HTTP policy asks of the agent: the guarded ports for the rules, and a briefing for the guard.

use std::time::Duration;

use podwire_kernel::rules::GuardedPorts;
use podwire_model::Family;
use podwire_model::gates::PolicyDelta;
use podwire_model::host::Attachment;
use podwire_model::http::policy::Briefing;
use podwire_model::report::GuardStatus;

use super::Reconciler;
use super::faults::Part;

/// For a guard to take a briefing, or to find a new agent.
const GUARD_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Guarding {
    pub ports: GuardedPorts,
    /// The Tables have changed since the last briefing.
    behind: bool,
    /// Of the last briefing in which some pod's guards changed.
    guards_version: u64,
    guards_changed: bool,
}

impl Reconciler {
    /// After each compilation.
    pub(super) fn follow_guards(&mut self, delta: &PolicyDelta) {
        let mut sides = delta.subjects.iter().flat_map(|edit| edit.before.iter().chain(&edit.after));
        if sides.any(|subject| !subject.guards.is_empty()) {
            (self.guarding.guards_changed, self.layout_stale) = (true, true);
            self.guarding.ports.ports = self.compiler.tables().policy.guarded_ports().collect();
            self.try_diverting();
        }
        if let Some(briefing) = self.around.guard.briefing().filter(|_| !self.guarding.ports.ports.is_empty())
        {
            let edited =
                delta.groups.iter().map(|edit| edit.id).chain(delta.blocks.iter().map(|edit| edit.key));
            self.guarding.behind |= edited.into_iter().any(|id| briefing.names(id));
        }
    }

    /// Until it has worked once.
    fn try_diverting(&mut self) {
        let GuardedPorts { ports, diverted } = &mut self.guarding.ports;
        let in_use = |family: &Family| !*diverted && ports.iter().any(|it| Family::of(it.ip()) == *family);
        let tried = Family::BOTH.into_iter().filter(in_use).try_for_each(|it| self.rules.try_diverting(it));
        *diverted |= tried.is_ok() && !ports.is_empty();
        let fault = tried.err().map(|error| {
            format!(
                "the HTTP guard cannot be used, so the ports that an HTTPPolicy selects are closed: {error}; \
                 the kernel needs the module nft_tproxy and conntrack zones"
            )
        });
        self.faults.set(Part::HttpGuard, fault);
    }

    /// Only with Tables that are fit for the kernel, and before the rules, which lead to the guard.
    pub(super) fn brief_guard(&mut self) {
        let (last, guarding) = (self.around.guard.briefing(), &mut self.guarding);
        let guards_changed = std::mem::take(&mut guarding.guards_changed);
        if std::mem::take(&mut guarding.behind) || guards_changed || last.is_none() {
            let version = last.map_or(0, |last| last.version + 1);
            self.around.guard.brief(Briefing::of(&self.compiler.tables().policy, version));
            if guards_changed {
                guarding.guards_version = version;
            }
        }
    }

    /// The guard must not judge a new pod by the policy of the last one at its address.
    pub(super) fn guard_objection(&self, pod: &Attachment) -> Option<String> {
        let guarded = self.guarding.ports.ports.iter().any(|port| pod.addresses.contains(&port.ip()));
        let behind = || match self.around.guard.in_force() {
            Some(version) => version < self.guarding.guards_version,
            None => self.settings.http_policy.enabled && self.started.elapsed() < GUARD_WAIT,
        };
        (guarded && behind() && self.since_arrival(pod) < GUARD_WAIT)
            .then(|| "the HTTP guard has yet to learn of the pod".into())
    }

    pub(super) fn guard_status(&self) -> Option<GuardStatus> {
        let subjects = &self.compiler.tables().policy.subjects;
        let selected = self.pods.iter().filter_map(|pod| subjects.get(pod.addresses.first()?));
        let status = GuardStatus {
            ports: selected.map(|subject| subject.guards.len()).sum(),
            running: self.around.guard.in_force().is_some(),
        };
        (self.settings.http_policy.enabled || status.ports > 0).then_some(status)
    }

    pub(super) fn guard_fault(&self) -> Option<String> {
        self.guard_status().filter(|status| status.ports > 0 && !status.running).map(|_| {
            let fix = match self.settings.http_policy.enabled {
                true => "see the log of the container http-guard, beside this agent",
                false => "set httpPolicy.enabled=true",
            };
            format!("the HTTP guard does not run, so the ports that an HTTPPolicy selects are closed; {fix}")
        })
    }
}
