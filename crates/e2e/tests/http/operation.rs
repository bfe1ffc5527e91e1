//! The ingress as the chart installs it, and what it tells of bad objects.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use podwire_e2e::{eventually, host_addresses};
use serde_json::{Value, json};

use crate::client::Connection;
use crate::ingress::{ingress, rule, simple};
use crate::world::{INGRESS_PODS, Pod, World, items, wait_for_ingress};

pub fn ing_10_a_backend_is_told_the_clients_own_address(world: &World) -> Result<()> {
    world.service("witness")?;
    world.cluster.apply(&[simple("witness", "witness.test", "witness")])?;
    for (&address, client) in world.addresses.iter().zip(host_addresses("outside")) {
        eventually(60, "the client's address", || {
            let mut connection = Connection::open(&world.outside, (address, 80).into(), None)?;
            let reply = connection.ask("GET", "witness.test", "/", &[("X-Forwarded-For", "192.0.2.1")])?;
            ensure!(reply.echo["headers"]["x-forwarded-for"] == json!(client), "{reply:?}");
            Ok(())
        })?;
    }
    Ok(())
}

pub fn the_pods_are_spread_unprivileged_and_may_do_little(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    let list = cluster.get(&["-n=kube-system", "pods", INGRESS_PODS])?;
    let pods = items(&list["items"]).map(|pod| Pod::of(cluster, pod)).collect::<Result<Vec<_>>>()?;
    ensure!(BTreeSet::from_iter(pods.iter().map(|pod| &pod.node)).len() == 2, "both pods are on one node");

    let strict = json!({"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": strict})])?;
    let mut spec = list["items"][0]["spec"].clone();
    (spec["serviceAccountName"], spec["serviceAccount"]) = ("default".into(), "default".into());
    let metadata = json!({"name": "copy", "namespace": "strict"});
    let copy = [json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})];
    eventually(30, "the restricted standard to admit such a pod", || {
        cluster.kubectl_on(&copy, &["create", "--dry-run=server"])
    })?;

    let account = "--as=system:serviceaccount:kube-system:podwire-ingress";
    for right in ["patch ingresses", "create secrets", "list pods", "list nodes", "create services"] {
        let question = Vec::from_iter(["auth", "can-i", account].into_iter().chain(right.split(' ')));
        let answer = cluster.command(&["kubectl"]).args(question).output()?;
        ensure!(answer.stdout.starts_with(b"no"), "it may {right} in default: {answer:?}");
    }

    let leads = |pod: &Pod| {
        let url = format!("http://{}:10254/metrics", pod.address);
        let metrics = cluster.kubectl(&["exec", &world.pods[0].name, "--", "wget", "-qO-", &url])?;
        ensure!(metrics.contains("podwire_ingress_stale 0"), "{metrics}");
        Ok(usize::from(metrics.contains("podwire_ingress_leader 1")))
    };
    ensure!(pods.iter().map(leads).sum::<Result<usize>>()? == 1, "exactly one should hold the Lease");
    Ok(())
}

pub fn a_bad_certificate_gets_an_event_and_its_host_the_default(world: &World) -> Result<()> {
    world.service("vault")?;
    let good = world.authority.secret("default", "vault", &["vault.test"])?;
    let mut mismatched = world.authority.secret("default", "vault", &["vault.test"])?;
    mismatched["stringData"]["tls.key"] = good["stringData"]["tls.key"].clone();
    let mut vault = simple("vault", "vault.test", "vault");
    vault["spec"]["tls"] = json!([{"hosts": ["vault.test"], "secretName": "vault"}]);
    world.cluster.apply(&[vault])?;
    world.expect_event("vault", "MissingSecret")?;

    world.cluster.apply(&[mismatched])?;
    world.expect_event(
        "vault",
        "InvalidCertificate: the certificate in Secret default/vault cannot be used",
    )?;
    let refusal = world.get("https://vault.test").err().map(|error| format!("{error:#}"));
    ensure!(refusal.as_ref().is_some_and(|it| it.contains("invalid peer certificate")), "{refusal:?}");

    world.cluster.apply(&[good])?;
    world.expect("https://vault.test", Ok("vault")).map(drop)
}

pub fn secrets_can_be_limited_to_some_namespaces(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    cluster.kubectl(&["create", "namespace", "tenant"])?;
    let limit = "--set=ingress.secretNamespaces={tenant},ingress.replicas=1,ingress.shutdownDelaySeconds=0";
    cluster.helm_podwire("upgrade", &["--reuse-values", limit])?;
    wait_for_ingress(cluster)?;
    let with_tls = |namespace: &str| -> Result<[Value; 2]> {
        let host = format!("{namespace}.limited.test");
        let mut ingress = simple("limited", &host, "absent");
        ingress["metadata"]["namespace"] = namespace.into();
        ingress["spec"]["tls"] = json!([{"hosts": [host], "secretName": "limited"}]);
        Ok([world.authority.secret(namespace, "limited", &[&host])?, ingress])
    };
    cluster.apply(&[with_tls("tenant")?, with_tls("default")?].concat())?;
    world.expect("https://tenant.limited.test", Err(503))?;
    world.expect_event("limited", "only the Secrets of ingress.secretNamespaces count: tenant")?;
    let account = "--as=system:serviceaccount:kube-system:podwire-ingress";
    let listed = cluster.kubectl(&["get", "secrets", account]);
    ensure!(listed.as_ref().is_err_and(|it| it.to_string().contains("Forbidden")), "{listed:?}");
    Ok(())
}

/// The objects stay, and are looked at again after the restart.
pub fn f32_a_hostile_ingress_gets_an_event_and_harms_no_other(world: &World) -> Result<()> {
    world.service("bystander")?;
    let hostile = |name: &str, path: &str, annotation: &str, value: &str| {
        let rules = [rule(&format!("{name}.test"), &[("ImplementationSpecific", path, "bystander")])];
        let mut hostile = ingress(name, json!({"rules": rules}));
        hostile["metadata"]["annotations"] =
            json!({format!("nginx.ingress.kubernetes.io/{annotation}"): value});
        hostile
    };
    world.cluster.apply(&[
        hostile("pattern", "/(unclosed[", "use-regex", "true"),
        hostile("rewrite", "/", "rewrite-target", "/x\r\nX-Injected: 1\n}\"; alias /var/run/secrets/;"),
        hostile("ranges", "/", "whitelist-source-range", "all; }\n location / { \"'"),
        hostile("snippet", "/a\"; } location /b { '", "configuration-snippet", "}\n\u{1b}[2J"),
        simple("bystander", "bystander.test", "bystander"),
    ])?;
    for (name, words) in [
        ("pattern", "InvalidPattern"),
        ("rewrite", "rewrite-target"),
        ("ranges", "whitelist-source-range"),
        ("snippet", "configuration-snippet"),
    ] {
        world.expect_event(name, words)?;
    }
    let checked = world.cluster.podwire(&["ingress", "check", "-o=json"])?.output()?;
    ensure!(String::from_utf8_lossy(&checked.stdout).contains("configuration-snippet"), "{checked:?}");
    only_the_bystander_is_served(world)
}

pub fn only_the_bystander_is_served(world: &World) -> Result<()> {
    world.expect("http://bystander.test", Ok("bystander"))?;
    for url in ["http://pattern.test/x", "http://ranges.test", "http://snippet.test/b"] {
        let reply = world.get(url)?;
        ensure!(reply.outcome().is_err(), "{url}: {reply:?}");
    }
    let reply = world.get("http://rewrite.test")?;
    ensure!(reply.echo["headers"]["x-injected"].is_null(), "{reply:?}");
    Ok(())
}
