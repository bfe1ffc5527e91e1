//! podwire on a cluster: its image, its chart and its command line.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{API_SERVER, Cluster, in_repository};

/// Selects the agents' pods, in `kube-system`.
pub const AGENTS: &str = "--selector=app.kubernetes.io/name=podwire-agent";

/// What `./dev test cluster` has built: the path in `variable`, or else `default` in the checkout.
pub fn built(variable: &str, default: &str) -> Result<String> {
    let path = env::var_os(variable).map_or_else(|| in_repository(default), PathBuf::from);
    ensure!(path.exists(), "{} is missing; run these tests with ./dev test cluster", path.display());
    Ok(path.display().to_string())
}

impl Cluster {
    pub fn load_podwire(&self) -> Result<()> {
        self.testbed(&["load", &built("PODWIRE_IMAGE", "dist/podwire-image.tar")?]).map(drop)
    }

    /// `helm install` or `helm upgrade`, to the default values and these. It waits for the agents.
    pub fn helm_podwire(&self, verb: &str, values: &[&str]) -> Result<()> {
        self.helm_chart(&in_repository("charts/podwire"), verb, values)
    }

    /// The same with another release's chart.
    pub fn helm_chart(&self, chart: &Path, verb: &str, values: &[&str]) -> Result<()> {
        let chart = chart.display().to_string();
        let required = format!("--set=image.repository=podwire,image.tag=dev,apiServer={API_SERVER}");
        self.helm(&[&[verb, "podwire", &chart, "-n", "kube-system", &required], values].concat())?;
        self.wait_for_agents()
    }

    pub fn wait_for_agents(&self) -> Result<()> {
        self.kubectl(&["-n", "kube-system", "rollout", "status", "daemonset/podwire-agent", "--timeout=120s"])
            .map(drop)
    }

    /// The command line, as an administrator would run it: away from the nodes, with a kubeconfig.
    pub fn podwire(&self, arguments: &[&str]) -> Result<Command> {
        let binary = built("PODWIRE_BINARY", "dist/podwire")?;
        Ok(self.command(&[&["exec", "control", &binary], arguments].concat()))
    }

    /// One request on the agent's socket, and its reply.
    pub fn ask_agent(&self, node: &str, request: &Value) -> Result<Value> {
        let mut socket = UnixStream::connect(self.path_on(node, "/run/podwire/agent.sock")?)
            .with_context(|| format!("no agent listens on {node}"))?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        socket.write_all(format!("{request}\n").as_bytes())?;
        Ok(serde_json::from_str(&BufReader::new(socket).lines().next().context("no reply")??)?)
    }

    /// For a failed test's message: all pods, and the last lines of each agent.
    pub fn agent_logs(&self) -> String {
        let pods = ["get", "pods", "--all-namespaces", "-o=wide"];
        let logs = ["logs", "-n", "kube-system", AGENTS, "--prefix", "--tail=12", "--ignore-errors"];
        [&pods[..], &logs]
            .map(|arguments| self.kubectl(arguments).unwrap_or_else(|error| error.to_string()))
            .concat()
    }
}
