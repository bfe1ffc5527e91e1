//! What an operator sees and changes on a running cluster.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use podwire_e2e::{eventually, host_addresses};
use serde_json::{Value, json};

use crate::dns;
use crate::objects::{self, NAMESPACE, items};
use crate::probe::{PORTS, Protocol};
use crate::world::{AGENTS, World};

pub fn expect_output(world: &World, arguments: &[&str], success: bool, words: &[&str]) -> Result<String> {
    let ended = world.podwire(arguments)?;
    let [text, errors] =
        [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let as_expected = ended.status.success() == success && words.iter().all(|word| text.contains(word));
    ensure!(as_expected, "podwire {arguments:?} should print {words:?}; {}:\n{text}{errors}", ended.status);
    Ok(text)
}

pub fn status_and_show_work_from_a_kubeconfig(world: &World) -> Result<()> {
    let address = world.web_service()?.cluster_ips()[0].to_string();
    let (backend, range) = (world.web[1].addresses[0].to_string(), world.pod_ranges("node2")?);
    let range = range[0].as_str().context("node2 has no pod range")?;
    expect_output(world, &["status"], true, &["node1", "node2", "node3"])?;
    expect_output(world, &["show", "routes", "--node", "node1"], true, &["node2", range])?;
    expect_output(world, &["show", "pods", "--node", "node2"], true, &["web-2", &backend])?;
    expect_output(world, &["show", "services", "e2e/web"], true, &[&address, &backend])?;
    expect_output(world, &["show", "names"], true, &["web.e2e.svc.cluster.local", &address])?;
    Ok(())
}

pub fn the_fast_path_carries_packets(world: &World) -> Result<()> {
    let tunnelled = || -> Result<u64> {
        let report: Value = serde_json::from_str(&expect_output(
            world,
            &["status", "--node", "node1", "-o", "json"],
            true,
            &[],
        )?)?;
        let fast_path = &report["nodes"][0]["status"]["fastPath"];
        ensure!(fast_path["active"] == true, "the fast path is off: {report:#}");
        fast_path["packets"]["toTunnel"].as_u64().context("no counter")
    };
    let before = tunnelled()?;
    let mut connection = world.client.connect(Protocol::Tcp, (world.web[1].addresses[0], PORTS[0]))?;
    for _ in 0..200 {
        connection.ask()?;
    }
    let carried = tunnelled()? - before;
    ensure!(carried >= 190, "it carried {carried} of 200 requests");
    Ok(())
}

pub fn await_event(world: &World, namespace: &str, object: &str, word: &str) -> Result<()> {
    eventually(60, &format!("an Event about {object}"), || {
        let about = format!("--field-selector=involvedObject.name={object},type=Warning");
        let events = world.cluster.get(&["events", "-n", namespace, &about])?;
        let messages: Vec<&str> =
            items(&events["items"]).filter_map(|event| event["message"].as_str()).collect();
        ensure!(messages.iter().any(|message| message.contains(word)), "none has {word:?}: {messages:?}");
        Ok(())
    })
}

pub fn f15_a_claim_on_the_api_server_gets_an_event(world: &World) -> Result<()> {
    let [api, _] = host_addresses("control");
    let spec = json!({"selector": {"app": "web"}, "externalIPs": [api], "ports": [objects::port(Protocol::Tcp, 6443)]});
    let service = world.expose("claim", spec)?;
    let outcome = await_event(world, NAMESPACE, "claim", &api.to_string()).and_then(|()| {
        world.client.expect(Protocol::Tcp, (service.cluster_ips()[0], 6443), &["web-1", "web-2", "web-3"])?;
        world.nodes.iter().try_for_each(|node| {
            world.cluster.exec(&node.name, &["kubectl", "get", "--raw=/livez"]).map(drop)
        })
    });
    world.cluster.kubectl(&["-n", NAMESPACE, "delete", "service", "claim"])?;
    outcome
}

pub fn overlapping_pod_ranges_are_reported_by_name(world: &World) -> Result<()> {
    let ranges = world.pod_ranges("node2")?;
    let twin = [json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": "twin"},
        "spec": {"podCIDR": ranges[0], "podCIDRs": ranges},
        "status": {"addresses": [{"type": "InternalIP", "address": "192.168.77.99"}]},
    })];
    world.cluster.kubectl_on(&twin, &["create"])?;
    let outcome = await_event(world, "default", "twin", "node2").and_then(|()| {
        let ended = world.podwire(&["status", "--node", "node1"])?;
        let text = String::from_utf8_lossy(&ended.stdout);
        let names_both = |line: &str| ["twin", "node2", "overlaps"].iter().all(|word| line.contains(word));
        ensure!(text.lines().any(names_both), "podwire status says:\n{text}");
        let routes =
            world.cluster.exec("node1", &["ip", "route", "show", ranges[0].as_str().unwrap_or_default()])?;
        ensure!(!routes.contains(" via "), "the range is routed: {routes}");
        world.client.expect(Protocol::Tcp, (world.web[2].addresses[0], PORTS[0]), &["web-3"])
    });
    world.cluster.kubectl_on(&twin, &["delete"])?;
    outcome?;
    for pod in [&world.client, &world.web[2]] {
        pod.expect(Protocol::Tcp, (world.web[1].addresses[0], PORTS[0]), &["web-2"])?;
    }
    Ok(())
}

pub fn dns_21_a_stub_domain_needs_no_restart(world: &World) -> Result<()> {
    let private = Ipv4Addr::new(203, 0, 113, 99);
    dns::serve_upstream(&world.outside, 5353, private)?;
    dns::expect(&world.client, "db.corp.example", "A", &[dns::UPSTREAM_ANSWER])?;
    let agents = world.agents()?;

    let stub = format!(r#"dns.stubDomains={{"corp.example": ["{}:5353"]}}"#, world.outside.addresses[0]);
    world.upgrade(&["--set-json", &stub])?;
    // A kubelet takes up to 90 s to refresh a mounted ConfigMap, unless the pod changes.
    world.cluster.kubectl(&[
        "-n",
        "kube-system",
        "annotate",
        "pods",
        AGENTS,
        "--overwrite",
        "refresh=now",
    ])?;
    for pod in &world.web {
        eventually(120, "the stub domain", || dns::expect(pod, "db.corp.example", "A", &[private]))?;
        dns::expect(pod, "www.example", "A", &[dns::UPSTREAM_ANSWER])?;
    }
    ensure!(world.agents()? == agents, "the agents were restarted");
    world.upgrade(&[])
}
