//! What the API server lets each of the chart's accounts write, tried with their real tokens as dry runs.

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::plane::{NAMESPACE, PATIENCE, Plane, kubeconfig_of, plain};

const ALLOWED: &str = "";
const GATEWAYS: &str = "gateway-shop-front-0123456789abcdef";

struct Account<'a> {
    plane: &'a Plane,
    kubeconfig: String,
}

impl Account<'_> {
    fn of<'a>(plane: &'a Plane, name: &str, binding: &[&str]) -> Result<Account<'a>> {
        // kubectl reads a status before it patches it, which podwire has no need to.
        let (group, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": format!("{name}-by-hand")}));
        let resources = ["nodes/status", "services/status", "ingresses/status"];
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["get"]});
        plane.cluster.apply(&[
            json!({"apiVersion": group, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]}),
            json!({
                "apiVersion": group, "kind": "ClusterRoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": metadata["name"]},
                "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": name}],
            }),
        ])?;
        Ok(Account { plane, kubeconfig: kubeconfig_of(&plane.cluster, name, binding)? })
    }

    /// `words` are kubectl's. `refusal` is a part of the server's answer.
    fn tries(&self, words: &str, content: Value, refusal: &str) -> Result<()> {
        let mut arguments = vec!["--kubeconfig", &self.kubeconfig, "--dry-run=server"];
        arguments.extend(words.split(' '));
        let patch = format!("--patch={content}");
        // A new policy takes a moment to be in force.
        eventually(PATIENCE, &format!("{refusal:?} for {words} {content}"), || {
            let outcome = match words.split(' ').next() {
                Some("create") => self.plane.cluster.kubectl_on(std::slice::from_ref(&content), &arguments),
                Some("patch") => self.plane.cluster.kubectl(&[&arguments[..], &[&patch]].concat()).map(drop),
                _ => self.plane.cluster.kubectl(&arguments).map(drop),
            };
            if refusal == ALLOWED {
                return outcome;
            }
            let error = outcome.err().context("it is allowed")?.to_string();
            ensure!(error.contains(refusal), "{error}");
            Ok(())
        })
    }
}

fn annotation(key: &str, value: Value) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn label() -> Value {
    json!({"metadata": {"labels": {"tier": "trusted"}}})
}

fn condition(kind: &str) -> Value {
    json!({"status": {"conditions": [{"type": kind, "status": "False", "reason": "Tried", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z"}]}})
}

fn lease(name: &str) -> Value {
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}})
}

pub fn an_agent_writes_only_its_own_part_of_its_own_node(plane: &Plane) -> Result<()> {
    let spec = json!({
        "nodeName": "node1", "serviceAccountName": "podwire-agent", "containers": [{"name": "main", "image": "none"}],
    });
    let metadata = json!({"name": "bearer", "namespace": "kube-system"});
    plane.cluster.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})])?;
    plane.cluster.kubectl(&["annotate", "node/node1", "example.com/rack=a"])?;
    let blocks = || annotation("podwire.io/blocks", "v1".into());
    let own = "patch node/node1 --subresource=status";
    Account::of(plane, "podwire-agent", &[])?.tries(own, blocks(), "only the Node that")?;

    let agent =
        Account::of(plane, "podwire-agent", &["--bound-object-kind=Pod", "--bound-object-name=bearer"])?;
    agent.tries("patch node/node2 --subresource=status", blocks(), "only the Node that")?;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "gone"});
    let addresses = json!([{"type": "ExternalIP", "address": "192.0.2.1"}]);
    for (patch, refusal) in [
        (blocks(), ALLOWED),
        (annotation("flannel.alpha.coreos.com/backend-type", "vxlan".into()), ALLOWED),
        (condition("NetworkUnavailable"), ALLOWED),
        (label(), "of a Node's metadata"),
        (annotation("example.com/rack", Value::Null), "of a Node's metadata"),
        (json!({"metadata": {"ownerReferences": [owner]}}), "of a Node's metadata"),
        (condition("Ready"), "of a Node's status"),
        (json!({"status": {"addresses": addresses}}), "of a Node's status"),
    ] {
        agent.tries(own, patch, refusal)?;
    }
    Ok(())
}

pub fn the_controller_writes_only_addresses_and_its_lease(plane: &Plane) -> Result<()> {
    plane.cluster.apply(&[plain("web")])?;
    let controller = Account::of(plane, "podwire-controller", &[])?;
    let status = format!("patch -n {NAMESPACE} service/web --subresource=status");
    controller.tries(&status, label(), "of a Service")?;
    controller.tries(&status, annotation("metallb.io/address-pool", "other".into()), "of a Service")?;
    controller.tries(&status, condition("Ready"), "of a Service")?;
    controller.tries("create -n kube-system", lease("anothers"), "only its own Lease")
}

pub fn the_ingress_writes_only_the_services_of_gateways(plane: &Plane) -> Result<()> {
    let ingress = Account::of(plane, "podwire-ingress", &[])?;
    let service = |name: &str, app: &str, external_ips: &[&str]| {
        let spec = json!({"selector": {"app.kubernetes.io/name": app}, "ports": [{"port": 80}], "externalIPs": external_ips});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
    };
    let only_gateways = "only the Services of Gateways";
    for (object, refusal) in [
        (service(GATEWAYS, "podwire-ingress", &[]), ALLOWED),
        (service("metrics-server", "podwire-ingress", &[]), only_gateways),
        (service(GATEWAYS, "etcd", &[]), "must select the ingress"),
        (service(GATEWAYS, "podwire-ingress", &["192.0.2.1"]), "external IPs"),
        (lease("anothers"), "only its own Lease"),
    ] {
        ingress.tries("create -n kube-system", object, refusal)?;
    }
    ingress.tries("patch -n kube-system service/kube-dns", label(), only_gateways)?;
    ingress.tries("delete -n kube-system service/kube-dns", Value::Null, only_gateways)?;

    plane.cluster.kubectl(&["-n", NAMESPACE, "create", "ingress", "web", "--rule=web.test/=web:80"])?;
    let status = format!("patch -n {NAMESPACE} ingress/web --subresource=status");
    ingress.tries(&status, annotation("kubernetes.io/ingress.class", "other".into()), "only the status")
}
