//! Connects to every address of every Service from every kind of place.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::thread;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use podwire_e2e::output;

use super::Observations;
use super::scenario::{STICKY_SUFFIX, Scenario};
use crate::objects::{Service, addresses, items, texts};
use crate::probe::{self, Answer, Host, Protocol};
use crate::world::World;

pub const STICKY: &str = "always the same one of the backends that it has without affinity";

struct Probe<'a> {
    service: &'a str,
    /// The same for a Service and its twin with affinity.
    what: String,
    from: &'a Host,
    protocol: Protocol,
    to: SocketAddr,
}

fn probes<'a>(world: &'a World, service: &'a Service) -> Vec<Probe<'a>> {
    let Service(object) = service;
    let balancers =
        items(&object["status"]["loadBalancer"]["ingress"]).filter_map(|ingress| ingress["ip"].as_str());
    let (cluster_ips, external_ips, balancers) =
        (service.cluster_ips(), addresses(texts(&object["spec"]["externalIPs"])), addresses(balancers));
    let mut probes = Vec::new();
    for port in items(&object["spec"]["ports"]) {
        let protocol = if port["protocol"] == "UDP" { Protocol::Udp } else { Protocol::Tcp };
        let frontends = [
            ("ClusterIP", &cluster_ips, port["port"].as_u64()),
            ("an undefined port of the ClusterIP", &cluster_ips, Some(9)),
            ("external IP", &external_ips, port["port"].as_u64()),
            ("balancer IP", &balancers, port["port"].as_u64()),
            ("NodePort of node1", &world.nodes[0].addresses, port["nodePort"].as_u64()),
            ("NodePort of node2", &world.nodes[1].addresses, port["nodePort"].as_u64()),
        ];
        for (kind, addresses, number) in frontends {
            let Some(number) = number else { continue };
            // web-1 is a backend too, and so may reach itself.
            for from in [&world.client, &world.web[0], &world.nodes[0], &world.outside] {
                probes.extend(addresses.iter().map(|&address| {
                    let family = if address.is_ipv4() { "IPv4" } else { "IPv6" };
                    let what = format!("{} to {kind}, {family} {protocol:?}", from.name);
                    Probe {
                        service: service.name(),
                        what,
                        from,
                        protocol,
                        to: (address, number as u16).into(),
                    }
                }));
            }
        }
    }
    probes
}

pub fn observe(world: &World, scenario: &Scenario) -> Result<Observations> {
    for node in &world.nodes {
        // A source port that comes up again must not find the last stack's choice. (No entry is exit status 1.)
        let forget = "conntrack -D -p udp; conntrack -D -f ipv6 -p udp; conntrack -C";
        output(&mut world.cluster.command(&["exec", &node.name, "sh", "-c", forget]))?;
    }
    let owners = Mutex::new(BTreeMap::new());
    let describe = |outcome: io::Result<Answer>| match outcome {
        Ok(Answer { host, port, source }) => {
            format!(
                "{host}:{port} sees {}",
                owners.lock().entry(source).or_insert_with(|| owner(world, scenario, source))
            )
        }
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => "refused".into(),
        Err(error) if error.kind() == ErrorKind::TimedOut => "dropped".into(),
        Err(error) => error.to_string(),
    };

    // Drops take seconds to show, so first try everything once, many at a time.
    let all: Vec<Probe> = scenario.services.iter().flat_map(|service| probes(world, service)).collect();
    let mut observations = Observations::new();
    let mut answered: BTreeMap<&str, Vec<&Probe>> = BTreeMap::new();
    let first_tries = in_parallel(&all, 200, |probe| {
        probe.from.network.enter()?;
        Ok((probe, probe::ask(probe.protocol, probe.to)))
    })?;
    for (probe, outcome) in first_tries {
        match outcome {
            Ok(_) => answered.entry(probe.service).or_default().push(probe),
            Err(_) => drop(
                observations.insert((probe.service.into(), probe.what.clone()), [describe(outcome)].into()),
            ),
        }
    }

    // Then find every backend. One Service's probes take turns, or they would upset each other's affinity.
    let answered: Vec<_> = answered.into_iter().collect();
    let sampled = in_parallel(&answered, 4, |(service, probes)| {
        let sampled = probes.iter().map(|probe| {
            let family = if probe.to.is_ipv4() { "IPv4" } else { "IPv6" };
            let slices = scenario.slices_of(service).filter(|slice| slice["addressType"] == family);
            let backends = slices.flat_map(|slice| items(&slice["endpoints"])).count();
            probe.from.network.enter()?;
            let mut seen = BTreeSet::new();
            // The chance of missing a backend is below one in ten million.
            for _ in 0..[2, 2, 26, 44, 62][backends] {
                let outcome = probe::ask(probe.protocol, probe.to);
                let failed = outcome.is_err();
                seen.insert(describe(outcome));
                if failed {
                    break;
                }
            }
            Ok(((service.to_string(), probe.what.clone()), seen))
        });
        sampled.collect::<Result<Vec<_>>>()
    })?;
    let sampled: Observations = sampled.into_iter().flatten().collect();

    // Which backend a client sticks to is chance, so say only that it does.
    for ((service, what), seen) in &sampled {
        let twin =
            service.strip_suffix(STICKY_SUFFIX).and_then(|twin| sampled.get(&(twin.into(), what.clone())));
        let sticks = twin.is_some_and(|all| seen.len() == 1 && seen.is_subset(all));
        observations.insert(
            (service.clone(), what.clone()),
            if sticks { [STICKY.into()].into() } else { seen.clone() },
        );
    }
    Ok(observations)
}

/// A node counts as one source, whichever of its addresses it uses.
fn owner(world: &World, scenario: &Scenario, address: IpAddr) -> String {
    let mut hosts =
        world.web.iter().chain(&world.nodes).chain([&world.client, &world.outside, &scenario.spare]);
    hosts.find(|host| host.has(address)).map_or(address.to_string(), |host| host.name.clone())
}

fn in_parallel<'a, T: Sync, R: Send>(
    jobs: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let jobs = Mutex::new(jobs.iter());
    let worker = || std::iter::from_fn(|| jobs.lock().next()).map(&work).collect::<Result<Vec<R>>>();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        let mut results = Vec::new();
        for worker in workers {
            results.extend(worker.join().map_err(|_| anyhow!("a probe panicked"))??);
        }
        Ok(results)
    })
}
