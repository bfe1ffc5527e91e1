//! Ingresses, the Gateway API and HTTP policy, and what the chart installs to serve the first two.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use podwire_model::addr::offset;
use podwire_model::http::gateway::{CONTROLLER, MAX_GATEWAYS, local_port, service_name};
use podwire_model::{Kind, ObjectName};
use serde_json::{Value, json};

use super::custom::Custom;
use super::resource::{Id, Spec};
use super::shape::Shape::{self, Fields, List, Number, Text, Unchecked};
use super::shape::TEXTS;
use super::values::Meta;
use super::{BUILT_IN, Layout, Pod, Simulation, qualify};
use crate::manifests::{self, Errors, Field, Input, Result};
use crate::wire::gateway::service_for;

const NAME: &str = "podwire-ingress";
const NAMESPACE: &str = "kube-system";
const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";
/// Keeps the Services from any balancer that the manifests configure.
const BALANCER_CLASS: &str = "lab.podwire.io/outside";

const PORT: Shape = Fields(&[("name", Text), ("number", Number)]);
const BACKEND: Shape =
    Fields(&[("service", Fields(&[("name", Text), ("port", PORT)])), ("resource", Unchecked)]);
const PATH: Shape = Fields(&[("path", Text), ("pathType", Text), ("backend", BACKEND)]);
const INGRESS: Shape = Fields(&[
    ("ingressClassName", Text),
    ("defaultBackend", BACKEND),
    ("tls", List(&Fields(&[("hosts", TEXTS), ("secretName", Text)]))),
    ("rules", List(&Fields(&[("host", Text), ("http", Fields(&[("paths", List(&PATH))]))]))),
]);
const CLASS: Shape = Fields(&[("controller", Text), ("parameters", Unchecked)]);

/// Nothing for any other kind. [`crate::wire`] must see all fields of those that are unchecked, since one that
/// it does not know may guard access.
pub(super) fn shape(kind: &str) -> Option<(Kind, Shape)> {
    Some(match kind {
        "Ingress" => (Kind::Ingress, INGRESS),
        "IngressClass" => (Kind::IngressClass, CLASS),
        "GatewayClass" => (Kind::GatewayClass, Unchecked),
        "Gateway" => (Kind::Gateway, Unchecked),
        "HTTPRoute" => (Kind::HTTPRoute, Unchecked),
        "GRPCRoute" => (Kind::GRPCRoute, Unchecked),
        "ReferenceGrant" => (Kind::ReferenceGrant, Unchecked),
        "HTTPPolicy" => (Kind::HTTPPolicy, Unchecked),
        _ => return None,
    })
}

/// An Ingress's annotations are its settings, so one that is not text is refused, as Kubernetes does.
pub(super) fn check_annotations(root: &Field) -> Result<()> {
    root.entries("metadata.annotations")?.iter().try_for_each(|(_, value)| value.text("").map(drop))
}

impl Layout {
    /// Where the addresses of Ingresses and Gateways come from.
    pub fn ingress_ranges(&self) -> Vec<IpNet> {
        self.ranges(
            (Ipv4Addr::new(198, 51, 100, 0), 24),
            (Ipv6Addr::new(0x2001, 0xdb8, 0x80, 0, 0, 0, 0, 0), 64),
        )
    }

    pub fn ingress_addresses(&self) -> Vec<IpAddr> {
        self.door_addresses(1)
    }

    fn door_addresses(&self, steps: u32) -> Vec<IpAddr> {
        self.ingress_ranges().iter().map(|range| offset(range.network(), steps)).collect()
    }
}

impl Simulation {
    pub fn has(&self, kind: Kind) -> bool {
        self.customs(kind).next().is_some()
    }

    fn customs(&self, kind: Kind) -> impl Iterator<Item = (&Meta, &Custom)> {
        self.resources.values().filter_map(move |(_, resource)| match &resource.spec {
            Spec::Custom(custom) if custom.kind == kind => Some((&resource.meta, custom)),
            _ => None,
        })
    }

    /// The pod that `podwire ingress` runs in, once it is installed.
    pub fn ingress_pod(&self) -> Option<&Pod> {
        self.pods.get(&ObjectName::new(NAMESPACE, NAME))
    }

