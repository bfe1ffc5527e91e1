//! The kinds that only diagnosis reads: workloads, Events and two ConfigMaps.

use podwire_model::facts::{self, Owner, Remark};
use podwire_model::{ObjectName, Printable};
use prost::Message;
use serde::Deserialize;

use super::pod::{Ownership, Pod};
use super::service::Reference;
use super::{Collector, Texts};
use crate::settings;
use crate::wire::{Described, Encoded, Field, Meta, Time};

pub const AGENT_CONFIG_MAP: &str = "podwire-agent";
pub const COREDNS_CONFIG_MAP: (&str, &str) = ("kube-system", "coredns");
/// The reasons of the Events in which a kubelet says that it cannot set up a pod's network.
pub const SANDBOX_REASONS: [&str; 2] = ["FailedCreatePodSandBox", "NetworkNotReady"];

pub(super) fn name_of(encoded: Encoded<'_>) -> ObjectName {
    let Meta { namespace, name, .. } = Meta::salvage(encoded);
    ObjectName::new(if namespace.is_empty() { "default" } else { &namespace }, name)
}

/// The numbers are a DaemonSet's, the only kind that is read as protobuf.
#[derive(Message, Deserialize)]
#[serde(default)]
struct Workload {
    #[prost(message, required, tag = "1")]
    metadata: Ownership,
    #[prost(message, required, tag = "3")]
    status: Rollout,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rollout {
    #[prost(uint32, optional, tag = "3")]
    desired_number_scheduled: Option<u32>,
    #[prost(uint32, tag = "4")]
    number_ready: u32,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    #[prost(message, required, tag = "2")]
    #[serde(alias = "regarding")]
    involved_object: Reference,
    #[prost(string, tag = "3")]
    reason: String,
    #[prost(string, tag = "4")]
    #[serde(alias = "note")]
    message: String,
    #[prost(message, tag = "7")]
    #[serde(alias = "deprecatedLastTimestamp")]
    last_timestamp: Option<Time>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct ConfigMap {
    #[prost(btree_map = "string, string", tag = "2")]
    data: Texts,
}

impl Collector {
    pub fn add_workload(&mut self, kind: &str, encoded: Encoded<'_>) {
        let (template, replicas) = match encoded {
            Encoded::Json(value) => {
                let spec = &value["spec"];
                let spec = if kind == "CronJob" { &spec["jobTemplate"]["spec"] } else { spec };
                let count = spec["replicas"].as_u64().or(spec["parallelism"].as_u64()).unwrap_or(1);
                (Encoded::Json(&spec["template"]), u32::try_from(count).ok())
            }
            Encoded::Protobuf(bytes) | Encoded::CutShort(bytes) => {
                let template = Field::find(bytes, 2).and_then(|spec| Field::find(spec.bytes, 2));
                (template.map_or(Encoded::CutShort(&[]), |template| template.encoded()), None)
            }
        };
        let name = name_of(encoded);
        let object = format!("{kind} {name}");
        let Workload { metadata, status } = self.details(&object, encoded);
        let owner = Owner::new(kind, name.name.clone());
        if let Some(controller) = metadata.controller() {
            self.controlled(&name.namespace, owner.clone(), controller);
        }
        let Described { metadata } = self.details(&object, template);
        let pod = self.details::<Pod>(&object, template).without_network(name, &metadata);
        self.facts.workloads.push(facts::Workload {
            template: facts::Pod { invented: true, workload: owner.clone(), owner, ..pod },
            replicas: replicas.filter(|_| kind != "DaemonSet"),
            rollout: status.desired_number_scheduled.map(|wanted| (wanted, status.number_ready)),
        });
    }

    /// Only these two stand for their pods' workload. What an operator controls keeps its own name.
    pub fn controlled(&mut self, namespace: &str, workload: Owner, controller: Owner) {
        if matches!(controller.kind.as_str(), "Deployment" | "CronJob") {
            self.controllers.insert((namespace.into(), workload), controller);
        }
    }

    pub fn add_event(&mut self, encoded: Encoded<'_>) {
        let Event { involved_object, reason, message, last_timestamp } = self.details("an Event", encoded);
        let Some(pod) = involved_object.pod("default").filter(|_| SANDBOX_REASONS.contains(&&*reason)) else {
            return;
        };
        let time = last_timestamp.map_or(0, |time| time.seconds);
        if self.sandbox_failures.get(&pod).is_none_or(|(known, ..)| *known <= time) {
            let remark = Remark { reason: reason.into(), message };
            self.sandbox_failures.insert(pod, (time, involved_object.uid, remark));
        }
    }

    pub fn add_config_map(&mut self, encoded: Encoded<'_>) {
        let name = name_of(encoded);
        let mut data = || self.details::<ConfigMap>(format_args!("ConfigMap {name}"), encoded).data;
        if (name.namespace.as_str(), name.name.as_str()) == COREDNS_CONFIG_MAP {
            self.facts.corefile = data().remove("Corefile");
        } else if name.name == AGENT_CONFIG_MAP
            && let Some(text) = data().get("settings.json")
        {
            match settings::parse(text) {
                Ok(settings) => self.facts.settings = Some(settings),
                Err(cause) => self.facts.warnings.push(format!(
                    "ConfigMap {name}: {}; the default settings are assumed, so use the podwire of the \
                     agents' version",
                    Printable(&cause)
                )),
            }
        }
    }
}
