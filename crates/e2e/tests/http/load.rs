//! Changes under steady load. No client here retries, and one failed request fails the test.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::ingress::{ingress, rule, simple};
use crate::operation;
use crate::world::{INGRESS_PODS, Pod, World, items, wait_for_ingress};

const PAUSE: Duration = Duration::from_millis(20);
const ROUTE_CHANGES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Manner {
    /// One connection from start to end.
    OneConnection,
    /// A new one only when a response says so.
    KeepAlive,
    NewConnections,
    WebSocket,
}

/// With its host, and whether it speaks TLS.
type Client = (Manner, &'static str, bool);

fn keep_asking(world: &World, (manner, host, tls): Client, done: &AtomicBool) -> Result<usize> {
    let mut connection = world.connect(host, tls)?;
    if manner == Manner::WebSocket {
        connection.open_web_socket(host)?;
    }
    for count in 1.. {
        // The last request comes after the last change.
        let is_last = done.load(Ordering::Relaxed);
        if manner == Manner::WebSocket {
            connection.bounce_frame(&count.to_string())?;
        } else {
            // A proxy may not send a POST twice, so it cannot hide a failure.
            let reply = connection.ask("POST", host, "/", &[("Content-Length", "0")])?;
            ensure!(reply.status == 200, "request {count}: {reply:?}");
            let told_to = manner == Manner::KeepAlive && reply.header("connection") == "close";
            if told_to || manner == Manner::NewConnections {
                connection = world.connect(host, tls)?;
            }
        }
        if is_last {
            return Ok(count);
        }
        thread::sleep(PAUSE);
    }
    unreachable!()
}

fn under_load(world: &World, clients: &[Client], changes: impl FnOnce() -> Result<()>) -> Result<()> {
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let threads =
            Vec::from_iter(clients.iter().map(|&it| scope.spawn(move || keep_asking(world, it, done))));
        let changed = changes();
        done.store(true, Ordering::Relaxed);
        let mut requests = 0;
        for (client, thread) in clients.iter().zip(threads) {
            let count = thread.join().ok().context("a client panicked")?;
            requests += count.with_context(|| format!("the client {client:?}"))?;
        }
        eprint!("{requests} requests, ");
        changed
    })
}

/// The host under load, whose second path is another in each version.
fn steady(version: usize) -> Value {
    let paths = [("Prefix", "/", "steady"), ("Exact", &format!("/v{version}"), "versioned")];
    let tls = json!([{"hosts": ["steady.test"], "secretName": "steady"}]);
    let mut steady = ingress("steady", json!({"tls": tls, "rules": [rule("steady.test", &paths)]}));
    steady["metadata"]["annotations"] = json!({"nginx.ingress.kubernetes.io/ssl-redirect": "false"});
    steady
}

/// Its pods ignore SIGTERM, and so serve on until they are killed.
fn rolling(version: &str) -> Value {
    let labels = json!({"app": "rolling", "version": version});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "rolling"},
        "spec": {
            "replicas": 2, "selector": {"matchLabels": {"app": "rolling"}},
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "template": {"metadata": {"labels": labels}, "spec": {
                "terminationGracePeriodSeconds": 5, "automountServiceAccountToken": false,
                "containers": [{
                    "name": "main", "image": "busybox:test",
                    "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
                }],
            }},
        },
    })
}

/// Answers in each new pod, and returns when the former pods are gone.
fn roll_out(world: &World, version: &str) -> Result<()> {
    world.cluster.apply(&[rolling(version)])?;
    let mut served = BTreeSet::new();
    eventually(180, "the backends' rollout", || {
        let list = world.cluster.get(&["pods", "--selector=app=rolling"])?;
        let new = || items(&list["items"]).filter(|pod| pod["metadata"]["labels"]["version"] == version);
        for pod in new().filter_map(|pod| Pod::of(&world.cluster, pod).ok()) {
            if served.insert(pod.name.clone()) {
                world.echo.serve(&pod, 8080, version)?;
            }
        }
        let ready = new().filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true).count();
        let all = items(&list["items"]).count();
        ensure!((ready, all) == (2, 2), "{ready} of {all} pods are new and ready");
        Ok(())
    })?;
    world.expect("http://rolling.test", Ok(version)).map(drop)
}

