//! Where the agents are: behind a socket, in a lab, or in a cluster's pods.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use podwire_model::control::Request;
use podwire_model::facts::{Facts, Phase};
use podwire_model::{Name, Printable};
use podwire_source::api::{AGENT_CONTAINER, AgentPod, Api, Options};

use super::{Agents, Failure, Way, pick_status, socket, understand, within};
use crate::cli::page::some_of;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Which agents (by default: this machine's, else a running lab's, else the cluster's)"
)]
pub struct Whereabouts {
    /// Ask only this node
    #[arg(long, global = true, value_name = "NAME")]
    node: Option<Name>,
    /// Ask the agent that listens on this socket
    #[arg(long, global = true, value_name = "PATH", conflicts_with_all = ["lab", "kubeconfig", "context"])]
    socket: Option<PathBuf>,
    /// Ask the agents of this lab
    #[arg(long, global = true, value_name = "NAME", conflicts_with_all = ["kubeconfig", "context"])]
    lab: Option<String>,
    /// Ask the cluster in this kubeconfig
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Ask the cluster of this kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// How long to wait for each answer
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 15)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
}

impl Whereabouts {
    pub async fn find(&self) -> Result<Agents> {
        Ok(self.find_among_all().await?.0)
    }

    /// Those that are meant, and all that are in the same place.
    pub async fn find_among_all(&self) -> Result<(Agents, Agents)> {
        let mut agents = self.find_all().await?;
        agents.nodes.sort_by(|a, b| a.0.cmp(&b.0));
        let all = agents.clone();
        let names: Vec<Name> = agents.nodes.iter().map(|(name, _)| name.clone()).collect();
        ensure!(!names.is_empty(), "there are no nodes {}", Printable(&agents.place));
        if let Some(node) = &self.node {
            agents.nodes.retain(|(name, _)| name == node);
            let complaint = format!("there is no node {node} {}, only {}", agents.place, some_of(&names));
            ensure!(!agents.nodes.is_empty(), "{}", Printable(&complaint));
        }
        Ok((agents, all))
    }

    pub fn includes(&self, node: &Name) -> bool {
        self.node.as_ref().is_none_or(|only| only == node)
    }

    /// All that are there now. Only a cluster's agents move.
    pub async fn find_again(&self, before: &Agents) -> Result<Agents> {
        match before
            .nodes
            .iter()
            .find_map(|(_, way)| if let Way::Exec(api, _) = way { Some(api) } else { None })
        {
            Some(api) => self.in_cluster(Api::clone(api)).await,
            None => Ok(before.clone()),
        }
    }

    async fn find_all(&self) -> Result<Agents> {
        if let Some(path) = &self.socket {
            return Ok(self.behind(path.clone()).await);
        }
        if self.lab.is_some() {
            return self.in_lab();
        }
        if self.kubeconfig.is_some() || self.context.is_some() {
            return self.in_cluster(self.connect().await?).await;
        }
        if socket::local().exists() {
            let local = self.behind(socket::local()).await;
            if local.nodes.iter().any(|(name, _)| self.node.as_ref().is_none_or(|node| node == name)) {
                return Ok(local);
            }
        }
        let lab = self.in_lab()?;
        if !lab.nodes.is_empty() {
            return Ok(lab);
        }
        let api = self.connect().await.context("found neither an agent on this machine nor a running lab")?;
        self.in_cluster(api).await
    }

    fn agents(&self, place: String, nodes: Vec<(Name, Way)>) -> Agents {
        Agents { place, nodes, timeout: self.timeout() }
    }

    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }

    /// Only the agent knows its node's name.
    async fn behind(&self, path: PathBuf) -> Agents {
        let place = format!("at {}", path.display());
        let reply = within(self.timeout(), socket::ask(&path, &Request::Status)).await;
        let node = match reply.and_then(|line| understand(&line, pick_status)) {
            Ok(status) => (status.node, Way::Socket(path)),
            Err(error) => {
                let name = self.node.clone().unwrap_or_else(|| "(unknown)".into());
                (name, Way::None(Failure::Unreachable(format!("{error:#}"))))
            }
        };
        self.agents(place, vec![node])
    }

    fn in_lab(&self) -> Result<Agents> {
        let sockets = podwire_lab::agent_sockets(self.lab.as_deref())?;
        let place = self.lab.as_ref().map_or("in the lab".into(), |name| format!("in the lab {name}"));
        Ok(self.agents(place, sockets.into_iter().map(|(node, path)| (node, Way::Socket(path))).collect()))
    }

    async fn connect(&self) -> Result<Api> {
        let options =
            Options { server: None, kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        Ok(Api::connect(options).await?)
    }

    async fn in_cluster(&self, api: Api) -> Result<Agents> {
        let place = format!("in the cluster at {}", api.location());
        let listed =
            within(self.timeout(), async { Ok(tokio::try_join!(api.node_names(), api.agent_pods())?) });
        let (nodes, pods) = listed.await.with_context(|| format!("cannot look for agents {place}"))?;
        Ok(Agents::in_pods(api, nodes, pods, self.timeout()))
    }
}

