//! What the `host-local` plugin needs of Kubernetes, which its own crate may not speak to.

use std::time::Duration;

use ipnet::IpNet;
use podwire_cni::reference::NodeQuery;
use podwire_source::api::{Api, Options};

/// A runtime tries again, so a busy server is not waited for as the agent would.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn look_up(query: &NodeQuery) -> Result<Vec<IpNet>, String> {
    let options =
        Options { server: query.server.clone(), kubeconfig: Some(query.kubeconfig.clone()), context: None };
    let ask = async { Api::connect(options).await?.pod_cidrs_of(&query.node).await };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| error.to_string())?;
    let answer = runtime.block_on(async { tokio::time::timeout(PATIENCE, ask).await });
    // A lookup of the server's name cannot be cancelled.
    runtime.shutdown_background();
    answer.map_err(|_| format!("no answer in {PATIENCE:?}"))?.map_err(|error| error.to_string())
}
