//! Takes events, and after each batch of them brings the kernel in line with the Tables.

mod announce;
mod answers;
mod blocks;
mod capabilities;
mod domains;
mod examine;
mod fast_path;
mod faults;
mod host;
mod host_ports;
mod http_guard;
mod names;
mod pacing;
mod pod_watch;
mod pods;
mod policy;
mod publish;
mod services;
mod takeover;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use podwire_compile::{Compiler, PodList};
use podwire_kernel::route::{Notice, Rtnl};
use podwire_kernel::rules::Rules;
use podwire_kernel::sysctl::Sysctls;
use podwire_model::Kind;
use podwire_model::cluster::{Change, Object};
use podwire_model::control::Request;
use podwire_model::host::{Attachment, Fabric};
use podwire_model::report::SourceStatus;
use podwire_model::settings::Settings;
use podwire_model::tables::Delta;
use podwire_source::Update;
use tokio::sync::{mpsc, watch};

use self::announce::Announcing;
use self::blocks::Blocks;
use self::domains::Domains;
use self::fast_path::Acceleration;
use self::faults::{Faults, Part};
use self::http_guard::Guarding;
use self::pacing::Inspections;
use self::pod_watch::PodWatch;
use self::services::Backlog;
use self::takeover::Takeover;
use crate::epochs::Epochs;
use crate::feedback::Feedback;
use crate::flows::Flows;
use crate::guard::Liaison;
use crate::health::{Health, NodePortServers};
use crate::leftovers::Leftovers;
use crate::lookups::Lookups;
use crate::metrics::Metrics;
use crate::stale_flows::Sweeper;
use crate::{Event, Options};

/// So that a steady stream of events cannot put off the writing.
const EVENTS_PER_PASS: usize = 256;

/// What the reconciler is given.
pub(crate) struct Surroundings {
    pub options: Options,
    pub location: String,
    pub api_server: Option<SocketAddr>,
    pub dns: Option<podwire_dns::Server>,
    pub lookups: Arc<Lookups>,
    pub flows: Arc<Flows>,
    pub guard: Arc<Liaison>,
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
    /// All kinds but the cluster's pods have been listed.
    listed: bool,
    pod_watch: PodWatch,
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
    /// The pods that the Tables were compiled for. Only those may be in the rules.
    compiled_pods: Vec<Attachment>,
    /// When each link was first seen.
    arrivals: HashMap<u32, Instant>,
    leftovers: Leftovers,
    epochs: Epochs,
    domains: Domains,
    guarding: Guarding,
    acceleration: Acceleration,
    sweeper: Sweeper,
    node_port_servers: NodePortServers,
    announcing: Announcing,
    blocks: Blocks,
    takeover: Takeover,

    inspections: Inspections,
    /// The first pass is over, so a difference from now on is another program's doing.
    settled: bool,
    faults: Faults,
}

