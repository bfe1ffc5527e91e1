//! `podwire uninstall`, held against the node as it was before podwire came.

use std::fs;
use std::process::Output;

use podwire_lab::{Lab, Signal, eventually};
use podwire_model::Family::V4;
use podwire_model::settings::Settings;
use serde_json::Value;

use crate::support::{TEN_MEGABITS_EACH_WAY, asking};
use crate::traffic::{lab, pod, service, sh};

/// Others' state, much of it as close to podwire's as it can be.
const FOREIGN: &str = "
    for it in iptables ip6tables; do $it -P FORWARD DROP; $it -A FORWARD -i docker0 -j ACCEPT; done
    nft add table ip podwire-of-mine; nft add table inet podwire
    ip link add pwned type veth peer name pw0123456789abc; ip link add pwq-mine type ifb
    ip route add blackhole 198.51.100.0/24 proto 111
    ip neigh add proxy 198.51.100.7 dev eth0
    mkdir -p networks/cbr0; printf 'podwire-test\\r\\neth0' >networks/cbr0/10.244.0.200
    for it in cni-conf/10-other.conflist cni-bin/bridge cni-bin/podwire-old state/notes; do echo other >$it; done";
const FOREIGN_FILTER: &str =
    "tc qdisc add dev eth0 clsact; tc filter add dev eth0 ingress prio 5 u32 match u32 0 0";
const SNAPSHOT: &str = "
    ip -o link; ip -o addr | grep -v fe80:; ip neigh show nud permanent; ip neigh show proxy
    for it in -4 -6; do ip $it route show table all | grep -v -e fe80: -e anycast; ip $it rule; done
    nft --stateless list ruleset 2>/dev/null; tc qdisc; tc filter show dev eth0 ingress; tc filter show dev eth0 egress
    find run state cni-bin cni-conf networks | sort; head -c 9 cni-bin/bridge | od -c";
/// Hides the agent's lock, so that only the kernel can tell of it.
const ELSEWHERE: &str = "--run-dir=/elsewhere";

fn on_node(lab: &Lab, node: usize, script: &str) -> String {
    sh(&lab.node(node), &format!("cd {}; {script}", lab.node_dir(node).display()))
}

fn uninstall(lab: &Lab, node: usize, arguments: &[&str]) -> Output {
    let mut command = lab.node(node).command(env!("CARGO_BIN_EXE_podwire"));
    command.args(["uninstall", "--root"]).arg(lab.node_dir(node));
    command.args([
        "--state-dir=/state",
        "--cni-bin-dir=/cni-bin",
        "--cni-conf-dir=/cni-conf",
        "--host-local-dir=/networks",
    ]);
    command.args(if arguments.contains(&ELSEWHERE) { None } else { Some("--run-dir=/run") });
    command.args(arguments).output().unwrap()
}

fn report(lab: &Lab, node: usize, arguments: &[&str]) -> Value {
    let output = uninstall(lab, node, &[arguments, &["-o", "json"]].concat());
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["ok"], output.status.success());
    report
}

#[test]
fn a_node_is_left_as_it_was_found() {
    let mut before = Vec::new();
    let prepare = |lab: &Lab| {
        on_node(lab, 1, FOREIGN_FILTER);
        for node in 0..2 {
            on_node(lab, node, FOREIGN);
            // The lab's placeholder, which would keep the agent from installing its own.
            on_node(lab, node, if node == 0 { "rm cni-bin/loopback" } else { "" });
            before.push(on_node(lab, node, SNAPSHOT));
        }
        Ok(())
    };
    let settings = Settings { routing: podwire_model::settings::Routing::Direct, ..Settings::default() };
    let pods = [asking("web", TEN_MEGABITS_EACH_WAY, "hostPort: 80"), pod("far", 1), service("web", "")];
    let lab = lab().settings(settings).manifests(&pods.concat()).before_agents(prepare).start().unwrap();
    lab.pod("far").tcp((lab.cluster_ips("web")[0], 80)).unwrap();
    lab.outside().tcp((lab.node(0).address(V4), 80)).unwrap();

    let installed = on_node(&lab, 0, SNAPSHOT);
    assert!(
        installed.contains("podwire: from this node's pods") && installed.contains("clsact"),
        "{installed}"
    );
    for arguments in [&[][..], &[ELSEWHERE]] {
        let refusal = uninstall(&lab, 0, arguments);
        assert!(
            !refusal.status.success() && String::from_utf8_lossy(&refusal.stderr).contains("the agent runs")
        );
    }
    assert!(report(&lab, 0, &["--dry-run"])["notes"][0].as_str().unwrap().contains("the agent runs"));
    assert_eq!(on_node(&lab, 0, SNAPSHOT), installed);

    for (node, before) in before.iter().enumerate() {
        lab.kill_agent(node, [Signal::SIGTERM, Signal::SIGKILL][node]).unwrap();
        // What the holder of a balancer address, a move from another network, a pod pool and a kill leave.
        let more =
            "ip neigh add proxy 192.0.2.9 dev eth0 protocol 113; ip route add 192.0.2.9 dev lo proto 113
            printf podwire >networks/cbr0/10.244.0.2; touch state/returned-blocks cni-bin/podwire.new
            ln -s podwire cni-bin/portmap";
        on_node(&lab, node, more);
        on_node(&lab, node, if node == 0 { "cni-bin/podwire cni install --only bridge cni-bin" } else { "" });
        let stopped = on_node(&lab, node, SNAPSHOT);
        let planned = report(&lab, node, &["--dry-run"]);
        assert_eq!(on_node(&lab, node, SNAPSHOT), stopped);
        let done = report(&lab, node, &[]);
        assert_eq!((&done["ok"], &done["removed"]), (&true.into(), &planned["removed"]), "{done:#}");
        assert!(done["removed"].to_string().contains(["of pod default/web", "of pod default/far"][node]));
        let after = on_node(&lab, node, SNAPSHOT);
        let only_in = |one: &str, other: &str| {
            one.lines().filter(|it| !other.contains(it)).collect::<Vec<_>>().join("\n")
        };
        assert!(after == *before, "left:\n{}\nlost:\n{}", only_in(&after, before), only_in(before, &after));
        assert_eq!(uninstall(&lab, node, &[]).stdout, b"Nothing of podwire's is on this node.\n");
    }
}

