//! `doctor --node` on a node without podwire: a network namespace, and a folder for its files.

use std::fs;
use std::net::UdpSocket;

use crate::support::{Machine, Report};

pub const BRIDGE: &str = r#"{"cniVersion": "1.0.0", "name": "pods", "plugins": [
    {"type": "bridge", "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.88.0.0/29"}]]}}]}"#;
const CONFIGURATION: &str = "root/etc/cni/net.d/10-pods.conflist";

/// With containerd and the reference plugins.
pub fn node() -> Machine {
    let node = Machine::new();
    node.write("root/etc/hostname", "worker\n");
    node.write("root/proc/1/comm", "systemd\n");
    node.write("root/etc/containerd/config.toml", "version = 2\n");
    node.write(CONFIGURATION, BRIDGE);
    ["bridge", "host-local", "loopback"]
        .iter()
        .for_each(|name| node.write_program(&format!("root/opt/cni/bin/{name}"), ""));
    node.shell("ip link add eth0 type bridge; ip link set eth0 addrgenmode none; ip addr add 192.0.2.10/24 dev eth0; ip link set eth0 up; ip route add default via 192.0.2.1");
    node.shell("sysctl -qw net.ipv4.ip_forward=1");
    node
}

#[track_caller]
pub fn examine(node: &Machine) -> Report {
    node.doctor("--node --root root")
}

/// The fix names the node's own paths, which are below `root` here.
#[track_caller]
fn repair(node: &Machine, report: &Report) {
    let root = node.path("root");
    let moved =
        |script: String, top| script.replace(&format!(" /{top}/"), &format!(" {}/{top}/", root.display()));
    node.shell(&["etc", "opt", "usr", "var"].into_iter().fold(report.script(), moved));
    examine(node).is(&[]);
}

#[test]
fn a_sound_node_has_no_finding_and_is_left_as_it_was() {
    let node = node();
    let state = || node.shell("find root -printf '%p %T@\n' | sort; nft list ruleset; ip -o addr; ip route");
    let before = state();
    let report = examine(&node).is(&[]).could_not_check("the cluster's objects");
    assert_eq!(report.0["layers"][4]["state"], "unchecked");
    assert_eq!(state(), before);
}

