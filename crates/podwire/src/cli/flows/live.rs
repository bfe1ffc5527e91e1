//! Follows every node at once, and takes up again with those that drop out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use podwire_model::Name;
use podwire_model::control::Request;
use podwire_model::flow::{Entry, Filter, FlowBatch, FlowQuery, HEARTBEAT};
use tokio::sync::Semaphore;
use tokio::time::{Instant, interval};

use super::directory::Directory;
use super::line::{Printer, stdout_closed};
use super::{millis, pick, tell, tell_incomplete};
use crate::cli::agents::{AT_ONCE, Agents, Feed, Whereabouts};
use crate::cli::page::counted;

/// The nodes' first batches are printed in the order of time, unless one takes longer than this.
const GATHERING: Duration = Duration::from_secs(3);
/// The pause before looking for agents again doubles from the one to the other.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

enum Step {
    Heard(Name, Result<(FlowBatch, Feed)>),
    Searched(Result<Agents>),
}

#[derive(Default)]
struct Node {
    /// A step of its is under way.
    busy: bool,
    cursor: Option<u64>,
    /// What has been told on standard error.
    trouble: Option<String>,
}

/// What the steps under way share.
struct Shared<'a> {
    whereabouts: &'a Whereabouts,
    /// As they were found first.
    origin: &'a Agents,
    directory: Directory,
    opening: Semaphore,
}

struct Live<'a> {
    shared: &'a Shared<'a>,
    filter: Filter,
    since: Option<Duration>,
    began: Instant,
    nodes: BTreeMap<Name, Node>,
    steps: FuturesUnordered<LocalBoxFuture<'a, Step>>,
    pause: Duration,
    /// Absent while a search is under way.
    searched: Option<Instant>,
}

/// Until standard output is closed.
pub async fn follow(
    whereabouts: &Whereabouts,
    agents: Agents,
    filter: Filter,
    since: Option<Duration>,
    printer: &Printer,
) -> Result<()> {
    let (directory, opening) = (Directory::new(agents.clone()), Semaphore::new(AT_ONCE));
    let shared = &Shared { whereabouts, origin: &agents, directory, opening };
    let (began, nodes, steps) = (Instant::now(), BTreeMap::new(), FuturesUnordered::new());
    let mut live =
        Live { shared, filter, since, began, nodes, steps, pause: LONGEST_PAUSE, searched: Some(began) };
    live.open_feeds();
    let (mut clock, mut closed) = (interval(SHORTEST_PAUSE / 2), std::pin::pin!(stdout_closed()));
    let (mut entries, mut started) = (Vec::new(), false);
    loop {
        tokio::select! {
            Some(step) = live.steps.next() => entries.extend(live.take(step)),
            _ = clock.tick() => live.search_if_due(),
            () = &mut closed => return Ok(()),
        }
        if !started {
            let following = live.nodes.values().filter(|node| node.cursor.is_some()).count();
            let all_heard = live.nodes.values().all(|node| node.cursor.is_some() || node.trouble.is_some());
            ensure!(following > 0 || !all_heard, "no agent {} can be followed", agents.place);
            if !all_heard && (following == 0 || began.elapsed() < GATHERING) {
                continue;
            }
            tell(format_args!("following {} {}", counted(following, "node"), agents.place));
            entries.sort_by_key(|entry| entry.unix_millis());
            started = true;
        }
        if !printer.print(&std::mem::take(&mut entries)).await? {
            return Ok(());
        }
    }
}

impl<'a> Live<'a> {
    fn open_feeds(&mut self) {
        let (shared, agents) = (self.shared, self.shared.directory.agents());
        let wanted: Vec<_> = agents.names().filter(|name| shared.whereabouts.includes(name)).collect();
        self.nodes.retain(|name, node| node.busy || wanted.binary_search(&name).is_ok());
        for name in wanted {
            let node = self.nodes.entry(name.clone()).or_default();
            if std::mem::replace(&mut node.busy, true) {
                continue;
            }
            let (name, agents, filter, after) =
                (name.clone(), agents.clone(), self.filter.clone(), node.cursor);
            let (began, since) = (self.began, self.since.unwrap_or_default());
            let open = async move {
                let first = async {
                    let _turn = shared.opening.acquire().await?;
                    let since_millis = Some(millis(since.saturating_add(began.elapsed())));
                    let request = Request::Follow(FlowQuery { filter, since_millis, after });
                    let mut feed = agents.follow(&name, &request).await?;
                    Ok((feed.next(Duration::ZERO, pick).await?, feed))
                };
                let outcome = first.await;
                shared.name(name, outcome).await
            };
            self.steps.push(open.boxed_local());
        }
    }

    fn take(&mut self, step: Step) -> Vec<Arc<Entry>> {
        match step {
            Step::Heard(name, Ok((batch, feed))) => return self.take_batch(name, batch, feed),
            Step::Heard(name, Err(error)) => {
                let (node, trouble) = (self.nodes.entry(name.clone()).or_default(), format!("{error:#}"));
                if node.trouble.is_none() {
                    self.pause = SHORTEST_PAUSE;
                }
                if node.trouble.as_ref() != Some(&trouble) {
                    tell(format_args!("{name} is not followed: {trouble}"));
                }
                (node.busy, node.trouble) = (false, Some(trouble));
            }
            Step::Searched(found) => {
                // Without the API server, those that were found before are the best guess.
                found.into_iter().for_each(|agents| self.shared.directory.set_agents(agents));
                (self.searched, self.pause) = (Some(Instant::now()), LONGEST_PAUSE.min(self.pause * 2));
                self.open_feeds();
            }
        }
        Vec::new()
    }

    fn take_batch(&mut self, name: Name, batch: FlowBatch, mut feed: Feed) -> Vec<Arc<Entry>> {
        let (shared, node) = (self.shared, self.nodes.entry(name.clone()).or_default());
        node.cursor = Some(batch.cursor);
        if node.trouble.take().is_some() {
            tell(format_args!("{name} is followed again"));
            shared.directory.forget(&name);
        }
        if batch.incomplete {
            tell_incomplete(std::slice::from_ref(&name));
        }
        let next = async move {
            let outcome = feed.next(HEARTBEAT, pick).await;
            shared.name(name, outcome.map(|batch| (batch, feed))).await
        };
        self.steps.push(next.boxed_local());
        batch.entries
    }

    /// An agent that comes back may be in another pod, and nodes join.
    fn search_if_due(&mut self) {
        if self.searched.take_if(|searched| searched.elapsed() >= self.pause).is_some() {
            let Shared { whereabouts, origin, .. } = self.shared;
            self.steps.push(whereabouts.find_again(origin).map(Step::Searched).boxed_local());
        }
    }
}

impl Shared<'_> {
    async fn name(&self, node: Name, mut outcome: Result<(FlowBatch, Feed)>) -> Step {
        if let Ok((batch, _)) = &mut outcome {
            self.directory.name(&mut batch.entries).await;
        }
        Step::Heard(node, outcome)
    }
}
