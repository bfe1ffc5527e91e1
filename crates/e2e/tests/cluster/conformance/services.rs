//! Services, with the slices that the real controllers make for them.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use podwire_e2e::eventually;
use serde_json::json;

use crate::dns;
use crate::objects::{self, NAMESPACE, Service, items, port};
use crate::probe::Protocol::{Tcp, Udp};
use crate::probe::{PORTS, Protocol};
use crate::world::{World, start_pods};

const WEB: &[&str] = &["web-1", "web-2", "web-3"];

pub fn the_api_is_served_on_its_cluster_ip(world: &World) -> Result<()> {
    let authority = world.cluster.directory().join("pki/ca.crt");
    let mut curl = std::process::Command::new("curl");
    curl.args(["-fsS", "-m", "10", "--noproxy", "*", "https://10.96.0.1/livez", "--cacert"]).arg(authority);
    let answer = world.client.network.run(|| podwire_e2e::output(&mut curl))?;
    ensure!(answer == "ok", "the API server says {answer:?}");
    Ok(())
}

/// By name, on each ClusterIP, and on each node's addresses if it has a NodePort.
fn expect_web_pods_behind(world: &World, name: &str, service: &Service) -> Result<()> {
    for address in service.cluster_ips() {
        world.client.expect(Tcp, (address, 80), WEB)?;
    }
    if let Ok(node_port) = service.node_port(Tcp) {
        for &address in world.nodes.iter().flat_map(|node| &node.addresses) {
            world.client.expect(Tcp, (address, node_port), WEB)?;
        }
    }
    dns::await_addresses(&world.client, &format!("{name}.e2e.svc.cluster.local"), &service.cluster_ips())?;
    let reached = world.call("client", name, 80)?;
    ensure!(WEB.contains(&reached.as_str()), "{reached} answers to the name {name}");
    Ok(())
}

pub fn node_port(world: &World) -> Result<()> {
    expect_web_pods_behind(world, "web", &world.web_service()?)
}

pub fn endpoints_come_and_go_with_pods(world: &World) -> Result<()> {
    // Port 80 leads to both pods. Ports 81 and 82 lead to port names that only one of them has.
    let ports = json!([
        {"name": "both", "port": 80, "targetPort": PORTS[0]},
        {"name": "first", "port": 81, "targetPort": "first"},
        {"name": "second", "port": 82, "targetPort": "second"},
    ]);
    let service = world.expose("passing", json!({"selector": {"app": "passing"}, "ports": ports}))?;
    let expect = |behind: [&[&str]; 3]| -> Result<()> {
        for address in service.cluster_ips() {
            for (number, pods) in (80..).zip(behind) {
                match pods {
                    [] => world.client.expect_refusal(Tcp, (address, number))?,
                    pods => world.client.expect(Tcp, (address, number), pods)?,
                }
            }
        }
        Ok(())
    };
    let [first, second] = [("first", "node1"), ("second", "node2")].map(|(name, node)| {
        let mut pod = objects::pod(name, node, "passing");
        pod["spec"]["containers"][0]["ports"] = json!([{"name": name, "containerPort": PORTS[1]}]);
        [pod]
    });
    expect([&[], &[], &[]])?;
    start_pods(&world.cluster, &first)?;
    expect([&["first"], &["first"], &[]])?;
    start_pods(&world.cluster, &second)?;
    expect([&["first", "second"], &["first"], &["second"]])?;
    world.cluster.kubectl_on(&first, &["delete"])?;
    expect([&["second"], &[], &["second"]])?;
    world.cluster.kubectl_on(&second, &["delete"])?;
    expect([&[], &[], &[]])
}

pub fn one_port_with_two_protocols(world: &World) -> Result<()> {
    for open in [&[Tcp, Udp][..], &[Tcp], &[Udp]] {
        let ports: Vec<_> = open.iter().map(|&protocol| port(protocol, 80)).collect();
        let service = world.expose("protocols", json!({"selector": {"app": "web"}, "ports": ports}))?;
        for (address, protocol) in
            service.cluster_ips().into_iter().flat_map(|a| Protocol::BOTH.map(|p| (a, p)))
        {
            if open.contains(&protocol) {
                world.client.expect(protocol, (address, 80), WEB)?;
            } else {
                world.client.expect_refusal(protocol, (address, 80))?;
            }
        }
    }
    Ok(())
}