fn renew_certificate(world: &World) -> Result<()> {
    let before = world.connect("steady.test", true)?.certificate;
    world.cluster.apply(&[world.authority.secret("default", "steady", &["steady.test"])?])?;
    eventually(60, "the new certificate", || {
        ensure!(world.connect("steady.test", true)?.certificate != before, "the old one is still served");
        Ok(())
    })
}

fn change_routes(world: &World) -> Result<()> {
    let versions = Vec::from_iter((1..=ROUTE_CHANGES).map(steady));
    world.cluster.kubectl_on(&versions, &["apply", "--server-side", "--validate=false"])?;
    world.expect(&format!("http://steady.test/v{ROUTE_CHANGES}"), Ok("versioned"))?;
    world.expect("http://steady.test/v0", Ok("steady"))?;
    let generation = &world.cluster.get(&["ingress", "steady"])?["metadata"]["generation"];
    ensure!(*generation == ROUTE_CHANGES + 1, "the Ingress had {generation} versions");
    Ok(())
}

pub fn f33_routes_certificates_and_backends_change_and_no_request_fails(world: &World) -> Result<()> {
    world.services(&["steady", "versioned"])?;
    let spec = json!({"selector": {"app": "rolling"}, "ports": [{"port": 80, "targetPort": 8080}]});
    world.cluster.apply(&[
        world.authority.secret("default", "steady", &["steady.test"])?,
        steady(0),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "rolling"}, "spec": spec}),
        simple("rolling", "rolling.test", "rolling"),
    ])?;
    roll_out(world, "old")?;
    world.expect("https://steady.test/v0", Ok("versioned"))?;
    world.expect("https://steady.test", Ok("steady"))?;
    let clients = [
        (Manner::WebSocket, "steady.test", true),
        (Manner::OneConnection, "steady.test", true),
        (Manner::OneConnection, "steady.test", false),
        (Manner::NewConnections, "steady.test", true),
        (Manner::OneConnection, "rolling.test", false),
        (Manner::NewConnections, "rolling.test", false),
    ];
    under_load(world, &clients, || {
        thread::scope(|scope| {
            let routes = scope.spawn(|| change_routes(world));
            let others = renew_certificate(world).and_then(|()| roll_out(world, "new"));
            routes.join().ok().context("a change panicked")?.and(others)
        })
    })
}

/// Under the default policy Local, this holds only if no node loses its last pod.
pub fn f32_a_rolling_restart_of_the_ingress_fails_no_request(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    world.service("lasting")?;
    cluster.apply(&[simple("lasting", "lasting.test", "lasting")])?;
    world.expect("http://lasting.test", Ok("lasting"))?;
    if cluster.get(&["ingress", "bystander"]).is_err() {
        operation::f32_a_hostile_ingress_gets_an_event_and_harms_no_other(world)?;
    }
    let names = || cluster.kubectl(&["-n=kube-system", "get", "pods", INGRESS_PODS, "-o=name"]);
    let former = names()?;
    let clients = [Manner::NewConnections, Manner::NewConnections, Manner::KeepAlive];
    under_load(world, &clients.map(|manner| (manner, "lasting.test", false)), || {
        cluster.kubectl(&["-n=kube-system", "rollout", "restart", "deployment/podwire-ingress"])?;
        wait_for_ingress(cluster)?;
        eventually(120, "the former pods to end", || {
            let now = names()?;
            ensure!(!former.lines().any(|name| now.contains(name)), "there are {now}");
            Ok(())
        })
    })?;
    operation::only_the_bystander_is_served(world)?;
    // One of the new pods has the Lease.
    cluster.apply(&[simple("later", "later.test", "lasting")])?;
    world.expect_status("later", &world.addresses)
}
