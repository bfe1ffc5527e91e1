//! Real Services get addresses.

use anyhow::{Result, ensure};
use podwire_e2e::eventually;
use serde_json::json;

use crate::plane::{NAMESPACE, PATIENCE, Plane, plain, resource, service};

pub fn lb_1_to_6_services_get_what_they_ask_for_or_are_told_why_not(plane: &Plane) -> Result<()> {
    let cluster = &plane.cluster;
    let shared = json!({"metallb.io/allow-shared-ip": "dns", "metallb.io/loadBalancerIPs": "192.168.77.53"});
    let dual = json!({"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv6", "IPv4"]});
    cluster.apply(&[
        service("external", json!({}), json!({"type": "ClusterIP", "externalIPs": ["192.168.77.13"]})),
        service("cloud", json!({}), json!({"loadBalancerClass": "example.com/cloud"})),
    ])?;
    plane.assign("cloud", "192.168.77.14")?;
    let theirs = plane.services()?.remove("cloud");
    cluster.apply(&[
        service("dual", json!({}), dual),
        service("pinned", json!({}), json!({"loadBalancerIP": "192.168.77.50"})),
        service("rival", json!({}), json!({"loadBalancerIP": "192.168.77.50"})),
        service("tcp", shared.clone(), json!({})),
        service("udp", shared, json!({"ports": [{"port": 80, "protocol": "UDP"}]})),
        service("pooled", json!({"metallb.universe.tf/address-pool": "red"}), json!({})),
        service("garbled", json!({"metallb.io/loadBalancerIPs": "192.168.77.\u{1b}[2J"}), json!({})),
    ])?;
    plane.await_events(&[
        ("dual", "Normal IPAllocated has fd00:77::1:0 and 192.168.77.15 from the pool podwire"),
        ("rival", "Warning AllocationFailed it asks for 192.168.77.50, but the Service shop/pinned has it"),
        ("pooled", "the pool red, which does not exist; create that IPAddressPool"),
        ("garbled", r"\u{1b}[2J"),
    ])?;
    plane.await_addresses(&[
        ("dual", "fd00:77::1:0 192.168.77.15"),
        ("pinned", "192.168.77.50"),
        ("tcp", "192.168.77.53"),
        ("udp", "192.168.77.53"),
        ("rival", ""),
        ("pooled", ""),
        ("garbled", ""),
    ])?;

    let allocation = json!({"namespaceSelectors": [{"matchLabels": {"team": "red"}}]});
    let red =
        json!({"addresses": ["198.51.100.0/24"], "avoidBuggyIPs": true, "serviceAllocation": allocation});
    cluster.apply(&[resource("IPAddressPool", "red", red)])?;
    plane.await_events(&[("pooled", "the serviceAllocation of the pool red leaves this Service out")])?;
    cluster.kubectl(&["label", "namespace", NAMESPACE, "team=red"])?;
    cluster.kubectl(&["-n", NAMESPACE, "delete", "service", "dual"])?;
    cluster.apply(&[
        service("pinned", json!({}), json!({"type": "ClusterIP"})),
        service("garbled", json!({"metallb.io/loadBalancerIPs": "192.168.77.15"}), json!({})),
    ])?;
    plane.await_addresses(&[
        ("pooled", "198.51.100.1"),
        ("pinned", ""),
        ("rival", "192.168.77.50"),
        ("garbled", "192.168.77.15"),
    ])?;
    let services = plane.services()?;
    let annotations = &services["pooled"]["metadata"]["annotations"];
    ensure!(annotations["metallb.io/ip-allocated-from-pool"] == "red", "{annotations}");
    ensure!(services.get("cloud") == theirs.as_ref(), "a Service of another class was changed");

    cluster.apply(&[service("rival", json!({}), json!({"loadBalancerIP": "192.168.77.51"}))])?;
    plane.await_addresses(&[("rival", "192.168.77.51")])?;
    plane.await_events(&[("rival", "AddressReleased it loses 192.168.77.50")])
}

pub fn a_service_that_cannot_be_written_holds_up_no_other(plane: &Plane) -> Result<()> {
    let cluster = &plane.cluster;
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "frozen"}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services/status"]});
    let validation = json!({"expression": "object.metadata.name != 'frozen'", "message": "it is frozen"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    let admission =
        [object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)];
    cluster.apply(&admission)?;
    cluster.apply(&[service("frozen", json!({}), json!({"type": "ClusterIP"}))])?;
    eventually(PATIENCE, "the admission policy", || {
        let touch = ["patch", "service", "frozen", "--subresource=status", "-p", r#"{"status": {}}"#];
        let outcome = cluster.kubectl(&[&["-n", NAMESPACE], &touch[..]].concat());
        ensure!(outcome.is_err_and(|error| error.to_string().contains("it is frozen")), "it is not in force");
        Ok(())
    })?;

    cluster.apply(&[plain("frozen"), plain("other")])?;
    plane.await_addresses(&[("frozen", ""), ("other", "192.168.77.14")])?;
    plane.await_events(&[("frozen", "StatusRefused"), ("frozen", "it is frozen")])?;
    cluster.kubectl_on(&admission, &["delete"])?;
    plane.await_addresses(&[("frozen", "192.168.77.13")])
}
