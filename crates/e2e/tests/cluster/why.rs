//! `podwire why` through the API server: probes from a real pod, and users and clusters that allow less.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::objects::{NAMESPACE, items, texts};
use crate::probe::PORTS;
use crate::world::{AGENTS, World, wait_for_agents};

/// Asks about `client` and the Service `why`, until the verdict and the layer are these.
fn finds(world: &World, options: &[&str], verdict: &str, layer: Option<&str>) -> Result<Value> {
    eventually(60, verdict, || {
        let began = Instant::now();
        let output = world.podwire(&[&["why", "e2e/client", "why:80", "-o", "json"], options].concat())?;
        let report: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
        ensure!(report["verdict"] == verdict && report["layer"].as_str() == layer, "{report:#}");
        eprint!("{verdict} in {} ms, ", began.elapsed().as_millis());
        Ok(report)
    })
}

fn unchecked(report: &Value) -> Vec<&str> {
    let steps = items(&report["steps"]).filter(|step| step["status"] != "ok");
    let mut layers: Vec<_> = steps.filter_map(|step| step["layer"].as_str()).collect();
    layers.dedup();
    layers
}

/// With the real kubectl.
fn follow(world: &World, report: &Value) -> Result<()> {
    for command in texts(&report["fix"]["commands"]) {
        world.cluster.exec("control", &["sh", "-c", command])?;
    }
    let Some(manifest) = report["fix"]["manifest"].as_str() else { return Ok(()) };
    let file = world.cluster.directory().join("fix.yaml");
    fs::write(&file, manifest)?;
    world.cluster.kubectl(&["apply", "-f", &file.display().to_string()]).map(drop)
}

fn expose(world: &World, target: u16) -> Result<()> {
    world
        .expose("why", json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": target}]}))
        .map(drop)
}

pub fn a_real_pod_is_probed_and_the_printed_fixes_work(world: &World) -> Result<()> {
    expose(world, 8079)?;
    let report = finds(world, &[], "blocked", Some("listener"))?;
    ensure!(report["cause"].to_string().contains(&format!("it listens on {}/TCP", PORTS[0])), "{report:#}");
    follow(world, &report)?;
    let report = finds(world, &[], "ok", None)?;
    ensure!(unchecked(&report).is_empty() && report["probe"]["status"] == "ok", "{report:#}");

    world.cluster.apply(&[json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "why", "namespace": NAMESPACE},
        "spec": {"podSelector": {}, "policyTypes": ["Egress", "Ingress"]},
    })])?;
    let outcome = finds(world, &[], "blocked", Some("dns"))
        .and_then(|report| follow(world, &report))
        .and_then(|()| finds(world, &[], "ok", None))
        .and_then(|_| world.call("client", "why", 80));
    world.cluster.kubectl(&["-n", NAMESPACE, "delete", "networkpolicies", "--all"])?;
    outcome?;

    let firewall = "table inet corp { chain guard { type filter hook forward priority 0; policy drop; }; }";
    world.cluster.exec("node3", &["nft", firewall])?;
    let outcome = finds(world, &[], "partial", Some("dataplane"));
    world.cluster.exec("node3", &["nft", "delete table inet corp"])?;
    let report = outcome?;
    ensure!(report["cause"].to_string().contains("chain guard of table inet corp"), "{report:#}");
    Ok(())
}

pub fn what_a_user_or_a_cluster_does_not_allow_is_marked_unchecked(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    let user = |name: &str, binding: &[&str]| -> Result<String> {
        cluster.kubectl(&[&["-n", NAMESPACE, "create"], binding, &[name, "--user", name]].concat())?;
        let mut config: Value =
            serde_json::from_str(&cluster.kubectl(&["config", "view", "--flatten", "-o=json"])?)?;
        config["users"][0]["user"]["as"] = name.into();
        let file = cluster.directory().join(name);
        fs::write(&file, config.to_string())?;
        Ok(format!("--kubeconfig={}", file.display()))
    };
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]);
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": {"name": "lister"}, "rules": rules,
    });
    cluster.apply(&[role])?;
    let tenant = user("why-tenant", &["rolebinding", "--clusterrole=lister"])?;
    let reader = user("why-reader", &["clusterrolebinding", "--clusterrole=lister"])?;

    expose(world, PORTS[0])?;
    let report = finds(world, &[&tenant], "unknown", Some("egress-policy"))?;
    let all = ["dns", "egress-policy", "dataplane", "route", "ingress-policy", "listener"];
    ensure!(unchecked(&report) == all, "{report:#}");
    let report = finds(world, &[&reader], "unknown", Some("dataplane"))?;
    ensure!(report["steps"].to_string().contains("pods/exec"), "{report:#}");
    ensure!(!report.to_string().contains("is down"), "{report:#}");

    let confine = |label: Value| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"nowhere": label}}}}}).to_string();
        cluster.kubectl(&["-n", "kube-system", "patch", "daemonset/podwire-agent", "-p", &patch])
    };
    confine("true".into())?;
    let outcome = (|| {
        cluster.kubectl(&["-n", "kube-system", "wait", "--for=delete", "pod", AGENTS, "--timeout=60s"])?;
        let report = finds(world, &[], "unknown", Some("dataplane"))?;
        ensure!(unchecked(&report) == ["dns", "dataplane", "route", "listener"], "{report:#}");
        cluster.kubectl(&["-n", NAMESPACE, "set", "selector", "service", "why", "app=wbe"])?;
        finds(world, &[], "blocked", Some("endpoints"))?;
        follow(world, &finds(world, &[&tenant], "blocked", Some("endpoints"))?)
    })();
    confine(Value::Null)?;
    wait_for_agents(cluster)?;
    outcome?;
    finds(world, &[], "ok", None)?;
    cluster.kubectl(&["-n", NAMESPACE, "delete", "service", "why"]).map(drop)
}