impl Reconciler {
    pub fn new(
        settings: Settings,
        around: Surroundings,
        pod_switch: Option<watch::Sender<bool>>,
    ) -> Result<Reconciler> {
        let mut rules = Rules::open()?;
        let compiler = Compiler::new(
            around.options.node.clone(),
            settings.clone(),
            around.api_server.into_iter().collect(),
        );
        Ok(Reconciler {
            settings_stamp: None,
            started: Instant::now(),
            source: SourceStatus { location: around.location.clone(), ..SourceStatus::default() },
            listed: false,
            pod_watch: PodWatch::new(pod_switch),
            revision: None,
            compiler,
            backlog: Backlog::default(),
            rtnl: Rtnl::open()?,
            sysctls: Sysctls::new(&around.options.sysctl_dir),
            epochs: Epochs::after(rules.epoch_in_kernel()?),
            rules,
            rules_known: false,
            next_rules_sync: Instant::now(),
            fabric: None,
            tunnel: None,
            pods: Vec::new(),
            pods_known: false,
            compiled_pods: Vec::new(),
            arrivals: HashMap::new(),
            leftovers: Leftovers::start()?,
            domains: Domains::new(),
            guarding: Guarding::default(),
            acceleration: Acceleration::Untried,
            sweeper: Sweeper::start(around.metrics.stale_flows.clone())?,
            node_port_servers: NodePortServers::new(around.health.clone()),
            announcing: Announcing::default(),
            blocks: Blocks::default(),
            takeover: Takeover::default(),
            inspections: Inspections::new(),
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
                    Event::Kernel(Notice::Changed) => self.inspections.suspected = true,
                    Event::Request(request, reply) => {
                        if let (Request::Admit(pod), true) = (&request, self.pods_known) {
                            self.take_pod(pod);
                        }
                        requests.push((request, reply));
                    }
                    Event::Lookups => {}
                    Event::Flows(errand) if self.settled => errand(&self.compiler),
                    Event::Flows(_) => {}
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
                // An inspection may have found pods that the Tables were not compiled for.
                if self.compiled_pods != self.pods {
                    self.converge();
                }
                self.serve_lookups();
                self.tend_blocks();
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
                    // A lab's file has this node's pods among all others.
                    if self.around.feedback.is_none() && is_about_a_pod(&change) {
                        self.compiler.apply_local(change.clone());
                    }
                    self.compiler.apply(change);
                }
            }
            Update::LocalPods(changes) => changes.into_iter().for_each(|it| self.compiler.apply_local(it)),
            Update::PodsListed => self.pod_watch.listed(),
            Update::PodsDropped => {
                self.pod_watch.stopped();
                self.compiler.forget_pods();
                podwire_kernel::return_free_memory();
            }
            Update::Synced => self.listed = true,
            Update::Health(error) => self.source.error = error,
            Update::Revision(revision) => self.revision = Some(revision),
            Update::BalancingListed => (self.announcing.listed, self.announcing.behind) = (true, true),
            Update::BalancingHealth(error) => self.faults.set(Part::Resources, error),
        }
        self.source.synced |=
            self.listed && (self.pod_watch.list() == PodList::Complete || !self.settings.dns.needs_pods());
    }

    fn tick(&mut self) {
        self.reload_settings();
        let retried =
            [Part::Uplink, Part::OtherNetwork, Part::FirstPods, Part::Gateway, Part::Plugin, Part::Dns];
        self.inspections.suspected |= retried.into_iter().any(|part| self.faults.has(part));
        if self.faults.has(Part::HealthChecks) {
            self.open_health_checks();
        }
        if self.settings.policy.enabled {
            self.epochs.prepare();
        }
        self.tick_takeover();
        self.check_rules();
        self.sweep_domains();
        self.pass_host_firewall();
        self.publish_counters();
        self.count_announcements();
    }

    fn converge(&mut self) {
        let began = Instant::now();
        if !self.pods_known {
            self.recover_pods();
        }
        self.compiler.set_pod_list(self.pod_watch.list());
        let mut delta = self.compiler.compile();
        self.follow_policy(&delta.policy);
        self.follow_guards(&delta.policy);
        self.prepare_domains(&delta.policy);
        self.inspections.network_changed |= delta.network;
        let inspect = self.inspections.begin();
        // Rules written without the running pods would cut those off.
        let replanned = inspect && self.pods_known && self.plan_fabric();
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
            // After the rules, which are for the pods that the Tables were compiled for.
            self.recover_pods();
            self.look_for_stranded_pods();
            self.write_host(replanned);
            self.inspections.end(if settled { began.elapsed() } else { Duration::ZERO });
        }
        self.announcing.behind |= delta.announcements || inspect;
        self.announce();
        if self.rules_known && !self.inspections.network_changed {
            self.source.revision = self.revision;
        }
        self.report_problems(delta);
    }

    fn write_host(&mut self, replanned: bool) {
        if !self.rules_known {
            self.inspections.suspected = true;
            return;
        }
        self.serve_names();
        crate::tuning::tune(&self.sysctls, &self.settings, !self.settled);
        self.write_fabric(replanned);
        self.pass_host_firewall();
        self.write_fast_path();
        self.repair_bandwidth();
        self.route_localhost_to_pods();
        self.install_plugin();
        self.look_for_other_proxy();
        if !std::mem::replace(&mut self.settled, true) {
            let in_use = self.pods.iter().flat_map(|pod| pod.addresses.clone());
            self.leftovers.sweep_all_but(&self.rules.layout().local_ranges, in_use);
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
            let seen_only_here = problem.object.name.name == *node
                || matches!(&*problem.reason, "TooManyRules" | "NoSuchPort");
            if let Some(feedback) = self.around.feedback.as_ref().filter(|_| speaks || seen_only_here) {
                feedback.report(problem);
            }
        }
    }

    fn repaired(&mut self, what: &str) {
        tracing::warn!("another program changed this node's network; repaired: {what}");
        self.around.metrics.repairs.inc();
    }
}

fn is_about_a_pod(change: &Change) -> bool {
    match change {
        Change::Put(object) => matches!(object, Object::Pod(_)),
        Change::Remove(object) => object.kind == Kind::Pod,
        Change::Problems(..) => false,
    }
}
