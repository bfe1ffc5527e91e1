//! Pods are reached directly, and see who calls.

use anyhow::{Context, Result, ensure};

use crate::probe::{Answer, Host, PORTS, Protocol};
use crate::world::World;

/// Calls every web pod over both families and protocols.
fn call_all(world: &World, from: &Host, check: impl Fn(&Answer) -> bool) -> Result<()> {
    for pod in &world.web {
        for (address, protocol) in
            pod.addresses.iter().flat_map(|&a| Protocol::BOTH.map(|protocol| (a, protocol)))
        {
            let path = format!("{} to {} at {protocol:?} {address}", from.name, pod.name);
            let answer =
                from.connect(protocol, (address, PORTS[0])).and_then(|mut connection| Ok(connection.ask()?));
            let answer = answer.with_context(|| path.clone())?;
            ensure!(answer.host == pod.name && check(&answer), "{path}: {answer:?}");
        }
    }
    Ok(())
}

pub fn pods_reach_all_pods(world: &World) -> Result<()> {
    let mut pods = world.web.iter().chain([&world.client]);
    pods.try_for_each(|pod| call_all(world, pod, |answer| pod.addresses.contains(&answer.source)))
}

pub fn nodes_reach_all_pods(world: &World) -> Result<()> {
    world.nodes.iter().try_for_each(|node| call_all(world, node, |answer| node.has(answer.source)))
}
