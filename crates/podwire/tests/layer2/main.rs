//! Balancer addresses by ARP and NDP, as a client on the nodes' wire sees them.
#![cfg(test)]

#[path = "../traffic/mod.rs"]
mod traffic;

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::thread::sleep;
use std::time::Duration;

use podwire_lab::{Host, Lab, Signal, eventually};
use podwire_model::Protocol::{Tcp, Udp};
use podwire_model::settings::Settings;
use podwire_model::{Family, addr};

use crate::traffic::*;

const NODES: usize = 3;
/// Longer than a standby waits.
const A_TAKEOVER: Duration = Duration::from_secs(2);

struct Site {
    lab: Lab,
    /// The Service's, in the nodes' subnet.
    addresses: [IpAddr; 2],
}

impl Site {
    /// With the backend `web-0` on node 0.
    fn new(policy: &str) -> Site {
        let lan = podwire_source::simulate::Layout::new(NODES, &Family::BOTH).lan_addresses(200);
        let addresses = Family::BOTH.map(|family| family.first(&lan).unwrap());
        let mut settings = Settings::default();
        let pool = addresses.map(|first| format!("{first}-{}", addr::offset(first, 9)).parse().unwrap());
        settings.load_balancer.addresses = pool.into();
        let [v4, v6] = addresses;
        let status =
            format!("{{status: {{loadBalancer: {{ingress: [{{ip: {v4}}}, {{ip: '{v6}'}}]}}}}, kind:");
        let spec = format!("type: LoadBalancer, externalTrafficPolicy: {policy}");
        let manifests = service("web", &spec).replacen("{kind:", &status, 1) + &pod("web-0", 0);
        Site { lab: lab().nodes(NODES).settings(settings).manifests(&manifests).start().unwrap(), addresses }
    }

    fn answers(&self, node: usize) -> bool {
        let entries = sh(&self.lab.node(node), "ip neighbour show proxy");
        let listed = self.addresses.map(|address| entries.contains(&format!("{address} ")));
        listed == [true; 2]
    }

    fn client_cache_names(&self, node: usize) -> bool {
        let mac = sh(&self.lab.node(node), "ip -brief link show eth0");
        let mac = mac.split_whitespace().nth(2).unwrap().to_owned();
        let entry = |address| sh(&self.lab.outside(), &format!("ip neighbour show {address}"));
        self.addresses.iter().all(|address| entry(address).contains(&mac))
    }

    /// Waits until just one of `among` answers, and the client gets through by it.
    #[track_caller]
    fn holder(&self, among: &[usize]) -> usize {
        let mut holder = None;
        until("one node answers and the client uses it", || {
            let silent =
                |&node: &usize| sh(&self.lab.node(node), "ip neighbour show proxy").trim().is_empty();
            let answering = Vec::from_iter(among.iter().copied().filter(|node| !silent(node)));
            holder = answering.first().copied().filter(|_| answering.len() == 1);
            let reached = |&address| self.lab.outside().probe(Tcp, (address, 80), SILENCE).is_ok();
            holder.is_some_and(|node| {
                self.answers(node) && self.addresses.iter().all(reached) && self.client_cache_names(node)
            })
        });
        holder.unwrap()
    }

    /// The same after a takeover, in which a node that is held up may let one address go to the next.
    #[track_caller]
    fn wait_for_one_each(&self, among: &[usize]) {
        for address in self.addresses {
            let listed = format!("{address} ");
            let answers =
                |&&node: &&usize| sh(&self.lab.node(node), "ip neighbour show proxy").contains(&listed);
            until("one node answers and the client gets through", || {
                among.iter().filter(answers).count() == 1
                    && self.lab.outside().probe(Tcp, (address, 80), SILENCE).is_ok()
            });
        }
    }

