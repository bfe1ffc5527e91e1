//! The simple case: one value gives Services an address, and a client on the nodes' wire reaches them.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::json;

use crate::objects::{self, NAMESPACE, addresses, items};
use crate::probe::{self, Protocol};
use crate::world::World;

/// Each address of each Service, and whether its policy is Local.
type Balancers = Vec<(IpAddr, bool)>;

pub fn lb_8_f30_one_value_serves_an_outside_client_through_the_loss_of_agents_and_api(
    world: &World,
) -> Result<()> {
    let outcome = expose(world).and_then(|balancers| serve_and_disrupt(world, &balancers));
    let logs = ["-n", "kube-system", "logs", "deployment/podwire-controller", "--tail=12"];
    let outcome = outcome.with_context(|| world.cluster.kubectl(&logs).unwrap_or_default());
    world.cluster.kubectl(&[
        "-n",
        NAMESPACE,
        "delete",
        "service",
        "anywhere",
        "local",
        "--ignore-not-found",
    ])?;
    outcome
}

/// `anywhere` leads to all web pods, and `local` to the one on node2.
fn expose(world: &World) -> Result<Balancers> {
    world.cluster.kubectl(&["-n", NAMESPACE, "label", "--overwrite", "pod", "web-2", "balanced=locally"])?;
    let ports = Protocol::BOTH.map(|protocol| objects::port(protocol, 80));
    for (name, policy, selector) in
        [("anywhere", "Cluster", json!({"app": "web"})), ("local", "Local", json!({"balanced": "locally"}))]
    {
        let spec = json!({"type": "LoadBalancer", "externalTrafficPolicy": policy, "selector": selector, "ports": ports});
        world.expose(name, spec)?;
    }
    eventually(120, "addresses of both families", || assigned(world))
}

fn assigned(world: &World) -> Result<Balancers> {
    let services = world.cluster.get(&["-n", NAMESPACE, "service", "anywhere", "local"])?;
    let balancers = items(&services["items"]).flat_map(|service| {
        let ingress = items(&service["status"]["loadBalancer"]["ingress"]);
        let is_local = service["spec"]["externalTrafficPolicy"] == "Local";
        addresses(ingress.filter_map(|entry| entry["ip"].as_str())).into_iter().map(move |it| (it, is_local))
    });
    let balancers: Balancers = balancers.collect();
    ensure!(balancers.len() == 4, "the Services have {balancers:?}");
    Ok(balancers)
}

/// New connections from a client that must first ask the wire again.
fn reach(world: &World, balancers: &Balancers) -> Result<()> {
    for &(address, is_local) in balancers {
        world.cluster.exec("outside", &["ip", "neighbour", "flush", "to", &address.to_string()])?;
        let own = world.outside.addresses[usize::from(address.is_ipv6())];
        for protocol in Protocol::BOTH {
            let answer = world.outside.connect(protocol, (address, 80)).and_then(|mut it| Ok(it.ask()?));
            let answer = answer.with_context(|| format!("{protocol:?} to {address}"))?;
            let is_right =
                if is_local { answer.host == "web-2" && answer.source == own } else { answer.source != own };
            ensure!(is_right, "{protocol:?} to {address} is answered as {answer:?}");
        }
    }
    Ok(())
}

fn serve_and_disrupt(world: &World, balancers: &Balancers) -> Result<()> {
    let cluster = &world.cluster;
    for &(address, is_local) in balancers {
        let pods: &[&str] = if is_local { &["web-2"] } else { &["web-1", "web-2", "web-3"] };
        world.outside.expect(Protocol::Tcp, (address, 80), pods)?;
    }
    // The choice of node is at rest only when all have seen every endpoint.
    eventually(60, "every address", || reach(world, balancers))?;
    let mut open = Vec::new();
    for &(address, _) in balancers {
        open.push(world.outside.connect(Protocol::Tcp, (address, 80))?);
    }
    let mut still_served = |what: &str| {
        open.iter_mut()
            .try_for_each(|it| it.ask().map(drop))
            .context(format!("an open connection, waiting for {what}"))?;
        reach(world, balancers).context(format!("a new connection, waiting for {what}"))
    };
    // Goes on checking until `is_over`, and once more after that.
    let mut throughout = |what: &str, is_over: &dyn Fn() -> Result<()>| {
        eventually(120, what, || match still_served(what) {
            Ok(()) => is_over().map(Ok),
            failure => Ok(failure),
        })??;
        still_served(what)
    };

    let killed = world.agents()?;
    let kill_agents = |agents: &[(String, String, bool)]| {
        agents.iter().try_for_each(|(node, container, _)| {
            cluster
                .exec(node, &["ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", container])
                .map(drop)
        })
    };
    let agents_listen = || {
        let health = ([127, 0, 0, 1], 10256).into();
        for node in &world.nodes {
            ensure!(node.network.run(|| Ok(probe::connects_soon(health)))?, "none runs on {}", node.name);
        }
        Ok(())
    };
    cluster.stop("control", "kube-apiserver", "KILL")?;
    let in_the_dark = throughout("the API server to go", &|| Ok(()))
        .and_then(|()| kill_agents(&killed))
        .and_then(|()| throughout("new agents, which cannot learn what to announce", &agents_listen));
    cluster.start("control", "kube-apiserver", &[])?;
    let recovered = || {
        let agents = world.agents()?;
        let new = agents.iter().filter(|agent| agent.2 && killed.iter().all(|old| old.1 != agent.1)).count();
        ensure!(new == killed.len(), "the agents are {agents:?}");
        Ok(())
    };
    let returning =
        in_the_dark.and_then(|()| throughout("the API server and the agents to return", &recovered));
    eventually(120, "the API server", || cluster.kubectl(&["get", "--raw=/readyz"]))?;
    returning?;
    ensure!(assigned(world)? == *balancers, "an address has moved");
    Ok(())
}