    /// Adds the pod, its Service and its class, unless the manifests have objects of their names, and brings
    /// the Gateways' Services up to date.
    pub fn install_ingress(&mut self, class: &str, default_certificate: Option<&str>) -> Result<(), Errors> {
        self.default_certificate = default_certificate.map(qualify);
        let labels = json!({"app.kubernetes.io/name": NAME});
        let ports = [("http", 80, 8080), ("https", 443, 8443)];
        let pod = json!({
            "kind": "Pod",
            "metadata": {
                "name": NAME, "namespace": NAMESPACE, "labels": labels,
                "annotations": {"lab.podwire.io/silent": "all"},
            },
            "spec": {"nodeName": Layout::node_name(0), "containers": [{
                "name": "ingress", "image": "podwire",
                "ports": ports.map(|(name, _, local)| json!({"name": name, "containerPort": local})),
            }]},
        });
        let mut service = json!({
            "kind": "Service",
            "metadata": {"name": NAME, "namespace": NAMESPACE, "labels": labels},
            "spec": {
                "selector": labels,
                "ports": ports.map(|(name, port, _)| json!({"name": name, "port": port, "targetPort": name})),
            },
        });
        expose(&mut service, self.layout.ingress_addresses());
        let has_default = (self.customs(Kind::IngressClass))
            .any(|(meta, _)| meta.annotations.get(DEFAULT_CLASS).is_some_and(|it| it == "true"));
        let metadata = json!({"name": class, "annotations": {DEFAULT_CLASS: (!has_default).to_string()}});
        let own = json!({"kind": "IngressClass", "metadata": metadata, "spec": {"controller": CONTROLLER}});
        let mut objects = vec![pod, service.clone(), own];
        objects.retain(|object| id_of(object).is_none_or(|id| !self.resources.contains_key(&id)));
        objects.extend(self.gateway_services(class, &service)?);
        self.add_built_in(objects)
    }

    /// As `podwire ingress` keeps them in a cluster. A Gateway keeps its address for as long as it lives.
    fn gateway_services(&mut self, class: &str, template: &Value) -> Result<Vec<Value>, Errors> {
        let is_ours =
            |name: &Value| match self.customs(Kind::GatewayClass).find(|it| *name == *it.0.name.name) {
                Some((_, class)) => class.spec["controllerName"] == CONTROLLER,
                None => name == class,
            };
        let ours = self.customs(Kind::Gateway).filter(|(_, it)| is_ours(&it.spec["gatewayClassName"]));
        let ours = ours.map(|(meta, gateway)| (meta.name.clone(), listener_ports(&gateway.spec)));
        let wanted: BTreeMap<_, _> = ours.filter(|(_, ports)| !ports.is_empty()).take(MAX_GATEWAYS).collect();
        for (gone, _) in Vec::from_iter(self.gateways.extract_if(.., |name, _| !wanted.contains_key(name))) {
            self.delete("Service", &format!("{NAMESPACE}/{}", service_name(&gone)))?;
        }
        let (mut services, mut taken) = (Vec::new(), BTreeSet::new());
        for (gateway, ports) in wanted {
            let free =
                (2..).find(|step| !self.gateways.values().any(|used| used == step)).unwrap_or_default();
            let step = *self.gateways.entry(gateway.clone()).or_insert(free);
            let ports = ports.into_iter().filter_map(|port| {
                let local = local_port(&gateway, port, |local| taken.contains(&local))?;
                taken.insert(local);
                Some((port, local))
            });
            let mut service = service_for(template, &gateway, &ports.collect());
            expose(&mut service, self.layout.door_addresses(step));
            services.push(service);
        }
        Ok(services)
    }

    /// None until [`Simulation::install_ingress`] has seen it.
    pub fn gateway_addresses(&self, gateway: &ObjectName) -> Vec<IpAddr> {
        self.gateways.get(gateway).map(|&step| self.layout.door_addresses(step)).unwrap_or_default()
    }

    fn add_built_in(&mut self, objects: Vec<Value>) -> Result<(), Errors> {
        if !objects.is_empty() {
            self.apply(&manifests::parse(&[Input::new(BUILT_IN, Value::from(objects).to_string())])?)?;
        }
        Ok(())
    }
}

fn listener_ports(gateway: &Value) -> BTreeSet<u16> {
    let listeners = gateway["listeners"].as_array().into_iter().flatten();
    let ports = listeners.filter_map(|listener| u16::try_from(listener["port"].as_u64()?).ok());
    ports.filter(|&port| port != 0).collect()
}

/// As a balancer outside the cluster would. It takes no NodePort, which the manifests may want.
fn expose(service: &mut Value, addresses: Vec<IpAddr>) {
    let spec = &mut service["spec"];
    spec["type"] = "LoadBalancer".into();
    spec["loadBalancerClass"] = BALANCER_CLASS.into();
    spec["allocateLoadBalancerNodePorts"] = false.into();
    spec["externalTrafficPolicy"] = "Local".into();
    spec["ipFamilyPolicy"] = "PreferDualStack".into();
    let ingress = Vec::from_iter(addresses.iter().map(|ip| json!({"ip": ip})));
    service["status"] = json!({"loadBalancer": {"ingress": ingress}});
}

fn id_of(object: &Value) -> Option<Id> {
    let (name, namespace) = (object["metadata"]["name"].as_str()?, object["metadata"]["namespace"].as_str());
    Id::parse(object["kind"].as_str()?, &namespace.map_or(name.into(), |it| format!("{it}/{name}")))
}
