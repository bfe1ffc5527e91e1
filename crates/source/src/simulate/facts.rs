//! The simulated cluster as diagnosis sees it.

use std::collections::HashMap;
use std::sync::Arc;

use podwire_model::cluster::{self, NamedPort};
use podwire_model::facts::{self, BANDWIDTH_ANNOTATIONS, Facts, Owner, Source};
use podwire_model::{Name, ObjectName};

use super::resource::Spec;
use super::{BUILT_IN, Simulation, Template};
use crate::survey::Collector;
use crate::wire::Encoded;

impl Simulation {
    pub fn facts(&self) -> Facts {
        let mut collector = Collector::default();
        self.collect(&mut collector);
        Facts { source: Source::Manifests, ..collector.finish() }
    }

    pub(crate) fn collect(&self, collector: &mut Collector) {
        self.objects().iter().for_each(|(kind, object)| collector.add(*kind, Encoded::Json(object)));
        // A pod shares its template with the manifest that it comes from.
        let mut models: HashMap<*const Template, facts::Pod> = HashMap::new();
        for (id, (_, resource)) in &self.resources {
            if &*resource.meta.origin.file != BUILT_IN {
                collector.facts.origins.insert(id.to_string(), resource.meta.origin.to_string());
            }
            let Spec::Workload(workload) = &resource.spec else { continue };
            let itself = Owner::new(id.kind, id.name.name.clone());
            let controller = resource.meta.owner.iter().find(|(kind, _)| kind != "Node");
            let controller = controller.map(|(kind, name)| Owner::new(kind, name.clone()));
            let owner = controller.clone().filter(|_| id.kind == "Pod").unwrap_or(itself.clone());
            let template = workload.template.pod(id.name.clone(), owner);
            models.insert(Arc::as_ptr(&workload.template), template.clone());
            if id.kind != "Pod" {
                controller
                    .into_iter()
                    .for_each(|it| collector.controlled(&id.name.namespace, itself.clone(), it));
                let replicas = workload.replicas().and_then(|replicas| replicas.try_into().ok());
                collector.facts.workloads.push(facts::Workload { template, replicas, rollout: None });
            }
        }
        for pod in &mut collector.facts.pods {
            if let Some(model) =
                self.pods.get(&pod.name).and_then(|it| models.get(&Arc::as_ptr(&it.template)))
            {
                *pod = facts::Pod {
                    core: pod.core.clone(),
                    phase: pod.phase,
                    ready: pod.ready,
                    ..model.clone()
                };
            }
        }
        collector.facts.services.iter_mut().for_each(|service| service.invented = true);
    }
}

impl Template {
    fn pod(&self, name: ObjectName, owner: Owner) -> facts::Pod {
        let ports: Vec<_> = (self.ports.iter())
            .map(|port| facts::ContainerPort {
                name: port.name.as_deref().unwrap_or_default().into(),
                protocol: port.protocol,
                port: port.port,
                host_port: port.host_port,
            })
            .collect();
        let named = ports.iter().filter(|port| !port.name.is_empty());
        let core = cluster::Pod {
            name,
            host_network: self.host_network,
            labels: self.labels.iter().collect(),
            ports: named
                .map(|it| NamedPort { name: it.name.clone(), protocol: it.protocol, port: it.port })
                .collect(),
            ..cluster::Pod::default()
        };
        let annotated =
            |key| Some((Name::from(key), self.annotations.get(key).filter(|it| !it.is_empty())?.into()));
        facts::Pod {
            invented: true,
            invented_node: self.node_name.is_none(),
            workload: owner.above(&core.labels),
            owner,
            container_ports: ports,
            host_ips: self
                .host_ports
                .iter()
                .filter_map(|it| Some((it.protocol, it.host_port, it.host_ip?)))
                .collect(),
            images: self.images.clone(),
            dns: facts::PodDns {
                policy: self.dns.policy,
                servers: self.dns.servers.clone(),
                searches: self.dns.searches.clone(),
                options: self.dns.options.iter().map(Name::from).collect(),
            },
            bandwidth: BANDWIDTH_ANNOTATIONS.into_iter().filter_map(annotated).collect(),
            core,
            ..facts::Pod::default()
        }
    }
}
