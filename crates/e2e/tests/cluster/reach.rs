//! `podwire reach` on a live cluster.

use std::fs;

use anyhow::{Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::objects::{NAMESPACE, items};
use crate::operation::expect_output;
use crate::world::World;

pub fn the_cluster_its_dump_and_a_user_of_one_namespace_agree(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    let policy = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "reach", "namespace": NAMESPACE},
        "spec": {"podSelector": {"matchLabels": {"app": "web"}},
                 "ingress": [{"from": [{"podSelector": {}}], "ports": [{"port": 7000, "endPort": 7009}]}]}});
    let file = |name: &str, text: String| {
        let path = cluster.directory().join(name);
        fs::write(&path, text).map(|()| path.display().to_string())
    };
    let manifest = file("reach-policy.json", policy.to_string())?;
    expect_output(world, &["reach", "--diff", &manifest], false, &["Applying", "all but 7000-7009/TCP"])?;

    cluster.apply(std::slice::from_ref(&policy))?;
    let compare = || -> Result<()> {
        expect_output(world, &["reach", "--diff", &manifest], true, &["opens nothing and closes nothing"])?;
        let kinds = "nodes,namespaces,pods,daemonsets,services,endpointslices,networkpolicies";
        let dump = file("reach-dump.yaml", cluster.kubectl(&["get", kinds, "-A", "-o", "yaml"])?)?;
        expect_output(world, &["reach", "--diff", &dump], true, &["Going from", "opens nothing"])?;

        let rights = ["--verb=list", "--resource=pods,networkpolicies"];
        cluster.kubectl(&[&["create", "role", "reach", "-n", NAMESPACE], &rights[..]].concat())?;
        cluster.kubectl(&[
            "create",
            "rolebinding",
            "reach",
            "-n",
            NAMESPACE,
            "--role=reach",
            "--user=reader",
        ])?;
        let mut config: Value =
            serde_json::from_str(&cluster.kubectl(&["config", "view", "--raw", "-o", "json"])?)?;
        config["users"][0]["user"]["as"] = json!("reader");
        let reader = file("reach-reader.conf", config.to_string())?;
        let wanted =
            json!({"from": "e2e/client[Pod]", "to": "e2e/web-2[Pod]", "ports": {"TCP": [[7000, 7009]]}});
        for (user, warning) in [(&[][..], ""), (&["--kubeconfig", &reader], "only e2e is shown")] {
            eventually(30, "the answer", || {
                let ended = world.podwire(&[&["reach", "-n", NAMESPACE, "-o", "json"], user].concat())?;
                let errors = String::from_utf8_lossy(&ended.stderr);
                ensure!(ended.status.success() && errors.contains(warning), "{errors}");
                let found: Value = serde_json::from_slice(&ended.stdout)?;
                ensure!(items(&found).any(|entry| *entry == wanted), "{found}");
                Ok(())
            })?;
        }
        Ok(())
    };
    let outcome = compare();
    cluster.kubectl(&[
        "delete",
        "-n",
        NAMESPACE,
        "networkpolicy,role,rolebinding",
        "reach",
        "--ignore-not-found",
    ])?;
    // The next test must find the pods open again.
    eventually(60, "the policy to go", || {
        world.call("client", &world.web[1].addresses[0].to_string(), crate::probe::PORTS[0])
    })?;
    outcome
}
