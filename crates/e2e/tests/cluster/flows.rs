//! `podwire flows` through the API server's exec.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::json;

use crate::objects::NAMESPACE;
use crate::probe::{PORTS, Protocol, connects_soon};
use crate::world::{AGENTS, World, wait_for_agents};

pub fn a_stream_names_pods_and_policies_outlives_an_agent_and_leaves_nothing(world: &World) -> Result<()> {
    let outcome = follow(world);
    world.cluster.kubectl(&["-n", NAMESPACE, "delete", "networkpolicy", "flows", "--ignore-not-found"])?;
    outcome?;
    world.client.expect(Protocol::Tcp, (world.web[1].addresses[0], PORTS[0]), &["web-2"])
}

fn follow(world: &World) -> Result<()> {
    let (cluster, server) = (&world.cluster, (world.web[1].addresses[0], PORTS[0]));
    let (output, theirs) = UnixStream::pair()?;
    output.set_read_timeout(Some(Duration::from_secs(60)))?;
    let news = cluster.directory().join("flows.news");
    let mut command = world.podwire_command(&["flows", "--pod", "e2e/web-2"])?;
    let mut follower = command.stdout(OwnedFd::from(theirs)).stderr(File::create(&news)?).spawn()?;
    drop(command);
    let await_news = |words: &str| {
        eventually(90, words, || {
            let said = fs::read_to_string(&news)?;
            ensure!(said.contains(words), "it says: {said}");
            Ok(())
        })
    };
    let mut lines = BufReader::new(output).lines();
    let mut await_line = |words: &[&str]| {
        let mut seen = Vec::new();
        let found = lines.by_ref().map_while(Result::ok).take(1000).any(|line| {
            let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
            seen.push(line.clone());
            words.iter().all(|word| line.contains(word))
        });
        found.then_some(()).with_context(|| format!("no line has {words:?}: {seen:#?}"))
    };
    await_news("following 3 nodes")?;

    // node1's agent does not know the pod that its filter asks for.
    world.client.expect(Protocol::Tcp, server, &["web-2"])?;
    await_line(&["node1 opened e2e/client -> e2e/web-2"])?;

    cluster.kubectl(&[
        "-n",
        "kube-system",
        "delete",
        "pod",
        AGENTS,
        "--field-selector=spec.nodeName=node2",
    ])?;
    await_news("node2 is followed again")?;
    wait_for_agents(cluster)?;
    cluster.apply(&[json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "flows", "namespace": NAMESPACE},
        "spec": {"podSelector": {"matchLabels": {"app": "web"}}, "policyTypes": ["Ingress"]},
    })])?;
    eventually(60, "the policy", || {
        ensure!(!world.client.network.run(|| Ok(connects_soon(server.into())))?, "it still connects");
        Ok(())
    })?;
    // A connection may also have failed for being slow.
    world.client.network.run(|| Ok(connects_soon(server.into())))?;
    await_line(&["node2 dropped e2e/client -> e2e/web-2", "isolated by NetworkPolicy e2e/flows"])?;

    let relays = |node: &str| -> Result<usize> {
        let commands = cluster.exec(node, &["sh", "-c", r"cat /proc/[0-9]*/cmdline | tr '\0' ' '"])?;
        Ok(commands.matches(r#"podwire query {"follow""#).count())
    };
    ensure!(relays("node1")? == 1, "node1 has no relay");
    drop(lines);
    let ended = eventually(60, "the command's end", || follower.try_wait()?.context("it runs"))?;
    ensure!(ended.success(), "{ended}: {}", fs::read_to_string(&news)?);
    cluster.nodes().iter().try_for_each(|node| {
        eventually(60, "the relay's end", || (relays(node)? == 0).then_some(()).context("it runs"))
    })
}
