//! Keeps the status of classes, Gateways and routes true.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use podwire_model::http::gateway::Status;
use podwire_model::{Name, ObjectRef};
use podwire_source::api::gateway::StatusPatch;
use tokio::time::Instant;

use super::{RETRY, View, await_change};
use crate::controller::term::Term;

const AT_ONCE: usize = 16;

/// What was last held against one version of an object.
struct Compared {
    version: Name,
    status: Status,
    /// After a write that failed.
    again: Option<Instant>,
}

/// Never returns.
pub async fn keep(term: &Term, view: &View) {
    let (mut compared, mut turns) = (BTreeMap::new(), view.turns());
    loop {
        let revision = view.compiler().gateways().revision();
        let patches = next_patches(view, &mut compared);
        let outcomes =
            join_all(patches.iter().map(|(it, patch)| term.api.set_gateway_status(it, patch))).await;
        for ((object, _), outcome) in patches.iter().zip(outcomes) {
            let Err(error) = outcome else { continue };
            // It has changed or gone meanwhile, and the watch is about to say so.
            if !matches!(error.code(), Some(404 | 409)) {
                tracing::warn!("{object}: its status is not written: {error}");
            }
            compared.entry(object.clone()).and_modify(|it| it.again = Some(Instant::now() + RETRY));
        }
        if patches.len() < AT_ONCE {
            await_change(view, &mut turns, revision, compared.values().filter_map(|it| it.again).min()).await;
        }
    }
}

fn next_patches(view: &View, compared: &mut BTreeMap<ObjectRef, Compared>) -> Vec<(ObjectRef, StatusPatch)> {
    let (compiler, now) = (view.compiler(), Instant::now());
    let gateways = compiler.gateways();
    compared.retain(|object, it| gateways.has_status(object) && it.again.is_none_or(|again| again > now));
    let patches = gateways.statuses().filter_map(|(object, stored, status)| {
        if compared.get(object).is_some_and(|it| it.version == stored.version && it.status == *status) {
            return None;
        }
        let entry = Compared { version: stored.version.clone(), status: status.clone(), again: None };
        compared.insert(object.clone(), entry);
        Some((object.clone(), StatusPatch::between(stored, status)?))
    });
    patches.take(AT_ONCE).collect()
}
