//! podwire beside kube-proxy and CoreDNS, and in their place.

use anyhow::{Result, ensure};

use crate::dns;
use crate::probe::Protocol;
use crate::world::World;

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
    // When this test runs by itself, CoreDNS has yet to come and go.
    let dns_service = || world.cluster.get(&["-n", "kube-system", "service", "kube-dns"]);
    if dns_service()?["spec"]["selector"]["k8s-app"].is_null() {
        world.switch_to(crate::world::Stack::BesideBoth)?;
        world.switch_to(crate::world::Stack::Alone)?;
    }
    let metadata = dns_service()?["metadata"].take();
    ensure!(metadata["labels"]["app.kubernetes.io/managed-by"].is_null(), "the chart took CoreDNS's Service");
    services_and_names_work(world)
}