impl Agents {
    pub fn of_lab(name: &str, timeout: Duration) -> Result<Agents> {
        Ok(Agents::at_sockets(name, podwire_lab::agent_sockets(Some(name))?, timeout))
    }

    pub fn at_sockets(lab: &str, sockets: Vec<(Name, PathBuf)>, timeout: Duration) -> Agents {
        let mut nodes: Vec<_> = sockets.into_iter().map(|(node, path)| (node, Way::Socket(path))).collect();
        nodes.sort_by(|a, b| a.0.cmp(&b.0));
        Agents { place: format!("in the lab {lab}"), nodes, timeout }
    }

    /// Nothing if the facts show no agent's pod.
    pub fn of_cluster(api: Api, facts: &Facts, timeout: Duration) -> Option<Agents> {
        let pods: Vec<AgentPod> = (facts.pods.iter().filter(|pod| pod.is_agent() && !pod.node.is_empty()))
            .map(|pod| AgentPod {
                name: pod.name.clone(),
                node: pod.node.clone(),
                container: AGENT_CONTAINER.into(),
                running: pod.phase == Phase::Running,
                leaving: pod.terminating,
            })
            .collect();
        let nodes = match &facts.nodes[..] {
            [] => pods.iter().map(|pod| pod.node.clone()).collect(),
            nodes => nodes.iter().map(|node| node.name.clone()).collect(),
        };
        (!pods.is_empty()).then(|| Agents::in_pods(api, nodes, pods, timeout))
    }

    fn in_pods(api: Api, nodes: Vec<Name>, pods: Vec<AgentPod>, timeout: Duration) -> Agents {
        let way = |pod: Option<AgentPod>| match pod {
            Some(pod) if pod.running => Way::Exec(Box::new(api.clone()), pod),
            Some(AgentPod { name, .. }) => Way::None(Failure::Unreachable(format!(
                "the agent's pod is not running; see `kubectl describe pod -n {} {}`",
                name.namespace, name.name
            ))),
            None => Way::None(Failure::NoAgent),
        };
        let nodes = pair(nodes, pods).into_iter().map(|(node, pod)| (node, way(pod))).collect();
        Agents { place: format!("in the cluster at {}", api.location()), nodes, timeout }
    }
}

/// Each node with the pod that is most likely to answer; in a rollout it may have two.
fn pair(nodes: Vec<Name>, mut pods: Vec<AgentPod>) -> BTreeMap<Name, Option<AgentPod>> {
    let mut pairs: BTreeMap<_, _> = nodes.into_iter().map(|node| (node, None)).collect();
    pods.sort_by_key(|pod| (pod.running, !pod.leaving));
    for pod in pods {
        if let Some(best) = pairs.get_mut(&pod.node) {
            *best = Some(pod);
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use podwire_model::ObjectName;

    use super::*;

    #[test]
    fn each_node_gets_its_best_pod_and_a_pod_of_a_removed_node_is_ignored() {
        let pod = |name: &str, node: &str, running, leaving| AgentPod {
            name: ObjectName::new("kube-system", name),
            node: node.into(),
            container: "agent".into(),
            running,
            leaving,
        };
        let pods = vec![
            pod("a-new", "a", true, false),
            pod("a-old", "a", true, true),
            pod("b-old", "b", true, true),
            pod("b-new", "b", false, false),
            pod("orphan", "gone", true, false),
        ];
        let pairs = pair(["a", "b", "c"].map(Name::from).into(), pods);
        let chosen: Vec<_> =
            pairs.values().map(|pod| pod.as_ref().map(|pod| pod.name.name.as_str())).collect();
        assert_eq!(chosen, [Some("a-new"), Some("b-old"), None]);
    }
}
