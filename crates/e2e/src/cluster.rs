//! One cluster of `testbed/cluster`. Its hosts are `control`, `outside`, `node1`, `node2` and so on.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use serde_json::{Value, json};

use crate::{Netns, in_repository, output, output_with_input};

/// Reachable from the cluster's hosts only.
pub const API_SERVER: &str = "192.168.77.2:6443";
pub const DNS_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 10);

/// The IPv4 address of a host on the main subnet, and the IPv6 address that it has in a dual-stack cluster.
pub fn host_addresses(host: &str) -> [IpAddr; 2] {
    addresses_on(77, host)
}

fn addresses_on(subnet: u8, host: &str) -> [IpAddr; 2] {
    let number: u8 = match host.strip_prefix("node").and_then(|number| number.parse::<u8>().ok()) {
        Some(node) => 10 + node,
        None if host == "control" || host == "client" => 2,
        None => 1,
    };
    // The IPv6 address has the same digits, which there are hexadecimal.
    let digits = |n: u8| u16::from(n / 100) << 8 | u16::from(n / 10 % 10) << 4 | u16::from(n % 10);
    let v6 = Ipv6Addr::new(0xfd00, digits(subnet), 0, 0, 0, 0, 0, digits(number));
    [Ipv4Addr::new(192, 168, subnet, number).into(), v6.into()]
}

#[derive(Debug, Default, Clone)]
pub struct Options {
    pub nodes: usize,
    pub dual_stack: bool,
    /// No kubelet and no containerd: a node is a host and a Node object with pod ranges.
    pub control_plane_only: bool,
    /// The length of a node's IPv4 podCIDR, if not 24.
    pub node_mask: Option<u8>,
    pub no_pod_cidrs: bool,
    /// A kubelet's limit, if not 110.
    pub max_pods: Option<usize>,
    /// A kubelet starts a container again within a second, however often it has ended.
    pub quick_restarts: bool,
    /// So many of the nodes, the last, are on a second subnet. With any, there is a host `client` on a
    /// third, and `outside` routes between the three.
    pub far_nodes: usize,
    /// Where Kubernetes is installed, if not where the testbed would look.
    pub tools: Option<PathBuf>,
}

/// Taken down when dropped, and when this process ends in any other way.
pub struct Cluster {
    id: String,
    state: PathBuf,
    options: Options,
    undertaker: Option<Child>,
}

impl Cluster {
    /// Starts a cluster that has no network yet. `name` is a short word of a-z, unique in this process.
    pub fn up(name: &str, options: Options) -> Result<Cluster> {
        ensure!(geteuid().is_root(), "a cluster needs root; ./dev runs this through sudo");
        let id = format!("{name}{}", process::id());
        let state = env::temp_dir().join(format!("tb-{id}-state"));
        let mut cluster = Cluster { id, state, options, undertaker: None };

        // It waits for its input to close, in a process group that Ctrl-C does not reach.
        let mut undertaker = cluster.program(Path::new("sh"));
        undertaker.args(["-c", r#"read -r _; exec "$0" down"#]).arg(in_repository("testbed/cluster"));
        undertaker.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        cluster.undertaker = Some(undertaker.spawn()?);

        let mut up = cluster.command(&["up", "--nodes", &cluster.options.nodes.to_string()]);
        up.args(cluster.options.dual_stack.then_some("--dual-stack"));
        up.args(cluster.options.control_plane_only.then_some("--control-plane-only"));
        up.args(cluster.options.no_pod_cidrs.then_some("--no-pod-cidrs"));
        up.args(cluster.options.quick_restarts.then_some("--quick-restarts"));
        up.args(cluster.options.node_mask.iter().flat_map(|bits| ["--node-mask".into(), bits.to_string()]));
        up.args(cluster.options.max_pods.iter().flat_map(|pods| ["--max-pods".into(), pods.to_string()]));
        up.args(["--far-nodes", &cluster.options.far_nodes.to_string()]);
        output(&mut up).with_context(|| cluster.testbed(&["logs"]).unwrap_or_default())?;
        Ok(cluster)
    }

    fn program(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env("TESTBED_ID", &self.id).env("TESTBED_STATE", &self.state);
        command.envs(self.options.tools.iter().map(|tools| ("TESTBED_TOOLS", tools)));
        command
    }

    /// `testbed/cluster ARGUMENTS`, not yet run.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&in_repository("testbed/cluster"));
        command.args(arguments);
        command
    }

    /// The output of `testbed/cluster ARGUMENTS`.
    pub fn testbed(&self, arguments: &[&str]) -> Result<String> {
        output(&mut self.command(arguments))
    }

    pub fn nodes(&self) -> Vec<String> {
        (1..=self.options.nodes).map(|number| format!("node{number}")).collect()
    }

    /// As [`host_addresses`], for a host on any subnet.
    pub fn addresses_of(&self, host: &str) -> [IpAddr; 2] {
        let far = self.nodes().iter().rev().take(self.options.far_nodes).any(|node| node == host);
        match host {
            "client" => addresses_on(79, host),
            _ if far => addresses_on(78, host),
            _ => host_addresses(host),
        }
    }

    /// Every host sees this directory at the same path, and it goes when the cluster does.
    pub fn directory(&self) -> &Path {
        &self.state
    }

    /// The cluster administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.state.join("pki/admin.conf")
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        output(self.command(&["kubectl"]).args(arguments))
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<String> {
        output(self.command(&["helm"]).args(arguments))
    }

    /// `kubectl get ARGUMENTS -o json`
    pub fn get(&self, arguments: &[&str]) -> Result<Value> {
        let text = output(self.command(&["kubectl", "get", "-o", "json"]).args(arguments))?;
        Ok(serde_json::from_str(&text)?)
    }

    /// Creates or changes objects, in order. Fields that an earlier call set and this one lacks are removed.
    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        self.kubectl_on(objects, &["apply", "--server-side", "--force-conflicts"])
    }

