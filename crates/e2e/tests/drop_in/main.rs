//! The drop-in reference plugins as the network of a real cluster, beside kube-proxy and with no agent.
//! Run by `./dev test cluster`.

use std::fs;
use std::io::Read;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use ipnet::IpNet;
use podwire_e2e::{Cluster, Netns, Options, built, eventually, host_addresses};
use serde_json::{Value, json};

const CONFIGURATION: &str = "/etc/cni/net.d/10-incumbent.conflist";
const LEFTOVERS: &str = "iptables-save -t nat; ip6tables-save -t nat; ip link; ls /var/lib/cni/networks/*";

/// Each pod says its name to whoever connects, also at this port of its node.
fn start_pod(cluster: &Cluster, name: &str, node: &str, host_port: u16) -> Result<()> {
    let limits = json!({ "kubernetes.io/ingress-bandwidth": "20M", "kubernetes.io/egress-bandwidth": "20M" });
    cluster.apply(&[json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": { "name": name, "labels": { "app": name }, "annotations": limits },
        "spec": {
            "nodeName": node, "terminationGracePeriodSeconds": 0, "automountServiceAccountToken": false,
            "containers": [{
                "name": "main", "image": "busybox:test",
                "command": ["nc", "-ll", "-p", "80", "-e", "echo", "-n", name],
                "ports": [{ "containerPort": 80, "hostPort": host_port }],
            }],
        },
    })])
}

