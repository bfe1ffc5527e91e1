//! Agents that end, and hosts that are changed behind their backs.

use podwire_lab::{Lab, Signal, eventually};
use podwire_model::Protocol;

use crate::reach::everyone_reaches_everyone;
use crate::three_pods;
use crate::traffic::*;

#[test]
fn f37_killing_and_restarting_every_agent_breaks_no_connection_and_fails_no_new_one() {
    fast_and_slow(three_pods, |lab| {
        let (client, outside, node) = (lab.pod("client"), lab.outside(), lab.node(0));
        let mut targets = Vec::new();
        for protocol in TRANSPORTS {
            targets
                .extend(lab.cluster_ips("far").into_iter().map(|address| (&client, protocol, (address, 80))));
        }
        targets.extend(
            node.addresses
                .iter()
                .map(|&address| (&outside, Protocol::Tcp, (address, lab.node_port("far", 80)))),
        );
        let open: Vec<_> =
            targets.iter().map(|&(from, protocol, to)| from.connect(protocol, to).unwrap()).collect();
        let round = || {
            open.iter().for_each(|connection| drop(connection.ask().unwrap()));
            targets
                .iter()
                .for_each(|&(from, protocol, to)| drop(from.probe(protocol, to, PATIENCE).unwrap()));
        };
        std::thread::scope(|scope| {
            let restarts = scope.spawn(|| {
                for signal in [Signal::SIGKILL, Signal::SIGTERM] {
                    for node in 0..2 {
                        lab.kill_agent(node, signal).unwrap();
                    }
                    std::thread::sleep(SILENCE);
                    (0..2).for_each(|node| lab.start_agent(node).unwrap());
                }
            });
            while !restarts.is_finished() {
                round();
            }
        });
        round();
        assert_eq!(lab.status(0).unwrap().pods, 2, "the new agent knows the running pods");
    });
}

fn far_answers(lab: &Lab) {
    for address in lab.cluster_ips("far") {
        eventually("the Service to answer", || {
            lab.pod("client").probe(Protocol::Tcp, (address, 80), SILENCE).ok()
        });
    }
}

#[test]
fn f34_routes_and_links_that_another_program_removes_come_back() {
    fast_and_slow(three_pods, |lab| {
        let node = lab.node(0);
        assert_eq!(lab.status(0).unwrap().repairs, 0);
        for damage in [
            "ip route flush table all proto 112; ip -6 route flush table all proto 112",
            "ip link delete podwire0",
            "ip link set podwire0 address 02:00:00:00:00:01",
        ] {
            let before = lab.status(0).unwrap().repairs;
            sh(&node, damage);
            eventually(damage, || (lab.status(0).unwrap().repairs > before).then_some(()));
            far_answers(lab);
        }
        sh(&node, "nft flush ruleset");
        far_answers(lab);
        everyone_reaches_everyone(lab);
    });
}

#[test]
fn f10_a_node_that_rejoins_with_another_range_leaves_the_old_one_behind() {
    fast_and_slow(three_pods, |lab| {
        lab.apply(
            "{kind: Node, metadata: {name: node-1}, spec: {podCIDRs: [10.244.9.0/24, 'fd00:10:244:9::/64']}}",
        )
        .unwrap();
        let faults = eventually("the stranded pod to be named", || {
            Some(lab.status(1).unwrap().faults).filter(|faults| !faults.is_empty())
        });
        assert!(faults[0].contains("default/far") && faults[0].contains("delete the pod"), "{faults:?}");
        lab.delete("Pod", "far").unwrap();
        lab.apply(&pod("far", 1)).unwrap();
        assert!(lab.pod("far").addresses[0].to_string().starts_with("10.244.9."));
        everyone_reaches_everyone(lab);
        for node in lab.nodes() {
            let state = sh(
                &node,
                "ip address; ip route show table all; ip -6 route show table all; ip neighbour; nft list ruleset",
            );
            assert!(
                !state.contains("10.244.1.") && !state.contains("fd00:10:244:1:"),
                "{}: {state}",
                node.name
            );
        }
    });
}

#[test]
fn f37_an_agent_that_cannot_tell_which_pods_run_changes_nothing() {
    fast_and_slow(three_pods, |lab| {
        lab.kill_agent(0, Signal::SIGKILL).unwrap();
        let records = lab.node_dir(0).join("state/addresses.json");
        std::fs::remove_file(&records).and_then(|()| std::fs::create_dir(&records)).unwrap();
        lab.spawn_agent(0).unwrap();
        let named = |fault: &String| fault.contains("addresses.json");
        assert!(
            !eventually("the fault", || lab.status(0).ok().filter(|status| status.faults.iter().any(named)))
                .ready
        );
        far_answers(lab);
        std::fs::remove_dir(&records).unwrap();
        eventually("the agent to recover", || {
            lab.status(0).ok().filter(|status| status.ready && status.pods == 2)
        });
    });
}

#[test]
fn a_bad_dns_setting_is_a_fault_and_does_not_stop_a_starting_agent() {
    fast_and_slow(three_pods, |lab| {
        lab.kill_agent(0, Signal::SIGTERM).unwrap();
        lab.rewrite_settings(|settings| settings.dns.ttl = 86400).unwrap();
        lab.start_agent(0).unwrap();
        eventually("the fault", || {
            lab.status(0).unwrap().faults.into_iter().find(|fault| fault.contains("ttl"))
        });
        assert_eq!(
            lab.pod("client").resolve("far", podwire_model::Family::V4).unwrap(),
            lab.cluster_ips("far")[..1]
        );
        everyone_reaches_everyone(lab);
    });
}

#[test]
fn the_fast_path_returns_once_another_filter_has_left_its_place() {
    let lab = three_pods(Default::default()).start().unwrap();
    let (node, place) = (lab.node(0), "dev eth0 ingress priority 28791");
    // A changed route makes the agent look at once.
    let nudge = "ip route flush proto 112";
    sh(
        &node,
        &format!("tc filter delete {place}; tc filter add {place} protocol all u32 match u32 0 0; {nudge}"),
    );
    eventually("the fault", || {
        lab.status(0).unwrap().faults.into_iter().find(|fault| fault.contains("fast path to eth0"))
    });
    sh(&node, &format!("tc filter delete {place}; {nudge}"));
    eventually("the fault to clear", || lab.status(0).unwrap().faults.is_empty().then_some(()));
    assert!(sh(&node, "tc filter show dev eth0 ingress").contains("podwire_uplink"));
}
