//! `why` and `doctor` on what only an API server shows: real Secrets, and a user who may not read them.

use anyhow::{Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::ingress::simple;
use crate::world::World;

const HOST: &str = "diagnosed.test";
const URL: &str = "https://diagnosed.test/cart";

fn says(world: &World, arguments: &[&str], phrases: &[&str]) -> Result<()> {
    eventually(30, &format!("{phrases:?} from {arguments:?}"), || {
        let output = world.cluster.podwire(arguments)?.output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
        Ok(())
    })
}

pub fn a_missing_secret_is_found_and_one_that_may_not_be_read_is_unchecked(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    world.service("diagnosed")?;
    let mut ingress = simple("diagnosed", HOST, "diagnosed");
    ingress["spec"]["tls"] = json!([{"hosts": [HOST], "secretName": "diagnosed"}]);
    cluster.apply(&[ingress])?;
    let missing = "Secret default/diagnosed does not exist";
    says(world, &["why", URL], &["blocked at certificate", missing, "✓ address"])?;
    says(world, &["doctor"], &["error[http/secret-missing]", missing])?;

    cluster.apply(&[world.authority.secret("default", "diagnosed", &[HOST])?])?;
    world.expect(URL, Ok("diagnosed"))?;
    says(world, &["why", URL], &["✓ certificate", "✓ probe", "\nok: "])?;

    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]);
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "lister"}));
    cluster.apply(&[
        json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}),
    ])?;
    cluster.kubectl(&["create", "clusterrolebinding", "lister", "--clusterrole=lister", "--user=lister"])?;
    let mut config: Value =
        serde_json::from_str(&cluster.kubectl(&["config", "view", "--flatten", "-o=json"])?)?;
    config["users"][0]["user"]["as"] = "lister".into();
    let file = cluster.directory().join("lister");
    std::fs::write(&file, config.to_string())?;
    says(world, &["why", URL, &format!("--kubeconfig={}", file.display())], &["? certificate", "✓ path"])?;
    cluster.kubectl(&["delete", "ingress", "diagnosed"]).map(drop)
}
