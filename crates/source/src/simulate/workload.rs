//! The pods that a workload stands for, and the nodes that they land on.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use podwire_model::{Name, ObjectName};

use super::layout::Layout;
use super::node::Node;
use super::pod::{Pod, Template};
use super::values::{self, Labels, Meta};
use crate::manifests::{Field, Result};

pub const MAX_PODS: usize = 20_000;
/// Templates times their replicas, so a short manifest can ask for very much.
const MAX_POD_MIB: usize = 128;

#[derive(Debug, Clone)]
pub(super) struct Workload {
    pub template: Arc<Template>,
    shape: Shape,
}

#[derive(Debug, Clone)]
enum Shape {
    Single { ready: bool, addresses: Vec<IpAddr> },
    Replicas(usize),
    Stateful { first: usize, replicas: usize, service: Option<Name> },
    EveryNode,
}

impl Workload {
    pub fn read(kind: &str, root: &Field) -> Result<Workload> {
        let spec = root.get(if kind == "CronJob" { "spec.jobTemplate.spec" } else { "spec" })?;
        let count = |path| Ok(spec.number(path, 0..=MAX_PODS)?.unwrap_or(1));
        let shape = match kind {
            "Pod" if matches!(root.text("status.phase")?.as_deref(), Some("Succeeded" | "Failed")) => {
                Shape::Replicas(0)
            }
            "Pod" => Shape::Single { ready: values::ready(root)?.unwrap_or(true), addresses: given(root)? },
            "DaemonSet" => Shape::EveryNode,
            "StatefulSet" => Shape::Stateful {
                first: spec.number("ordinals.start", 0..=i32::MAX as usize)?.unwrap_or(0),
                replicas: count("replicas")?,
                service: values::label(&spec, "serviceName")?,
            },
            "Job" | "CronJob" if root.flag("spec.suspend")? == Some(true) => Shape::Replicas(0),
            "Job" | "CronJob" => Shape::Replicas(count("parallelism")?),
            _ => Shape::Replicas(count("replicas")?),
        };
        let pod = if kind == "Pod" { root.clone() } else { spec.get("template")? };
        if pod.is_absent() {
            return Err(pod.expected("the template of its pods"));
        }
        Ok(Workload { template: Arc::new(Template::read(&pod)?), shape })
    }

    pub fn replicas(&self) -> Option<usize> {
        match self.shape {
            Shape::Single { .. } => Some(1),
            Shape::Replicas(replicas) | Shape::Stateful { replicas, .. } => Some(replicas),
            Shape::EveryNode => None,
        }
    }

    pub fn is_single(&self) -> bool {
        matches!(self.shape, Shape::Single { .. })
    }
}

fn given(pod: &Field) -> Result<Vec<IpAddr>> {
    match pod.items("status.podIPs")?.as_slice() {
        [] if pod.has("status.podIP") => Ok(vec![values::address(pod, "status.podIP")?]),
        listed => listed.iter().map(|entry| values::address(entry, "ip")).collect(),
    }
}

pub(super) fn matches(selector: &Labels, labels: &Labels) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// Places pods round-robin. A pod that already runs stays where it is, with its addresses.
pub(super) struct Scheduler<'a> {
    pub layout: &'a Layout,
    pub nodes: &'a BTreeMap<Name, Node>,
    pub before: &'a BTreeMap<ObjectName, Pod>,
    pub turn: &'a mut usize,
    pub born: &'a mut u64,
    pub pods: BTreeMap<ObjectName, Pod>,
    pub bytes: usize,
}