#[test]
fn rt_2_a_configuration_that_is_missing_broken_or_hidden() {
    let node = node();
    fs::remove_file(node.path(CONFIGURATION)).unwrap();
    node.write("root/etc/cni/net.d/10-pods.conflist.bak", BRIDGE);
    examine(&node).is(&["pod/cni-missing"]).tells(&["Node worker", "/etc/cni/net.d"]);

    node.write("root/etc/cni/net.d/10-pods.conf", BRIDGE);
    repair(&node, &examine(&node).is(&["pod/cni-broken"]).tells(&["must end in .conflist"]));
    node.shell("mkfifo root/etc/cni/net.d/05-pipe.conf");
    repair(&node, &examine(&node).is(&["pod/cni-broken"]).tells(&["not a regular file"]));

    node.write(
        "root/etc/cni/net.d/20-calico.conflist",
        r#"{"name": "k8s", "plugins": [{"type": "calico"}]}"#,
    );
    node.write_program("root/opt/cni/bin/calico", "");
    repair(
        &node,
        &examine(&node).is(&["pod/cni-shadowed"]).tells(&["10-pods.conflist hides 20-calico.conflist"]),
    );
    examine(&node).could_not_check("calico keeps its address records elsewhere");
    node.write("root/etc/cni/net.d/00-multus.conf", r#"{"name": "multus", "type": "multus"}"#);
    node.write_program("root/opt/cni/bin/multus", "");
    examine(&node).is(&[]);
}

#[test]
fn rt_2_cri_o_passes_over_what_stops_containerd() {
    let node = node();
    node.write("root/etc/cni/net.d/05-empty.conflist", "");
    assert_eq!(examine(&node).is(&["pod/cni-broken"]).0["verdict"], "faulty");
    node.write("root/run/crio/crio.sock", "");
    fs::remove_file(node.path("root/opt/cni/bin/loopback")).unwrap();
    let report =
        examine(&node).is(&["pod/cni-broken"]).tells(&["CRI-O passes it over, and uses 10-pods.conflist"]);
    assert_eq!(report.0["verdict"], "ok");
    repair(&node, &report);

    node.write(
        "root/etc/crio/crio.conf.d/10-net",
        "[crio.network]\nnetwork_dir = '/etc/kubernetes/cni/net.d/'\n",
    );
    examine(&node).is(&["pod/runtime-folders"]).tells(&["set network_dir", "/etc/crio/crio.conf.d/10-net"]);
}

#[test]
fn rt_6_a_binary_that_is_missing_or_not_executable() {
    let node = node();
    for program in ["host-local", "loopback"] {
        let path = format!("root/opt/cni/bin/{program}");
        fs::remove_file(node.path(&path)).unwrap();
        examine(&node)
            .is(&["pod/binary-missing"])
            .tells(&[&format!("the plugin {program} is not in /opt/cni/bin")]);
        node.write(&path, "");
        repair(&node, &examine(&node).is(&["pod/binary-missing"]).tells(&["is not executable"]));
    }
    fs::remove_file(node.path("root/opt/cni/bin/loopback")).unwrap();
    node.write(
        "root/etc/containerd/config.toml",
        "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.cni]\nuse_internal_loopback = true",
    );
    examine(&node).is(&[]);
}

#[test]
fn a_runtime_that_reads_other_folders() {
    let node = node();
    // As Debian ships it, but through an import.
    node.write("root/etc/containerd/config.toml", "version = 2\nimports = ['conf.d/*.toml']\n");
    node.write(
        "root/etc/containerd/conf.d/cni.toml",
        "[plugins.'io.containerd.grpc.v1.cri'.cni]\nbin_dir = '/usr/lib/cni'\n",
    );
    let report = examine(&node)
        .is(&["pod/runtime-folders"])
        .tells(&["looks for plugins in /usr/lib/cni", "conf.d/cni.toml"]);
    assert_eq!(
        report.script(),
        "mkdir -p /usr/lib/cni\nln -s /opt/cni/bin/bridge /opt/cni/bin/host-local /opt/cni/bin/loopback /usr/lib/cni"
    );
    // The links lead where they would on the node.
    node.shell(&report.script().replace(" /usr/", " root/usr/"));
    examine(&node).is(&[]);

    let k3s = "/var/lib/rancher/k3s/agent/etc";
    node.write("root/run/k3s/containerd/containerd.sock", "");
    node.write(
        &format!("root{k3s}/containerd/config.toml"),
        &format!("[plugins.cri.cni]\nconf_dir = '{k3s}/cni/net.d'"),
    );
    node.write(&format!("root{k3s}/cni/net.d/10-pods.conflist"), BRIDGE);
    node.write(
        "root/etc/cni/net.d/00-podwire.conflist",
        r#"{"name": "podwire", "plugins": [{"type": "podwire"}]}"#,
    );
    examine(&node).is(&["pod/runtime-folders"]).tells(&[&format!("--set cni.confDir={k3s}/cni/net.d")]);

    node.write(&format!("root{k3s}/containerd/config.toml"), "\npassword = hunter2");
    let report = examine(&node).could_not_check("config.toml is not TOML at line 2");
    assert!(!report.0.to_string().contains("hunter2"));
}

#[test]
fn f01_host_locals_range_is_full_of_leaked_addresses() {
    let node = node();
    let records = "root/var/lib/cni/networks/pods";
    (2..=6)
        .for_each(|host| node.write(&format!("{records}/10.88.0.{host}"), &format!("sandbox{host}\r\neth0")));
    node.write(&format!("{records}/last_reserved_ip.0"), "10.88.0.6");
    node.shell("ip link add veth1 type veth peer veth2");
    let report =
        examine(&node).is(&["pod/range-full"]).tells(&["10.88.0.0/29 is full", "5 of its 5", "have leaked"]);
    node.write_program("bin/crictl", "echo sandbox3; echo sandbox5");
    repair(&node, &report);
    assert_eq!(node.shell(&format!("ls {records}")), "10.88.0.3\n10.88.0.5\nlast_reserved_ip.0\n");

    node.shell("sysctl -qw net.ipv4.ip_forward=0");
    repair(&node, &examine(&node).is(&["route/forwarding-off"]));
    node.shell("ip addr add 10.88.7.7/16 dev eth0");
    examine(&node)
        .is(&["node/range-overlap"])
        .tells(&["the pod range 10.88.0.0/29 overlaps the network 10.88.0.0/16 on eth0"]);
}

#[test]
fn kube_proxys_rules_are_leftovers_only_once_it_is_gone() {
    let node = node();
    node.shell("nft 'add table ip6 kube-proxy; add chain ip6 kube-proxy services'");
    node.write("root/proc/812/comm", "kube-proxy\n");
    examine(&node).is(&[]);
    node.write("root/proc/812/comm", "sshd\n");
    repair(&node, &examine(&node).is(&["dataplane/kube-proxy-leftovers"]));
}

#[test]
fn links_of_an_earlier_plugin_and_a_dead_agent() {
    let node = node();
    node.write(CONFIGURATION, r#"{"name": "podwire", "plugins": [{"type": "podwire"}]}"#);
    node.write_program("root/opt/cni/bin/podwire", "");
    node.shell("ip link add cni0 type bridge");
    examine(&node).is(&["pod/earlier-plugin", "dataplane/rules-missing"]).tells(&["the node has cni0"]);
    node.shell("ip link del cni0");
    node.write("root/run/podwire/agent.sock", "");
    examine(&node).is(&["node/agent-down"]).tells(&["rules are missing from the kernel"]);
}

#[test]
fn f19_a_conntrack_table_near_its_limit() {
    let node = node();
    // The entries are real. The kernel has one limit for the whole machine, so a file stands in for that.
    node.write("root/proc/sys/net/netfilter/nf_conntrack_max", "100\n");
    node.shell("ln -s /proc/sys/net/netfilter/nf_conntrack_count root/proc/sys/net/netfilter/");
    node.shell("nft 'add table ip track; add chain ip track out { type filter hook output priority 0; }; add rule ip track out ct state new'");
    node.shell("sysctl -qw net.netfilter.nf_conntrack_udp_timeout=600");
    let socket = node.netns.run(|| UdpSocket::bind("127.0.0.1:0")).unwrap().unwrap();
    let open =
        |ports: std::ops::Range<u16>| ports.for_each(|port| _ = socket.send_to(b"", ("127.0.0.1", port)));
    open(1..70);
    examine(&node).is(&[]);
    open(70..86);
    let report =
        examine(&node).is(&["dataplane/conntrack-full"]).tells(&["near its limit", " of 100 entries"]);
    assert_eq!(report.0["verdict"], "ok");
    open(86..101);
    let report = examine(&node).is(&["dataplane/conntrack-full"]).tells(&["is full"]);
    assert_eq!(report.script(), "sysctl -w net.netfilter.nf_conntrack_max=200");
    node.write("root/proc/sys/net/netfilter/nf_conntrack_max", "200\n");
    examine(&node).is(&[]);
}
