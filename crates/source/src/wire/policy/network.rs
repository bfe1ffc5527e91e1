//! NetworkPolicy.

use podwire_model::cluster::Object;
use podwire_model::labels::Selector;
use podwire_model::policy::{self, PodSelection, Policy, Port, PortName};
use podwire_model::ports::PortRange;
use podwire_model::{ObjectName, Protocol};
use prost::Message;
use serde::Deserialize;

use super::selector::LabelSelector;
use super::{Draft, Fault, Faults, last_port, numbered, port_name, port_number, range, rules};
use crate::wire::{Check, Encoded, Field, Meta, NumberOrName, Wire};

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct NetworkPolicy {
    #[prost(message, required, tag = "2")]
    spec: Spec,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    #[prost(message, required, tag = "1")]
    pod_selector: LabelSelector,
    #[prost(message, repeated, tag = "2")]
    ingress: Vec<Rule>,
    #[prost(message, repeated, tag = "3")]
    egress: Vec<Rule>,
    #[prost(string, repeated, tag = "4")]
    policy_types: Vec<String>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Rule {
    #[prost(message, repeated, tag = "1")]
    ports: Vec<RulePort>,
    #[prost(message, repeated, tag = "2")]
    #[serde(rename = "from", alias = "to")]
    peers: Vec<Peer>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Peer {
    #[prost(message, tag = "1")]
    pod_selector: Option<LabelSelector>,
    #[prost(message, tag = "2")]
    namespace_selector: Option<LabelSelector>,
    #[prost(message, tag = "3")]
    ip_block: Option<Block>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Block {
    #[prost(string, tag = "1")]
    cidr: String,
    #[prost(string, repeated, tag = "2")]
    except: Vec<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RulePort {
    #[prost(string, tag = "1")]
    protocol: String,
    #[prost(message, tag = "2")]
    port: Option<NumberOrName>,
    #[prost(int32, optional, tag = "3")]
    end_port: Option<i32>,
}

impl Wire for NetworkPolicy {
    const MEANWHILE: &str = "it isolates every pod that it may select, and allows nothing";

    fn validate(self, _: &Meta, check: &mut Check) -> Option<Object> {
        let mut faults = Faults::default();
        let policy = self.spec.read(check.name(), &mut faults);
        faults.report(policy, check)
    }

    fn stand_in(name: ObjectName, encoded: Encoded<'_>) -> Option<Object> {
        let pod_selector = match encoded {
            Encoded::Json(object) => LabelSelector::deserialize(&object["spec"]["podSelector"]).ok(),
            Encoded::Protobuf(bytes) | Encoded::CutShort(bytes) => Field::find(bytes, 2)
                .and_then(|spec| Field::find(spec.bytes, 1))
                .and_then(|selector| LabelSelector::decode(selector.bytes).ok()),
        };
        let spec = Spec {
            pod_selector: pod_selector.unwrap_or_default(),
            policy_types: vec!["Ingress".into(), "Egress".into()],
            ..Spec::default()
        };
        Some(Object::Policy(Box::new(spec.read(name, &mut Faults::default()))))
    }
}

impl Spec {
    pub(super) fn read(&self, name: ObjectName, faults: &mut Faults) -> Policy {
        let own = Selector::namespace(name.namespace.clone());
        let mut unclear = Vec::new();
        let pods = self.pod_selector.widened("spec.podSelector", &mut unclear);
        let allows = unclear.is_empty();
        faults.add(unclear, "the policy isolates every pod that it may select, and allows nothing");
        let (ingress, egress) = self.directions(faults);
        let mut read = |field, peers, written: &[Rule]| {
            let read = rules(field, written, faults, |rule, field| rule.read(field, peers, &own));
            if allows { read } else { Vec::new() }
        };
        Policy {
            ingress: ingress.then(|| read("spec.ingress", "from", &self.ingress)),
            egress: egress.then(|| read("spec.egress", "to", &self.egress)),
            subject: PodSelection { namespaces: own, pods },
            name,
            ..Policy::default()
        }
    }

    /// Whether it isolates ingress, and egress.
    fn directions(&self, faults: &mut Faults) -> (bool, bool) {
        let types = &self.policy_types;
        let unknown = numbered("spec.policyTypes", types).find(|(_, it)| *it != "Ingress" && *it != "Egress");
        if let Some((field, text)) = unknown {
            let fault = Fault::value("UnknownValue", &field, text, "use Ingress or Egress");
            faults.add([fault], "the policy isolates both directions");
            return (true, true);
        }
        let lists = |direction| types.iter().any(|listed| listed == direction);
        if types.is_empty() { (true, !self.egress.is_empty()) } else { (lists("Ingress"), lists("Egress")) }
    }
}

impl Rule {
    fn read(&self, field: &str, peers: &str, own: &Selector) -> Draft {
        let (peers, ports) = (format!("{field}.{peers}"), format!("{field}.ports"));
        Draft {
            peers: numbered(&peers, &self.peers).map(|(field, peer)| peer.read(&field, own)).collect(),
            ports: numbered(&ports, &self.ports).map(|(field, port)| port.read(&field)).collect(),
            ..Draft::default()
        }
    }
}

impl Peer {
    pub(super) fn read(&self, field: &str, own: &Selector) -> Result<policy::Peer, Fault> {
        let invalid = |cause, fix| Err(Fault::new("InvalidPeer", field, cause, fix));
        let selector = |written: &Option<LabelSelector>, key| {
            written.as_ref().map(|selector| selector.exact(&format!("{field}.{key}"))).transpose()
        };
        let pods = selector(&self.pod_selector, "podSelector")?;
        let namespaces = selector(&self.namespace_selector, "namespaceSelector")?;
        match (&self.ip_block, pods.is_some() || namespaces.is_some()) {
            (None, false) => {
                invalid("names no peer", "give it a podSelector, a namespaceSelector or an ipBlock")
            }
            (Some(_), true) => {
                invalid("has both an ipBlock and a selector", "make them two items of the list")
            }
            (Some(block), false) => block.read(&format!("{field}.ipBlock")),
            (None, true) => Ok(policy::Peer::Pods(PodSelection {
                namespaces: namespaces.unwrap_or_else(|| own.clone()),
                pods: pods.unwrap_or_default(),
            })),
        }
    }
}

impl Block {
    fn read(&self, field: &str) -> Result<policy::Peer, Fault> {
        let whole = range(&format!("{field}.cidr"), &self.cidr)?;
        let hole = |(field, text): (String, &String)| match range(&field, text)? {
            hole if hole != whole && whole.contains(&hole) => Ok(hole),
            hole => {
                let cause = format!("is {hole}, which is not a proper part of {whole}");
                Err(Fault::new("InvalidRange", &field, cause, "use a smaller range within cidr"))
            }
        };
        let except =
            numbered(&format!("{field}.except"), &self.except).map(hole).collect::<Result<_, _>>()?;
        Ok(policy::Peer::Block { range: whole, except })
    }
}

impl RulePort {
    fn read(&self, field: &str) -> Result<Port, Fault> {
        let [at_protocol, at_port, at_end] =
            ["protocol", "port", "endPort"].map(|key| format!("{field}.{key}"));
        let unknown = || Fault::value("UnknownValue", &at_protocol, &self.protocol, "use TCP, UDP or SCTP");
        let protocol = Protocol::named(&self.protocol).ok_or_else(unknown)?;
        let port = match &self.port {
            Some(NumberOrName { is_name: false, number, .. }) => {
                let first = port_number(&at_port, *number)?;
                let last = self.end_port.map_or(Ok(first), |end| last_port(&at_end, end, first))?;
                return Ok(Port::Range(PortRange { protocol, first, last }));
            }
            Some(NumberOrName { name, .. }) => {
                Port::Named(PortName { name: port_name(&at_port, name)?, protocol: Some(protocol) })
            }
            None => Port::Range(PortRange::whole(protocol)),
        };
        if self.end_port.is_some() {
            let fix = "give port the first number of the range";
            return Err(Fault::new("InvalidPort", &at_end, "ends a range that has no start", fix));
        }
        Ok(port)
    }
}