fn parsed<T: std::str::FromStr>(texts: impl IntoIterator<Item = Value>) -> Vec<T> {
    texts.into_iter().filter_map(|text| text.as_str()?.parse().ok()).collect()
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

fn addresses_of(cluster: &Cluster, pod: &str) -> Result<Vec<IpAddr>> {
    eventually(120, &format!("the pod {pod} to run"), || {
        let status = cluster.get(&["pod", pod])?["status"].take();
        ensure!(status["phase"] == "Running", "{}", cluster.kubectl(&["get", "events"])?);
        Ok(parsed(list(&status["podIPs"]).iter().map(|entry| entry["ip"].clone())))
    })
}

fn expect_answer(client: &Netns, dialled: impl Into<SocketAddr>, pod: &str) -> Result<()> {
    let dialled = dialled.into();
    eventually(60, &format!("{pod} to answer at {dialled}"), || {
        let mut connection =
            client.run(|| Ok(TcpStream::connect_timeout(&dialled, Duration::from_secs(2))?))?;
        connection.set_read_timeout(Some(Duration::from_secs(5)))?;
        let mut answer = String::new();
        connection.read_to_string(&mut answer)?;
        ensure!(answer == pod, "the answer is {answer:?}");
        Ok(())
    })
}

/// The configuration no longer names the node's ranges, and leaves masquerading to kube-proxy.
fn use_pod_cidrs(cluster: &Cluster, node: &str, keys: &Value) -> Result<()> {
    let path = cluster.path_on(node, CONFIGURATION)?;
    let mut chain: Value = serde_json::from_slice(&fs::read(&path)?)?;
    let bridge = &mut chain["plugins"][0];
    bridge["ipam"]["ranges"] = json!([[{ "subnet": "usePodCidr" }], [{ "subnet": "usePodCidrIPv6" }]]);
    keys.as_object().into_iter().flatten().for_each(|(key, value)| bridge[key] = value.clone());
    chain["plugins"][1]["externalSetMarkChain"] = "KUBE-MARK-MASQ".into();
    let draft = path.with_extension("new");
    fs::write(&draft, chain.to_string())?;
    Ok(fs::rename(draft, path)?)
}

/// Of `host-local` alone, for a Node that is absent and for one that lacks a family.
fn expect_refusals(cluster: &Cluster) -> Result<()> {
    let spec = json!({ "podCIDRs": ["10.244.99.0/24"] });
    cluster.apply(&[
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "narrow" }, "spec": spec }),
    ])?;
    let call = r#"echo "$0" | CNI_COMMAND=ADD CNI_CONTAINERID=c CNI_NETNS=/none CNI_IFNAME=eth0 /opt/cni/bin/host-local || true"#;
    for (node, words) in
        [("stranger", "cannot read the Node stranger"), ("narrow", "narrow has no IPv6 podCIDR")]
    {
        let configuration = json!({
            "cniVersion": "1.0.0", "name": "other", "ipam": { "type": "host-local", "subnet": "usePodCidrIPv6" },
            "kubernetes": { "node_name": node, "kubeconfig": cluster.kubeconfig() },
        });
        let said = cluster.exec("node1", &["sh", "-c", call, &configuration.to_string()])?;
        ensure!(said.contains(words) && said.contains(r#""code":11"#), "{said}");
    }
    Ok(())
}

#[test]
fn ref_18_the_drop_ins_take_over_a_running_cluster_and_serve_it_beside_kube_proxy() -> Result<()> {
    let cluster = Cluster::up("dropin", Options { nodes: 2, dual_stack: true, ..Options::default() })?;
    cluster.testbed(&["incumbent", "--parts", "cni,proxy"])?;
    eventually(60, "the namespace to take pods", || start_pod(&cluster, "old", "node1", 8080))?;
    let old = addresses_of(&cluster, "old")?;

    // node1 finds its name and the kubelet's credentials by itself, and node2 is told as Calico is.
    let podwire = cluster.directory().join("podwire").display().to_string();
    fs::copy(built("PODWIRE_BINARY", "dist/podwire")?, &podwire)?;
    let told = json!({ "nodename": "node2", "kubernetes": { "kubeconfig": cluster.kubeconfig() } });
    for (node, keys) in [("node1", json!({})), ("node2", told)] {
        let said = cluster.exec(node, &[&podwire, "cni", "install", "/opt/cni/bin"])?;
        ensure!(said.matches("the original is").count() == 5, "{said}");
        use_pod_cidrs(&cluster, node, &keys)?;
    }
    start_pod(&cluster, "near", "node1", 8081)?;
    start_pod(&cluster, "far", "node2", 8080)?;
    cluster.apply(&[json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": "near" },
        "spec": { "selector": { "app": "near" }, "ipFamilyPolicy": "RequireDualStack", "ports": [{ "port": 80 }] },
    })])?;
    let service: Vec<IpAddr> = parsed(list(&cluster.get(&["service", "near"])?["spec"]["clusterIPs"]));

    let (outside, old_pod) = (cluster.network_of("outside")?, cluster.network_of_pod("node1", old[0])?);
    for (pod, node, host_port) in [("near", "node1", 8081), ("far", "node2", 8080)] {
        let addresses = addresses_of(&cluster, pod)?;
        let ranges: Vec<IpNet> = parsed(list(&cluster.get(&["node", node])?["spec"]["podCIDRs"]));
        ensure!(
            addresses.len() == 2 && ranges.len() == 2 && service.len() == 2,
            "{addresses:?} {ranges:?} {service:?}"
        );
        let itself = cluster.network_of_pod(node, addresses[0])?;
        for family in 0..2 {
            let (address, host) = (addresses[family], host_addresses(node)[family]);
            ensure!(ranges[family].contains(&address) && address != old[family], "{pod} has {address}");
            expect_answer(&old_pod, (address, 80), pod)?;
            expect_answer(&outside, (host, host_port), pod)?;
            expect_answer(&itself, (host, host_port), pod)?;
            expect_answer(&itself, (service[family], 80), "near")?;
        }
        let queues = cluster.exec(node, &["tc", "qdisc"])?;
        ensure!(
            queues.matches("rate 20Mbit burst 250").count() == 2,
            "{pod} is not limited by podwire: {queues}"
        );
    }
    expect_answer(&outside, (host_addresses("node1")[0], 8080), "old")?;
    drop(old_pod);

    expect_refusals(&cluster)?;

    cluster.kubectl(&["delete", "pods", "--all", "--wait=false"])?;
    for node in cluster.nodes() {
        eventually(120, &format!("{node} to be rid of its pods"), || {
            let left = cluster.exec(&node, &["sh", "-c", LEFTOVERS])?;
            let is_a_pods = |line: &&str| {
                ["CNI-DN-", "veth", "bwp"].iter().any(|mark| line.contains(mark))
                    || line.parse::<IpAddr>().is_ok()
            };
            let left: Vec<_> = left.lines().filter(is_a_pods).collect();
            ensure!(left.is_empty(), "there is still {left:?}");
            Ok(())
        })?;
    }
    Ok(())
}
