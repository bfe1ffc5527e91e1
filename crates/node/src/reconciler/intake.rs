//! Takes what the source says.

use podwire_compile::PodList;
use podwire_model::Kind;
use podwire_model::cluster::{Change, Object};
use podwire_source::Update;

use super::Reconciler;
use super::faults::Part;

impl Reconciler {
    pub(super) fn take_update(&mut self, update: Update) {
        match update {
            Update::Changes(changes) => {
                for change in changes {
                    self.note_change(&change);
                    // A lab's file has this node's pods among all others.
                    if self.around.feedback.is_none() && is_about_a_pod(&change) {
                        self.compiler.apply_local(change.clone());
                    }
                    self.compiler.apply(change);
                }
            }
            Update::LocalPods(changes) => changes.into_iter().for_each(|it| self.compiler.apply_local(it)),
            Update::PodsListed => self.pod_watch.listed(),
            Update::PodsDropped => {
                self.pod_watch.stopped();
                self.compiler.forget_pods();
                podwire_kernel::return_free_memory();
            }
            Update::Synced => self.listed = true,
            Update::Health(error) => self.source.error = error,
            Update::Revision(revision) => self.revision = Some(revision),
            Update::BalancingListed => (self.announcing.listed, self.announcing.behind) = (true, true),
            Update::BalancingHealth(error) => self.faults.set(Part::Resources, error),
        }
        self.source.synced |=
            self.listed && (self.pod_watch.list() == PodList::Complete || !self.settings.dns.needs_pods());
    }
}

fn is_about_a_pod(change: &Change) -> bool {
    match change {
        Change::Put(object) => matches!(object, Object::Pod(_)),
        Change::Remove(object) => object.kind == Kind::Pod,
        Change::Problems(..) => false,
    }
}
