//! Carries each change to the proxy at once. Nothing is served from a partial view.

use std::time::Duration;

use anyhow::{Result, bail};
use podwire_model::http::Door;
use podwire_proxy::Proxy;
use podwire_source::Update;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, timeout};

use super::QUEUE;
use super::health::{Health, Phase};
use super::view::View;

/// For a Gateway's port that could not be opened.
const RETRY: Duration = Duration::from_secs(5);

/// Returns only if the ports for Ingresses cannot be had.
pub async fn follow(
    mut updates: Receiver<Update>,
    view: &View,
    proxy: &Proxy,
    health: &Health,
) -> Result<()> {
    let (mut synced, mut closed_ports) = (false, Vec::new());
    let mut batch = Vec::new();
    loop {
        let patience = if closed_ports.is_empty() { Duration::MAX } else { RETRY };
        if timeout(patience, updates.recv_many(&mut batch, QUEUE)).await == Ok(0) {
            bail!("the watch has ended");
        }
        let began = Instant::now();
        for update in batch.drain(..) {
            match update {
                Update::Changes(changes) => changes.into_iter().for_each(|change| view.apply(change)),
                Update::Synced => synced = true,
                Update::Revision(revision) => view.revision.set(Some(revision)),
                Update::Health(fault) => health.set_stale(fault),
                _ => {}
            }
        }
        let first = health.phase() == Phase::Listing;
        if synced && (view.compile() || first || !closed_ports.is_empty()) {
            closed_ports = hand_over(view, proxy, &closed_ports)?;
            health.note_update(began.elapsed());
            if first {
                health.enter(Phase::Serving);
            }
        }
    }
}

/// Gives the ports that could not be opened.
fn hand_over(view: &View, proxy: &Proxy, known: &[u16]) -> Result<Vec<u16>> {
    let tables = view.tables();
    let errors = proxy.set(tables.clone());
    for error in &errors {
        if tables.listeners.get(&error.port).is_some_and(|listener| listener.door == Door::Ingress) {
            bail!("{error}; run podwire ingress in a network namespace of its own, as a pod has");
        } else if !known.contains(&error.port) {
            tracing::warn!("{error}; trying again every {RETRY:?}");
        }
    }
    Ok(errors.iter().map(|error| error.port).collect())
}
