//! What policy asks of the agent besides rules: the cluster's pods, new epochs, and pods' admission.

use std::time::Duration;

use podwire_compile::{Admission, PodList};
use podwire_model::gates::PolicyDelta;
use podwire_model::host::Attachment;
use podwire_model::report::PolicyStatus;

use super::Reconciler;
use super::faults::Part;
use super::pod_watch::PATIENCE;

/// How long a pod waits for its Pod object when no known policy could restrict it. If the watches lag,
/// a policy may be on its way too.
const LABEL_WAIT: Duration = Duration::from_secs(3);

impl Reconciler {
    /// After each compilation.
    pub(super) fn follow_policy(&mut self, delta: &PolicyDelta) {
        self.epochs.due |= delta.narrows;
        self.layout_stale |= self.has_gates() != self.rules.layout().has_gates;
        let needed = self.compiler.needs_pod_list();
        self.pod_watch.set_needed(needed || self.settings.dns.needs_pods());
        let overdue = (needed && self.settled && self.pod_watch.list() == PodList::Overdue).then(|| {
            format!(
                "the cluster's pods could not be listed within {PATIENCE:?}, so policy admits no other \
                 node's pod by its labels; check the API server, and the agent's right to list pods"
            )
        });
        self.faults.set(Part::PodList, overdue);
    }

    /// The last agent's rules know the cluster's pods, and stay until this one does.
    pub(super) fn awaits_first_pod_list(&self) -> bool {
        !self.settled && self.compiler.needs_pod_list() && self.pod_watch.list() != PodList::Complete
    }

    /// For when the kernel may have stamped connections under other rules than the present ones.
    pub(super) fn distrust_stamps(&mut self) {
        self.epochs.due |= self.has_gates();
    }

    pub(super) fn has_gates(&self) -> bool {
        !self.compiler.tables().policy.subjects.is_empty()
    }

    /// The fast path has the new epoch first, so that it stops carrying connections before the rules are
    /// there to judge them.
    pub(super) fn raise_epoch(&mut self) {
        if self.epochs.raise_if_due() {
            self.around.metrics.epochs.inc();
            self.update_fast_path_epoch();
            self.layout_stale = true;
        }
    }

    /// Why a pod that is in the rules may not start yet.
    pub(super) fn objection_to(&self, pod: &Attachment) -> Option<String> {
        let name = pod.pod.as_ref().map_or_else(|| pod.link.clone(), ToString::to_string);
        let api_answers = self.around.feedback.is_some() && self.source.error.is_none();
        let because = self.source.error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
        match self.compiler.admission(pod) {
            Admission::NeedsLabels(policy) => Some(format!(
                "pod {name} is cut off, because {policy} may select it and the API has not shown the \
                 agent its Pod and Namespace objects{because}"
            )),
            Admission::NeedsPodList => Some(format!(
                "pod {name} waits for the list of the cluster's pods, which its policy needs{because}"
            )),
            Admission::Unknown if api_answers && self.since_arrival(pod) < LABEL_WAIT => {
                Some(format!("pod {name} waits for its Pod object"))
            }
            Admission::Unknown | Admission::Granted => self.guard_objection(pod),
        }
    }

    /// What keeps pods waiting for longer than is usual.
    pub(super) fn objections(&self) -> impl Iterator<Item = String> {
        let waiting = self.pods.iter().filter(|pod| self.since_arrival(pod) >= LABEL_WAIT);
        waiting.filter_map(|pod| self.objection_to(pod))
    }

    pub(super) fn policy_status(&self) -> Option<PolicyStatus> {
        let subjects = &self.compiler.tables().policy.subjects;
        let selected = || self.pods.iter().filter_map(|pod| subjects.get(pod.addresses.first()?));
        self.settings.policy.enabled.then(|| PolicyStatus {
            policies: self.compiler.policy_count(),
            selected_pods: selected().count(),
            audited_pods: selected().filter(|subject| subject.stages().any(|stage| stage.audit)).count(),
            watches_all_pods: self.pod_watch.is_on(),
            http: self.guard_status(),
        })
    }
}
