//! The Kubernetes API: lists and watches, the agent's few writes, and exec.
//!
//! `kube` supplies credentials, TLS and exec. Lists and watches are read here, as protobuf and as the
//! bytes arrive, because JSON is twice as long and a whole list is more than the agent should hold.

mod agents;
mod balancing;
pub mod blocks;
mod connect;
mod definition;
mod error;
mod events;
#[doc(hidden)]
pub mod fuzz;
pub mod gateway;
pub mod lease;
mod list;
mod node;
mod objects;
mod reflector;
mod request;
mod rule;
mod secrets;
mod seen;
pub mod status;
mod stream;
mod survey;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

pub use self::agents::{AGENT_CONTAINER, AgentPod, Output, Running};
pub use self::balancing::Balancing;
pub use self::connect::Options;
pub use self::error::{Error, Result};
pub use self::watch::Scope;

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    location: Arc<str>,
    pace: request::Pace,
    seen: Arc<seen::Registry>,
    event_rate: Arc<events::Rate>,
}

impl Api {
    /// Finds the server and the credentials. Makes no request.
    pub async fn connect(options: Options) -> Result<Api> {
        Api::new(connect::configuration(options).await?)
    }

    fn new(config: kube::Config) -> Result<Api> {
        Ok(Api {
            location: config.cluster_url.to_string().trim_end_matches('/').into(),
            client: connect::client(config)?,
            pace: request::Pace::default(),
            seen: Arc::default(),
            event_rate: Arc::default(),
        })
    }

    /// The server's URL.
    pub fn location(&self) -> String {
        self.location.to_string()
    }
}
