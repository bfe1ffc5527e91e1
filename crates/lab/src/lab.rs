//! A running lab: its hosts, its agents and the cluster that they serve.

mod changes;
mod http;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
pub(crate) use changes::{admit, refusals};
pub use http::IngressReport;
pub(crate) use http::provide_ingress;
use parking_lot::Mutex;
use podwire_model::control::{Reply, Request};
use podwire_model::facts::{Facts, Source};
use podwire_model::report::Status;
use podwire_model::settings::{ConntrackSettings, Settings};
use podwire_source::simulate::{Allocation, DEFAULT_MTU, Layout, MAX_NODES, Simulation, qualify};

use crate::agent::{Agent, SETTINGS_FILE};
use crate::background::Background;
use crate::network::Network;
use crate::pods::{self, Pods};
use crate::resolver::Resolver;
use crate::scratch::Scratch;
use crate::{Description, Host, Signal, runtime};

/// Dropping it removes everything. Methods that take an index or a name panic if there is no such thing.
pub struct Lab {
    agents: Vec<Agent>,
    ingress: http::Ingress,
    state: Mutex<State>,
    /// Of the last snapshot written.
    revision: AtomicU64,
    settings: Mutex<Settings>,
    /// `outside`, then those that were added.
    others: Mutex<Vec<Host>>,
    network: Network,
    background: Background,
    scratch: Scratch,
}

struct State {
    cluster: Simulation,
    pods: Pods,
}

impl Lab {
    pub(crate) fn wire(binary: &Path, layout: Layout, settings: Settings) -> Result<Lab> {
        let (scratch, background) = (Scratch::create(binary)?, Background::start()?);
        let network = Network::create(&layout, &background.handle)?;
        let outside = network.add_outside()?;
        let agent = |(index, &mtu)| {
            let node = network.add_host(&Layout::node_name(index), layout.node_addresses(index), mtu)?;
            Agent::new(node, scratch.path())
        };
        let lab = Lab {
            agents: layout.machines.iter().enumerate().map(agent).collect::<Result<_>>()?,
            ingress: http::Ingress::new(scratch.path()),
            state: Mutex::new(State { cluster: Simulation::new(layout)?, pods: Pods::default() }),
            revision: AtomicU64::new(0),
            settings: Mutex::new(settings),
            others: Mutex::new(vec![outside]),
            network,
            background,
            scratch,
        };
        // The size of conntrack's table is one for the whole machine, and not a lab's to change.
        let usual = ConntrackSettings::default();
        lab.rewrite_settings(|Settings { conntrack, .. }| {
            if (conntrack.max_per_core, conntrack.min) == (usual.max_per_core, usual.min) {
                (conntrack.max_per_core, conntrack.min) = (0, 0);
            }
        })?;
        Ok(lab)
    }

    pub fn nodes(&self) -> Vec<Host> {
        self.agents.iter().map(|agent| agent.node.clone()).collect()
    }

    #[track_caller]
    pub fn node(&self, index: usize) -> Host {
        self.agents[index].node.clone()
    }

    pub fn outside(&self) -> Host {
        self.others.lock()[0].clone()
    }

    /// Holds the bridge `lan`, whose ports are named after the hosts.
    pub fn lan(&self) -> Host {
        self.network.lan.clone()
    }

    /// One more plain host on the nodes' network. `name` has at most 15 characters.
    pub fn add_host(&self, name: &str) -> Result<Host> {
        let layout = self.state.lock().cluster.layout().clone();
        let mut others = self.others.lock();
        ensure!(others.len() <= 40, "the lab has no address for another host");
        let host =
            self.network.add_host(name, layout.node_addresses(MAX_NODES + others.len()), DEFAULT_MTU)?;
        others.push(host.clone());
        Ok(host)
    }

    /// By `name`, `namespace/name`, or the name of its workload.
    #[track_caller]
    pub fn pod(&self, name: &str) -> Host {
        match self.find_pod(name) {
            Ok((host, _)) => host,
            Err(error) => panic!("{error:#}"),
        }
    }

    /// A pod or any other host, with the names that it knows itself by, the longest first.
    pub(crate) fn find(&self, name: &str) -> Result<(Host, Vec<String>)> {
        let others = self.others.lock().clone();
        match self.nodes().into_iter().chain(others).chain([self.lan()]).find(|host| host.name == name) {
            Some(host) => Ok((host, vec![name.into()])),
            None => self.find_pod(name),
        }
    }

    fn find_pod(&self, name: &str) -> Result<(Host, Vec<String>)> {
        let State { cluster, pods } = &*self.state.lock();
        let pod = pods::find(cluster, name)?;
        let (host, machine) = (pods.host(&pod.name).zip(cluster.layout().machine(&pod.node)))
            .with_context(|| format!("pod {} is not running; its node is {}", pod.name, pod.node))?;
        let dns = self.settings.lock().dns.clone();
        let servers = dns.address.map_or(cluster.dns_addresses().to_vec(), |address| vec![address]);
        let resolver = Resolver::of_pod(pod, &self.agents[machine].node.resolver, &servers, &dns.domain);
        let own = if pod.template.host_network {
            &pod.node
        } else {
            pod.hostname.as_ref().unwrap_or(&pod.name.name)
        };
        let full =
            pod.subdomain.iter().map(|sub| format!("{own}.{sub}.{}.svc.{}", pod.name.namespace, dns.domain));
        Ok((Host { resolver, ..host.clone() }, full.chain([own.to_string()]).collect()))
    }

