//! Real packets agree with `podwire reach`, for pods, labels and policies that are drawn at random.

mod dice;

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};
use std::{env, thread};

use ipnet::IpNet;
use podwire_lab::{Host, Lab};
use podwire_model::settings::Settings;
use podwire_model::{Family, Protocol};
use serde_json::{Value, json};

use self::dice::Dice;
use crate::traffic::{self, PATIENCE, SILENCE};

/// The last is on its node's own network.
const PODS: usize = 7;
const PORTS: [(Protocol, u16); 3] = [(Protocol::Tcp, 80), (Protocol::Tcp, 81), (Protocol::Udp, 80)];
/// A Service's ports are this far above its pod's, so that judging the wrong one shows.
const SERVICE_OFFSET: u16 = 1;

#[test]
fn pol_1_to_22_packets_agree_with_reach_on_the_fast_path() {
    agree(true);
}

#[test]
fn pol_1_to_22_packets_agree_with_reach_under_nftables_alone() {
    agree(false);
}

fn agree(fast_path: bool) {
    let setting = |name, usual: u64| env::var(name).map_or(usual, |text| text.parse().unwrap());
    let seed = setting("PODWIRE_SEED", 1);
    let mut dice = Dice::new(2 * seed + u64::from(fast_path));
    let mut pods: Vec<Value> = (0..PODS).map(|index| dice.pod(index)).collect();
    let services = (0..PODS).map(|index| service(&pods[index]));
    let manifests = Value::from_iter(services.chain(pods.clone())).to_string();
    let settings = Settings { fast_path, ..Settings::default() };
    let lab = traffic::lab().settings(settings).manifests(&manifests).start().unwrap();
    assert_eq!(traffic::is_fast(&lab), fast_path);
    PORTS.into_iter().for_each(|(protocol, port)| lab.outside().respond(protocol, port).unwrap());
    for (node, pod) in lab.nodes().iter().zip(&pods) {
        for (address, length) in lab.pod(&name_of(pod)).addresses.into_iter().zip([24, 64]) {
            let (range, via) =
                (IpNet::new_assert(address, length).trunc(), node.address(Family::of(address)));
            traffic::sh(&lab.outside(), &format!("ip route replace {range} via {via}"));
        }
    }
    let (ways, ranges) = (ways(&lab, &pods), ranges(&lab, &pods));

    let mut seen = BTreeSet::new();
    for draw in 0..setting("PODWIRE_DRAWS", 12) {
        for pod in &mut pods {
            let name = pod["metadata"]["name"].clone();
            pod["metadata"]["labels"] = dice.labels();
            pod["metadata"]["labels"]["pod"] = name;
        }
        let drawn = dice.namespaces_and_policies(&ranges);
        lab.apply(&Value::from([&pods[..], &drawn].concat()).to_string()).unwrap();
        let dump = Value::from_iter(pods.iter().map(|pod| running(&lab, pod)).chain(drawn));
        let allowed = reach(&dump);
        let wrong: Vec<String> = thread::scope(|scope| {
            let probes = Vec::from_iter(ways.iter().map(|way| {
                let open = way.is_among(&allowed);
                seen.insert((way.sort, open));
                scope.spawn(move || way.disagreement(open))
            }));
            probes.into_iter().filter_map(|probe| probe.join().unwrap()).collect()
        });
        assert!(wrong.is_empty(), "seed {seed}, draw {draw}: {wrong:#?}\n{dump}");
    }
    let sorts = BTreeSet::from_iter(ways.iter().map(|way| way.sort));
    assert_eq!((sorts.len(), seen.len()), (6, 12), "each sort of way must meet both verdicts: {seen:?}");
    assert_eq!(traffic::carried(&lab, 0).total() > 0, fast_path);
}

fn service(pod: &Value) -> Value {
    let ports = PORTS.map(|(protocol, port)| {
        let name = format!("{}-{port}", protocol.lowercase());
        json!({"name": name, "protocol": protocol, "port": port + SERVICE_OFFSET, "targetPort": port})
    });
    json!({"kind": "Service", "metadata": pod["metadata"],
        "spec": {"selector": pod["metadata"]["labels"], "ipFamilyPolicy": "RequireDualStack", "ports": ports}})
}

fn name_of(pod: &Value) -> String {
    ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap()).join("/")
}

