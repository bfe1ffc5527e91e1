//! The one owner of the Tables and of what is known of the kernel. `pass` drives it, and each other module
//! looks after one part of the node.

mod announce;
mod answers;
mod backlog;
mod blocks;
mod capabilities;
mod domains;
mod examine;
mod fast_path;
mod faults;
mod host;
mod host_ports;
mod http_guard;
mod intake;
mod layout;
mod names;
mod pacing;
mod pass;
mod plugin;
mod pod_watch;
mod pods;
mod policy;
mod publish;
mod repairs;
mod ruleset;
mod sysctls;
mod takeover;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::Result;
use podwire_compile::Compiler;
use podwire_kernel::route::Rtnl;
use podwire_kernel::rules::Rules;
use podwire_kernel::sysctl::Sysctls;
use podwire_model::host::{Attachment, Fabric};
use podwire_model::report::SourceStatus;
use podwire_model::settings::Settings;
use tokio::sync::watch;

use self::announce::Announcing;
use self::backlog::Backlog;
use self::blocks::Blocks;
use self::domains::Domains;
use self::fast_path::Acceleration;
use self::faults::Faults;
use self::http_guard::Guarding;
use self::pacing::Inspections;
use self::pod_watch::PodWatch;
use self::repairs::{LastWrite, Repairs};
use self::takeover::Takeover;
use crate::Options;
use crate::epochs::Epochs;
use crate::feedback::Feedback;
use crate::flows::Flows;
use crate::guard::Liaison;
use crate::health::{Health, NodePortServers};
use crate::leftovers::Leftovers;
use crate::lookups::Lookups;
use crate::metrics::Metrics;
use crate::stale_flows::Sweeper;

/// Set to anything, it has the agent work as on a kernel before 6.9, whose tables any program can change.
const UNOWNED_TABLES: &str = "PODWIRE_UNOWNED_TABLES";

/// What the reconciler is given.
pub(crate) struct Surroundings {
    pub options: Options,
    pub location: String,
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
    /// Another program may be why they differ.
    rules_tampered: bool,
    layout_stale: bool,
    /// Reading the rules back is costly, so it takes a bounded share of the time.
    next_rules_sync: Instant,
    fabric: Option<Fabric>,
    written_fabric: LastWrite<Fabric>,
    /// The tunnel device's index.
    tunnel: Option<u32>,
    pods: Vec<Attachment>,
    pods_known: bool,
    /// Since the last compilation.
    pods_changed: bool,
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
    plugin_installed: Option<plugin::Stamps>,

    inspections: Inspections,
    repairs: Repairs,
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
        let unowned = std::env::var_os(UNOWNED_TABLES).is_some();
        let mut rules = if unowned { Rules::open_unprotected()? } else { Rules::open()? };
        let compiler = Compiler::new(around.options.node.clone(), settings.clone());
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
            rules_tampered: false,
            layout_stale: false,
            next_rules_sync: Instant::now(),
            fabric: None,
            written_fabric: LastWrite::NONE,
            tunnel: None,
            pods: Vec::new(),
            pods_known: false,
            pods_changed: false,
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
            plugin_installed: None,
            inspections: Inspections::new(),
            repairs: Repairs::new(around.metrics.repairs.clone()),
            settled: false,
            faults: Faults::default(),
            settings,
            around,
        })
    }
}
