//! Pod address pools on real Kubernetes. Run by `./dev test cluster`.
//!
//! One story on a dual-stack cluster of two nodes: `node1` has a /28, and `node2` has no podCIDR. What takes
//! long to show is begun early and looked at late.

mod world;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};
use podwire_e2e::{AGENTS, eventually};
use podwire_model::blocks::block_name;
use podwire_model::control::Reply;
use serde_json::{Value, json};

use crate::world::{Pod, World, pod, resource};

type Step = (&'static str, fn(&World) -> Result<()>);

macro_rules! steps {
    ($($step:ident,)*) => { [$((stringify!($step), $step),)*] };
}

const STEPS: &[Step] = &steps![
    a_node_without_a_pod_cidr_runs_pods,
    a_node_gets_a_block_and_is_deleted,
    a_new_pool_serves_its_namespace_until_it_is_full,
    a_block_that_claims_a_pod_cidr_is_refused,
    a_node_with_a_28_runs_60_pods_though_the_controller_is_killed,
    a_full_pool_is_told_and_can_be_extended,
    deleted_blocks_and_pools_keep_their_pods,
    all_blocks_return_but_the_first_of_a_node_without_a_pod_cidr,
];

fn main() -> ExitCode {
    let story = Trial::test("pools::blocks_come_and_go", || {
        let world = World::new().map_err(|error| format!("no cluster: {error:#}"))?;
        for (name, step) in STEPS {
            let started = Instant::now();
            step(&world).map_err(|error| format!("{name}: {error:#}\n\n{}", world.state()))?;
            eprintln!("{:5.1} s {name}", started.elapsed().as_secs_f32());
        }
        Ok(())
    });
    libtest_mimic::run(&Arguments::from_args(), vec![story]).exit_code()
}

fn a_node_without_a_pod_cidr_runs_pods(world: &World) -> Result<()> {
    world.cluster.apply(&[pod("default", "client", "node2")])?;
    let client = world.client()?;
    ensure!(client.is_in(["10.32.0.0/16", "fd00:32::/64"]), "{client:?}");
    ensure!(world.blocks_of("node1")?.is_empty() && world.blocks_of("node2")?.len() == 2);
    Ok(())
}

fn a_node_gets_a_block_and_is_deleted(world: &World) -> Result<()> {
    let metadata = json!({"name": "ghost", "annotations": {"podwire.io/blocks": "v1 want=IPv4:1:podwire"}});
    world.cluster.apply(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})])?;
    eventually(60, "its block", || world.blocks_of("ghost")?.pop().context("none"))?;
    world.cluster.kubectl(&["delete", "node", "ghost"]).map(drop)
}

fn a_new_pool_serves_its_namespace_until_it_is_full(world: &World) -> Result<()> {
    let namespace = json!({"name": "blue", "labels": {"colour": "blue"}});
    world.cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace}),
        blue_pool(&["10.40.0.0/30"]),
    ])?;
    world.expect_in(&["get", "podpool", "blue", "-o=jsonpath={.status.freeIPv4}"], "1")?;
    eventually(60, "the service account", || world.cluster.apply(&[pod("blue", "first", "node2")]))?;
    let first = world.running("blue", 1)?.remove(0);
    ensure!(first.is_in(["10.40.0.0/30", "fd00:32::/64"]), "{first:?}");
    world.cluster.apply(&[pod("blue", "second", "node2")])
}

fn blue_pool(ranges: &[&str]) -> Value {
    let selector = json!({"matchLabels": {"colour": "blue"}});
    resource("PodPool", "blue", json!({"ranges": ranges, "namespaceSelectors": [selector]}))
}

fn a_block_that_claims_a_pod_cidr_is_refused(world: &World) -> Result<()> {
    let spec = |node| json!({"node": node, "range": "10.244.0.0/26"});
    let claim = |name, node| world.cluster.apply(&[resource("PodBlock", name, spec(node))]);
    claim("10-244-0-0-26", "node2")?;
    let moved = claim("10-244-0-0-26", "node1").err().context("a block went to another node")?;
    ensure!(moved.to_string().contains("a PodBlock cannot change"), "{moved}");
    claim("misnamed", "node2")?;
    world.expect_event("default", "PodRangeOverlap", "overlaps podCIDR 10.244.0.0/28 of Node node1")?;
    world.expect_event("default", "InvalidName", "must have the name 10-244-0-0-26")?;
    world.cluster.kubectl(&["delete", "podblock", "misnamed"]).map(drop)
}

