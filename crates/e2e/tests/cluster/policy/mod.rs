//! Policy of both kinds, with a real API server and real kubelets.

pub mod admission;
pub mod cases;
pub mod grid;
pub mod operation;
mod sctp;
mod sweep;

use anyhow::Result;
use serde_json::{Value, json};

use crate::world::World;

const GROUP: &str = "policy.networking.k8s.io";
/// On every policy that these tests make.
const MARK: &str = "e2e-policy";

/// A NetworkPolicy, or without a namespace a ClusterNetworkPolicy.
pub fn policy(namespace: Option<&str>, name: &str, spec: Value) -> Value {
    let (version, kind) = match namespace {
        Some(_) => ("networking.k8s.io/v1".into(), "NetworkPolicy"),
        None => (format!("{GROUP}/v1alpha2"), "ClusterNetworkPolicy"),
    };
    let metadata = json!({"name": name, "namespace": namespace, "labels": {MARK: ""}});
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// The definition of ClusterNetworkPolicy. Unlike the real one it checks nothing, so that agents must.
fn definition() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("clusternetworkpolicies.{GROUP}"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": GROUP, "scope": "Cluster",
            "names": {"kind": "ClusterNetworkPolicy", "plural": "clusternetworkpolicies"},
            "versions": [{"name": "v1alpha2", "served": true, "storage": true, "schema": schema}],
        },
    })
}

pub fn install_definition(world: &World) -> Result<()> {
    world.cluster.apply(&[definition()])?;
    world.cluster.kubectl_on(&[definition()], &["wait", "--for=condition=Established"])
}

/// Runs a test, and leaves no policy behind however it ends.
pub fn tidily(world: &World, test: impl FnOnce() -> Result<()>) -> Result<()> {
    let outcome = test();
    world.cluster.kubectl(&["delete", "networkpolicies", "--all-namespaces", "--selector", MARK])?;
    world.cluster.kubectl_on(&[definition()], &["delete", "--ignore-not-found"])?;
    outcome
}
