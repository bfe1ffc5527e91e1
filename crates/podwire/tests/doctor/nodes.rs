//! Faults of nodes, planted in a lab.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;

use crate::support::{Machine, PODWIRE, Report, WEB};

fn kill_agent(lab: &Machine, node: usize) {
    let socket = lab.node_dir(node).join("run/agent.sock");
    let agent = getsockopt(&UnixStream::connect(&socket).unwrap(), sockopt::PeerCredentials).unwrap();
    kill(Pid::from_raw(agent.pid()), Signal::SIGKILL).unwrap();
    podwire_lab::eventually("the agent's end", || UnixStream::connect(&socket).err());
}

fn node(name: &str, rest: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: Node, metadata: {{name: {name}}}, {rest}}}\n")
}

fn pod(name: &str, node: &str, rest: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, namespace: shop{rest}}}, spec: {{nodeName: {node}}}}}\n"
    )
}

#[test]
fn a_healthy_lab_is_checked_in_full_and_quietly() {
    for options in ["--nodes 3 --families dual", "--families ipv6 --routing direct"] {
        let lab = Machine::with_lab(options, WEB);
        let output = lab.run("doctor", "");
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.ends_with("All is well in the lab default.\n"), "{text}");
        if options.contains("dual") {
            insta::assert_snapshot!("healthy", text);
        }
    }
}

#[test]
fn a_lab_has_no_balancer_to_wait_for() {
    let lab = Machine::with_lab(
        "--nodes 1",
        &WEB.replace("spec: {selector", "spec: {type: LoadBalancer, selector"),
    );
    lab.doctor("").is(&[]).could_not_check("a lab has no balancer");
}

#[test]
fn progress_shows_on_a_terminal() {
    let lab = Machine::with_lab("--nodes 1", "");
    let shown = lab.shell(&format!("TERM=xterm script -qec '{PODWIRE} doctor -o json >report' /dev/null"));
    assert!(shown.contains("Reading the cluster"), "{shown:?}");
    assert!(fs::read_to_string(lab.path("report")).unwrap().starts_with('{'));
}

#[test]
fn f38_an_agent_that_is_down_or_stale() {
    let lab = Machine::with_lab("", WEB);
    kill_agent(&lab, 1);
    let report = lab.doctor("").is(&["node/agent-down"]).tells(&["Node node-1", "no agent listens"]);
    report.could_not_check("CNI files, routes, firewall");
    lab.says("lab apply -f -", WEB);
    lab.finds(&[]);

    let snapshot = lab.node_dir(0).with_file_name("snapshot.json");
    fs::write(snapshot.with_extension("broken"), "{").unwrap();
    fs::rename(snapshot.with_extension("broken"), &snapshot).unwrap();
    lab.finds(&["node/agent-stale"]).tells(&["follow an old state"]);
    lab.says("lab apply -f -", WEB);
    lab.finds(&[]);
}

#[test]
fn ranges_that_overlap_are_one_finding() {
    let lab = Machine::with_lab("", WEB);
    lab.says("lab apply -f -", &node("twin", "spec: {podCIDRs: [10.244.1.0/25]}"));
    let report = lab.finds(&["node/range-overlap"]).tells(&["10.244.1.0/24", "10.244.1.0/25"]);
    assert_eq!(report.script(), "kubectl delete node twin");
    lab.says("lab delete node twin", "");
    lab.finds(&[]);

    lab.shell_on(
        "node-0",
        "ip link add vpn0 type bridge; ip addr add 10.100.0.1/16 dev vpn0; ip link set vpn0 up",
    );
    lab.finds(&["node/range-overlap"])
        .tells(&["the Service range 10.96.0.0/12 overlaps the network 10.100.0.0/16 on vpn0"]);
    lab.shell_on("node-0", "ip addr flush dev vpn0; ip addr add 10.244.0.1/16 dev vpn0");
    let report = lab.doctor("").tells(&["overlaps the network 10.244.0.0/16 on vpn0"]);
    assert_eq!(report.ids()[0], "node/range-overlap");
    lab.shell_on("node-0", "ip link del vpn0");
    lab.finds(&[]);
}

