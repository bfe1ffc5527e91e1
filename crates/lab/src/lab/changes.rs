//! Carries a change of manifests through to pods and to every agent's kernel.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use podwire_model::settings::Settings;
use podwire_model::{Kind, ObjectRef, Printable};
use podwire_source::manifests::{self, Input, Manifest};
use podwire_source::simulate::{self, Applied, Layout, Simulation};
use podwire_source::snapshot::{self, Snapshot};

use super::{Lab, State};
use crate::agent::SNAPSHOT_FILE;

/// What a node's /24 has room for.
const MAX_PODS_PER_NODE: usize = 250;

impl Lab {
    /// Adds objects, or replaces those of the same kind and name. Returns once their pods answer and
    /// every running agent has them in its kernel. A broken manifest changes nothing.
    pub fn apply(&self, yaml: &str) -> Result<Applied> {
        self.apply_manifests(&manifests::parse(&[Input::new("manifests", yaml)])?)
    }

    pub fn apply_manifests(&self, manifests: &[Manifest]) -> Result<Applied> {
        let state = &mut *self.state.lock();
        let mut applied = admit(&mut state.cluster, manifests)?;
        applied.warnings.extend(self.converge(state)?);
        Ok(applied)
    }

    /// `name` may be `namespace/name`. A workload's pod comes back at once, as a new pod.
    pub fn delete(&self, kind: &str, name: &str) -> Result<()> {
        let kind = simulate::kept_kind_named(kind).with_context(|| {
            format!("the lab keeps no kind {}; use one of {}", Printable(kind), simulate::kinds().join(", "))
        })?;
        let state = &mut *self.state.lock();
        ensure!(state.cluster.delete(kind, name)?, "the lab has no {kind} {}", Printable(name));
        self.converge(state).map(drop)
    }

    /// Takes manifests in before any agent runs.
    pub(crate) fn accept(&self, manifests: &[Manifest]) -> Result<Applied> {
        let cluster = &mut self.state.lock().cluster;
        let applied = admit(cluster, manifests)?;
        self.provide_ingress(cluster)?;
        self.publish(cluster)?;
        Ok(applied)
    }

    /// Starts all agents, then the pods. Gives warnings.
    pub(crate) fn start_cluster(&self) -> Result<Vec<String>> {
        (0..self.agents.len()).try_for_each(|node| self.spawn_agent(node))?;
        self.agents.iter().try_for_each(|agent| self.await_ready(agent))?;
        self.converge(&mut self.state.lock())
    }

    /// As in Kubernetes, an endpoint is withdrawn before its pod goes, and listed once its pod answers.
    fn converge(&self, State { cluster, pods }: &mut State) -> Result<Vec<String>> {
        self.provide_ingress(cluster)?;
        self.start_new_guards()?;
        let mut warnings = pods.adjust_responders(cluster);
        let mut problems = self.publish(cluster)?;
        let stopped = pods.stop_unwanted(cluster, &self.agents);
        let started = pods.start_missing(cluster, &self.agents, &self.background.handle);
        if !started.is_empty() {
            warnings = pods.adjust_responders(cluster);
            problems = self.publish(cluster)?;
        }
        started.into_iter().chain([stopped]).collect::<Result<()>>()?;
        self.await_guards()?;
        for problem in self.keep_ingress(cluster, pods)? {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        Ok([problems, warnings].concat())
    }

    /// Waits for the agents, and gives what they will refuse.
    fn publish(&self, cluster: &Simulation) -> Result<Vec<String>> {
        let snapshot = Snapshot::new(self.revision.load(Ordering::SeqCst) + 1, cluster.changes());
        snapshot::write(&self.scratch.path().join(SNAPSHOT_FILE), &snapshot)
            .context("cannot write the snapshot")?;
        self.revision.store(snapshot.revision, Ordering::SeqCst);
        for agent in self.agents.iter().filter(|agent| agent.daemon.is_expected()) {
            agent
                .wait_until("take the change", |status| status.source.revision >= Some(snapshot.revision))?;
        }
        self.ingress.catch_up(snapshot.revision)?;
        Ok(refusals(cluster, &snapshot, &self.settings.lock()))
    }
}

/// What agents refuse of a snapshot or pass over, with the manifest that it comes from.
pub fn refusals(cluster: &Simulation, snapshot: &Snapshot, settings: &Settings) -> Vec<String> {
    let placed = |object: &ObjectRef, text: String| placed(cluster, object, text);
    let refused = snapshot.problems.values().flatten().map(|it| placed(&it.object, it.to_string()));
    let unread = snapshot.objects.keys().filter_map(|object| {
        let condition = condition_to_read(object, settings)?;
        Some(placed(object, format!("{object}: it has no effect unless the settings have {condition}")))
    });
    refused.chain(unread).collect()
}

/// With the file and line of the object in front, if it has any.
pub(super) fn placed(cluster: &Simulation, object: &ObjectRef, text: String) -> String {
    match cluster.origin(object) {
        Some(origin) => format!("{origin}: {text}"),
        None => text,
    }
}

/// What the settings lack for agents to read this object.
fn condition_to_read(object: &ObjectRef, settings: &Settings) -> Option<String> {
    let (is_read, condition) = match object.kind {
        Kind::IPAddressPool | Kind::L2Advertisement | Kind::BGPAdvertisement | Kind::Community => {
            (settings.load_balancer.active(), "loadBalancer.enabled")
        }
        Kind::BGPPeer => (settings.speaks_bgp(), "loadBalancer.enabled, bgp.podRanges or routing: bgp"),
        Kind::PodPool => (settings.pod_pools.active(), "podPools.enabled"),
        Kind::HTTPPolicy => return (!settings.http_policy.enabled).then(|| "httpPolicy.enabled".into()),
        _ => return None,
    };
    let namespace = &object.name.namespace;
    if !is_read {
        return Some(condition.into());
    }
    (!namespace.is_empty() && *namespace != settings.load_balancer.metallb_namespace)
        .then(|| format!("loadBalancer.metallbNamespace: {namespace}"))
}

/// Applies manifests, if the machines have room for their pods.
pub fn admit(cluster: &mut Simulation, manifests: &[Manifest]) -> Result<Applied> {
    let mut next = cluster.clone();
    let applied = next.apply(manifests)?;
    for node in (0..next.layout().machines.len()).map(Layout::node_name) {
        let pods = next.pods().values().filter(|pod| pod.node == node).count();
        ensure!(
            pods <= MAX_PODS_PER_NODE,
            "{node} would have {pods} pods and has room for {MAX_PODS_PER_NODE}; use fewer replicas or more nodes"
        );
    }
    *cluster = next;
    Ok(applied)
}
