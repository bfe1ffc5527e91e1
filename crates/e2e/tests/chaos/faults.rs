//! Each kind of fault: how it is dealt, and how it ends.

use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;

use crate::audit;
use crate::cast::NODES;
use crate::journal::{Harm, Incident, Window};
use crate::traffic::PACE;
use crate::world::World;

pub const AGENT: &[&str] = &["podwire", "agent"];
/// With this variable, agents behave as before Linux 6.9.
pub const UNOWNED_TABLES: &str = "PODWIRE_UNOWNED_TABLES";
const CONTROLLER: &[&str] = &["podwire", "controller"];
const KUBELET: &[&str] = &["kubelet"];
/// Where tables have no owner, a running agent has this long to put them back.
const REPAIR: Duration = Duration::from_secs(2);

/// Of two at once, the earlier here is dealt first, and ends first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillController,
    StopApiServer,
    Flush,
    /// The kubelet starts another at once.
    KillAgent,
    /// The kubelet is paused, so the node goes on with what it knew.
    KeepAgentDead,
    FlushWithAgentDead,
    Reboot,
}

use Fault::*;

pub const FAULTS: [Fault; 7] =
    [KillController, StopApiServer, Flush, KillAgent, KeepAgentDead, FlushWithAgentDead, Reboot];

pub struct Blow {
    fault: Fault,
    node: &'static str,
    dealt: Instant,
}

/// The time for which a flush may have left a node without rules.
pub struct Gap {
    pub window: Window,
    /// When an agent was there to end it.
    agent_came: Instant,
}

impl Fault {
    pub fn deal(self, world: &mut World, node: &'static str) -> Result<Blow> {
        match self {
            KillController | StopApiServer => world.note(format_args!("{self:?}")),
            _ => world.note(format_args!("{self:?} on {node}")),
        }
        if self == Reboot {
            world.traffic.stop(|lane| lane.barrier.is_none() && lane.nodes.iter().any(|it| it == node));
            world.traffic.dismiss(node);
            let lost = world.pods.values().filter(|pod| pod.node == node).map(|pod| pod.name.clone());
            lost.collect::<Vec<_>>().iter().for_each(|name| world.withdraw(name));
        }
        let cluster = &world.cluster;
        if matches!(self, KeepAgentDead | FlushWithAgentDead) {
            cluster.signal(node, KUBELET, "STOP")?;
            cluster.signal(node, AGENT, "KILL")?;
            eventually(30, "the agent's own tables to go", || {
                let tables = cluster.exec(node, &["nft", "list", "tables"])?;
                ensure!(!tables.contains("podwire-agent"), "there are {tables}");
                Ok(())
            })?;
        }
        if self == FlushWithAgentDead {
            // The agent may just have raised the epoch. Only a connection that was judged since outlasts the rules.
            sleep(2 * PACE);
        }
        let dealt = Instant::now();
        match self {
            KillController => eventually(60, "a controller", || {
                let runs =
                    |node: &&str| cluster.processes(node, CONTROLLER).is_ok_and(|pids| !pids.is_empty());
                cluster.signal(NODES.into_iter().find(runs).context("none runs")?, CONTROLLER, "KILL")
            })?,
            StopApiServer => cluster.stop("control", "kube-apiserver", "KILL")?,
            Flush | FlushWithAgentDead => drop(cluster.exec(node, &["nft", "flush", "ruleset"])?),
            KillAgent => cluster.signal(node, AGENT, "KILL")?,
            KeepAgentDead => {}
            Reboot => drop(cluster.testbed(&["reboot", node])?),
        }
        Ok(Blow { fault: self, node, dealt })
    }
}

impl Blow {
    pub fn end(self, world: &World) -> Result<Option<Gap>> {
        let (cluster, Blow { fault, node, dealt }) = (&world.cluster, self);
        let gap = |agent_came, end| {
            let window =
                Window { node: node.into(), span: dealt..end, excuses: &[Harm::Leak, Harm::Failure] };
            Ok(Some(Gap { window, agent_came }))
        };
        match fault {
            StopApiServer => {
                cluster.start("control", "kube-apiserver", &[])?;
                eventually(120, "the API server", || cluster.kubectl(&["get", "--raw=/readyz"]))?;
                // Its watches back off further with each outage, until EndpointSlices come minutes late.
                // In a real cluster it would have lost its lease, and ended.
                cluster.stop("control", "kube-controller-manager", "KILL")?;
                cluster.start("control", "kube-controller-manager", &[])?;
                world.note("the API server is back");
            }
            Flush if !tables_have_owners()? => return gap(dealt, dealt + REPAIR),
            KeepAgentDead => cluster.signal(node, KUBELET, "CONT")?,
            FlushWithAgentDead => {
                cluster.signal(node, KUBELET, "CONT")?;
                while cluster.processes(node, AGENT)?.is_empty() {
                    ensure!(dealt.elapsed().as_secs() < 300, "the kubelet starts no agent on {node}");
                    sleep(Duration::from_millis(20));
                }
                let agent_came = Instant::now();
                eventually(120, "the new agent", || audit::ready_agent(cluster, node))?;
                return gap(agent_came, Instant::now());
            }
            KillController | Flush | KillAgent | Reboot => {}
        }
        Ok(None)
    }
}

impl Gap {
    pub fn measure(&self, incidents: &[Incident]) -> String {
        let of = |harm| incidents.iter().filter(move |it| it.harm == harm && self.window.covers(it));
        let last = of(Harm::Leak).map(|it| it.span.start).max().unwrap_or(self.window.span.start);
        format!(
            "{} had no policy for {:.2?}, {:.2?} of it with an agent; {} leaks, {} failed questions",
            self.window.node,
            last - self.window.span.start,
            last - self.agent_came,
            of(Harm::Leak).count(),
            of(Harm::Failure).count(),
        )
    }
}

fn tables_have_owners() -> Result<bool> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let numbers = release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
    Ok(numbers.ge([6, 9]) && env::var_os(UNOWNED_TABLES).is_none())
}
