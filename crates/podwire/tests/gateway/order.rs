//! However the objects came to be, the tables and the status are the same.

use std::collections::BTreeMap;

use podwire_model::cluster::Change;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::services::service;
use crate::{BASE, Cluster, HOME, certificate, changes};

/// Several versions of a few objects that bear on each other.
const VERSIONS: &str = "
- {kind: GatewayClass, name: podwire, spec: {controllerName: podwire.io/ingress}}
- {kind: GatewayClass, name: podwire, spec: {controllerName: other.test/x}}
- {kind: Namespace, name: guest, labels: {let: in}}
- {kind: Namespace, name: guest}
- {kind: Gateway, name: gate, spec: {listeners: [
    {name: web, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}},
    {name: sub, port: 80, protocol: HTTP, hostname: '*.test'},
    {name: tls, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: key, namespace: guest}]}}]}}
- {kind: Gateway, name: gate, spec: {listeners: [
    {name: sub, port: 80, protocol: HTTP, hostname: a.test,
     allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {let: in}}}}}]}}
- {kind: Gateway, name: side, spec: {listeners: [{name: web, port: 80, protocol: HTTP}]}}
- {kind: Secret, name: guest/key, type: kubernetes.io/tls, data: CERTIFICATE}
- {kind: Secret, name: guest/key, type: kubernetes.io/tls, data: {tls.crt: AAAA, tls.key: AAAA}}
- {kind: Service, name: a, spec: {ports: [{port: 80, appProtocol: kubernetes.io/h2c}]}}
- {kind: Service, name: guest/d, spec: {ports: [{port: 80}]}}
- {kind: ReferenceGrant, name: guest/g, spec: {from: [{kind: HTTPRoute, namespace: default}], to: [{kind: Service}]}}
- {kind: ReferenceGrant, name: guest/g, spec: {from: [{kind: Gateway, namespace: default}], to: [{kind: Secret}]}}
- {kind: HTTPRoute, name: r, spec: {rules: [{backendRefs: [{name: a, port: 80}, {name: d, namespace: guest, port: 80}]}]}}
- {kind: HTTPRoute, name: r, spec: {parentRefs: [{name: gate}, {name: side}], hostnames: [a.test, '*.test'], rules: [{}]}}
- {kind: HTTPRoute, name: guest/r, spec: {parentRefs: [{name: gate, namespace: default}], rules: [{backendRefs: [{name: d, port: 80}]}]}}
- {kind: GRPCRoute, name: r, spec: {hostnames: [a.test], rules: [{backendRefs: [{name: b, port: 80}]}]}}
";

#[test]
fn any_history_gives_what_a_fresh_start_gives() {
    let versions = VERSIONS.replace("CERTIFICATE", &certificate().to_string());
    let ports = BTreeMap::from([(80, 20000), (443, 20001)]);
    let all =
        [changes(BASE), changes(&versions), service(HOME, "gate", &ports), service(HOME, "side", &ports)];
    let objects = Vec::from_iter(all.into_iter().flatten().filter_map(|change| match change {
        Change::Put(object) => Some(object),
        _ => None,
    }));
    let (mut random, mut cluster, mut present) =
        (StdRng::seed_from_u64(8), Cluster::empty(), BTreeMap::new());
    let mut with_certificate = 0;
    for step in 0..1500 {
        let mut batch = Vec::new();
        for _ in 0..random.random_range(1..4) {
            let object = objects.choose(&mut random).unwrap().clone();
            if random.random_bool(0.2) {
                present.remove(&object.reference());
                batch.push(Change::Remove(object.reference()));
            } else {
                present.insert(object.reference(), Change::Put(object.clone()));
                batch.push(Change::Put(object));
            }
        }
        cluster.apply(batch);
        let mut fresh = Cluster::empty();
        fresh.apply(present.values().rev().cloned().collect());
        assert_eq!(cluster.0.tables(), fresh.0.tables(), "at step {step}");
        assert!(cluster.0.gateways().statuses().eq(fresh.0.gateways().statuses()), "at step {step}");
        with_certificate += usize::from(cluster.0.tables().certificates.values().any(|it| !it.is_empty()));
    }
    assert!(with_certificate > 0, "no history served the certificate");
}

#[test]
fn a_written_status_changes_no_table() {
    let route = "- {kind: HTTPRoute, name: r, spec: {rules: [{backendRefs: [{name: a, port: 80}]}]}";
    let mut cluster = Cluster::with(&format!("{route}}}"));
    assert!(!cluster.apply(changes(&format!("{route}, status: {{parents: []}}}}"))));
}
