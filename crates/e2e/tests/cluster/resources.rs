//! How agents read pools, peers and Secrets, with the rights that the chart gives them.
//!
//! No router listens, so a peer shows in `podwire status` as a session that keeps trying.

use anyhow::{Context, Result, ensure};
use podwire_e2e::{AGENTS, eventually, host_addresses};
use serde_json::{Value, json};

use crate::install::rights;
use crate::objects::{self, items, texts};
use crate::operation::await_event;
use crate::world::World;

const OURS: &str = "podwire.io/v1alpha1";
const METALLBS: &str = "metallb.io/v1beta2";
const METALLB_NAMESPACE: &str = "metallb-system";
const PASSWORD: &str = "open-sesame";

/// On `outside`, and told apart by its port.
fn peer(version: &str, namespace: &str, name: &str, port: u16, mut spec: Value) -> Value {
    (spec["myASN"], spec["peerASN"]) = (json!(64512), json!(64513));
    (spec["peerAddress"], spec["peerPort"]) = (json!(host_addresses("outside")[0]), json!(port));
    json!({"apiVersion": version, "kind": "BGPPeer", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn secret(name: &str, password: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "kube-system"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": password}})
}

/// With MetalLB's names and no schema, so that faulty objects reach the agents.
fn metallbs_definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "bgppeers.metallb.io"},
        "spec": {
            "group": "metallb.io", "scope": "Namespaced", "names": {"kind": "BGPPeer", "plural": "bgppeers"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// Runs a test among these objects, and leaves none of them behind however it ends.
fn among(world: &World, objects: &[Value], test: impl FnOnce() -> Result<()>) -> Result<()> {
    let outcome = world.cluster.apply(objects).and_then(|()| test());
    world.cluster.kubectl_on(objects, &["delete", "--ignore-not-found"])?;
    outcome
}

/// Until node1's status is `good`.
fn await_status(world: &World, what: &str, good: impl Fn(&Value) -> bool) -> Result<Value> {
    eventually(90, what, || {
        let ended = world.podwire(&["status", "--node", "node1", "-o", "json"])?;
        let mut report: Value = serde_json::from_slice(&ended.stdout)?;
        let status = report["nodes"][0]["status"].take();
        ensure!(good(&status), "the status is {status:#}");
        Ok(status)
    })
}

fn sessions(status: &Value) -> Vec<&str> {
    items(&status["bgp"]).filter_map(|session| session["peer"]["name"].as_str()).collect()
}

/// Whether the session of this peer waits for its Secret.
fn lacks_secret(status: &Value, peer: &str) -> bool {
    let session = items(&status["bgp"]).find(|session| session["peer"]["name"] == peer);
    session.is_none_or(|it| it["state"] == "Idle" && it["lastError"].to_string().contains("its Secret"))
}

fn has_problem(status: &Value, name: &str, words: &str) -> bool {
    items(&status["problems"]).any(|it| it["object"]["name"] == name && it.to_string().contains(words))
}

pub fn secrets_are_granted_by_name_and_the_controller_has_none(world: &World) -> Result<()> {
    let of_secrets = |account| -> Result<Vec<String>> {
        Ok(rights(world, account)?.into_iter().filter(|right| right.starts_with("secrets")).collect())
    };
    let (agent, controller) = (of_secrets("podwire-agent")?, of_secrets("podwire-controller")?);
    ensure!(
        agent == ["secrets [podwire-bgp] [list watch]"] && controller.is_empty(),
        "{agent:?} {controller:?}"
    );

    let mut writes = rights(world, "podwire-controller")?;
    writes.retain(|right| !right.ends_with("[list watch]") && !right.contains(".podwire.io/status"));
    let needed = [
        "events [create]",
        "leases.coordination.k8s.io [create]",
        "leases.coordination.k8s.io [podwire-controller] [get patch]",
        "services/status [patch]",
    ];
    ensure!(writes == needed, "the controller may {writes:#?}");

    let definitions = world.cluster.get(&["crds", "--selector=app.kubernetes.io/part-of=podwire"])?;
    let is_kept = |it: &Value| it["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep";
    let kept: Vec<bool> = items(&definitions["items"]).map(is_kept).collect();
    ensure!(kept == [true; 4], "whether helm uninstall would keep each definition: {kept:?}");
    Ok(())
}

pub fn lb_12_metallbs_kinds_may_come_and_go_and_a_bad_peer_blocks_no_other(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": METALLB_NAMESPACE}}),
    ])?;
    let metallbs = |name, port, spec| peer(METALLBS, METALLB_NAMESPACE, name, port, spec);
    among(world, &[peer(OURS, "", "ours", 1790, json!({}))], || {
        among(world, &[metallbs_definition()], || {
            cluster.kubectl_on(&[metallbs_definition()], &["wait", "--for=condition=Established"])?;
            cluster.apply(&[
                metallbs("with-bfd", 1791, json!({"bfdProfile": "fast"})),
                metallbs("in-vrf", 1792, json!({"vrf": "red"})),
                metallbs("mistyped", 1793, json!({"holdTime": 90})),
                peer(METALLBS, objects::NAMESPACE, "elsewhere", 1794, json!({})),
            ])?;
            await_status(world, "the usable peers", |status| sessions(status) == ["ours", "with-bfd"])?;
            for (name, field) in [("with-bfd", "bfdProfile"), ("in-vrf", "vrf"), ("mistyped", "holdTime")] {
                await_event(world, METALLB_NAMESPACE, name, &format!("spec.{field}"))?;
            }
            let described =
                cluster.kubectl(&["-n", METALLB_NAMESPACE, "describe", "bgppeers.metallb.io/in-vrf"])?;
            ensure!(described.contains("default VRF"), "the Event is not the object's:\n{described}");
            Ok(())
        })?;
        await_status(world, "MetalLB's peers to go", |status| {
            sessions(status) == ["ours"]
                && !has_problem(status, "in-vrf", "")
                && status["faults"] == json!([])
        })
        .map(drop)
    })
}

pub fn lb_12_a_password_comes_from_a_granted_secret_and_shows_nowhere(world: &World) -> Result<()> {
    let named = |name, port, secret| peer(OURS, "", name, port, json!({"passwordSecret": {"name": secret}}));
    let objects = [
        secret("private", PASSWORD),
        secret("podwire-bgp", &PASSWORD.repeat(8)),
        named("granted", 1790, "podwire-bgp"),
        named("prying", 1791, "private"),
        peer(OURS, "", "inline", 1792, json!({"password": PASSWORD})),
    ];
    among(world, &objects, || {
        let refused = await_status(world, "both Secrets to be refused", |status| {
            has_problem(status, "private", "add kube-system/private to the chart's value bgp.secrets")
                && has_problem(status, "podwire-bgp", "1 to 80 bytes")
                && lacks_secret(status, "granted")
                && !lacks_secret(status, "inline")
        })?;
        await_event(world, "kube-system", "podwire-bgp", "1 to 80 bytes")?;
        world.cluster.apply(&[secret("podwire-bgp", PASSWORD)])?;
        let mended = await_status(world, "the mended Secret", |status| {
            !lacks_secret(status, "granted") && !has_problem(status, "podwire-bgp", "")
        })?;
        ensure!(lacks_secret(&mended, "prying"), "a Secret that was not granted is used: {mended:#}");

        let logs = ["-n", "kube-system", "logs", "--selector=app.kubernetes.io/part-of=podwire", "--tail=-1"];
        for text in [
            format!("{refused}{mended}"),
            world.cluster.kubectl(&logs)?,
            world.cluster.get(&["events", "--all-namespaces"])?.to_string(),
            world.cluster.kubectl(&["get", "podwire", "-o=wide"])?,
        ] {
            let leak = text.lines().find(|line| line.contains(PASSWORD));
            ensure!(leak.is_none(), "the password shows in {leak:?}");
        }
        Ok(())
    })
}

pub fn a_missing_right_costs_no_node_its_network_and_is_named(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    let role = cluster.get(&["clusterrole", "podwire-agent"])?;
    let rules = &role["rules"];
    let set_rules = |rules: &Value| {
        let mut role = role.clone();
        (role["rules"], role["metadata"]["resourceVersion"]) = (rules.clone(), Value::Null);
        // As Helm, so that its next upgrade finds no other owner of the field.
        cluster.kubectl_on(&[role], &["apply", "--server-side", "--force-conflicts", "--field-manager=helm"])
    };
    among(world, &[peer(OURS, "", "ours", 1790, json!({}))], || {
        set_rules(&items(rules).filter(|rule| rule["apiGroups"][0] != "metallb.io").cloned().collect())?;
        let node1 = "--field-selector=spec.nodeName=node1";
        let outcome =
            cluster.kubectl(&["-n", "kube-system", "delete", "pods", AGENTS, node1]).and_then(|_| {
                await_status(world, "a ready agent that names the right", |status| {
                    status["ready"] == true
                        && texts(&status["faults"]).any(|it| it.contains("[\"metallb.io\"]"))
                })
            });
        set_rules(rules)?;
        let partial = outcome?;
        ensure!(sessions(&partial).is_empty(), "the agent acts on a partial view: {partial:#}");
        await_status(world, "the right to be noticed", |it| {
            sessions(it) == ["ours"] && it["faults"] == json!([])
        })?;
        cluster.wait_for_agents().context("after the restart")
    })
}
