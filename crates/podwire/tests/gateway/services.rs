//! Gateways' Services, and the status that is written.

use std::collections::BTreeMap;

use podwire_model::cluster::Change;
use podwire_model::http::Door;
use podwire_model::http::gateway::{MAX_GATEWAYS, MAX_PORTS};
use podwire_model::{Kind, ObjectRef};
use podwire_source::wire::convert;
use podwire_source::wire::gateway::service_for;
use serde_json::json;

use crate::{Cluster, HOME, changes, faults, name};

/// As the duty makes it, once it has an address.
pub fn service(namespace: &str, gateway: &str, ports: &BTreeMap<u16, u16>) -> Vec<Change> {
    let template = json!({"metadata": {"namespace": namespace}, "spec": {"type": "LoadBalancer"}});
    let mut service = service_for(&template, &name(gateway), ports);
    service["spec"]["clusterIPs"] = json!(["10.96.0.9"]);
    service["status"] = json!({"loadBalancer": {"ingress": [{"hostname": "lb.test"}]}});
    convert(Kind::Service, &service)
}

fn door(cluster: &Cluster, local: u16) -> Option<Door> {
    cluster.0.tables().listeners.get(&local).map(|listener| listener.door.clone())
}

#[test]
fn only_a_service_in_podwires_namespace_opens_a_port() {
    let mut cluster = Cluster::with("[]");
    let ports = cluster.0.gateways().wanted_services()[&name("gate")].clone();
    cluster.apply(service("default", "gate", &ports));
    assert_eq!(door(&cluster, ports[&80]), None);
    assert_eq!(faults(&cluster.gateway("gate").conditions), "Programmed=False/Pending");

    cluster.apply(service(HOME, "gate", &ports));
    assert_eq!(door(&cluster, ports[&80]), Some(Door::Gateway(name("gate"), 80)));
    let status = cluster.gateway("gate");
    assert!(faults(&status.conditions).is_empty() && status.addresses == ["lb.test"], "{status:?}");

    // A slip closes the port and keeps the address.
    cluster.apply(changes(
        "- {kind: Gateway, name: gate, spec: {listeners: [{name: web, port: 80, protocol: HTP}]}}",
    ));
    assert_eq!((door(&cluster, ports[&80]), cluster.0.gateways().departed().count()), (None, 0));
    cluster.apply(vec![Change::Remove(ObjectRef { kind: Kind::Gateway, name: name("gate") })]);
    assert!(cluster.0.gateways().departed().eq([&name("gate")]));
}

#[test]
fn two_gateways_never_share_a_local_port() {
    let mut cluster = Cluster::with(
        "- {kind: Gateway, name: twin, spec: {listeners: [{name: l, port: 80, protocol: HTTP}]}}",
    );
    let ports = BTreeMap::from([(80, 20000)]);
    cluster.apply([service(HOME, "gate", &ports), service(HOME, "twin", &ports)].concat());
    let wanted = cluster.0.gateways().wanted_services();
    assert_eq!(
        (&wanted[&name("gate")], door(&cluster, 20000)),
        (&ports, Some(Door::Gateway(name("gate"), 80)))
    );
    assert_ne!(wanted[&name("twin")], ports);
}

#[test]
fn gateways_and_their_ports_are_limited_and_none_loses_its_service_to_it() {
    let listeners = Vec::from_iter(
        (0..=MAX_PORTS).map(|at| format!("{{name: l{at}, port: {}, protocol: HTTP}}", 80 + at)),
    );
    let gateway = |at| {
        format!("- {{kind: Gateway, name: g{at:03}, age: 1, spec: {{listeners: [{}]}}}}", listeners.join(","))
    };
    let mut cluster = Cluster::with(&Vec::from_iter((1..=MAX_GATEWAYS).map(gateway)).join("\n"));
    cluster.apply(service(HOME, "gate", &BTreeMap::from([(80, 20000)])));
    let wanted = cluster.0.gateways().wanted_services();
    assert_eq!((wanted.len(), wanted[&name("g001")].len()), (MAX_GATEWAYS, MAX_PORTS));
    assert!(wanted.contains_key(&name("gate")));
    let last = cluster.gateway(&format!("g{MAX_GATEWAYS}"));
    assert_eq!(faults(&last.conditions), "Accepted=True/ListenersNotValid Programmed=False/NoResources");
    assert!(faults(&last.listeners[MAX_PORTS].conditions).starts_with("Accepted=False/PortUnavailable"));
}

#[test]
fn a_service_is_as_private_as_its_template_but_does_not_ask_for_its_address() {
    let internal = "service.beta.kubernetes.io/aws-load-balancer-internal";
    let annotations = json!({internal: "true", "metallb.io/loadBalancerIPs": "192.0.2.1", "meta.helm.sh/release-name": "x"});
    let spec = json!({"loadBalancerSourceRanges": ["10.0.0.0/8"], "externalIPs": ["192.0.2.2"]});
    let made = service_for(
        &json!({"metadata": {"annotations": annotations}, "spec": spec}),
        &name("gate"),
        &BTreeMap::new(),
    );
    assert_eq!(made["metadata"]["annotations"][internal], "true");
    assert_eq!(made["spec"]["loadBalancerSourceRanges"], spec["loadBalancerSourceRanges"]);
    assert!(!made.to_string().contains("192.0.2.") && !made.to_string().contains("helm"), "{made}");
}