#[test]
fn rt_1_a_file_that_sorts_first_hides_podwire_or_breaks_the_node() {
    let lab = Machine::with_lab("", WEB);
    let first = lab.node_dir(1).join("cni-conf/00-aaa.conflist");
    for (text, id, cause) in [
        (
            r#"{"name": "old", "plugins": [{"type": "calico"}]}"#,
            "pod/cni-shadowed",
            "new pods get calico and not podwire",
        ),
        (r#"{"name": "old", "plugins": ["#, "pod/cni-broken", "it is not JSON"),
    ] {
        fs::write(&first, text).unwrap();
        lab.shell(&lab.finds(&[id]).tells(&["00-aaa.conflist", "Node node-1", cause]).script());
        lab.finds(&[]);
    }
}

#[test]
fn f10_a_full_range_and_then_pods_left_in_the_old_one() {
    let pods: String = (0..5).map(|number| pod(&format!("p{number}"), "node-0", "")).collect();
    let lab = Machine::with_lab("--nodes 1", &(node("node-0", "spec: {podCIDRs: [10.244.0.0/29]}") + &pods));
    lab.finds(&["pod/range-full"]).tells(&["10.244.0.0/29 is full", "5 of its 5 addresses"]);
    lab.says("lab apply -f -", &node("node-0", "spec: {podCIDRs: [10.244.8.0/24]}"));
    let report = lab.finds(&["pod/earlier-plugin"]).tells(&["the node's podCIDR is 10.244.8.0/24"]);
    assert_eq!(report.script(), "kubectl -n shop delete pod p0 p1 p2 p3 p4");
    (0..5).for_each(|number| drop(lab.says(&format!("lab delete pod shop/p{number}"), "")));
    lab.finds(&[]);
}

#[test]
fn f34_a_route_that_is_overridden_or_missing() {
    let lab = Machine::with_lab("", WEB);
    lab.doctor("--bundle before").is(&[]);
    lab.shell_on("node-0", "ip route add blackhole 10.244.1.0/25");
    let report = lab.finds(&["route/route-missing"]).tells(&[
        "node-1's pods",
        "10.244.1.0/25, which leads nowhere",
        "probes get no answer",
    ]);
    lab.shell_on("node-0", &report.script());
    lab.finds(&[]);

    // A running agent would put it back at once, so this takes a look from the node itself.
    let files = lab.node_dir(0);
    lab.write(
        "root/etc/cni/net.d/00-podwire.conflist",
        r#"{"name": "podwire", "plugins": [{"type": "podwire"}]}"#,
    );
    lab.write(
        "root/var/lib/podwire/addresses.json",
        &fs::read_to_string(files.join("state/addresses.json")).unwrap(),
    );
    lab.write_program("root/opt/cni/bin/podwire", "");
    kill_agent(&lab, 0);
    lab.shell_on("node-0", "ip route del 10.244.1.0/24; ip route del 10.244.0.2/32; nft flush ruleset; sysctl -qw net.ipv4.ip_forward=0");
    let on_node = || {
        let words = [
            "lab",
            "exec",
            "node-0",
            "--",
            PODWIRE,
            "doctor",
            "-o=json",
            "--node",
            "--root=root",
            "-f=before",
        ];
        Report::of(lab.output(Command::new(PODWIRE).args(words), ""))
    };
    on_node()
        .is(&[
            "route/forwarding-off",
            "route/route-missing",
            "route/route-missing",
            "dataplane/rules-missing",
        ])
        .tells(&["node-1 has 10.244.1.0/24", "shop/web-0 has 10.244.0.2", "start podwire's agent"]);
    lab.says("lab apply -f -", WEB);
    on_node().is(&[]);
}

#[test]
fn f34_f36_repairs_are_told_and_a_default_drop_of_input_is_named() {
    let lab = Machine::with_lab("", WEB);
    // As ufw leaves it.
    lab.shell_on(
        "node-1",
        "iptables -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
        iptables -A INPUT -p icmp -j ACCEPT; iptables -P FORWARD DROP; iptables -P INPUT DROP",
    );
    let report = lab.finds(&["route/tunnel-blocked", "dataplane/firewall-drop"]);
    lab.shell_on("node-1", &report.tells(&["chain INPUT of table ip filter"]).script());
    lab.finds(&[]);
    assert!(lab.shell_on("shop/web-1", "getent hosts web && curl -sm 30 10.244.0.2:8080").contains("web-0"));

    lab.shell_on("node-0", "ip route del 10.244.1.0/24");
    let report = lab.finds(&["node/repaired"]).tells(&["Node node-0", "added the route to 10.244.1.0/24"]);
    assert_eq!(report.0["verdict"], "ok");
    lab.prints("status --node node-0", 0, &["ago: added the route to 10.244.1.0/24"]);
}

#[test]
fn f36_another_firewall_is_named_with_its_table_and_chain() {
    let lab = Machine::with_lab("", WEB);
    // As Docker leaves it. The agent lets pods through by itself.
    lab.shell_on("node-1", "iptables -P FORWARD DROP");
    lab.finds(&[]);
    lab.shell_on("node-1", "nft 'add table inet guard; add chain inet guard in { type filter hook input priority 0; }; add rule inet guard in udp dport 8000-9000 drop'");
    let report = lab
        .finds(&["route/tunnel-blocked"])
        .tells(&["chain in of table inet guard drops tunnel packets", "probes get no answer"]);
    lab.shell_on("node-1", &report.script());
    lab.finds(&[]);

    lab.shell_on(
        "node-1",
        "iptables -N SITE; iptables -A SITE -p tcp --dport 8080 -j REJECT; iptables -I FORWARD -j SITE",
    );
    let report = lab.finds(&["dataplane/firewall-drop"]).tells(&[
        "chain SITE of table ip filter",
        "TCP port 8080",
        "rejects",
    ]);
    lab.shell_on("node-1", &report.script());
    lab.finds(&[]);
    lab.shell_on("node-0", "iptables -A INPUT -p udp --dport 53 -j DROP");
    lab.shell_on(
        "node-0",
        &lab.finds(&["dataplane/firewall-drop"]).tells(&["pods' queries to cluster DNS"]).script(),
    );
    lab.finds(&[]);
    assert!(lab.shell_on("shop/web-0", "getent hosts web && curl -sm 30 10.244.1.2:8080").contains("web-1"));
}

#[test]
fn a_tunnel_port_that_the_network_blocks() {
    let lab = Machine::with_lab("--nodes 3", "");
    let rules = "add table netdev cloud; add chain netdev cloud in { type filter hook ingress device node-2 priority 0; }; add rule netdev cloud in udp dport 8472 drop";
    lab.shell_on("lan", &format!("nft '{rules}'"));
    lab.finds(&["route/tunnel-blocked"]).tells(&[
        "UDP port 8472 is blocked",
        "node-0 reaches node-2 at 192.168.77.12, but not at 10.244.2.1",
    ]);
    lab.shell_on("lan", "nft insert rule netdev cloud in udp dport 8472 accept");
    lab.finds(&[]);
}

#[test]
fn a_network_that_drops_pods_addresses_and_a_node_that_ignores_echoes() {
    let lab = Machine::with_lab("--routing direct", "");
    lab.shell_on("lan", "nft 'add table netdev cloud; add chain netdev cloud in { type filter hook ingress device node-1 priority 0; }; add rule netdev cloud in ip saddr 10.244.0.0/16 drop'");
    lab.finds(&["route/node-unreachable"])
        .tells(&["drops packets with pods' addresses", "--set routing=vxlan"]);
    lab.shell_on("lan", "nft flush ruleset");
    lab.shell_on("node-1", "sysctl -qw net.ipv4.icmp_echo_ignore_all=1");
    lab.finds(&[]).could_not_check("it ignores ICMP echo requests");
}

#[test]
fn without_a_tunnel_a_network_that_does_not_route_pods_is_told_to_peer() {
    let lab = Machine::with_settings("", "routing: bgp", WEB);
    assert_eq!(lab.finds(&[]).0["unchecked"], serde_json::json!([]));
    lab.shell_on("lan", "nft 'add table netdev router; add chain netdev router in { type filter hook ingress device node-0 priority 0; }; add rule netdev router in ip daddr 10.244.0.0/16 drop'");
    lab.finds(&["route/node-unreachable"]).tells(&["does not route pods' addresses", "has no BGP session"]);
    lab.why_tells("shop/web-0 shop/web-1 --wait 300", 1, &["add a BGPPeer that selects node-1"]);
    lab.shell_on("lan", "nft flush ruleset");
    lab.finds(&[]);
}

#[test]
fn f08_a_narrow_link_that_says_nothing() {
    let narrowed = |options: &str, settings: &str| {
        let lab = Machine::new();
        lab.write("settings.yaml", settings);
        lab.says(&format!("lab up --config settings.yaml {options}"), "");
        lab.shell_on("lan", "ip link set node-1 mtu 1400");
        lab
    };
    let report = narrowed("", "{}").finds(&["route/mtu-black-hole"]).tells(&["may have 1450 bytes"]);
    let mtu: u32 = report.script().rsplit_once("--set mtu=").unwrap().1.parse().unwrap();
    // A bridge leaves room for a VLAN tag.
    assert!((1400..=1404).contains(&mtu), "{mtu}");
    narrowed("", &format!("mtu: {mtu}")).finds(&[]);
}

#[test]
fn kube_proxys_rules_are_left_over() {
    let lab = Machine::with_lab("--nodes 1", "");
    lab.shell_on("node-0", "nft 'add table ip kube-proxy; add chain ip kube-proxy services'");
    lab.shell_on("node-0", "iptables -t nat -N KUBE-SERVICES; iptables -t nat -A OUTPUT -j KUBE-SERVICES; iptables -t nat -N KEPT");
    let report =
        lab.finds(&["dataplane/kube-proxy-leftovers"]).tells(&["table ip kube-proxy", "chain KUBE-SERVICES"]);
    lab.shell_on("node-0", &(report.script() + "\niptables -t nat -S KEPT"));
    lab.finds(&[]);
}

#[test]
fn f21_an_upstream_that_is_dead_or_loops() {
    for (upstream, id) in [("10.96.0.10", "dns/upstream-loop"), ("192.168.77.1:54", "dns/upstream-dead")] {
        let lab = Machine::new();
        lab.write("settings.yaml", &format!("dns: {{upstreams: ['{upstream}']}}"));
        lab.says("lab up --config settings.yaml --nodes 1 -f -", &pod("client", "node-0", ""));
        lab.shell_on("shop/client", "getent hosts example.test. || true");
        lab.finds(&[id]).tells(&[upstream, "dns.upstreams={ADDRESS}"]);
        fs::write(
            lab.node_dir(0).with_file_name("settings.json"),
            r#"{"dns": {"upstreams": ["192.168.77.1"]}, "conntrack": {"maxPerCore": 0, "min": 0}}"#,
        )
        .unwrap();
        lab.finds(&[]);
    }
}