pub fn session_affinity_holds_and_can_be_switched(world: &World) -> Result<()> {
    for (kind, name) in [("ClusterIP", "sticky"), ("NodePort", "sticky-node-port")] {
        for (affinity, backends) in [("ClientIP", 1), ("None", 3), ("ClientIP", 1)] {
            let spec = json!({"type": kind, "sessionAffinity": affinity, "selector": {"app": "web"}, "ports": [port(Tcp, 80)]});
            let service = world.expose(name, spec)?;
            let mut frontends: Vec<SocketAddr> =
                service.cluster_ips().into_iter().map(|a| (a, 80).into()).collect();
            if let Ok(node_port) = service.node_port(Tcp) {
                frontends.extend(
                    world.nodes[1].addresses.iter().map(|&address| SocketAddr::new(address, node_port)),
                );
            }
            for to in frontends {
                eventually(60, &format!("affinity {affinity} at {to}"), || {
                    let reached = world.client.reached(Tcp, to, 48)?;
                    ensure!(reached.len() == backends, "the client reaches {reached:?}");
                    Ok(())
                })?;
            }
        }
    }
    Ok(())
}

pub fn type_changes_to_and_from_external_name(world: &World) -> Result<()> {
    let target = world.web_service()?.cluster_ips()[0].to_string();
    let become_alias = || {
        world.expose(
            "changing",
            json!({"type": "ExternalName", "externalName": "web.e2e.svc.cluster.local"}),
        )?;
        let records = [target.as_str(), "web.e2e.svc.cluster.local."];
        dns::await_records(&world.client, "changing.e2e.svc.cluster.local", "A", &records)
    };
    become_alias()?;
    for kind in ["ClusterIP", "NodePort"] {
        let service = world.expose(
            "changing",
            json!({"type": kind, "selector": {"app": "web"}, "ports": [port(Tcp, 80)]}),
        )?;
        expect_web_pods_behind(world, "changing", &service)?;
        become_alias()?;
        if let Ok(released) = service.node_port(Tcp) {
            world.outside.expect_refusal(Tcp, (world.nodes[0].addresses[0], released))?;
        }
    }
    Ok(())
}

pub fn mirrored_endpoints_are_followed(world: &World) -> Result<()> {
    let to = (world.expose("mirrored", json!({"ports": [port(Tcp, 80)]}))?.cluster_ips()[0], 80);
    for pod in &world.web[1..] {
        world.cluster.apply(&[json!({
            "apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "mirrored", "namespace": NAMESPACE},
            "subsets": [{"addresses": [{"ip": pod.addresses[0]}], "ports": [{"name": "tcp", "port": PORTS[0]}]}],
        })])?;
        world.client.expect(Tcp, to, &[&pod.name])?;
    }
    world.cluster.kubectl(&["-n", NAMESPACE, "delete", "endpoints", "mirrored"])?;
    world.client.expect_refusal(Tcp, to)
}

pub fn a_hundred_new_services_all_answer(world: &World) -> Result<()> {
    let spec = json!({"ipFamilies": ["IPv4"], "selector": {"app": "web"}, "ports": [port(Tcp, 80)]});
    let mut services: Vec<_> =
        (0..100).map(|n| objects::service(NAMESPACE, &format!("many-{n}"), spec.clone())).collect();
    for service in &mut services {
        service["metadata"]["labels"] = json!({"batch": "many"});
    }
    world.cluster.apply(&services)?;
    let created = world.cluster.get(&["-n", NAMESPACE, "services", "--selector=batch=many"])?;
    ensure!(items(&created["items"]).count() == 100, "some Services are missing");
    for service in items(&created["items"]) {
        world.client.expect(Tcp, (Service(service.clone()).cluster_ips()[0], 80), WEB)?;
    }
    let collection = format!("/api/v1/namespaces/{NAMESPACE}/services?labelSelector=batch=many");
    world.cluster.kubectl(&["delete", "--raw", &collection]).map(drop)
}