/// `reach` tells no families apart, so each range comes with its twin in the other.
fn ranges(lab: &Lab, pods: &[Value]) -> Vec<[IpNet; 2]> {
    let around = |host: &Host, lengths: [u8; 2]| {
        [0, 1].map(|at| IpNet::new_assert(host.address(Family::BOTH[at]), lengths[at]).trunc())
    };
    let hosts =
        [0, 1, PODS - 1].map(|index| lab.pod(&name_of(&pods[index]))).into_iter().chain([lab.outside()]);
    hosts
        .flat_map(|host| [[0, 0], [16, 48], [24, 64], [32, 128]].map(|lengths| around(&host, lengths)))
        .collect()
}

/// As a dump would show it.
fn running(lab: &Lab, pod: &Value) -> Value {
    let addresses = Value::from_iter(lab.pod(&name_of(pod)).addresses.iter().map(|ip| json!({"ip": ip})));
    let mut pod = pod.clone();
    pod["status"] = json!({"phase": "Running", "podIPs": addresses});
    pod
}

fn reach(dump: &Value) -> Vec<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podwire"));
    command.args(["reach", "-f", "-", "-o", "json"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(dump.to_string().as_bytes()).unwrap();
    serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
}

/// One client, one address and port.
struct Way {
    sort: &'static str,
    client: Host,
    /// The two ends as `reach` names them. The outside host goes by its address.
    ends: [String; 2],
    dialled: SocketAddr,
    port: (Protocol, u16),
}

fn ways(lab: &Lab, pods: &[Value]) -> Vec<Way> {
    let mut ways = Vec::new();
    let parties = Vec::from_iter(pods.iter().map(Some).chain([None]));
    let pairs = parties
        .iter()
        .flat_map(|from| parties.iter().filter(move |&to| to != from).map(move |to| [*from, *to]));
    for (pair, family) in pairs.flat_map(|pair| Family::BOTH.map(|family| (pair, family))) {
        let [client, server] =
            pair.map(|pod| pod.map_or_else(|| lab.outside(), |pod| lab.pod(&name_of(pod))));
        let outside = lab.outside().address(family).to_string();
        let ends = pair.map(|pod| pod.map_or(outside.clone(), |pod| format!("{}[Pod]", name_of(pod))));
        let targets = match pair {
            [None, _] => vec![("from the outside", server.address(family), 0)],
            [_, None] => vec![("to the outside", server.address(family), 0)],
            [Some(from), Some(to)] => {
                let [direct, indirect] = match from["spec"]["nodeName"] == to["spec"]["nodeName"] {
                    true => ["on one node", "on one node, through a Service"],
                    false => ["across nodes", "across nodes, through a Service"],
                };
                let cluster_ip = family.first(&lab.cluster_ips(&name_of(to))).unwrap();
                vec![(direct, server.address(family), 0), (indirect, cluster_ip, SERVICE_OFFSET)]
            }
        };
        for (sort, address, offset) in targets {
            ways.extend(PORTS.map(|port| {
                let dialled = SocketAddr::new(address, port.1 + offset);
                Way { sort, client: client.clone(), ends: ends.clone(), dialled, port }
            }));
        }
    }
    ways
}

impl Way {
    fn is_among(&self, allowed: &[Value]) -> bool {
        let names = |listed: &Value, end: &str| {
            let listed = listed.as_str().unwrap();
            let Ok(address) = end.parse::<IpAddr>() else { return listed == end };
            let span =
                listed.split_once('-').and_then(|(a, b)| Some(a.parse::<IpAddr>().ok()?..=b.parse().ok()?));
            span.is_some_and(|span| span.contains(&address))
                || listed.parse::<IpNet>().is_ok_and(|range| range.contains(&address))
        };
        let (protocol, port) = (self.port.0.to_string(), u64::from(self.port.1));
        (allowed.iter())
            .filter(|entry| names(&entry["from"], &self.ends[0]) && names(&entry["to"], &self.ends[1]))
            .flat_map(|entry| entry["ports"][&protocol].as_array().into_iter().flatten())
            .any(|range| (range[0].as_u64().unwrap()..=range[1].as_u64().unwrap()).contains(&port))
    }

    fn disagreement(&self, open: bool) -> Option<String> {
        let (protocol, port) = self.port;
        let outcome = self.client.probe(protocol, self.dialled, if open { PATIENCE } else { SILENCE });
        let agrees = match &outcome {
            Ok(answer) => open && answer.port == port,
            Err(error) => !open && error.kind() == ErrorKind::TimedOut,
        };
        let Way { sort, ends: [from, to], dialled, .. } = self;
        (!agrees).then(|| {
            format!("{from} to {to} at {dialled}/{protocol}, {sort}: open is {open}, but {outcome:?}")
        })
    }
}
