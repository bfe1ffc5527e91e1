//! The agent's part in diagnosis: real packets from inside pods, and what the kernel says.
//!
//! All of it runs on threads of its own, bounded in number and in time. The reconciler is asked only for
//! what it alone knows.

mod echo;
mod knock;
pub(crate) mod listeners;
mod lookup;
mod places;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use podwire_kernel::Trace;
use podwire_kernel::route::Rtnl;
use podwire_model::control::{Reply, Request};
use podwire_model::probe::{Check, Finding, MAX_CHECKS, MAX_FLOWS, MAX_WAIT, Place};
use tokio::sync::{Semaphore, mpsc, oneshot};

use self::places::Places;
use crate::{Event, Options};

/// Others wait for their turn.
const REQUESTS_AT_ONCE: usize = 4;
/// A trace that nobody collects ends after this.
const TRACE_LIFETIME: Duration = MAX_WAIT.saturating_mul(2);

pub(crate) struct Prober {
    netns_dir: PathBuf,
    resolv_conf: PathBuf,
    turns: Semaphore,
    traces: Mutex<BTreeMap<u64, Trace>>,
    runtime: tokio::runtime::Handle,
}

impl Prober {
    pub fn new(options: &Options) -> Arc<Prober> {
        Arc::new(Prober {
            netns_dir: options.netns_dir.clone(),
            resolv_conf: options.resolv_conf.clone(),
            turns: Semaphore::new(REQUESTS_AT_ONCE),
            traces: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
        })
    }

    pub async fn examine(self: &Arc<Self>, checks: Vec<Check>, events: &mpsc::Sender<Event>) -> Reply {
        if checks.len() > MAX_CHECKS {
            return Reply::Failed(format!("a request may hold at most {MAX_CHECKS} checks"));
        }
        let _turn = self.turns.acquire().await;
        let known = match ask(events, Request::Examine(checks.clone())).await {
            Reply::Findings(known) => known,
            other => return other,
        };
        let pods = match ask(events, Request::Pods).await {
            Reply::Pods(pods) => Ok(pods.into_iter().map(|pod| pod.attachment).collect()),
            _ => Err("the agent has not yet seen the whole cluster"),
        };
        let prober = self.clone();
        let work = move || prober.run_all(&checks, known, &Places::new(&prober.netns_dir, pods));
        tokio::task::spawn_blocking(work)
            .await
            .map_or_else(|error| Reply::Failed(error.to_string()), Reply::Findings)
    }

    /// `known` holds the reconciler's finding for each check, which counts where this has none.
    fn run_all(self: &Arc<Self>, checks: &[Check], known: Vec<Finding>, places: &Places) -> Vec<Finding> {
        thread::scope(|scope| {
            let start = |check| {
                thread::Builder::new()
                    .name("probe".into())
                    .spawn_scoped(scope, move || self.run(check, places))
            };
            let running: Vec<_> = checks.iter().map(start).collect();
            let finish = |(thread, known): (std::io::Result<thread::ScopedJoinHandle<_>>, Finding)| {
                let outcome: Result<Option<Finding>> =
                    thread.context("cannot start a thread").and_then(|thread| {
                        thread.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause))
                    });
                outcome.map_or_else(
                    |error| Finding::Unchecked(format!("{error:#}")),
                    |found| found.unwrap_or(known),
                )
            };
            running.into_iter().zip(known).map(finish).collect()
        })
    }

    /// May leave its thread in a pod's namespace.
    fn run(self: &Arc<Self>, check: &Check, places: &Places) -> Result<Option<Finding>> {
        Ok(Some(match check {
            Check::Agent | Check::Frontend(_) | Check::Gate(..) | Check::Capabilities => return Ok(None),
            Check::Route(address) => Finding::Route(Rtnl::open()?.next_hop(*address)?),
            Check::Listeners(place) => {
                places.enter(*place)?;
                Finding::Listeners(listeners::here()?)
            }
            Check::AllListeners => {
                let of_pod = |address| {
                    places.enter(Place::Pod(address)).ok()?;
                    Some((address, listeners::here().ok()?))
                };
                Finding::AllListeners(places.pods()?.filter_map(of_pod).collect())
            }
            Check::Lookup(lookup) => {
                places.enter(lookup.from)?;
                Finding::Lookup(lookup::run(lookup, &self.resolv_conf)?)
            }
            Check::Probe(probe) => {
                places.enter(probe.from)?;
                Finding::Probe(knock::run(probe)?)
            }
            Check::PathMtu { from, to, wait } => {
                places.enter(*from)?;
                echo::measure(*to, MAX_WAIT.min(*wait)).context("cannot send an echo request")?
            }
            Check::Watch { token, flows } => {
                ensure!(flows.len() <= MAX_FLOWS, "a trace may follow at most {MAX_FLOWS} flows");
                let trace = Trace::start(flows)?;
                self.traces.lock().insert(*token, trace);
                self.end_trace(*token, TRACE_LIFETIME);
                Finding::Watching
            }
            Check::Collect { token } => {
                let trails = self.traces.lock().get(token).context("the trace has ended")?.collect();
                self.end_trace(*token, Duration::ZERO);
                Finding::Trails(trails?)
            }
        }))
    }

    /// In the background, because the kernel takes its time to remove a table.
    fn end_trace(self: &Arc<Self>, token: u64, after: Duration) {
        let prober = self.clone();
        self.runtime.spawn(async move {
            tokio::time::sleep(after).await;
            let trace = prober.traces.lock().remove(&token);
            tokio::task::spawn_blocking(move || drop(trace));
        });
    }
}

async fn ask(events: &mpsc::Sender<Event>, request: Request) -> Reply {
    let (sender, reply) = oneshot::channel();
    let _ = events.send(Event::Request(request, sender)).await;
    reply.await.unwrap_or_else(|_| Reply::NotReady("the agent is stopping".into()))
}
