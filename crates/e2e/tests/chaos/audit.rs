//! Holds the API, the agents, their records and the kernels against each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use podwire_e2e::objects::{self, NAMESPACE, addresses, items, texts};
use podwire_e2e::{Cluster, output};
use podwire_model::control::{Reply, Request};
use podwire_model::report::Status;
use podwire_model::{ObjectName, addr};
use serde_json::{Value, json};

use crate::cast::{NODES, Service, pod_ranges};
use crate::world::World;

/// What the API says.
#[derive(Default)]
pub struct View {
    pub services: BTreeMap<String, Service>,
    /// Of the pods that are ready.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
    labels: BTreeMap<String, Value>,
    /// The ready ones of each Service's slices.
    endpoints: BTreeMap<String, BTreeSet<IpAddr>>,
}

impl View {
    pub fn take(cluster: &Cluster) -> Result<View> {
        let mut view = View::default();
        for object in items(&cluster.get(&["-n", NAMESPACE, "pods,services,endpointslices"])?["items"]) {
            let name = object["metadata"]["name"].as_str().context("an object has no name")?.to_owned();
            if object["kind"] == "Service" {
                view.services.insert(name, Service(objects::Service(object.clone())));
            } else if let Some(service) = object["metadata"]["labels"]["kubernetes.io/service-name"].as_str()
            {
                let ready = items(&object["endpoints"]).filter(|it| it["conditions"]["ready"] == true);
                let ready = addresses(ready.flat_map(|it| texts(&it["addresses"])));
                view.endpoints.entry(service.into()).or_default().extend(ready);
            } else if object["status"]["containerStatuses"][0]["ready"] == true {
                let ips = items(&object["status"]["podIPs"]).filter_map(|it| it["ip"].as_str());
                view.addresses.insert(name.clone(), addresses(ips));
                view.labels.insert(name, object["metadata"]["labels"].clone());
            }
        }
        Ok(view)
    }

    fn backends(&self, service: &Service) -> BTreeSet<IpAddr> {
        let selector = || service.0.0["spec"]["selector"].as_object().into_iter().flatten();
        let selected =
            self.labels.iter().filter(|(_, labels)| selector().all(|(key, it)| labels[key] == *it));
        selected.flat_map(|(name, _)| self.addresses[name].clone()).collect()
    }
}

fn ask(cluster: &Cluster, node: &str, request: Request) -> Result<Reply> {
    Ok(serde_json::from_value(cluster.ask_agent(node, &json!(request))?)?)
}

/// Runs a script in a node's network.
pub fn on(cluster: &Cluster, node: &str, script: &str) -> Result<String> {
    output(cluster.network_of(node)?.command("sh").args(["-ec", script]))
}

pub fn ready_agent(cluster: &Cluster, node: &str) -> Result<Box<Status>> {
    match ask(cluster, node, Request::Status)? {
        Reply::Status(status) if status.ready => Ok(status),
        Reply::Status(status) => bail!("the agent on {node} is not ready: {:?}", status.faults),
        other => bail!("the agent on {node} says {other:?}"),
    }
}

/// An error says what does not agree, or not yet.
pub fn agreement(world: &World) -> Result<View> {
    // What is cheap to ask comes first.
    for node in NODES {
        let status = ready_agent(&world.cluster, node)?;
        let is_well = status.faults.is_empty() && status.problems.is_empty() && status.source.error.is_none();
        let knows_all = status.pods == world.pods.values().filter(|pod| pod.node == node).count()
            && status.policy.as_ref().is_some_and(|it| it.policies == world.policies.len());
        ensure!(is_well && knows_all && status.fast_path.active, "the agent on {node} says {status:?}");
    }
    let view = View::take(&world.cluster)?;
    ensure!(view.addresses.keys().eq(world.pods.keys()), "the ready pods are {:?}", view.addresses.keys());
    let balancers = view.services.values().filter(|service| service.0.0["spec"]["type"] == "LoadBalancer");
    let holders = view.addresses.values().cloned().chain(balancers.map(Service::balancer_addresses));
    let holders: Vec<_> = holders.collect();
    let distinct: BTreeSet<_> = holders.iter().flatten().collect();
    ensure!(
        distinct.len() == 2 * holders.len(),
        "pods and balancers need two addresses of their own: {holders:?}"
    );
    for (name, service) in &view.services {
        let (listed, selected) =
            (view.endpoints.get(name).cloned().unwrap_or_default(), view.backends(service));
        ensure!(listed == selected, "Kubernetes' own slices of {name} have {listed:?}, not {selected:?}");
    }
    for node in NODES {
        services(&world.cluster, node, &view).and_then(|()| pods(world, node, &view)).context(node)?;
    }
    Ok(view)
}

