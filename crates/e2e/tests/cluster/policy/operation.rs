//! What policy asks of the API server, what it tells an operator, and how it treats cluster DNS.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use super::grid::Grid;
use super::{definition, install_definition, policy, tidily};
use crate::dns;
use crate::operation::{await_event, expect_output};
use crate::probe::{self, Protocol};
use crate::world::World;

const ALL_OPEN: &[&str] = &[];

/// As the API server counts them. Those of one node's pods are among them.
fn pod_watches(world: &World) -> Result<u32> {
    let wanted =
        ["apiserver_longrunning_requests{", r#"resource="pods""#, r#"scope="cluster""#, r#""WATCH""#];
    let metrics = world.cluster.kubectl(&["get", "--raw=/metrics"])?;
    let line = metrics.lines().find(|line| wanted.iter().all(|part| line.contains(part)));
    Ok(line.and_then(|line| line.rsplit(' ').next()).context("the server counts no watches")?.parse()?)
}

/// Waits until the agents of just these nodes watch all pods.
fn await_watchers(world: &World, nodes: &[&str]) -> Result<()> {
    eventually(120, "the agents that watch all pods", || {
        let report: Value =
            serde_json::from_str(&expect_output(world, &["status", "-o", "json"], true, &[])?)?;
        let watchers = crate::objects::items(&report["nodes"])
            .filter(|node| node["status"]["policy"]["watchesAllPods"] == true)
            .map(|node| &node["status"]["node"]);
        let watchers: Vec<&Value> = watchers.collect();
        ensure!(watchers == nodes, "they are {watchers:?}");
        Ok(())
    })
}

pub fn all_pods_are_watched_only_while_a_policy_needs_them(world: &World) -> Result<()> {
    let grid = Grid::of(world)?;
    let admit = |peer: Value| {
        let spec = json!({"podSelector": {"matchLabels": {"pod": "a"}}, "ingress": [{"from": [peer]}]});
        world.cluster.apply(&[policy(Some("x"), "guard", spec)])
    };
    let await_watches = |count| {
        eventually(60, &format!("{count} watches of pods"), || {
            let now = pod_watches(world)?;
            ensure!(now == count, "there are {now}");
            Ok(())
        })
    };
    tidily(world, || {
        let block = json!({"ipBlock": {"cidr": "192.0.2.0/24"}});
        admit(block.clone())?;
        grid.expect(&["deny any > x/a"])?;
        await_watchers(world, &[])?;
        let idle = pod_watches(world)?;

        admit(json!({"namespaceSelector": {"matchLabels": {"ns": "z"}}}))?;
        grid.expect(&["deny x y > x/a"])?;
        await_watchers(world, &["node1"])?;
        await_watches(idle + 1)?;

        admit(block)?;
        await_watches(idle)
    })
}

fn cluster_policy(name: &str, egress: Value) -> Value {
    let subject = json!({"namespaces": {"matchLabels": {"ns": "x"}}});
    policy(None, name, json!({"tier": "Admin", "priority": 1, "subject": subject, "egress": egress}))
}

pub fn pol_20_the_definition_may_come_and_go(world: &World) -> Result<()> {
    let grid = Grid::of(world)?;
    tidily(world, || {
        for _ in 0..2 {
            install_definition(world)?;
            world
                .cluster
                .apply(&[cluster_policy("odd", json!([{"action": "Deny", "to": [{"future": 1}]}]))])?;
            grid.expect(&["deny x > any"])?;
            await_event(world, "default", "odd", "the rule denies everything")?;
            world.cluster.kubectl_on(&[definition()], &["delete"])?;
            grid.expect(ALL_OPEN)?;
            expect_output(world, &["status"], true, &[])?;
        }
        Ok(())
    })
}

pub fn dns_26_rules_for_kube_dns_allow_lookups(world: &World) -> Result<()> {
    let pod = Grid::of(world)?.pod("x/a")?;
    let (name, answer) = ("kubernetes.default.svc.cluster.local", ["10.96.0.1"]);
    let system = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    let servers = json!({"matchLabels": {"k8s-app": "kube-dns"}});
    let ports = |udp: Value, tcp: Value| json!([{"protocol": "UDP", "port": udp}, {"port": tcp}]);
    let allow = |egress: Value| {
        let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress});
        world.cluster.apply(&[policy(Some("x"), "lookups", spec)])
    };
    tidily(world, || {
        for (peer, ports) in [
            (json!({"namespaceSelector": system}), ports(json!(53), json!(53))),
            (json!({"namespaceSelector": {}, "podSelector": servers}), ports(json!("dns"), json!("dns-tcp"))),
        ] {
            allow(json!([]))?;
            eventually(60, "lookups to be denied", || {
                let reply = pod.network.run(|| dns::query(Protocol::Udp, name, "A"));
                reply.err().map(drop).context("one was answered")
            })?;
            allow(json!([{"to": [peer], "ports": ports}]))?;
            dns::await_records(pod, name, "A", &answer)?;
        }
        Ok(())
    })
}

pub fn pol_22_a_name_opens_its_address_to_the_pod_that_asked(world: &World) -> Result<()> {
    let grid = Grid::of(world)?;
    let (asker, other, address) = (grid.pod("x/a")?, grid.pod("x/b")?, dns::UPSTREAM_ANSWER);
    world.cluster.exec("outside", &["ip", "address", "replace", &format!("{address}/32"), "dev", "lo"])?;
    let listener = world.outside.network.run(|| Ok(TcpListener::bind((address, 0))?))?;
    let server = listener.local_addr()?;
    tidily(world, || {
        install_definition(world)?;
        let system = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
        let egress = json!([
            {"action": "Accept", "to": [{"namespaces": system}, {"domainNames": ["*.shop.example"]}]},
            {"action": "Deny", "to": [{"networks": ["0.0.0.0/0", "::/0"]}]},
        ]);
        world.cluster.apply(&[cluster_policy("by-name", egress)])?;
        grid.expect(&["deny x > any"])?;
        dns::expect(asker, "api.shop.example", "A", &[address])?;
        dns::expect(other, "api.other.example", "A", &[address])?;
        asker.connect(Protocol::Tcp, server).context("the name did not open its address")?;
        ensure!(!other.network.run(|| Ok(probe::connects_soon(server)))?, "another name opened it too");
        Ok(())
    })
}
