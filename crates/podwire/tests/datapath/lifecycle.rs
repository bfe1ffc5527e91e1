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
fn f10_a_node_that_rejoins_with_another_range_leaves_the_old_one_behind() {
    fast_and_slow(three_pods, |lab| {
        let register = |at: u8| {
            let ranges = format!("[10.244.{at}.0/24, 'fd00:10:244:{at}::/64']");
            lab.apply(&format!("{{kind: Node, metadata: {{name: node-1}}, spec: {{podCIDRs: {ranges}}}}}"))
                .unwrap();
        };
        let has_moved = |from: u8, to: u8| {
            lab.apply(&pod("far", 1)).unwrap();
            assert!(lab.pod("far").addresses[0].to_string().starts_with(&format!("10.244.{to}.")));
            everyone_reaches_everyone(lab);
            for node in lab.nodes() {
                let state = sh(&node, "ip address; ip route show table all; ip neighbour; nft list ruleset");
                let old = [format!("10.244.{from}."), format!("fd00:10:244:{from}:")];
                assert!(!old.iter().any(|range| state.contains(range)), "{}: {state}", node.name);
            }
        };
        // As an agent sees it that missed the deletion.
        register(9);
        let faults = eventually("the stranded pod to be named", || {
            Some(lab.status(1).unwrap().faults).filter(|faults| !faults.is_empty())
        });
        assert!(faults[0].contains("default/far") && faults[0].contains("delete the pod"), "{faults:?}");
        lab.delete("Pod", "far").unwrap();
        has_moved(1, 9);

        lab.delete("Pod", "far").unwrap();
        lab.delete("Node", "node-1").unwrap();
        let status = eventually("the agent to miss its Node", || lab.status(1).ok().filter(|it| !it.ready));
        assert!(status.faults[0].contains("has no Node node-1"), "{:?}", status.faults);
        register(5);
        has_moved(9, 5);
        assert_eq!([0, 1].map(|node| lab.status(node).unwrap().repairs), [0; 2]);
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
fn a_change_for_the_ingress_alone_asks_for_no_restart() {
    let lab = lab().nodes(1).start().unwrap();
    lab.rewrite_settings(|settings| (settings.ingress.hsts, settings.dns.ttl) = (false, 7)).unwrap();
    eventually("the file to be read", || lab.agent_log(0).contains("are in force").then_some(()));
    lab.status(0).unwrap();
    assert!(!lab.agent_log(0).contains("restarts"));
    lab.rewrite_settings(|settings| settings.mtu = Some(1400)).unwrap();
    eventually("the hint", || lab.agent_log(0).contains("when the agent restarts").then_some(()));
}

#[test]
fn f02_an_agent_that_starts_without_records_keeps_its_pods_and_gives_no_address_twice() {
    let lab = three_pods(Default::default()).start().unwrap();
    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    std::fs::remove_dir_all(lab.node_dir(0).join("state")).unwrap();
    lab.start_agent(0).unwrap();
    lab.apply(&(pod("late-a", 0) + &pod("late-b", 0))).unwrap();
    let addresses = ["client", "near", "late-a", "late-b"].into_iter().flat_map(|it| lab.pod(it).addresses);
    assert_eq!(addresses.collect::<std::collections::BTreeSet<_>>().len(), 8);
    everyone_reaches_everyone(&lab);
}
