//! Cluster DNS, as a pod sees it.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::dns::{self, await_addresses, await_records};
use crate::objects::{self, port};
use crate::probe::PORTS;
use crate::probe::Protocol::{Tcp, Udp};
use crate::world::{World, start_pods};

pub fn cluster(world: &World) -> Result<()> {
    let client = &world.client;
    dns::expect(client, "kubernetes.default.svc.cluster.local", "A", &["10.96.0.1"])?;
    let dashed = client.addresses[0].to_string().replace('.', "-");
    dns::expect(client, &format!("{dashed}.e2e.pod.cluster.local"), "A", &client.addresses[..1])?;
    world.shell("client", "timeout 5 nc kubernetes.default 443 </dev/null")?;
    // The kubelet writes this file from the plugin's result.
    let hosts = world.shell("client", "cat /etc/hosts")?;
    ensure!(client.addresses.iter().all(|address| hosts.contains(&format!("{address}\tclient"))), "{hosts}");
    Ok(())
}

/// Makes the headless Service `all` beside `web`, and returns the data of its SRV records.
fn headless_service(world: &World) -> Result<Vec<String>> {
    world
        .expose("all", json!({"clusterIP": "None", "selector": {"app": "web"}, "ports": [port(Tcp, 80)]}))?;
    let addresses: Vec<_> = world.web.iter().flat_map(|pod| pod.addresses.clone()).collect();
    await_addresses(&world.client, "all.e2e.svc.cluster.local", &addresses)?;
    let labels = addresses.iter().map(|address| address.to_string().replace(['.', ':'], "-"));
    Ok(labels.map(|label| format!("{} {label}.all.e2e.svc.cluster.local.", PORTS[0])).collect())
}

pub fn services(world: &World) -> Result<()> {
    let (client, addresses) = (&world.client, world.web_service()?.cluster_ips());
    await_addresses(client, "web.e2e.svc.cluster.local", &addresses)?;
    await_records(client, "_tcp._tcp.web.e2e.svc.cluster.local", "SRV", &["80 web.e2e.svc.cluster.local."])?;
    for address in addresses {
        await_records(client, &dns::reverse_name(address), "PTR", &["web.e2e.svc.cluster.local."])?;
    }
    await_records(client, "_tcp._tcp.all.e2e.svc.cluster.local", "SRV", &headless_service(world)?)
}

pub fn partial_names(world: &World) -> Result<()> {
    world.web_service()?;
    let headless = headless_service(world)?;
    let resolver = world.shell("client", "cat /etc/resolv.conf")?;
    let search = resolver.lines().find_map(|line| line.strip_prefix("search ")).context("no search path")?;
    for (service, number, srv) in
        [("web", 80, vec!["80 web.e2e.svc.cluster.local.".into()]), ("all", PORTS[0], headless)]
    {
        for name in [service.into(), format!("{service}.e2e"), format!("{service}.e2e.svc")] {
            ensure!(
                world.call("client", &name, number)?.starts_with("web-"),
                "something else answers to {name}"
            );
            // busybox cannot search for SRV records, so walk the path as a resolver would.
            let mut candidates = search.split(' ').map(|suffix| format!("_tcp._tcp.{name}.{suffix}"));
            let found = candidates.find(|candidate| {
                let reply = world.client.network.run(|| dns::query(Udp, candidate, "SRV"));
                !reply.is_ok_and(|reply| {
                    reply.metadata.response_code == hickory_proto::op::ResponseCode::NXDomain
                })
            });
            dns::expect(
                &world.client,
                &found.with_context(|| format!("no SRV record for {name}"))?,
                "SRV",
                &srv,
            )?;
        }
    }
    Ok(())
}

pub fn hostname_and_subdomain(world: &World) -> Result<()> {
    world.expose(
        "team",
        json!({"clusterIP": "None", "selector": {"app": "team"}, "ports": [port(Tcp, 80)]}),
    )?;
    let mut pod = objects::pod("member", "node2", "team");
    pod["spec"]["hostname"] = "captain".into();
    pod["spec"]["subdomain"] = "team".into();
    let member = start_pods(&world.cluster, &[pod])?.remove(0);
    for asker in [&member, &world.client] {
        await_addresses(asker, "captain.team.e2e.svc.cluster.local", &member.addresses)?;
        await_addresses(asker, "team.e2e.svc.cluster.local", &member.addresses)?;
    }
    ensure!(
        world.call("client", "captain.team", PORTS[0])? == "member",
        "something else answers to its name"
    );
    let own_name = world.shell("member", "hostname -f")?;
    ensure!(own_name.trim() == "captain.team.e2e.svc.cluster.local", "it calls itself {own_name}");
    Ok(())
}

pub fn external_name(world: &World) -> Result<()> {
    let name = "alias.e2e.svc.cluster.local";
    for target in ["one.example", "two.example"] {
        world.expose("alias", json!({"type": "ExternalName", "externalName": target}))?;
        await_records(&world.client, name, "CNAME", &[format!("{target}.")])?;
        await_records(&world.client, name, "A", &[format!("{target}."), dns::UPSTREAM_ANSWER.to_string()])?;
    }
    let service = world.expose("alias", json!({"type": "ClusterIP", "ports": [port(Tcp, 80)]}))?;
    await_addresses(&world.client, name, &service.cluster_ips())
}

pub fn a_pods_own_nameservers(world: &World) -> Result<()> {
    let mut pod = objects::pod("loner", "node3", "loner");
    pod["spec"]["dnsPolicy"] = "None".into();
    pod["spec"]["dnsConfig"] =
        json!({"nameservers": [world.outside.addresses[0]], "searches": ["lab.example"]});
    start_pods(&world.cluster, &[pod])?;
    let found = world.shell("loner", "nslookup -type=a kubernetes")?;
    ensure!(
        found.contains("kubernetes.lab.example") && found.contains(&dns::UPSTREAM_ANSWER.to_string()),
        "{found}"
    );
    Ok(())
}
