//! Host ports and bandwidth annotations, as the kubelet and containerd pass them on.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::objects::pod;
use crate::probe::Protocol::{Tcp, Udp};
use crate::probe::{Host, PORTS, Protocol};
use crate::world::{World, start_pods};

const HOST_PORT: u16 = 54323;

fn with_port(name: &str, node: &Host, protocol: Protocol, port: u16, address: Option<IpAddr>) -> Value {
    let mut pod = pod(name, &node.name, name);
    pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": PORTS[0], "hostPort": port, "protocol": protocol.name(), "hostIP": address}]);
    pod
}

/// Removes the pods, also after a failure.
fn with_pods(world: &World, pods: &[Value], test: impl FnOnce(&[Host]) -> Result<()>) -> Result<()> {
    let outcome = start_pods(&world.cluster, pods).and_then(|hosts| test(&hosts));
    outcome.and(world.cluster.kubectl_on(pods, &["delete", "--wait=false"]))
}

/// The first three pods are those of Kubernetes' conformance test.
pub fn one_host_port_serves_pods_that_differ_in_address_or_protocol(world: &World) -> Result<()> {
    let (node, localhost) = (&world.nodes[1], IpAddr::from(Ipv4Addr::LOCALHOST));
    let own = node.addresses[0];
    let pods = [
        with_port("port-local", node, Tcp, HOST_PORT, Some(localhost)),
        with_port("port-tcp", node, Tcp, HOST_PORT, Some(own)),
        with_port("port-udp", node, Udp, HOST_PORT, Some(own)),
        with_port("port-all", node, Tcp, HOST_PORT + 1, None),
    ];
    with_pods(world, &pods, |hosts| {
        node.expect(Tcp, (localhost, HOST_PORT), &["port-local"])?;
        for client in [node, &world.outside, &world.client, &hosts[1], &hosts[3]] {
            client.expect(Tcp, (own, HOST_PORT), &["port-tcp"])?;
            client.expect(Udp, (own, HOST_PORT), &["port-udp"])?;
            for &address in &node.addresses {
                client.expect(Tcp, (address, HOST_PORT + 1), &["port-all"])?;
            }
        }
        world.outside.expect_refusal(Tcp, (node.addresses[1], HOST_PORT))
    })?;
    world.outside.expect_refusal(Tcp, (own, HOST_PORT))
}

pub fn f06_the_bandwidth_annotations_hold(world: &World) -> Result<()> {
    let pods = ["ingress", "egress"].map(|way| {
        let mut pod = pod(&format!("limited-{way}"), &world.nodes[1].name, "limited");
        pod["metadata"]["annotations"] = json!({format!("kubernetes.io/{way}-bandwidth"): "10M"});
        pod
    });
    let peer =
        world.web.iter().find(|pod| pod.node != world.nodes[1].name).context("no pod on another node")?;
    with_pods(world, &pods, |hosts| {
        thread::scope(|scope| {
            let inwards = scope.spawn(|| holds_ten_megabits(peer, &hosts[0]));
            let outwards = holds_ten_megabits(&hosts[1], peer);
            inwards.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause)).and(outwards)
        })
    })
}

/// A machine that stalls can only lower a rate, so a low one is measured again.
fn holds_ten_megabits(from: &Host, to: &Host) -> Result<()> {
    let mut rate = 0.0;
    for _ in 0..5 {
        rate = megabits_per_second(from, to)?;
        if rate >= 9.0 {
            break;
        }
    }
    ensure!((9.0..=11.0).contains(&rate), "{} sends {rate:.1} Mbit/s to {}", from.name, to.name);
    Ok(())
}

fn megabits_per_second(from: &Host, to: &Host) -> Result<f64> {
    let listener = to.network.run(|| Ok(TcpListener::bind((to.addresses[0], 0))?))?;
    let patience = Duration::from_secs(20);
    let near = from.network.run(|| Ok(TcpStream::connect_timeout(&listener.local_addr()?, patience)?))?;
    let (mut far, _) = listener.accept()?;
    far.set_read_timeout(Some(patience))?;
    thread::scope(|scope| {
        let start = Instant::now();
        scope.spawn(|| while (&near).write_all(&[0; 64 * 1024]).is_ok() {});
        let (mut buffer, mut bytes) = (vec![0; 1 << 20], Ok(0));
        while bytes.is_ok() && start.elapsed() < Duration::from_secs(3) {
            bytes = bytes.and_then(|sum| far.read(&mut buffer).map(|count| sum + count));
        }
        let seconds = start.elapsed().as_secs_f64();
        near.shutdown(Shutdown::Both)?;
        Ok(bytes? as f64 * 8.0 / 1e6 / seconds)
    })
}
