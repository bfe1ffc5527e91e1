//! Rounds of churn and faults. After each, the cluster must settle with no harm done.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::cast::NODES;
use crate::faults::{AGENT, FAULTS, Fault};
use crate::release::Release;
use crate::world::{World, setting};
use crate::{audit, churn};

/// Its agent is never killed, or it could hide a leak of memory.
const SPARED: &str = NODES[0];

pub fn run(world: &mut World) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(60 * setting("PODWIRE_MINUTES", 0)?);
    ensure!(world.release == Release::Current, "chaos needs release::upgrade to run before it");
    let reuses = world.reuses;
    let mut usages = Vec::new();
    // However short the run, it deals one whole deck.
    while usages.is_empty() || Instant::now() < end {
        let mut deck = FAULTS;
        deck.shuffle(&mut world.dice);
        let whole = usages.is_empty();
        for faults in deck.chunks_mut(2).take_while(|_| whole || Instant::now() < end) {
            faults.sort();
            round(world, faults)?;
            let usage = Usage::of(world)?;
            world.note(format_args!("the agent on {SPARED} has {usage:?}"));
            usages.push(usage);
        }
    }
    ensure!(world.reuses > reuses, "no address was used twice");
    new_agents_find_nothing_to_change(world)?;

    let began = Instant::now();
    churn::remove_policies(world)?;
    world.traffic.await_round(true)?;
    world.show_that_only_policy_forbids(began)?;
    world.note(format_args!("{} addresses went to a further pod", world.reuses));
    has_not_grown(&usages)
}

/// The log of flows fills up at first, so the second half of the run has the narrower limit.
fn has_not_grown(usages: &[Usage]) -> Result<()> {
    let last = usages.last().context("no round was played")?;
    for (earlier, slack) in [(&usages[0], 4096), (&usages[(usages.len() - 1) / 2], 1536)] {
        let is_level = last.kilobytes <= earlier.kilobytes + slack && last.files <= earlier.files + 8;
        ensure!(
            is_level && last.pid == earlier.pid,
            "the agent on {SPARED} went from {earlier:?} to {last:?}"
        );
    }
    Ok(())
}

fn round(world: &mut World, faults: &[Fault]) -> Result<()> {
    let change = |world: &mut World| churn::services(world).and_then(|()| churn::policies(world));
    let changes_first = world.dice.random_bool(0.3) || faults.contains(&Fault::StopApiServer);
    let mut nodes = [NODES[1], NODES[2]];
    nodes.shuffle(&mut world.dice);
    if changes_first {
        change(world)?;
    }
    churn::pods(world)?;
    // So that a fault finds the pods at any stage of their start and end.
    sleep(Duration::from_millis(world.dice.random_range(0..1200)));
    let blows = faults.iter().zip(nodes).map(|(fault, node)| fault.deal(world, node));
    let blows = blows.collect::<Result<Vec<_>>>()?;
    if !changes_first {
        change(world)?;
    }
    sleep(Duration::from_millis(world.dice.random_range(1000..3000)));
    let gaps =
        blows.into_iter().filter_map(|blow| blow.end(world).transpose()).collect::<Result<Vec<_>>>()?;
    world.settle()?;
    let windows: Vec<_> = gaps.iter().map(|gap| gap.window.clone()).collect();
    let incidents = world.traffic.journal.judge(&windows)?;
    gaps.iter().for_each(|gap| world.note(gap.measure(&incidents)));
    Ok(())
}

/// A new agent works the Tables out from nothing, and writes whatever the kernel has otherwise. So this
/// finds all that the long row of small changes got wrong or left behind.
fn new_agents_find_nothing_to_change(world: &mut World) -> Result<()> {
    let before = NODES.map(|node| audit::kernel_of(&world.cluster, node));
    world.note("KillAgent on every node");
    NODES.into_iter().try_for_each(|node| world.cluster.signal(node, AGENT, "KILL"))?;
    world.settle()?;
    for (node, before) in NODES.into_iter().zip(before) {
        let (before, after) = (before?, audit::kernel_of(&world.cluster, node)?);
        let [gone, new] =
            [(&before, &after), (&after, &before)].map(|(a, b)| Vec::from_iter(a.difference(b)));
        ensure!(before == after, "a new agent on {node} removed {gone:#?} and added {new:#?}");
    }
    world.traffic.journal.judge(&[]).map(drop)
}

#[derive(Debug)]
struct Usage {
    pid: String,
    /// Of heap and stacks. The pages of the program come and go.
    kilobytes: u64,
    files: usize,
}

impl Usage {
    fn of(world: &World) -> Result<Usage> {
        let pid = world.cluster.processes(SPARED, AGENT)?.pop().context("no agent runs")?;
        let process = world.cluster.path_on(SPARED, &format!("/proc/{pid}"))?;
        let status = fs::read_to_string(process.join("status"))?;
        let size = status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1);
        Ok(Usage {
            pid,
            kilobytes: size.context("no RssAnon")?.parse()?,
            files: fs::read_dir(process.join("fd"))?.count(),
        })
    }
}
