//! The lab's HTTP: `podwire ingress` in a pod, and `podwire http-guard` beside each agent.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use podwire_model::report::Status;
use podwire_model::settings::Settings;
use podwire_model::{Kind, Name, Problem};
use podwire_source::simulate::Simulation;
use serde::{Deserialize, Serialize};

use super::Lab;
use super::changes::placed;
use crate::agent::{SETTINGS_FILE, SNAPSHOT_FILE};
use crate::daemon::Daemon;
use crate::pods::Pods;
use crate::{Host, PATIENCE, Signal, UrlSummary, poll};

const HEALTH_PORT: u16 = 10254;

/// What `podwire ingress` has made of a snapshot.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct IngressReport {
    pub revision: u64,
    pub problems: Vec<Problem>,
    pub urls: Vec<UrlSummary>,
}

pub(super) struct Ingress {
    pub daemon: Daemon,
    /// The pod that it was last started in, with its uid.
    pod: Mutex<Option<(Name, Host)>>,
    report: Mutex<IngressReport>,
}

/// Installs the ingress if the settings or the manifests ask for one, and says whether they do.
pub fn provide_ingress(cluster: &mut Simulation, Settings { ingress, .. }: &Settings) -> Result<bool> {
    let wanted = ingress.enabled || cluster.has(Kind::Ingress) || cluster.has(Kind::Gateway);
    if wanted {
        cluster.install_ingress(&ingress.class_name, ingress.default_certificate.as_deref())?;
    }
    Ok(wanted)
}

impl Ingress {
    pub fn new(lab_dir: &Path) -> Ingress {
        let daemon = Daemon::new("the ingress".into(), lab_dir.join("ingress.log"));
        Ingress { daemon, pod: Mutex::default(), report: Mutex::default() }
    }

    /// Waits until it serves that revision, unless it was ended or paused.
    pub fn catch_up(&self, revision: u64) -> Result<()> {
        let Some((_, host)) = self.pod.lock().clone().filter(|_| self.daemon.is_expected()) else {
            return Ok(());
        };
        let ended =
            poll(|| match host.run(|| ask(&host)).ok().filter(|report| report.revision >= revision) {
                None if self.daemon.pid().is_some() => None,
                report => Some(report),
            });
        match ended {
            Some(Some(report)) => *self.report.lock() = report,
            _ if !self.daemon.is_expected() => {}
            Some(None) => return Err(self.daemon.failure("take the change", "it has exited")),
            None => return Err(self.daemon.failure("take the change", "it does not answer")),
        }
        Ok(())
    }

    pub fn urls(&self, cluster: &Simulation) -> Vec<UrlSummary> {
        let addresses = |url: &UrlSummary| match &url.gateway {
            Some(gateway) => cluster.gateway_addresses(gateway),
            None => cluster.layout().ingress_addresses(),
        };
        let urls = &self.report.lock().urls;
        urls.iter().map(|url| UrlSummary { addresses: addresses(url), ..url.clone() }).collect()
    }
}

fn ask(pod: &Host) -> Result<IngressReport> {
    let mut stream = TcpStream::connect((pod.addresses[0], HEALTH_PORT))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"GET /lab HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(serde_json::from_str(response.split_once("\r\n\r\n").context("no body")?.1)?)
}

impl Lab {
    /// Where `outside`, the nodes and the pods reach Ingresses, on ports 80 and 443.
    pub fn ingress_addresses(&self) -> Vec<IpAddr> {
        self.state.lock().cluster.layout().ingress_addresses()
    }

    /// With its access log.
    pub fn ingress_log(&self) -> String {
        self.ingress.daemon.log()
    }

    /// As [`Lab::kill_agent`]. After SIGTERM it takes new connections for one more second.
    pub fn kill_ingress(&self, signal: Signal) -> Result<Option<ExitStatus>> {
        self.ingress.daemon.signal(signal)
    }

