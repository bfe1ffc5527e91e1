//! A pod's first moments. Each pod sends one datagram to a forbidden port as its first act, and then one
//! to an allowed port: no repeat can hide a rule that came late.

use std::collections::BTreeMap;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use super::{policy, tidily};
use crate::objects::{self, NAMESPACE};
use crate::probe::Host;
use crate::world::World;

/// Hears pods say their names.
struct Witness {
    socket: UdpSocket,
    address: SocketAddr,
    heard: BTreeMap<String, Instant>,
}

impl Witness {
    fn on(host: &Host) -> Result<Witness> {
        let socket = host.network.run(|| Ok(UdpSocket::bind((host.addresses[0], 0))?))?;
        socket.set_nonblocking(true)?;
        Ok(Witness { address: socket.local_addr()?, socket, heard: BTreeMap::new() })
    }

    /// For bash.
    fn greeting(&self) -> String {
        format!("echo -n $HOSTNAME >/dev/udp/{}/{}", self.address.ip(), self.address.port())
    }

    fn listen(&mut self) -> Vec<&str> {
        let mut buffer = [0; 64];
        while let Ok(length) = self.socket.recv(&mut buffer) {
            self.heard.entry(String::from_utf8_lossy(&buffer[..length]).into()).or_insert_with(Instant::now);
        }
        self.heard.keys().map(String::as_str).collect()
    }
}

/// Pods labelled `app=APP` may reach one witness, and not the other.
struct Trial<'a> {
    world: &'a World,
    app: &'a str,
    allowed: Witness,
    forbidden: Witness,
}

impl<'a> Trial<'a> {
    fn new(world: &'a World, app: &'a str) -> Result<Trial<'a>> {
        load_bash(world)?;
        Ok(Trial {
            world,
            app,
            allowed: Witness::on(&world.outside)?,
            forbidden: Witness::on(&world.outside)?,
        })
    }

    fn isolate(&self) -> Result<()> {
        let egress = json!([{"ports": [{"protocol": "UDP", "port": self.allowed.address.port()}]}]);
        let spec = json!({"podSelector": {"matchLabels": {"app": self.app}}, "egress": egress});
        self.world.cluster.apply(&[policy(Some(NAMESPACE), self.app, spec)])
    }

    fn pod(&self, name: &str, node: &str) -> Value {
        let script = format!("{}; {}", self.forbidden.greeting(), self.allowed.greeting());
        let mut pod = objects::pod(name, node, self.app);
        pod["spec"]["initContainers"] = json!([bash("first", &script)]);
        pod
    }

    fn expect(&mut self, pods: &[&str]) -> Result<()> {
        eventually(120, "the pods' allowed datagrams", || {
            let heard = self.allowed.listen();
            ensure!(heard == pods, "they came from {heard:?}");
            Ok(())
        })?;
        let escaped = self.forbidden.listen();
        ensure!(escaped.is_empty(), "{escaped:?} ran before policy held");
        Ok(())
    }
}

fn load_bash(world: &World) -> Result<()> {
    world.cluster.testbed(&["image", "bash:test", "--busybox", "/bin/bash"]).map(drop)
}

fn bash(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "bash:test", "args": ["-c", script]})
}

fn remove(world: &World, pods: &[Value]) -> Result<()> {
    world.cluster.kubectl_on(pods, &["delete", "--wait=false"])
}

pub fn f26_an_init_container_starts_under_policy(world: &World) -> Result<()> {
    tidily(world, || {
        let mut trial = Trial::new(world, "eager")?;
        trial.isolate()?;
        let names = ["eager-1", "eager-2", "eager-3", "eager-4", "eager-5", "eager-6"];
        let nodes = world.nodes.iter().cycle();
        let pods: Vec<Value> =
            names.iter().zip(nodes).map(|(name, node)| trial.pod(name, &node.name)).collect();
        world.cluster.apply(&pods)?;
        trial.expect(&names)?;
        remove(world, &pods)
    })
}

pub fn f26_pods_wait_for_an_agent_that_missed_their_policy(world: &World) -> Result<()> {
    tidily(world, || {
        let mut trial = Trial::new(world, "patient")?;
        let (node, container, _) = world.agents()?.pop().context("there is no agent")?;
        let signal = |signal| {
            world
                .cluster
                .exec(&node, &["ctr", "-n", "k8s.io", "tasks", "kill", "--signal", signal, &container])
        };
        let names = ["patient-1", "patient-2"];
        let pods = names.map(|name| trial.pod(name, &node));
        signal("SIGSTOP")?;
        let created = trial.isolate().and_then(|()| world.cluster.apply(&pods));
        // More than a pod needs to start.
        thread::sleep(Duration::from_secs(4));
        let early = trial.allowed.listen().len();
        signal("SIGKILL")?;
        created?;
        ensure!(early == 0, "{early} pods started without their node's agent");
        trial.expect(&names)?;
        remove(world, &pods)
    })
}

pub fn pol_18_a_static_pod_starts_under_policy(world: &World) -> Result<()> {
    tidily(world, || {
        let mut trial = Trial::new(world, "static")?;
        trial.isolate()?;
        let file = world.cluster.path_on("node2", "/etc/kubernetes/manifests/static.json")?;
        // The kubelet skips names that start with a dot.
        let draft = file.with_file_name(".draft");
        fs::write(&draft, trial.pod("static", "node2").to_string())?;
        fs::rename(draft, &file)?;
        let outcome = trial.expect(&["static-node2"]);
        fs::remove_file(file)?;
        outcome
    })
}

/// Other nodes learn a pod's address from its status, which the kubelet writes once a container runs.
pub fn pol_18_another_node_admits_a_new_pod_a_moment_later(world: &World) -> Result<()> {
    tidily(world, || {
        load_bash(world)?;
        let (mut open, mut guarded) = (Witness::on(&world.outside)?, Witness::on(&world.web[1])?);
        let ingress = json!([{"from": [{"podSelector": {"matchLabels": {"app": "new"}}}]}]);
        let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}, "ingress": ingress});
        world.cluster.apply(&[policy(Some(NAMESPACE), "from-new", spec)])?;
        let script = format!("while :; do {}; {}; usleep 10000; done", open.greeting(), guarded.greeting());
        let mut delays = Vec::new();
        for name in ["new-1", "new-2", "new-3", "new-4", "new-5"] {
            let mut pod = [objects::pod(name, "node1", "new")];
            pod[0]["spec"]["containers"] = json!([bash("main", &script)]);
            world.cluster.apply(&pod)?;
            let deadline = Instant::now() + Duration::from_secs(90);
            while !(open.listen().contains(&name) & guarded.listen().contains(&name)) {
                ensure!(Instant::now() < deadline, "{name} was never admitted");
                thread::sleep(Duration::from_millis(2));
            }
            delays.push(guarded.heard[name].saturating_duration_since(open.heard[name]).as_millis());
            remove(world, &pod)?;
        }
        delays.sort_unstable();
        eprint!("(admitted {delays:?} ms after their first packet) ");
        Ok(())
    })
}
