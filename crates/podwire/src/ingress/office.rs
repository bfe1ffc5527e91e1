//! What only one replica does at a time: status and Events.

use std::time::Duration;

use podwire_model::{ObjectName, Problem};
use podwire_source::api::Api;

use super::health::Health;
use super::view::View;
use super::{NAME, gateway, status};
use crate::controller::election::Election;
use crate::controller::health::Health as Role;
use crate::controller::term::Term;

const LEASE: Duration = Duration::from_secs(15);

/// Stands for the Lease until `end`, and then leaves it to a replica that is going to stay.
pub async fn hold_until<T>(end: impl Future<Output = T>, api: &Api, view: &View, health: &Health) -> T {
    let (lease, identity) = (ObjectName::new(&*view.options.namespace, NAME), &view.options.identity);
    let role = Role::default();
    let election = Election::new(api, lease, identity, LEASE, &role);
    let terms = async {
        // One that cannot list must not keep the Lease from one that can.
        view.turns().next().await;
        loop {
            let mandate = election.win().await;
            let term = Term::new(api.clone(), identity, &mandate.id);
            health.leader.set(1);
            election.hold(mandate, govern(&term, view)).await;
            health.leader.set(0);
        }
    };
    let ended = tokio::select! {
        ended = end => ended,
        never = terms => never,
    };
    health.leader.set(0);
    election.resign().await;
    ended
}

/// Never returns.
async fn govern(term: &Term, view: &View) {
    tokio::join!(
        term.write_events(),
        warn(term, view),
        status::govern(term, view),
        gateway::govern(term, view)
    );
}

async fn warn(term: &Term, view: &View) {
    let namespaces = view.options.secret_namespaces.join(", ");
    // To the compiler, a Secret that may not be read does not exist.
    let explain = |mut problem: Problem| {
        let reasons = ["MissingSecret", "MissingAuthSecret", "InvalidCertificateRef"];
        if !namespaces.is_empty() && reasons.contains(&problem.reason.as_str()) {
            problem.fix += &format!("; only the Secrets of ingress.secretNamespaces count: {namespaces}");
        }
        problem
    };
    let mut problems = view.problems.subscribe();
    problems.mark_changed();
    while problems.changed().await.is_ok() {
        term.warn("routes", problems.borrow().iter().cloned().map(explain).collect());
    }
}
