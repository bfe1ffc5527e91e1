//! Short ways to write policies, and to probe many ways at once.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

pub use crate::service_support::*;

pub fn deny_all(app: &str) -> String {
    policy("deny", app, "policyTypes: [Ingress, Egress]")
}

pub fn peer(app: &str) -> String {
    format!("{{podSelector: {{matchLabels: {{app: {app}}}}}}}")
}

/// A ClusterNetworkPolicy for all pods.
pub fn cluster_policy(name: &str, tier: &str, priority: u16, rules: &str) -> String {
    format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy, metadata: {{name: {name}}},
         spec: {{tier: {tier}, priority: {priority}, subject: {{namespaces: {{}}}}, {rules}}}}}\n"
    )
}

/// A port of a host, in each of its families.
pub fn at(host: &Host, port: u16) -> Vec<SocketAddr> {
    host.addresses.iter().map(|&address| (address, port).into()).collect()
}

pub fn through(lab: &Lab, service: &str) -> Vec<SocketAddr> {
    Family::BOTH.map(|family| cluster_ip(lab, service, family)).into()
}

pub fn answer_on(host: &Host, port: u16) {
    TRANSPORTS.into_iter().for_each(|protocol| host.respond(protocol, port).unwrap());
}

pub const OPEN: bool = true;
pub const SHUT: bool = false;

/// Over TCP and UDP, each client gets an answer from each address, or else silence. All wait side by side.
#[track_caller]
pub fn expect(ways: &[(&Host, Vec<SocketAddr>, bool)]) {
    let wrong: Vec<String> = std::thread::scope(|scope| {
        let mut probes = Vec::new();
        for &(client, ref servers, open) in ways {
            for (&to, protocol) in servers.iter().flat_map(|to| TRANSPORTS.map(|protocol| (to, protocol))) {
                probes.push(scope.spawn(move || {
                    let outcome = client.probe(protocol, to, if open { PATIENCE } else { SILENCE });
                    let silent = outcome.as_ref().is_err_and(|it| it.kind() == std::io::ErrorKind::TimedOut);
                    let right = if open { outcome.is_ok() } else { silent };
                    (!right).then(|| format!("{} to {to}/{protocol}: {outcome:?}", client.name))
                }));
            }
        }
        probes.into_iter().filter_map(|probe| probe.join().unwrap()).collect()
    });
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// For what does not depend on the fast path.
pub fn one_lab(manifests: &[String]) -> Lab {
    lab().manifests(&manifests.concat()).start().unwrap()
}

/// Makes the host count the packets that arrive and match, for [`counted`] under this name.
pub fn count_arrivals(host: &Host, name: &str, matching: &str) {
    let chain =
        "add table inet watch; add chain inet watch in { type filter hook prerouting priority -400; }";
    sh(host, &format!("nft '{chain}; add rule inet watch in {matching} counter comment \"{name}\"'"));
}

pub fn udp_socket(host: &Host, family: Family) -> UdpSocket {
    let socket = host.run(|| UdpSocket::bind((host.address(family), 0))).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Whether a datagram from one socket reaches the other in time.
pub fn crosses(from: &UdpSocket, to: &UdpSocket, wait: Duration) -> bool {
    to.set_read_timeout(Some(wait)).unwrap();
    from.send_to(b"hello", to.local_addr().unwrap()).is_ok() && to.recv(&mut [0; 16]).is_ok()
}
