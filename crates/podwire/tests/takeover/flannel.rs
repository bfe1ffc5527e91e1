//! A lab whose nodes run a flannel-style network, with the real `bridge` and `host-local`, and no agents.
//!
//! A lab's agents write no annotations, so this does for them what they would.
#![allow(dead_code)] // Each test binary uses its own part.

use std::io::Write;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use podwire_lab::{Builder, Host, Lab};
use podwire_model::labels::Labels;
use podwire_model::takeover::{Lease, Record, TAKEOVER_ANNOTATION, TUNNEL_MAC_ANNOTATION};
use podwire_model::{Family, Protocol};
use serde_json::{Value, json};

use crate::traffic::sh;

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testbed/flannel");
/// Where Debian's containernetworking-plugins has them.
const PLUGINS: &str = "/usr/lib/cni";
pub const CONFIGURATION: &str = "10-flannel.conflist";

pub struct Flannel {
    pub lab: Lab,
    /// As the stand-in reads them.
    nodes: Vec<Value>,
    mtu: u32,
}

impl Flannel {
    /// `backend` is flannel's name for it. `routes` stands for host routes that no annotation tells of.
    pub fn start(builder: Builder, backend: &str) -> Flannel {
        let lab = builder.start_hosts().unwrap();
        let mut flannel =
            Flannel { lab, nodes: Vec::new(), mtu: if backend == "vxlan" { 1430 } else { 1500 } };
        for (index, host) in flannel.lab.nodes().iter().enumerate() {
            let addresses = host.addresses.iter().map(|it| json!({"type": "InternalIP", "address": it}));
            let mut node = json!({
                "metadata": {"name": host.name},
                "spec": {"podCIDRs": flannel.ranges(index)},
                "status": {"addresses": addresses.collect::<Vec<_>>()},
            });
            let told =
                feed(host.command(STAND_IN).args(["up", &backend.replace("routes", "host-gw")]), &node);
            node["metadata"]["annotations"] = serde_json::from_str(&told).unwrap();
            flannel.nodes.push(node);
            let list = json!({"cniVersion": "1.0.0", "name": "cbr0", "plugins": [flannel.bridge(index)]});
            std::fs::write(flannel.conf_dir(index).join(CONFIGURATION), list.to_string()).unwrap();
        }
        for index in 0..flannel.nodes.len() {
            flannel.follow_annotations(index);
        }
        for index in 0..flannel.nodes.len() {
            if backend == "routes" {
                flannel.nodes[index]["metadata"]["annotations"] = json!({});
            }
            flannel.annotate(index, json!({"podwire.io/mtu": ""}));
        }
        flannel
    }

    /// What flanneld does when it starts, and whenever a Node changes.
    pub fn follow_annotations(&self, node: usize) {
        let (host, all) = (self.lab.node(node), self.nodes.iter().map(Value::to_string));
        feed(host.command(STAND_IN).args(["follow", &host.name]), &all.collect::<String>());
    }

    pub fn ranges(&self, node: usize) -> Vec<String> {
        let range = |address: &IpAddr| match address {
            IpAddr::V4(_) => format!("10.244.{node}.0/24"),
            IpAddr::V6(_) => format!("fd00:10:244:{node}::/64"),
        };
        self.lab.node(node).addresses.iter().map(range).collect()
    }

    pub fn conf_dir(&self, node: usize) -> PathBuf {
        self.lab.node_dir(node).join("cni-conf")
    }

    /// host-local's.
    pub fn store(&self, node: usize) -> PathBuf {
        self.lab.node_dir(node).join("cni/networks/cbr0")
    }

    /// What flannel's own plugin hands to `bridge`.
    fn bridge(&self, node: usize) -> Value {
        let ranges: Vec<_> = self.ranges(node).iter().map(|range| json!([{"subnet": range}])).collect();
        json!({
            "cniVersion": "1.0.0", "name": "cbr0", "type": "bridge", "mtu": self.mtu,
            "isDefaultGateway": true, "hairpinMode": true,
            "ipam": {"type": "host-local", "ranges": ranges, "dataDir": self.store(node).parent()},
        })
    }

    /// It answers on 8080.
    pub fn old_pod(&self, name: &str, node: usize) -> Host {
        let mut pod = self.lab.add_host(name).unwrap();
        sh(&pod, "ip link delete eth0");
        // Duplicate detection would cost each pod a second.
        for host in [&pod, &self.lab.node(node)] {
            sh(host, "sysctl -qw net.ipv6.conf.default.accept_dad=0");
        }
        let netns = format!("/proc/{}/fd/{}", std::process::id(), pod.netns().as_fd().as_raw_fd());
        let result = self.call(node, "bridge", name, &netns);
        let address = |ip: &Value| ip["address"].as_str()?.split('/').next()?.parse().ok();
        pod.addresses = result["ips"].as_array().unwrap().iter().filter_map(address).collect();
        [Protocol::Tcp, Protocol::Udp].into_iter().for_each(|protocol| pod.respond(protocol, 8080).unwrap());
        pod
    }

    /// The result of an ADD.
    pub fn call(&self, node: usize, plugin: &str, container: &str, netns: &str) -> Value {
        let mut command = self.lab.node(node).command(format!("{PLUGINS}/{plugin}"));
        command.envs([("CNI_COMMAND", "ADD"), ("CNI_IFNAME", "eth0"), ("CNI_PATH", PLUGINS)]);
        command.envs([("CNI_CONTAINERID", container), ("CNI_NETNS", netns)]);
        serde_json::from_str(&feed(&mut command, &self.bridge(node))).unwrap()
    }

    /// Starts the node's agent, and tells the others.
    pub fn move_node(&self, node: usize) {
        self.lab.start_agent(node).unwrap();
        let record = Record { lease: self.lease(node), ..Record::default() };
        let mut annotations = json!({TAKEOVER_ANNOTATION: record.to_annotation()});
        if let Some((_, mac)) = record.tunnel(Family::V4) {
            annotations[TUNNEL_MAC_ANNOTATION] = mac.to_string().into();
        }
        self.annotate(node, annotations);
    }

    /// But flannel's annotations stay, as they do on a Node that left flannel the hard way.
    pub fn tell_of_finish(&self, node: usize) {
        let mac = self.lease(node).and_then(|lease| lease.tunnel(Family::V4));
        self.annotate(node, mac.map_or(json!({}), |(_, mac)| json!({TUNNEL_MAC_ANNOTATION: mac})));
    }

    pub fn lease(&self, node: usize) -> Option<Lease> {
        Lease::of(
            &serde_json::from_value::<Labels>(self.nodes[node]["metadata"]["annotations"].clone()).unwrap(),
        )
    }

    /// Gives the Node flannel's annotations and these.
    pub fn annotate(&self, node: usize, more: Value) {
        let mut metadata = self.nodes[node]["metadata"].clone();
        for (key, value) in more.as_object().unwrap() {
            metadata["annotations"][key] = value.clone();
        }
        self.lab.apply(&json!({"kind": "Node", "metadata": metadata}).to_string()).unwrap();
    }
}

#[track_caller]
pub fn feed(command: &mut Command, input: &impl ToString) -> String {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}; run this with ./dev test"));
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout.into()
}
