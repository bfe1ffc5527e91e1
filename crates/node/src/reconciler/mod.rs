//! Takes events, and after each batch of them brings the kernel in line with the Tables.

mod answers;
mod fast_path;
mod faults;
mod host;
mod names;
mod pods;
mod publish;
mod services;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use podwire_compile::Compiler;
use podwire_kernel::route::{Notice, Rtnl};
use podwire_kernel::rules::Rules;
use podwire_kernel::sysctl::Sysctls;
use podwire_model::host::{Attachment, Fabric};
use podwire_model::report::SourceStatus;
use podwire_model::settings::Settings;
use podwire_model::tables::Delta;
use podwire_source::Update;
use tokio::sync::mpsc;

use self::fast_path::Acceleration;
use self::faults::{Faults, Part};
use self::services::Backlog;
use crate::feedback::Feedback;
use crate::health::{Health, NodePortServers};
use crate::metrics::Metrics;
use crate::stale_flows::Sweeper;
use crate::{Event, Options};

/// However noisy the host's links and routes are, they are read no more often than this.
const SHORTEST_INSPECTION_GAP: Duration = Duration::from_millis(200);
/// Sysctls, filters and files change without a notice.
const LONGEST_INSPECTION_GAP: Duration = Duration::from_secs(10);
/// Among thousands of nodes an inspection is slow, and must leave most of the time to the Services.
const INSPECTION_REST: u32 = 3;
/// So that a steady stream of events cannot put off the writing.
const EVENTS_PER_PASS: usize = 256;

/// What the reconciler is given.
pub(crate) struct Surroundings {
    pub options: Options,
    pub location: String,
    pub api_server: Option<SocketAddr>,
    pub dns: Option<podwire_dns::Server>,
    pub feedback: Option<Feedback>,
    pub health: Arc<Health>,
    pub metrics: Metrics,
}

pub(crate) struct Reconciler {
    settings: Settings,
    /// When their file was last written, and its length.
    settings_stamp: Option<(SystemTime, u64)>,
    around: Surroundings,
    started: Instant,
    source: SourceStatus,
    /// The last version of a lab's snapshot that has arrived.
    revision: Option<u64>,
    compiler: Compiler,
    backlog: Backlog,

    rtnl: Rtnl,
    sysctls: Sysctls,
    rules: Rules,
    /// The kernel's rules are as the last call to `rules` left them.
    rules_known: bool,
    /// Reading the rules back is costly, so it takes a bounded share of the time.
    next_rules_sync: Instant,
    fabric: Option<Fabric>,
    /// The tunnel device's index.
    tunnel: Option<u32>,
    pods: Vec<Attachment>,
    pods_known: bool,
    acceleration: Acceleration,
    sweeper: Sweeper,
    node_port_servers: NodePortServers,

    inspection_due: bool,
    /// The Tables' network has changed since the last inspection.
    network_due: bool,
    inspection_cost: Duration,
    inspected: Instant,
    /// The first pass is over, so a difference from now on is another program's doing.
    settled: bool,
    faults: Faults,
}

impl Reconciler {
    pub fn new(settings: Settings, around: Surroundings) -> Result<Reconciler> {
        let compiler = Compiler::new(
            around.options.node.clone(),
            settings.clone(),
            around.api_server.into_iter().collect(),
        );
        Ok(Reconciler {
            settings_stamp: None,
            started: Instant::now(),
            source: SourceStatus { location: around.location.clone(), ..SourceStatus::default() },
            revision: None,
            compiler,
            backlog: Backlog::default(),
            rtnl: Rtnl::open()?,
            sysctls: Sysctls::new(&around.options.sysctl_dir),
            rules: Rules::open()?,
            rules_known: false,
            next_rules_sync: Instant::now(),
            fabric: None,
            tunnel: None,
            pods: Vec::new(),
            pods_known: false,
            acceleration: Acceleration::Untried,
            sweeper: Sweeper::start(around.metrics.stale_flows.clone())?,
            node_port_servers: NodePortServers::new(around.health.clone()),
            inspection_due: true,
            network_due: false,
            inspection_cost: Duration::ZERO,
            inspected: Instant::now(),
            settled: false,
            faults: Faults::default(),
            settings,
            around,
        })
    }