/// No address is in the records, and no link or route in the kernel, but those of the pods that run.
fn pods(world: &World, node: &str, view: &View) -> Result<()> {
    let here = view.addresses.iter().filter(|(name, _)| world.pods[*name].node == node);
    let here: BTreeMap<&str, &Vec<IpAddr>> = here.map(|(name, addresses)| (&**name, addresses)).collect();
    let Reply::Pods(pods) = ask(&world.cluster, node, Request::Pods)? else {
        bail!("the agent names no pods")
    };
    let wired = pods.iter().filter(|pod| pod.fast_path).map(|pod| &pod.attachment);
    let wired: BTreeMap<_, _> =
        wired.filter_map(|it| Some((&*it.pod.as_ref()?.name, &it.addresses))).collect();
    ensure!(wired == here, "the API has {here:?}, and the agent {pods:?}");
    let mut wanted: Vec<IpAddr> = here.into_values().flatten().copied().collect();
    wanted.sort();

    let records = fs::read(world.cluster.path_on(node, "/var/lib/podwire/addresses.json")?)?;
    let records: Value = serde_json::from_slice(&records)?;
    let leases = records["records"]["leases"].as_object().into_iter().flatten();
    let recorded = addresses(leases.flat_map(|(_, lease)| texts(&lease["addresses"])));
    let kernel = on(&world.cluster, node, "ip -4 route; ip -6 route; ip -oneline link show type veth")?;
    let mut routed = addresses(kernel.lines().filter_map(|line| line.split(' ').next()));
    routed
        .retain(|it| pod_ranges(node).iter().any(|range| range.contains(it) && *it != addr::gateway(*range)));
    for (place, mut found) in [("the records", recorded), ("the routes", routed)] {
        found.sort();
        ensure!(found == wanted, "the pods have {wanted:?}, and {place} {found:?}");
    }
    let links = kernel.lines().filter(|line| line.contains("link/ether") && !line.contains("eth0@")).count();
    ensure!(links == pods.len(), "{} pods have {links} links:\n{kernel}", pods.len());
    Ok(())
}

/// nftables holds what the Tables do, and that is what the API asks for.
fn services(cluster: &Cluster, node: &str, view: &View) -> Result<()> {
    let reports = |request| match ask(cluster, node, request)? {
        Reply::Services(reports) => Ok(reports),
        other => bail!("the agent says {other:?}"),
    };
    let known = reports(Request::Services(Some(NAMESPACE.into())))?;
    let known: Vec<&str> = known.iter().map(|report| &*report.name.name).collect();
    ensure!(view.services.keys().eq(&known), "the agent has the Services {known:?}");
    for (name, service) in &view.services {
        let reports =
            reports(Request::Service(ObjectName { namespace: NAMESPACE.into(), name: name.into() }))?;
        let frontends = reports.iter().flat_map(|report| &report.frontends);
        let mut unserved = [service.0.cluster_ips(), service.balancer_addresses()].concat();
        let backends = view.backends(service);
        for frontend in frontends {
            let found = frontend.wanted.action.iter().flat_map(|action| action.backends()).map(|it| it.ip());
            let wanted = backends.iter().filter(|it| it.is_ipv4() == frontend.key.address.is_ipv4());
            let agrees = found.eq(wanted.copied()) && frontend.kernel.as_ref() == Some(&frontend.wanted);
            ensure!(agrees, "{name} should lead to {backends:?}, and has {frontend:?}");
            unserved.retain(|&address| address != frontend.key.address);
        }
        ensure!(unserved.is_empty(), "{name} is not served at {unserved:?}");
    }
    Ok(())
}

/// Each rule, element, route and neighbour of podwire's, in words that do not depend on the epoch.
pub fn kernel_of(cluster: &Cluster, node: &str) -> Result<BTreeSet<String>> {
    let mut lines = ruleset(cluster, node, "")?;
    let script = "ip -4 route; ip -6 route; ip neighbour show nud permanent; ip neighbour show proxy";
    lines.extend(on(cluster, node, script)?.lines().map(Into::into));
    Ok(lines)
}

/// One entry for each rule and each element, after the name of its table and its chain or set.
pub fn ruleset(cluster: &Cluster, node: &str, options: &str) -> Result<BTreeSet<String>> {
    let mut entries = BTreeSet::new();
    for family in ["ip", "ip6"] {
        let text = on(cluster, node, &format!("nft --stateless {options} list table {family} podwire"))?;
        for block in text.split("\n\n") {
            let mut lines =
                block.lines().filter(|line| line.starts_with('\t')).skip_while(|it| !it.ends_with('{'));
            let heading = lines.next().unwrap_or_default().trim();
            // The order of a set's elements is by chance, and clients fill the sets that have timeouts.
            let has_elements = !block.contains("timeout") || heading.starts_with("chain");
            for part in lines.filter(|_| has_elements).flat_map(|line| line.split(',')) {
                let is_kept =
                    |word: &&str| !word.starts_with("0x") && !["elements", "=", "{", "}"].contains(word);
                let words: Vec<_> = part.split_whitespace().filter(is_kept).collect();
                entries.insert(format!("{family} {heading} {}", words.join(" ")));
            }
            entries.insert(format!("{family} {heading} "));
        }
    }
    Ok(entries)
}
