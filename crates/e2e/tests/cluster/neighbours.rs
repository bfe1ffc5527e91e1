//! podwire beside kube-proxy and CoreDNS, and in their place.

use anyhow::{Result, ensure};

use crate::dns;
use crate::probe::Protocol;
use crate::world::{Stack, World};

fn services_and_names_work(world: &World) -> Result<()> {
    let service = world.web_service()?;
    for pod in &world.web {
        dns::await_addresses(pod, "web.e2e.svc.cluster.local", &service.cluster_ips())?;
        dns::expect(pod, "www.example", "A", &[dns::UPSTREAM_ANSWER])?;
    }
    ensure!(world.call("client", "web", 80)?.starts_with("web-"), "something else answers to the name web");
    for (&address, protocol) in world.nodes[1].addresses.iter().zip(Protocol::BOTH) {
        world.outside.expect(
            protocol,
            (address, service.node_port(protocol)?),
            &["web-1", "web-2", "web-3"],
        )?;
    }
    Ok(())
}

pub fn kube_proxy_and_core_dns_serve_our_pods(world: &World) -> Result<()> {
    services_and_names_work(world)
}

pub fn our_dns_answers_beside_kube_proxy(world: &World) -> Result<()> {
    services_and_names_work(world)
}

pub fn podwire_takes_over_from_both(world: &World) -> Result<()> {
    let service_is_the_charts = || -> Result<bool> {
        let service = world.cluster.get(&["-n", "kube-system", "service", "kube-dns"])?;
        Ok(service["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm")
    };
    // When this test runs by itself, CoreDNS has yet to come and go.
    if service_is_the_charts()? {
        world.switch_to(Stack::BesideBoth)?;
        world.switch_to(Stack::Alone)?;
    }
    ensure!(!service_is_the_charts()?, "the chart took CoreDNS's Service");
    services_and_names_work(world)
}
