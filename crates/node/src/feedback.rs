//! The little that the agent writes to the API: its Node's condition and annotations, and Events.

use std::collections::BTreeMap;
use std::time::Duration;

use podwire_model::{Name, Problem};
use podwire_source::api::Api;
use tokio::sync::{mpsc, watch};

const RETRY: Duration = Duration::from_secs(5);
/// Few, because an Event that is refused for good, as in a namespace that is ending, holds up the rest.
const EVENT_ATTEMPTS: usize = 3;
/// Past this many waiting Events, problems show only in the log and in `podwire status`.
const WAITING_EVENTS: usize = 1000;

/// An annotation without a value is one that the Node must not have.
pub(crate) type Annotations = BTreeMap<Name, Option<String>>;

/// What the Node does not show yet.
#[derive(Default, Clone, PartialEq, Eq)]
pub(crate) struct Unwritten {
    pub annotations: Annotations,
    /// That the network is up, with this MTU.
    pub up_with_mtu: Option<u32>,
}

pub(crate) struct Feedback {
    node: watch::Sender<Unwritten>,
    problems: mpsc::Sender<Problem>,
}

impl Feedback {
    pub fn start(api: Api, name: Name) -> Feedback {
        let (node, unwritten) = watch::channel(Unwritten::default());
        let (problems, waiting) = mpsc::channel(WAITING_EVENTS);
        tokio::spawn(keep_writing(api.clone(), name.clone(), unwritten));
        tokio::spawn(report(api, name, waiting));
        Feedback { node, problems }
    }

    /// Keeps writing this, until told of nothing because the Node shows it.
    pub fn write(&self, unwritten: Unwritten) {
        self.node.send_if_modified(|current| std::mem::replace(current, unwritten) != *current);
    }

    pub fn report(&self, problem: Problem) {
        let _ = self.problems.try_send(problem);
    }
}

async fn keep_writing(api: Api, node: Name, mut unwritten: watch::Receiver<Unwritten>) {
    loop {
        let now = unwritten.borrow_and_update().clone();
        if let Err(error) = write(&api, &node, now).await {
            tracing::warn!("{error}");
        }
        if let Ok(Err(_)) = tokio::time::timeout(RETRY, unwritten.changed()).await {
            return;
        }
    }
}

/// Annotations first: peers that took the node for podwire's without them would work out a wrong MAC address.
async fn write(api: &Api, node: &str, unwritten: Unwritten) -> anyhow::Result<()> {
    if !unwritten.annotations.is_empty() {
        api.annotate_node(node, &unwritten.annotations).await?;
    }
    if let Some(mtu) = unwritten.up_with_mtu {
        api.announce_node(node, mtu).await?;
    }
    Ok(())
}

async fn report(api: Api, node: Name, mut waiting: mpsc::Receiver<Problem>) {
    while let Some(problem) = waiting.recv().await {
        for _ in 0..EVENT_ATTEMPTS {
            let Err(error) = api.report(&problem, &node).await else { break };
            tracing::warn!("{error}");
            tokio::time::sleep(RETRY).await;
        }
    }
}
