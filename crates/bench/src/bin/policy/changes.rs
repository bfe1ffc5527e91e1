//! How long it takes until packets show a change. Changes open and close the way in turn.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, ensure};
use podwire_bench::load::{MERGE_PATCH, Store};
use podwire_bench::objects::{namespace, pod};
use podwire_bench::work::PORT;
use podwire_e2e::Netns;
use serde_json::{Value, json};

use crate::nodes::Nodes;
use crate::scenario::{self, PROBED, VISITING, VISITOR};

const REST: Duration = Duration::from_millis(10);
const BETWEEN_PROBES: Duration = Duration::from_micros(250);
/// A veth delivers within the sender's system call, so this is only for a busy machine.
const SILENCE: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    PeerLabel,
    OwnLabel,
    NamespaceLabel,
    Policy,
    /// [`Change::PeerLabel`] again, as one lasting flow sees it. The others are probed with new flows.
    OpenFlow,
}

impl Change {
    pub const ALL: [Change; 5] =
        [Change::PeerLabel, Change::OwnLabel, Change::NamespaceLabel, Change::Policy, Change::OpenFlow];

    /// The object, and the patch.
    fn patch(self, open: bool, version: u32) -> (Value, Value) {
        let value = |wanted| if open { wanted } else { "no" };
        let label = |key: &str, wanted| json!({"metadata": {"labels": {key: value(wanted)}}});
        match self {
            Change::PeerLabel | Change::OpenFlow => (scenario::visitor(), label("app", "visitor")),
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
            Change::OpenFlow => "an open flow is stopped",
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
    let (outside, one_flow) = (nodes.cluster.network_of("outside")?, change == Change::OpenFlow);
    let mut probe = Probe { outside, receiver, to, sent: 0, one_flow };
    // Each of these waits for an epoch to end.
    let count = if one_flow { count.min(40) } else { count };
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
        if probe.one_flow && open {
            continue;
        }
        latency.after_answer.push((shown - answered).as_secs_f64());
        latency.after_request.push((shown - asked).as_secs_f64());
    }
    Ok(latency)
}

struct Probe {
    outside: Netns,
    receiver: UdpSocket,
    to: SocketAddr,
    sent: u64,
    one_flow: bool,
}

impl Probe {
    /// When the first datagram left that arrived, or that did not.
    fn until(&mut self, arrives: bool) -> Result<Instant> {
        self.outside.enter()?;
        let started = Instant::now();
        loop {
            self.sent += 1;
            let port = 10_000 + if self.one_flow { 0 } else { 1 + self.sent % 50_000 };
            UdpSocket::bind((VISITOR, port as u16))?.send_to(&self.sent.to_be_bytes(), self.to)?;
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
