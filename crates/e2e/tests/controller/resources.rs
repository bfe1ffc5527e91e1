//! What podwire's resources say of themselves, and what becomes of MetalLB's.

use anyhow::{Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::plane::{DAEMON, HOSTS, PATIENCE, Plane, plain, resource, service, text};

/// Waits for the condition of the object's present generation to hold `part`. Returns the status.
fn await_condition(plane: &Plane, kind: &str, name: &str, part: &str) -> Result<Value> {
    eventually(PATIENCE, &format!("{kind} {name} to say {part:?}"), || {
        let mut object = plane.cluster.get(&[&format!("{kind}.podwire.io"), name])?;
        let condition = &object["status"]["conditions"][0];
        let line = ["type", "status", "reason", "message"].map(|key| text(&condition[key])).join(" ");
        let is_current = condition["observedGeneration"] == object["metadata"]["generation"];
        ensure!(is_current && line.contains(part), "its status is {}", object["status"]);
        Ok(object["status"].take())
    })
}

pub fn pools_show_their_use_and_refusals_their_cause(plane: &Plane) -> Result<()> {
    let cluster = &plane.cluster;
    let pool = |name, addresses| resource("IPAddressPool", name, json!({"addresses": addresses}));
    let peer = |name, field: &str, value: &str| {
        resource(
            "BGPPeer",
            name,
            json!({"myASN": 64512, "peerASN": 64513, "peerAddress": "192.168.77.1", field: value}),
        )
    };
    cluster.apply(&[
        pool("wide", json!(["203.0.113.0/28", "2001:db8::/32"])),
        pool("overlapping", json!(["192.168.77.0/24"])),
        pool("backwards", json!(["198.51.100.9-198.51.100.1"])),
        resource("L2Advertisement", "all", json!({})),
        peer("with-bfd", "bfdProfile", "fast"),
        service(
            "user",
            json!({"metallb.io/address-pool": "wide"}),
            json!({"ipFamilyPolicy": "RequireDualStack"}),
        ),
    ])?;
    eventually(PATIENCE, "the pool's counts", || {
        let status = await_condition(plane, "ipaddresspools", "wide", "Accepted True")?;
        let counts =
            ["assignedIPv4", "availableIPv4", "assignedIPv6", "availableIPv6"].map(|key| &status[key]);
        ensure!(counts == [1, 15, 1, i64::MAX], "{status}");
        Ok(())
    })?;
    await_condition(plane, "l2advertisements", "all", "Accepted True")?;
    await_condition(plane, "ipaddresspools", "overlapping", "False PoolOverlap")?;
    await_condition(plane, "ipaddresspools", "backwards", "spec.addresses[0] is no range")?;
    await_condition(plane, "bgppeers", "with-bfd", "bfdProfile")?;
    plane.await_events(&[("overlapping", "Warning PoolOverlap"), ("with-bfd", "bfdProfile")])?;

    cluster.apply(&[
        pool("backwards", json!(["198.51.100.1-198.51.100.9"])),
        peer("with-bfd", "holdTime", "9s"),
    ])?;
    await_condition(plane, "ipaddresspools", "backwards", "Accepted True")?;
    await_condition(plane, "bgppeers", "with-bfd", "Accepted True").map(drop)
}

pub fn an_edit_that_would_end_a_peers_sessions_is_refused(plane: &Plane) -> Result<()> {
    let spec = json!({"myASN": 64512, "peerASN": 64513, "peerAddress": "192.168.77.1"});
    let unnumbered = json!({"myASN": 64512, "peerASN": 64513, "interface": "eth0"});
    plane
        .cluster
        .apply(&[resource("BGPPeer", "sound", spec), resource("BGPPeer", "unusable", unnumbered)])?;
    for edit in [
        json!({"peerAddress": null}),
        json!({"myASN": 0}),
        json!({"peerASN": 0}),
        json!({"sourceAddress": "fd00:77::11"}),
        json!({"password": "é".repeat(41)}),
        json!({"vrf": "red"}),
    ] {
        let patch = format!("--patch={}", json!({"spec": edit}));
        let outcome = plane.cluster.kubectl(&["patch", "bgppeers.podwire.io/sound", "--type=merge", &patch]);
        let is_refused = outcome.as_ref().is_err_and(|it| it.to_string().contains("would end the sessions"));
        ensure!(is_refused, "{edit}: {outcome:?}");
    }
    await_condition(plane, "bgppeers", "unusable", "False Unsupported").map(drop)
}

fn metallb_definition(kind: &str, version: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.metallb.io")},
        "spec": {
            "group": "metallb.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

fn of_metallb(kind: &str, version: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "namespace": "metallb-system"});
    json!({"apiVersion": format!("metallb.io/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn lb_6_what_metallb_assigned_stays_through_the_loss_of_its_pool(plane: &Plane) -> Result<()> {
    let cluster = &plane.cluster;
    HOSTS.iter().try_for_each(|host| cluster.stop(host, DAEMON, "TERM"))?;
    let definitions =
        [metallb_definition("IPAddressPool", "v1beta1"), metallb_definition("BGPPeer", "v1beta2")];
    cluster.apply(&definitions)?;
    cluster.kubectl(&["create", "namespace", "metallb-system"])?;
    cluster.kubectl_on(&definitions, &["wait", "--for=condition=Established"])?;
    let pool = |range| of_metallb("IPAddressPool", "v1beta1", "legacy", json!({"addresses": [range]}));
    let peer = json!({"myASN": 64512, "peerASN": 64513, "peerAddress": "192.168.77.1", "vrf": "red"});
    let recorded = json!({"metallb.io/ip-allocated-from-pool": "legacy"});
    cluster.apply(&[
        pool("203.0.113.0/28"),
        of_metallb("BGPPeer", "v1beta2", "in-vrf", peer),
        service("arrival", json!({"metallb.io/address-pool": "legacy"}), json!({})),
        service("running", recorded, json!({})),
    ])?;
    plane.assign("running", "203.0.113.0")?;
    let running = plane.services()?.remove("running");
    HOSTS.iter().try_for_each(|host| cluster.start(host, DAEMON, &[]))?;
    plane.await_addresses(&[("arrival", "203.0.113.1")])?;
    plane.await_events(&[("in-vrf", "vrf")])?;

    cluster.apply(&[pool("203.0.113.0/82")])?;
    plane.await_events(&[("legacy", "203.0.113.0/82"), ("running", "(the pool legacy is refused)")])?;
    cluster.kubectl_on(&definitions, &["delete"])?;
    plane.await_events(&[("running", "which is in no pool and so is not announced; put the address")])?;
    cluster.apply(&[plain("meanwhile")])?;
    plane.await_addresses(&[("meanwhile", "192.168.77.13"), ("arrival", "203.0.113.1")])?;

    cluster.apply(&[resource("IPAddressPool", "legacy", json!({"addresses": ["203.0.113.0/28"]}))])?;
    let status = await_condition(plane, "ipaddresspools", "legacy", "Accepted True")?;
    ensure!(status["assignedIPv4"] == 2, "{status}");
    ensure!(plane.services()?.remove("running") == running, "MetalLB's Service was written to");
    Ok(())
}