    #[track_caller]
    fn allocation(&self, service: &str) -> Allocation {
        match self.state.lock().cluster.services().get(&qualify(service)) {
            Some(allocation) => allocation.clone(),
            None => panic!("the lab has no Service {service}"),
        }
    }

    /// `service` is `name` or `namespace/name`.
    #[track_caller]
    pub fn cluster_ips(&self, service: &str) -> Vec<IpAddr> {
        self.allocation(service).cluster_ips
    }

    /// The NodePort of the Service's `port`.
    #[track_caller]
    pub fn node_port(&self, service: &str, port: u16) -> u16 {
        match self.allocation(service).node_ports.into_iter().find(|((number, _), _)| *number == port) {
            Some((_, node_port)) => node_port,
            None => panic!("port {port} of Service {service} has no NodePort"),
        }
    }

    #[track_caller]
    pub fn health_check_port(&self, service: &str) -> Option<u16> {
        self.allocation(service).health_port
    }

    pub fn describe(&self) -> Description {
        let cluster = &self.state.lock().cluster;
        Description { urls: self.ingress.urls(cluster), ..Description::of(cluster) }
    }

    /// What diagnosis knows of this lab.
    pub fn facts(&self) -> Facts {
        let mut facts = self.state.lock().cluster.facts();
        facts.pods.iter_mut().for_each(|pod| (pod.invented, pod.invented_node) = (false, false));
        facts.services.iter_mut().for_each(|service| service.invented = false);
        Facts { source: Source::Lab(String::new()), settings: Some(self.settings.lock().clone()), ..facts }
    }

    pub fn dns_addresses(&self) -> Vec<IpAddr> {
        self.state.lock().cluster.dns_addresses().to_vec()
    }

    /// Holds the agent's `run`, `state`, `cni-bin`, `cni-conf`, `resolv.conf` and `log`.
    pub fn node_dir(&self, node: usize) -> &Path {
        &self.agents[node].dir
    }

    pub fn agent_socket(&self, node: usize) -> PathBuf {
        self.agents[node].socket()
    }

    pub fn agent_log(&self, node: usize) -> String {
        self.agents[node].daemon.log()
    }

    pub fn agent_pid(&self, node: usize) -> Option<u32> {
        self.agents[node].pid()
    }

    pub fn ask(&self, node: usize, request: Request) -> Result<Reply> {
        self.agents[node].ask(&request)
    }

    pub fn status(&self, node: usize) -> Result<Status> {
        self.agents[node].status()
    }

    /// After SIGKILL, SIGTERM or SIGINT, waits for the agent's end and says how it ended.
    /// Changes do not wait for an agent that was ended, or paused by SIGSTOP.
    pub fn kill_agent(&self, node: usize, signal: Signal) -> Result<Option<ExitStatus>> {
        self.agents[node].daemon.signal(signal)
    }

    /// For the agents that start from now on.
    pub fn set_agent_variable(&self, name: &str, value: &str) {
        self.agents.iter().for_each(|agent| agent.variables.lock().push((name.into(), value.into())));
    }

    /// Starts the agent and does not wait for it.
    pub fn spawn_agent(&self, node: usize) -> Result<()> {
        self.agents[node].spawn(&self.scratch, &self.background)
    }

    /// Starts the agent and waits until it is ready and has caught up.
    pub fn start_agent(&self, node: usize) -> Result<()> {
        self.spawn_agent(node)?;
        self.await_ready(&self.agents[node])
    }

    /// Starts again each agent that has ended, as a kubelet would.
    pub(crate) fn revive_agents(&self) -> Result<()> {
        (0..self.agents.len())
            .filter(|&node| self.agent_pid(node).is_none())
            .try_for_each(|node| self.start_agent(node))?;
        self.revive_http()
    }

    fn await_ready(&self, agent: &Agent) -> Result<()> {
        let revision = Some(self.revision.load(Ordering::SeqCst));
        agent.wait_until("become ready", |status| {
            status.ready && status.source.revision >= revision && runtime::configuration(agent).is_some()
        })
    }

    /// Changes the file that all agents read. Most settings take effect only when an agent starts.
    pub fn rewrite_settings(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut settings = self.settings.lock();
        change(&mut settings);
        let path = self.scratch.path().join(SETTINGS_FILE);
        let draft = path.with_added_extension("new");
        std::fs::write(&draft, serde_json::to_vec(&*settings)?)?;
        Ok(std::fs::rename(draft, path)?)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for agent in &self.agents {
                eprintln!("---- the log of {}'s agent ----\n{}", agent.node.name, agent.daemon.log());
            }
            let others = self.agents.iter().map(|agent| &agent.guard).chain([&self.ingress.daemon]);
            for daemon in others.filter(|daemon| daemon.has_run()) {
                eprintln!("---- the log of {} ----\n{}", daemon.name, daemon.log());
            }
        }
    }
}
