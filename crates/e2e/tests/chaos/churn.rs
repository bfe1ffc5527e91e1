//! Seeded changes to pods, Services and policies, none of which may harm the traffic.

use anyhow::Result;
use podwire_e2e::objects::NAMESPACE;
use rand::RngExt;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use crate::cast::{self, NODES, Pod, Role, Service};
use crate::world::World;

fn pick<T: Copy, const N: usize>(world: &mut World, choices: [T; N]) -> T {
    choices[world.dice.random_range(0..N)]
}

fn serial(world: &mut World) -> u16 {
    world.serial += 1;
    world.serial
}

fn delete(world: &World, kind: &str, names: &[String]) -> Result<()> {
    let mut arguments = vec!["-n", NAMESPACE, "delete", "--wait=false", kind];
    arguments.extend(names.iter().map(String::as_str));
    if names.is_empty() { Ok(()) } else { world.cluster.kubectl(&arguments).map(drop) }
}

fn names(objects: &[Value]) -> Vec<String> {
    objects.iter().filter_map(|object| object["metadata"]["name"].as_str()).map(Into::into).collect()
}

/// Replaces the two pods that each node has besides its steady ones.
pub fn pods(world: &mut World) -> Result<()> {
    let old: Vec<_> =
        world.pods.values().filter(|pod| !pod.is_steady()).map(|pod| pod.name.clone()).collect();
    for name in &old {
        world.withdraw(name);
        world.pods.remove(name);
    }
    delete(world, "pods", &old)?;
    let mut roles = Role::ALL.repeat(2);
    roles.shuffle(&mut world.dice);
    let places = NODES.into_iter().cycle().zip(roles);
    let new: Vec<_> = places
        .map(|(node, role)| Pod::new(format!("{}-{}", role.on(node), serial(world)), node, role))
        .collect();
    world.note(format_args!("new pods: {}", new.iter().map(|pod| &*pod.name).collect::<Vec<_>>().join(" ")));
    world.create_pods(new)
}

/// Replaces two Services, and gives a steady one a second backend or takes that away.
pub fn services(world: &mut World) -> Result<()> {
    let old: Vec<(String, Service)> =
        world.services.extract_if(.., |name, _| name.starts_with("brief-")).collect();
    for (_, service) in &old {
        let addresses = [service.0.cluster_ips(), service.balancer_addresses()].concat();
        world.traffic.stop(|lane| lane.leads_to(&addresses));
    }
    delete(world, "services", &old.into_iter().map(|(name, _)| name).collect::<Vec<_>>())?;
    let new = ["LoadBalancer", pick(world, ["ClusterIP", "NodePort", "LoadBalancer"])].map(|kind| {
        let (node, affinity) = (pick(world, NODES), pick(world, ["None", "ClientIP"]));
        let mut spec = json!({"type": kind, "selector": {"serves": node}, "sessionAffinity": affinity});
        if kind != "ClusterIP" {
            spec["externalTrafficPolicy"] = pick(world, ["Cluster", "Local"]).into();
        }
        let name = format!("brief-{}", serial(world));
        world.note(format_args!("new Service {name}: {spec}"));
        cast::service(&name, spec)
    });
    world.cluster.apply(&new)?;

    let node = pick(world, NODES);
    let (pod, label) = (Role::Stranger.on(node), format!("serves={}", pick(world, [node, node, "none"])));
    world.note(format_args!("{pod} is labelled {label}"));
    world.cluster.kubectl(&["-n", NAMESPACE, "label", "--overwrite", "pod", &pod, &label]).map(drop)
}

/// Replaces all policies with others that make the same rule.
pub fn policies(world: &mut World) -> Result<()> {
    let mut new = Vec::from(cast::rule(serial(world)));
    for _ in 0..world.dice.random_range(0..4) {
        new.push(cast::aside(serial(world), pick(world, Role::ALL), pick(world, Role::ALL)));
    }
    world.note(format_args!("new policies: {}", names(&new).join(" ")));
    world.cluster.apply(&new)?;
    let old = std::mem::replace(&mut world.policies, new);
    delete(world, "networkpolicies", &names(&old))
}

pub fn remove_policies(world: &mut World) -> Result<()> {
    world.note("no policies");
    let mut old = std::mem::take(&mut world.policies);
    // Without the rule, the others would close the open port.
    old.reverse();
    delete(world, "networkpolicies", &names(&old))
}