impl Scheduler<'_> {
    pub fn place(&mut self, kind: &str, meta: &Meta, workload: &Workload) -> Result<()> {
        let machines = self.machines(&workload.template);
        let numbered =
            |first, count| (first..first + count).map(|n: usize| (format!("-{n}"), None)).collect();
        let members: Vec<(String, Option<&Name>)> = match &workload.shape {
            Shape::Single { .. } => vec![(String::new(), None)],
            Shape::Replicas(replicas) => numbered(0, *replicas),
            Shape::Stateful { first, replicas, .. } => numbered(*first, *replicas),
            Shape::EveryNode => machines.iter().map(|node| (format!("-{node}"), Some(node))).collect(),
        };
        if self.pods.len() + members.len() > MAX_PODS {
            return Err(meta.origin.error(format_args!("the cluster would have over {MAX_PODS} pods")));
        }
        let bytes = self.bytes + members.len() * workload.template.bytes();
        if bytes > MAX_POD_MIB << 20 {
            let cause =
                format!("the pods' labels and ports would take over {MAX_POD_MIB} MiB; use fewer replicas");
            return Err(meta.origin.error(cause));
        }
        self.bytes = bytes;
        for (suffix, bound) in members {
            let name = self.free_name(kind, &meta.name, &suffix);
            let node = match bound {
                Some(node) => node.clone(),
                None => self.choose(&name, meta, &workload.template, &machines)?,
            };
            let pod = self.pod(name.clone(), node, meta, workload);
            self.pods.insert(name, pod);
        }
        Ok(())
    }

    /// Those that fit the `nodeSelector`; all of them if none does, as it was written for another cluster.
    fn machines(&self, template: &Template) -> Vec<Name> {
        let all = (0..self.layout.machines.len()).map(Layout::node_name);
        let fits =
            |name: &Name| self.nodes.get(name).is_some_and(|it| matches(&template.node_selector, &it.labels));
        let fitting: Vec<Name> = all.clone().filter(fits).collect();
        if fitting.is_empty() { all.collect() } else { fitting }
    }

    /// A Deployment and a StatefulSet may share a name, though their pods may not.
    fn free_name(&self, kind: &str, workload: &ObjectName, suffix: &str) -> ObjectName {
        let mut stem = workload.name.to_string();
        loop {
            let name = ObjectName::new(workload.namespace.clone(), format!("{stem}{suffix}"));
            if !self.pods.contains_key(&name) {
                return name;
            }
            stem = format!("{stem}-{}", kind.to_ascii_lowercase());
        }
    }

    fn choose(
        &mut self,
        pod: &ObjectName,
        meta: &Meta,
        template: &Template,
        machines: &[Name],
    ) -> Result<Name> {
        let before = self.before.get(pod).map(|pod| &pod.node);
        match &template.node_name {
            Some(node) if self.nodes.contains_key(node) || before == Some(node) => return Ok(node.clone()),
            Some(node) if !meta.dumped => {
                let known: Vec<&str> = self.nodes.keys().map(Name::as_str).collect();
                let cause = format!("nodeName is {node}, but the nodes are {}", known.join(", "));
                return Err(meta.origin.error(cause));
            }
            _ => {}
        }
        let stays = |node: &&Name| machines.contains(node) || !self.nodes.contains_key(*node);
        if let Some(node) = before.filter(stays) {
            return Ok(node.clone());
        }
        let node = machines.iter().cycle().nth(*self.turn % machines.len().max(1));
        *self.turn += 1;
        node.cloned().ok_or_else(|| meta.origin.error("there is no node to run it on"))
    }

    fn pod(&mut self, name: ObjectName, node: Name, meta: &Meta, workload: &Workload) -> Pod {
        let template = workload.template.clone();
        let running = (self.before.get(&name))
            .filter(|pod| pod.node == node && pod.template.host_network == template.host_network);
        *self.born += u64::from(running.is_none());
        let new_uid = || uuid::Uuid::from_u128((*self.born).into()).to_string().into();
        let mut pod = Pod {
            uid: running.map_or_else(new_uid, |pod| pod.uid.clone()),
            addresses: running.map(|pod| pod.addresses.clone()).unwrap_or_default(),
            name,
            workload: meta.name.name.clone(),
            node,
            hostname: template.hostname.clone(),
            subdomain: template.subdomain.clone(),
            ready: true,
            terminating: false,
            template,
        };
        match &workload.shape {
            Shape::Single { ready, addresses } => {
                (pod.ready, pod.terminating) = (*ready, meta.deleted.is_some());
                // Nothing sets up a pod on a Node that is only a manifest, so its status is believed.
                if self.layout.machine(&pod.node).is_none() {
                    pod.addresses = addresses.clone();
                }
            }
            Shape::Stateful { service, .. } => {
                (pod.hostname, pod.subdomain) = (Some(pod.name.name.clone()), service.clone());
            }
            Shape::Replicas(_) | Shape::EveryNode => {}
        }
        pod
    }
}