    /// The node keeps its carrier, and cannot tell.
    fn plug(&self, node: usize, plugged: bool) {
        let master = if plugged { "master lan" } else { "nomaster" };
        sh(&self.lab.lan(), &format!("ip link set {} {master}", self.lab.node(node).name));
    }
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

fn forget_neighbours(host: &Host) {
    sh(host, "ip neighbour flush all");
}

#[test]
fn f30_lb_9_the_address_leaves_a_node_that_is_cut_off_and_returns_to_it() {
    let site = Site::new("Cluster");
    site.lab.apply(&[pod("web-1", 1), pod("web-2", 2)].concat()).unwrap();
    let first = site.holder(&[0, 1, 2]);
    let others = Vec::from_iter((0..NODES).filter(|&node| node != first));

    site.plug(first, false);
    site.wait_for_one_each(&others);
    site.plug(first, true);
    until("the first in rank has it back", || site.holder(&[0, 1, 2]) == first);

    // This time it loses its carrier.
    sh(&site.lab.lan(), &format!("ip link set {} down", site.lab.node(first).name));
    site.wait_for_one_each(&others);
    sh(&site.lab.lan(), &format!("ip link set {} up", site.lab.node(first).name));
    until("the first in rank has it back", || site.holder(&[0, 1, 2]) == first);
}

#[test]
fn f30_the_kernel_answers_while_agents_are_away_and_a_restart_moves_nothing() {
    let site = Site::new("Cluster");
    let holder = site.holder(&[0, 1, 2]);
    let open = site.addresses.map(|address| site.lab.outside().connect(Tcp, (address, 80)).unwrap());
    let moves =
        || (0..NODES).map(|node| site.lab.agent_log(node).matches("answers for").count()).sum::<usize>();
    let before = moves();

    site.lab.kill_agent(holder, Signal::SIGKILL).unwrap();
    sleep(A_TAKEOVER);
    forget_neighbours(&site.lab.outside());
    assert_eq!(site.holder(&[0, 1, 2]), holder);
    site.lab.start_agent(holder).unwrap();
    for node in 0..NODES {
        site.lab.kill_agent(node, Signal::SIGTERM).unwrap();
        site.lab.start_agent(node).unwrap();
    }
    until("each node knows who answers", || {
        (0..NODES).all(|node| {
            let reports = site.lab.status(node).unwrap().layer2;
            reports.len() == 2
                && reports
                    .iter()
                    .all(|it| it.answering == (node == holder) && it.answering != it.other.is_some())
        })
    });
    assert_eq!(moves(), before, "{}", site.lab.agent_log(holder));
    open.iter().for_each(|connection| assert_eq!(connection.ask().unwrap().pod, "web-0"));

    sh(&site.lab.node(holder), "ip neighbour flush proxy; ip route flush proto 113");
    forget_neighbours(&site.lab.outside());
    until("what was removed is back", || site.holder(&[0, 1, 2]) == holder);
    let repairs = || (0..NODES).map(|node| site.lab.status(node).unwrap().repairs > 0);
    until("that node alone tells of it", || repairs().eq((0..NODES).map(|node| node == holder)));
}

#[test]
fn lb_8_a_local_policy_keeps_the_address_with_the_endpoint_and_the_client_its_source() {
    let site = Site::new("Local");
    let outside = site.lab.outside();
    for (node, backend) in [(0, "web-0"), (2, "web-2")] {
        until("the endpoint's node answers", || site.holder(&[0, 1, 2]) == node);
        for (address, protocol) in site.addresses.into_iter().flat_map(|it| [(it, Tcp), (it, Udp)]) {
            let answer = outside.probe(protocol, (address, 80), PATIENCE).unwrap();
            assert_eq!((&*answer.pod, answer.client.ip()), (backend, outside.address(Family::of(address))));
            for inside in [site.lab.node(node), site.lab.node(1), site.lab.pod(backend)] {
                assert_eq!(inside.probe(protocol, (address, 80), PATIENCE).unwrap().pod, backend);
            }
        }
        if node == 0 {
            site.lab.apply(&pod("web-2", 2)).unwrap();
        }
        site.lab.delete("Pod", backend).unwrap();
    }
    let leftovers = |node| {
        sh(
            &site.lab.node(node),
            "ip neighbour show proxy; ip route show proto 113; ip -6 route show proto 113",
        )
    };
    until("no node answers without an endpoint", || (0..NODES).all(|node| leftovers(node).trim().is_empty()));
}

#[test]
fn f30_a_node_that_is_deleted_lets_go() {
    let site = Site::new("Cluster");
    site.lab.apply(&[pod("web-1", 1), pod("web-2", 2)].concat()).unwrap();
    let holder = site.holder(&[0, 1, 2]);
    site.lab.delete("Pod", &format!("web-{holder}")).unwrap();
    site.lab.delete("Node", &site.lab.node(holder).name).unwrap();
    until("another node answers alone", || site.holder(&[0, 1, 2]) != holder);
}

#[test]
fn f31_unused_ports_and_addresses_end_at_the_node() {
    let site = Site::new("Cluster");
    let (holder, outside) = (site.lab.node(site.holder(&[0, 1, 2])), site.lab.outside());
    holder.respond(Tcp, 22).unwrap();
    unration_icmp(&holder);
    // A router keeps to its routes, whatever the node tells it of a shorter way.
    sh(&outside, "for it in /proc/sys/net/ipv[46]/conf/*/accept_redirects; do echo 0 > $it; done");
    for address in site.addresses {
        let (own, unassigned) = (holder.address(Family::of(address)), addr::offset(address, 1));
        sh(&outside, &format!("ip route add {unassigned} via {own}"));
        outside.tcp((own, 22)).unwrap();
        for to in [SocketAddr::new(address, 22), SocketAddr::new(unassigned, 80)] {
            for protocol in TRANSPORTS {
                let outcome = outside.probe(protocol, to, PATIENCE).map_err(|error| error.kind());
                assert_eq!(outcome, Err(ErrorKind::ConnectionRefused), "{to}/{protocol}");
            }
        }
    }
}

#[test]
fn a_clients_check_of_a_known_neighbour_is_answered_too() {
    let site = Site::new("Cluster");
    site.holder(&[0, 1, 2]);
    for address in site.addresses {
        sh(&site.lab.outside(), &format!("ip neighbour change {address} dev eth0 nud probe"));
        let state = || sh(&site.lab.outside(), &format!("ip neighbour show {address}"));
        until("the unicast question is answered", || state().contains("REACHABLE"));
    }
}

#[test]
fn a_foreign_host_with_the_address_is_named_and_switching_off_lets_go() {
    let site = Site::new("Cluster");
    let holder = site.holder(&[0, 1, 2]);
    let squatter = site.lab.add_host("squatter").unwrap();
    sh(&squatter, &format!("ip address add {}/32 dev eth0", site.addresses[0]));
    let mac = sh(&squatter, "ip -brief link show eth0");
    until("the holder names its rival", || {
        let mut reports = site.lab.status(holder).unwrap().layer2.into_iter();
        reports.any(|it| it.answering && it.other.is_some_and(|other| mac.contains(&other)))
    });

    site.lab.kill_agent(holder, Signal::SIGTERM).unwrap();
    site.lab.rewrite_settings(|settings| settings.load_balancer.addresses.clear()).unwrap();
    site.lab.start_agent(holder).unwrap();
    until("it no longer answers", || sh(&site.lab.node(holder), "ip neighbour show proxy").trim().is_empty());
}
