//! Pod traffic with real packets, in labs of real agents.
#![cfg(test)]

mod fast_path;
mod guards;
mod hosts;
mod lifecycle;
mod ranges;
mod reach;
mod repairs;
mod routed;
#[path = "../traffic/mod.rs"]
mod traffic;

use podwire_lab::Builder;
use podwire_model::settings::Settings;

use crate::traffic::{pod, service};

/// `client` and `near` on node 0, `far` on node 1, and a NodePort Service for each of the last two.
fn three_pods<'a>(settings: Settings) -> Builder<'a> {
    let manifests = [
        pod("client", 0),
        pod("near", 0),
        pod("far", 1),
        service("near", "type: NodePort"),
        service("far", "type: NodePort"),
    ];
    traffic::lab().settings(settings).manifests(&manifests.concat())
}