    /// `kubectl ARGUMENTS -f OBJECTS`
    pub fn kubectl_on(&self, objects: &[Value], arguments: &[&str]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
        let mut kubectl = self.command(&["kubectl"]);
        output_with_input(kubectl.args(arguments).args(["-f", "-"]), list.as_bytes()).map(drop)
    }

    /// Runs a program on a host. `KUBECONFIG` is set, and Kubernetes' programs are on `PATH`.
    pub fn exec(&self, host: &str, program: &[&str]) -> Result<String> {
        output(self.command(&["exec", host]).args(program))
    }

    /// Starts a daemon, with an empty environment. Without a program, it is the same as last time.
    pub fn start(&self, host: &str, daemon: &str, program: &[&str]) -> Result<()> {
        output(self.command(&["start", host, daemon]).args(program)).map(drop)
    }

    /// Sends a signal such as `TERM` and waits for the daemon to end.
    pub fn stop(&self, host: &str, daemon: &str, signal: &str) -> Result<()> {
        self.testbed(&["stop", host, daemon, signal]).map(drop)
    }

    /// The pids, as `host` sees them, of its processes whose command lines start with `words`.
    pub fn processes(&self, host: &str, words: &[&str]) -> Result<Vec<String>> {
        let start = words.join("\0") + "\0";
        let is_one = |entry: &fs::DirEntry| {
            fs::read(entry.path().join("cmdline")).is_ok_and(|line| line.starts_with(start.as_bytes()))
        };
        let processes = fs::read_dir(self.path_on(host, "/proc")?)?.flatten().filter(is_one);
        Ok(processes.map(|entry| entry.file_name().to_string_lossy().into()).collect())
    }

    /// Sends those a signal such as `KILL`. There must be one.
    pub fn signal(&self, host: &str, words: &[&str], signal: &str) -> Result<()> {
        let pids = self.processes(host, words)?;
        ensure!(!pids.is_empty(), "{host} does not run {words:?}");
        output(self.command(&["exec", host, "kill", "-s", signal]).args(pids)).map(drop)
    }

    /// The nodes' resolver files name `outside`, and an agent calls its silence a fault.
    pub fn deny_outside_names(&self) -> Result<()> {
        let socket =
            self.network_of("outside")?.run(|| Ok(UdpSocket::bind((host_addresses("outside")[0], 53))?))?;
        thread::spawn(move || {
            let mut message = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut message) {
                // The question, with the flags of an answer that says NXDOMAIN.
                (message[2], message[3]) = (message[2] | 0x80, 0x83);
                let _ = socket.send_to(&message[..length], client);
            }
        });
        Ok(())
    }

    pub fn log(&self, host: &str, daemon: &str) -> Result<String> {
        self.testbed(&["logs", host, daemon])
    }

    /// Where a host's absolute `path` is seen from here.
    pub fn path_on(&self, host: &str, path: &str) -> Result<PathBuf> {
        Ok(format!("/proc/{}/root{path}", self.recorded_pid(host, "init")?).into())
    }

    /// A daemon's directory in its host's `/proc`, for its `status` and `stat`.
    pub fn proc_of(&self, host: &str, daemon: &str) -> Result<PathBuf> {
        self.path_on(host, &format!("/proc/{}", self.recorded_pid(host, &format!("daemons/{daemon}"))?))
    }

    fn recorded_pid(&self, host: &str, name: &str) -> Result<u32> {
        let path = self.state.join(format!("hosts/{host}/{name}.pid"));
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(text.split(' ').next().unwrap_or_default().parse()?)
    }

    pub fn network_of(&self, host: &str) -> Result<Netns> {
        Netns::open(Path::new(&format!("/run/netns/tb-{}-{host}", self.id)))
    }

    /// The network of the running pod on `node` that has `address`.
    pub fn network_of_pod(&self, node: &str, address: IpAddr) -> Result<Netns> {
        fs::read_dir(self.path_on(node, "/run/netns")?)?
            .filter_map(|entry| Netns::open(&entry.ok()?.path()).ok())
            .find(|netns| netns.run(|| Ok(UdpSocket::bind((address, 0))?)).is_ok())
            .with_context(|| format!("no pod on {node} has the address {address}"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes the undertaker's input first.
        let ended = self.undertaker.take().map(|mut undertaker| undertaker.wait());
        if !matches!(ended, Some(Ok(status)) if status.success()) {
            eprintln!("the cluster may still be up; run: sudo TESTBED_ID={} testbed/cluster down", self.id);
        }
    }
}
