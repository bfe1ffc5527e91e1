//! Keeps each group equal to the pods that its selectors match.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_model::Protocol;
use podwire_model::dns::dns_service;
use podwire_model::gates::{Group, GroupEdit, Id, Member};
use podwire_model::labels::Labels;
use podwire_model::policy::{PodSelection, PortName};

use super::census::{Census, Resident};
use crate::dns_address;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct GroupDefinition {
    pub selection: PodSelection,
    /// With any, its members are those pods' ports of these names.
    pub ports: Vec<PortName>,
    /// Only the server of an ingress rule is looked up in it, so this node's own pods are enough.
    pub local: bool,
}

/// An address whose holder may have changed, and that holder with the labels of its namespace.
pub(super) type Touched<'a> = (IpAddr, Option<(&'a Resident, Labels)>);

impl GroupDefinition {
    pub fn members(&self, census: &Census) -> BTreeSet<Member> {
        let pods = census.selected(&self.selection).filter(|&(address, _)| self.covers(census, address));
        pods.flat_map(|(address, pod)| self.members_for(address, pod)).collect()
    }

    pub fn update(&self, id: Id, group: &mut Group, census: &Census, touched: &[Touched]) -> GroupEdit {
        let mut edit =
            GroupEdit { id, of_ports: group.of_ports, existed: true, exists: true, ..GroupEdit::default() };
        for (address, holder) in touched {
            let selected = holder.iter().filter(|(pod, namespace)| {
                self.selects(namespace, &pod.labels) && self.covers(census, *address)
            });
            let wanted: Vec<_> = selected.flat_map(|(pod, _)| self.members_for(*address, pod)).collect();
            edit.left.extend(group.members_at(*address).filter(|member| !wanted.contains(member)));
            edit.joined.extend(wanted.into_iter().filter(|&member| group.members.insert(member)));
        }
        for member in &edit.left {
            group.members.remove(member);
        }
        edit
    }

    /// The protocols over which it matches the pods that would serve the cluster's DNS without podwire.
    pub fn dns(&self, census: &Census) -> Vec<Protocol> {
        let service = dns_service();
        let labels = Labels::from_iter([("k8s-app", service.name)]);
        let selected = self.selects(&census.namespace_labels(&service.namespace), &labels);
        let ports = dns_address::PORT_NAMES
            .into_iter()
            .filter(|&(protocol, name)| selected && (self.ports.is_empty() || self.has_port(name, protocol)));
        ports.map(|(protocol, _)| protocol).collect()
    }

    fn selects(&self, namespace: &Labels, pod: &Labels) -> bool {
        self.selection.namespaces.matches(namespace) && self.selection.pods.matches(pod)
    }

    fn covers(&self, census: &Census, address: IpAddr) -> bool {
        !self.local || census.attached().contains_key(&address)
    }

    fn members_for(&self, address: IpAddr, pod: &Resident) -> impl Iterator<Item = Member> {
        let named = (pod.ports.iter())
            .filter(|port| self.has_port(&port.name, port.protocol))
            .map(|port| Some((port.protocol, port.port)));
        self.ports
            .is_empty()
            .then_some(None)
            .into_iter()
            .chain(named)
            .map(move |port| Member { address, port })
    }

    fn has_port(&self, name: &str, protocol: Protocol) -> bool {
        self.ports.iter().any(|port| port.name == name && port.protocol.is_none_or(|it| it == protocol))
    }
}
