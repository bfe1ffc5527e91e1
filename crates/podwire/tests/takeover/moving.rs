//! Old and new pods reach each other at every stage, on moved and unmoved nodes.

use podwire_lab::{Host, Signal, eventually};
use podwire_model::settings::{Routing, Settings};
use podwire_model::takeover::Lease;
use podwire_model::{Family, Protocol};
use serde_json::json;

use crate::flannel::{CONFIGURATION, Flannel};
use crate::traffic::*;
use crate::{assert_joined, end_old_pod, finish, new_pod, takeover};

fn move_two_nodes(backend: &str, settings: Settings) {
    let fast = settings.fast_path;
    let flannel = Flannel::start(lab().settings(settings), backend);
    let lab = &flannel.lab;
    let old = [flannel.old_pod("old-0", 0), flannel.old_pod("old-1", 1)];
    (0..2).for_each(|node| _ = sh(&lab.node(node), "sysctl -qw net.ipv4.conf.all.rp_filter=1"));
    assert_joined(&[&old[0], &old[1]]);
    // Its replies depend on a conntrack entry from before the move.
    lab.outside().respond(Protocol::Tcp, 8080).unwrap();
    let mut open = vec![old[0].connect(Protocol::Tcp, (lab.outside().addresses[0], 8080)).unwrap()];
    for &address in &old[1].addresses {
        open.extend([&old[0], &lab.node(0)].map(|it| it.connect(Protocol::Tcp, (address, 8080)).unwrap()));
    }
    let all_answer = || open.iter().for_each(|connection| drop(connection.ask().unwrap()));
    all_answer();

    flannel.move_node(0);
    let status = takeover(lab, 0);
    assert_eq!((&status.old_pods, &status.unmoved_nodes[..]), (&old[0].addresses, &["node-1".into()][..]));
    let first = new_pod(lab, "first", 0);
    assert_joined(&[&old[0], &old[1], &first]);
    all_answer();
    let listener = listen(&old[1], 9000);
    for &address in &old[1].addresses {
        transfer(&tcp_pair(&first, (address, 9000).into(), &listener), 1 << 20);
    }
    assert_eq!(carried(lab, 0).total() > 0, fast);

    flannel.move_node(1);
    let second = new_pod(lab, "second", 1);
    assert_joined(&[&old[0], &old[1], &first, &second]);
    all_answer();

    let lasting: Vec<_> =
        second.addresses.iter().map(|&it| first.connect(Protocol::Tcp, (it, 8080)).unwrap()).collect();
    for (node, pod) in old.iter().enumerate() {
        end_old_pod(lab, node, pod);
        assert!(finish(lab, node, &[]).0);
        flannel.tell_of_finish(node);
        assert_joined(&[&first, &second]);
        lasting.iter().for_each(|connection| drop(connection.ask().unwrap()));
        let left = sh(&lab.node(node), "ip -brief link; iptables-save; ip6tables-save").to_lowercase();
        assert!(!left.contains("flannel") && !left.contains("cni0"), "{left}");
        let status = lab.status(node).unwrap();
        assert_eq!((status.takeover, status.faults), (None, Vec::new()));
    }
}

#[test]
fn from_vxlan() {
    move_two_nodes("vxlan", Settings::default());
}

#[test]
fn from_host_gw_to_the_tunnel_with_no_fast_path() {
    move_two_nodes("host-gw", Settings { fast_path: false, ..Settings::default() });
}

#[test]
fn from_host_routes_that_no_annotation_tells_of() {
    move_two_nodes("routes", Settings { routing: Routing::Direct, ..Settings::default() });
}

#[test]
fn old_pods_use_services_and_names_and_serve_as_backends_even_to_themselves() {
    let flannel = Flannel::start(lab().nodes(1), "vxlan");
    let lab = &flannel.lab;
    let [server, client] = ["server", "client"].map(|name| flannel.old_pod(name, 0));
    flannel.move_node(0);
    let new = new_pod(lab, "new", 0);
    let slices = server.addresses.iter().map(|&address| {
        let family = Family::of(address);
        let name = format!("old-{family}").to_lowercase();
        format!(
            "---\n{{kind: EndpointSlice, metadata: {{name: {name}, labels: {{kubernetes.io/service-name: old}}}}, \
             addressType: {family}, ports: [{{port: 8080}}], endpoints: [{{addresses: ['{address}']}}]}}\n"
        )
    });
    let old = "---\n{kind: Service, metadata: {name: old}, spec: {ipFamilyPolicy: PreferDualStack, ports: [{port: 80}]}}\n";
    lab.apply(&[service("new", ""), old.into(), slices.collect()].concat()).unwrap();
    for (service, backend) in [("old", &server), ("new", &new)] {
        for address in lab.cluster_ips(service) {
            for from in [&server, &client, &new, &lab.node(0)] {
                let answer =
                    from.tcp((address, 80)).unwrap_or_else(|it| panic!("{} to {address}: {it}", from.name));
                assert_eq!(answer.pod, backend.name);
            }
        }
    }
    let answer =
        sh(&client, &format!("dig +short @{} new.default.svc.cluster.local", lab.dns_addresses()[0]));
    assert_eq!(answer.trim(), lab.cluster_ips("new")[0].to_string());

    lab.apply(&policy("closed", "new", "policyTypes: [Ingress]")).unwrap();
    for &address in new.addresses.iter() {
        assert_eq!(failure(&client, Protocol::Tcp, (address, 8080)), Some(std::io::ErrorKind::TimedOut));
    }
}

