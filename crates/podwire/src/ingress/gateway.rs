//! The Lease holder's work for the Gateway API. Each part goes on when another is refused.

mod services;
mod status;

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::view::{Turns, View};
use crate::controller::term::Term;

const RETRY: Duration = Duration::from_secs(10);
/// For a new definition to be served, or a new object to show in the watch.
const MOMENT: Duration = Duration::from_secs(1);
const UNINSTALL: Duration = Duration::from_secs(5);

/// Never returns.
pub async fn govern(term: &Term, view: &View) {
    tokio::join!(keep_class(term, view), services::keep(term, view), status::keep(term, view));
}

/// The chart cannot make the class, since its definition may come later.
async fn keep_class(term: &Term, view: &View) {
    let (name, mut turns) = (&view.settings.ingress.class_name, view.turns());
    let is_there = || view.compiler().gateways().has_own_class();
    let mut pause = MOMENT;
    loop {
        if is_there() {
            while is_there() {
                turns.next().await;
            }
            // In an uninstall it goes with its owner, just before the right to make another.
            sleep(UNINSTALL).await;
            pause = MOMENT;
            continue;
        }
        match term.api.create_gateway_class(name).await {
            Ok(()) => tracing::info!("created GatewayClass {name}"),
            Err(error) if matches!(error.code(), Some(404 | 409)) && pause < RETRY => {}
            Err(error) => tracing::warn!("GatewayClass {name} is not created: {error}"),
        }
        sleep(pause).await;
        pause = (pause * 2).min(6 * RETRY);
    }
}

/// Returns when something about Gateways has changed since `revision`, or at `due`.
async fn await_change(view: &View, turns: &mut Turns, revision: u64, due: Option<Instant>) {
    let changed = async {
        turns.next().await;
        while view.compiler().gateways().revision() == revision {
            turns.next().await;
        }
    };
    match due {
        Some(due) => timeout_at(due, changed).await.unwrap_or_default(),
        None => changed.await,
    }
}
