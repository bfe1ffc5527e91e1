//! Checks a whole cluster, and tells each root cause once, with all that follows from it.

mod addresses;
mod agents;
mod balancers;
mod capabilities;
mod casebook;
mod closed_ports;
mod cni;
mod dns;
mod endpoints;
mod enforcer;
mod filters;
pub mod firewall;
mod host;
mod http;
mod kubelets;
mod migration;
mod observed;
mod paths;
mod patient;
mod pod_pools;
mod pods;
mod policy;
mod ports;
mod ranges;
mod report;
mod routes;
mod services;
mod slices;

use podwire_model::facts::Facts;

use self::casebook::Casebook;
pub(crate) use self::enforcer::Enforcer;
pub use self::observed::{NodeView, Observed, Path, Reach};
pub use self::paths::plan_paths;
use self::patient::Patient;
pub use self::pods::gist;
pub use self::report::{
    Effect, Fault, Finding, Layer, LayerReport, Report, Severity, State, Unchecked, Verdict,
};
use crate::Cluster;

/// Without a cluster, only what the nodes in `observed` show of themselves.
pub fn diagnose(cluster: Option<&Cluster>, observed: &Observed) -> Report {
    let nothing = Cluster::new(Facts::default());
    let compiler = cluster.unwrap_or(&nothing).compile("");
    let patient = Patient::new(cluster.unwrap_or(&nothing), cluster.is_some(), &compiler, observed);
    // Causes come before their effects, so that a later check finds what to blame.
    let checks = [
        patient::note_gaps,
        kubelets::silent,
        ranges::check,
        agents::down,
        balancers::controller,
        migration::check,
        pod_pools::check,
        cni::check,
        addresses::check,
        agents::faults,
        kubelets::not_ready,
        pods::check,
        capabilities::check,
        balancers::bgp_sessions,
        routes::check,
        filters::check,
        paths::check,
        host::check,
        http::check,
        services::check,
        balancers::check,
        dns::check,
        policy::check,
    ];
    let mut book = Casebook::default();
    checks.iter().for_each(|check| check(&patient, &mut book));
    book.close()
}
