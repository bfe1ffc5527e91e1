//! Keeps the Tables' problems equal to the sum of what each stage last said.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use podwire_model::tables::FrontendKey;
use podwire_model::{Kind, ObjectName, ObjectRef, Problem};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Source(ObjectRef),
    Nodes,
    Gates,
    Blocks,
    Balancing,
    Service(ObjectName),
    Contest(FrontendKey),
}

#[derive(Debug, Default)]
pub(crate) struct Problems {
    by_origin: HashMap<Origin, Vec<Problem>>,
    fresh: BTreeSet<Problem>,
}

impl Problems {
    pub fn set(
        &mut self,
        table: &mut BTreeMap<ObjectRef, Vec<Problem>>,
        origin: Origin,
        mut now: Vec<Problem>,
    ) {
        now.sort_unstable();
        now.dedup();
        let before = self.by_origin.remove(&origin).unwrap_or_default();
        for gone in before.iter().filter(|problem| now.binary_search(problem).is_err()) {
            self.fresh.remove(gone);
            let Some(listed) = table.get_mut(&gone.object) else { continue };
            if let Ok(at) = listed.binary_search(gone) {
                listed.remove(at);
            }
            if listed.is_empty() {
                table.remove(&gone.object);
            }
        }
        for new in now.iter().filter(|problem| before.binary_search(problem).is_err()) {
            self.fresh.insert(new.clone());
            let listed = table.entry(new.object.clone()).or_default();
            listed.insert(listed.partition_point(|other| other < new), new.clone());
        }
        if !now.is_empty() {
            self.by_origin.insert(origin, now);
        }
    }

    pub fn stems_from(&self, problem: &Problem, origin: &Origin) -> bool {
        self.by_origin.get(origin).is_some_and(|problems| problems.binary_search(problem).is_ok())
    }

    /// Takes back all that the source said of objects of this kind.
    pub fn forget_source(&mut self, table: &mut BTreeMap<ObjectRef, Vec<Problem>>, kind: Kind) {
        let of_kind = |origin: &&Origin| matches!(origin, Origin::Source(object) if object.kind == kind);
        for origin in self.by_origin.keys().filter(of_kind).cloned().collect::<Vec<_>>() {
            self.set(table, origin, Vec::new());
        }
    }

    /// Those that appeared since the last call and are still there.
    pub fn take_fresh(&mut self) -> BTreeSet<Problem> {
        std::mem::take(&mut self.fresh)
    }
}
