//! What one `helm install` gives a cluster that had no network.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use podwire_e2e::{eventually, in_repository};

use crate::objects::items;
use crate::world::World;

pub fn node_2_nodes_turn_ready(world: &World) -> Result<()> {
    eventually(60, "nodes to be ready for pods", || {
        for node in items(&world.cluster.get(&["nodes"])?["items"]) {
            let status = |kind: &str| {
                let condition =
                    items(&node["status"]["conditions"]).find(|condition| condition["type"] == kind);
                condition.and_then(|condition| condition["status"].as_str())
            };
            let seen =
                (status("Ready"), status("NetworkUnavailable"), items(&node["spec"]["taints"]).count());
            ensure!(
                seen == (Some("True"), Some("False"), 0),
                "Ready, NetworkUnavailable and taints are {seen:?}"
            );
        }
        Ok(())
    })
}

pub fn smoke(world: &World) -> Result<()> {
    world.cluster.testbed(&["smoke"]).map(drop)
}

pub fn inst_2_the_dns_service_is_at_the_tenth_address(world: &World) -> Result<()> {
    let service = || world.cluster.get(&["-n", "kube-system", "service", "kube-dns"]);
    let before = service()?;
    ensure!(before["spec"]["clusterIP"] == "10.96.0.10", "it is at {}", before["spec"]["clusterIP"]);
    world.upgrade(&[])?;
    ensure!(service()?["metadata"]["uid"] == before["metadata"]["uid"], "an upgrade replaced it");
    Ok(())
}

pub fn the_dns_address_can_be_moved(world: &World) -> Result<()> {
    world.upgrade(&["--set=dns.address=10.96.0.53", "--set=metricsAddress=0.0.0.0:10249"])?;
    let found = world.shell("client", "nslookup -type=a kubernetes.default.svc.cluster.local 10.96.0.53");
    let metrics = world.shell("client", "timeout 5 wget -qO- http://10.96.0.10:9153/metrics");
    world.upgrade(&[])?;
    ensure!(found?.contains("10.96.0.1\n"), "the new address does not know the cluster");
    ensure!(metrics?.contains("coredns_dns_"), "the Service's metrics port leads elsewhere");
    Ok(())
}

/// What a service account of `kube-system` may do there, beyond what every one may.
pub fn rights(world: &World, account: &str) -> Result<Vec<String>> {
    let all = |account: &str| -> Result<Vec<String>> {
        let user = format!("--as=system:serviceaccount:kube-system:{account}");
        let table = world.cluster.kubectl(&[
            "-n",
            "kube-system",
            "auth",
            "can-i",
            "--list",
            "--no-headers",
            &user,
        ])?;
        Ok(table
            .lines()
            .map(|line| line.split_whitespace().filter(|&word| word != "[]").collect::<Vec<_>>().join(" "))
            .collect())
    };
    let (everyones, mut own) = (all("nobody")?, all(account)?);
    own.retain(|right| !everyones.contains(right));
    own.sort();
    Ok(own)
}

pub fn the_agent_may_do_no_more_than_it_needs(world: &World) -> Result<()> {
    let own = rights(world, "podwire-agent")?;
    let needed = [
        "clusternetworkpolicies.policy.networking.k8s.io [list watch]",
        "customresourcedefinitions.apiextensions.k8s.io [clusternetworkpolicies.policy.networking.k8s.io] [list watch]",
        "endpointslices.discovery.k8s.io [list watch]",
        "events [create]",
        "namespaces [list watch]",
        "networkpolicies.networking.k8s.io [list watch]",
        "nodes [list watch]",
        "nodes/status [patch]",
        "pods [list watch]",
        "servicecidrs.networking.k8s.io [list watch]",
        "services [list watch]",
    ];
    ensure!(own == needed, "it may {own:#?}");

    let sockets =
        world.cluster.exec("node1", &["ss", "--listening", "--tcp", "--udp", "--numeric", "--processes"])?;
    let own = sockets.lines().filter(|line| line.contains("\"podwire\""));
    let mut open = BTreeSet::from_iter(own.filter_map(|line| line.split_whitespace().nth(4)));
    open.retain(|at| {
        !at.ends_with(":53") || ["*:", "0.0.0.0:", "[::]:"].iter().any(|all| at.starts_with(all))
    });
    ensure!(open == ["*:10256", "127.0.0.1:10249"].into(), "besides DNS, it listens on {open:?}");
    Ok(())
}

pub fn bad_values_are_refused_by_name(world: &World) -> Result<()> {
    for (value, named) in [
        ("apiServer=", "Set apiServer"),
        ("apiServer=https://control:6443", "apiServer"),
        ("routing=ipip", "routing"),
        ("fastpath=false", "fastpath"),
        ("dns.address=10.96.0", "address"),
        ("dns.upstreams={dns.example}", "upstreams"),
        ("dns.upstreams={10.0.0.2:65536}", "upstreams"),
        ("dns.ttl=3601", "ttl"),
        ("policy.audit=maybe", "audit"),
        ("services.enabled=false", "install into kube-system"),
        ("noMasquerade={10.0.0.0/33}", "noMasquerade"),
        ("loadBalancer.addresses={192.0.2.10-20}", "addresses"),
        ("loadBalancer.addresses={192.0.2.100-192.0.2.20}", "ends before it begins"),
        ("loadBalancer.addresses={fd00::1:0-fd00::ff}", "ends before it begins"),
        ("loadBalancer.addresses={192.0.2.1-fd00::1}", "addresses"),
        ("loadBalancer.addresses={127.0.0.0/24}", "reserved range"),
        ("loadBalancer.addresses={fe80::1}", "reserved range"),
        ("bgp.secrets={*}", "secrets"),
    ] {
        let rendered = world.cluster.helm(&[
            "template",
            &in_repository("charts/podwire").to_string_lossy(),
            "--set=apiServer=control:6443",
            "--set",
            value,
        ]);
        let error = rendered.err().with_context(|| format!("{value} is accepted"))?.to_string();
        let (_command, said) = error.split_once('\n').context("helm said nothing")?;
        ensure!(said.contains(named), "for {value}, helm says: {said}");
    }
    Ok(())
}
