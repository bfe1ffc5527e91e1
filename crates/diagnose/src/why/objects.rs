//! Finds the object that a name or an address stands for.

use std::net::IpAddr;

use podwire_model::addr::gateway;
use podwire_model::facts::{Node, Pod, Service};
use podwire_model::{Kind, Name, ObjectName};

use super::question::Reference;
use crate::words::some_of;
use crate::{Cluster, near};

pub(super) enum Object<'a> {
    /// Never empty.
    Pods(Vec<&'a Pod>),
    /// The template of a workload that has no pod.
    Idle(&'a Pod),
    Service(&'a Service),
    Node(&'a Node),
}

/// With `or_service`, a Service goes before a workload of the same name.
pub(super) fn find<'a>(
    cluster: &'a Cluster,
    wanted: &Reference,
    home: &Name,
    or_service: bool,
) -> Result<Object<'a>, String> {
    let name = ObjectName::new(wanted.namespace.as_ref().unwrap_or(home).clone(), wanted.name.clone());
    let may_be = |kind: &str| wanted.kind.is_none_or(|wanted| wanted == kind);
    let owns =
        |pod: &&Pod| [&pod.workload, &pod.owner].iter().any(|it| it.name == name.name && may_be(&it.kind));
    let templates = || cluster.workloads.iter().map(|workload| &workload.template);
    let of_workload = || Some(cluster.pods_in(&name.namespace).iter().filter(owns).collect::<Vec<_>>());
    let found = (cluster.pod(&name).filter(|_| may_be("Pod")).map(|pod| Object::Pods(vec![pod])))
        .or_else(|| {
            let asked = wanted.kind.map_or(or_service, |kind| kind == "Service");
            cluster.service(&name).filter(|_| asked).map(Object::Service)
        })
        .or_else(|| {
            cluster
                .node(&name.name)
                .filter(|_| wanted.namespace.is_none() && may_be("Node"))
                .map(Object::Node)
        })
        .or_else(|| of_workload().filter(|pods| !pods.is_empty()).map(Object::Pods))
        .or_else(|| {
            templates().filter(owns).find(|it| it.name.namespace == name.namespace).map(Object::Idle)
        });
    found.ok_or_else(|| {
        let (what, kind) = match wanted.kind {
            Some("Node") => return no_node(cluster, &name.name),
            Some("Service") => ("Service", Kind::Service),
            Some(kind) => (kind, Kind::Pod),
            None if or_service => ("pod, Service or workload", Kind::Pod),
            None => ("pod or workload", Kind::Pod),
        };
        if let Some(gap) = cluster.gap(kind, &name.namespace) {
            return format!("cannot tell whether there is a {what} {name}: {}", gap.cause);
        }
        let pods = cluster
            .pods
            .iter()
            .flat_map(|pod| [&pod.name.name, &pod.workload.name].map(|it| (&pod.name.namespace, it)));
        let services =
            cluster.services.iter().filter(|_| or_service).map(|it| (&it.name.namespace, &it.name.name));
        let near = pods.chain(services).filter(|(namespace, other)| {
            **other == name.name || **namespace == name.namespace && near::resembles(other, &name.name)
        });
        let near = near.filter(|&(namespace, other)| (namespace, other) != (&name.namespace, &name.name));
        match near.min_by_key(|(_, other)| **other != name.name) {
            Some((namespace, other)) => {
                format!("there is no {what} {name}; did you mean {namespace}/{other}?")
            }
            None => format!("there is no {what} {name}"),
        }
    })
}

fn no_node(cluster: &Cluster, name: &str) -> String {
    match cluster.gap(Kind::Node, "") {
        Some(gap) => format!("cannot tell whether there is a node {name}: {}", gap.cause),
        None => {
            format!("there is no node {name}, only {}", some_of(cluster.nodes.iter().map(|node| &node.name)))
        }
    }
}

/// By one of its own addresses, or by the one that it keeps of its pod range.
pub(super) fn node_at(cluster: &Cluster, address: IpAddr) -> Option<&Node> {
    let has = |node: &&Node| {
        node.addresses.contains(&address) || cluster.pod_ranges(node).iter().any(|&it| gateway(it) == address)
    };
    cluster.nodes.iter().find(has)
}
