//! Sessions come and go, and routes go only when they should.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use podwire_e2e::{AGENTS, eventually, output};
use serde_json::{Value, json};

use crate::objects::{items, texts};
use crate::probe::{self, Host, PORTS, Protocol};
use crate::site::{SERVICE_RANGES, Site, helm};

/// Each node's report of the session with its rack's router, once all are established.
fn established(site: &Site) -> Result<Vec<Value>> {
    eventually(90, "a session on every node", || {
        let statuses = site.statuses()?;
        let sessions = statuses.iter().flat_map(|status| items(&status["bgp"]));
        let up: Vec<Value> = sessions.filter(|session| session["state"] == "Established").cloned().collect();
        ensure!(up.len() == 3, "those that are up are {up:?}");
        Ok(up)
    })
}

pub fn status_shows_each_peer_and_doctor_is_content(site: &Site) -> Result<()> {
    for (session, node) in established(site)?.iter().zip(&site.nodes) {
        let mut wanted = site.pod_ranges(&node.name)?;
        wanted.extend(SERVICE_RANGES.map(String::from));
        wanted.extend(site.service.addresses.iter().map(|&address| ipnet::IpNet::from(address).to_string()));
        let complete = wanted.iter().all(|prefix| texts(&session["prefixes"]).any(|sent| sent == prefix));
        let sound = session["uptimeSeconds"].is_u64() && session["gracefulRestart"] == true;
        ensure!(complete && sound, "{} has {session:#}", node.name);
    }
    let text = site.status(&[])?;
    let words = ["rack-a", "192.168.77.1", "rack-b", "192.168.78.1", "Established"];
    ensure!(words.iter().all(|word| text.contains(word)), "it prints:\n{text}");
    eventually(30, "doctor to find no error", || output(&mut site.cluster.podwire(&["doctor"])?)).map(drop)
}

/// Every datagram on every path through the router gets its answer, from before `event` until after it.
fn without_loss(site: &Site, event: impl FnOnce() -> Result<()>) -> Result<()> {
    let over = &AtomicBool::new(false);
    let stream = |from: &Host, to: SocketAddr| -> Result<()> {
        from.network.enter()?;
        // Several, so that ECMP takes some by way of each node.
        let open = (0..6).map(|_| probe::Connection::open(Protocol::Udp, to));
        let mut flows = open.collect::<Result<Vec<_>, _>>()?;
        while !over.load(Ordering::Relaxed) {
            flows.iter_mut().try_for_each(|flow| flow.ask().map(drop)).context("an open flow")?;
            probe::ask(Protocol::Tcp, to).context("a new connection")?;
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    };
    let paths = (0..2).flat_map(|family| {
        let pod = |index: usize| SocketAddr::new(site.web[index].addresses[family], PORTS[0]);
        let balancer = SocketAddr::new(site.service.addresses[family], 80);
        [(&site.web[0], pod(2)), (&site.client, pod(1)), (&site.client, balancer)]
    });
    thread::scope(|scope| {
        let spawn = |(from, to)| {
            scope.spawn(move || stream(from, to).with_context(|| format!("{} to {to}", from.name)))
        };
        let streams: Vec<_> = paths.map(spawn).collect();
        let outcome = event();
        over.store(true, Ordering::Relaxed);
        streams
            .into_iter()
            .try_for_each(|stream| stream.join().unwrap_or_else(|_| Err(anyhow!("panicked"))))?;
        outcome
    })
}

/// Each ready agent's node and container.
fn agents(site: &Site) -> Result<Vec<(String, String)>> {
    let pods = site.cluster.get(&["pods", "-n", "kube-system", AGENTS])?;
    let agents = items(&pods["items"]).filter_map(|pod| {
        let container = Some(&pod["status"]["containerStatuses"][0]).filter(|it| it["ready"] == true)?;
        let id = container["containerID"].as_str()?.strip_prefix("containerd://")?;
        Some((pod["spec"]["nodeName"].as_str()?.into(), id.into()))
    });
    Ok(agents.collect())
}

fn replace_agents(site: &Site, end: impl FnOnce(&[(String, String)]) -> Result<()>) -> Result<()> {
    let old = agents(site)?;
    ensure!(old.len() == 3, "the agents are {old:?}");
    end(&old)?;
    eventually(120, "new agents", || {
        let agents = agents(site)?;
        ensure!(agents.iter().filter(|agent| !old.contains(agent)).count() == 3, "they are {agents:?}");
        Ok(())
    })?;
    established(site).map(drop)
}

pub fn f11_restarting_every_agent_loses_no_packet_while_another_peer_is_down(site: &Site) -> Result<()> {
    let cluster = &site.cluster;
    let spec = json!({"myASN": 64513, "peerASN": 64512, "peerAddress": "192.168.77.99"});
    let dead = [
        json!({"apiVersion": "podwire.io/v1alpha1", "kind": "BGPPeer", "metadata": {"name": "absent"}, "spec": spec}),
    ];
    cluster.apply(&dead)?;
    let kill = |(node, id): &(String, String)| {
        cluster.exec(node, &["ctr", "-n", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", id]).map(drop)
    };
    let changes = site.gateway.network.route_changes(|| {
        without_loss(site, || {
            replace_agents(site, |agents| agents.iter().try_for_each(kill))?;
            replace_agents(site, |_| {
                cluster.kubectl(&["-n", "kube-system", "delete", "pods", AGENTS]).map(drop)
            })
        })
    })?;
    ensure!(changes.is_empty(), "the router's routes changed: {changes:#?}");

    eventually(60, "status to tell of the dead peer", || {
        let text = site.status(&[])?;
        ensure!(text.contains("absent") && text.contains("check peerAddress"), "it prints:\n{text}");
        Ok(())
    })?;
    cluster.kubectl_on(&dead, &["delete"])
}

pub fn what_is_no_longer_wanted_is_withdrawn(site: &Site) -> Result<()> {
    without_loss(site, || helm(&site.cluster, "upgrade", &["--set=bgp.serviceRanges=false"]))?;
    SERVICE_RANGES.iter().try_for_each(|range| site.expect_route(range, &[]))?;

    let addresses = || site.service.addresses.iter().map(ToString::to_string);
    site.cluster.kubectl(&[
        "label",
        "node",
        "node2",
        "node.kubernetes.io/exclude-from-external-load-balancers=",
    ])?;
    addresses().try_for_each(|address| site.expect_route(&address, &[0, 2]))?;
    site.expect_route(&site.pod_ranges("node2")?[0], &[1])?;

    site.cluster.kubectl(&["delete", "bgppeers.podwire.io", "--all"])?;
    addresses().chain(site.pod_ranges("node3")?).try_for_each(|prefix| site.expect_route(&prefix, &[]))
}
