//! Finds the agents, wherever they run, and asks them.

mod answer;
mod find;
mod follow;
pub mod socket;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, stream};
use podwire_model::Name;
use podwire_model::control::{Reply, Request};
use podwire_source::api::{AgentPod, Api};

pub use self::answer::{Answer, Document, Failure};
pub use self::find::Whereabouts;
pub use self::follow::Feed;

/// Each is a connection through the API server and a process on a node.
pub const AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct Agents {
    /// Where they were found, such as "in the lab".
    pub place: String,
    /// By name.
    nodes: Vec<(Name, Way)>,
    timeout: Duration,
}

#[derive(Clone)]
enum Way {
    Socket(PathBuf),
    Exec(Box<Api>, AgentPod),
    None(Failure),
}

/// Takes what was asked for out of a reply.
pub type Pick<T> = fn(Reply) -> Option<T>;

impl Agents {
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.nodes.iter().map(|(name, _)| name)
    }

    pub async fn ask_all<T>(&self, request: &Request, pick: Pick<T>) -> Vec<Answer<T>> {
        let asked = stream::iter(&self.nodes).map(|(node, way)| self.ask(node, way, request, pick));
        let mut answers: Vec<_> = asked.buffer_unordered(AT_ONCE).collect().await;
        answers.sort_by(|a, b| a.node.cmp(&b.node));
        answers
    }

    pub async fn ask_one<T>(&self, node: &Name, request: &Request, pick: Pick<T>) -> Answer<T> {
        let way = self.nodes.iter().find(|(name, _)| name == node).map(|(_, way)| way);
        self.ask(node, way.unwrap_or(&Way::None(Failure::NoAgent)), request, pick).await
    }

    /// The first good answer, or else the failures of the few that were tried.
    pub async fn ask_any<T>(&self, request: &Request, pick: Pick<T>) -> Vec<Answer<T>> {
        let mut likely_first: Vec<_> = self.nodes.iter().collect();
        likely_first.sort_by_key(|(_, way)| matches!(way, Way::None(_)));
        let mut failures = Vec::new();
        for (node, way) in likely_first.into_iter().take(3) {
            match self.ask(node, way, request, pick).await {
                answer if answer.outcome.is_ok() => return vec![answer],
                failure => failures.push(failure),
            }
        }
        failures
    }

    async fn ask<T>(&self, node: &Name, way: &Way, request: &Request, pick: Pick<T>) -> Answer<T> {
        let reply = match way {
            Way::Socket(path) => within(self.timeout, socket::ask(path, request)).await,
            Way::Exec(api, pod) => within(self.timeout, exec(api, pod, request)).await,
            Way::None(failure) => return Answer { node: node.clone(), outcome: Err(failure.clone()) },
        };
        let outcome = reply.and_then(|line| understand(&line, pick));
        Answer { node: node.clone(), outcome: outcome.map_err(Failure::of) }
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("no answer within {timeout:?}; --timeout allows more");
    tokio::time::timeout(timeout, work).await.map_err(late)?
}

async fn exec(api: &Api, pod: &AgentPod, request: &Request) -> Result<Vec<u8>> {
    let output = api.exec(pod, &["podwire", "query", &serde_json::to_string(request)?]).await?;
    if !output.success {
        bail!("in the pod {}: {}", pod.name, output.stderr.trim_start_matches("podwire: "));
    }
    Ok(output.stdout)
}

fn understand<T>(line: &[u8], pick: Pick<T>) -> Result<T> {
    const OTHER_VERSION: &str =
        "the agent's reply is not understood (use the podwire of the agent's version)";
    match serde_json::from_slice(line).context(OTHER_VERSION)? {
        Reply::NotReady(reason) => bail!("the agent is not ready: {reason}"),
        Reply::Failed(reason) => bail!("the agent failed: {reason}"),
        reply => pick(reply).context(OTHER_VERSION),
    }
}

pub fn pick_status(reply: Reply) -> Option<Box<podwire_model::report::Status>> {
    if let Reply::Status(status) = reply { Some(status) } else { None }
}
