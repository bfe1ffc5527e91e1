//! `podwire why` through the API server: probes from a real pod, and users and clusters that allow less.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use podwire_e2e::eventually;
use serde_json::{Value, json};

use crate::objects::{NAMESPACE, items, texts};
use crate::probe::{PORTS, Protocol};
use crate::world::{AGENTS, World, wait_for_agents};

/// Asks about `client` and the Service `why`, until the verdict and the layer are these.
fn finds(world: &World, options: &[&str], verdict: &str, layer: Option<&str>) -> Result<Value> {
    eventually(60, verdict, || {
        let began = Instant::now();
        let output = world.podwire(&[&["why", "e2e/client", "why:80", "-o", "json"], options].concat())?;
        let report: Value = serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
        ensure!(report["verdict"] == verdict && report["layer"].as_str() == layer, "{report:#}");
        eprint!("{verdict} in {} ms, ", began.elapsed().as_millis());
        Ok(report)
    })
}

fn unchecked(report: &Value) -> Vec<&str> {
    let steps = items(&report["steps"]).filter(|step| step["status"] != "ok");
    let mut layers: Vec<_> = steps.filter_map(|step| step["layer"].as_str()).collect();
    layers.dedup();
    layers
}

/// With the real kubectl.
fn follow(world: &World, report: &Value) -> Result<()> {
    for command in texts(&report["fix"]["commands"]) {
        world.cluster.exec("control", &["sh", "-c", command])?;
    }
    let Some(manifest) = report["fix"]["manifest"].as_str() else { return Ok(()) };
    let file = world.cluster.directory().join("fix.yaml");
    fs::write(&file, manifest)?;
    world.cluster.kubectl(&["apply", "-f", &file.display().to_string()]).map(drop)
}

fn expose(world: &World, target: u16) -> Result<()> {
    world
        .expose("why", json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": target}]}))
        .map(drop)
}

pub fn a_real_pod_is_probed_and_the_printed_fixes_work(world: &World) -> Result<()> {
    expose(world, 8079)?;
    let report = finds(world, &[], "blocked", Some("listener"))?;
    ensure!(report["cause"].to_string().contains(&format!("it listens on {}/TCP", PORTS[0])), "{report:#}");
    follow(world, &report)?;
    let report = finds(world, &[], "ok", None)?;
    ensure!(unchecked(&report).is_empty() && report["probe"]["status"] == "ok", "{report:#}");

    world.cluster.apply(&[json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "why", "namespace": NAMESPACE},
        "spec": {"podSelector": {}, "policyTypes": ["Egress", "Ingress"]},
    })])?;
    let outcome = finds(world, &[], "blocked", Some("dns"))
        .and_then(|report| follow(world, &report))
        .and_then(|()| finds(world, &[], "ok", None))
        .and_then(|_| world.call("client", "why", 80));
    world.cluster.kubectl(&["-n", NAMESPACE, "delete", "networkpolicies", "--all"])?;
    outcome?;

    let firewall = "table inet corp { chain guard { type filter hook forward priority 0; policy drop; }; }";
    world.cluster.exec("node3", &["nft", firewall])?;
    let outcome = finds(world, &[], "partial", Some("dataplane"));
    world.cluster.exec("node3", &["nft", "delete table inet corp"])?;
    let report = outcome?;
    ensure!(report["cause"].to_string().contains("chain guard of table inet corp"), "{report:#}");
    Ok(())
}

/// The flag for a user who may list all of these API groups, as far as that kind of binding goes.
pub fn lister(world: &World, name: &str, binding: &str, groups: &[&str]) -> Result<String> {
    let cluster = &world.cluster;
    cluster.apply(&[json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name},
        "rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["list"]}],
    })])?;
    cluster.kubectl(&["-n", NAMESPACE, "create", binding, name, "--clusterrole", name, "--user", name])?;
    let mut config: Value =
        serde_json::from_str(&cluster.kubectl(&["config", "view", "--flatten", "-o=json"])?)?;
    config["users"][0]["user"]["as"] = name.into();
    let file = cluster.directory().join(name);
    fs::write(&file, config.to_string())?;
    Ok(format!("--kubeconfig={}", file.display()))
}

pub fn what_a_user_or_a_cluster_does_not_allow_is_marked_unchecked(world: &World) -> Result<()> {
    let cluster = &world.cluster;
    let tenant = lister(world, "why-tenant", "rolebinding", &["*"])?;
    let reader = lister(world, "why-reader", "clusterrolebinding", &["*"])?;

    expose(world, PORTS[0])?;
    let report = finds(world, &[&tenant], "unknown", Some("egress-policy"))?;
    let all = ["dns", "egress-policy", "dataplane", "route", "ingress-policy", "listener"];
    ensure!(unchecked(&report) == all, "{report:#}");
    let report = finds(world, &[&reader], "unknown", Some("dataplane"))?;
    ensure!(report["steps"].to_string().contains("pods/exec"), "{report:#}");
    ensure!(!report.to_string().contains("is down"), "{report:#}");

    let confine = |label: Value| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"nowhere": label}}}}}).to_string();
        cluster.kubectl(&["-n", "kube-system", "patch", "daemonset/podwire-agent", "-p", &patch])
    };
    confine("true".into())?;
    let outcome = (|| {
        cluster.kubectl(&["-n", "kube-system", "wait", "--for=delete", "pod", AGENTS, "--timeout=60s"])?;
        let report = finds(world, &[], "unknown", Some("dataplane"))?;
        ensure!(unchecked(&report) == ["dns", "dataplane", "route", "listener"], "{report:#}");
        cluster.kubectl(&["-n", NAMESPACE, "set", "selector", "service", "why", "app=wbe"])?;
        finds(world, &[], "blocked", Some("endpoints"))?;
        follow(world, &finds(world, &[&tenant], "blocked", Some("endpoints"))?)
    })();
    confine(Value::Null)?;
    wait_for_agents(cluster)?;
    outcome?;
    finds(world, &[], "ok", None)?;
    cluster.kubectl(&["-n", NAMESPACE, "delete", "service", "why"]).map(drop)
}