fn a_node_with_a_28_runs_60_pods_though_the_controller_is_killed(world: &World) -> Result<()> {
    let client = world.client()?;
    world
        .cluster
        .apply(&Vec::from_iter((0..60).map(|index| pod("default", &format!("p{index}"), "node1"))))?;
    eventually(120, "a first block", || world.blocks_of("node1")?.pop().context("none"))?;
    world.kill_controller()?;
    let pods: Vec<Pod> =
        world.running("default", 61)?.into_iter().filter(|pod| pod.node == "node1").collect();
    let in_pod_cidr = pods.iter().filter(|pod| pod.is_in(["10.244.0.0/28", "::/0"])).count();
    ensure!(in_pod_cidr == 13, "{in_pod_cidr} pods are in the podCIDR");
    // 47 pods and the reserve, at 13 a block. A grant that the kill cut short may have been made twice.
    let blocks = world.blocks_of("node1")?;
    ensure!((8..=10).contains(&blocks.len()), "{blocks:?}");
    pods.iter().try_for_each(|pod| world.connect(&client, pod))
}

fn a_full_pool_is_told_and_can_be_extended(world: &World) -> Result<()> {
    let full = "no IPv4 block is free in PodPool blue; add a range to the pool";
    world.expect_event("default", "PoolFull", full)?;
    world.expect_event("blue", "FailedCreatePodSandBox", full)?;
    for (command, words) in
        [("status", full), ("doctor", "error[pod/pool-full]"), ("plan", "nodes hold 100% of a pod pool")]
    {
        let said = String::from_utf8(world.cluster.podwire(&[command])?.output()?.stdout)?;
        ensure!(said.contains(words), "podwire {command} says:\n{said}");
    }
    world.cluster.apply(&[blue_pool(&["10.40.0.0/30", "10.40.1.0/28", "10.32.0.0/24"])])?;
    let second = world.running("blue", 2)?.remove(1);
    ensure!(second.is_in(["10.40.1.0/28", "fd00:32::/64"]), "{second:?}");
    let overlap = "10.32.0.0/24 overlaps 10.32.0.0/16 of PodPool podwire";
    world.expect_in(&["get", "podpool", "blue", "-o=jsonpath={.status.conditions[0].message}"], overlap)
}

fn deleted_blocks_and_pools_keep_their_pods(world: &World) -> Result<()> {
    let (pods, blue) = (world.running("default", 61)?, world.running("blue", 2)?);
    let deleted = world.blocks_of("node1")?.into_iter().min().context("no block")?;
    let tenant = pods.iter().find(|pod| deleted.contains(&pod.addresses[0])).context("an empty block")?;
    let name = block_name(deleted);
    world.cluster.kubectl(&["delete", "--wait=false", &format!("podblock/{name}"), "podpool/blue"])?;
    world.cluster.kubectl(&["-n", "kube-system", "delete", "pods", AGENTS])?;
    world.cluster.wait_for_agents()?;
    world.expect_event("default", "OutsidePools", "10.40.1.0/28 is in no pool")?;
    blue.iter().try_for_each(|client| world.connect(client, tenant))?;
    ensure!(world.blocks_of("node1")?.contains(&deleted), "{deleted} has gone with pods in it");
    let answer = world.admit("node2", "10.40.1.9".parse()?)?;
    ensure!(matches!(&answer, Reply::Failed(why) if why.contains("giving up")), "{answer:?}");
    Ok(())
}

fn all_blocks_return_but_the_first_of_a_node_without_a_pod_cidr(world: &World) -> Result<()> {
    for namespace in ["default", "blue"] {
        world.cluster.kubectl(&["delete", "--raw", &format!("/api/v1/namespaces/{namespace}/pods")])?;
    }
    eventually(180, "the blocks to return", || {
        let left = world.cluster.kubectl(&["get", "podblocks,nodes", "-o=json"])?;
        ensure!(!left.contains("podwire.io/blocks"), "a node still claims something");
        let holders = world.cluster.kubectl(&["get", "podblocks", "-o=jsonpath={.items[*].spec.node}"])?;
        ensure!(holders == "node2 node2", "{holders} have blocks");
        Ok(())
    })?;
    let returned = world.cluster.path_on("node1", "/var/lib/podwire/returned-blocks")?;
    ensure!(std::fs::read_to_string(returned)?.matches(" return=").count() >= 8);
    let routes = world.cluster.exec("node2", &["ip", "route", "show", "root", "10.32.0.0/11"])?;
    ensure!(routes.lines().count() == 1, "routes are left:\n{routes}");
    eventually(60, "doctor to be content", || {
        let said = String::from_utf8(world.cluster.podwire(&["doctor"])?.output()?.stdout)?;
        // This cluster has no resolver outside.
        let others = said.replace("error[dns/upstream-dead]", "");
        ensure!(said.contains("1 pod pool") && !others.contains("error["), "{said}");
        Ok(())
    })
}
