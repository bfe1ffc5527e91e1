//! The kubelets' part: a network namespace and responders for each pod of the simulation.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use podwire_kernel::netns::Netns;
use podwire_model::{Name, ObjectName};
use podwire_source::simulate::{Pod, Simulation};
use tokio::runtime::Handle;

use crate::Host;
use crate::agent::Agent;
use crate::runtime::{Capabilities, Sandbox, capabilities};

/// On a pod: ports that get no responder, as in `80,53`, or `all`.
pub const SILENT_ANNOTATION: &str = "lab.podwire.io/silent";

#[derive(Default)]
pub struct Pods {
    running: BTreeMap<ObjectName, Running>,
    sandboxes: u64,
}

struct Running {
    host: Host,
    uid: Name,
    machine: usize,
    /// Its id, and what it was made with. A pod on the host's network has none.
    sandbox: Option<(u64, Capabilities)>,
}

impl Pods {
    pub fn host(&self, pod: &ObjectName) -> Option<&Host> {
        self.running.get(pod).map(|running| &running.host)
    }

    /// Takes down the pods that are gone or must start afresh. Goes on past an error.
    pub fn stop_unwanted(&mut self, cluster: &Simulation, agents: &[Agent]) -> Result<()> {
        let unwanted = |name: &ObjectName, running: &mut Running| {
            cluster.pods().get(name).is_none_or(|pod| pod.uid != running.uid)
        };
        let mut outcome = Ok(());
        for (pod, Running { host, uid, machine, sandbox }) in self.running.extract_if(.., unwanted) {
            host.responders.lock().follow(host.netns(), &Default::default());
            if let Some((id, ref capabilities)) = sandbox {
                let (agent, netns) = (&agents[machine], host.netns());
                let deleted = Sandbox { agent, pod: &pod, uid: &uid, id, netns, capabilities }.delete();
                outcome = outcome.and(deleted.with_context(|| format!("cannot remove pod {pod}")));
            }
        }
        outcome
    }

    /// Sets up the pods that do not run yet, all nodes at once. Gives one outcome for each that was tried.
    pub fn start_missing(
        &mut self,
        cluster: &mut Simulation,
        agents: &[Agent],
        runtime: &Handle,
    ) -> Vec<Result<()>> {
        let mut queues: BTreeMap<usize, Vec<(&Pod, u64)>> = BTreeMap::new();
        for pod in cluster.pods().values().filter(|pod| !self.running.contains_key(&pod.name)) {
            if let Some(machine) = cluster.layout().machine(&pod.node) {
                self.sandboxes += 1;
                queues.entry(machine).or_default().push((pod, self.sandboxes));
            }
        }
        let work = |machine: usize, queue: Vec<(&Pod, u64)>| {
            let mut started = Vec::new();
            for (pod, id) in queue {
                let running = start(pod, id, machine, &agents[machine], runtime);
                let failed = running.is_err();
                let context = || format!("cannot start pod {} on {}", pod.name, pod.node);
                started.push(running.map(|running| (pod.name.clone(), running)).with_context(context));
                // The node's other pods would meet the same fate.
                if failed {
                    break;
                }
            }
            started
        };
        let started: Vec<_> = std::thread::scope(|scope| {
            let nodes: Vec<_> =
                queues.into_iter().map(|(node, queue)| scope.spawn(move || work(node, queue))).collect();
            nodes
                .into_iter()
                .flat_map(|node| node.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
                .collect()
        });
        let mut record = |(name, running): (ObjectName, Running)| {
            cluster.set_addresses(&name, running.host.addresses.clone());
            self.running.insert(name, running);
        };
        started.into_iter().map(|outcome| outcome.map(&mut record)).collect()
    }

    /// Opens and closes responders as the manifests now ask, and tells of those that could not open.
    pub fn adjust_responders(&self, cluster: &Simulation) -> Vec<String> {
        let mut warnings = Vec::new();
        for (pod, host) in cluster.pods().values().filter_map(|pod| Some((pod, self.host(&pod.name)?))) {
            let silent = pod.template.annotations.get(SILENT_ANNOTATION).map_or("", String::as_str);
            let is_silent =
                |port: u16| silent.split(',').map(str::trim).any(|it| it == "all" || it.parse() == Ok(port));
            let mut ports = cluster.ports_of(pod);
            ports.retain(|&(_, port)| !is_silent(port));
            for ((protocol, port), cause) in host.responders.lock().follow(host.netns(), &ports) {
                warnings.push(format!("pod {} has no responder on {port}/{protocol}: {cause}", pod.name));
            }
        }
        warnings
    }
}

fn start(pod: &Pod, id: u64, machine: usize, agent: &Agent, runtime: &Handle) -> Result<Running> {
    let (netns, addresses, sandbox) = if pod.template.host_network {
        (agent.node.netns.clone(), agent.node.addresses.clone(), None)
    } else {
        // The plugin would wait a long while for it.
        anyhow::ensure!(agent.pid().is_some(), "the node's agent is not running");
        let (netns, capabilities) = (Netns::create()?, capabilities(pod)?);
        let addresses =
            Sandbox { agent, pod: &pod.name, uid: &pod.uid, id, netns: &netns, capabilities: &capabilities }
                .add()?;
        (Arc::new(netns), addresses, Some((id, capabilities)))
    };
    let host = Host::new(&pod.name, &pod.node, netns, addresses, runtime);
    Ok(Running { host, uid: pod.uid.clone(), machine, sandbox })
}

/// Finds a pod by its name or its workload's. Without a namespace, `default` goes before all others.
pub fn find<'a>(cluster: &'a Simulation, query: &str) -> Result<&'a Pod> {
    let (namespace, name) =
        query.split_once('/').map_or((None, query), |(namespace, name)| (Some(namespace), name));
    let mut found: Vec<&Pod> = (cluster.pods().values())
        .filter(|pod| namespace.is_none_or(|namespace| namespace == pod.name.namespace))
        .filter(|pod| pod.name.name == name || pod.workload == name)
        .collect();
    found.sort_by_key(|pod| (pod.name.namespace != "default", pod.name.name != name));
    let query = podwire_model::Printable(query);
    let first =
        *found.first().with_context(|| format!("the lab has no pod, workload or host named {query}"))?;
    let elsewhere: Option<&Name> =
        found.iter().map(|pod| &pod.name.namespace).find(|it| **it != first.name.namespace);
    match elsewhere {
        Some(other) if first.name.namespace != "default" => {
            anyhow::bail!("{query} could be {}/{query} or {other}/{query}; say which", first.name.namespace)
        }
        _ => Ok(first),
    }
}