#[test]
fn an_error_stops_nothing_else_and_podwire_can_come_back() {
    let lab = lab().nodes(1).manifests(&pod("a", 0)).start().unwrap();
    lab.delete("Pod", "a").unwrap();
    lab.kill_agent(0, Signal::SIGTERM).unwrap();
    let obstacle = lab.node_dir(0).join("cni-conf/00-podwire.conflist.unreadable");
    fs::create_dir_all(obstacle.join("not-ours")).unwrap();
    let output = uninstall(&lab, 0, &[]);
    let said = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    for words in [
        "error    cannot remove",
        "removed  the nftables table ip6 podwire",
        "addresses.json",
        "run this again",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert!(lab.node_dir(0).join("cni-bin/podwire").exists());
    fs::remove_dir_all(obstacle).unwrap();
    assert_eq!(report(&lab, 0, &[])["removed"].as_array().unwrap().len(), 1);

    lab.start_agent(0).unwrap();
    lab.apply(&pod("b", 0)).unwrap();
    eventually("the new pod to answer", || lab.node(0).tcp((lab.pod("b").address(V4), 8080)).ok());
}

#[test]
fn a_configuration_that_was_set_aside_is_put_back_unless_its_name_is_taken() {
    let lab = lab().nodes(1).start_hosts().unwrap();
    let files =
        "cd cni-conf; echo old | tee a.conflist.before-podwire b.conf.before-podwire; echo new >b.conf";
    on_node(&lab, 0, files);
    let state = || on_node(&lab, 0, "cd cni-conf; grep . *");
    let before = state();
    assert!(report(&lab, 0, &["--dry-run"])["removed"].to_string().contains("a.conflist"));
    assert_eq!(state(), before);
    assert_eq!(report(&lab, 0, &[])["ok"], true);
    assert_eq!(state(), "a.conflist:old\nb.conf:new\nb.conf.before-podwire:old\n");
}

#[test]
fn an_adopted_tunnel_stays_with_the_old_networks_address() {
    let lab = lab().nodes(1).start_hosts().unwrap();
    let flannel = "mkdir networks; touch cni-bin/bridge; ip link add flannel.1 up type vxlan id 1 dstport 8472
        ip addr add 10.244.0.0/32 dev flannel.1; ip route add 10.244.7.0/24 via 10.244.7.0 dev flannel.1 onlink";
    on_node(&lab, 0, flannel);
    let before = on_node(&lab, 0, SNAPSHOT);
    let adoption =
        "ip addr add 10.244.0.1/32 dev flannel.1; ip route add unreachable 10.244.0.0/24 proto 112 metric 9
        ip route add 10.244.1.0/24 via 10.244.1.1 dev flannel.1 onlink proto 112 src 10.244.0.1
        tc qdisc add dev flannel.1 clsact; tc filter add dev flannel.1 egress prio 28791 u32 match u32 0 0";
    on_node(&lab, 0, adoption);
    assert_eq!(report(&lab, 0, &[])["ok"], true);
    assert_eq!(on_node(&lab, 0, SNAPSHOT), before);
}
