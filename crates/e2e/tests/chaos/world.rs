//! The cluster under traffic, and what it ought to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use podwire_e2e::objects::{self, NAMESPACE};
use podwire_e2e::{Cluster, Options, eventually};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use crate::cast::{self, FIRST_INSTRUCTION, NODES, Pod, Role, Service, next};
use crate::faults::UNOWNED_TABLES;
use crate::journal::{Harm, Window};
use crate::release::{self, DataPath, Release};
use crate::traffic::Traffic;
use crate::{audit, churn, lanes};

pub struct World {
    pub seed: u64,
    pub dice: Xoshiro256PlusPlus,
    pub release: Release,
    /// By node, from before the upgrade.
    pub earlier_paths: BTreeMap<&'static str, DataPath>,
    pub pods: BTreeMap<String, Pod>,
    /// As they were when all last settled.
    pub services: BTreeMap<String, Service>,
    /// The two that make the rule come first.
    pub policies: Vec<Value>,
    /// The last number that went into a name.
    pub serial: u16,
    /// How many addresses went to a pod that was not their first.
    pub reuses: usize,
    used: BTreeSet<IpAddr>,
    /// A test failed half way.
    spoilt: bool,
    pub traffic: Traffic,
    pub cluster: Cluster,
}

pub fn setting<T: FromStr>(variable: &str, default: T) -> Result<T> {
    let Ok(text) = env::var(variable) else { return Ok(default) };
    text.parse().ok().with_context(|| format!("{variable} must be a whole number, not {text:?}"))
}

impl World {
    pub fn new(from_earlier: bool) -> Result<World> {
        let seed = setting("PODWIRE_SEED", 1)?;
        let options = Options {
            nodes: NODES.len(),
            dual_stack: true,
            no_pod_cidrs: true,
            quick_restarts: true,
            ..Options::default()
        };
        let mut world = World {
            seed,
            dice: Xoshiro256PlusPlus::seed_from_u64(seed),
            release: if from_earlier { Release::Earlier } else { Release::Current },
            earlier_paths: BTreeMap::new(),
            pods: BTreeMap::new(),
            services: BTreeMap::new(),
            policies: Vec::new(),
            serial: 0,
            reuses: 0,
            used: BTreeSet::new(),
            spoilt: false,
            traffic: Traffic::default(),
            cluster: Cluster::up("chaos", options)?,
        };
        world.attempt(World::populate)?;
        Ok(world)
    }

    /// A failure says all that is needed to repeat and to understand it.
    pub fn attempt(&mut self, test: fn(&mut World) -> Result<()>) -> Result<()> {
        ensure!(
            !std::mem::replace(&mut self.spoilt, true),
            "an earlier test has left the cluster in disorder"
        );
        test(self).map_err(|error| {
            // From the disks, because the API server may be down. They have the killed containers' logs too.
            let tail = ["sh", "-c", "tail -v -n 25 /var/log/pods/kube-system_podwire-*/*/*.log"];
            let logs = NODES
                .map(|node| format!("\n## {node}\n{}", self.cluster.exec(node, &tail).unwrap_or_default()));
            let (seed, timeline) = (self.seed, self.traffic.journal.timeline());
            anyhow::anyhow!("seed {seed}: {error:#}\n\n## timeline\n{timeline}\n{}", logs.concat())
        })?;
        self.spoilt = false;
        Ok(())
    }

    pub fn note(&self, what: impl std::fmt::Display) {
        self.traffic.journal.note(what);
    }

