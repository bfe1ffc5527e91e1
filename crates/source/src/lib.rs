//! Kubernetes objects, from the API or from manifests, as plain data.

pub mod api;
pub mod installers;
pub mod manifests;
pub mod settings;
pub mod simulate;
pub mod snapshot;
pub mod survey;
pub mod wire;

use podwire_model::cluster::Change;

/// What a source tells the agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Update {
    /// To be applied together.
    Changes(Vec<Change>),
    /// From the watch of this node's own pods, which knows nothing of the watch of all pods.
    LocalPods(Vec<Change>),
    /// The watch of all pods has sent its first list, as `Changes`. `Synced` does not wait for it.
    PodsListed,
    /// The watch of all pods has stopped: forget all that it sent.
    PodsDropped,
    /// The resources of load balancers and BGP have been sent, and none was before. It may come after `Synced`,
    /// or never: until then, nothing that is announced may be withdrawn.
    BalancingListed,
    /// As `Health`, for those resources alone.
    BalancingHealth(Option<String>),
    /// Every other kind has been listed. Until now the view was partial, and nothing may be pruned against it.
    Synced,
    /// Why the view may be out of date, or `None` once it no longer is.
    Health(Option<String>),
    /// Ends each version of a snapshot: all of that revision has been sent.
    Revision(u64),
}
