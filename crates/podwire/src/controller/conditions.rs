//! Keeps the status of podwire's own resources true.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use podwire_model::{ObjectRef, Problem};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::term::Term;

/// Few and brief, because the duty waits for them.
const AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Conditions(BTreeMap<ObjectRef, Wanted>);

struct Wanted {
    problems: Vec<Problem>,
    fields: Value,
    /// When to compare it with the object.
    due: Option<Instant>,
}

impl Conditions {
    /// Without problems it is accepted. `fields` are further keys of its status, or null.
    pub fn set(&mut self, object: ObjectRef, problems: &[Problem], fields: Value) {
        if self.0.get(&object).is_none_or(|wanted| wanted.problems != problems || wanted.fields != fields) {
            self.0.insert(object, Wanted { problems: problems.to_vec(), fields, due: Some(Instant::now()) });
        }
    }

    /// The object has changed, so its generation or its status may have.
    pub fn touch(&mut self, object: &ObjectRef) {
        if let Some(wanted) = self.0.get_mut(object) {
            wanted.due = Some(Instant::now());
        }
    }

    pub fn retain(&mut self, mut exists: impl FnMut(&ObjectRef) -> bool) {
        self.0.retain(|object, _| exists(object));
    }

    /// Returns how soon more is due.
    pub async fn write(&mut self, term: &Term) -> Option<Duration> {
        let now = Instant::now();
        let due = self.0.iter_mut().filter(|(_, wanted)| wanted.due.is_some_and(|due| due <= now));
        let writes = due.take(AT_ONCE).map(|(object, wanted)| async move {
            let write = term.api.set_condition(object, &wanted.problems, &wanted.fields);
            let error = match timeout(PATIENCE, write).await {
                Ok(Ok(())) => None,
                // It has changed or gone meanwhile, and the watch is about to say so.
                Ok(Err(error)) if matches!(error.code(), Some(404 | 409)) => None,
                Ok(Err(error)) => Some(error.to_string()),
                Err(_) => Some(format!("no answer in {PATIENCE:?}")),
            };
            wanted.due = error.map(|error| {
                tracing::warn!("{object}: its status is not written: {error}");
                Instant::now() + RETRY
            });
        });
        join_all(writes).await;
        self.0.values().filter_map(|wanted| wanted.due).min().map(|due| due - Instant::now())
    }
}
