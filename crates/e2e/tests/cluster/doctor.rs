//! `podwire doctor`, for the faults that need a kubelet.

use std::fs;

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::objects::{self, NAMESPACE, items};
use crate::world::{World, wait_for_agents};

const AGENTS: [&str; 4] = ["-n", "kube-system", "patch", "daemonset/podwire-agent"];

fn report(world: &World) -> Result<Value> {
    let output = world.podwire(&["doctor", "-o=json"])?;
    serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))
}

/// Waits until the findings below the Services are exactly `wanted`. Earlier tests leave odd Services behind.
fn finds(world: &World, wanted: Option<(&str, &[&str])>) -> Result<Value> {
    eventually(90, &format!("doctor to find {wanted:?}"), || {
        let report = report(world)?;
        let is_basic = |finding: &&Value| {
            ["node", "pod", "route", "dataplane"].iter().any(|layer| finding["layer"] == *layer)
        };
        let findings: Vec<&Value> = items(&report["findings"]).filter(is_basic).collect();
        let as_wanted = match (&findings[..], wanted) {
            ([one], Some((id, phrases))) => {
                one["id"] == id && phrases.iter().all(|it| one.to_string().contains(it))
            }
            (all, wanted) => all.is_empty() && wanted.is_none(),
        };
        ensure!(as_wanted, "it finds {:#}", json!(findings));
        Ok(findings.first().map_or(report.clone(), |&one| one.clone()))
    })
}

fn apply_fix(world: &World, host: &str, finding: &Value) -> Result<()> {
    for command in items(&finding["fix"]["commands"]) {
        world.cluster.exec(host, &["sh", "-c", command.as_str().context("a command is no text")?])?;
    }
    Ok(())
}

pub fn a_sound_cluster_is_quiet_and_stuck_pods_are_traced_to_their_cause(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    // A tenant may write these, though Pod Security would refuse the pods.
    let (metadata, labels) =
        (json!({"name": "podwire-agent"}), json!({"app.kubernetes.io/name": "podwire-agent"}));
    let containers = json!([{"name": "agent", "image": "none"}]);
    let pod = json!({"hostNetwork": true, "nodeSelector": {"node": "none"}, "containers": containers});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let impostors = [
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"settings.json": "["}}),
    ];
    cluster.apply(&impostors)?;
    let said = format!("{:?}", world.podwire(&["doctor", "-o=json"]));
    cluster.kubectl_on(&impostors, &["delete"])?;
    ensure!(!said.contains("default/podwire-agent"), "it reads a tenant's settings: {said}");

    let sound = finds(world, None)?;
    ensure!(sound["unchecked"] == json!([]), "not all was checked: {:#}", sound["unchecked"]);

    let mut pending = objects::pod("patient", "", "patient");
    pending["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "node3"});
    let taint = "node.kubernetes.io/network-unavailable";
    let condition = json!({"status": {"conditions": [{"type": "NetworkUnavailable", "status": "True", "reason": "NoRouteCreated"}]}});
    let elsewhere = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node3"]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}}});
    let set_affinity = |affinity: Value| {
        let patch = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": {"spec": {"affinity": affinity}}}});
        cluster.kubectl(&[&AGENTS[..], &["--type=merge", "-p", &patch.to_string()]].concat())
    };

    // Without its agent, a node stays tainted and its pod Pending.
    set_affinity(affinity)?;
    let outcome = (|| {
        finds(world, Some(("agent-down", &["Node node3"])))?;
        cluster.kubectl(&["patch", "node", "node3", "--subresource=status", "-p", &condition.to_string()])?;
        eventually(60, "the taint", || {
            ensure!(
                cluster.get(&["node", "node3"])?["spec"]["taints"].to_string().contains(taint),
                "there is none"
            );
            Ok(())
        })?;
        cluster.apply(&[pending.clone()])?;
        finds(
            world,
            Some(("agent-down", &["tainted network-unavailable", "pods are Pending", "e2e/patient"])),
        )
    })();
    set_affinity(Value::Null)?;
    let rolling = json!({"spec": {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}}}});
    cluster.kubectl(&[&AGENTS[..], &["--type=merge", "-p", &rolling.to_string()]].concat())?;
    wait_for_agents(cluster)?;
    outcome?;
    let started = ["-n", NAMESPACE, "wait", "--for=condition=Ready", "pod/patient", "--timeout=90s"];
    cluster.kubectl(&started)?;
    cluster.kubectl_on(&[pending], &["delete"])?;

    // A broken file that sorts first makes the node NotReady, and keeps a pod in ContainerCreating.
    let (file, stuck) = (
        cluster.path_on("node3", "/etc/cni/net.d/00-a.conflist")?,
        [objects::pod("patient", "node3", "patient")],
    );
    fs::write(&file, "{")?;
    let outcome = (|| {
        finds(world, Some(("cni-broken", &["/etc/cni/net.d/00-a.conflist", "nodes are NotReady"])))?;
        cluster.apply(&stuck)?;
        apply_fix(
            world,
            "node3",
            &finds(world, Some(("cni-broken", &["stuck in ContainerCreating", "e2e/patient"])))?,
        )?;
        cluster.kubectl(&started)
    })();
    [file.with_added_extension("disabled"), file].iter().for_each(|file| _ = fs::remove_file(file));
    outcome?;
    cluster.kubectl_on(&stuck, &["delete"])?;
    cluster.kubectl(&["wait", "--for=condition=Ready", "nodes", "--all", "--timeout=90s"])?;
    finds(world, None)?;

    // The node itself, with its real containerd, agrees.
    let on_node: Value = serde_json::from_str(
        &cluster.exec("node3", &["/opt/cni/bin/podwire", "doctor", "--node", "-o=json"])?,
    )?;
    let gaps: Vec<_> = items(&on_node["unchecked"]).map(|gap| &gap["what"]).collect();
    let beyond_the_node = ["the cluster's objects", "the tunnel and the MTU towards other nodes"];
    ensure!(on_node["findings"] == json!([]) && gaps == beyond_the_node, "{on_node:#}");
    Ok(())
}

pub fn two_pods_with_one_address_are_named(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    // Never scheduled, they have no kubelet to correct their statuses.
    let mut twins = ["twin-a", "twin-b"].map(|name| objects::pod(name, "", "twin"));
    twins.iter_mut().for_each(|twin| twin["spec"]["schedulerName"] = json!("none"));
    let status =
        json!({"status": {"phase": "Running", "podIP": "10.244.200.7", "podIPs": [{"ip": "10.244.200.7"}]}});
    let duplicates = || {
        let report = report(world)?;
        anyhow::Ok(Vec::from_iter(
            items(&report["findings"]).filter(|it| it["id"] == "duplicate-address").cloned(),
        ))
    };
    cluster.apply(&twins)?;
    let found = (|| {
        for twin in ["pod/twin-a", "pod/twin-b"] {
            cluster.kubectl(&[
                "-n",
                NAMESPACE,
                "patch",
                twin,
                "--subresource=status",
                "-p",
                &status.to_string(),
            ])?;
        }
        // Young pods get the benefit of the doubt.
        eventually(90, "doctor to find the twins", || duplicates()?.pop().context("it does not"))
    })();
    cluster.kubectl_on(&twins, &["delete", "--force"])?;
    let found = found?;
    ensure!(found["layer"] == "pod" && found["cause"] == "2 pods have the address 10.244.200.7", "{found:#}");
    ensure!(duplicates()?.is_empty(), "the finding outlasts the pods");
    Ok(())
}
