//! How long it takes until packets show a change. Changes open and close the way in turn.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, ensure};
use podwire_bench::load::{MERGE_PATCH, Store};
use podwire_bench::objects::{namespace, pod};
use podwire_bench::work::PORT;
use serde_json::{Value, json};

use crate::nodes::Nodes;
use crate::scenario::{self, PROBED, VISITING, VISITOR};

const REST: Duration = Duration::from_millis(10);
const BETWEEN_PROBES: Duration = Duration::from_micros(250);
/// A veth delivers within the sender's system call, so this is only for a busy machine.
const SILENCE: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Change {
    PeerLabel,
    OwnLabel,
    NamespaceLabel,
    Policy,
}

impl Change {
    pub const ALL: [Change; 4] =
        [Change::PeerLabel, Change::OwnLabel, Change::NamespaceLabel, Change::Policy];

    /// The object, and the patch.
    fn patch(self, open: bool, version: u32) -> (Value, Value) {
        let value = |wanted| if open { wanted } else { "no" };
        let label = |key: &str, wanted| json!({"metadata": {"labels": {key: value(wanted)}}});
        match self {
            Change::PeerLabel => (scenario::visitor(), label("app", "visitor")),
            Change::OwnLabel => (pod(PROBED, "target", "target", "", None), label("app", "target")),
            Change::NamespaceLabel => (namespace(VISITING, Value::Null), label("admitted", "yes")),
            Change::Policy => (
                scenario::gate(),
                json!({"spec": {"ingress": scenario::gate_rules(value("visitor"), version)}}),
            ),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Change::PeerLabel => "label of a pod on another node",
            Change::OwnLabel => "label of a pod on this node",
            Change::NamespaceLabel => "label of a namespace",
            Change::Policy => "policy, with a new selector",
        })
    }
}

/// In seconds.
#[derive(Default)]
pub struct Latency {
    pub after_answer: Vec<f64>,
    pub after_request: Vec<f64>,
}

pub fn measure(store: &Store, nodes: &Nodes, change: Change, count: u32) -> Result<Latency> {
    let (network, address) = nodes.pod("target")?;
    let to = SocketAddr::from((*address, PORT));
    let receiver = network.run(|| UdpSocket::bind(to))??;
    receiver.set_read_timeout(Some(SILENCE))?;
    let sender = nodes.cluster.network_of("outside")?.run(|| Ok(UdpSocket::bind((VISITOR, 0))?))?;
    let mut probe = Probe { sender, receiver, to, sent: 0 };
    probe.until(true)?;

    let mut latency = Latency::default();
    // An even number leaves the way open.
    for version in 1..=count.next_multiple_of(2) {
        thread::sleep(REST);
        let open = version % 2 == 0;
        let (object, patch) = change.patch(open, version);
        let asked = Instant::now();
        store.patch(&object, MERGE_PATCH, &patch)?;
        let answered = Instant::now();
        let shown = probe.until(open)?;
        latency.after_answer.push((shown - answered).as_secs_f64());
        latency.after_request.push((shown - asked).as_secs_f64());
    }
    Ok(latency)
}

struct Probe {
    sender: UdpSocket,
    receiver: UdpSocket,
    to: SocketAddr,
    sent: u64,
}

impl Probe {
    /// When the first datagram left that arrived, or that did not.
    fn until(&mut self, arrives: bool) -> Result<Instant> {
        let started = Instant::now();
        loop {
            self.sent += 1;
            self.sender.send_to(&self.sent.to_be_bytes(), self.to)?;
            let left = Instant::now();
            self.receiver.set_nonblocking(arrives)?;
            let mut number = [0; 8];
            let mut received = std::iter::from_fn(|| self.receiver.recv(&mut number).ok().map(|_| number));
            if received.any(|number| arrives || u64::from_be_bytes(number) == self.sent) == arrives {
                return Ok(left);
            }
            ensure!(
                started.elapsed() < PATIENCE,
                "the way never {}",
                if arrives { "opened" } else { "closed" }
            );
            thread::sleep(BETWEEN_PROBES);
        }
    }
}
