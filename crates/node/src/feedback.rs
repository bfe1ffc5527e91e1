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

pub(crate) struct Feedback {
    annotations: watch::Sender<Annotations>,
    announcement: watch::Sender<Option<u32>>,
    problems: mpsc::Sender<Problem>,
}

impl Feedback {
    pub fn start(api: Api, node: Name) -> Feedback {
        let (announcement, wanted) = watch::channel(None);
        let (problems, waiting) = mpsc::channel(WAITING_EVENTS);
        tokio::spawn(announce(api.clone(), node.clone(), wanted));
        let (annotations, unwritten) = watch::channel(Annotations::new());
        tokio::spawn(annotate(api.clone(), node.clone(), unwritten));
        tokio::spawn(report(api, node, waiting));
        Feedback { annotations, announcement, problems }
    }

    /// Keeps saying that the network is up, with this MTU, until told `None` because the Node shows it.
    pub fn announce(&self, mtu: Option<u32>) {
        self.announcement.send_if_modified(|current| std::mem::replace(current, mtu) != mtu);
    }

    /// Keeps writing these, until told of none because the Node shows them.
    pub fn annotate(&self, unwritten: Annotations) {
        self.annotations.send_if_modified(|current| std::mem::replace(current, unwritten) != *current);
    }

    pub fn report(&self, problem: Problem) {
        let _ = self.problems.try_send(problem);
    }
}

async fn announce(api: Api, node: Name, mut wanted: watch::Receiver<Option<u32>>) {
    loop {
        let mtu = *wanted.borrow_and_update();
        if let Some(mtu) = mtu
            && let Err(error) = api.announce_node(&node, mtu).await
        {
            tracing::warn!("{error}");
        }
        if let Ok(Err(_)) = tokio::time::timeout(RETRY, wanted.changed()).await {
            return;
        }
    }
}

async fn annotate(api: Api, node: Name, mut unwritten: watch::Receiver<Annotations>) {
    loop {
        let annotations = unwritten.borrow_and_update().clone();
        if !annotations.is_empty()
            && let Err(error) = api.annotate_node(&node, &annotations).await
        {
            tracing::warn!("{error}");
        }
        if let Ok(Err(_)) = tokio::time::timeout(RETRY, unwritten.changed()).await {
            return;
        }
    }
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