    fn populate(&mut self) -> Result<()> {
        let cluster = &self.cluster;
        self.note(format_args!("seed {}; the cluster is up", self.seed));
        for node in NODES {
            let ranges = cast::pod_ranges(node);
            let patch = json!({"spec": {"podCIDR": ranges[0], "podCIDRs": ranges}}).to_string();
            cluster.kubectl(&["patch", "node", node, "--patch", &patch])?;
        }
        cluster.deny_outside_names()?;
        objects::create_namespace(cluster, NAMESPACE)?;
        cluster.apply(&cast::steady_services())?;
        release::install(cluster, self.release)?;
        if env::var_os(UNOWNED_TABLES).is_some() {
            let variable = format!("{UNOWNED_TABLES}=1");
            cluster.kubectl(&["-n", "kube-system", "set", "env", "daemonset/podwire-agent", &variable])?;
            cluster.wait_for_agents()?;
        }
        self.services = audit::View::take(cluster)?.services;
        let began = Instant::now();
        let steady =
            NODES.into_iter().flat_map(|node| Role::ALL.map(|role| Pod::new(role.on(node), node, role)));
        self.create_pods(steady.collect())?;
        self.settle()?;
        self.show_that_only_policy_forbids(began)
    }

    pub fn create_pods(&mut self, pods: Vec<Pod>) -> Result<()> {
        let web = |pod: &Pod| self.services[&Service::web_name(next(pod.node))].0.cluster_ips();
        self.cluster.apply(&pods.iter().map(|pod| pod.manifest(&web(pod))).collect::<Vec<_>>())?;
        self.pods.extend(pods.into_iter().map(|pod| (pod.name.clone(), pod)));
        Ok(())
    }

    /// Takes a pod out of the traffic, before it ends.
    pub fn withdraw(&mut self, name: &str) {
        let Some(pod) = self.pods.get_mut(name) else { return };
        self.traffic.dismiss(name);
        self.traffic.stop(|lane| lane.barrier.is_none() && lane.leads_to(&pod.addresses));
        (pod.addresses, pod.since) = (Vec::new(), Instant::now());
    }

    /// Waits until all nodes hold what the API does, puts whatever is new into the traffic, and sees a
    /// round of every lane.
    pub fn settle(&mut self) -> Result<()> {
        let view = eventually(120, "the nodes to agree with the API", || audit::agreement(self))?;
        self.services = view.services;
        for host in NODES.into_iter().chain(["outside"]) {
            if !self.traffic.has(host) {
                self.traffic.enlist(host, &self.cluster.network_of(host)?)?;
            }
        }
        for (name, pod) in &mut self.pods {
            let addresses = &view.addresses[name];
            if self.traffic.has(name) {
                ensure!(
                    pod.addresses == *addresses,
                    "{name} has moved from {:?} to {addresses:?}",
                    pod.addresses
                );
                continue;
            }
            pod.addresses.clone_from(addresses);
            self.reuses += addresses.iter().filter(|&&address| !self.used.insert(address)).count();
            // Only forbidden lanes lead to a pod that is not in the traffic.
            let early = self.traffic.enlist(name, &self.cluster.network_of_pod(pod.node, addresses[0])?)?;
            if early > 0 {
                let what = format!("{early} datagrams reached {name} at {addresses:?} as it started");
                self.traffic.journal.report(Harm::Leak, &[pod.node.into()], pod.since, what);
            }
        }
        self.traffic.keep_up(lanes::wanted(self)?);
        self.traffic.await_round(self.policies.is_empty())?;
        self.note(format_args!("settled; {}", self.traffic.summary()));
        Ok(())
    }

    /// Without the policies, which have been gone since `began`, every judge of leaks must see some. Then
    /// they come back, and the forbidden UDP flows go on trying from the ports that were once let through.
    pub fn show_that_only_policy_forbids(&mut self, began: Instant) -> Result<()> {
        churn::pods(self)?;
        self.settle()?;
        self.note("every forbidden lane is answered while there is no policy");
        churn::policies(self)?;
        self.settle()?;
        let span = began..Instant::now();
        let windows =
            NODES.map(|node| Window { node: node.into(), span: span.clone(), excuses: &[Harm::Leak] });
        let leaks = self.traffic.journal.judge(&windows)?;
        for words in [" heard ", ": connected", " as it started", FIRST_INSTRUCTION] {
            ensure!(leaks.iter().any(|it| it.what.contains(words)), "no leak was seen with {words:?}");
        }
        Ok(())
    }
}
