//! Taking nodes over from a flannel-style network, with real packets and the real `bridge` and `host-local`.
#![cfg(test)]

mod addresses;
mod finish;
mod flannel;
mod moving;
mod refusals;
#[path = "../traffic/mod.rs"]
mod traffic;

use podwire_lab::{Host, Lab, eventually};
use podwire_model::takeover::TakeoverStatus;

use crate::traffic::{TRANSPORTS, pod, sh};

fn new_pod(lab: &Lab, name: &str, node: usize) -> Host {
    lab.apply(&pod(name, node)).unwrap();
    lab.pod(name)
}

/// Each reaches every other in every family, and is seen with its own address.
#[track_caller]
fn assert_joined(pods: &[&Host]) {
    for (client, server) in pods.iter().flat_map(|client| pods.iter().map(move |server| (client, server))) {
        for (&from, &to) in client.addresses.iter().zip(&server.addresses) {
            for protocol in TRANSPORTS {
                let answer = client.probe(protocol, (to, 8080), traffic::PATIENCE / 4);
                let answer =
                    answer.unwrap_or_else(|it| panic!("{} to {} at {to}: {it}", client.name, server.name));
                assert_eq!((&answer.pod, answer.client.ip()), (&server.name, from));
            }
        }
    }
}

fn takeover(lab: &Lab, node: usize) -> TakeoverStatus {
    lab.status(node).unwrap().takeover.expect("a takeover is under way")
}

/// As containerd does it: the old plugins are not called, and the link goes with the namespace.
fn end_old_pod(lab: &Lab, node: usize, pod: &Host) {
    sh(pod, "ip link delete eth0");
    let gone = || !takeover(lab, node).old_pods.contains(&pod.addresses[0]);
    eventually("the agent to miss the old pod", || gone().then_some(()));
}

/// Whether `podwire migrate finish` succeeds on one node, and what it prints.
fn finish(lab: &Lab, node: usize, flags: &[&str]) -> (bool, String) {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_podwire"));
    command.args(["migrate", "finish", "--timeout=60", "--socket"]).arg(lab.agent_socket(node)).args(flags);
    let output = command.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    println!("{printed}");
    (output.status.success(), printed)
}