    /// Starts it again, and waits until it serves.
    pub fn start_ingress(&self) -> Result<()> {
        let (_, pod) = self.ingress.pod.lock().clone().context("the lab has no Ingress or Gateway")?;
        let mut command = pod.command(self.scratch.program());
        command.args(["ingress", "--threads=2", "--shutdown-delay=1", "--drain-seconds=30"]);
        command.arg("--config").arg(self.scratch.path().join(SETTINGS_FILE));
        command.arg("--snapshot").arg(self.scratch.path().join(SNAPSHOT_FILE));
        self.ingress.daemon.spawn(command, &self.background)?;
        self.ingress.catch_up(self.revision.load(Ordering::SeqCst))
    }

    pub(super) fn provide_ingress(&self, cluster: &mut Simulation) -> Result<()> {
        let settings = self.settings.lock().clone();
        if provide_ingress(cluster, &settings)? && !settings.ingress.enabled {
            self.rewrite_settings(|settings| settings.ingress.enabled = true)?;
        }
        // The process ends with its pod.
        let uid = self.ingress.pod.lock().as_ref().map(|(uid, _)| uid.clone());
        if uid.as_ref() != cluster.ingress_pod().map(|pod| &pod.uid) && self.ingress.daemon.pid().is_some() {
            self.kill_ingress(Signal::SIGKILL)?;
        }
        Ok(())
    }

    /// Starts the process if its pod is new, and gives what it finds wrong.
    pub(super) fn keep_ingress(&self, cluster: &Simulation, pods: &Pods) -> Result<Vec<String>> {
        let running = cluster.ingress_pod().and_then(|pod| Some((&pod.uid, pods.host(&pod.name)?)));
        let Some((uid, host)) = running else { return Ok(Vec::new()) };
        let former = self.ingress.pod.lock().replace((uid.clone(), host.clone()));
        match former {
            Some((former, _)) if former == uid => {}
            Some(_) => self.start_ingress()?,
            None => {
                self.network.lead_to_ingress(&self.outside())?;
                self.start_ingress()?;
            }
        }
        let report = self.ingress.report.lock();
        let problems = report.problems.iter().map(|it| placed(cluster, &it.object, it.to_string()));
        Ok(problems.collect())
    }

    pub fn guard_log(&self, node: usize) -> String {
        self.agents[node].guard.log()
    }

    /// As [`Lab::kill_agent`].
    pub fn kill_guard(&self, node: usize, signal: Signal) -> Result<Option<ExitStatus>> {
        self.agents[node].guard.signal(signal)
    }

    /// Does not wait for it: the agent's status says when the two have met.
    pub fn start_guard(&self, node: usize) -> Result<()> {
        self.agents[node].spawn_guard(&self.scratch, &self.background)
    }

    pub(super) fn start_new_guards(&self) -> Result<()> {
        let wanted = self.settings.lock().http_policy.enabled;
        let mut new = (0..self.agents.len()).filter(|&node| wanted && !self.agents[node].guard.has_run());
        new.try_for_each(|node| self.start_guard(node))
    }

    /// A node whose guard should run must not be found with its ports closed for lack of it.
    pub(super) fn await_guards(&self) -> Result<()> {
        let is_missed = |status: &Status| {
            status.policy.as_ref().and_then(|it| it.http.as_ref()).is_some_and(|guard| !guard.running)
        };
        let mut pairs = self.agents.iter().filter(|it| it.daemon.is_expected() && it.guard.is_expected());
        pairs.try_for_each(|agent| agent.wait_until("find its HTTP guard", |status| !is_missed(status)))
    }

    /// Starts again those that have ended.
    pub(super) fn revive_http(&self) -> Result<()> {
        let _one_change_at_a_time = self.state.lock();
        let has_ended = |daemon: &Daemon| daemon.has_run() && daemon.pid().is_none();
        let mut guards = (0..self.agents.len()).filter(|&node| has_ended(&self.agents[node].guard));
        guards.try_for_each(|node| self.start_guard(node))?;
        if has_ended(&self.ingress.daemon) { self.start_ingress() } else { Ok(()) }
    }
}