#[test]
fn a_reboot_in_mid_move_and_a_flanneld_that_still_runs_cut_nobody_off() {
    let flannel = Flannel::start(lab(), "vxlan");
    let (lab, node) = (&flannel.lab, flannel.lab.node(0));
    let unmoved = flannel.old_pod("unmoved", 1);
    flannel.move_node(0);
    let new = new_pod(lab, "new", 0);
    flannel.follow_annotations(0);
    assert_joined(&[&unmoved, &new]);
    eventually("the repair", || sh(&node, "ip route show 10.244.1.0/24").contains("proto 112").then_some(()));

    lab.kill_agent(0, Signal::SIGKILL).unwrap();
    sh(&node, "ip link delete flannel.1; ip link delete flannel-v6.1; nft flush ruleset");
    lab.start_agent(0).unwrap();
    assert_joined(&[&unmoved, &new]);
    assert_eq!(takeover(lab, 0).unmoved_nodes, ["node-1"]);
    // flanneld comes back too, finds its devices, and takes every other address off them.
    sh(&node, "ip address add 10.244.0.0 dev flannel.1; ip address delete 10.244.0.1/32 dev flannel.1");
    flannel.follow_annotations(0);
    eventually("the repair", || sh(&node, "ip route").contains("10.244.0.2 dev").then_some(()));
    assert_joined(&[&unmoved, &new]);
}

#[test]
fn a_node_that_joins_in_mid_move_poses_as_one_of_flannels() {
    let flannel = Flannel::start(lab(), "vxlan");
    let (lab, node) = (&flannel.lab, flannel.lab.node(0));
    sh(&node, "ip link delete flannel.1; ip link delete flannel-v6.1; nft flush ruleset");
    std::fs::remove_file(flannel.conf_dir(0).join(CONFIGURATION)).unwrap();
    let blank = Lease::annotations(None).map(|(key, _)| (key.to_string(), json!("")));
    flannel.annotate(0, blank.chain([("podwire.io/mtu".into(), json!(""))]).collect());
    lab.start_agent(0).unwrap();
    for (device, family) in [("flannel.1", Family::V4), ("flannel-v6.1", Family::V6)] {
        let (mac, range) =
            (podwire_model::Mac::of_tunnel(node.address(family)), &flannel.ranges(0)[family as usize]);
        let (address, first) = (node.address(family), range.split('/').next().unwrap());
        let learn = format!(
            "ip neighbour replace {first} lladdr {mac} dev {device}; bridge fdb add {mac} dev {device} dst {address}"
        );
        sh(&lab.node(1), &learn);
    }
    assert_joined(&[&flannel.old_pod("unmoved", 1), &new_pod(lab, "new", 0)]);
}

#[test]
fn flannels_direct_routing_is_kept_towards_unmoved_nodes() {
    let flannel = Flannel::start(lab().families(&[Family::V4]), "vxlan");
    let lab = &flannel.lab;
    let bypass = |node: &Host, peer: usize| {
        let via = lab.node(peer).addresses[0];
        sh(
            node,
            &format!(
                "ip route replace 10.244.{peer}.0/24 via {via}; sysctl -qw net.ipv4.conf.all.rp_filter=1"
            ),
        );
    };
    (0..2).for_each(|node| bypass(&lab.node(node), 1 - node));
    lab.start_agent(0).unwrap();
    assert_joined(&[&flannel.old_pod("unmoved", 1), &new_pod(lab, "new", 0)]);
}

#[test]
fn an_old_configuration_that_sorts_first_is_set_aside() {
    let flannel = Flannel::start(lab().nodes(1), "host-gw");
    let dir = flannel.conf_dir(0);
    std::fs::rename(dir.join(CONFIGURATION), dir.join("00-flannel.conflist")).unwrap();
    std::fs::write(dir.join("00-flannel.conflist.before-podwire"), "earlier").unwrap();
    flannel.move_node(0);
    assert_eq!(std::fs::read(dir.join("00-flannel.conflist.before-podwire.1")).unwrap(), b"earlier");
    assert!(
        dir.join("00-flannel.conflist.before-podwire").exists() && !dir.join("00-flannel.conflist").exists()
    );
    assert_eq!(flannel.lab.status(0).unwrap().faults, [""; 0]);
}
