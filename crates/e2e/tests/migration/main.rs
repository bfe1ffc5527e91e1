//! The steps of docs/migrate.md on real Kubernetes, node by node, with no failed request.
//! Run by `./dev test cluster`.
//!
//! flanneld's stand-in and kube-proxy are daemons here, so the test stops them where their DaemonSets would.

mod traffic;
mod world;

use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};
use podwire_e2e::eventually;
use serde_json::json;

use crate::traffic::{Host, PORT, connect};
use crate::world::World;

fn main() -> ExitCode {
    let trial = Trial::test("migration::from_flannel_node_by_node_with_no_failed_request", || {
        let world = World::on_flannel().map_err(|error| format!("no cluster: {error:#}"))?;
        Ok(migrate(&world).map_err(|error| format!("{error:#}\n\n{}", world.cluster.agent_logs()))?)
    });
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit_code()
}

fn migrate(world: &World) -> Result<()> {
    let World { cluster, traffic, .. } = world;
    let old = world.start_pods(&["old-1", "old-2", "old-3"])?;
    world.serve(&old, true)?;
    traffic.check("on flannel")?;

    cluster.kubectl(&["label", "nodes", "--all", "podwire.io/moved=false"])?;
    cluster.helm_podwire("install", &[r"--set-string=nodeSelector.podwire\.io/moved=true"])?;
    move_node(world, "node1")?;
    let new = world.start_pods(&["new-1", "guarded-1"])?;
    world.serve(&new[..1], false)?;
    traffic.check("node1 has moved")?;
    policy_knows_old_pods_by_their_labels(world, &new[1], &old)?;
    expect_refusal(world, "first move node2, node3")?;

    move_node(world, "node2")?;
    world.serve(&world.start_pods(&["new-2"])?, false)?;
    traffic.check("node2 has moved")?;
    move_node(world, "node3")?;
    world.serve(&world.start_pods(&["new-3"])?, false)?;
    traffic.check("node3 has moved")?;

    let (_, findings) = world.podwire(&["doctor"])?;
    ensure!(
        old.iter().all(|pod| findings.contains(&pod.name)),
        "doctor does not list the old pods:\n{findings}"
    );
    expect_refusal(world, "recreate the old pods")?;
    cluster.nodes().iter().try_for_each(|node| cluster.stop(node, "flanneld", "TERM"))?;
    let system = |words: &[&str]| cluster.kubectl(&[&["-n", "kube-system"], words].concat());
    system(&["set", "selector", "service", "kube-dns", "app.kubernetes.io/name=podwire-agent"])?;
    system(&["delete", "deployment", "coredns"])?;
    world.retire(old)?;
    traffic.check("the old pods are gone")?;

    finish(world)?;
    traffic.check("finished")?;
    let clients = ["new-1", "new-2", "new-3", "node1", "node2", "node3", "outside"];
    clients.into_iter().try_for_each(|name| traffic.remove(name))
}

fn move_node(world: &World, node: &str) -> Result<()> {
    let cluster = &world.cluster;
    cluster.stop(node, "kube-proxy", "TERM")?;
    cluster.kubectl(&["label", "node", node, "--overwrite", "podwire.io/moved=true"])?;
    let moved = r"--for=jsonpath={.metadata.annotations.podwire\.io/mtu}";
    cluster.kubectl(&["wait", "node", node, moved, "--timeout=120s"]).map(drop)
}

/// `old` has one pod on the guarded pod's node, and two on unmoved nodes.
fn policy_knows_old_pods_by_their_labels(
    world: &World,
    guarded: &Host,
    old: &[std::sync::Arc<Host>],
) -> Result<()> {
    for (admitted, expected) in
        [(["old-1", "old-2"], [true, true, false]), (["old-2", "old-3"], [false, true, true])]
    {
        let from = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": admitted}]});
        world.cluster.apply(&[json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "guard"},
            "spec": {"podSelector": {"matchLabels": {"name": guarded.name}}, "ingress": [{"from": [{"podSelector": from}]}]},
        })])?;
        eventually(60, &format!("the policy to admit {admitted:?} alone"), || {
            for (pod, expected) in old.iter().zip(expected) {
                for &address in &guarded.addresses {
                    let knock = || Ok(connect((address, PORT).into(), Duration::from_millis(300)).map(drop));
                    let outcome = pod.network.run(knock)?.map_err(|error| error.kind());
                    let wanted = if expected { Ok(()) } else { Err(ErrorKind::TimedOut) };
                    ensure!(outcome == wanted, "{} gets {outcome:?} at {address}", pod.name);
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn expect_refusal(world: &World, reason: &str) -> Result<()> {
    eventually(60, "the finish to be refused", || {
        let (finished, printed) = world.podwire(&["migrate", "finish"])?;
        ensure!(!finished && printed.contains(reason), "it does not say {reason:?}:\n{printed}");
        Ok(())
    })
}

fn finish(world: &World) -> Result<()> {
    eventually(90, "the old pods to be gone", || {
        let (possible, printed) = world.podwire(&["migrate", "finish", "--dry-run"])?;
        possible.then_some(()).context(printed)
    })?;
    let (finished, printed) = world.podwire(&["migrate", "finish"])?;
    ensure!(finished, "{printed}");
    eprintln!("{printed}");
    for node in world.cluster.nodes() {
        let left = world.on(&node, "ip link; iptables-save; ip6tables-save")?;
        for old in ["cni0", "flannel", "FLANNEL", "KUBE-S", "KUBE-FORWARD"] {
            ensure!(!left.contains(old), "{node} still has {old}:\n{left}");
        }
    }
    eventually(60, "the annotations to go", || {
        let annotations = world.cluster.kubectl(&["get", "nodes", "-o=jsonpath={..annotations}"])?;
        ensure!(!annotations.contains("flannel") && !annotations.contains("takeover"), "{annotations}");
        Ok(())
    })?;
    let (well, findings) = world.podwire(&["doctor"])?;
    ensure!(well && !findings.contains("migrat"), "{findings}");
    Ok(())
}
