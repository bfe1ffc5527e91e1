//! How the command line reaches agents: it finds their pods, and runs a command in them.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess};
use podwire_model::facts::AGENT_LABEL;
use podwire_model::{Kind, Name, ObjectName};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::Api;
use super::error::{Error, Result, Rule, root_cause};
use super::list::{EVERYTHING, Freshness, List};
use crate::wire::{Encoded, Meta};

pub const AGENT_CONTAINER: &str = "agent";
const MAX_OUTPUT_MIB: u64 = 512;
const PIPE_BYTES: usize = 64 * 1024;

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
        let mut process = self.start(pod, command, false).await?;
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

    /// Starts a command there that goes on printing. Its input closes when this end goes away, and it must
    /// then end by itself: a runtime does not stop it.
    pub async fn spawn(&self, pod: &AgentPod, command: &[&str]) -> Result<(impl AsyncRead + use<>, Running)> {
        let mut process = self.start(pod, command, true).await?;
        let output = process.stdout().ok_or_else(|| Error::Exec("the command has no output".into()))?;
        Ok((output, Running(process)))
    }

    async fn start(&self, pod: &AgentPod, command: &[&str], stdin: bool) -> Result<AttachedProcess> {
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &pod.name.namespace);
        let streams = AttachParams::default().container(&pod.container).stdin(stdin);
        let streams = streams.max_stdout_buf_size(PIPE_BYTES).max_stderr_buf_size(PIPE_BYTES);
        let started = pods.exec(&pod.name.name, command.iter().copied(), &streams).await;
        started.map_err(|error| match error {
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
        })
    }
}

/// Dropping it hangs up.
pub struct Running(AttachedProcess);

impl Running {
    /// Its standard error, once its output has ended.
    pub async fn last_words(&mut self) -> String {
        String::from_utf8_lossy(&collect(self.0.stderr()).await.unwrap_or_default()).trim().to_owned()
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
