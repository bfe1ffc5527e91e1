//! `helm upgrade` from a release with another data path, and `helm rollback` to it.

use std::collections::BTreeSet;
use std::env;

use anyhow::{Result, ensure};
use podwire_e2e::{Cluster, built, in_repository};

use crate::cast::NODES;
use crate::world::World;
use crate::{audit, churn};

/// Little room, so that an address which is not given back is soon missed.
const POOL: &str = "--set=loadBalancer.addresses={192.168.77.200-192.168.77.206,fd00:77::200-fd00:77::206}";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    Earlier,
    Current,
}

pub fn install(cluster: &Cluster, release: Release) -> Result<()> {
    if release == Release::Current {
        return cluster.load_podwire().and_then(|()| cluster.helm_podwire("install", &[POOL]));
    }
    // Both archives call their image podwire:dev.
    cluster.testbed(&["load", &built("PODWIRE_FROM_IMAGE", "target/debug/examples/variant-image.tar")?])?;
    let names = ["docker.io/library/podwire:dev", "docker.io/library/podwire:earlier"];
    for node in NODES {
        cluster.exec(node, &[&["ctr", "-n", "k8s.io", "images", "tag"], &names[..]].concat())?;
    }
    cluster.load_podwire()?;
    let chart = env::var_os("PODWIRE_FROM_CHART").map_or_else(|| in_repository("charts/podwire"), Into::into);
    cluster.helm_chart(&chart, "install", &[POOL, "--set=image.tag=earlier"])
}

pub fn upgrade(world: &mut World) -> Result<()> {
    roll(world, Release::Current, |cluster| cluster.helm_podwire("upgrade", &[POOL]))
}

pub fn rollback(world: &mut World) -> Result<()> {
    if world.release == Release::Earlier {
        upgrade(world)?;
    }
    roll(world, Release::Earlier, |cluster| {
        cluster.helm(&["rollback", "podwire", "1", "-n", "kube-system"])?;
        cluster.wait_for_agents()
    })
}

/// Pods start and end meanwhile, so that each release's plugin meets the other's agent and records.
fn roll(world: &mut World, to: Release, helm: fn(&Cluster) -> Result<()>) -> Result<()> {
    let before = NODES.map(|node| DataPath::of(&world.cluster, node));
    churn::pods(world)?;
    world.note(format_args!("rolling out the release {to:?}"));
    helm(&world.cluster)?;
    world.release = to;
    world.settle()?;
    world.traffic.journal.judge(&[])?;
    for (node, before) in NODES.into_iter().zip(before) {
        let (before, after) = (before?, DataPath::of(&world.cluster, node)?);
        let changes = before.skeleton.symmetric_difference(&after.skeleton).count();
        world.note(format_args!(
            "{node}: {changes} lines of the skeleton differ; programs {:?} became {:?}",
            before.tags, after.tags
        ));
        // This also shows that no mere churn makes a difference.
        let first = world.earlier_paths.get(node).filter(|_| to == Release::Earlier);
        ensure!(first.is_none_or(|first| *first == after), "{node} is not as it was before the upgrade");
        ensure!(changes > 0, "both releases have the same skeleton");
        ensure!(!before.tags.is_empty() && !after.tags.is_empty(), "no program was found on {node}");
        ensure!(before.tags.is_disjoint(&after.tags), "a link of {node} has the same program as before");
        world.earlier_paths.entry(node).or_insert(before);
    }
    Ok(())
}

#[derive(PartialEq, Eq)]
pub struct DataPath {
    /// The chains and sets that no Service, pod or policy brings, without elements.
    skeleton: BTreeSet<String>,
    /// The kernel's digests of the programs on the uplink and the pods' links.
    tags: BTreeSet<String>,
}

impl DataPath {
    fn of(cluster: &Cluster, node: &str) -> Result<DataPath> {
        let links = "ip -brief link show type veth | cut -d @ -f 1";
        let filters =
            audit::on(cluster, node, &format!("{links} | xargs -I % tc filter show dev % ingress"))?;
        let mut skeleton = audit::ruleset(cluster, node, "--terse")?;
        skeleton.retain(|it| {
            it.split_once('{').is_some_and(|(name, _)| !name.contains('/') && !name.contains("pick_"))
        });
        let tags = filters.split(" tag ").skip(1).filter_map(|rest| rest.split_whitespace().next());
        Ok(DataPath { skeleton, tags: tags.map(Into::into).collect() })
    }
}