    pub fn run(mut self, mut inbox: mpsc::Receiver<Event>) -> Result<()> {
        self.serve_names_early();
        while let Some(first) = inbox.blocking_recv() {
            let mut requests = Vec::new();
            let waiting = std::iter::from_fn(|| inbox.try_recv().ok()).take(EVENTS_PER_PASS);
            for event in std::iter::once(first).chain(waiting) {
                match event {
                    Event::Source(update) => self.take_update(update),
                    Event::Kernel(Notice::PodLinkGone(link)) => self.release_pod(link),
                    Event::Kernel(Notice::Changed) => self.inspection_due = true,
                    Event::Request(request, reply) => requests.push((request, reply)),
                    Event::Tick => self.tick(),
                    Event::Stop => {
                        self.hand_names_over();
                        return Ok(());
                    }
                }
            }
            // Until every list is complete, what is missing from the view must not be removed.
            if self.source.synced {
                self.converge();
            }
            self.publish();
            for (request, reply) in requests {
                let _ = reply.send(self.answer(request));
            }
            // After the replies: a pod's start need not wait for what only makes it faster.
            self.attach_fast_path(false);
        }
        Ok(())
    }

    fn take_update(&mut self, update: Update) {
        match update {
            Update::Changes(changes) => {
                for change in changes {
                    self.note_change(&change);
                    self.compiler.apply(change);
                }
            }
            Update::Synced => self.source.synced = true,
            Update::Health(error) => self.source.error = error,
            Update::Revision(revision) => self.revision = Some(revision),
        }
    }

    fn tick(&mut self) {
        self.reload_settings();
        self.inspection_due |= self.inspected.elapsed() >= LONGEST_INSPECTION_GAP;
        let retried =
            [Part::Uplink, Part::OtherNetwork, Part::FirstPods, Part::Gateway, Part::Plugin, Part::Dns];
        self.inspection_due |= retried.into_iter().any(|part| self.faults.has(part));
        if self.faults.has(Part::HealthChecks) {
            self.open_health_checks();
        }
        self.check_rules();
        self.pass_host_firewall();
        self.publish_counters();
    }

    fn converge(&mut self) {
        let began = Instant::now();
        let mut delta = self.compiler.compile();
        self.network_due |= delta.network;
        let rested = self.inspected.elapsed();
        let due = self.network_due || (self.inspection_due && rested >= SHORTEST_INSPECTION_GAP);
        let inspect = due && rested >= self.inspection_cost * INSPECTION_REST;
        let mut replanned = false;
        if inspect {
            (self.inspection_due, self.network_due) = (false, false);
            self.recover_pods();
            // Rules written without the running pods would cut those off.
            replanned = self.pods_known && self.plan_fabric();
            self.look_for_stranded_pods();
        }
        if !self.settled && inspect {
            // Or the first rules would send queries to stand-ins that are not routed yet.
            self.update_names(std::mem::take(&mut delta.names));
            self.serve_names();
        }
        // Rules before links, which they guard, and before the names that lead to them.
        self.write_rules(&delta, inspect, began);
        self.update_names(std::mem::take(&mut delta.names));
        if inspect {
            let (settled, began) = (self.settled, Instant::now());
            self.write_host(replanned);
            self.inspected = Instant::now();
            self.inspection_cost = if settled { began.elapsed() } else { Duration::ZERO };
        }
        if self.rules_known && !self.network_due {
            self.source.revision = self.revision;
        }
        self.report_problems(delta);
    }

    fn write_host(&mut self, replanned: bool) {
        if !self.rules_known {
            self.inspection_due = true;
            return;
        }
        self.serve_names();
        crate::tuning::tune(&self.sysctls, &self.settings, !self.settled);
        self.write_fabric(replanned);
        self.pass_host_firewall();
        self.write_fast_path();
        self.install_plugin();
        self.look_for_other_proxy();
        if !std::mem::replace(&mut self.settled, true) {
            podwire_kernel::return_free_memory();
        }
    }

    fn report_problems(&mut self, delta: Delta) {
        if delta.problems.is_empty() {
            return;
        }
        // Every agent sees the same problems. A few are enough to tell the API, and one may be down.
        let node = &self.around.options.node;
        let mut by_fitness: Vec<_> =
            self.compiler.nodes().values().map(|other| (!other.ready, &other.name)).collect();
        by_fitness.sort_unstable();
        let speaks = by_fitness.iter().take(3).any(|(_, name)| *name == node);
        for problem in delta.problems {
            tracing::warn!("{problem}");
            if let Some(feedback) =
                self.around.feedback.as_ref().filter(|_| speaks || problem.object.name.name == *node)
            {
                feedback.report(problem);
            }
        }
    }

    fn repaired(&mut self, what: &str) {
        tracing::warn!("another program changed this node's network; repaired: {what}");
        self.around.metrics.repairs.inc();
    }
}
