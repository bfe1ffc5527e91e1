//! What cluster DNS should say of a name, and what was probably meant where it says nothing.

use std::net::IpAddr;

use podwire_model::dns::dns_service;
use podwire_model::facts::{self, DnsPolicy, Service};
use podwire_model::probe::Resolver;
use podwire_model::{Kind, ObjectName};

use super::{Layer, Step, Target, Walk};
use crate::words::some_of;
use crate::{Fix, near};

impl<'a> Walk<'a> {
    pub(super) fn domain(&self) -> &'a str {
        self.cluster
            .settings
            .as_ref()
            .map_or("cluster.local", |settings| settings.dns.domain.trim_end_matches('.'))
    }

    pub(super) fn home(&self) -> &str {
        self.source.pod.map_or(&self.inquiry.namespace, |pod| &pod.name.namespace)
    }

    pub(super) fn dns_address(&self) -> Option<IpAddr> {
        let published =
            self.cluster.service(&dns_service()).and_then(|service| service.cluster_ips.first().copied());
        self.compiled().tables().network.dns_addresses.first().copied().or(published)
    }

    /// What the kubelet gives a pod of the client's namespace that uses cluster DNS.
    pub(super) fn cluster_resolver(&self) -> Resolver {
        let domain = self.domain();
        Resolver {
            servers: self.dns_address().into_iter().collect(),
            searches: vec![format!("{}.svc.{domain}", self.home()), format!("svc.{domain}"), domain.into()],
            ndots: 5,
            with_node_servers: false,
            with_node_searches: true,
        }
    }

    /// The client's own.
    pub(super) fn resolver(&self) -> Resolver {
        let node =
            Resolver { ndots: 1, with_node_servers: true, with_node_searches: true, ..Resolver::default() };
        let Some(pod) = self.source.pod else { return node };
        let mut resolver = match pod.dns.policy {
            DnsPolicy::ClusterFirst if pod.host_network => node,
            DnsPolicy::ClusterFirst | DnsPolicy::ClusterFirstWithHostNet => self.cluster_resolver(),
            DnsPolicy::Default => node,
            DnsPolicy::None => Resolver { ndots: 1, ..Resolver::default() },
        };
        resolver.servers.extend(&pod.dns.servers);
        resolver.searches.extend(pod.dns.searches.iter().map(ToString::to_string));
        let ndots =
            pod.dns.options.iter().rev().find_map(|option| option.strip_prefix("ndots:")?.parse().ok());
        Resolver { ndots: ndots.unwrap_or(resolver.ndots), ..resolver }
    }

    /// The first full name on the search path that belongs to an object, and that object.
    pub(super) fn predict(&self, resolver: &Resolver, name: &str) -> Option<(String, Target<'a>)> {
        resolver.candidates(name).into_iter().find_map(|full| self.record(&full).map(|target| (full, target)))
    }

    fn record(&self, full: &str) -> Option<Target<'a>> {
        let hosts = self.cluster.settings.iter().flat_map(|settings| &settings.dns.hosts);
        if let Some((_, addresses)) =
            hosts.into_iter().find(|(host, _)| host.trim_end_matches('.').eq_ignore_ascii_case(full))
        {
            return self.source.choose(addresses).map(Target::Address);
        }
        let service = |namespace, name| self.cluster.service(&ObjectName::new(namespace, name));
        match self.labels_in_zone(full)?[..] {
            [name, namespace, "svc"] => service(namespace, name).map(Target::Service),
            [host, name, namespace, "svc"] => {
                service(namespace, name).map(|it| Target::Member(it, host.into()))
            }
            [address, _, "pod"] => [".", ":"]
                .iter()
                .find_map(|mark| address.replace('-', mark).parse().ok())
                .map(Target::Address),
            _ => None,
        }
    }

    pub(super) fn labels_in_zone<'n>(&self, full: &'n str) -> Option<Vec<&'n str>> {
        Some(full.strip_suffix(self.domain())?.strip_suffix('.')?.split('.').collect())
    }

    /// For a name that no object has. Absent if it does not look like one of the cluster's.
    pub(super) fn no_such_name(&self, name: &str) -> Option<Step> {
        let name = name.trim_end_matches('.');
        let labels: Vec<_> = name.split('.').collect();
        let in_zone = labels.iter().position(|&label| label == "svc");
        let (service, namespace) = match labels[..in_zone.unwrap_or(labels.len())] {
            [service] => (service, None),
            [service, namespace] | [_, service, namespace] => (service, Some(namespace)),
            _ => return None,
        };
        let home = namespace.unwrap_or(self.home());
        let all = || self.cluster.services.iter().filter(|it| it.name.name == service);
        let meant_namespace = all().find(|it| near::resembles(&it.name.namespace, home));
        let is_ours = namespace.is_none()
            || in_zone.is_some_and(|at| {
                at + 1 == labels.len() || labels.last() == Some(&"local") || name.ends_with(self.domain())
            })
            || labels.len() == 2 && (self.cluster.namespace(home).is_some() || meant_namespace.is_some());
        if !is_ours {
            return None;
        }
        let wanted = ObjectName::new(home, service);
        if let Some(gap) = self.cluster.gap(Kind::Service, home) {
            return Some(
                Step::unknown(Layer::Dns, format_args!("cannot tell whether there is a Service {wanted}"))
                    .because([&gap.cause]),
            );
        }
        if self.cluster.source == facts::Source::Manifests && service == "kubernetes" && home == "default" {
            return Some(Step::unknown(Layer::Dns, "the API server's Service is in no manifest"));
        }
        let dial = |service: &Service| {
            self.question.redial_host(&format!("{}.{}", service.name.name, service.name.namespace))
        };
        let neighbours = self.cluster.services_in(home);
        let slip = near::closest(service, neighbours.iter().map(|it| it.name.name.as_str()));
        let slip = slip.and_then(|name| neighbours.iter().find(|it| it.name.name == name));
        let (cause, fix) = match (self.cluster.service(&wanted), meant_namespace.or(all().next()), slip) {
            (Some(_), ..) => {
                let full = format!("{service}.{home}.svc.{}", self.domain());
                (
                    format!("{name} does not resolve; the Service's full name is {full}"),
                    self.question.redial_host(&full),
                )
            }
            (_, Some(other), _) => {
                let places = some_of(all().map(|it| &it.name.namespace));
                (
                    format!(
                        "there is no Service {service} in the namespace {home}; that name exists in {places}"
                    ),
                    dial(other),
                )
            }
            (.., Some(other)) => {
                (format!("there is no Service {wanted}, but there is {}", other.name), dial(other))
            }
            _ => (format!("there is no Service {wanted}"), self.expose(&wanted)),
        };
        let short = namespace.is_none().then_some("a short name is looked up in the client's own namespace");
        Some(Step::broken(Layer::Dns, cause, fix).because(short))
    }

    fn expose(&self, name: &ObjectName) -> Fix {
        let pod = self.cluster.pods_in(&name.namespace).iter().find(|pod| pod.workload.name == name.name);
        let pod = pod.filter(|pod| !near::lasting(&pod.labels).is_empty());
        let Some((pod, port)) = pod.and_then(|pod| Some((pod, pod.container_ports.first()?))) else {
            return Fix::words("create the Service, or correct the name that the client dials");
        };
        let dialled = match self.question.port {
            Some(super::question::Port::Number(number)) => number,
            _ => port.port,
        };
        let port = pod.container_ports.iter().find(|it| it.port == dialled).unwrap_or(port);
        Fix::manifest(
            format_args!("give {} a Service", pod.workload),
            serde_json::json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": name.name, "namespace": name.namespace},
                "spec": {
                    "selector": near::lasting(&pod.labels),
                    "ports": [{"port": dialled, "protocol": port.protocol, "targetPort": port.port}],
                },
            }),
        )
    }
}
