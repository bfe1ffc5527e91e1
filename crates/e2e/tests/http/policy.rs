//! HTTPPolicy through the chart: its definition, the agent's rights, and the guard's container.

use anyhow::{Context, Result, ensure};
use podwire_e2e::{eventually, output};
use serde_json::json;

use crate::client::Connection;
use crate::world::{Pod, World};

const PORT: u16 = 8080;

pub fn a_guarded_pod_is_probed_by_its_kubelet_and_denies_other_pods(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    let crowd = json!([{"podSelector": {"matchLabels": {"app": "crowd"}}}]);
    let probe = json!({"httpGet": {"path": "/ready", "port": "http"}, "periodSeconds": 1});
    let objects = [
        json!({
            "apiVersion": "podwire.io/v1alpha1", "kind": "HTTPPolicy", "metadata": {"name": "guarded"},
            "spec": {
                "podSelector": {"matchLabels": {"app": "guarded"}}, "ports": ["http", 8081],
                "rules": [{"from": crowd, "methods": ["GET"], "paths": [{"prefix": "/public"}]}],
            },
        }),
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "guarded", "labels": {"app": "guarded"}},
            "spec": {
                "nodeName": "node1", "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false,
                "containers": [{
                    "name": "main", "image": "busybox:test", "readinessProbe": probe,
                    "ports": [{"name": "http", "containerPort": PORT}],
                }],
            },
        }),
    ];
    cluster.apply(&objects)?;
    let server = eventually(120, "the pod", || Pod::of(cluster, &cluster.get(&["pod", "guarded"])?))?;
    world.echo.serve(&server, PORT, "guarded")?;
    cluster.kubectl(&["wait", "pod/guarded", "--for=condition=Ready", "--timeout=60s"])?;

    for node in cluster.nodes() {
        let client = world.pods.iter().find(|pod| pod.node == node).context("a node without a client")?;
        let mut connection = Connection::open(&client.network, (server.address, PORT).into(), None)?;
        let denied = connection.ask("GET", "guarded", "/ready", &[])?;
        let allowed = connection.ask("GET", "guarded", "/public/a", &[])?;
        ensure!(denied.status == 403, "{denied:?}");
        ensure!(allowed.echo["client"] == client.address.to_string(), "{allowed:?}");
    }
    eventually(30, "the denial in flows", || {
        let flows = output(&mut cluster.podwire(&["flows", "--no-follow", "--dropped"])?)?;
        ensure!(flows.contains("-> default/guarded 8080/TCP GET /ready  http-policy"), "{flows}");
        Ok(())
    })?;

    let in_guard = ["-n=kube-system", "exec", "daemonset/podwire-agent", "--container=http-guard", "--"];
    let asked = cluster.kubectl(&[&in_guard[..], &["podwire", "status"]].concat());
    let is_refused = asked.as_ref().is_err_and(|it| it.to_string().contains("gets only its policies"));
    ensure!(is_refused, "the agent answers the guard: {asked:?}");

    let refusal = cluster.helm_podwire("upgrade", &["--dry-run=server", "--set=httpPolicy.enabled=false"]);
    let refusal = format!("{:#}", refusal.err().context("the chart would open the port")?);
    ensure!(refusal.contains("HTTPPolicy default/guarded"), "{refusal}");
    cluster.kubectl_on(&objects, &["delete", "--wait=false"]).map(drop)
}
