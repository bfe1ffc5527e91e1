//! How the command line reaches agents: it finds their pods, and runs a command in them.

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use podwire_model::{Kind, Name, ObjectName};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Api;
use super::error::{Error, Result, Rule, root_cause};
use super::list::{EVERYTHING, Freshness, List};
use crate::wire::{Encoded, Meta};

const AGENT_LABEL: &str = "app.kubernetes.io/name=podwire-agent";
const AGENT_CONTAINER: &str = "agent";
const MAX_OUTPUT_MIB: u64 = 512;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentPod {
    pub name: ObjectName,
    pub node: Name,
    pub container: String,
    pub running: bool,
    /// Being deleted, perhaps with its successor beside it.
    pub leaving: bool,
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: Vec<u8>,
    /// The command's own words, or else the runtime's about why it failed.
    pub stderr: String,
}

#[derive(Message)]
struct WirePod {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Spec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(string, tag = "10")]
    node_name: String,
    #[prost(bool, tag = "11")]
    host_network: bool,
}

#[derive(Message)]
struct Container {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "1")]
    phase: String,
}

impl Api {
    pub async fn node_names(&self) -> Result<Vec<Name>> {
        let mut list = List::open(self, Kind::Node, EVERYTHING, &Freshness::Latest).await?;
        let mut names = Vec::new();
        while let Some(item) = list.next().await? {
            names.push(Meta::salvage(item.encoded()).name.into());
        }
        Ok(names)
    }

    /// In any namespace.
    pub async fn agent_pods(&self) -> Result<Vec<AgentPod>> {
        let mut list =
            List::open(self, Kind::Pod, ("labelSelector", AGENT_LABEL), &Freshness::Latest).await?;
        let mut pods = Vec::new();
        while let Some(item) = list.next().await? {
            if let Encoded::Protobuf(bytes) = item.encoded() {
                pods.extend(WirePod::decode(bytes).ok().and_then(agent));
            }
        }
        Ok(pods)
    }

    /// Runs a command in the agent's container and collects what it prints. The caller sets the deadline.
    pub async fn exec(&self, pod: &AgentPod, command: &[&str]) -> Result<Output> {
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &pod.name.namespace);
        let streams = AttachParams::default().container(&pod.container).max_stdout_buf_size(64 * 1024);
        let started = pods.exec(&pod.name.name, command.iter().copied(), &streams).await;
        let mut process = started.map_err(|error| match error {
            kube::Error::Api(status) => {
                // A WebSocket begins as a GET. Servers ask for `get`, and newer ones for `create` as well.
                let verb = if status.message.contains("cannot get") { "get" } else { "create" };
                Error::from_status(
                    Rule { verb, group: "", resource: "pods/exec" },
                    status.code,
                    &status.message,
                )
            }
            error => self.unreachable(root_cause(&error)),
        })?;
        let status = process.take_status();
        let (stdout, stderr) = tokio::try_join!(collect(process.stdout()), collect(process.stderr()))?;
        let status = match status {
            Some(status) => status.await,
            None => None,
        };
        let status =
            status.ok_or_else(|| Error::Interrupted("the command's exit status never came".into()))?;
        let stderr = String::from_utf8_lossy(&stderr).trim().to_owned();
        Ok(Output {
            success: status.status.as_deref() == Some("Success"),
            stdout,
            stderr: if stderr.is_empty() { status.message.unwrap_or_default() } else { stderr },
        })
    }
}

/// Anyone can put the label on a pod, but a pod outside the host's network is no agent.
fn agent(WirePod { metadata, spec, status }: WirePod) -> Option<AgentPod> {
    let container = spec.containers.iter().find(|container| container.name == AGENT_CONTAINER);
    let container = container.or(spec.containers.first())?.name.clone();
    (spec.host_network && !spec.node_name.is_empty()).then(|| AgentPod {
        name: ObjectName::new(&metadata.namespace, &metadata.name),
        node: spec.node_name.into(),
        container,
        running: status.phase == "Running",
        leaving: metadata.deletion_timestamp.is_some(),
    })
}

async fn collect(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream {
        let mut stream = stream.take(MAX_OUTPUT_MIB << 20);
        stream.read_to_end(&mut bytes).await.map_err(|error| Error::Interrupted(error.to_string()))?;
        if stream.limit() == 0 {
            return Err(Error::Exec(format!(
                "the command printed more than the limit of {MAX_OUTPUT_MIB} MiB"
            )));
        }
    }
    Ok(bytes)
}