pub fn an_outside_client_is_followed_by_the_clusters_own_resources(world: &World) -> Result<()> {
    const CONTROLLERS: &str = "--selector=app.kubernetes.io/name=podwire-controller";
    const PASSWORD: &str = "open-sesame";
    let cluster = &world.cluster;
    let resource = |kind: &str, spec: Value| json!({"apiVersion": "podwire.io/v1alpha1", "kind": kind, "metadata": {"name": "why"}, "spec": spec});
    let tells = |options: &[&str], verdict: &str, words: &str| {
        eventually(60, words, || {
            let question = ["why", "192.168.77.1", "e2e/svc/way-in", "-o=json"];
            let output = world.podwire(&[&question, options].concat())?;
            let report: Value =
                serde_json::from_slice(&output.stdout).with_context(|| format!("{output:?}"))?;
            ensure!(
                report["verdict"] == verdict && report["steps"].to_string().contains(words),
                "{report:#}"
            );
            Ok(report)
        })
    };
    let nowhere = json!([{"matchLabels": {"rack": "none"}}]);
    let peer = json!({
        "myASN": 64512, "peerASN": 64513, "peerAddress": "192.168.77.1", "password": PASSWORD, "nodeSelectors": nowhere,
    });
    let resources = [
        resource("IPAddressPool", json!({"addresses": ["192.168.77.240/32"], "autoAssign": false})),
        resource("L2Advertisement", json!({"ipAddressPools": ["why"], "nodeSelectors": nowhere})),
        resource("BGPPeer", peer),
    ];
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "way-in", "namespace": NAMESPACE},
        "spec": {
            "type": "LoadBalancer", "loadBalancerIP": "192.168.77.240", "selector": {"app": "web"},
            "ports": [{"port": 80, "targetPort": PORTS[0]}],
        },
    });
    let outcome = (|| {
        cluster.apply(std::slice::from_ref(&service))?;
        tells(&[], "blocked", "AllocationFailed")?;
        cluster.kubectl(&["-n", "kube-system", "scale", "deployment/podwire-controller", "--replicas=0"])?;
        cluster.kubectl(&[
            "-n",
            "kube-system",
            "wait",
            "--for=delete",
            "pod",
            CONTROLLERS,
            "--timeout=60s",
        ])?;
        cluster.apply(&resources)?;
        follow(world, &tells(&[], "blocked", "controller does not run")?)?;

        let silence = "the nodeSelectors of L2Advertisement why";
        let report = tells(&[], "blocked", silence)?;
        let dump = cluster.directory().join("dump.yaml");
        let lists: [&[&str]; 2] = [
            &["get", "nodes,namespaces,pods,services,endpointslices,podwire", "-A", "-o=yaml"],
            &["-n", "kube-system", "get", "configmap", "podwire-agent", "-o=yaml"],
        ];
        let lists = lists.into_iter().map(|words| cluster.kubectl(words)).collect::<Result<Vec<_>>>()?;
        fs::write(&dump, lists.join("\n---\n"))?;
        tells(&["-f", &dump.display().to_string()], "blocked", silence)?;
        follow(world, &report)?;
        tells(&[], "ok", "ARP for 192.168.77.240 is answered by node")?;
        world.outside.expect(Protocol::Tcp, ([192, 168, 77, 240], 80), &["web-1", "web-2", "web-3"])?;

        let builtin = ["", "apps", "discovery.k8s.io", "networking.k8s.io", "policy.networking.k8s.io"];
        let user = lister(world, "why-builtin", "clusterrolebinding", &builtin)?;
        tells(&[&user], "unknown", "who announces 192.168.77.240 is not known")?;

        let file = cluster.directory().join("bundle.json");
        let report = world.podwire(&["doctor", "-o=json", &format!("--bundle={}", file.display())])?;
        let (report, bundle) = (String::from_utf8(report.stdout)?, fs::read_to_string(file)?);
        let alarms = ["controller-down", "unannounced", "address-contested"];
        ensure!(!alarms.iter().any(|id| report.contains(id)), "{report}");
        ensure!(
            bundle.contains("64513") && !bundle.contains(PASSWORD),
            "the bundle lacks the peer, or has its password"
        );
        Ok(())
    })();
    cluster.kubectl_on(&[&resources[..], &[service]].concat(), &["delete", "--ignore-not-found"])?;
    outcome
}
